//! Follows jobs on a real Slurm cluster in the live dashboard, in headless Chromium.

mod dashboard_server;
mod support;
mod webdriver;

use std::time::Duration;

use serde_json::json;
use support::Cluster;
use webdriver::Browser;

/// Logs each distinct view of a job's page: its title, its state, and whether it has graphs.
const LOG_VIEWS_SCRIPT: &str = "(window.views = [], setInterval(() => {
    const view = [document.querySelector('.title').innerText.replace(/\\s+/g, ' '), !!document.querySelector('#graph-memory')];
    if (String(view) !== String(views.at(-1))) views.push(view);
}, 100))";

#[test]
#[ignore = "needs the test cluster and Chromium"]
fn live_page_follows_job_from_pending_to_ended() {
    let cluster = Cluster::with_job(
        "#SBATCH -t 9 --mem=200M\njobsize record\n./work mem 60 sleep 9\nuntil [ -e stop ]; do sleep 1; done",
    );
    let (name, id) = (cluster.get_unique_job_name(), cluster.submit_job("--hold job.sh"));
    let command =
        cluster.build_command(&format!("echo $$ >server.pid; exec jobsize dashboard --serve --json --name '{name}*'"));
    let ((_server, server_info), browser) = (dashboard_server::spawn_server(command), Browser::start());
    browser.open_url(server_info["url"].as_str().unwrap());
    browser.wait_for_text(".findings", "it is held at your request");
    browser.evaluate_script(LOG_VIEWS_SCRIPT);

    cluster.run_shell(&format!("scontrol release {id}")).assert_exit_code(0);
    browser.wait_for_text("figcaption", "Memory");
    let failed_id = cluster.submit_job(&format!("-J {name}x -t 1 --mem=50M --wrap false"));
    cluster.write_file("stop", "");
    browser.wait_for_text(".title", "completed");
    // The scheduler's record, which has the queue time, replaces the recorder's view within a minute.
    browser.wait_for_text(".facts", "Waited");
    browser.wait_for_text("nav", "All jobs");
    std::thread::sleep(Duration::from_secs(6));
    let mut views: Vec<(String, bool)> = serde_json::from_value(browser.evaluate_script("views")).unwrap();
    // The scheduler may report the start before the first sample is written.
    views.retain(|(title, has_graphs)| *has_graphs || !title.ends_with("running"));
    let expected = [("… pending", false), ("▸ running", true), ("✓ completed", true)];
    assert_eq!(json!(views), json!(expected.map(|(state, has_graphs)| (format!("{name} {id} {state}"), has_graphs))));
    browser.click_element("nav a");
    browser.wait_for_text("#ended tr", &format!("{failed_id} {name}x ✕ failed"));

    cluster.run_shell("kill $(cat server.pid)").assert_exit_code(0);
    browser.wait_for_text("#trouble", "out of reach");
    assert_eq!(browser.get_texts("#made"), ["Stale"]);
}
