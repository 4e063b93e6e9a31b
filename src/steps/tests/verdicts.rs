//! Which results stay verified, and the ids of the events that steps make.

use serde_json::json;

use super::Job;
use crate::testing::{Driver, Input};
use crate::{Record, Registry};

fn event() -> Input {
    Input::new("t").attribute("id", "e").attribute("subject", "s").attribute("region", "eu").data(json!({"n": [1, 2]}))
}

fn trust_after(step: &str, event: Input) -> String {
    let mut job =
        Job::new("trust: prefer", &["map, key: \"'k'\"", step, "map, value: '[trust, kid]'"], "format: json").unwrap();
    job.0.send("in", event.signed_by("test")).unwrap();
    assert_eq!(job.dead_letters(), [""; 0], "{step}");
    job.outputs()[0].json().to_string()
}

#[test]
fn a_result_keeps_its_verdict_unless_its_step_read_what_is_not_signed() {
    let steps = [
        "filter, where: \"X != null\"",
        "map, value: \"X\"",
        "map, headers: {h: \"X\"}",
        "map, event_type: u, attributes: {a: \"X != null\"}",
        "flat_map, each: \"[X]\"",
        "route, routes: [{port: no, where: \"X == null\"}, {port: out}]",
        "dedupe, for: 1m, by: \"X\"",
    ];
    let covered =
        ["value", "time", "trust + kid", "event.subject", "event['id']", "has(event.phase)", "[1].map(key, key)"];
    let uncovered =
        ["key", "headers", "event.region", "has(event.region)", "event", "event['sub' + 'ject']", "(true ? 1 : key)"];
    for step in steps {
        covered.iter().for_each(|read| {
            assert_eq!(trust_after(&step.replace('X', read), event()), r#"["verified","test"]"#, "{step} {read}")
        });
        uncovered.iter().for_each(|read| {
            assert_eq!(trust_after(&step.replace('X', read), event()), r#"["unverified",null]"#, "{step} {read}")
        });
    }
    for step in ["table", "aggregate, by: event.id, fields: {n: count}"] {
        assert_eq!(trust_after(step, event()), r#"["unverified",null]"#);
    }
}

#[test]
fn the_time_of_an_event_that_has_none_is_not_signed() {
    for (step, is_verified) in
        [("map, value: 1", true), ("map, value: '[time]'", false), ("dedupe, by: value, for: 1m", false)]
    {
        assert_eq!(trust_after(step, event().attribute("time", "")).contains("test"), is_verified, "{step}");
    }
}

#[test]
fn a_forged_repeat_does_not_shut_out_the_signed_event_which_goes_on_as_it_came() {
    let mut job = Job::new("trust: prefer", &["dedupe, by: event.id, for: 1m"], "").unwrap();
    for event in [event(), event().signed_by("test"), event(), event().signed_by("test")] {
        job.0.send("in", event).unwrap();
    }
    let [forged, signed] = job.outputs().try_into().unwrap();
    let mut next = Job::new("trust: require", &[], "").unwrap();
    [forged, signed].iter().for_each(|output| next.0.send_record("in", output.record().clone()).unwrap());
    assert_eq!((next.outputs().len(), next.dead_letters().len()), (1, 1));
}

#[test]
fn an_events_id_follows_the_source_id_verdict_step_and_index_and_nothing_else() {
    let ids = |steps: &[&str], event: Input| {
        let mut job = Job::new("trust: prefer", steps, "").unwrap();
        job.0.send("in", Input::new("another").data(json!({"n": []}))).unwrap();
        job.0.send("in", event.clone()).unwrap();
        job.0.send("in", event.attribute("region", "us")).unwrap();
        let ids: Vec<_> = job.outputs().iter().map(|output| output.header("ce_id").unwrap().to_owned()).collect();
        assert_eq!(ids[..2], ids[2..]);
        ids[..2].to_vec()
    };
    let (each, map) = ("flat_map, each: value.n", "map, event_type: u");
    let mut all = [
        ids(&[each, map], event()),
        ids(&[each, map], event().signed_by("test")),
        ids(&[each, map], event().signed_by("boss")),
        ids(&[each, map], event().attribute("id", "f")),
        ids(&[each, map], event().attribute("source", "other")),
        ids(&[each, "stream", map], event()),
        ids(&[each, "map, event_type: u, key: key"], event().signed_by("test")),
    ]
    .concat();
    all.sort();
    all.dedup();
    assert_eq!(all.len(), 14);
}

#[test]
fn no_step_lends_a_key_a_role_or_lets_a_records_headers_into_an_event() {
    let start = "map, event_type: dev.rossoctl.agent.group.started.v1, attributes: {groupid: event.subject}";
    for steps in [&[start][..], &["dedupe, by: event.id, for: 1m", start]] {
        let mut job = Job::new("trust: require", steps, "").unwrap();
        ["test", "boss"].iter().for_each(|kid| job.0.send("in", event().signed_by(kid)).unwrap());
        assert!(job.outputs().len() == 1 && job.dead_letters()[0].starts_with("wrong_role"));
    }
    let mut job = Job::new("format: json", &["map, event_type: u"], "").unwrap();
    job.0.send_record("in", Record::default().with_value("1").with_header("CE_final", "true")).unwrap();
    assert_eq!(job.outputs()[0].header("CE_final"), None);
}

#[test]
fn a_rule_over_plain_json_wakes_a_lane_and_another_teams_events_feed_a_group() {
    let topology = r#"
        application: app
        dead_letter: dead
        keys: {file: keys.json}
        sources: {runs: {topic: runs, format: json}, builds: {topic: builds}}
        processors:
          counts: {type: aggregate, inputs: [runs], fields: {failed: {count: "value != 'ok'"}}}
          bad: {type: filter, inputs: [counts], where: value.failed >= 2}
          wakes:
            type: map
            inputs: [bad]
            event_type: dev.tidemark.wake.v1
            value: {lane: key, kind: "'failures'", id: string(value.failed), summary: "'Look'", locator: {path: "'a.md'"}}
          lanes: {type: lanes, inputs: [wakes]}
          terminals:
            type: map
            inputs: [builds]
            event_type: dev.rossoctl.agent.response.v1
            attributes: {groupid: event.subject, correlationid: value.job, final: true, phase: "value.ok ? 'result' : 'error'"}
          groups: {type: groups, inputs: [terminals]}
        sinks:
          digests: {topic: digests, inputs: [lanes.digests]}
          ledger: {topic: ledger, inputs: [groups.ledger]}"#;
    let mut driver = Driver::new(topology, &Registry::default()).unwrap();
    for status in ["\"lost\"", "\"ok\"", "\"lost\""] {
        driver.send_record("runs", Record::default().with_key("ops").with_value(status)).unwrap();
    }
    assert_eq!(
        driver.take("digests").unwrap().iter().map(|it| it.json()["entries"][0]["id"].clone()).collect::<Vec<_>>(),
        ["2"]
    );

    let build =
        |ok: bool| Input::new("com.example.build").attribute("subject", "g").data(json!({"job": "lint", "ok": ok}));
    driver.send("builds", build(true).signed_by("test")).unwrap();
    let ledger = driver.take("ledger").unwrap()[0].json();
    assert_eq!(ledger["member"], json!({"id": "lint", "status": "succeeded", "trust": "verified", "kid": "test"}));
    driver.send("builds", build(false)).unwrap();
    assert_eq!((driver.take("ledger").unwrap().len(), driver.take("dead").unwrap().len()), (0, 1));
}

#[test]
fn a_copy_that_a_later_step_fails_on_does_not_shut_out_the_signed_event() {
    let steps = ["dedupe, by: event.id, for: 1m", "filter, where: \"int(event.region) > 0\""];
    let mut job = Job::new("trust: require", &steps, "").unwrap();
    for region in ["changed", "1"] {
        job.0.send("in", event().attribute("region", region).signed_by("test")).unwrap();
    }
    assert_eq!((job.outputs().len(), job.dead_letters().len()), (1, 1));
}
