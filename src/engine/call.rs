//! The stateful half: runs a processor for one fact, timer or start, and publishes what it did.

use sha2::{Digest, Sha256};

use super::ingest::{MAX_VALUE, Passing};
use super::{
    BatchOutput, DeferredDeadLetter, Engine, Envelope, OpenSpan, Plan, SpanInfo, Step, Stream, Target, panics,
};
use crate::api::{Cause, Context, Effects, Emitted, Query, Result};
use crate::record::{Event, Origin, Period, Record, Time, Trace};
use crate::record::{Reason, Unfit};
use crate::state::{self, KeyState, Note, ReadRequest};
use crate::trust::Verdict;

/// More than the headers of an output take, but for its source and type.
const OUTPUT_HEADERS: usize = 1_600;

/// How long after its step was undone a timer fires again.
const TIMER_RETRY: Period = Period::seconds(60);

/// One call of a processor.
#[derive(Debug)]
pub(crate) enum Call<'a> {
    /// A fact, and where on the processor's input topic it was read.
    Fact(Envelope<'a>, Origin<'a>),
    Timer {
        key: &'a str,
        name: &'a str,
        at: Time,
    },
    Start {
        key: &'a str,
    },
}

impl Call<'_> {
    pub fn key(&self) -> &str {
        match self {
            Self::Fact(Envelope { key, .. }, _) | Self::Timer { key, .. } | Self::Start { key } => key,
        }
    }

    fn time(&self, now: Time) -> Time {
        match self {
            Self::Fact(envelope, _) => envelope.time.unwrap_or(now),
            Self::Timer { at, .. } => *at,
            Self::Start { .. } => now,
        }
    }

    fn cause(&self, now: Time, generation: u32) -> Cause<'_> {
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
        }
    }

    /// What stands in for the step's effects when they cannot be had. A timer has no record that could be sent
    /// again, so it stays set.
    fn undone(&self, mut cause: Unfit, now: Time) -> Effects {
        let mut effects = Effects::default();
        if let Self::Timer { name, .. } = self {
            cause.detail = format!("timer {name:?} is tried again in {TIMER_RETRY}: {}", cause.detail);
            effects.timers.push(((*name).to_owned(), Some(now + TIMER_RETRY)));
        }
        if cause.reason == Reason::Panic {
            effects.notes.push(Note { kind: "panic", detail: cause.detail.clone(), warn: true });
        }
        Effects { dead_letter: Some(cause), ..effects }
    }

    fn envelope(&self) -> Option<&Envelope<'_>> {
        match self {
            Self::Fact(envelope, _) => Some(envelope),
            Self::Timer { .. } | Self::Start { .. } => None,
        }
    }
}

/// Why a step did not finish.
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
    query: &Query,
    now: Time,
    generation: u32,
    state: &KeyState,
) -> Result<Option<serde_json::Value>, Halt> {
    let Step { name, logic, .. } = &plan.processors[processor];
    let call = Call::Start { key };
    let mut ctx = Context::new(call.cause(now, generation), logic.format(), state, true);
    let result = panics::catch(name, || logic.view(query, &mut ctx));
    ctx.finish().map_err(Halt::Missing)?;
    result.map_err(|panic| Halt::Failed(panic.detail))?.map_err(|error| Halt::Failed(error.to_string()))
}

impl Engine {
    /// Runs a step against its key's state, which it leaves as it is. A rehearsal only finds what is missing.
    pub(super) fn attempt(
        &self,
        processor: usize,
        call: &Call,
        now: Time,
        state: &KeyState,
        rehearsal: bool,
    ) -> Result<Effects, Halt> {
        if state::is_reserved(call.key()) {
            return Ok(
                call.undone(Unfit::malformed("its key begins with U+FFFF and tidemark:, which is reserved"), now)
            );
        }
        let Step { name, logic, .. } = &self.plan.processors[processor];
        let mut ctx = Context::new(call.cause(now, self.resets.generation), logic.format(), state, rehearsal);
        let result = panics::catch(name, || match call {
            Call::Fact(envelope, _) => logic.process(envelope.fact, &mut ctx),
            Call::Timer { name, .. } => logic.on_timer(name, &mut ctx),
            Call::Start { .. } => logic.on_start(&mut ctx),
        });
        // Missing state comes first, since the processor may have unwrapped that error.
        let effects = ctx.finish().map_err(Halt::Missing)?;
        match result {
            Ok(result) => result.map(|()| effects).map_err(|error| Halt::Failed(error.to_string())),
            Err(panic) => Ok(call.undone(panic, now)),
        }
    }

