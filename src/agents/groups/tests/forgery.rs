//! Seeded streams of genuine and forged events, in any order.

use std::collections::BTreeMap;

use fastrand::Rng;

use super::*;
use crate::agents::groups::COMPLETED;

const SEEDS: u64 = 300;
const GROUPS: [&str; 3] = ["g0", "g1", "g2"];

/// Past every deadline, and short of any retention.
const END: i64 = 1_000;

struct Stream {
    /// Each event, and whether it is genuine.
    events: Vec<(Sent, bool)>,
    /// Whether each group's members truly succeeded.
    truth: BTreeMap<(&'static str, String), bool>,
}

fn stream(rng: &mut Rng) -> Stream {
    let (mut genuine, mut truth) = (Vec::new(), BTreeMap::new());
    for group in GROUPS {
        let size = rng.u64(1..6);
        let mut events = vec![start(rng, size)];
        for member in (0..size).map(|n| format!("m{n}")) {
            if rng.u8(..8) > 0 {
                let succeeded = rng.u8(..4) > 0;
                events.push(if succeeded { success(&member) } else { failure(&member) });
                truth.insert((group, member), succeeded);
            }
        }
        match rng.u8(..6) {
            0 => events.push(completed("cancelled", 0)),
            1 | 2 => events.push(completed("all", size)),
            _ => {}
        }
        let mut place =
            |event: Sent| event.with("ce_groupid", group).with("ce_id", &rng.u64(..).to_string()).at(rng.i64(0..100));
        genuine.extend(events.into_iter().map(|event| place(event).signed()));
    }
    let mut events: Vec<_> = genuine.iter().map(|event| (event.clone(), true)).collect();
    for _ in 0..rng.usize(..20) {
        let model = genuine[rng.usize(..genuine.len())].clone();
        events.push(if rng.u8(..8) == 0 { (model, true) } else { (forgery(rng, model), false) });
    }
    rng.shuffle(&mut events);
    Stream { events, truth }
}

fn start(rng: &mut Rng, size: u64) -> Sent {
    started(json!({
        "expected": (rng.u8(..4) > 0).then_some(size),
        "min_success": (rng.u8(..4) == 0).then(|| rng.u64(1..=size)),
        "deadline_utc": rng.bool().then(|| time(rng.i64(50..150)).to_string()),
    }))
}

/// An event that no trusted key of the right role signed as it is. `model` is a genuine one.
fn forgery(rng: &mut Rng, model: Sent) -> Sent {
    let header = |name| str::from_utf8(model.0.header(name).unwrap()).unwrap().to_owned();
    let (group, id, signature) = (header("ce_groupid"), header("ce_id"), header("ce_signature"));
    let member = format!("m{}", rng.u8(..7));
    let (invented, kid, other_role) = match rng.u8(..8) {
        0 => (start(rng, 1), "bridge-1", "runner-1"),
        1 => (completed(if rng.bool() { "cancelled" } else { "all" }, 1), "bridge-1", "runner-2"),
        2 => (frame(&member), "runner-1", "bridge-1"),
        3 | 4 => (success(&member), "runner-1", "bridge-1"),
        _ => (failure(&member), "runner-2", "operator-1"),
    };
    // It takes a genuine event's id, and may be timed far from every other.
    let mut invented = invented.with("ce_groupid", &group).with("ce_id", &id).at(rng.i64(-1..=1) * 99 * DAY + 50);
    match rng.u8(..11) {
        0 => invented,
        1 => invented.with("ce_verified", "true").with("verified", "true").with("ce_kid", kid),
        2 => invented.by("stranger"),
        3 => invented.by(other_role),
        4 => invented.with("ce_signature", &signature),
        5 => {
            Signer::new([7; 32], kid).sign(&mut invented.0).unwrap();
            invented
        }
        6 => model.with("ce_groupid", GROUPS.into_iter().find(|other| *other != group).unwrap()),
        7 => Sent(Record { value: Some(br#"{"expected":1,"reason":"cancelled"}"#[..].into()), ..model.0 }),
        8 => model.at(999),
        _ => {
            let flipped = if model.0.header("ce_phase") == Some(b"error") { "result" } else { "error" };
            let altered = model.with("ce_phase", flipped);
            if rng.bool() { altered } else { altered.with("ce_signature", "") }
        }
    }
}

/// Runs the events, checks what holds of every ledger, and gives each group's last event.
fn outcomes(job: &mut Job, events: impl Iterator<Item = Sent>, seed: u64) -> [Value; 3] {
    job.feed(events).advance(END);
    let types = job.records("ledger").map(|record| record.header("ce_type") == Some(COMPLETED.as_bytes()));
    let ledger: Vec<(Value, bool)> = job.events("ledger").into_iter().zip(types).collect();
    GROUPS.map(|group| {
        let mut last = json!({"revision": 0, "status": "open", "reason": null});
        for (event, completes) in ledger.iter().filter(|(event, _)| event["group"] == group) {
            assert_eq!(event["revision"], last["revision"].as_u64().unwrap() + 1, "seed {seed}");
            assert_eq!(*completes, last["status"] == "open" && event["status"] == "completed", "seed {seed}");
            let kept =
                last["status"] == "open" || (event["status"] == "completed" && event["reason"] == last["reason"]);
            assert!(kept, "seed {seed}: {last} became {event}");
            last = event.clone();
        }
        last
    })
}

#[test]
fn under_require_forgeries_change_no_outcome() {
    let (mut reasons, mut rejected) = (std::collections::BTreeSet::new(), 0);
    for seed in 0..SEEDS {
        let Stream { events, .. } = stream(&mut Rng::with_seed(seed));
        let genuine = events.iter().filter(|(_, genuine)| *genuine).map(|(event, _)| event.clone());
        let clean = outcomes(&mut Job::new("require"), genuine, seed);
        let mixed = outcomes(&mut Job::new("require"), events.into_iter().map(|(event, _)| event), seed);
        for (clean, mixed) in clean.iter().zip(&mixed) {
            for field in ["status", "reason", "succeeded", "failed", "verified", "conflicts", "expected"] {
                assert_eq!(mixed[field], clean[field], "seed {seed}: {field} of {mixed}");
            }
            reasons.insert(clean["reason"].to_string());
            rejected += mixed["rejected"].as_u64().unwrap();
        }
    }
    assert!(reasons.len() == 5 && rejected > SEEDS, "the streams are too tame: {reasons:?}, {rejected} rejected");
}

#[test]
fn under_prefer_every_member_ends_on_its_verified_terminal() {
    let mut conflicts = 0;
    for seed in 0..SEEDS {
        let Stream { events, truth } = stream(&mut Rng::with_seed(seed));
        let mut job = Job::new("prefer");
        for (group, last) in
            GROUPS.into_iter().zip(outcomes(&mut job, events.into_iter().map(|(event, _)| event), seed))
        {
            let view = job.view(group, &[]).unwrap();
            let members = view["members"].as_array().unwrap();
            let verified = members.iter().filter(|member| member["trust"] == "verified");
            let found: Vec<_> =
                verified.map(|one| (one["id"].as_str().unwrap(), one["status"] == "succeeded")).collect();
            let own = truth.iter().filter(|((of, _), _)| *of == group);
            assert_eq!(found, own.map(|((_, id), succeeded)| (&**id, *succeeded)).collect::<Vec<_>>(), "seed {seed}");
            assert_eq!(last["verified"], found.len(), "seed {seed}");
            for status in ["running", "succeeded", "failed"] {
                assert_eq!(last[status], members.iter().filter(|one| one["status"] == status).count(), "seed {seed}");
            }
            conflicts += last["conflicts"].as_u64().unwrap();
        }
    }
    assert!(conflicts > SEEDS / 10, "the streams are too tame: {conflicts} conflicts");
}
