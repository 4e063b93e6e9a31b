//! The stateless half: decodes and judges a source's records, and passes each event along the graph.

use super::{
    BatchOutput, Caution, Engine, Envelope, OpenSpan, Source, SpanInfo, Step, Stream, Target, panics, partition_of,
};
use crate::api::Keyed;
use crate::record::{Event, Origin, Record, Time, Trace};
use crate::record::{Reason, Unfit};
use crate::trust::{self, Verdict};

/// The longest key, in bytes.
const MAX_KEY: usize = 1_024;

/// The largest fact, or state value, in bytes.
pub(super) const MAX_VALUE: usize = 2 << 20;

/// A larger record is not sent along with its fact.
const MAX_CARRIED: usize = 1 << 20;

/// A source record that has been read.
pub(crate) struct Judged<'a> {
    source: usize,
    pub(super) origin: Origin<'a>,
    pub(super) record: &'a Record<'a>,
    pub(super) event: Option<Event<'a>>,
    pub(super) verdict: Result<Verdict, Unfit>,
    /// The verdict is a rejection by trust, of which processors may take note.
    rejected: bool,
}

/// An event on its way along the graph.
pub(super) struct Passing<'a> {
    pub event: &'a Event<'a>,
    pub verdict: Result<&'a Verdict, Reason>,
    pub origin: Origin<'a>,
    pub now: Time,
    pub before_reset: bool,
    pub trace: Option<&'a Trace>,
    /// It was written by a processor, so no topic has its record.
    pub derived: bool,
    /// Its source requires signatures, and let it in only because it looks like a frame.
    pub is_unsigned_frame: bool,
}

