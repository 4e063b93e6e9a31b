//! What becomes of a record or a timer that a processor or a topic cannot take.

use std::sync::Arc;

use serde::Deserialize;
use serde_json::{Value, json};

use super::{BatchOutput, Caution, Engine, Resets, TopicRules};
use crate::agents::platform;
use crate::record::{Origin, Record};
use crate::testing::{Driver, Input};
use crate::{Context, Event, Keyed, Period, Processor, Query, Registry, Result, Router, Setup, Time, Unfit, Verdict};

/// Does what an event's `subject` says, and writes how many events it has had.
struct Obedient;

impl Processor for Obedient {
    type Options = ();
    type Fact = String;
    const PORTS: &'static [&'static str] = &["out"];

    fn new((): (), _: &Setup) -> Result<Self, String> {
        Ok(Self)
    }

    fn select(&self, event: &Event, _: &Verdict) -> Result<Option<Keyed<String>>, Unfit> {
        let order = event.attribute("subject").unwrap_or_default();
        assert_ne!(order, "panic in select");
        Ok(Some(Keyed::new("k", order.to_owned())))
    }

    fn process(&self, order: String, ctx: &mut Context) -> Result<()> {
        let count = ctx.get::<u64>("count")?.unwrap_or_default() + 1;
        ctx.put("count", &count)?;
        ctx.put("order", &order)?;
        ctx.emit("out", "count", count, &count)?;
        if order.ends_with("timer") {
            ctx.set_timer("t", ctx.time() + Period::seconds(1));
        }
        assert_ne!(order, "panic in process");
        Ok(())
    }

    fn on_timer(&self, _: &str, ctx: &mut Context) -> Result<()> {
        let order = ctx.get::<String>("order")?.unwrap_or_default();
        assert_ne!(order, "panic in timer");
        ctx.emit("out", "fired", 0, &if order == "too much from timer" { "x".repeat(2 << 20) } else { "fired".into() })
    }

    fn view(&self, _: &Query, _: &mut Context) -> Result<Option<Value>> {
        panic!("no view")
    }
}

/// A router with an option of its own called `frames`.
#[derive(Deserialize)]
struct Film {
    #[serde(default)]
    frames: u8,
}

impl Router for Film {
    type Options = Self;

    fn new(options: Self, _: &Setup) -> Result<Self, String> {
        Ok(options)
    }

    fn ports(&self) -> Vec<String> {
        vec![format!("p{}", self.frames)]
    }

    fn route(&self, event: &Event) -> Option<usize> {
        assert_ne!(event.attribute("subject"), Some("panic in route"));
        Some(0)
    }
}

/// `source` and `processor` are more keys for those two.
fn driver(source: &str, processor: &str) -> Driver {
    let topology = format!(
        "
        application: a
        dead_letter: dead
        keys: {{file: keys.json}}
        sources: {{in: {{topic: in, {source}}}}}
        processors:
          film: {{type: film, inputs: [in], frames: 24}}
          obey: {{type: obedient, inputs: [film.p24], {processor}}}
        sinks: {{out: {{topic: out, inputs: [obey.out]}}, copy: {{topic: copy, inputs: [film.p24]}}}}
        "
    );
    Driver::new(&topology, &Registry::default().processor::<Obedient>("obedient").router::<Film>("film")).unwrap()
}

fn order(subject: &str) -> Input {
    Input::new("order").attribute("subject", subject)
}

fn taken(driver: &mut Driver, topic: &str) -> Vec<Value> {
    driver.take(topic).unwrap().iter().map(|output| output.json()).collect()
}

#[test]
fn a_panic_costs_one_record_and_changes_no_state() {
    for (subject, name) in [("panic in route", "film"), ("panic in select", "obey"), ("panic in process", "obey")] {
        let mut driver = driver("trust: none", "");
        ["before", subject, "after"].into_iter().for_each(|subject| driver.send("in", order(subject)).unwrap());
        assert_eq!(taken(&mut driver, "out"), [1, 2], "{subject}");
        let [letter] = &driver.take("dead").unwrap()[..] else { panic!("{subject}: not one dead letter") };
        assert_eq!((letter.header("tidemark.reason"), letter.header("ce_subject")), (Some("panic"), Some(subject)));
        let detail = letter.header("tidemark.detail").unwrap();
        assert!(detail.contains(&format!("{name} panicked at {}", file!())) && detail.contains(subject), "{detail}");
    }
}

#[test]
fn a_panic_in_a_view_is_an_error() {
    let why = driver("trust: none", "").view("obey", "k", &Query::new()).unwrap_err();
    assert!(why.to_string().contains("no view"), "{why}");
}

