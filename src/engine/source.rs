//! The start of a record's way: decodes a source's records, and gives each its verdict.

use std::cell::Cell;

use super::forward::{MAX_MADE, Passing};
use super::{BatchOutput, Engine, Source, SpanInfo};
use crate::record::{Event, Origin, Reason, Record, Time, Trace, Unfit};
use crate::trust::{self, Verdict};

/// A source's record, with what its format and its signature say of it.
pub(crate) struct Decoded<'a> {
    source: usize,
    origin: Origin<'a>,
    pub(super) record: &'a Record<'a>,
    pub(super) event: Option<Event<'a>>,
    verdict: Result<Verdict, Unfit>,
    /// The verdict is a rejection by trust, of which processors may take note.
    rejected: bool,
}

impl Engine {
    /// Decodes a source's records, and checks their signatures together.
    pub fn decode<'a>(
        &self,
        source: usize,
        records: impl Iterator<Item = (Origin<'a>, &'a Record<'a>)>,
    ) -> Vec<Decoded<'a>> {
        let from = &self.plan.sources[source];
        let is_listed = |event: &Event| from.types.as_ref().is_none_or(|types| types.iter().any(|ty| ty == event.ty()));
        let read = |(origin, record): (Origin<'a>, &'a Record<'a>)| {
            let (event, verdict) = match from.format.decode(record) {
                Ok(Some(event)) if !is_listed(&event) => {
                    let detail = format!("source {} does not list the type {:?}", from.stream.name, event.ty());
                    (Some(event), Err(Unfit::new(Reason::UnexpectedType, detail)))
                }
                Ok(event) => (event, Ok(Verdict::UNVERIFIED)),
                Err(cause) => (None, Err(cause)),
            };
            Decoded { source, origin, record, event, verdict, rejected: false }
        };
        let mut decoded: Vec<Decoded> = records.map(read).collect();
        if from.policy.mode == trust::Mode::None {
            return decoded;
        }
        let sound = decoded.iter().filter(|one| one.verdict.is_ok());
        let events: Vec<_> = sound.filter_map(|one| Some((one.event.as_ref()?, one.origin))).collect();
        let verdicts = trust::judge(self.plan.keys.as_deref(), &from.policy, &events);
        assert_eq!(verdicts.len(), events.len(), "trust gives each event one verdict");
        for (one, verdict) in decoded.iter_mut().filter(|one| one.verdict.is_ok()).zip(verdicts) {
            one.rejected = verdict.is_err();
            one.verdict = verdict;
        }
        decoded
    }

    /// How many outputs, facts and dead letters a source's record comes to. Nothing is written.
    pub fn reach(&self, source: usize, origin: Origin, record: &Record, now: Time) -> usize {
        let mut out = BatchOutput::default();
        self.decode(source, [(origin, record)].into_iter()).iter().for_each(|one| self.ingest(one, now, &mut out));
        out.written.iter().len() + out.repartitions.iter().map(|repartition| repartition.facts).sum::<usize>()
    }

    /// Sends a source's record on to its targets, or to the dead-letter topic.
    pub fn ingest(&self, decoded: &Decoded, now: Time, out: &mut BatchOutput) {
        let Decoded { source, origin, record, event, verdict, rejected } = decoded;
        let (Source { stream, policy, .. }, event) = (&self.plan.sources[*source], event.as_ref());
        let sound = (event.is_some() || verdict.is_ok()).then_some(*record);
        let trace = sound.and_then(|record| Trace::of(record, event));
        let parent = trace.as_ref();
        let info = SpanInfo { stage: &stream.name, origin: Some(*origin), record: sound, event, key: None, parent };
        let (mut span, own) = self.start_span(&info, out);
        out.counts.events += 1;
        match verdict {
            Ok(verdict) if verdict.is_verified() => out.counts.verified += 1,
            Ok(_) => out.counts.unverified += 1,
            Err(cause) => {
                Self::count_dead_letter(cause, &mut span, out);
                self.write_dead_letter(Some(record), *origin, cause, out);
                if !rejected {
                    return;
                }
            }
        }
        let is_unverified = verdict.as_ref().is_ok_and(|verdict| !verdict.is_verified());
        let passing = Passing {
            record,
            event,
            verdict: verdict.as_ref().map_err(|cause| cause.reason),
            original: record,
            origin: *origin,
            is_on_a_topic: true,
            now,
            before_reset: self.before_reset(*origin),
            trace: own.as_ref().or(parent),
            policy: Some(policy),
            is_unsigned_frame: policy.mode == trust::Mode::Require && is_unverified && !policy.is_history(origin),
            allowance: &Cell::new(MAX_MADE),
            failures: None,
        };
        if !self.forward(stream, &passing, &mut span, out) && verdict.is_ok() {
            out.counts.dropped += 1;
        }
    }
}
