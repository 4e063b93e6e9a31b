//! This build goes on from what the release stored, as the release itself did.
//!
//! | file in stored/ | holds |
//! |---|---|
//! | topics.jsonl, offsets.jsonl, redis.jsonl | The stopped application: its topics, its group's offsets, its Redis |
//! | views-before.jsonl | The release's look-ups of that state |
//! | outputs.jsonl, views-after.jsonl | What the release wrote and answered when it was started on it |

use std::collections::BTreeMap;
use std::fs;
use std::process::Command;

use serde_json::{Value, json};

use super::compare::{assert_same_records, difference};
use super::{fixture, load, read_lines};
use crate::support::{App, Instance, Kafka, KafkaOptions, output};

pub const SINKS: [&str; 5] = ["ledger", "digests", "watermarks", "alarms", "dead-letters"];

/// The application of stored.yaml. Its names are inside the stored bytes, so it needs a broker of its own.
pub fn application(kafka: &Kafka) -> App {
    let yaml = fs::read_to_string(fixture("stored.yaml")).unwrap();
    let mut app = App::from_yaml(kafka, &yaml);
    app.name = "pinned".into();
    app.edit(|topology| *topology = serde_saphyr::from_str(&yaml).unwrap());
    app
}

/// A start with another gate revisits the flagged lanes, which shows whether their flags were read.
pub fn widen_gate(app: &mut App) {
    app.edit(|topology| topology["processors"]["lanes"]["gate"] = json!(["url", "group", "path"]));
}

/// The command that asks Redis for the key of a route such as `/v1/lanes/ops`.
pub fn look_up(app: &App, route: &str) -> Command {
    match route.strip_prefix("/v1/").unwrap().split_once('/').unwrap() {
        ("groups", id) => app.command(&["group", id, "--format", "json"]),
        (_, lane) => app.command(&["digest", "--lane", lane, "--format", "json"]),
    }
}

/// The sinks' records past their first `skip`, in the order of each key.
pub fn outputs(app: &App, skip: &BTreeMap<(String, i32), i64>) -> Vec<Value> {
    let mut records: Vec<_> = SINKS.iter().flat_map(|topic| app.read(topic)).collect();
    records
        .retain(|record| skip.get(&(record.topic.clone(), record.partition)).is_none_or(|last| record.offset > *last));
    records.sort_by_key(|record| (record.topic.clone(), record.key.clone()));
    let line = |record: &crate::support::Message| {
        // The loaded records have new timestamps.
        let headers: Value = record.headers.iter().filter(|(name, _)| name != "tidemark.timestamp").cloned().collect();
        let key = String::from_utf8_lossy(&record.key);
        json!({"topic": record.topic, "key": key, "headers": headers, "payload": record.json()})
    };
    records.iter().map(line).collect()
}

fn goes_on_as_the_release_did(mut app: App) {
    widen_gate(&mut app);
    let instance = app.run(&[]);
    for view in read_lines("stored/views-after.jsonl") {
        wait_for_view(&instance, view["route"].as_str().unwrap(), &view["answer"]);
    }
    let pinned = read_lines("stored/outputs.jsonl");
    instance.wait_until("every output is written", || (outputs(&app, &[].into()).len() >= pinned.len()).then_some(()));
    assert!(instance.terminate().success());
    let found = outputs(&app, &[].into());
    assert_same_records("the output", &pinned, &found);
    assert_numbers_go_on(&found);
}

/// Waits for the revision that the release reached, and demands the same answer.
fn wait_for_view(instance: &Instance, route: &str, pinned: &Value) {
    let found = instance.wait_until(&format!("{route} is at revision {}", pinned["revision"]), || {
        let answer = Some(instance.get(route)).filter(|answer| answer.status == 200)?.json();
        (answer["revision"].as_u64() >= pinned["revision"].as_u64()).then_some(answer)
    });
    assert_eq!(difference(pinned, &found), None, "{route} gave {found}");
}

/// Each stored group and lane goes on from its stored revision, and no lane leaves out a seq.
fn assert_numbers_go_on(outputs: &[Value]) {
    for view in read_lines("stored/views-before.jsonl") {
        let mut last = &view["answer"];
        let (topic, key) = if last["group"].is_string() {
            ("pinned.ledger", &last["group"])
        } else {
            ("pinned.digests", &last["lane"])
        };
        for next in outputs.iter().filter(|line| line["topic"] == topic && line["key"] == *key) {
            let step = |name: &str| next["payload"][name].as_i64().unwrap_or(0) - last[name].as_i64().unwrap_or(0);
            assert!(step("revision") == 1 && (0..=1).contains(&step("observed_seq")), "{last} came before {next}");
            last = &next["payload"];
        }
    }
}

#[test]
fn with_redis_kept_it_answers_and_goes_on_as_the_release_did() {
    let kafka = Kafka::start(KafkaOptions::default());
    let app = application(&kafka);
    let ids = load::topics(&kafka);
    load::offsets(&kafka);
    load::redis(&app.redis, &ids);
    // Nothing runs yet, so these can only come from the release's own keys.
    for view in read_lines("stored/views-before.jsonl") {
        let found = output(look_up(&app, view["route"].as_str().unwrap()), "").json();
        assert_eq!(difference(&view["answer"], &found), None, "{} gave {found}", view["route"]);
    }
    goes_on_as_the_release_did(app);
}

#[test]
fn with_redis_and_the_groups_offsets_lost_it_goes_on_from_the_changelogs_and_claims() {
    let kafka = Kafka::start(KafkaOptions::default());
    let app = application(&kafka);
    load::topics(&kafka);
    goes_on_as_the_release_did(app);
}

#[test]
fn what_the_release_left_is_planned_backed_up_and_repartitioned_and_goes_on_as_it_did() {
    let kafka = Kafka::start(KafkaOptions::default());
    let mut app = application(&kafka);
    load::topics(&kafka);
    let first = app.topology().clone();
    app.edit(|topology| {
        topology["processors"]["groups"] =
            json!({"type": "aggregate", "inputs": ["responses"], "fields": {"n": "count"}});
        topology["processors"]["lanes"]["inputs"] = json!(["wakes", "acks"]);
        topology["sinks"].as_object_mut().unwrap().remove("ledger");
    });
    let refused = app.cli(&["plan"]);
    assert!(refused.code == 1 && refused.stdout.contains("is not of type aggregate"), "{refused:#?}");

    app.edit(|topology| {
        *topology = first;
        topology["partitions"] = 5.into();
    });
    app.cli(&["backup", "released.backup"]).ok();
    app.cli(&["repartition", "--apply"]).ok();
    goes_on_as_the_release_did(app);
}
