//! A copy of a signed event does exactly what the original does, or leaves the original to do it.

mod records;
mod texts;

use std::collections::BTreeSet;
use std::sync::Arc;

use fastrand::Rng;
use serde_json::value::RawValue;
use serde_json::{Value, json};

use self::records::Signed;
use self::texts::{INFINITY, LONE_SURROGATE, NAN, pick};
use crate::agents::platform;
use crate::engine::{Input, MemoryDriver, Plan, Written};
use crate::record::{Origin, Record};
use crate::{Context, Event, Keyed, Processor, Registry, Result, Setup, Unfit, Verdict, topology, trust};

const SEEDS: u64 = 40;

const TOPOLOGY: &str = "
application: test
dead_letter: dead
keys:
  file: tests/data/scenarios/keys.json
  roles: {runner: [runner-1], bridge: [bridge-1], operator: [operator-1]}
sources: {in: {topic: in, trust: require}}
processors:
  groups: {type: groups, inputs: [in]}
  lanes: {type: lanes, inputs: [in, groups.wakes]}
  split:
    type: route
    inputs: [in]
    routes: [{port: a, when: {phase: result, final: true}}, {port: a, when: {datacontenttype: null}}, {port: b}]
  echo: {type: echo, inputs: [split.a, split.b]}
sinks:
  ledger: {topic: ledger, inputs: [groups.ledger]}
  lanes_out: {topic: lanes, inputs: [lanes.digests, lanes.watermarks, lanes.alarms]}
  echoes: {topic: echoes, inputs: [echo.out]}
";

/// Writes out the port that an event took, and all that `Event::json` lets a processor see of it.
struct Echo;

impl Processor for Echo {
    type Options = Value;
    type Fact = String;

    const PORTS: &'static [&'static str] = &["out"];

    fn new(_: Value, _: &Setup) -> Result<Self, String> {
        Ok(Self)
    }

    fn select(&self, event: &Event, _: &Verdict) -> Result<Option<Keyed<String>>, Unfit> {
        let text = event.json::<&RawValue>().map(RawValue::get);
        Ok(Some(Keyed::new(event.id(), format!("{text:?} {:?}", event.json::<Value>()))))
    }

    fn process(&self, seen: String, ctx: &mut Context) -> Result<()> {
        ctx.emit("out", "echo", 0, &json!([ctx.input(), seen]))
    }
}

fn wake_fields(rng: &mut Rng) -> Value {
    let locators = json!([
        {"url": "https://example.org/pull/7", "note": "é🌊", "share": 0.25},
        {"repo": "a/b", "issue": 7}, {"path": "p", "line": 0}, {"path": "p", "n": INFINITY}, {"url": "soft"}, null,
    ]);
    let summary = if rng.u8(..8) == 0 { LONE_SURROGATE } else { "Needs a \"look\"\n" };
    let mut fields = json!({"kind": "pr", "id": rng.u8(..3).to_string(), "summary": summary, "hash": "h"});
    fields["locator"] = locators[rng.usize(..6)].clone();
    fields["extra"] = pick(rng, &["", "", "", NAN]).into();
    fields
}

/// Genuine events of every type, some of which are unsound.
fn story(rng: &mut Rng) -> Vec<Signed> {
    let mut events = Vec::new();
    let mut add = |rng: &mut Rng, kid: &str, ty: &str, more: &[(&str, &str)], data: Value| {
        let (id, time) = (format!("e-{}", events.len()), format!("2026-12-01T09:00:{:02}Z", events.len()));
        events.push(Signed::new(rng, kid, &[&[("id", &*id), ("time", &time), ("type", ty)], more].concat(), data));
    };
    let terms =
        json!({"label": "é", "expected": rng.u8(..4), "min_success": null, "deadline_utc": "2027-01-01T00:00:00Z"});
    add(rng, "bridge-1", platform::STARTED, &[("groupid", "g"), ("userkey", "team")], terms);
    for member in ["a", "b", "c"] {
        let data = if rng.u8(..4) == 0 { Value::Null } else { json!({"stats": {"is_error": rng.bool(), "cost": 1.5}}) };
        let (phase, last) = (pick(rng, &["result", "result", "Error"]), pick(rng, &["true", "true", "false"]));
        let attributes = [("groupid", "g"), ("correlationid", member), ("phase", phase), ("final", last)];
        add(rng, "runner-1", platform::RESPONSE, &attributes, data);
    }
    let ending = json!({"reason": pick(rng, &["all", "cancelled"]), "members": 2.0});
    add(rng, "bridge-1", platform::COMPLETED, &[("groupid", "g")], ending);

    let import = json!({"import": "i", "part": 1, "parts": 1, "consumed_seq": 1, "observed_seq": 2,
        "consumed": [{"seq": 1, "kind": "pr", "id": "0", "hash": "h"}], "entries": [wake_fields(rng)]});
    for turn in 0..9 {
        let (kind, mut data) = match if turn == 0 { 0 } else { rng.u8(1..7) } {
            0 => ("import", import.clone()),
            1 => ("release", json!({"seq": rng.u8(2..5), "summary": "Mended", "locator": wake_fields(rng)["locator"]})),
            2 => ("ack", json!({"upto": rng.u8(..6), "digest": rng.bool().then(|| rng.u8(..6))})),
            3 => ("ack", json!({"upto": 9, "force": {"reason": pick(rng, &["junk", "junk", ""]), "by": "me"}})),
            _ => ("wake", wake_fields(rng)),
        };
        data["lane"] = "ops".into();
        add(rng, "operator-1", &format!("dev.tidemark.{kind}.v1"), &[], data);
    }
    events
}

