//! The clamp, force and release.

use super::*;

const OPERATOR: Option<&str> = Some("operator-1");

/// Where an ack left the watermark, and why it stopped.
fn outcome(watermark: Value) -> (u64, String) {
    assert_eq!(watermark["clamped"], !watermark["blocked_by"].is_null());
    (watermark["consumed_seq"].as_u64().unwrap(), watermark["blocked_by"]["reason"].as_str().unwrap_or("").into())
}

fn stopped(seq: u64, reason: &str) -> (u64, String) {
    (seq, reason.into())
}

fn forced(upto: u64, digest: Option<u64>) -> Value {
    json!({"upto": upto, "digest": digest, "force": {"reason": "retired"}})
}

#[test]
fn ack_stops_before_a_held_entry() {
    let mut rig = Rig::new("");
    rig.wake(json!({"id": "12", "hash": "77aa"}));
    rig.soft();
    rig.sound(1);
    let expected = json!({
        "lane": "ops", "ack": "e-3", "requested": 3, "consumed_seq": 1, "clamped": true,
        "blocked_by": {"seq": 2, "reason": "held"},
        "consumed": [{"seq": 1, "kind": "pr", "id": "12", "hash": "77aa"}], "skipped": [],
    });
    assert_eq!(rig.ack(json!({"upto": 3})), expected);
}

#[test]
fn ack_stops_before_what_its_sender_cannot_have_seen() {
    let mut rig = Rig::new("page: 3");
    assert_eq!(outcome(rig.ack(json!({"upto": 1}))), stopped(0, "undisclosed"));
    rig.sound(4);
    for digest in [0, 5, u64::MAX] {
        assert_eq!(outcome(rig.ack(json!({"upto": 4, "digest": digest}))), stopped(0, "undisclosed"));
    }
    assert_eq!(outcome(rig.ack(json!({"upto": 4, "digest": 1}))), stopped(1, "undisclosed"));
    assert_eq!(outcome(rig.ack(json!({"upto": 4, "digest": 4}))), stopped(3, "undisclosed"));
    assert_eq!(outcome(rig.ack(json!({"upto": u64::MAX}))), stopped(4, "undisclosed"));
}

#[test]
fn an_ack_that_moves_nothing_has_a_watermark_and_no_digest() {
    let mut rig = Rig::new("");
    rig.sound(2);
    rig.ack(json!({"upto": 2}));
    assert_eq!(outcome(rig.ack(json!({"upto": 1}))), stopped(2, ""));
    assert_eq!(rig.all("digests").len(), 3);
}

#[test]
fn one_ack_passes_a_thousand_seqs_at_most() {
    let mut rig = Rig::new("gate: [url], page: 1");
    rig.sound(1002);
    rig.restart("page: 1002");
    let cited = json!({"upto": 1002, "digest": rig.last("digests")["revision"]});
    assert_eq!(outcome(rig.ack(cited.clone())), stopped(1000, "limit"));
    assert_eq!(outcome(rig.ack(cited)), stopped(1002, ""));
}

#[test]
fn a_released_entry_needs_a_citation_of_a_digest_that_disclosed_it() {
    let mut rig = Rig::new("");
    rig.soft();
    rig.operator("release", json!({"seq": 1, "locator": {"path": "p"}, "summary": "mended"}));
    assert_eq!((&rig.last("digests")["entries"][0]["summary"], rig.driver.flag(0, "ops")), (&json!("mended"), None));
    assert_eq!(outcome(rig.ack(json!({"upto": 1}))), stopped(0, "undisclosed"));
    assert_eq!(outcome(rig.ack_as(OPERATOR, forced(1, Some(1)))), stopped(0, "undisclosed"));
    assert_eq!(outcome(rig.ack(json!({"upto": 1, "digest": 2}))), stopped(1, ""));
}

#[test]
fn a_release_that_fails_changes_nothing() {
    let mut rig = Rig::new("");
    rig.soft();
    rig.sound(1);
    let before = rig.view(&[]);
    rig.operator("release", json!({"seq": 1, "locator": {"path": " "}, "summary": "other"}));
    rig.operator("release", json!({"seq": 2, "summary": "other"}));
    rig.operator("release", json!({"seq": 3}));
    for kid in [None, Some("runner-1")] {
        rig.send("release", json!({"seq": 1, "locator": {"path": "p"}}), kid);
    }
    assert_eq!(rig.alarm_kinds()[1..], ["refused"; 5]);
    assert_eq!(rig.view(&[]), before);
}

