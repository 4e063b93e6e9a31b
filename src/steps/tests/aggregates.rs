//! What the model leaves out of aggregates: bad input, the limits of numbers, odd keys and retention.

use serde_json::{Value, json};

use super::Job;
use crate::{Range, Time};

#[test]
fn bad_input_is_a_dead_letter_that_names_the_step_and_changes_no_row() {
    let aggregate = "aggregate, by: value.g, fields: {n: count, least: {min: value.m}, sum: {sum: value.n}}";
    for mut job in [Job::of_stream(&[aggregate]), Job::of_table(&[aggregate])] {
        job.send(0, "first", json!({"g": "a", "n": i64::MAX, "m": 5}));
        for (value, wanted) in [
            (json!({"g": "a", "n": 1, "m": 1}), "limit: step s0: fields: sum: the sum overflows"),
            (
                json!({"g": "a", "n": "1", "m": 1}),
                "expression: step s0: fields: sum: it gives a string, not a finite number",
            ),
            (
                json!({"g": "a", "n": 0, "m": "1"}),
                "expression: step s0: fields: least: it gives a string, and the row has an int",
            ),
            (json!({"g": null, "n": 0, "m": 1}), "expression: step s0: by: it is null, so there is no row for it"),
            (json!({"g": "g".repeat(1_025)}), "too_large: step s0: by: it has 1025 bytes; the limit is 1024"),
            (json!({"g": "a"}), "expression: step s0: fields: least: there is no field \"m\""),
        ] {
            assert_eq!((job.send(0, "second", value), job.dead_letters()), (json!([]), vec![wanted.to_owned()]));
        }
        assert_eq!(job.row("a"), Some(json!({"n": 1, "least": 5, "sum": i64::MAX})));
    }
}

#[test]
fn a_row_that_was_refused_is_not_taken_out_and_taking_one_out_is_never_refused() {
    let mut job = Job::of_table(&["aggregate, by: \"'all'\", fields: {sum: {sum: value}}"]);
    for (key, value) in
        [("a", json!(i64::MAX)), ("refused", json!(1)), ("refused", Value::Null), ("b", json!(-2)), ("c", json!(2))]
    {
        job.send(0, key, value);
    }
    assert_eq!((job.row("all"), job.dead_letters().len()), (Some(json!({"sum": i64::MAX})), 1));
    assert_eq!(job.send(0, "b", Value::Null), json!([["all", {"sum": 2f64.powi(63)}]]));
    assert_eq!(job.send(0, "a", Value::Null), json!([["all", {"sum": 2}]]));
}

#[test]
fn a_large_double_that_is_taken_out_leaves_the_small_ones() {
    let mut job = Job::of_table(&["aggregate, by: 1, fields: {sum: {sum: value}, avg: {avg: value}}"]);
    for (key, value) in [("small", json!(0.25)), ("large", json!(1e30)), ("whole", json!(1)), ("large", Value::Null)] {
        job.send(0, key, value);
    }
    assert_eq!(job.row("1"), Some(json!({"sum": 1.25, "avg": 0.625})));
    assert_eq!(job.send(0, "small", Value::Null), json!([["1", {"sum": 1, "avg": 1.0}]]));
}

#[test]
fn any_value_but_null_can_be_a_key() {
    let mut job = Job::of_stream(&["aggregate, by: value, fields: {n: count}"]);
    for (first, second, key) in [
        (json!(""), json!(""), ""),
        (json!("\u{ffff}tidemark:"), json!("\u{ffff}tidemark:"), "\u{ffff}tidemark:"),
        (json!("\u{ffff}-"), json!("\u{ffff}-"), "\u{ffff}-"),
        (json!(1), json!(1.0), "1"),
        (json!({"b": 1, "a": 2}), json!({"a": 2, "b": 1}), r#"{"b":1,"a":2}"#),
    ] {
        assert_eq!([first, second].map(|by| job.send(0, "k", by)), [1, 2].map(|n| json!([[key, {"n": n}]])));
    }
}

#[test]
fn a_row_that_has_not_changed_for_its_retention_begins_again() {
    let mut job = Job::of_stream(&["aggregate, fields: {n: count}, retention: 1m"]);
    for (second, key) in [(0, "quiet"), (0, "busy"), (30, "busy")] {
        job.send(second, key, json!(1));
    }
    job.0.advance(Time::from_millis(60_000)).unwrap();
    assert_eq!(job.0.keys("s0", &Range::all(), 9).unwrap(), ["busy"]);
    assert_eq!(["quiet", "busy"].map(|key| job.send(61, key, json!(1))[0][1]["n"].clone()), [1, 3]);
}

#[test]
fn a_result_that_its_sink_cannot_write_changes_no_row() {
    let mut job =
        Job::new("format: json", &["aggregate, by: value, fields: {n: count}"], "format: json, key_format: int")
            .unwrap();
    assert_eq!([json!(7), json!("seven")].map(|by| job.send(0, "k", by)), [json!([["7", {"n": 1}]]), json!([])]);
    assert!(job.row("seven").is_none() && job.dead_letters()[0].starts_with("unwritable: sink out: the key"));
}

#[test]
fn a_row_leaves_its_group_though_the_result_cannot_be_written() {
    let steps = ["aggregate, by: \"'all'\", fields: {least: {min: value.n}}"];
    let schema = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&schema, r#"{"properties": {"least": {"type": "integer"}}}"#).unwrap();
    let sink = format!("format: json, schema: {}", schema.path().display());
    let mut job = Job::new("format: json, table: true", &steps, &sink).unwrap();
    for (key, value) in [("a", json!({"n": 5})), ("b", json!({"n": null})), ("a", Value::Null)] {
        job.send(0, key, value);
    }
    assert!(job.dead_letters()[0].starts_with("unwritable: sink out"));
    assert_eq!(job.send(0, "c", json!({"n": 9})), json!([["all", {"least": 9}]]));
}

#[test]
fn the_row_that_stands_cannot_change_the_kind_of_a_greatest_value() {
    let mut job = Job::of_table(&["aggregate, by: \"'all'\", fields: {most: {max: value}}"]);
    for (key, value) in [("a", json!(5)), ("b", json!(3)), ("a", json!("x")), ("b", json!(4)), ("a", json!(1))] {
        job.send(0, key, value);
    }
    assert_eq!((job.row("all"), job.dead_letters().len()), (Some(json!({"most": 4})), 1));
}

#[test]
fn a_count_that_comes_back_at_the_same_time_is_a_new_event() {
    let steps = ["aggregate, by: \"'all'\", fields: {open: count}", "map, event_type: u"];
    let mut job = Job::new("format: json, table: true", &steps, "").unwrap();
    for (key, payload) in [("a", "1"), ("b", "1"), ("b", "null"), ("b", "1")] {
        job.0.send_line(&json!({"topic": "in", "ts": 0, "key": key, "payload": payload}).to_string()).unwrap();
    }
    let ids =
        std::collections::BTreeSet::from_iter(job.outputs().iter().map(|it| it.header("ce_id").map(String::from)));
    assert_eq!(ids.len(), 4);
}
