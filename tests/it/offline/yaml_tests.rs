//! `tidemark test`.

use serde_json::json;

use super::{assert_says, json_lines, run, run_in, write};
use crate::support::{Output, data, scratch};

const WAKE: &str =
    "{topic: wakes, type: dev.tidemark.wake.v1, data: {lane: ops, kind: k, id: i, summary: s, class: digest}}";

/// One test on the scenarios' topology. Its input is on line 3, and the rest starts on line 4.
fn test(input: &str, rest: &str) -> Output {
    let (dir, topology) = (scratch(), data("scenarios/require.yaml"));
    write(dir.path(), "t.yaml", &format!("tests:\n- name: it works\n  input: [{input}]\n  {rest}\n"));
    run_in(dir.path(), &["test", "t.yaml", "-t", topology.to_str().unwrap()], "")
}

#[test]
fn each_shipped_topology_passes_its_tests() {
    for name in ["try", "migrate", "production"] {
        assert_says(&run(&["test", &format!("topologies/{name}.test.yaml")]).ok(), &["3 passed, 0 failed"]);
    }
}

#[test]
fn the_production_tests_fail_on_a_laxer_topology() {
    let done = run(&["test", "topologies/production.test.yaml", "-t", "topologies/migrate.yaml", "--format", "json"]);
    assert_eq!(done.code, 1);
    let passed: Vec<_> = json_lines(&done.stdout).iter().map(|outcome| outcome["passed"].clone()).collect();
    assert_eq!(passed, [false, false, true]);
}

#[test]
fn a_failure_names_the_line_the_field_and_both_values() {
    let done = test(WAKE, "expect:\n    digests:\n    - key: ops\n      data:\n        entries: [{seq: 2}]");
    assert_eq!(done.code, 1);
    let difference = "t.yaml:8: digests, record 1: data.entries.0.seq: expected 2, got 1";
    assert_says(&done.stdout, &["FAILED it works", difference, "written: {\"lane\":\"ops\"", "0 passed, 1 failed"]);
}

#[test]
fn each_kind_of_expectation_can_fail() {
    for (expectation, difference) in [
        ("expect: {digests: []}", "expected 0 of its records, got 1"),
        ("expect_last: {alarms: {}}", "expected a record, got none"),
        ("expect_last: {digests: {key: dev}}", "key: expected \"dev\", got \"ops\""),
        ("expect_last: {digests: {type: other}}", "type: expected \"other\""),
        ("expect_last: {digests: {reason: held}}", "reason: expected \"held\", got nothing"),
        ("expect_last: {digests: {headers: {ce_specversion: null}}}", "expected null, got \"1.0\""),
        ("expect_last: {digests: {data: {entries: []}}}", "data.entries: expected []"),
        ("expect_last: {digests: {data: {mroe: null}}}", "data.mroe: expected null, got nothing"),
        ("expect_last: {digests: {data: null}}", "data: expected null"),
    ] {
        let done = test(WAKE, expectation);
        assert_eq!(done.code, 1, "{expectation}");
        assert_says(&done.stdout, &[difference]);
    }
}

#[test]
fn a_dead_letter_that_the_test_does_not_expect_fails_it() {
    let done = test("{topic: wakes, payload: junk}", "expect: {digests: []}");
    assert_eq!(done.code, 1);
    assert_says(&done.stdout, &["expects no dead letter", "written: malformed"]);
}

#[test]
fn a_mistake_in_a_test_exits_2_with_its_line() {
    for (input, rest, line, cause) in [
        (WAKE, "", 2, "cannot fail"),
        (WAKE, "expect: {digest: []}", 4, "did you mean digests?"),
        (WAKE, "expcet: {}", 4, "did you mean expect?"),
        (WAKE, "now: soon\n  expect: {alarms: []}", 4, "RFC 3339"),
        ("{topic: wake, type: t}", "expect: {alarms: []}", 3, "did you mean wakes?"),
        ("{topic: wakes, data: {}}", "expect: {alarms: []}", 3, "write one of"),
        ("{file: absent.jsonl}", "expect: {alarms: []}", 3, "absent.jsonl"),
    ] {
        let done = test(input, rest);
        assert_eq!(done.code, 2, "{done:?}");
        assert_says(&done.stderr, &[&format!("t.yaml:{line}:"), cause]);
    }
}

#[test]
fn recorded_lines_are_judged_by_the_real_key_file_on_request() {
    let dir = scratch();
    let test = json!({"name": "n", "input": [{"file": data("scenarios/forged-terminal.jsonl")}],
        "expect": {"dead-letters": [{"reason": "unsigned"}]}, "expect_last": {"ledger": {"data": {"verified": 2}}}});
    let suite = json!({"topology": "topology.yaml", "real_keys": true, "tests": [test]});
    write(dir.path(), "t.json", &suite.to_string());
    std::fs::copy(data("scenarios/require.yaml"), dir.path().join("topology.yaml")).unwrap();
    assert_says(&run_in(dir.path(), &["test", "t.json"], "").stderr, &["keys.json"]);
    std::fs::copy(data("scenarios/keys.json"), dir.path().join("keys.json")).unwrap();
    run_in(dir.path(), &["test", "t.json"], "").ok();
}