#[test]
fn a_timer_whose_step_is_undone_fires_again() {
    for (subject, reason) in [("too much from timer", "too_large"), ("panic in timer", "panic")] {
        let (mut driver, start) = (driver("trust: none", ""), "2026-01-01T00:00:00Z".parse::<Time>().unwrap());
        driver.send("in", order(subject)).unwrap();
        driver.advance(start + Period::seconds(1)).unwrap();
        let [letter] = &driver.take("dead").unwrap()[..] else { panic!("{subject}: not one dead letter") };
        assert_eq!((letter.header("tidemark.reason"), letter.key()), (Some(reason), Some("k")));
        assert!(letter.header("tidemark.detail").unwrap().starts_with("timer \"t\" is tried again in 1m"));

        driver.send("in", order("mended")).unwrap();
        driver.advance(start + Period::seconds(61)).unwrap();
        assert_eq!(taken(&mut driver, "out"), [json!(1), json!(2), json!("fired")]);
    }
}

#[test]
fn under_require_an_unsigned_frame_reaches_only_a_processor_that_asks_for_frames() {
    let frame = || Input::new(platform::RESPONSE).attribute("final", false);
    for (source, processor, input, reaches) in [
        ("trust: require", "", frame(), false),
        ("trust: require", "frames: false", frame(), false),
        ("trust: require", "frames: true", frame(), true),
        ("trust: require", "", frame().signed_by("test"), true),
        ("trust: require, unsigned_before: {0: 1}", "", frame(), true),
        ("trust: prefer", "", frame(), true),
    ] {
        let mut driver = driver(source, processor);
        driver.send("in", input).unwrap();
        let counts = ["out", "copy", "dead"].map(|topic| taken(&mut driver, topic).len());
        assert_eq!(counts, [usize::from(reaches), 1, 0], "{source}, {processor}");
    }
}

const NOW: i64 = 1_800_000_000_000;
const HOUR: i64 = 3_600_000;

/// Passes a record from a source to a sink. Each of the two output topics has the rules.
fn write_to_sink(sink: &str, rules: TopicRules, mut record: Record<'static>) -> BatchOutput {
    let topology = format!(
        "{{application: a, dead_letter: dead, sources: {{in: {{topic: in}}}}, sinks: {{out: {{topic: out, inputs: [in], {sink}}}}}}}"
    );
    let plan = Arc::new(crate::topology::from_text(&topology, &Registry::default()).unwrap());
    let (engine, mut out) = (Engine::new(plan, Resets::default(), None), BatchOutput::default());
    engine.set_rules(["out", "dead"].map(|topic| (topic.to_owned(), rules)).into());
    for (name, value) in [("ce_specversion", "1.0"), ("ce_id", "1"), ("ce_source", "s"), ("ce_type", "t")] {
        record.push_header(name, value);
    }
    let origin = Origin { topic: "in", partition: i32::MAX, offset: i64::MAX };
    engine.ingest(
        &engine.decode(0, [(origin, &record)].into_iter())[0],
        None,
        Time::from_millis(NOW),
        &mut Default::default(),
        &mut out,
    );
    for one in out.written.iter() {
        assert_eq!(rules.check(one.topic, &one.record, Time::from_millis(NOW)), Ok(()));
    }
    out
}

fn timed(timestamp: i64) -> Record<'static> {
    Record { key: Some(b"k".into()), timestamp: Some(timestamp), ..Record::default() }
}

/// The topic of the one record written, and its reason if it is a dead letter.
fn fate(out: &BatchOutput) -> String {
    let [one] = &out.written.iter().collect::<Vec<_>>()[..] else { panic!("not one record") };
    let reason = one.record.header("tidemark.reason").map(String::from_utf8_lossy);
    format!("{}{}", one.topic, reason.map(|reason| format!(": {reason}")).unwrap_or_default())
}

#[test]
fn a_record_that_its_topic_would_refuse_is_a_dead_letter_that_its_own_topic_takes() {
    let rules = TopicRules {
        max_bytes: 1_000,
        compacted: true,
        max_ahead: Some(HOUR),
        max_behind: Some(HOUR),
        retention: None,
    };
    let large = || Some(vec![b'x'; 5_000].into());
    for (record, wanted) in [
        (timed(NOW + HOUR / 2), "out"),
        (timed(NOW - HOUR / 2), "out"),
        (timed(NOW + HOUR), "dead: unwritable"),
        (timed(NOW - HOUR), "dead: unwritable"),
        (timed(i64::MAX), "dead: unwritable"),
        (Record { key: None, ..timed(NOW) }, "dead: unwritable"),
        (Record { value: large(), ..timed(NOW) }, "dead: too_large"),
        (Record { key: large(), ..timed(i64::MAX) }, "dead: too_large"),
    ] {
        assert_eq!(fate(&write_to_sink("", rules, record)), wanted);
    }
    assert_eq!(fate(&write_to_sink("timestamp: now", rules, timed(NOW + HOUR))), "out");
}

#[test]
fn a_record_past_its_sinks_retention_is_noted_unless_it_is_stamped_now() {
    let rules = TopicRules { retention: Some(HOUR), ..TopicRules::default() };
    let cautions =
        |sink, timestamp| Vec::from_iter(write_to_sink(sink, rules, timed(timestamp)).counts.cautions.into_keys());
    assert_eq!(cautions("", NOW - 2 * HOUR), [Caution::PastRetention("out".into())]);
    assert_eq!(cautions("", NOW - HOUR / 2), []);
    assert_eq!(cautions("timestamp: now", NOW - 2 * HOUR), []);
}
