//! Reaching the Schema Registry, and doing without it.

use std::fs;

use serde_json::{Value, json};

use super::{app, dead_letters, rows, send};
use crate::deploy::pki::pem;
use crate::offline::assert_says;
use crate::support::{App, Instance, SchemaRegistry, wait_for};

fn orders(registry: Value) -> App {
    app(&format!(
        "
registry: {registry}
sources:
  orders: {{topic: orders, format: avro, schema: order.avsc}}
  notes: {{topic: notes, format: string}}
sinks:
  plain: {{topic: plain, inputs: [orders, notes], format: json}}"
    ))
}

fn order(id: u8) -> Value {
    json!({"topic": "orders", "key": id.to_string(), "payload": {"id": id, "status": "OPEN", "price": 1, "placed": 0}})
}

fn wait_until_unready(instance: &Instance, cause: &str) {
    instance.wait_until(cause, || {
        Some(instance.get("/readyz")).filter(|answer| answer.status == 503 && answer.body.contains(cause))
    });
}

#[test]
fn a_registry_that_is_away_pauses_its_source_alone_and_loses_nothing() {
    let registry = SchemaRegistry::start(&[]);
    let app = orders(json!({"url": registry.url("http")}));
    send(&app, [order(1), order(2)]);
    registry.link.cut();
    let instance = app.spawn(&[]);
    wait_until_unready(&instance, "the Schema Registry at http://127.0.0.1");
    assert!(instance.get("/metrics").body.contains("for=\"schema_registry\"} 1"));
    send(&app, [json!({"topic": "notes", "key": "n", "payload": "goes on"})]);
    app.wait_for("plain", "the other source's record", |note| note == "goes on");
    assert_eq!(rows(&app, "plain").len(), 1);

    registry.link.mend();
    wait_for("both orders", || rows(&app, "plain").len() == 3);
    instance.wait_ready();
    send(&app, [json!({"topic": "orders", "key": "x", "payload_base64": "AAAAAGMC"})]);
    wait_for("the record of an unknown schema", || !app.read("dead").is_empty());
    assert_says(&dead_letters(&app).concat(), &["malformed: source orders", "schema 99 cannot be used", "404"]);
    // A schema that it has had needs no registry.
    registry.link.cut();
    let copy = app.read("orders").into_iter().find(|record| record.key == b"1").unwrap().payload.unwrap();
    let copy = base64::Engine::encode(&base64::engine::general_purpose::STANDARD, copy);
    send(&app, [json!({"topic": "orders", "key": "3", "payload_base64": copy})]);
    wait_for("the third order", || rows(&app, "plain").len() == 4);
    assert!(instance.terminate().success());
}

#[test]
fn it_signs_in_with_a_password_or_a_token_and_reads_a_changed_one() {
    for (authorization, keys) in [
        ("Basic Ym9iOnMzY3JldA==", json!({"username": "bob", "password_file": "secret"})),
        ("Bearer s3cret", json!({"token_file": "secret"})),
    ] {
        let (registry, mut keys) = (SchemaRegistry::start(&["-authorization", authorization]), keys);
        keys["url"] = registry.url("http").into();
        let app = orders(keys);
        let set_secret = |secret| fs::write(app.dir.path().join("secret"), secret).unwrap();
        set_secret("s3cret\r\n");
        send(&app, [order(1)]);
        set_secret("0utdated\n");
        let instance = app.spawn(&[]);
        wait_until_unready(&instance, "403");
        set_secret("s3cret\n");
        app.wait_for("plain", "the order", |order| order["id"] == 1);
        assert!(["s3cret", "0utdated"].iter().all(|secret| !instance.log().contains(secret)));
        assert_eq!(dead_letters(&app), [""; 0]);
    }
}

#[test]
fn it_trusts_only_its_authority_and_shows_its_certificate() {
    let registry = SchemaRegistry::start(&["-pem", &pem("server.pem"), "-client-ca", &pem("ca.crt")]);
    let identity = json!({"cert_file": pem("client.crt"), "key_file": pem("client.key")});
    let mut app = orders(identity);
    let mut trust = |authority: &str| {
        app.edit(|topology| {
            topology["registry"]["url"] = registry.url("https").into();
            topology["registry"]["ca_file"] = pem(authority).into();
        });
        send(&app, (authority == "ca.crt").then(|| order(1)));
        app.spawn(&[])
    };
    drop(trust("ca.crt"));
    let doubter = trust("stranger.crt");
    wait_until_unready(&doubter, "certificate");
    assert!(doubter.terminate().success());
    let _instance = trust("ca.crt");
    app.wait_for("plain", "the order", |order| order["id"] == 1);
}

#[test]
fn a_sink_waits_for_the_registry_before_it_writes() {
    let registry = SchemaRegistry::start(&[]);
    let app = app(&format!(
        "
registry: {{url: '{}'}}
sources: {{plain: {{topic: plain, format: json}}}}
sinks: {{orders: {{topic: orders, inputs: [plain], format: protobuf, schema: money.proto}}}}",
        registry.url("http")
    ));
    send(&app, [json!({"cents": 1}), json!({"cents": "one"})].map(|it| json!({"topic": "plain", "payload": it})));
    registry.link.cut();
    let instance = app.spawn(&[]);
    wait_until_unready(&instance, "Schema Registry");
    registry.link.mend();
    let written = app.kafka.reader(&app.topic("orders")).find("the order", |_| true);
    assert_eq!(written.payload.unwrap(), [0, 0, 0, 0, 1, 0, 0x10, 2]);
    wait_for("the dead letter", || !app.read("dead").is_empty());
    assert_says(&dead_letters(&app).concat(), &["unwritable", "field cents is a string"]);
}