    /// Writes a step's events, dead letter and notes, and leaves its changes of state in `effects`.
    ///
    /// A step with an output that its topic would refuse is undone whole and becomes a dead letter, so no
    /// state ever claims that something was written when it was not.
    pub(super) fn publish(
        &self,
        processor: usize,
        call: &Call,
        now: Time,
        effects: &mut Effects,
        out: &mut BatchOutput,
    ) -> Result<(), String> {
        let node = &self.plan.processors[processor];
        let (key, envelope) = (call.key(), call.envelope());
        let parent = envelope.and_then(|envelope| envelope.trace.as_ref());
        let read_at = if let Call::Fact(_, origin) = call { Some(*origin) } else { None };
        let idle = read_at.is_none() && effects.events.is_empty() && effects.notes.is_empty();
        let info = SpanInfo { stage: &node.name, origin: read_at, event: None, key: Some(key), parent };
        let (mut span, own) = if idle { (None, None) } else { self.start_span(&info, out) };
        let trace = own.as_ref().or(parent);
        let here = read_at.unwrap_or(Origin { topic: &self.input_topics[processor], partition: -1, offset: -1 });
        out.counts.events += u64::from(read_at.is_some());
        out.counts.timers += u64::from(matches!(call, Call::Timer { .. }));

        if let Err(cause) = self.check_sizes(processor, key, effects)? {
            *effects = call.undone(cause, now);
        }
        if let Some(cause) = effects.dead_letter.take() {
            Self::count_dead_letter(&cause, &mut span, out);
            match envelope {
                Some(Envelope { record: None, origin, .. }) => {
                    let Origin { topic, partition, offset } = *origin;
                    out.deferred.push(DeferredDeadLetter { topic: topic.to_owned(), partition, offset, cause });
                }
                Some(Envelope { record, origin, .. }) => {
                    self.write_dead_letter(record.as_deref(), *origin, &cause, out)
                }
                None => self.write_dead_letter(
                    Some(&Record { key: Some(key.as_bytes().into()), ..Record::default() }),
                    here,
                    &cause,
                    out,
                ),
            }
        }
        for emitted in effects.events.drain(..) {
            let port = self.port(processor, emitted.port)?;
            let stamp = Stamp::new(key, call.time(now), &emitted);
            let record = self.output(processor, key, &stamp, &emitted, trace);
            let passing = |event| Passing {
                event,
                verdict: Ok(&emitted.verdict),
                origin: here,
                now,
                before_reset: envelope.is_some_and(|envelope| envelope.before_reset),
                trace,
                derived: true,
                is_unsigned_frame: false,
            };
            match port.targets.as_slice() {
                [] => {}
                [Target::Sink(topic)] => {
                    out.counts.outputs += 1;
                    out.write(topic, &record);
                }
                _ => match Event::decode(&record) {
                    Ok(event) => _ = self.pass(port, &passing(&event), &mut span, out),
                    Err(cause) => return Err(format!("its output on {} is no event: {cause}", port.name)),
                },
            }
        }
        Self::take_notes(key, trace, effects, &mut span, out);
        Ok(())
    }

    fn take_notes(
        key: &str,
        trace: Option<&Trace>,
        effects: &mut Effects,
        span: &mut Option<Box<dyn OpenSpan>>,
        out: &mut BatchOutput,
    ) {
        for note in effects.notes.drain(..) {
            *out.counts.notes.entry(note.kind).or_default() += 1;
            if let Some(span) = span {
                span.note(note.kind, &note.detail);
            }
            if note.warn {
                out.counts.warnings.push((key.to_owned(), note, trace.cloned()));
            }
        }
    }

    fn port(&self, processor: usize, name: &str) -> Result<&Stream, String> {
        let node = &self.plan.processors[processor];
        let index = node.logic.ports().iter().position(|port| *port == name);
        index.and_then(|index| node.ports.get(index)).ok_or_else(|| format!("it has no port {name:?}"))
    }

    fn check_sizes(&self, processor: usize, key: &str, effects: &Effects) -> Result<Result<(), Unfit>, String> {
        let sizes =
            effects.writes.iter().map(|(name, value)| name.len() + value.as_ref().map_or(0, |value| value.len()));
        let sizes = sizes.chain(effects.timers.iter().map(|(name, _)| name.len()));
        if let Some(size) = sizes.max().filter(|size| *size > MAX_VALUE) {
            let detail = format!("it would store a value of {size} bytes; the limit is {MAX_VALUE}");
            return Ok(Err(Unfit::new(Reason::TooLarge, detail)));
        }
        for emitted in &effects.events {
            let size =
                OUTPUT_HEADERS + self.sources[processor].len() + emitted.ty.len() + key.len() + emitted.data.len();
            if let Err(cause) = self.fits_beyond(self.port(processor, emitted.port)?, size) {
                return Ok(Err(cause));
            }
        }
        Ok(Ok(()))
    }

    /// Checks an output's size against every sink that it might reach as it is.
    fn fits_beyond(&self, stream: &Stream, size: usize) -> Result<(), Unfit> {
        stream.targets.iter().try_for_each(|target| match target {
            Target::Sink(topic) => self.rules(topic).check_size(topic, size),
            Target::Router(index) => {
                self.plan.routers[*index].ports.iter().try_for_each(|port| self.fits_beyond(port, size))
            }
            Target::Processor(_) => Ok(()),
        })
    }

    fn output<'a>(
        &'a self,
        processor: usize,
        key: &'a str,
        stamp: &'a Stamp,
        emitted: &'a Emitted,
        trace: Option<&Trace>,
    ) -> Record<'a> {
        let header = |name: &'static str, value: &'a [u8]| (name.as_bytes().into(), Some(value.into()));
        let headers = vec![
            header("ce_specversion", b"1.0"),
            header("ce_id", &stamp.id),
            header("ce_source", self.sources[processor].as_bytes()),
            header("ce_type", emitted.ty.as_bytes()),
            header("ce_time", stamp.time.as_bytes()),
            header("content-type", b"application/json"),
        ];
        let (key, value) = (Some(key.as_bytes().into()), Some(emitted.data.as_slice().into()));
        let mut record = Record { key, value, headers, timestamp: None };
        if let Some(trace) = trace {
            trace.write(&mut record);
        }
        record
    }
}

/// An output's `id` and `time`.
struct Stamp {
    id: [u8; 32],
    time: String,
}

impl Stamp {
    fn new(key: &str, time: Time, Emitted { ty, serial, data, .. }: &Emitted) -> Self {
        let numbers = [*serial, time.millis() as u64, key.len() as u64, ty.len() as u64].map(u64::to_le_bytes);
        let hash = Sha256::new().chain_update(numbers.as_flattened()).chain_update(key).chain_update(ty);
        let mut id = [0; 32];
        hex::encode_to_slice(&hash.chain_update(data).finalize()[..16], &mut id).expect("16 bytes are 32 digits");
        Self { id, time: time.to_string() }
    }
}
