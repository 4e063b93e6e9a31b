//! Calls a processor for one fact, timer, start or look-up.

use super::{Engine, Envelope, Look, Plan, Stage, Step, panics};
use crate::api::{Cause, Context, Effects, Result};
use crate::record::{Origin, Period, Reason, Time, Unfit};
use crate::state::{self, EventTimer, KeyState, Note, ReadRequest};
use crate::trust::Verdict;

/// How long after its call was undone a timer fires again.
const TIMER_RETRY: Period = Period::seconds(60);

/// One call of a processor.
#[derive(Debug)]
#[expect(clippy::large_enum_variant, reason = "nearly every call is a fact")]
pub(crate) enum Call<'a> {
    /// A fact, and where on the processor's input topic it was read.
    Fact(Envelope<'a>, Origin<'a>),
    Timer {
        key: &'a str,
        name: &'a str,
        at: Time,
    },
    EventTimer(&'a EventTimer),
    Start {
        key: &'a str,
    },
}

impl Call<'_> {
    pub fn key(&self) -> &str {
        match self {
            Self::Fact(Envelope { key, .. }, _) | Self::Timer { key, .. } | Self::Start { key } => key,
            Self::EventTimer(timer) => &timer.key,
        }
    }

    pub(super) fn time(&self, now: Time) -> Time {
        match self {
            Self::Fact(envelope, _) => envelope.time.unwrap_or(now),
            Self::Timer { at, .. } | Self::EventTimer(EventTimer { at, .. }) => *at,
            Self::Start { .. } => now,
        }
    }

    fn cause(&self, now: Time, step_time: Option<Time>, generation: u32) -> Cause<'_> {
        static NO_EVENT: Verdict = Verdict::UNVERIFIED;
        let envelope = self.envelope();
        Cause {
            key: self.key(),
            now,
            time: self.time(now),
            verdict: envelope.map_or(&NO_EVENT, |envelope| &envelope.verdict),
            input: envelope.map_or("", |envelope| envelope.input),
            before_reset: envelope.is_some_and(|envelope| envelope.before_reset),
            generation,
            stream_time: envelope.and_then(|envelope| envelope.stream_time),
            step_time,
            origin: envelope.map(|envelope| envelope.origin),
            trace: envelope.and_then(|envelope| envelope.trace.as_ref()),
        }
    }

    /// What stands in for the call's effects when they cannot be had. A timer has no record that could be sent
    /// again, so it stays set. An event timer does not, since it would hold back every later step.
    pub(super) fn undone(&self, mut cause: Unfit, now: Time) -> Effects {
        let mut effects = Effects::default();
        if let Self::Timer { name, .. } = self {
            cause.detail = format!("timer {name:?} is tried again in {TIMER_RETRY}: {}", cause.detail);
            effects.timers.push(((*name).to_owned(), Some(now + TIMER_RETRY)));
        }
        if let Self::EventTimer(EventTimer { name, at, .. }) = self {
            cause.detail = format!("event timer {name:?} for {at}: {}", cause.detail);
        }
        if cause.reason == Reason::Panic {
            effects.notes.push(Note { kind: "panic", detail: cause.detail.clone(), warn: true });
        }
        Effects { dead_letter: Some(cause), ..effects }
    }

    pub(super) fn envelope(&self) -> Option<&Envelope<'_>> {
        match self {
            Self::Fact(envelope, _) => Some(envelope),
            Self::Timer { .. } | Self::EventTimer(_) | Self::Start { .. } => None,
        }
    }
}

/// Why a call did not finish.
#[derive(Debug)]
pub(crate) enum Halt {
    /// Fetch this, and run it again.
    Missing(ReadRequest),
    Failed(String),
}

/// A processor's description of a key.
pub(crate) fn view(
    plan: &Plan,
    processor: usize,
    key: &str,
    look: Look,
    now: Time,
    generation: u32,
    state: &KeyState,
) -> Result<Option<serde_json::Value>, Halt> {
    let Step { name, logic, .. } = &plan.processors[processor];
    let call = Call::Start { key };
    let mut ctx = Context::new(call.cause(now, None, generation), logic.format(), state, true);
    let result = panics::catch(name, || logic.view(look, &mut ctx));
    ctx.finish().map_err(Halt::Missing)?;
    result.map_err(|panic| Halt::Failed(panic.detail))?.map_err(|error| Halt::Failed(error.to_string()))
}

impl Engine {
    /// Runs a call against its key's state, which it leaves as it is. A rehearsal only finds what is missing.
    pub(super) fn attempt(
        &self,
        processor: usize,
        call: &Call,
        (now, step_time): (Time, Option<Time>),
        state: &KeyState,
        rehearsal: bool,
    ) -> Result<Effects, Halt> {
        if state::is_reserved(call.key()) {
            return Ok(
                call.undone(Unfit::malformed("its key begins with U+FFFF and tidemark:, which is reserved"), now)
            );
        }
        let Step { name, logic, .. } = &self.plan.processors[processor];
        let mut cause = call.cause(now, step_time, self.generation(Stage::Processor(processor)));
        cause.origin.take_if(|origin| self.plan.source_of(origin.topic).is_none());
        let mut ctx = Context::new(cause, logic.format(), state, rehearsal);
        let result = panics::catch(name, || match call {
            Call::Fact(envelope, _) => logic.process(envelope.fact, &mut ctx),
            Call::Timer { name, .. } => logic.on_timer(name, &mut ctx),
            Call::EventTimer(timer) => logic.on_event_timer(&timer.name, &mut ctx),
            Call::Start { .. } => logic.on_start(&mut ctx),
        });
        // Missing state comes first, since the processor may have unwrapped that error.
        let effects = ctx.finish().map_err(Halt::Missing)?;
        match result {
            Ok(result) => result.map(|()| effects).map_err(|error| Halt::Failed(error.to_string())),
            Err(panic) => Ok(call.undone(panic, now)),
        }
    }
}
