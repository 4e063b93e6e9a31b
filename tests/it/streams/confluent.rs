//! Confluent's Python serializers write what tidemark reads, and its deserializers read what tidemark writes.

use std::collections::BTreeMap;
use std::process::Command;

use serde_json::{Value, json};

use super::{app, dead_letters, rows};
use crate::offline::json_lines;
use crate::support::{App, SchemaRegistry, output, repository, tools};

fn python(app: &App, registry: &SchemaRegistry, [action, format, topic]: [&str; 3]) -> String {
    let mut command = Command::new(tools().join("confluent/bin/python"));
    command.current_dir(&app.dir).env("NO_PROXY", "127.0.0.1").arg(repository().join("tests/it/streams/confluent.py"));
    command.args([action, format, &app.brokers, &registry.url("http"), &app.topic(topic)]);
    output(command, "").ok()
}

/// Three orders go through a source with these further keys. Gives each as tidemark read it, and as Python then read
/// it from a sink with `schema`.
fn there_and_back(format: &str, source: &str, schema: &str) -> [BTreeMap<String, Value>; 2] {
    let registry = SchemaRegistry::start(&[]);
    let app = app(&format!(
        "
registry: {{url: '{}'}}
sources:
  orders: {{topic: orders, format: {format}, key_format: int, {source}}}
processors:
  odd: {{type: filter, inputs: [orders], where: key % 2 == 1}}
sinks:
  plain: {{topic: plain, inputs: [orders], format: json}}
  back: {{topic: back, inputs: [odd], format: {format}, key_format: int, {schema}}}",
        registry.url("http")
    ));
    python(&app, &registry, ["write", format, "orders"]);
    let instance = app.run(&[]);
    instance.wait_until("three orders", || (app.read("plain").len() + app.read("dead").len() >= 3).then_some(()));
    assert!(instance.terminate().success());
    assert_eq!(dead_letters(&app), [""; 0]);
    let read = json_lines(&python(&app, &registry, ["read", format, "back"]));
    [rows(&app, "plain"), read.into_iter().map(|pair| serde_json::from_value(pair).unwrap()).collect()]
}

/// This order under each of these ids.
fn orders(ids: &[u8], order: &Value) -> BTreeMap<String, Value> {
    let with_id = |id: &u8| {
        let mut order = order.clone();
        order["id"] = if order["id"].is_string() { id.to_string().into() } else { (*id).into() };
        (id.to_string(), order)
    };
    ids.iter().map(with_id).collect()
}

#[test]
fn avro_goes_both_ways_while_the_writers_schema_changes() {
    let ours = json!({
        "id": 0, "status": "PAID", "price": 19.99, "placed": "2026-01-02T03:04:05.000006Z",
        "due": "2026-02-01T00:00:00Z", "note": "café", "tags": {"a": 0.5}, "token": "/w==", "parts": [],
    });
    let theirs = json!({
        "id": 0, "status": "PAID", "price": "Decimal('19.99')",
        "placed": "datetime.datetime(2026, 1, 2, 3, 4, 5, 6, tzinfo=datetime.timezone.utc)",
        "due": "datetime.date(2026, 2, 1)", "note": "café", "tags": {"a": 0.5}, "token": "b'\\xff'", "parts": [],
    });
    let mut expected = [orders(&[1, 2, 3], &ours), orders(&[1, 3], &theirs)];
    assert_eq!(there_and_back("avro", "schema: order.avsc", "schema: order.avsc"), expected);
    // With no schema of its own, a source has each record's fields.
    expected[0].get_mut("2").unwrap()["shop"] = json!({"name": "north"});
    assert_eq!(there_and_back("avro", "", "schema: order.avsc"), expected);
}

#[test]
fn protobuf_goes_both_ways_with_an_import_and_a_nested_message() {
    let ours = json!({
        "id": 0, "status": "PAID", "price": {"currency": "EUR", "cents": -5}, "placed_at": "2026-01-02T03:04:05.000006Z",
        "took": "1.5s", "note": "café", "extra": {"gift": true}, "lines": {"7": "tea"}, "weights": [],
        "card": "4242", "token": null,
    });
    let theirs = json!({
        "id": "0", "status": "PAID", "price": {"currency": "EUR", "cents": "-5"},
        "placed_at": "2026-01-02T03:04:05.000006Z", "took": "1.500s", "note": "café", "extra": {"gift": true},
        "lines": {"7": "tea"}, "card": "4242",
    });
    let schema = "schema: order.proto, message: Orders.Order";
    for source in ["", schema] {
        assert_eq!(there_and_back("protobuf", source, schema), [orders(&[1, 2, 3], &ours), orders(&[1, 3], &theirs)]);
    }
}

#[test]
fn json_with_a_schema_goes_both_ways() {
    let order = json!({"id": 0, "status": "PAID"});
    assert_eq!(there_and_back("json", "", "schema: order.json"), [orders(&[1, 2, 3], &order), orders(&[1, 3], &order)]);
}
