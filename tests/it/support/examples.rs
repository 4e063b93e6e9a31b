//! The programs of examples/.

use std::process::Command;

use serde_json::Value;

use super::{App, Instance, repository, tidemark};

/// An example's own binary. `cargo test` has built it, unless it was told to build only this test program.
pub fn example(name: &str) -> Command {
    let mut cargo = Command::new(env!("CARGO"));
    cargo.current_dir(repository()).args(["build", "--example", name, "--message-format", "json"]);
    cargo.args(cfg!(feature = "internals").then_some("--features=internals"));
    cargo.args((!cfg!(debug_assertions)).then_some("--release"));
    // Some build scripts watch the variables that cargo sets for a test, and would run again.
    let for_tests = |name: &String| name.starts_with("CARGO_PKG_") || name.starts_with("CARGO_MANIFEST_");
    for name in std::env::vars_os().filter_map(|(name, _)| name.into_string().ok()).filter(for_tests) {
        cargo.env_remove(name);
    }
    let built = cargo.output().unwrap();
    assert!(built.status.success(), "{}", String::from_utf8_lossy(&built.stderr));
    let messages = serde_json::Deserializer::from_slice(&built.stdout).into_iter::<Value>().flatten();
    let mut command =
        Command::new(messages.filter_map(|it| it["executable"].as_str().map(String::from)).last().unwrap());
    tidemark(&[]).get_envs().for_each(|(unwanted, _)| _ = command.env_remove(unwanted));
    command
}

impl App {
    /// As `run`, with an example for the binary.
    pub fn run_example(&self, name: &str) -> Instance {
        let (usual, mut command) = (self.run_command(&[]), example(name));
        command.args(usual.get_args()).envs(usual.get_envs().filter_map(|(name, value)| Some((name, value?))));
        let instance = Instance::spawn(name, command);
        instance.wait_ready();
        instance
    }
}
