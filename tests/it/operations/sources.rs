//! Sources that start at a time, grow, or have many topics.

use rdkafka::admin::{AdminOptions, NewPartitions};
use serde_json::{Value, json};

use super::app;
use crate::support::{App, Event, finish, wait_for};

const COPY: &str = "
sources: {in: {topic: in, format: json}}
processors: {rows: {type: table, inputs: [in]}}
sinks: {out: {topic: out, inputs: [rows], format: json, timestamp: now}}";

fn send(app: &App, topic: &str, partition: i32, ts: i64, value: &str) {
    let producer = app.kafka.producer();
    producer.send_line(&app.topic(topic), &json!({"partition": partition, "ts": ts, "key": value, "payload": value}));
    producer.flush();
}

fn now() -> i64 {
    jiff::Timestamp::now().as_millisecond()
}

#[track_caller]
fn assert_copied(app: &App, expected: &[&str]) {
    wait_for("the copies", || app.read("out").len() >= expected.len());
    let mut copied = Vec::from_iter(app.read("out").iter().map(|record| record.json()));
    copied.sort_by_key(Value::to_string);
    assert_eq!(copied, expected);
}

fn name_topics(app: &mut App, topics: Value) {
    app.edit(|topology| topology["sources"]["in"] = json!({"topics": topics, "format": "json"}));
}

#[test]
fn a_source_starts_at_a_time_and_takes_up_added_partitions() {
    let (mut app, start) = (app(COPY), now() - 60_000);
    let time = jiff::Timestamp::from_millisecond(start).unwrap().to_string();
    app.edit(|topology| topology["sources"]["in"]["start"] = time.into());
    for (partition, ts, value) in [(0, start - 1, "early"), (0, start, "a"), (1, start - 5, "early too")] {
        send(&app, "in", partition, ts, value);
    }
    let _instance = app.run(&[]);
    send(&app, "in", 1, now(), "b");
    assert_copied(&app, &["a", "b"]);

    finish(app.kafka.admin().create_partitions(&[NewPartitions::new(&app.topic("in"), 3)], &AdminOptions::new()))
        .unwrap();
    app.kafka.create_topics(&[app.topic("in")], 3);
    send(&app, "in", 2, now(), "c");
    assert_copied(&app, &["a", "b", "c"]);
}

#[test]
fn a_list_reads_each_topic_and_a_pattern_each_new_one_from_its_beginning() {
    let mut app = app(COPY);
    let create = |app: &App, topic: &str| {
        app.kafka.create_topics(&[app.topic(topic)], 1);
        send(app, topic, 0, now(), topic);
    };
    ["t-a", "t-b", "t-other"].into_iter().for_each(|topic| create(&app, topic));
    let list = json!([app.topic("t-a"), app.topic("t-b")]);
    name_topics(&mut app, list);
    let listed = app.run(&[]);
    assert_copied(&app, &["t-a", "t-b"]);
    assert!(listed.terminate().success());

    let pattern = format!(r"{}\.t-[a-z]", app.name);
    name_topics(&mut app, pattern.into());
    let _matching = app.run(&[]);
    create(&app, "t-c");
    assert_copied(&app, &["t-a", "t-b", "t-c"]);
}

#[test]
fn a_tenants_topic_that_is_deleted_holds_no_deadline_up() {
    let mut app = app("
sources: {in: {topic: in}}
processors: {groups: {type: groups, inputs: [in]}}
sinks: {ledger: {topic: ledger, inputs: [groups.ledger]}}");
    let pattern = format!(r"{}\.t-[a-z]", app.name);
    app.edit(|topology| topology["sources"]["in"] = json!({"topics": pattern, "start": "latest"}));
    assert!(app.run(&[]).terminate().success());

    // They appear while nothing runs, and are read whole all the same.
    app.kafka.create_topics(&["t-a", "t-b"].map(|topic| app.topic(topic)), 1);
    let _unread = app.kafka.open_transaction(&app.topic("t-b"));
    app.send("t-a", [Event::started("g", json!({"deadline_utc": jiff::Timestamp::now().to_string()}))]);
    let instance = app.run(&[]);
    wait_for("the deadline to wait", || instance.tasks().iter().any(|task| task["barrier_wait"].as_f64() > Some(1.0)));
    finish(app.kafka.admin().delete_topics(&[&app.topic("t-b")], &AdminOptions::new())).unwrap();
    app.wait_for("ledger", "the deadline", |group| group["reason"] == "deadline");
    wait_for("its task to end", || instance.tasks().len() == 3 && instance.get("/readyz").status == 200);
}
