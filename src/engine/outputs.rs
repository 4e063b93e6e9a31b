//! Puts what a call of a processor has emitted into the batch.

use std::borrow::Cow;
use std::cell::Cell;
use std::sync::Arc;

use sha2::{Digest, Sha256};

use super::forward::{Failures, MAX_VALUE, Passing};
use super::{BatchOutput, Call, Engine, Envelope, OpenSpan, SpanInfo, Stream, Target};
use crate::api::{Effects, Emitted, MAX_MADE, Payload, Undo};
use crate::record::{Contents, Event, Origin, Reason, Record, Time, Trace, Unfit};

/// More than the headers of an event take, but for its source and type.
const EVENT_HEADERS: usize = 1_600;

/// More than the headers of a trace take.
const TRACE_HEADERS: usize = 640;

/// The call that outputs come from.
#[derive(Clone, Copy)]
struct Emitter<'a> {
    processor: usize,
    call: &'a Call<'a>,
    now: Time,
    here: Origin<'a>,
    trace: Option<&'a Trace>,
}

impl Engine {
    /// Writes a call's events, dead letter and notes, and leaves its changes of state in `effects`.
    ///
    /// A call with an output that its topic would refuse is undone whole and becomes a dead letter, so no
    /// state ever claims that something was written when it was not.
    pub(super) fn write_effects(
        &self,
        processor: usize,
        call: &Call,
        now: Time,
        effects: &mut Effects,
        out: &mut BatchOutput,
    ) -> Result<(), String> {
        let node = &self.plan.processors[processor];
        let (key, envelope) = (call.key(), call.envelope());
        let continued = effects.trace.take();
        let parent = continued.as_ref().or(envelope.and_then(|envelope| envelope.trace.as_ref()));
        let read_at = if let Call::Fact(_, origin) = call { Some(*origin) } else { None };
        let idle = read_at.is_none() && effects.outputs.is_empty() && effects.notes.is_empty();
        let info = SpanInfo { stage: &node.name, origin: read_at, record: None, event: None, key: Some(key), parent };
        let (mut span, own) = if idle { (None, None) } else { self.start_span(&info, out) };
        let trace = own.as_ref().or(parent);
        let here = read_at.unwrap_or(Origin { topic: &self.input_topics[processor], partition: -1, offset: -1 });
        out.counts.events += u64::from(read_at.is_some());
        out.counts.timers += u64::from(matches!(call, Call::Timer { .. } | Call::EventTimer(_)));

        let emitter = Emitter { processor, call, now, here, trace };
        if let Err(cause) = self.check(&emitter, effects)? {
            *effects = call.undone(cause, now);
        }
        if let Some(cause) = effects.dead_letter.take() {
            Self::count_dead_letter(&cause, &mut span, out);
            match envelope {
                Some(Envelope { record: None, origin, .. }) => out.defer(*origin, cause),
                Some(Envelope { record: Some(record), origin, .. }) => {
                    self.write_dead_letter(Some(&record.0), *origin, &cause, out)
                }
                None => self.write_dead_letter(
                    Some(&Record { key: Some(key.as_bytes().into()), ..Record::default() }),
                    here,
                    &cause,
                    out,
                ),
            }
        }
        for (row, cause) in effects.refused_rows.drain(..) {
            Self::count_dead_letter(&cause, &mut span, out);
            self.write_dead_letter(Some(&row.record), here, &cause, out);
        }
        self.write_outputs(&emitter, effects.outputs.iter(), None, &mut span, out)?;
        Self::take_notes(key, trace, effects, &mut span, out);
        Ok(())
    }

