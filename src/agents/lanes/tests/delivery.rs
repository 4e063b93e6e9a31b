//! The options `debounce`, `coalesce`, `ahead`, `remind_after`, `owners` and `writers`.

use super::*;

fn millis(count: u32) -> Period {
    Period::milliseconds(count)
}

fn info(rig: &mut Rig, count: u64) {
    (0..count).for_each(|_| rig.wake(json!({"class": "digest"})));
}

fn sizes(rig: &Rig) -> Vec<usize> {
    rig.all("digests").iter().map(|digest| seqs(&digest["entries"]).len()).collect()
}

#[test]
fn the_first_wake_writes_a_digest_at_once_and_the_rest_together_at_the_end() {
    let mut rig = Rig::new("debounce: 250ms");
    rig.sound(5);
    rig.wait(millis(249));
    assert_eq!(sizes(&rig), [1]);
    rig.wait(millis(1));
    rig.sound(1);
    assert_eq!(sizes(&rig), [1, 5], "that digest begins another quiet");
    rig.wait(millis(250));
    rig.wait(millis(250));
    rig.sound(1);
    assert_eq!(sizes(&rig), [1, 5, 6, 7]);
}

#[test]
fn an_ack_is_judged_before_the_owed_digest_and_then_that_is_written() {
    let mut rig = Rig::new("debounce: 1s");
    rig.sound(3);
    assert_eq!([&rig.view(&[])["ack"]["upto"], &rig.view(&[])["more"]], [1, 2], "no look-up offers what is owed");
    assert_eq!(rig.written_digest("ops"), Some(rig.last("digests")));
    assert_eq!(rig.ack(json!({"upto": 3}))["blocked_by"], json!({"seq": 2, "reason": "undisclosed"}));
    assert_eq!(seqs(&rig.last("digests")["entries"]), [2, 3]);
    rig.sound(1);
    assert_eq!(rig.ack(json!({"upto": 0}))["consumed_seq"], 1);
    rig.wait(millis(5_000));
    assert_eq!(sizes(&rig), [1, 2, 3], "an ack that moves nothing writes it too, and the timer then nothing");
}

#[test]
fn a_digest_of_an_ack_does_not_delay_a_lone_wake() {
    let mut rig = Rig::new("debounce: 1s");
    rig.sound(1);
    rig.wait(millis(2_000));
    rig.ack(json!({"upto": 1}));
    rig.sound(1);
    assert_eq!(sizes(&rig), [1, 0, 1]);
}

#[test]
fn a_held_wake_is_alarmed_and_flagged_at_once_but_cannot_be_forced_until_it_is_listed() {
    let mut rig = Rig::new("debounce: 1s");
    rig.sound(1);
    rig.soft();
    assert_eq!((rig.alarm_kinds(), rig.driver.flag(0, "ops").unwrap().count), (vec!["held".to_owned()], 1));
    let force = json!({"upto": 2, "force": {"reason": "r"}});
    assert_eq!(rig.ack_as(Some("operator-1"), force.clone())["skipped"], json!([]));
    assert_eq!(rig.ack_as(Some("operator-1"), force)["skipped"], json!([2]));
}

#[test]
fn a_repeat_of_the_latest_pending_hash_is_suppressed_unless_it_says_more() {
    let mut rig = Rig::new("coalesce: true");
    let mut takes_a_seq = |fields: Value, kid| {
        let before = rig.all("digests").len();
        let wake = json!({"kind": "pr", "id": "1", "summary": "s", "class": "digest", "locator": {"path": "p"}});
        rig.send("wake", with(wake, fields), kid);
        rig.all("digests").len() > before
    };
    for (fields, kid, expected) in [
        (json!({"hash": "a"}), None, true),
        (json!({"hash": "a"}), None, false),
        (json!({"hash": "b"}), None, true),
        (json!({"hash": "a"}), None, true),
        (json!({"hash": "a", "class": "actionable"}), None, true),
        (json!({"hash": "a"}), None, false),
        (json!({"hash": "a"}), Some("runner-1"), true),
        (json!({"hash": "a"}), None, false),
        (json!({"hash": "c", "class": "actionable", "locator": null}), None, true),
        (json!({"hash": "c"}), None, true),
        (json!({"hash": ""}), None, true),
        (json!({"hash": ""}), None, true),
    ] {
        assert_eq!(takes_a_seq(fields.clone(), kid), expected, "{fields} {kid:?}");
    }
}

#[test]
fn an_actionable_entry_beyond_the_page_is_warned_of_and_not_disclosed() {
    let mut rig = Rig::new("page: 3, ahead: 2");
    info(&mut rig, 9);
    for expected in [&[10][..], &[10, 11], &[10, 11]] {
        rig.sound(1);
        assert_eq!(seqs(&rig.last("digests")["ahead"]), expected);
    }
    assert_eq!(rig.written_digest("ops"), Some(rig.last("digests")));
    assert_eq!(rig.ack(json!({"upto": 12}))["blocked_by"], json!({"seq": 4, "reason": "undisclosed"}));
    (0..2).for_each(|_| _ = rig.ack(json!({"upto": 12})));
    assert_eq!(
        (seqs(&rig.last("digests")["entries"]), seqs(&rig.last("digests")["ahead"])),
        (vec![10, 11, 12], vec![])
    );
}

