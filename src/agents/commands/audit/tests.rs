use serde_json::{Value, json};

use super::history::Rule;
use super::report::{Auditor, Report};
use crate::agents::lanes::tests::{Rig, data, model};
use crate::engine::Written;
use crate::record::Origin;

fn audit_from(offset: i64, records: &[Written]) -> Report {
    let mut auditor = Auditor::default();
    for Written { topic, record } in records {
        auditor.read(Origin { topic, partition: 0, offset }, record).unwrap();
    }
    auditor.finish(0)
}

fn flagged(records: &[Written]) -> Vec<(Rule, Option<u64>)> {
    audit_from(0, records).violations.iter().map(|violation| (violation.found.rule, violation.found.seq)).collect()
}

fn on(records: &[Written], topic: &str) -> Vec<Written> {
    records.iter().filter(|written| *written.topic == *topic).cloned().collect()
}

/// The records, with a change made to each payload on a topic.
fn doctored(records: &[Written], topic: &str, mut change: impl FnMut(&mut Value)) -> Vec<Written> {
    let mut records = records.to_vec();
    for written in records.iter_mut().filter(|written| *written.topic == *topic) {
        let mut payload = data(written);
        change(&mut payload);
        written.record.value = Some(payload.to_string().into_bytes().into());
    }
    records
}

fn without(list: &mut Value, seq: u64) {
    list.as_array_mut().unwrap().retain(|row| row["seq"] != seq);
}

#[test]
fn true_output_passes_in_any_order_of_topics_and_from_any_start() {
    let mut skips = 0;
    for seed in 0..25 {
        let records = model::run(seed);
        let (digests, watermarks) = (on(&records, "digests"), on(&records, "watermarks"));
        let whole = audit_from(0, &records);
        assert!(whole.violations.is_empty() && whole.unchecked == 0, "seed {seed}: {whole:?}");
        skips += whole.skipped.len();
        assert_eq!(flagged(&[&*digests, &*watermarks].concat()), [], "seed {seed}");
        assert_eq!(flagged(&[&*watermarks, &*digests].concat()), [], "seed {seed}");

        let mut rng = fastrand::Rng::with_seed(seed);
        for _ in 0..4 {
            let midway =
                [&digests[rng.usize(..digests.len())..], &watermarks[rng.usize(..watermarks.len())..]].concat();
            let report = audit_from(7, &midway);
            assert!(report.violations.is_empty(), "seed {seed}: {report:?}");
        }
    }
    assert!(skips > 0);
}

#[test]
fn each_kind_of_doctoring_is_flagged_by_its_seq() {
    for seed in 0..12 {
        let records = model::run(seed);
        let mut rng = fastrand::Rng::with_seed(seed);
        let moves: Vec<_> =
            on(&records, "watermarks").iter().map(data).filter(|w| w["consumed"] != json!([])).collect();
        let moved = rng.choice(&moves).unwrap();
        let (lane, ack) = (&moved["lane"], &moved["ack"]);
        let seq = rng.choice(moved["consumed"].as_array().unwrap()).unwrap()["seq"].as_u64().unwrap();
        let expect = |records: Vec<Written>, rule, seq| {
            assert!(flagged(&records).contains(&(rule, seq)), "seed {seed}: {rule:?} {seq:?}: {:?}", flagged(&records));
        };

        let hide = |digest: &mut Value| (digest["lane"] == *lane).then(|| without(&mut digest["entries"], seq));
        expect(doctored(&records, "digests", |digest| _ = hide(digest)), Rule::Undisclosed, Some(seq));
        let omit = |mark: &mut Value| (mark["ack"] == *ack).then(|| without(&mut mark["consumed"], seq));
        expect(doctored(&records, "watermarks", |mark| _ = omit(mark)), Rule::SteppedOver, Some(seq));
        let invent = |mark: &mut Value| mark["consumed"].as_array_mut().unwrap().push(json!({"seq": 9999}));
        expect(doctored(&records, "watermarks", invent), Rule::FalseRecord, Some(9999));

        let last = on(&records, "watermarks").into_iter().rfind(|written| data(written)["lane"] == *lane).unwrap();
        let lowered = doctored(&[last], "watermarks", |mark| mark["consumed_seq"] = 0.into());
        expect([records.clone(), lowered].concat(), Rule::WentDown, Some(0));

        let is_third = |written: &Written| *written.topic == *"digests" && data(written)["revision"] == 3;
        let at = records.iter().position(is_third).unwrap();
        expect([&records[..at], &records[at + 1..]].concat(), Rule::RevisionGap, None);
        expect([&records[..=at], &records[at..]].concat(), Rule::RevisionRepeat, None);
        let past = data(&records[at])["ack"]["upto"].as_u64().unwrap() + 1;
        let greedy = doctored(&records[at..=at], "digests", |digest| digest["ack"]["upto"] = past.into());
        expect([&records[..at], &greedy, &records[at + 1..]].concat(), Rule::AckUpto, Some(past));
    }
}

#[test]
fn a_first_watermark_that_lost_all_its_rows_is_flagged() {
    let mut rig = Rig::new("");
    rig.sound(3);
    rig.ack(json!({"upto": 3}));
    let emptied = doctored(&rig.written, "watermarks", |mark| mark["consumed"] = json!([]));
    assert_eq!(flagged(&emptied), [(Rule::SteppedOver, Some(1))]);
}

#[test]
fn a_forced_skip_is_listed_with_its_reason() {
    let mut rig = Rig::new("");
    rig.soft();
    rig.operator("ack", json!({"upto": 1, "force": {"reason": "retired"}}));
    let text = audit_from(0, &rig.written).to_string();
    assert!(text.starts_with("forced: lane ops, seq 1:") && text.contains("operator-1: retired"), "{text}");
    let unlisted = doctored(&rig.written, "digests", |digest| digest["held"] = json!([]));
    assert_eq!(flagged(&unlisted), [(Rule::Undisclosed, Some(1))]);
}

#[test]
fn each_source_is_a_history_of_its_own() {
    let mut records = Vec::new();
    for generation in 0..2 {
        let mut rig = Rig::after_resets(generation, 0);
        rig.sound(3 - u64::from(generation));
        rig.ack(json!({"upto": 3}));
        records.extend(rig.written);
    }
    let report = audit_from(0, &records);
    assert_eq!((report.lanes, report.violations.len()), (2, 0));
}
