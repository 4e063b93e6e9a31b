use serde_json::json;

use super::{Job, Timed};
use crate::testing::{Driver, Input};
use crate::{Context, Incoming, Keyed, Period, Processor, Registry, Result, Row, Setup, Time, Unfit, Value};

const COUNT: &str = "aggregate, by: '1', window: {tumbling: 10s}, grace: 0s, emit: final, fields: {n: count}";

#[test]
fn a_record_is_late_by_its_own_partition_alone_through_steps_that_keep_its_time() {
    let mut job = Timed::new(&format!(
        "once: {{type: dedupe, inputs: [a], by: value, for: 1s}}, met: {{type: join, inputs: [once, t], how: left, as_of: latest}},
         z: {{inputs: [met], type: {COUNT}}}"
    ));
    job.send("t", 99_000, "k", 0).send("a/0", 50_000, "k", 1).send("a/1", 1_000, "k", 2).send("a/0", 1_000, "k", 3);
    assert_eq!(
        (job.finish().take().join(" "), job.reasons()),
        ("1 0/10000 {n:1} 1 50000/60000 {n:1}".into(), vec!["late".to_owned()])
    );
}

#[test]
fn a_record_from_the_future_moves_nothing_and_is_refused_only_where_time_counts() {
    let topology = format!(
        "{{application: app, dead_letter: dead, sources: {{a: {{topic: a, format: json, time: value}}}},
           processors: {{z: {{inputs: [a], type: {COUNT}}}}}, sinks: {{out: {{topic: out, inputs: [a, z], format: json}}}}}}"
    );
    let mut job = Timed(Driver::new(&topology, &Registry::default()).unwrap());
    job.send("a/1", 0, "k", 3_600_000).send("a", 0, "k", 3_600_001).send("a", 0, "k", 5);
    assert_eq!((job.take().len(), job.reasons(), job.finish().take().len()), (3, vec!["future".to_owned()], 2));
}

#[test]
fn under_require_only_a_verified_events_signed_time_moves_a_partition() {
    let at = |second: i64| Input::new("t").attribute("time", Time::from_millis(second * 1_000));
    let late_after = |source: &str, line: serde_json::Value| {
        let mut job = Job::new(source, &[COUNT], "format: json").unwrap();
        job.0.send_line(&line.to_string()).unwrap();
        job.0.send("in", at(1).signed_by("test")).unwrap();
        job.dead_letters().iter().any(|letter| letter.starts_with("late"))
    };
    let event = json!({"specversion": "1.0", "id": "1", "source": "s", "type": "t", "time": "1970-01-01T00:10:00Z"});
    let unsigned =
        json!({"topic": "in", "payload": event, "headers": {"content-type": "application/cloudevents+json"}});
    let sources = ["trust: prefer", "trust: require", "trust: require, unsigned_before: {0: 1}"];
    assert_eq!(sources.map(|source| late_after(source, unsigned.clone())), [true, false, false]);

    let mut job = Job::new("trust: require", &[COUNT], "format: json").unwrap();
    [600, 1].into_iter().for_each(|second| job.0.send("in", at(second).signed_by("test")).unwrap());
    assert!(
        job.dead_letters()[0]
            .starts_with("late: step s0: its time is 1970-01-01T00:00:01.000Z; its partition had reached")
    );
}

#[test]
fn with_idle_off_no_clock_takes_a_step_past_its_slowest_partition() {
    let topology = Timed::topology(&format!("z: {{inputs: [a], type: {COUNT}}}"), "") + "\nidle: off";
    let mut job = Timed(Driver::new(&topology, &Registry::default()).unwrap());
    job.send("a/0", 1_000, "k", 0).send("a/0", 50_000, "k", 0).send("a/1", 15_000, "k", 0);
    assert_eq!(job.advance(99_000).take(), ["1 0/10000 {n:1}"]);
}

/// Writes the step's time, every ten seconds of it after a key's first record.
struct Beat;

impl Processor for Beat {
    type Options = std::collections::BTreeMap<String, ()>;
    type Fact = ();
    const PORTS: &'static [&'static str] = &["out"];

    fn new(_: Self::Options, _: &Setup) -> Result<Self, String> {
        Ok(Self)
    }

    fn select_record(&self, incoming: &Incoming) -> Result<Vec<Keyed<()>>, Unfit> {
        Ok(vec![Keyed::new(incoming.key()?.key_text(), ())])
    }

    fn process(&self, (): (), ctx: &mut Context) -> Result<()> {
        ctx.set_event_timer("beat", ctx.time() + Period::seconds(10));
        Ok(())
    }

    fn uses_event_time(&self) -> bool {
        true
    }

    fn on_event_timer(&self, _: &str, ctx: &mut Context) -> Result<()> {
        assert!(ctx.key() != "panics");
        let times = [ctx.time(), ctx.step_time().unwrap()].map(|time| Value::Int(time.millis().min(99_000) / 1_000));
        ctx.emit_row("out", Row::new(ctx.key().into(), times.into_iter().collect()), false);
        self.process((), ctx)
    }
}

#[test]
fn a_processors_event_timers_fire_in_order_of_time_and_not_for_ever() {
    let registry = Registry::default().processor::<Beat>("beat");
    let mut job = Timed(Driver::new(&Timed::topology("z: {type: beat, inputs: [a]}", ""), &registry).unwrap());
    job.send("a", 5_000, "y", 0).send("a", 1_000, "x", 0).send("a", 2_000, "panics", 0);
    assert_eq!(job.advance(21_000).take(), ["x [11,21]", "y [15,21]", "x [21,21]"]);
    assert_eq!(
        (job.finish().take().join(" "), job.reasons()),
        ("y [25,99] x [31,99]".into(), vec!["panic".to_owned()])
    );
}

#[test]
fn a_steps_time_never_goes_back_so_a_closed_window_stays_closed() {
    let yaml = "{application: a, dead_letter: dead, sources: {in: {topic: in, format: json, time: value}},
        processors: {w: {type: aggregate, inputs: [in], window: {tumbling: 1s}, grace: 0s, emit: final, fields: {n: count}}},
        sinks: {out: {topic: out, inputs: [w], format: json}}}";
    let mut driver = crate::testing::Driver::new(yaml, &crate::Registry::default()).unwrap();
    for times in [[5_000, 500], [9_000, 9_000]] {
        driver.send_record("in", crate::Record::default().with_key("k").with_value("100")).unwrap();
        times.into_iter().for_each(|millis| driver.advance(crate::Time::from_millis(millis)).unwrap());
    }
    assert_eq!(["out", "dead"].map(|topic| driver.take(topic).unwrap().len()), [1, 1]);
}
