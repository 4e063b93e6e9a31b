//! Event time on a broker: what holds it back, what moves it, and what an operator sees of that.

use rdkafka::admin::{NewTopic, TopicReplication};
use rdkafka::producer::{BaseProducer, BaseRecord, Producer};
use serde_json::{Value, json};

use super::{app, dead_letters};
use crate::observe::browser::Browser;
use crate::offline::assert_says;
use crate::support::{App, Instance, PATIENCE};

/// Counts the records of `in` by key, in windows of a second.
fn counts(idle: &str) -> App {
    app(&format!(
        "idle: {idle}
sources: {{in: {{topic: in, format: json, time: value}}}}
processors:
  counts: {{type: aggregate, inputs: [in], window: {{tumbling: 1s}}, grace: 0s, emit: final, fields: {{n: count}}}}
sinks: {{out: {{topic: out, inputs: [counts], format: json, timestamp: now}}}}"
    ))
}

/// Sends records of a partition, a key and a value each, stamped with the clock.
fn send(app: &App, topic: &str, records: impl IntoIterator<Item = (i32, &'static str, i64)>) {
    let (producer, ts) = (app.kafka.producer(), jiff::Timestamp::now().as_millisecond());
    for (partition, key, value) in records {
        producer.send_line(&app.topic(topic), &json!({"partition": partition, "ts": ts, "key": key, "payload": value}));
    }
    producer.flush();
}

#[track_caller]
fn task(instance: &Instance, what: &str, is_it: impl Fn(&Value) -> bool) -> Value {
    instance.wait_until(what, || instance.tasks().into_iter().find(&is_it))
}

/// Leaves a record unread in a partition, until the producer commits.
fn open_transaction(app: &App, topic: &str, partition: i32, value: &str) -> BaseProducer {
    let (mut config, topic) = (app.kafka.config(), app.topic(topic));
    let producer: BaseProducer =
        config.set("transactional.id", &topic).set("transaction.timeout.ms", "600000").create().unwrap();
    producer.init_transactions(PATIENCE).and_then(|()| producer.begin_transaction()).unwrap();
    producer.send(BaseRecord::to(&topic).partition(partition).key("k").payload(value)).unwrap();
    producer.flush(PATIENCE).unwrap();
    producer
}

fn starts(app: &App) -> Vec<i64> {
    app.read("out").iter().map(|result| result.json()["window_start"].as_i64().unwrap()).collect()
}

#[test]
fn a_window_closes_on_a_quiet_topic_and_a_record_that_then_comes_for_it_is_late() {
    let app = counts("1s");
    send(&app, "in", [(0, "k", 100), (0, "k", 200)]);
    let instance = app.run(&[]);
    assert_eq!(app.wait_for("out", "the window", |_| true)["n"], 2);
    send(&app, "in", [(1, "k", 300), (1, "k", jiff::Timestamp::now().as_millisecond() + 7_200_000)]);
    let mut letters = instance.wait_until("two dead letters", || Some(dead_letters(&app)).filter(|all| all.len() == 2));
    letters.sort();
    assert_says(&letters[0], &["future: step counts", "over an hour after"]);
    assert_says(&letters[1], &["late: step counts", "while its partition was idle"]);
    instance
        .wait_until("Redis to forget the window", || (instance.get("/v1/tables/counts/k").status == 404).then_some(()));
    assert_eq!(starts(&app), [0]);
}

#[test]
fn an_operator_sees_what_holds_a_window_open_and_times_outlast_a_lost_redis() {
    let app = counts("off");
    send(&app, "in", [(0, "k", 1_100), (0, "k", 5_100), (0, "k", 9_100), (1, "k", 2_500)]);
    let (instance, slow) = (app.run(&[]), format!("{}/1", app.topic("in")));
    let is_held = |task: &Value| task["time"] == "1970-01-01T00:00:02.500Z" && task["held_by"] == slow;
    assert_eq!(task(&instance, "the step's time", is_held)["stage"], "counts");
    assert_says(
        &instance.get("/metrics").body,
        &[&format!("stage=\"counts\",by=\"{slow}\"}} 1"), "tidemark_event_time_seconds{"],
    );
    let open =
        |path: &str| instance.get(&format!("/v1/tables/counts/k{path}")).json()["windows"].as_array().map(Vec::len);
    instance.wait_until("three open windows", || (open("") == Some(3)).then_some(()));
    assert_eq!((open("?from=3000&to=6000"), instance.get("/v1/tables/counts/k?from=noon").status), (Some(1), 400));
    let listed = app.cli(&["table", "counts", "k", "--from", "1970-01-01T00:00:06Z"]).ok();
    assert_says(&listed, &["KEY START END VALUE k 1970-01-01T00:00:09.000Z"]);

    let browser = Browser::start();
    browser.open(&format!("http://{}/#processor=counts&key=k&from=6000", instance.address()));
    assert_says(&browser.wait_for_text("#times", &slow), &["counts", "00:00:02.500Z"]);
    assert!(!browser.wait_for_text("#found", "00:00:09.000Z").contains("00:00:05.000Z"));

    instance.kill();
    redis::cmd("FLUSHALL").exec(&mut app.redis.connection().unwrap()).unwrap();
    send(&app, "in", [(0, "k", 5_200), (1, "k", 7_000)]);
    let instance = app.run(&[]);
    instance.wait_until("three results", || (starts(&app) == [1_000, 2_000, 5_000]).then_some(()));
    assert_says(&dead_letters(&app).join("\n"), &["its partition had reached 1970-01-01T00:00:09.100Z"]);
}

#[test]
fn a_partition_with_unread_records_holds_time_back_and_pauses_one_that_is_far_ahead() {
    let app = counts("1s");
    let producer = open_transaction(&app, "in", 1, "0");
    let (instance, slow) = (app.run(&["--stall-after", "2s"]), format!("{}/1", app.topic("in")));
    task(&instance, "a stall", |task| task["state"] == "stalled" && task["partition"] == 1);
    send(&app, "in", (0..40_000).map(|number| (0, "k", number)));
    let paused = task(&instance, "a pause", |task| task["paused_for"] == slow);
    assert!(
        paused["offset"].as_i64() < Some(30_000) && paused["state"] == "running" && starts(&app).is_empty(),
        "{paused}"
    );

    producer.commit_transaction(PATIENCE).unwrap();
    instance.wait_until("every window", || (starts(&app).len() == 40).then_some(()));
    assert_eq!((app.read("out")[0].json()["n"].as_i64(), dead_letters(&app).len()), (Some(1_001), 0));
}

#[test]
fn a_stream_waits_for_its_table_to_be_read_and_never_for_idleness() {
    let app = app("idle: off
sources: {in: {topic: in, format: json}, rows: {topic: rows, format: json, table: true}}
processors:
  latest: {type: join, inputs: [in, rows], as_of: latest, how: left, value: right}
  event: {type: join, inputs: [in, rows], as_of: event, how: left, value: right}
sinks: {out: {topic: out, inputs: [latest, event], format: json}}");
    let producer = open_transaction(&app, "rows", 1, "7");
    send(&app, "in", [(0, "k", 0)]);
    let (instance, table) = (app.run(&[]), format!("{}/1", app.topic("rows")));
    for stage in ["latest-wait", "event-wait"] {
        task(&instance, "the record to wait", |task| task["stage"] == stage && task["paused_for"] == table);
    }
    producer.commit_transaction(PATIENCE).unwrap();
    let results = instance.wait_until("both results", || Some(app.read("out")).filter(|all| all.len() == 2));
    assert!(results.iter().all(|result| result.json() == 7), "{results:?}");
}

#[test]
fn an_update_of_a_long_window_is_written_though_it_is_timed_ahead_and_a_compacted_sink_needs_window_key() {
    let mut app = app("sources: {in: {topic: in, format: json}}
processors: {counts: {type: aggregate, inputs: [in], window: {hopping: 2d, every: 1d}, grace: 0s, fields: {n: count}}}
sinks: {out: {topic: out, inputs: [counts], format: json}}");
    let topic = app.topic("out");
    app.kafka.create(&[NewTopic::new(&topic, 1, TopicReplication::Fixed(1)).set("cleanup.policy", "compact")]);
    let refused = app.spawn(&[]);
    assert_eq!(refused.wait().code(), Some(1));
    assert_says(&refused.log(), &["is compacted", "add window_key: true"]);

    app.edit(|topology| topology["sinks"]["out"]["window_key"] = true.into());
    send(&app, "in", [(0, "k", 0)]);
    let instance = app.run(&[]);
    let updates = instance.wait_until("both windows", || Some(app.read("out")).filter(|all| all.len() == 2));
    assert!(updates.iter().all(|update| update.key.starts_with(b"k@")) && updates[0].key != updates[1].key);
}