#[test]
fn new_options_apply_to_the_entries_that_are_there() {
    let mut rig = Rig::new("page: 2");
    info(&mut rig, 2_500);
    rig.sound(1);
    assert_eq!(rig.last("digests").get("ahead"), None);
    rig.restart("page: 2, ahead: 1, remind_after: 1h");
    assert_eq!(seqs(&rig.last("digests")["ahead"]), [2_501]);
    rig.restart("page: 4, ahead: 1, remind_after: 1h");
    assert_eq!(seqs(&rig.last("digests")["entries"]), [1, 2, 3, 4]);
    let written = rig.written.len();
    rig.restart("page: 4, ahead: 1, remind_after: 30m");
    assert_eq!(rig.written.len(), written);
    rig.wait(Period::minutes(30));
    assert_eq!(rig.last("alarms")["seqs"], json!([2_501]));
}

#[test]
fn an_entry_that_waits_is_reminded_of_once_in_each_period() {
    let mut rig = Rig::new("remind_after: 1h");
    let overdue = |rig: &Rig| {
        Value::from_iter(
            rig.all("alarms").into_iter().filter(|it| it["kind"] == "overdue").map(|it| it["seqs"].clone()),
        )
    };
    info(&mut rig, 1);
    rig.wait(Period::minutes(90));
    rig.sound(1);
    rig.wait(Period::minutes(30));
    rig.soft();
    rig.wait(Period::minutes(29));
    assert_eq!((overdue(&rig), sizes(&rig).len()), (json!([]), 3));
    rig.wait(Period::minutes(1));
    assert_eq!((overdue(&rig), sizes(&rig).len()), (json!([[2]]), 4));
    (0..6).for_each(|_| rig.wait(Period::minutes(10)));
    rig.ack(json!({"upto": 2}));
    rig.wait(Period::minutes(60));
    assert_eq!(overdue(&rig), json!([[2], [2, 3], [3]]));
    rig.operator("ack", json!({"upto": 3, "force": {"reason": "r"}}));
    rig.wait(Period::days(1));
    assert_eq!(overdue(&rig).as_array().unwrap().len(), 3);
}

#[test]
fn the_longest_match_names_a_lanes_owners_and_a_processor_is_one_of_all() {
    let mut rig = Rig::new("owners: {'*': [], 'team/*': [runner-1], 'team/a*': [bridge-1], team/ab: [runner-1]}");
    let mut may_ack = |lane: &str, kid| rig.ack_as(kid, json!({"lane": lane, "upto": 0}))["clamped"] == false;
    for (lane, owner) in [("team/x", "runner-1"), ("team/a", "bridge-1"), ("team/ab", "runner-1"), ("other", "")] {
        for kid in ["runner-1", "bridge-1"] {
            assert_eq!(may_ack(lane, Some(kid)), kid == owner, "{lane} {kid}");
        }
        assert!(may_ack(lane, Some("runner-2")) && may_ack(lane, Some("operator-1")) && !may_ack(lane, None));
    }
}

#[test]
fn a_wake_that_no_writer_signed_takes_no_seq() {
    let mut rig = Rig::new("writers: {'op*': [bridge-1]}");
    let wake = |lane| json!({"lane": lane, "kind": "pr", "id": "1", "summary": "s", "class": "digest"});
    [None, Some("runner-1"), Some("operator-1"), Some("bridge-1")]
        .into_iter()
        .for_each(|kid| rig.send("wake", wake("ops"), kid));
    rig.send("wake", json!({"lane": "ops", "kind": 7}), None);
    rig.send("wake", wake("dev"), None);
    assert_eq!((rig.dead(), sizes(&rig)), (vec!["wrong_role"; 4], vec![1, 1]));
}

#[test]
fn a_lane_says_how_much_is_pending_and_since_when() {
    let mut rig = Rig::new("");
    let began = rig.now;
    rig.sound(1);
    rig.wait(millis(5));
    rig.soft();
    let pending = |rig: &Rig| rig.driver.pending(0, "ops").map(|it| (it.count, it.since.millis() - began.millis()));
    assert_eq!(pending(&rig), Some((2, 0)));
    rig.wait(millis(5));
    rig.operator("release", json!({"seq": 2, "class": "digest"}));
    rig.ack(json!({"upto": 1}));
    assert_eq!(pending(&rig), Some((1, 5)));
    rig.ack(json!({"upto": 2, "digest": 4}));
    assert_eq!(pending(&rig), None);
}

#[test]
fn a_step_that_passes_wakes_on_gets_none_past_the_writers() {
    use crate::testing::{Driver, Input};
    let yaml = "{application: a, dead_letter: dead, keys: {file: keys.json, roles: {bridge: [bridge-1]}},
        sources: {wakes: {topic: wakes, trust: prefer}}, sinks: {digests: {topic: digests, inputs: [lanes.digests]}},
        processors: {once: {type: dedupe, inputs: [wakes], by: event.id, for: 1h},
          lanes: {type: lanes, inputs: [once], writers: {'*': [bridge-1]}}}}";
    let mut driver = Driver::new(yaml, &crate::Registry::default()).unwrap();
    let data = json!({"lane": "ops", "kind": "pr", "id": "1", "summary": "s", "class": "digest"});
    let wake = || Input::new("dev.tidemark.wake.v1").attribute("time", "2026-01-01T00:00:00Z").data(data.clone());
    driver.send("wakes", wake()).unwrap();
    driver.send("wakes", wake().signed_by("bridge-1")).unwrap();
    assert_eq!(["dead", "digests"].map(|topic| driver.take(topic).unwrap().len()), [1, 1]);
}