impl Engine {
    /// Decodes a source's records, and checks their signatures together.
    pub fn judge<'a>(
        &self,
        source: usize,
        records: impl Iterator<Item = (Origin<'a>, &'a Record<'a>)>,
    ) -> Vec<Judged<'a>> {
        let from = &self.plan.sources[source];
        let read = |(origin, record): (Origin<'a>, &'a Record<'a>)| {
            let (event, verdict) = match Event::decode(record) {
                Ok(event) => match &from.types {
                    Some(types) if !types.iter().any(|ty| ty == event.ty()) => {
                        let detail = format!("source {} does not list the type {:?}", from.stream.name, event.ty());
                        (Some(event), Err(Unfit::new(Reason::UnexpectedType, detail)))
                    }
                    _ => (Some(event), Ok(Verdict::UNVERIFIED)),
                },
                Err(cause) => (None, Err(cause)),
            };
            Judged { source, origin, record, event, verdict, rejected: false }
        };
        let mut judged: Vec<Judged> = records.map(read).collect();
        if from.policy.mode == trust::Mode::None {
            return judged;
        }
        let sound = judged.iter().filter(|one| one.verdict.is_ok());
        let events: Vec<_> = sound.filter_map(|one| Some((one.event.as_ref()?, one.origin))).collect();
        let verdicts = trust::judge(self.plan.keys.as_deref(), &from.policy, &events);
        assert_eq!(verdicts.len(), events.len(), "trust gives each event one verdict");
        for (one, verdict) in judged.iter_mut().filter(|one| one.verdict.is_ok()).zip(verdicts) {
            one.rejected = verdict.is_err();
            one.verdict = verdict;
        }
        judged
    }

    /// Sends a source record on to its targets, or to the dead-letter topic.
    pub fn forward(&self, judged: &Judged, now: Time, out: &mut BatchOutput) {
        let Judged { source, origin, record, event, verdict, rejected } = judged;
        let Source { stream, policy, .. } = &self.plan.sources[*source];
        let parent = event.as_ref().and_then(Trace::of);
        let info = SpanInfo {
            stage: &stream.name,
            origin: Some(*origin),
            event: event.as_ref(),
            key: None,
            parent: parent.as_ref(),
        };
        let (mut span, own) = self.start_span(&info, out);
        out.counts.events += 1;
        match verdict {
            Ok(verdict) if verdict.is_verified() => out.counts.verified += 1,
            Ok(_) => out.counts.unverified += 1,
            Err(cause) => {
                Self::count_dead_letter(cause, &mut span, out);
                self.write_dead_letter(Some(record), *origin, cause, out);
            }
        }
        let Some(event) = event.as_ref().filter(|_| verdict.is_ok() || *rejected) else { return };
        let is_history = || policy.unsigned_before.get(&origin.partition).is_some_and(|began| origin.offset < *began);
        let is_unverified = verdict.as_ref().is_ok_and(|verdict| !verdict.is_verified());
        let passing = Passing {
            event,
            verdict: verdict.as_ref().map_err(|cause| cause.reason),
            origin: *origin,
            now,
            before_reset: self.before_reset(*origin),
            trace: own.as_ref().or(parent.as_ref()),
            derived: false,
            is_unsigned_frame: policy.mode == trust::Mode::Require && is_unverified && !is_history(),
        };
        if !self.pass(stream, &passing, &mut span, out) && verdict.is_ok() {
            out.counts.dropped += 1;
        }
    }

    /// Gives an event to each target of an outlet. False if none had a use for it.
    pub(super) fn pass(
        &self,
        stream: &Stream,
        passing: &Passing,
        span: &mut Option<Box<dyn OpenSpan>>,
        out: &mut BatchOutput,
    ) -> bool {
        let record = passing.event.record();
        let mut used = false;
        for target in &stream.targets {
            let outcome = match target {
                Target::Sink(_) if passing.verdict.is_err() => Ok(false),
                Target::Sink(topic) => self.pass_on(topic, record, passing.now, out).map(|()| true),
                Target::Router(index) if passing.is_unsigned_frame && !self.plan.routers[*index].frames => Ok(false),
                Target::Router(index) => {
                    let Step { name, logic, ports, .. } = &self.plan.routers[*index];
                    let port = panics::catch(name, || logic.route(passing.event).and_then(|port| ports.get(port)));
                    port.map(|port| port.is_some_and(|port| self.pass(port, passing, span, out)))
                }
                Target::Processor(index) if passing.is_unsigned_frame && !self.plan.processors[*index].frames => {
                    *out.counts.cautions.entry(Caution::FramesWithheld(*index)).or_default() += 1;
                    Ok(false)
                }
                Target::Processor(index) => {
                    let Step { name, logic, .. } = &self.plan.processors[*index];
                    let keyed = panics::catch(name, || match passing.verdict {
                        Ok(verdict) => logic.select(passing.event, verdict),
                        Err(reason) => Ok(logic.rejected(passing.event, reason)),
                    });
                    keyed.flatten().and_then(|keyed| match keyed {
                        Some(keyed) => self.rekey(*index, &stream.name, &keyed, passing, out).map(|()| true),
                        None => Ok(false),
                    })
                }
            };
            used |= outcome.unwrap_or_else(|cause| {
                // A rejected event has its dead letter already.
                if passing.verdict.is_ok() {
                    Self::count_dead_letter(&cause, span, out);
                    self.write_dead_letter(Some(record), passing.origin, &cause, out);
                }
                true
            });
        }
        used
    }

    fn rekey(
        &self,
        processor: usize,
        input: &str,
        keyed: &Keyed<Vec<u8>>,
        passing: &Passing,
        out: &mut BatchOutput,
    ) -> Result<(), Unfit> {
        let Keyed { key, fact, idempotent, with_record } = keyed;
        if key.is_empty() {
            return Err(Unfit::malformed("its key is empty"));
        }
        for (what, size, max) in [("key", key.len(), MAX_KEY), ("fact", fact.len(), MAX_VALUE)] {
            if size > max {
                return Err(Unfit::new(Reason::TooLarge, format!("its {what} has {size} bytes; the limit is {max}")));
            }
        }
        let verdict = passing.verdict.cloned().unwrap_or(Verdict::UNVERIFIED);
        if *idempotent && !out.is_news(processor, key, fact, verdict.is_verified()) {
            return Ok(());
        }
        let record = passing.event.record();
        let carried = (*with_record || passing.derived) && record.size() <= MAX_CARRIED;
        let envelope = Envelope {
            key,
            fact,
            input,
            verdict,
            time: passing.event.time(),
            origin: passing.origin,
            before_reset: passing.before_reset,
            trace: passing.trace.cloned(),
            record: carried.then(|| record.to_static().into()),
        };
        out.send(processor, partition_of(key, self.plan.partitions), &envelope);
        Ok(())
    }
}