    fn write_outputs<'e>(
        &self,
        &Emitter { processor, call, now, here, trace }: &Emitter,
        outputs: impl Iterator<Item = &'e Emitted>,
        failures: Option<&Failures>,
        span: &mut Option<Box<dyn OpenSpan>>,
        out: &mut BatchOutput,
    ) -> Result<(), String> {
        let (key, allowance) = (call.key(), &Cell::new(MAX_MADE));
        let stream_time = call.envelope().and_then(|envelope| envelope.stream_time);
        let stream_time = stream_time.filter(|_| !self.plan.processors[processor].times_its_results());
        for Emitted { port, payload, verdict } in outputs {
            let (port, stamp) = (self.port(processor, port)?, Stamp::of(key, call.time(now), payload));
            let record = &*self.output(processor, key, &stamp, payload, trace);
            match port.targets.as_slice() {
                [] => {}
                // It has been checked, and has no timestamp to be replaced.
                [Target::Sink(topic)]
                    if record.timestamp.is_none()
                        && !self.plan.sink_formats.contains_key(topic)
                        && !self.signs(topic) =>
                {
                    out.counts.outputs += 1;
                    out.write(topic, record);
                }
                targets => {
                    let is_read = targets.iter().any(|target| match target {
                        Target::Sink(topic) => self.plan.sink_formats.contains_key(topic),
                        _ => true,
                    });
                    let event = is_read.then(|| event_of(payload, record)).flatten();
                    let passing = Passing {
                        record,
                        event: event.as_ref(),
                        contents: &contents_of(payload),
                        verdict: Ok(verdict),
                        original: record,
                        origin: here,
                        is_on_a_topic: false,
                        is_own: matches!(payload, Payload::Event { .. }),
                        now,
                        before_reset: call.envelope().is_some_and(|envelope| envelope.before_reset),
                        earlier: call.envelope().map(|envelope| envelope.origin),
                        trace,
                        is_unsigned_frame: false,
                        allowance,
                        failures,
                        stream_time,
                        future: None,
                    };
                    self.forward(port, &passing, span, out);
                }
            }
        }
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
        let unknown = || format!("it has no port {name:?}; PORTS has {:?}", node.logic.ports());
        index.and_then(|index| node.ports.get(index)).ok_or_else(unknown)
    }

    fn check(&self, emitter: &Emitter, effects: &Effects) -> Result<Result<(), Unfit>, String> {
        let (Emitter { processor, now, .. }, key) = (*emitter, emitter.call.key());
        let baggage = emitter.trace.map_or(0, Trace::baggage_size);
        let sizes =
            effects.writes.iter().map(|(name, value)| name.len() + value.as_ref().map_or(0, |value| value.len()));
        let timers = effects.timers.iter().map(|(name, _)| name.len());
        let sizes = sizes.chain(timers).chain(effects.event_timers.iter().map(|(name, ..)| name.len()));
        if let Some(size) = sizes.max().filter(|size| *size > MAX_VALUE) {
            let detail = format!("it would store a value of {size} bytes; the limit is {MAX_VALUE}");
            return Ok(Err(Unfit::new(Reason::TooLarge, detail)));
        }
        for Emitted { port, payload, .. } in &effects.outputs {
            let check = |topic: &Arc<str>| match payload {
                Payload::Row(_) if effects.undo == Undo::Never => Ok(()),
                Payload::Event { ty, data, .. } if !self.plan.sink_formats.contains_key(topic) => {
                    let size = EVENT_HEADERS + self.sources[processor].len() + ty.len() + key.len() + data.len();
                    self.rules(topic).check_size(topic, size + baggage + self.signature_size(topic))
                }
                _ => {
                    let (stamp, rules) = (Stamp::of(key, emitter.call.time(now), payload), self.rules(topic));
                    let record = &*self.output(processor, key, &stamp, payload, None);
                    let event = event_of(payload, record);
                    let written = self.as_written(topic, record, &contents_of(payload), event.as_ref(), now)?;
                    rules
                        .check_size(topic, written.size() + 2 * TRACE_HEADERS + baggage + self.signature_size(topic))?;
                    rules.check(topic, &written, now)
                }
            };
            if let Err(cause) = self.check_sinks(self.port(processor, port)?, &check) {
                return Ok(Err(cause));
            }
        }
        // The state relies on a needed port's records being seen, so what a transform makes of them is tried out.
        let needed = &self.plan.processors[processor].profile.needed_ports;
        let tried = effects.outputs.iter().filter(|output| {
            (effects.undo == Undo::IfAnyStepFails || needed.iter().any(|(port, _)| *port == output.port))
                && self.port(processor, output.port).is_ok_and(|port| self.plan.feeds_a_transform(port))
        });
        let failures = Failures::default();
        if tried.clone().next().is_some() {
            self.write_outputs(emitter, tried, Some(&failures), &mut None, &mut BatchOutput::default())?;
        }
        Ok(failures.into_result())
    }

    /// Checks each sink that a record of a stream might reach as it is.
    fn check_sinks(&self, stream: &Stream, check: &dyn Fn(&Arc<str>) -> Result<(), Unfit>) -> Result<(), Unfit> {
        stream.targets.iter().try_for_each(|target| match target {
            Target::Sink(topic) => check(topic),
            _ => self
                .plan
                .router(target)
                .iter()
                .flat_map(|router| &router.ports)
                .try_for_each(|port| self.check_sinks(port, check)),
        })
    }

    fn output<'a>(
        &'a self,
        processor: usize,
        key: &'a str,
        stamp: &'a Stamp,
        payload: &'a Payload,
        trace: Option<&Trace>,
    ) -> Cow<'a, Record<'a>> {
        let (ty, data) = match payload {
            Payload::Event { ty, data, .. } => (*ty, data.as_slice()),
            Payload::Row(row) => {
                let mut record: Cow<Record> = Cow::Borrowed(&row.record);
                trace.into_iter().for_each(|trace| trace.write_on(record.to_mut(), &row.contents));
                return record;
            }
        };
        let header = |name: &'static str, value: &'a [u8]| (name.as_bytes().into(), Some(value.into()));
        let headers = vec![
            header("ce_specversion", b"1.0"),
            header("ce_id", &stamp.id),
            header("ce_source", self.sources[processor].as_bytes()),
            header("ce_type", ty.as_bytes()),
            header("ce_time", stamp.time.as_bytes()),
            header("content-type", b"application/json"),
        ];
        let mut record =
            Record { key: Some(key.as_bytes().into()), value: Some(data.into()), headers, timestamp: None };
        trace.into_iter().for_each(|trace| trace.write(&mut record));
        Cow::Owned(record)
    }
}

fn event_of<'r>(payload: &Payload, record: &'r Record) -> Option<Event<'r>> {
    let is_event = if let Payload::Row(row) = payload { row.is_event } else { true };
    is_event.then(|| Event::decode(record).ok()).flatten()
}

fn contents_of(payload: &Payload) -> Cow<'_, Contents> {
    if let Payload::Row(row) = payload { Cow::Borrowed(&row.contents) } else { Cow::default() }
}

/// An event's `id` and `time`.
#[derive(Default)]
struct Stamp {
    id: [u8; 32],
    time: String,
}

impl Stamp {
    fn of(key: &str, time: Time, payload: &Payload) -> Self {
        let Payload::Event { ty, serial, data } = payload else { return Self::default() };
        let numbers = [*serial, time.millis() as u64, key.len() as u64, ty.len() as u64].map(u64::to_le_bytes);
        let hash = Sha256::new().chain_update(numbers.as_flattened()).chain_update(key).chain_update(ty);
        let mut id = [0; 32];
        hex::encode_to_slice(&hash.chain_update(data).finalize()[..16], &mut id).expect("16 bytes are 32 digits");
        Self { id, time: time.to_string() }
    }
}
