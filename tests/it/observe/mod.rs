//! Traces, metrics, the HTTP API and the status page, against a real Jaeger, Prometheus and browser.

mod api;
pub mod browser;
pub mod collector;
mod jaeger;
mod metrics;
mod on_call;
mod page;
mod traces;

use serde_json::{Value, json};

use crate::support::{App, Event, Instance, PATIENCE, wait_for};

const TOKEN: &str = "open-sesame";
const BEARER: &str = "Authorization: Bearer open-sesame";

/// The `require` topology on few partitions, so that it starts soon.
fn app() -> App {
    let mut app = App::new("require");
    app.edit(|topology| topology["partitions"] = 2.into());
    app
}

/// An instance whose routes [`TOKEN`] guards.
fn run_guarded(app: &App, args: &[&str]) -> Instance {
    std::fs::write(app.dir.path().join("token"), format!("{TOKEN}\n")).unwrap();
    app.run(&[&["--token-file", "token"], args].concat())
}

/// A wake that passes the gate if it has a locator, and is held if not.
fn wake(lane: &str, id: &str, summary: &str, locator: Option<Value>) -> Event {
    let mut data = json!({"lane": lane, "kind": "pr", "id": id, "summary": summary});
    if let Some(locator) = locator {
        data["locator"] = locator;
    }
    Event::new("dev.tidemark.wake.v1", lane, data)
}

fn ack(lane: &str, upto: u64) -> Event {
    Event::new("dev.tidemark.ack.v1", lane, json!({"lane": lane, "upto": upto}))
}

fn forced_ack(lane: &str, upto: u64) -> Event {
    let data = json!({"lane": lane, "upto": upto, "force": {"reason": "source retired"}});
    Event::new("dev.tidemark.ack.v1", lane, data).signed("operator-1")
}

/// Sends an ack, and waits for its watermark.
fn settle(app: &App, ack: Event) {
    let id = ack.attributes["id"].clone();
    app.send("acks", [ack]);
    app.wait_for("watermarks", "the ack's watermark", |watermark| watermark["ack"] == *id);
}

/// Waits until a route's answer is as wanted, and returns it.
#[track_caller]
fn wait_for_json(instance: &Instance, path: &str, wanted: impl Fn(&Value) -> bool) -> Value {
    let mut found = Value::Null;
    wait_for(path, || {
        let response = crate::support::get(instance.address(), path, &[BEARER]).unwrap();
        found = response.json();
        response.status == 200 && wanted(&found)
    });
    found
}

fn encoded(text: &str) -> String {
    text.bytes().map(|byte| format!("%{byte:02X}")).collect()
}

fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

/// Sends JSON, or nothing, to a server that the test started.
fn call(method: &str, url: &str, body: Option<&Value>) -> Result<Value, String> {
    static CLIENT: std::sync::LazyLock<reqwest::blocking::Client> =
        std::sync::LazyLock::new(|| reqwest::blocking::Client::builder().no_proxy().timeout(PATIENCE).build().unwrap());
    let mut request = CLIENT.request(method.parse().unwrap(), url);
    if let Some(body) = body {
        request = request.header("content-type", "application/json").body(body.to_string());
    }
    let response = request.send().map_err(|why| why.to_string())?;
    let (status, text) = (response.status(), response.text().map_err(|why| why.to_string())?);
    if status.is_success() {
        Ok(serde_json::from_str(&text).unwrap_or_default())
    } else {
        Err(format!("{status}: {text}"))
    }
}