/// What was written, and how the group and the lanes ended up.
fn run(plan: &Arc<Plan>, records: &[&Record]) -> (Vec<String>, Vec<Value>) {
    let (mut driver, mut written) = (MemoryDriver::new(plan.clone()), Vec::new());
    let inputs: Vec<_> = records.iter().map(|record| Input { origin: Origin::new("in", 0, 0), record }).collect();
    let mut keep = |Written { topic, record }| {
        // A dead letter holds its record as it came, and an id is a hash of its event's data and time.
        let parts = match &*topic {
            "dead" => [record.header("tidemark.reason"), record.header("tidemark.topic")],
            _ => [record.header("ce_id"), record.value.as_deref()],
        };
        written.push(format!("{topic} {}", parts.map(|part| String::from_utf8_lossy(part.unwrap())).join(" ")));
    };
    driver.feed(&inputs, &mut keep).unwrap();
    // Topics have no order between them.
    written.sort_by_cached_key(|line| line.split(' ').next().map(str::to_owned));
    let view = |(name, key)| driver.view(plan.processor(name).unwrap(), key, &[].into()).unwrap().unwrap_or_default();
    let mut views = [("groups", "g"), ("lanes", "ops"), ("lanes", "team")].map(view);
    // A rejected copy is counted, as any forgery is.
    views[0].as_object_mut().unwrap().retain(|name, _| !["revision", "rejected", "rejections"].contains(&&**name));
    (written, views.into())
}

fn is_verified(plan: &Plan, record: &Record) -> bool {
    Event::decode(record).is_ok_and(|event| {
        let placed = [(&event, Origin { topic: "in", partition: 0, offset: 0 })];
        let verdict = trust::judge(plan.keys.as_deref(), &plan.sources[0].policy, &placed).remove(0);
        verdict.is_ok_and(|verdict| verdict.is_verified())
    })
}

#[test]
fn a_copy_that_comes_first_has_the_originals_effect_or_leaves_it_to_the_original() {
    let plan = Arc::new(topology::from_text(TOPOLOGY, &Registry::default().processor::<Echo>("echo")).unwrap());
    let (mut refused, mut met) = (0, BTreeSet::new());
    for seed in 0..SEEDS {
        let mut rng = Rng::with_seed(seed);
        let story = story(&mut rng);
        let copies: Vec<_> = story.iter().map(|event| event.copy(&mut rng)).collect();
        let (mut copied, mut repeated) = (Vec::new(), Vec::new());
        for (at, (Signed { original, .. }, (copy, is_sound))) in story.iter().zip(&copies).enumerate() {
            let verified = is_verified(&plan, copy);
            assert!(verified || !is_sound, "seed {seed}: copy {at} is not verified");
            refused += u64::from(!verified);
            // An unsigned frame is accepted from anyone, so it is no copy.
            let is_frame = Event::decode(copy).is_ok_and(|it| platform::Kind::of(&it) == Some(platform::Kind::Frame));
            if verified || !is_frame {
                copied.push(copy);
                repeated.push(if verified { original } else { copy });
            }
            copied.push(original);
            repeated.push(original);
        }

        let ((written, views), (wanted, _)) = (run(&plan, &copied), run(&plan, &repeated));
        written.iter().zip(&wanted).for_each(|(written, wanted)| assert_eq!(written, wanted, "seed {seed}"));
        assert_eq!(written.len(), wanted.len(), "seed {seed}");
        let originals: Vec<_> = story.iter().map(|event| &event.original).collect();
        assert_eq!(views, run(&plan, &originals).1, "seed {seed}");

        met.extend(OUTCOMES.into_iter().filter(|words| written.iter().any(|line| line.contains(words))));
    }
    assert!(
        met.len() == OUTCOMES.len() && (SEEDS..5 * SEEDS).contains(&refused),
        "too tame: {met:?}, {refused} refused"
    );
}

/// What the stories must bring about between them.
const OUTCOMES: [&str; 9] = [
    r#""status":"failed""#,
    r#""status":"succeeded""#,
    r#""reason":"no_locator""#,
    r#""reason":"malformed""#,
    r#""summary":"Mended""#,
    r#""kind":"forced""#,
    r#""consumed":[{"#,
    "split.a",
    "split.b",
];
