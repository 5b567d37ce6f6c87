//! Drives headless Chromium through chromedriver.
#![allow(dead_code, reason = "each test file uses a part of this")]

mod assertions;

use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use crate::dashboard_server::ChildGuard;
use crate::support::Sandbox;

const ELEMENT_ID_KEY: &str = "element-6066-11e4-a52e-4f735466cecf";
const CHROMIUM_FLAGS: [&str; 8] = [
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--window-size=1280,900",
];

pub struct Browser {
    agent: ureq::Agent,
    session_url: String,
    _driver: ChildGuard,
}

impl Browser {
    pub fn start() -> Self {
        let path = std::env::var_os("PATH").unwrap_or_default();
        let chromium =
            std::env::split_paths(&path).map(|directory| directory.join("chromium")).find(|file| file.is_file());
        let driver = Command::new("chromedriver").arg("--port=0").env("TZ", "UTC").stdout(Stdio::piped()).spawn();
        let mut driver = ChildGuard(driver.expect("install chromium-driver"));
        let mut lines = BufReader::new(driver.0.stdout.as_mut().unwrap()).lines().map_while(Result::ok);
        let port =
            lines.find_map(|line| line.split_once("successfully on port ")?.1.trim_end_matches('.').parse().ok());
        let port: u16 = port.expect("chromedriver did not print its port");
        let flags = CHROMIUM_FLAGS.into_iter().chain(rustix::process::geteuid().is_root().then_some("--no-sandbox"));
        let options = json!({"binary": chromium.expect("install chromium"), "args": flags.collect::<Vec<_>>()});
        let capabilities = json!({"goog:chromeOptions": options, "timeouts": {"implicit": 60_000},
            "goog:loggingPrefs": {"browser": "ALL", "performance": "ALL"}});
        let agent = ureq::Agent::config_builder().proxy(None).http_status_as_error(false).build().into();
        let mut browser = Self { agent, session_url: format!("http://127.0.0.1:{port}/session"), _driver: driver };
        let session = browser.send_command("", json!({"capabilities": {"alwaysMatch": capabilities}}));
        browser.session_url += &format!("/{}", session["sessionId"].as_str().unwrap());
        browser.open_url("about:blank");
        browser.read_request_urls();
        browser
    }

    #[track_caller]
    pub fn send_command(&self, path: &str, body: Value) -> Value {
        let mut response = self.agent.post(format!("{}{path}", self.session_url)).send_json(&body).unwrap();
        let mut response_json: Value = response.body_mut().read_json().unwrap();
        assert!(
            response.status().is_success(),
            "{path} {body}: {}\n{:?}",
            response_json["value"]["message"],
            self.read_console_errors()
        );
        response_json["value"].take()
    }

    pub fn open_url(&self, url: &str) {
        self.send_command("/url", json!({"url": url}));
    }

    /// Writes the page of `jobsize dashboard` with `arguments`, and opens it.
    pub fn open_dashboard(&self, sandbox: &Sandbox, arguments: &[&str]) {
        sandbox.run_jobsize(&[&["dashboard", "--output", "page.html"], arguments].concat()).assert_exit_code(0);
        self.open_url("about:blank");
        self.open_url(&format!("file://{}", sandbox.resolve_path("page.html").display()));
        self.wait_for_text("h1", "");
    }

    pub fn reload_page(&self) {
        self.send_command("/refresh", json!({}));
        self.wait_for_text("h1", "");
    }

    #[track_caller]
    pub fn evaluate_script(&self, expression: &str) -> Value {
        self.send_command("/execute/sync", json!({"script": format!("return {expression}"), "args": []}))
    }

    /// Waits for an element that matches `selector` and returns it.
    #[track_caller]
    fn find_element(&self, selector: &str) -> Value {
        self.send_command("/element", json!({"using": "css selector", "value": selector}))
    }

