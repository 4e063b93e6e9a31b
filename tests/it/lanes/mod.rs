//! Lanes and their commands.

mod commands;
mod files;
mod scenarios;

use std::fs;

use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::support::{App, Event, Output, data, output, tidemark, wait_for_some};

fn path(name: &str) -> String {
    data(&format!("scenarios/{name}")).display().to_string()
}

/// The record lines that a scenario gives under `replay`.
fn replay(name: &str) -> String {
    let args = ["replay", "-t", &path("require.yaml"), "--format", "json", &path(&format!("{name}.jsonl"))];
    output(tidemark(&args), "").ok()
}

fn seqs(rows: &Value) -> Vec<u64> {
    rows.as_array().unwrap().iter().map(|row| row["seq"].as_u64().unwrap()).collect()
}

/// The arguments that import the files in scenarios/legacy.
fn import_args() -> Vec<String> {
    let files = [("--consumed", "consumed-hashes"), ("--dead-letter", "dead-letter"), ("--pending", "pending")];
    let files = files.into_iter().flat_map(|(flag, file)| [flag.into(), path(&format!("legacy/{file}.jsonl"))]);
    "import --lane ops --consumed-seq 67 --format json".split(' ').map(str::to_owned).chain(files).collect()
}

/// A wake of a pull request.
fn wake(lane: &str, id: u64, locator: Value) -> Event {
    let data = json!({"lane": lane, "kind": "pr", "id": id.to_string(), "summary": "Review", "locator": locator});
    Event::new("dev.tidemark.wake.v1", lane, data)
}

/// Runs a command that signs with one of the test keys.
fn signed(app: &App, kid: &str, args: &[&str]) -> Output {
    fs::write(app.dir.path().join(kid), hex::encode(Sha256::digest(kid))).unwrap();
    app.cli(&[args, &["--key", kid, "--kid", kid]].concat())
}

/// Waits until `tidemark digest` prints a digest that is `wanted`.
#[track_caller]
fn digest(app: &App, lane: &str, wanted: impl Fn(&Value) -> bool) -> Value {
    app.wait_for("digests", "a digest", |digest| digest["lane"] == lane && wanted(digest));
    let print = || app.cli(&["digest", "--lane", lane, "--format", "json"]).stdout;
    wait_for_some("Redis to have that digest", || serde_json::from_str(&print()).ok().filter(&wanted))
}
