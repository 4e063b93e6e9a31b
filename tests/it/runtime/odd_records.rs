//! Records that are too large or are not what they should be stall no partition.

use std::time::Duration;

use rdkafka::admin::{AdminOptions, NewTopic, TopicReplication};
use rdkafka::message::{Header, OwnedHeaders};
use rdkafka::producer::{BaseProducer, BaseRecord, Producer};
use serde_json::json;

use super::{assert_exactly_once, finish, send_groups};
use crate::support::{App, Event, Message, output, tool};

fn create_small(app: &App, topic: &str, limit: &str) {
    let topic = app.topic(topic);
    let small = NewTopic::new(&topic, 1, TopicReplication::Fixed(1)).set("max.message.bytes", limit);
    finish(app.kafka.admin().create_topics(&[small], &AdminOptions::new())).unwrap().remove(0).unwrap();
}

fn dead_letter(app: &App, reason: &str) -> Message {
    app.kafka.reader(&app.topic("dead-letters")).find(reason, |letter| letter.header("tidemark.reason") == Some(reason))
}

#[test]
fn a_dead_letter_too_large_for_its_topic_is_cut_and_says_so() {
    let app = App::new("require");
    create_small(&app, "dead-letters", "20000");
    let _instance = app.run(&[]);
    app.send("responses", [Event::new("example", "k", json!({"text": "x".repeat(100_000)}))]);
    let letter = dead_letter(&app, "unsigned");
    assert!(letter.header("tidemark.detail").unwrap().contains("its value was cut from 100011"));
    assert!(letter.payload.unwrap().starts_with(b"{\"text\":\"xxx"));
}

#[test]
fn a_wake_whose_digest_cannot_be_written_is_a_dead_letter_and_no_entry() {
    let app = App::new("require");
    create_small(&app, "digests", "3000");
    let _instance = app.run(&[]);
    let wake = |id: &str, summary: String| {
        Event::new(
            "dev.tidemark.wake.v1",
            "ops",
            json!({"lane": "ops", "kind": "pr", "id": id, "class": "digest", "summary": summary}),
        )
    };
    app.send("wakes", [wake("long", "x".repeat(1_000)), wake("short", "fits".into())]);
    let digest = app.wait_for("digests", "a digest", |_| true);
    assert_eq!((&digest["entries"][0]["id"], &digest["entries"][0]["seq"]), (&json!("short"), &json!(1)));
    // Its record did not come along, so it was read from its topic again.
    assert_eq!(dead_letter(&app, "too_large").json()["id"], "long");
}

#[test]
fn a_stray_record_on_an_internal_topic_is_a_dead_letter() {
    let app = App::new("prefer");
    let _instance = app.run(&[]);
    let (producer, topic) =
        (app.kafka.config().create::<BaseProducer>().unwrap(), format!("{}-groups-input", app.name));
    producer.send(BaseRecord::<(), _>::to(&topic).partition(0).payload("hello")).unwrap();
    producer.flush(Duration::from_secs(60)).unwrap();
    let letter = dead_letter(&app, "malformed");
    assert_eq!((letter.header("tidemark.topic"), letter.payload.as_deref()), (Some(&*topic), Some(&b"hello"[..])));
    send_groups(&app, 0..8);
    assert_exactly_once(&app, 8);
}

#[test]
fn headers_are_read_whole_under_every_compression_with_or_without_a_value() {
    let app = App::new("prefer");
    let _instance = app.run(&[]);
    let long = "x".repeat(20_000);
    let letters = app.kafka.reader(&app.topic("dead-letters"));
    for codec in ["none", "gzip", "snappy", "lz4", "zstd"] {
        let producer: BaseProducer = app.kafka.config().set("compression.codec", codec).create().unwrap();
        let pairs = [("empty", ""), ("long", &*long), ("codec", codec), ("empty", "")];
        for value in [Some("junk"), Some(""), None] {
            let add = |all: OwnedHeaders, (key, value)| all.insert(Header { key, value: Some(value) });
            let topic = app.topic("responses");
            let mut record =
                BaseRecord::<(), str>::to(&topic).headers(pairs.into_iter().fold(OwnedHeaders::new(), add));
            record.payload = value;
            producer.send(record).unwrap();
            producer.flush(Duration::from_secs(60)).unwrap();
            let letter = letters.find(codec, |letter| {
                letter.header("codec") == Some(codec) && letter.payload.as_deref() == value.map(str::as_bytes)
            });
            let came = letter.headers.iter().map(|(name, value)| (&**name, &**value));
            assert!(came.take(pairs.len()).eq(pairs), "{codec}, {value:?}");
        }
    }
}

#[test]
fn a_header_name_that_is_not_utf8_stalls_nothing() {
    use std::os::unix::ffi::OsStrExt;
    let app = App::new("prefer");
    for partition in ["0", "1", "2", "3"] {
        let mut kcat = tool("kcat");
        kcat.args(["-P", "-b", &app.kafka.brokers, "-t", &app.topic("responses"), "-p", partition, "-H"]);
        kcat.arg(std::ffi::OsStr::from_bytes(b"\xff\xfe=\xff"));
        output(kcat, "junk\n").ok();
    }
    let instance = app.run(&[]);
    send_groups(&app, 0..8);
    assert_exactly_once(&app, 8);
    assert!(!instance.log().contains("panicked"));
}