    #[track_caller]
    pub fn click_element(&self, selector: &str) {
        self.send_command(
            &format!("/element/{}/click", self.find_element(selector)[ELEMENT_ID_KEY].as_str().unwrap()),
            json!({}),
        );
    }

    #[track_caller]
    pub fn send_keys(&self, selector: &str, keys: &str) {
        self.send_command(
            &format!("/element/{}/value", self.find_element(selector)[ELEMENT_ID_KEY].as_str().unwrap()),
            json!({"text": keys}),
        );
    }

    /// Drags from `start_offset` to `end_offset`, in pixels to the right of the element's center.
    pub fn drag_pointer(&self, selector: &str, start_offset: i32, end_offset: i32) {
        let origin = self.find_element(selector);
        self.evaluate_script(&format!("document.querySelector({selector:?}).scrollIntoView({{block: 'center'}})"));
        let move_pointer = |x| json!({"type": "pointerMove", "origin": origin, "x": x, "y": 0});
        let steps = [
            move_pointer(start_offset),
            json!({"type": "pointerDown", "button": 0}),
            move_pointer(end_offset),
            json!({"type": "pointerUp", "button": 0}),
        ];
        self.send_command("/actions", json!({"actions": [{"type": "pointer", "id": "mouse", "actions": steps}]}));
    }

    pub fn double_click_element(&self, selector: &str) {
        let [down, up] = ["pointerDown", "pointerUp"].map(|kind| json!({"type": kind, "button": 0}));
        let steps = json!([{"type": "pointerMove", "origin": self.find_element(selector), "x": 0, "y": 40}, down, up, down, up]);
        self.send_command("/actions", json!({"actions": [{"type": "pointer", "id": "mouse", "actions": steps}]}));
    }

    /// Returns the visible text of each element that matches `selector`, with whitespace normalized.
    pub fn get_texts(&self, selector: &str) -> Vec<String> {
        let extract_text = "(own) => own.innerText.replace(/\\s+/g, ' ').trim()";
        serde_json::from_value(
            self.evaluate_script(&format!("[...document.querySelectorAll({selector:?})].map({extract_text})")),
        )
        .unwrap()
    }

    #[track_caller]
    pub fn wait_for_text(&self, selector: &str, expected: &str) {
        let deadline = Instant::now() + Duration::from_secs(150);
        while !self.get_texts(selector).iter().any(|text| text.contains(expected)) {
            assert!(
                Instant::now() < deadline,
                "no {expected:?} in {:?}\n{:?}",
                self.get_texts(selector),
                self.read_console_errors()
            );
            std::thread::sleep(Duration::from_millis(100));
        }
    }

    pub fn send_devtools_command(&self, command: &str, parameters: Value) {
        self.send_command("/goog/cdp/execute", json!({"cmd": command, "params": parameters}));
    }

    /// Returns the entries of `log_type` that were added since the previous call.
    fn read_log(&self, log_type: &str) -> Vec<String> {
        let response = self.agent.post(format!("{}/se/log", self.session_url)).send_json(json!({"type": log_type}));
        let response_json: Value = response.unwrap().body_mut().read_json().unwrap();
        let entries = response_json["value"].as_array().unwrap_or_else(|| panic!("no log in {response_json}"));
        entries.iter().map(|entry| entry["message"].as_str().unwrap().to_owned()).collect()
    }

    /// Returns all console messages, including Content Security Policy violations.
    pub fn read_console_errors(&self) -> Vec<String> {
        self.read_log("browser")
    }

    /// Returns the URLs that pages have requested.
    pub fn read_request_urls(&self) -> Vec<String> {
        let events =
            self.read_log("performance").into_iter().map(|event| serde_json::from_str::<Value>(&event).unwrap());
        let request_events = events.filter(|event| event["message"]["method"] == "Network.requestWillBeSent");
        request_events.map(|event| event["message"]["params"]["request"]["url"].as_str().unwrap().to_owned()).collect()
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        let _ = self.agent.delete(&self.session_url).call();
    }
}