#[test]
fn force_skips_only_held_entries_that_the_cited_digest_had_listed() {
    let mut rig = Rig::new("page: 2");
    (0..4).for_each(|_| rig.wake(json!({"id": "x", "hash": "h", "locator": null})));
    assert_eq!(outcome(rig.ack_as(OPERATOR, forced(4, Some(9)))), stopped(0, "held"));
    assert_eq!(outcome(rig.ack_as(OPERATOR, forced(4, Some(1)))), stopped(1, "held"));
    let watermark = rig.ack_as(OPERATOR, forced(4, None));
    assert_eq!((&watermark["skipped"], &watermark["consumed"]), (&json!([2, 3]), &json!([])));
    assert_eq!(outcome(watermark), stopped(3, "held"));
    assert_eq!(rig.last("alarms")["detail"], "2 seqs from 2 skipped by force, with key operator-1: retired");
    assert_eq!((rig.driver.counts().notes["forced"], &rig.view(&[])["consumed"]), (2, &json!([])));
}

#[test]
fn force_without_an_operator_is_an_ordinary_ack_and_an_alarm() {
    let mut rig = Rig::new("");
    rig.sound(1);
    rig.soft();
    for kid in [None, Some("runner-1")] {
        assert_eq!(outcome(rig.ack_as(kid, forced(2, None))), stopped(1, "held"));
    }
    assert_eq!(rig.alarm_kinds(), ["held", "refused", "refused"]);
}

#[test]
fn without_keys_anyone_may_force() {
    let yaml = "{application: t, dead_letter: dead, sources: {in: {topic: in}},
 processors: {lanes: {type: lanes, inputs: [in]}}, sinks: {watermarks: {topic: watermarks, inputs: [lanes.watermarks]}}}";
    let mut rig = Rig::on(Arc::new(topology::from_text(yaml, &Registry::default()).unwrap()));
    rig.soft();
    assert_eq!(rig.ack(forced(1, None))["skipped"], json!([1]));
}

#[test]
fn a_whole_number_may_have_a_point() {
    let mut rig = Rig::new("");
    rig.soft();
    rig.operator("release", json!({"seq": 1.0, "class": "digest"}));
    assert_eq!(rig.ack(json!({"upto": 1.0, "digest": 2.0}))["consumed_seq"], 1);
}

#[test]
fn a_malformed_ack_is_a_dead_letter_and_moves_nothing() {
    let mut rig = Rig::new("");
    rig.sound(1);
    let forces = [json!({}), json!({"reason": " "}), json!(true)].map(|force| json!({"upto": 1, "force": force}));
    for ack in [json!({}), json!({"upto": -1}), json!({"upto": "1"}), json!({"upto": 1, "digest": "1"})]
        .into_iter()
        .chain(forces)
    {
        rig.operator("ack", ack);
    }
    assert_eq!((rig.dead(), rig.all("watermarks").len()), (vec!["malformed"; 7], 0));
}

#[test]
fn require_citation_leaves_an_uncited_ack_blind_even_with_force() {
    let mut rig = Rig::new("require_citation: true");
    rig.soft();
    rig.sound(1);
    assert_eq!(outcome(rig.ack_as(OPERATOR, forced(2, None))), stopped(0, "held"));
    assert_eq!(outcome(rig.ack_as(OPERATOR, forced(1, Some(1)))), stopped(1, ""));
    assert_eq!(outcome(rig.ack(json!({"upto": 2}))), stopped(1, "undisclosed"));
    assert_eq!(outcome(rig.ack(json!({"upto": 2, "digest": 2}))), stopped(2, ""));
}

#[test]
fn an_owned_lane_moves_only_for_its_owners_and_operators() {
    let mut rig = Rig::new("owners: {ops: [runner-1]}");
    rig.sound(2);
    for kid in [None, Some("bridge-1")] {
        assert_eq!(outcome(rig.ack_as(kid, forced(2, None))), stopped(0, "refused"));
    }
    assert_eq!(rig.alarm_kinds(), ["refused"; 2]);
    assert_eq!(outcome(rig.ack_as(Some("runner-1"), json!({"upto": 1}))), stopped(1, ""));
    assert_eq!(outcome(rig.ack_as(OPERATOR, json!({"upto": 2}))), stopped(2, ""));
    rig.wake(json!({"lane": "free"}));
    assert_eq!(outcome(rig.ack(json!({"lane": "free", "upto": 1}))), stopped(1, ""));
}

#[test]
fn nothing_from_before_a_reset_passes_an_entry_after_it() {
    let mut rig = Rig::after_resets(1, 2);
    rig.sound(1);
    rig.send("ack", json!({"upto": 1}), None);
    assert_eq!(rig.all("watermarks").len(), 0);
    assert_eq!(outcome(rig.ack(json!({"upto": 1, "digest": 70}))), stopped(0, "undisclosed"));
    assert_eq!(outcome(rig.ack(json!({"upto": 1, "digest": 1_000_000_000_001_u64}))), stopped(1, ""));
}
