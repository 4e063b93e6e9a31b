//! What must hold of any input to the parsers and the expressions. Each function panics if it does not.

use std::sync::LazyLock;

use serde_json::Value;

use crate::record::json::{Canonical, Scanner};
use crate::record::lines::{self, Parser};
use crate::record::{Event, Origin, Record, Trace};
use crate::testing::Driver;
use crate::text::file;
use crate::topology::{Registry, Topology};
use crate::trust::{self, Keys, Mode, Policy, Signer};

static SIGNER: LazyLock<Signer> = LazyLock::new(|| Signer::new([1; 32], "fuzz"));

static KEYS: LazyLock<Keys> = LazyLock::new(|| {
    let file = format!(r#"{{"fuzz": "{}"}}"#, hex::encode(SIGNER.public_key()));
    Keys::from_json(&file, Default::default()).unwrap()
});

/// Any line that is read is written as JSON that reads back with the same value.
pub fn line(input: &[u8]) {
    let _ = file::decode(input);
    let Ok(line) = Parser::new(Some("t")).parse(input) else { return };
    let mut written = Vec::new();
    lines::write(&mut written, &line.topic, &line.record, false).unwrap();
    serde_json::from_slice::<Value>(&written).unwrap();
    let again = Parser::new(None).parse(&written).unwrap();
    assert_eq!((again.topic, again.record.value), (line.topic, line.record.value));
}

/// Any event can be signed, then verifies, and is still the same event.
pub fn event(input: &[u8]) {
    let Ok(line) = Parser::new(Some("t")).parse(input) else { return };
    let Ok(event) = Event::decode(&line.record) else { return };
    let _ = (event.json::<Value>(), event.time().map(|time| time.to_string()), Trace::of(&line.record, Some(&event)));
    assert!(!is_verified(&line.record));
    let mut signed = line.record.clone();
    if SIGNER.sign(&mut signed).is_ok() {
        assert!(is_verified(&signed));
        let after = Event::decode(&signed).unwrap();
        assert!(after.data() == event.data() && after.signed_attributes().eq(event.signed_attributes()));
    }
}

/// No token verifies and no key file panics. A text and its canonical form mean the same.
pub fn signature(input: &[u8]) {
    let Ok(text) = str::from_utf8(input) else { return };
    let _ = Keys::from_json(text, Default::default());
    let mut forged = carrying(b"");
    forged.push_header("ce_signature", text);
    assert!(!is_verified(&forged));

    let canonical = Canonical::default().of(text).map(<[u8]>::to_vec);
    let mut scanner = Scanner::new(input);
    assert_eq!(scanner.value().and_then(|_| scanner.end()).is_ok(), canonical.is_ok());
    let Ok(canonical) = canonical else { return assert!(serde_json::from_str::<Value>(text).is_err()) };
    assert!(canonical.iter().all(|byte| (b' '..=b'~').contains(byte)));
    assert_eq!(Canonical::default().of(str::from_utf8(&canonical).unwrap()), Ok(&canonical[..]));
    let meaning = |data: &[u8]| {
        let mut record = carrying(data);
        record.push_header("ce_signature", "any");
        let event = Event::decode(&record).unwrap();
        let value = event.json::<Value>().map(|value| value.to_string());
        (value, event.json_text().map(String::from), event.is_true(&["stats", "is_error"]))
    };
    assert_eq!(meaning(input), meaning(&canonical));
}

/// An expression is refused, or makes one result or one dead letter of a record.
pub fn expression(input: &[u8]) {
    let builder = Topology::builder("a", "dead").source("in", "in").with("format", "json");
    let builder = builder.step("map", &["in"], "map").with("value", String::from_utf8_lossy(input));
    let Ok(topology) = builder.sink("out", &["map"], "out").with("format", "json").build(&Registry::general()) else {
        return;
    };
    let record =
        Record::default().with_key("k").with_value(r#"{"a": [1, 2.5, -9223372036854775808], "s": "a é", "o": {}}"#);
    assert_one_outcome(&mut Driver::of(&topology), "in", record);
}

/// In each format, any bytes are a dead letter or a value.
pub fn format(input: &[u8]) {
    let topology = concat!(
        "application: a\ndead_letter: dead\nsources:\n",
        "  avro: {topic: avro, format: avro, schema: tests/data/schemas/order.avsc}\n",
        "  protobuf: {topic: protobuf, format: protobuf, schema: tests/data/schemas/order.proto, message: Orders.Order}\n",
        "  json: {topic: json, format: json}\n",
        "sinks: {out: {topic: out, inputs: [avro, protobuf, json], format: json}}"
    );
    thread_local!(static DRIVER: std::cell::OnceCell<std::cell::RefCell<Driver>> = const { std::cell::OnceCell::new() });
    DRIVER.with(|driver| {
        let driver = driver.get_or_init(|| Driver::new(topology, &Registry::general()).unwrap().into());
        for topic in ["avro", "protobuf", "json"] {
            assert_one_outcome(&mut driver.borrow_mut(), topic, Record::default().with_value(input));
        }
    });
}

fn assert_one_outcome(driver: &mut Driver, topic: &str, record: Record<'static>) {
    driver.send_record(topic, record).unwrap();
    let [results, letters] = ["out", "dead"].map(|topic| driver.take(topic).unwrap());
    assert_eq!(results.len() + letters.len(), 1);
    assert!(letters.iter().all(|letter| letter.header("tidemark.reason") != Some("panic")), "{letters:?}");
}

fn carrying(data: &[u8]) -> Record<'_> {
    let mut record = Record { value: Some(data.into()), ..Record::default() };
    for name in ["ce_specversion", "ce_id", "ce_source", "ce_type"] {
        record.push_header(name, "1.0");
    }
    record
}

fn is_verified(record: &Record) -> bool {
    let (event, policy) = (Event::decode(record).unwrap(), Policy { mode: Mode::Require, ..Policy::default() });
    let verdicts = trust::judge(Some(&KEYS), &policy, &[(&event, Origin { topic: "t", partition: 0, offset: 0 })]);
    verdicts[0].as_ref().is_ok_and(trust::Verdict::is_verified)
}
