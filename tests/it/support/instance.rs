//! A running `tidemark run`.

use std::ops::Deref;
use std::process::Command;
use std::sync::OnceLock;

use serde_json::Value;

use super::{Process, Response, get};

/// It is a `Process` too, with that type's log and signals.
pub struct Instance {
    process: Process,
    address: OnceLock<String>,
}

impl Instance {
    pub fn spawn(name: &str, command: Command) -> Self {
        Self { process: Process::spawn(name, command), address: OnceLock::new() }
    }

    /// Where it serves HTTP, as its log says.
    #[track_caller]
    pub fn address(&self) -> &str {
        self.address.get_or_init(|| {
            let line = self.wait_for_log("listening on ");
            let rest = line.split_once("listening on ").unwrap().1.trim_start_matches("http://");
            rest.chars().take_while(|&c| c.is_ascii_digit() || c == '.' || c == ':').collect()
        })
    }

    #[track_caller]
    pub fn get(&self, path: &str) -> Response {
        get(self.address(), path, &[]).unwrap_or_else(|error| panic!("GET {path}: {error}"))
    }

    #[track_caller]
    pub fn wait_ready(&self) {
        let address = self.address();
        self.wait_until("it is ready", || get(address, "/readyz", &[]).ok().filter(|answer| answer.status == 200));
    }

    /// The list at `/v1/tasks`.
    #[track_caller]
    pub fn tasks(&self) -> Vec<Value> {
        serde_json::from_value(self.get("/v1/tasks").json()).unwrap()
    }
}

impl Deref for Instance {
    type Target = Process;

    fn deref(&self) -> &Process {
        &self.process
    }
}
