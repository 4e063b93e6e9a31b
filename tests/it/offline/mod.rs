//! Commands that need no servers, and the library.

mod commands;
mod faults;
mod library;
pub mod records;
mod replay;
mod yaml_tests;

use std::fs;
use std::path::Path;

use serde_json::Value;

use crate::support::{Output, output, repository, tidemark};

/// Runs the binary in a directory.
#[track_caller]
pub fn run_in(directory: &Path, args: &[&str], stdin: &str) -> Output {
    let mut command = tidemark(args);
    command.current_dir(directory).env_remove("PUBLIC_KEYS");
    output(command, stdin)
}

/// Runs the binary at the top of the repository.
#[track_caller]
fn run(args: &[&str]) -> Output {
    run_in(repository(), args, "")
}

fn write(directory: &Path, name: &str, content: &str) {
    fs::write(directory.join(name), content).unwrap();
}

pub fn json_lines(text: &str) -> Vec<Value> {
    text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

/// The text has each of these, where any run of white space counts as one space.
#[track_caller]
pub fn assert_says(text: &str, phrases: &[&str]) {
    let flat = text.split_whitespace().collect::<Vec<_>>().join(" ");
    for phrase in phrases {
        assert!(flat.contains(phrase), "no {phrase:?} in:\n{text}");
    }
}
