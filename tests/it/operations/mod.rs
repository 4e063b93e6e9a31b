//! What an operator does to a running application.

mod backups;
mod changes;
mod looking;
mod manual;
mod moving;
mod old_acks;
mod rolling;
mod sources;

use std::thread::sleep;
use std::time::Duration;

use rdkafka::admin::AdminOptions;
use serde_json::{Value, json};

use crate::support::{App, Event, Kafka, Process, finish, wait_for};

/// Wakes, acks and one processor of lanes.
const LANES: &str = "
sources: {wakes: {topic: wakes}, acks: {topic: acks}}
processors: {lanes: {type: lanes, inputs: [wakes, acks]}}
sinks:
  digests: {topic: digests, inputs: [lanes.digests]}
  watermarks: {topic: watermarks, inputs: [lanes.watermarks]}
  alarms: {topic: alarms, inputs: [lanes.alarms]}";

/// An application with these keys beside its name. Its sources exist.
fn app(topology: &str) -> App {
    let app = App::from_yaml(Kafka::shared(), &format!("application: a\npartitions: 2\ndead_letter: dead\n{topology}"));
    app.create_sources(2);
    app
}

/// Gives a processor another name, in all that takes its outputs too.
fn rename(topology: &mut Value, old: &str, new: &str, keeps_state: bool) {
    let processors = topology["processors"].as_object_mut().unwrap();
    let mut processor = processors.remove(old).unwrap();
    processor.as_object_mut().unwrap().remove("was");
    if keeps_state {
        processor["was"] = old.into();
    }
    processors.insert(new.into(), processor);
    for section in ["processors", "sinks"] {
        let nodes = topology[section].as_object_mut().unwrap().values_mut();
        for input in nodes.flat_map(|node| node["inputs"].as_array_mut().unwrap()) {
            let rest = input.as_str().unwrap().strip_prefix(old).filter(|it| it.is_empty() || it.starts_with('.'));
            *input = rest.map_or(input.clone(), |port| format!("{new}{port}").into());
        }
    }
}

/// One that passes the gate.
fn wake(lane: &str, id: &str) -> Event {
    let data = json!({"lane": lane, "kind": "pr", "id": id, "class": "digest", "summary": id});
    Event::new("dev.tidemark.wake.v1", lane, data)
}

fn held_wake(lane: &str, id: &str) -> Event {
    Event::new("dev.tidemark.wake.v1", lane, json!({"lane": lane, "kind": "pr", "id": id, "summary": id}))
}

/// Acks all that a digest offers, and gives the watermark.
#[track_caller]
fn ack(app: &App, digest: &Value) -> Value {
    let data = json!({"lane": digest["lane"], "upto": digest["ack"]["upto"], "digest": digest["revision"]});
    let ack = Event::new("dev.tidemark.ack.v1", digest["lane"].as_str().unwrap(), data);
    let id = ack.attributes["id"].clone();
    app.send("acks", [ack]);
    app.wait_for("watermarks", "the ack's watermark", |watermark| watermark["ack"] == *id)
}

fn ids(entries: &Value) -> Vec<&str> {
    entries.as_array().unwrap().iter().map(|entry| entry["id"].as_str().unwrap()).collect()
}

/// Waits for a digest that lists just these.
#[track_caller]
fn digest_of(app: &App, entries: &[&str]) -> Value {
    app.wait_for("digests", &format!("a digest of {entries:?}"), |digest| ids(&digest["entries"]) == entries)
}

/// Runs a command that must succeed, and gives its report.
#[track_caller]
fn report(app: &App, args: &[&str]) -> Value {
    serde_json::from_str(&app.cli(&[args, &["--format", "json"]].concat()).ok()).unwrap()
}

/// Runs a command that must fail, and gives all that it said.
#[track_caller]
fn refusal(app: &App, args: &[&str]) -> String {
    let output = app.cli(args);
    assert_eq!(output.code, 1, "{output:#?}");
    output.stdout + &output.stderr
}

/// Deletes every internal topic and the group, and empties Redis.
fn lose_everything(app: &App) {
    let (admin, prefix) = (app.kafka.admin(), format!("{}-", app.name));
    let topics = app.kafka.topics(&prefix);
    finish(admin.delete_topics(&Vec::from_iter(topics.iter().map(String::as_str)), &AdminOptions::new())).unwrap();
    finish(admin.delete_groups(&[&app.name], &AdminOptions::new())).unwrap();
    wait_for("the topics to go", || app.kafka.topics(&prefix).is_empty());
    app.redis.command::<()>(&["FLUSHALL"]);
}

/// Kills a command several times, each soon after it has begun a random one of its parts. Gives how often it was cut short.
fn interrupt(app: &App, args: &[&str], times: usize, random: &mut fastrand::Rng) -> usize {
    let mut kill = || {
        let (process, part) = (Process::spawn(args[0], app.command(args)), random.usize(0..5));
        let parts = || process.log().lines().filter(|line| !line.starts_with(' ')).count();
        wait_for("the part to begin", || process.exited().is_some() || parts() > part);
        sleep(Duration::from_millis(1 << random.u32(0..10)));
        let ended = process.exited();
        assert!(ended.is_none_or(|status| status.success()), "{args:?} fails by itself");
        ended.is_none()
    };
    (0..times).filter(|_| kill()).count()
}
