//! Formats, and the steps that pass records on.

use serde_json::{Value, json};

use super::Job;
use crate::testing::{Driver, Input};
use crate::{Range, Record, Registry, Stages, Time};

#[test]
fn a_map_replaces_only_what_is_given() {
    let mut job = Job::of_stream(&[
        "map, key: value.id, headers: {old: null, was: key}",
        "map, value: {b: value.n * 2, a: key + 1}",
    ]);
    let record = Record::default().with_key("k").with_value(r#"{"id": 7, "n": 2}"#).with_time(Time::from_millis(5));
    job.0.send_record("in", record.with_header("old", "1").with_header("kept", "2")).unwrap();
    let wanted = Record::default().with_key("7").with_value(r#"{"b":4,"a":8}"#).with_time(Time::from_millis(5));
    assert_eq!(*job.outputs()[0].record(), wanted.with_header("kept", "2").with_header("was", "k"));
}

#[test]
fn keys_and_values_go_from_any_format_to_any_other() {
    let long = 258i64.to_be_bytes();
    for (source, sink, [key, value], wanted) in [
        ("format: string, key_format: long", "format: json", [&long[..], b"hi"], Ok([&b"258"[..], b"\"hi\""])),
        (
            "format: json, key_format: long",
            "format: string, key_format: int",
            [&long, b"\"hi\""],
            Ok([&long[4..], b"hi"]),
        ),
        ("format: bytes, key_format: json", "format: json", [b"\"k\"", b"\xff"], Ok([b"k", b"\"/w==\""])),
        ("format: json", "format: json, key_format: json", [b"k", b" [1.50]"], Ok([b"\"k\"", b" [1.50]"])),
        ("format: json", "format: long", [b"\xff", b"258"], Ok([b"\xff", &long])),
        (
            "format: json, key_format: int",
            "format: json",
            [&long, b"1"],
            Err("malformed: source in: the key: it has 8 bytes"),
        ),
        ("format: json", "format: json", [b"k", b"{"], Err("malformed: source in: the value: it is not JSON")),
        ("format: bytes", "format: string", [b"k", b"\xff"], Err("unwritable: sink out: the value: it is not UTF-8")),
        (
            "format: json",
            "format: json, key_format: long",
            [b"k", b"1"],
            Err("unwritable: sink out: the key: it is a string"),
        ),
    ] {
        let mut job = Job::new(source, &[], sink).unwrap();
        job.0.send_record("in", Record::default().with_key(key).with_value(value)).unwrap();
        match wanted {
            Ok([key, value]) => {
                assert_eq!(*job.outputs()[0].record(), Record::default().with_key(key).with_value(value))
            }
            Err(why) => assert!(job.dead_letters()[0].starts_with(why) && job.outputs().is_empty(), "{why}"),
        }
    }
}

#[test]
fn a_json_sink_writes_an_events_data_alone_and_refuses_what_json_cannot_hold() {
    let mut job = Job::new("trust: none", &[], "format: json").unwrap();
    job.0.send("in", Input::new("t").data(json!({"n": 1}))).unwrap();
    let output = job.outputs().remove(0);
    assert_eq!((output.json(), output.record().headers().count()), (json!({"n": 1}), 0));

    let mut job = Job::of_stream(&["map, value: {ratio: value / 0.0}"]);
    assert_eq!(job.send(0, "k", json!(1)), json!([]));
    assert!(job.dead_letters()[0].contains("NaN or an infinity"));
}

#[test]
fn a_sources_time_is_a_timestamp_text_or_milliseconds() {
    let mut job = Job::new("format: json, time: value.at", &["map, value: time"], "format: json").unwrap();
    for at in [json!("1970-01-01T01:00:02+01:00"), json!(2_000), json!(2_000.9)] {
        job.0.send_record("in", Record::default().with_value(json!({"at": at}).to_string())).unwrap();
        let output = job.outputs().remove(0);
        assert_eq!(
            (output.json(), output.record().time()),
            (json!("1970-01-01T00:00:02Z"), Some(Time::from_millis(2_000)))
        );
    }
    for at in [json!("noon"), json!(null), json!(1e18)] {
        assert_eq!(job.send(0, "k", json!({"at": at})), json!([]));
        assert!(job.dead_letters()[0].starts_with("expression: source in: time: it gives"));
    }
}

#[test]
fn a_flat_map_that_makes_too_much_makes_nothing() {
    let mut job = Job::of_stream(&["flat_map, each: 'value == 0 ? null : lists.range(value)'"]);
    assert_eq!([job.send(0, "k", json!(2)), job.send(0, "k", json!(0))], [json!([["k", 0], ["k", 1]]), json!([])]);
    assert_eq!(job.send(0, "k", json!(10_001)), json!([]));
    assert_eq!(job.dead_letters(), ["limit: step s0 would bring it to over 10000 outputs"]);
    job.0.send_record("in", Record::default().with_value("9999").with_header("large", vec![0; 1 << 19])).unwrap();
    assert_eq!(job.dead_letters(), ["limit: step s0 would bring it to over 64 MiB"]);
}

#[test]
fn a_row_leaves_the_port_that_it_no_longer_fits() {
    let mut job = Job::of_table(&["route, routes: [{port: small, where: value < 10}, {port: out}]"]);
    let sent = [json!(20), json!(5), Value::Null].map(|value| job.send(0, "k", value));
    assert_eq!(sent, [json!([["k", 20]]), json!([["k", null]]), json!([["k", null]])]);
    job.0.send_line(r#"{"topic": "in", "payload": "1"}"#).unwrap();
    assert_eq!(job.dead_letters(), ["malformed: source in: it has no key, which a row of a table needs"]);
}

#[test]
fn a_table_keeps_the_latest_by_time_and_no_older_record_undoes_a_deletion() {
    let mut job = Job::of_stream(&["table, retention: 1m"]);
    let sent = [(5, json!("b")), (4, json!("a")), (5, json!("c")), (9, Value::Null), (8, json!("d"))];
    let wanted = [json!([["k", "b"]]), json!([]), json!([["k", "c"]]), json!([["k", null]]), json!([])];
    assert_eq!((sent.map(|(second, value)| job.send(second, "k", value)), job.row("k")), (wanted, None));

    job.send(10, "other", json!(1));
    job.send(40, "other", json!(2));
    job.0.advance(Time::from_millis(99_999)).unwrap();
    assert_eq!((job.0.keys("s0", &Range::all(), 9).unwrap(), job.row("other")), (vec!["other".into()], Some(json!(2))));
    job.0.advance(Time::from_millis(100_000)).unwrap();
    assert!(job.row("other").is_none() && job.outputs().is_empty());
}

#[test]
fn a_repeat_is_dropped_on_either_side_in_time_and_state_is_freed() {
    let mut job = Job::of_stream(&["dedupe, by: value, for: 10s"]);
    let kept = [100, 110, 90, 111, 89].map(|second| job.send(second, "k", json!("a")) != json!([]));
    assert_eq!(kept, [true, false, false, true, true]);
    job.0.advance(Time::from_millis(2 * 86_400_000)).unwrap();
    assert!(job.0.keys("s0", &Range::all(), 9).unwrap().is_empty());
}

#[test]
fn a_topology_that_cannot_work_is_refused_at_its_line_and_column() {
    let table = "format: json, table: true";
    for (source, steps, wanted) in [
        (
            "format: json",
            &["filter, where: \"'é' == valu\""][..],
            "topology:7:51: processors.s0: where: unknown variable",
        ),
        (
            "format: json",
            &["map, value: {a: 1}", "filter, where: value.b"],
            "topology:8:48: processors.s1: where: unknown field \"b\"",
        ),
        ("format: json", &["aggregate, fields: {n: count}", "filter, where: value.m > 1"], "use one of: n"),
        ("format: string, time: value.at", &[], "topology:5:46: sources.in: time: unknown field"),
        ("time: headers.at", &[], "signatures do not cover"),
        ("format: json", &["aggregate, fields: {n: {total: value}}"], "n: write count, or"),
        ("format: json", &["map, value: 1, attributes: {subject: key}"], "add event_type"),
        ("format: json", &["map, headers: {ce_id: key}"], "is an event's attribute"),
        ("format: json", &["route, routes: [{port: out, when: {type: a}}]"], "use `where`"),
        ("format: json", &["flat_map, each: "], "each: it is empty"),
        ("format: json", &["filter, where: "], "where: it is empty"),
        ("format: json", &["aggregate, fields: {n: {sum: }}"], "n: it is empty"),
        ("format: avro", &[], "avro needs a schema"),
        (table, &["map, key: value"], "a table's key cannot be changed"),
        (table, &["flat_map, each: value"], "put a step of type stream"),
    ] {
        let refusal = Job::new(source, steps, "format: json").err().unwrap();
        assert!(refusal.contains(wanted), "{refusal}");
    }
    let folded = "application: a\ndead_letter: d\nsources: {in: {topic: in}}\nprocessors:\n  f:\n    type: filter\n    inputs: [in]\n    \
                  where: >\n      value.a > 1 &&\n        valeu.b";
    assert!(Driver::new(folded, &Registry::default()).err().unwrap().to_string().starts_with("topology:10:9: "));
}

#[test]
fn a_programs_own_type_takes_the_place_of_a_general_step() {
    let registry = Registry::default().step("filter", |(), _| Ok(Stages::stateless(vec!["own".into()], |_, _| Ok(()))));
    let topology =
        "{application: a, dead_letter: d, sources: {in: {topic: in}}, processors: {f: {type: filter, inputs: [in]}},
                     sinks: {out: {topic: out, inputs: [f.own]}}}";
    assert!(Driver::new(topology, &registry).is_ok() && Driver::new(topology, &Registry::default()).is_err());
}

fn merging(steps: &str, inputs: &str, table: bool) -> Result<Driver, String> {
    let topology = format!(
        "application: a\ndead_letter: d\nsources: {{in: {{topic: in, format: json, table: {table}}}}}\n\
         processors: {{{steps}, last: {{inputs: {inputs}}}}}\nsinks: {{out: {{topic: out, inputs: [last]}}}}"
    );
    Driver::new(&topology, &Registry::default()).map_err(|why| why.to_string())
}

#[test]
fn the_ports_of_a_route_merge_into_their_table_again_and_other_branches_are_refused() {
    let route = "split: {type: route, inputs: [in], routes: [{port: a, where: value < 10}, {port: b}]}";
    let mut driver = merging(route, "[split.a, split.b], type: table", true).unwrap();
    for value in [1, 20, 2] {
        driver.send_line(&json!({"topic": "in", "key": "k", "payload": value.to_string()}).to_string()).unwrap();
        assert_eq!(driver.view("last", "k", &Default::default()).unwrap().unwrap()["value"], value);
    }
    let filters =
        "a: {type: filter, inputs: [in], where: value < 10}, b: {type: filter, inputs: [in], where: value > 9}";
    assert!(merging(filters, "[a, b], type: table", true).err().unwrap().contains("come from the table in,"));
    assert!(merging(filters, "[a, b], type: table", false).is_ok());
}

#[test]
fn what_two_branches_make_of_one_record_are_two_events() {
    let maps = "a: {type: map, inputs: [in], value: 1}, b: {type: map, inputs: [in], value: 2}";
    let mut driver = merging(maps, "[a, b], type: map, event_type: u", false).unwrap();
    driver.send_line(r#"{"topic": "in", "payload": "0"}"#).unwrap();
    let events = driver.take("out").unwrap();
    assert_ne!(events[0].header("ce_id"), events[1].header("ce_id"));
}

#[test]
fn an_events_text_stays_as_it_was_written() {
    let mut job = Job::new("trust: prefer", &["map, value: value"], "format: string").unwrap();
    for text in ["1.10", "42\n", "NaN"] {
        let headers = json!({"ce_specversion": "1.0", "ce_id": "1", "ce_source": "s", "ce_type": "t", "content-type": "text/plain"});
        job.0.send_line(&json!({"topic": "in", "headers": headers, "payload": text}).to_string()).unwrap();
        assert_eq!(job.outputs()[0].value(), text.as_bytes());
    }
}

#[test]
fn the_results_of_a_records_items_come_in_their_order() {
    let mut job = Job::of_stream(&["flat_map, each: value", "aggregate, by: value, fields: {n: count}"]);
    let words = Vec::from_iter((0..40).map(|number| format!("w{number}")));
    let rows = job.send(0, "k", json!(words));
    assert_eq!(rows, words.iter().map(|word| json!([word, {"n": 1}])).collect::<Value>());
}

#[test]
fn a_tombstone_with_no_timestamp_deletes_a_row_that_goes_by_its_own_time() {
    let mut job = Job::new("format: json, time: value.at", &["table"], "format: json").unwrap();
    job.0.send_line(r#"{"topic": "in", "key": "k", "payload": {"at": "2025-01-01T00:00:00Z"}}"#).unwrap();
    assert!(job.row("k").is_some());
    job.0.send_line(r#"{"topic": "in", "key": "k", "payload": null}"#).unwrap();
    assert_eq!(job.row("k"), None);
}

#[test]
fn a_line_may_give_a_number_as_its_payload() {
    for format in ["format: long", "format: int", "format: json"] {
        let mut job = Job::new(format, &["map, value: value + 1"], "format: json").unwrap();
        job.0.send_line(r#"{"topic": "in", "payload": 5}"#).unwrap();
        assert_eq!(job.outputs()[0].value(), b"6", "{format}");
    }
}

#[test]
fn a_json_sink_writes_no_byte_order_mark() {
    let mut job = Job::of_stream(&["filter, where: true"]);
    job.0.send_record("in", Record::default().with_value("\u{feff}[1]")).unwrap();
    assert_eq!(job.outputs()[0].value(), b"[1]");
}

#[test]
fn a_mistake_in_a_step_is_named_once_and_for_what_it_is() {
    let refusal = |source: &str, keys: &str| {
        let topology = format!(
            "application: a\ndead_letter: d\nsources: {{in: {{topic: in, {source}}}}}\nprocessors:\n  f:\n    type: filter\n    \
             {keys}\nsinks: {{out: {{topic: out, inputs: [f], format: json}}}}"
        );
        Driver::new(&topology, &Registry::default()).err().unwrap().to_string()
    };
    for (source, keys, wanted) in [
        ("format: json", "input: [in]", "topology:7: processors.f.input: unknown key; did you mean inputs?"),
        ("format: json", "where: !has(value.a) && true", "put the value in quotes"),
        ("format: json", "where: value.a ? true : false", "with ? and : in quotes"),
        ("format: avro", "inputs: [in]\n    where: value.a", "avro needs a schema"),
    ] {
        let refusal = refusal(source, keys);
        assert!(refusal.contains(wanted) && refusal.lines().count() == 1, "{refusal}");
    }
}

#[test]
fn a_record_that_a_test_sends_is_taken_as_its_bytes() {
    let mut job = Job::new("format: int", &["map, value: value + 1"], "format: json").unwrap();
    job.0.send_record("in", Record::default().with_value(5_i32.to_be_bytes())).unwrap();
    assert_eq!(job.outputs()[0].value(), b"6");
}
