//! Delivery to an agent: over HTTP, signed, and calm.

mod commands;
mod http;
mod openapi;
mod signed;

use std::fs;

use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::support::{App, Event, Instance, Output, output, tool};

/// The test key that holds the role `processor`.
const PROCESSOR: &str = "runner-2";

const TOKENS: &str = "
ops: {token: of-ops, lanes: [ops, team/*], can: [read, ack]}
watcher: {token: of-watcher, lanes: [ops], can: [read]}
";

/// An application whose lanes have owners, and whose outputs are signed.
fn app() -> App {
    let mut app = App::new("require");
    app.edit(|topology| {
        topology["partitions"] = 2.into();
        topology["keys"]["roles"]["processor"] = json!([PROCESSOR]);
        topology["processors"]["lanes"]["owners"] = json!({"*": []});
        ["digests", "watermarks", "alarms"].iter().for_each(|sink| topology["sinks"][sink]["sign"] = true.into());
    });
    for (file, text) in [("tokens.yaml", TOKENS), ("token", "general")] {
        fs::write(app.dir.path().join(file), text).unwrap();
    }
    for kid in [PROCESSOR, "operator-1"] {
        fs::write(app.dir.path().join(kid), hex::encode(Sha256::digest(kid))).unwrap();
    }
    app
}

fn run(app: &App) -> Instance {
    app.run(&["--key", PROCESSOR, "--kid", PROCESSOR, "--tokens", "tokens.yaml", "--token-file", "token"])
}

fn cli(app: &App, line: &str) -> Output {
    app.cli(&Vec::from_iter(line.split(' ')))
}

fn wake(lane: &str, id: u64, has_locator: bool) -> Event {
    let locator = has_locator.then(|| json!({"path": "plan.md"}));
    let data = json!({"lane": lane, "kind": "pr", "id": id.to_string(), "summary": "Review", "locator": locator});
    Event::new("dev.tidemark.wake.v1", lane, data)
}

fn curl_command(instance: &Instance, token: &str, path: &str, more: &[&str]) -> std::process::Command {
    let mut curl = tool("curl");
    curl.args(["-sSN", "--noproxy", "*", "-H", &format!("Authorization: Bearer {token}"), "-w", "\n%{http_code}"]);
    curl.args(more).arg(format!("http://{}{path}", instance.address()));
    curl
}

/// The status and the body, which is a string unless it is JSON.
#[track_caller]
fn curl(instance: &Instance, token: &str, path: &str, more: &[&str]) -> (u16, Value) {
    let text = output(curl_command(instance, token, path, more), "").ok();
    let (body, status) = text.rsplit_once('\n').unwrap();
    (status.parse().unwrap(), serde_json::from_str(body).unwrap_or(body.into()))
}
