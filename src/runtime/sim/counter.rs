//! The simulated job: a processor in whose output any lost, repeated or misread state shows.

use std::cell::Cell;

use serde::{Deserialize, Serialize};

use crate::{Context, Event, Keyed, Period, Processor, Result, Setup, Time, Unfit, Verdict};

pub const TOPOLOGY: &str = "
application: sim
partitions: 2
dead_letter: dead
sources: {in: {topic: in}}
processors: {count: {type: counter, inputs: [in]}}
sinks: {out: {topic: out, inputs: [count.out]}}
";

/// A key keeps a field for each of its last two events, so older ones leave tombstones.
const KEPT: u64 = 2;

thread_local! {
    /// Makes the next step panic.
    pub static PANIC: Cell<bool> = const { Cell::new(false) };
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Input {
    pub key: String,
    pub number: u64,
    /// Sets a timer for this many seconds after the event's time.
    pub timer: Option<u32>,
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
}

pub struct Counter;

impl Counter {
    fn step(number: u64, due: Option<Time>, ctx: &mut Context) -> Result<()> {
        if PANIC.take() {
            std::panic::resume_unwind(Box::new("a simulated panic"));
        }
        let revision = ctx.get::<u64>("revision")?.unwrap_or_default() + 1;
        let previous = ctx.get(&(revision - 1).to_string())?;
        ctx.put("revision", &revision)?;
        ctx.put(&revision.to_string(), &number)?;
        if revision > KEPT {
            ctx.delete(&(revision - KEPT).to_string());
        }
        ctx.emit("out", "out", revision, &Output { key: ctx.key().to_owned(), revision, number, previous, due })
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
        if let Some(seconds) = input.timer {
            ctx.set_timer(&input.number.to_string(), ctx.time() + Period::seconds(seconds));
        }
        Self::step(input.number, None, ctx)
    }

    fn on_timer(&self, name: &str, ctx: &mut Context) -> Result<()> {
        Self::step(name.parse().unwrap(), Some(ctx.time()), ctx)
    }
}
