//! Runs `jobsize dashboard --serve` for the duration of a test.
#![allow(dead_code, reason = "each test file uses a part of this")]

use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};

use serde_json::Value;

use crate::support::Sandbox;

/// Kills the child process on drop.
pub struct ChildGuard(pub Child);

impl Drop for ChildGuard {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

/// Starts the server for `runs`, and returns its process and the JSON that it printed.
pub fn start_server(sandbox: &Sandbox, runs: &[&str]) -> (ChildGuard, Value) {
    spawn_server(sandbox.build_command(&[&["dashboard", "--serve", "--json"], runs].concat()))
}

pub fn spawn_server(mut command: Command) -> (ChildGuard, Value) {
    let mut server = ChildGuard(command.stdout(Stdio::piped()).spawn().unwrap());
    let first_line = BufReader::new(server.0.stdout.as_mut().unwrap()).lines().next().unwrap().unwrap();
    (server, serde_json::from_str(&first_line).unwrap())
}
