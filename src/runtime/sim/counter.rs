//! A simulated job: a chain of two processors, in whose output any lost, repeated or misread state shows.

use serde::{Deserialize, Serialize};

use super::check::{check_dead_letters, check_followed, check_outputs, written};
use super::link::Model;
use super::world::{Job, Sent};
use crate::{Context, Event, Keyed, Period, Processor, Range, Record, Result, Setup, Time, Unfit, Verdict};

/// Each input so far, with when it was sent.
#[derive(Default)]
pub struct Chain(Vec<(Time, Input)>);

impl Chain {
    pub fn next_with(&mut self, now: Time, poison: bool, random: &mut fastrand::Rng) -> Sent {
        let (number, timer) = (self.0.len() as u64, (random.u8(..6) == 0).then(|| random.u32(..4)));
        let input = Input { key: format!("k{}", random.u8(..4)), number, timer, poison };
        let mut record = Record::default().with_value(serde_json::to_vec(&input).unwrap());
        for (name, value) in [("ce_specversion", "1.0"), ("ce_id", "1"), ("ce_source", "sim"), ("ce_type", "in")] {
            record.push_header(name, value);
        }
        self.0.push((now, input));
        ("in", random.i32(0..2), record)
    }
}

impl Job for Chain {
    const TOPOLOGY: &str = "
application: sim
partitions: 2
dead_letter: dead
sources: {in: {topic: in}}
processors:
  count: {type: counter, inputs: [in]}
  follow: {type: follower, inputs: [count.out]}
sinks:
  out: {topic: out, inputs: [count.out]}
  followed: {topic: followed, inputs: [follow.out]}
";

    fn next(&mut self, now: Time, random: &mut fastrand::Rng) -> Sent {
        self.next_with(now, random.u8(..40) == 0, random)
    }

    fn outputs(&self) -> usize {
        self.0.iter().map(|(_, input)| if input.timer.is_some() && !input.poison { 3 } else { 1 }).sum()
    }

    fn check(&self, model: &Model) -> Result<(), String> {
        let outputs = written(model, "out");
        check_outputs(&self.0, &outputs)?;
        check_followed(&outputs, &written(model, "followed"))?;
        check_dead_letters(&self.0, &written(model, "dead"))
    }
}

/// A key keeps a field for each of its last two events, so older ones leave tombstones.
const KEPT: u64 = 2;

/// By then the follower's key is large, so it is renamed and purged.
const CLEARED_EVERY: u64 = 4;

#[derive(Debug, Serialize, Deserialize)]
pub struct Input {
    pub key: String,
    pub number: u64,
    /// Sets a timer for this many seconds after the event's time.
    pub timer: Option<u32>,
    /// The counter panics on it, every time.
    pub poison: bool,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Output {
    pub key: String,
    pub revision: u64,
    pub number: u64,
    /// What the state says the key's last output was about.
    pub previous: Option<u64>,
    /// For a timer, when it was due.
    pub due: Option<Time>,
    /// The timer that it set.
    pub sets: Option<Time>,
}

pub struct Counter;

impl Counter {
    fn step(number: u64, due: Option<Time>, sets: Option<Time>, ctx: &mut Context) -> Result<()> {
        let revision = ctx.get::<u64>("revision")?.unwrap_or_default() + 1;
        let previous = ctx.get(&(revision - 1).to_string())?;
        ctx.put("revision", &revision)?;
        ctx.put(&revision.to_string(), &number)?;
        if revision > KEPT {
            ctx.delete(&(revision - KEPT).to_string());
        }
        ctx.emit("out", "out", revision, &Output { key: ctx.key().to_owned(), revision, number, previous, due, sets })
    }
}

impl Processor for Counter {
    type Options = serde::de::IgnoredAny;
    type Fact = Input;
    const PORTS: &'static [&'static str] = &["out"];

    fn new(_: Self::Options, _: &Setup) -> Result<Self, String> {
        Ok(Self)
    }

    fn select(&self, event: &Event, _: &Verdict) -> Result<Option<Keyed<Input>>, Unfit> {
        event.json::<Input>().map(|input| Some(Keyed::new(input.key.clone(), input)))
    }

    fn process(&self, input: Input, ctx: &mut Context) -> Result<()> {
        let sets = input.timer.map(|seconds| ctx.time() + Period::seconds(seconds));
        if let Some(at) = sets {
            ctx.set_timer(&input.number.to_string(), at);
        }
        Self::step(input.number, None, sets, ctx)?;
        assert!(!input.poison, "poison");
        Ok(())
    }

    fn on_timer(&self, name: &str, ctx: &mut Context) -> Result<()> {
        Self::step(name.parse().unwrap(), Some(ctx.time()), None, ctx)
    }
}

/// What the follower had heard of a key when one of its timers fired.
#[derive(Debug, Serialize, Deserialize)]
pub struct Followed {
    pub key: String,
    pub number: u64,
    pub due: Time,
    pub revision: u64,
}

/// Sets a timer beside each of the counter's, for the same time. It relies on the order of its input, and on
/// having just the fields that it wrote since it last cleared the key.
pub struct Follower;

impl Processor for Follower {
    type Options = serde::de::IgnoredAny;
    type Fact = Output;
    const PORTS: &'static [&'static str] = &["out"];

    fn new(_: Self::Options, _: &Setup) -> Result<Self, String> {
        Ok(Self)
    }

    fn select(&self, event: &Event, _: &Verdict) -> Result<Option<Keyed<Output>>, Unfit> {
        event.json::<Output>().map(|output| Some(Keyed::new(format!("after-{}", output.key), output)))
    }

    fn process(&self, output: Output, ctx: &mut Context) -> Result<()> {
        assert_eq!(ctx.get::<u64>("revision")?.unwrap_or_default() + 1, output.revision);
        // Never written, so that a key is seldom wholly cached.
        ctx.get::<u64>(&output.number.to_string()).unwrap();
        let heard: Vec<u64> =
            ctx.range(&Range::prefix("heard"), 99)?.into_iter().map(|(_, revision)| revision).collect();
        let last = output.revision - 1;
        assert_eq!(heard, Vec::from_iter((last - last % CLEARED_EVERY).max(1)..=last));
        if output.revision.is_multiple_of(CLEARED_EVERY) {
            ctx.clear()?;
        }
        ctx.put(&format!("heard {:03}", output.revision), &output.revision)?;
        ctx.put("key", &output.key)?;
        if let Some(at) = output.sets {
            ctx.set_timer(&output.number.to_string(), at);
        }
        ctx.put("revision", &output.revision)
    }

    fn on_timer(&self, name: &str, ctx: &mut Context) -> Result<()> {
        let (key, revision) = (ctx.get("key")?.unwrap(), ctx.get("revision")?.unwrap());
        ctx.emit("out", "out", 0, &Followed { key, number: name.parse().unwrap(), due: ctx.time(), revision })
    }
}
