//! Schema files, with no registry and no servers.

use std::fs;

use serde_json::json;

use crate::offline::{assert_says, json_lines, run_in};
use crate::support::{Output, data, scratch};

const TOPOLOGY: &str = "\
application: shop
dead_letter: dead
registry: {url: 'https://registry.invalid'}
sources:
  orders: {topic: orders, format: avro, key_format: long, schema: order.avsc}
processors:
  paid: {type: filter, inputs: [orders], where: value.status == 'PAID'}
  prices:
    type: map
    inputs: [paid]
    value:
      currency: \"'EUR'\"
      cents: int(math.round(value.price * 100))
sinks:
  prices: {topic: prices, inputs: [prices], format: protobuf, schema: money.proto}
";

/// Runs a command beside the topology and its schemas, each as `save` has it.
fn run(args: &[&str], stdin: &str, save: impl Fn(&str) -> Vec<u8>) -> Output {
    let dir = scratch();
    let schemas = ["order.avsc", "money.proto"].map(|it| (it, fs::read_to_string(data("schemas").join(it)).unwrap()));
    let test = "topology: shop.yaml\ntests:\n- name: a price is in cents\n  input:\n  \
        - {topic: orders, key: 7, payload: {id: 7, status: PAID, price: 19.99, placed: 2026-01-02T03:04:05Z}}\n  \
        expect: {prices: [{key: '7', value: {cents: 1999}}]}\n";
    for (name, text) in schemas.into_iter().chain([("shop.yaml", TOPOLOGY.into()), ("shop.test.yaml", test.into())]) {
        fs::write(dir.path().join(name), save(&text)).unwrap();
    }
    run_in(dir.path(), args, stdin)
}

fn lines() -> String {
    let order = json!({"id": 7, "status": "PAID", "price": 19.99, "placed": "2026-01-02T03:04:05Z"});
    let damaged = json!({"topic": "orders", "key": 8, "payload_base64": "AAAAAAH/"});
    format!("{}\n{damaged}\n", json!({"topic": "orders", "key": 7, "payload": order}))
}

#[test]
fn replay_and_test_take_and_show_binary_records_as_json_however_the_files_were_saved() {
    let savings: [fn(&str) -> Vec<u8>; 3] = [
        |text| text.into(),
        |text| format!("\u{feff}\r\n{}\r\n", text.replace('\n', "\r\n")).into(),
        |text| format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect(),
    ];
    for save in savings {
        let written = json_lines(&run(&["replay", "-t", "shop.yaml", "--format", "json"], &lines(), save).ok());
        assert_eq!(written[0]["payload_base64"], "AAAAAAAACgNFVVIQnh8=");
        assert_eq!(written[0]["decoded"], json!({"key": "7", "value": {"currency": "EUR", "cents": 1999}}));
        assert_says(&written[1].to_string(), &["\"topic\":\"dead\"", "source orders: the value", "malformed"]);
        assert_says(&run(&["test", "shop.test.yaml"], "", save).ok(), &["1 passed"]);
    }
    assert_says(
        &run(&["replay", "-t", "shop.yaml"], &lines(), savings[0]).ok(),
        &[r#"7 {"currency":"EUR","cents":1999}"#],
    );
}

#[test]
fn validate_names_the_place_of_a_mistake() {
    for (from, to, wanted) in [
        ("value.status", "value.staus", &["shop.yaml:7:54:", "staus", "did you mean status?"][..]),
        ("value.price", "valeu.price", &["shop.yaml:13:29:", "did you mean value?"]),
        ("* 100)", "* )", &["shop.yaml:13:", "this is not CEL"]),
        ("sint64 cents", "sint46 cents", &["shop.yaml:15", "money.proto:6:3", "sint46"]),
        ("\"long\"}", "\"lung\"}", &["shop.yaml:5", "order.avsc", "lung"]),
        ("schema: money.proto", "schema: gone.proto", &["shop.yaml:15", "gone.proto"]),
    ] {
        let refusal = run(&["validate", "-t", "shop.yaml"], "", |text| text.replace(from, to).into());
        assert_eq!(refusal.code, 2, "{to}: {refusal:?}");
        assert_says(&refusal.stderr, wanted);
    }
}

#[test]
fn describe_shows_each_step_and_each_format() {
    let described = run(&["describe", "-t", "shop.yaml"], "", |text| text.into()).ok();
    assert_says(&described, &["avro", "paid", "filter", "prices", "map", "protobuf"]);
    assert!(!described.contains("changelog"), "steps with no state have no topic: {described}");
}

#[test]
fn a_test_can_expect_text_that_looks_like_json() {
    let dir = scratch();
    let topology = "{application: a, dead_letter: d, sources: {in: {topic: in, format: string}},
                     sinks: {out: {topic: out, inputs: [in], format: string}}}";
    fs::write(dir.path().join("t.yaml"), topology).unwrap();
    for (expected, code) in [("'5'", 0), ("'6'", 1)] {
        let test = format!(
            "tests: [{{name: t, input: [{{topic: in, payload: '5'}}], expect: {{out: [{{value: {expected}}}]}}}}]"
        );
        fs::write(dir.path().join("t.test.yaml"), test).unwrap();
        assert_eq!(run_in(dir.path(), &["test", "-t", "t.yaml", "t.test.yaml"], "").code, code, "{expected}");
    }
}
