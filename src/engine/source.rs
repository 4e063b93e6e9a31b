//! The start of a record's way: decodes a source's records, and gives each its verdict.

use std::borrow::Cow;
use std::cell::Cell;

use super::forward::Passing;
use super::{BatchOutput, Engine, Source, SpanInfo, Stage, StreamTime, Target, panics};
use crate::api::{Incoming, MAX_MADE};
use crate::record::schema::Writers;
use crate::record::{Contents, Event, Origin, Reason, Record, Time, Trace, Unfit, check_limits};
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

impl Source {
    /// Checks a record against the limits, and gives its event if it must have one.
    pub fn event<'a>(&self, record: &'a Record<'a>) -> Result<Option<Event<'a>>, Unfit> {
        if !self.formats.has_events() {
            return check_limits(record).map(|()| None);
        }
        match Event::decode(record) {
            Err(_) if self.stream.shape.is_table && record.value.is_none() => match self.policy.mode {
                trust::Mode::Require => {
                    Err(Unfit::new(Reason::Unsigned, "a deletion must be a signed event with no data"))
                }
                _ => check_limits(record).map(|()| None),
            },
            event => event.map(Some),
        }
    }

    /// Reads the key and the value in their formats, and finds the time.
    fn read<'a>(
        &self,
        decoded: &'a Decoded,
        writers: Option<&Writers>,
        now: Time,
    ) -> Result<(Cow<'a, Record<'a>>, Contents), Unfit> {
        let of_source = |why: Unfit| why.of(&format!("source {}", self.stream.name));
        let (mut record, mut contents) = self.formats.read(decoded.record, writers).map_err(of_source)?;
        if self.stream.shape.is_table && record.key.is_none() {
            return Err(of_source(Unfit::malformed("it has no key, which a row of a table needs")));
        }
        let is_deletion = |record: &Record| {
            let event = decoded.event.as_ref();
            (event.is_none() || self.stream.shape.is_table) && contents.is_null(record, event)
        };
        if self.stream.shape.is_table && decoded.event.is_none() && is_deletion(&record) {
            record.to_mut().value = None;
        }
        let (Some(time_of), Ok(verdict)) = (&self.time, &decoded.verdict) else { return Ok((record, contents)) };
        if is_deletion(&record) {
            // It has nothing to take a time from, and a record line need not have a timestamp.
            if record.timestamp.is_none() {
                record.to_mut().timestamp = Some(now.millis());
            }
        } else {
            let (event, input, origin) = (decoded.event.as_ref(), &*self.stream.name, Some(decoded.origin));
            let incoming = Incoming {
                record: &record,
                event,
                contents: &contents,
                verdict,
                input,
                origin,
                stream_time: None,
                is_made: false,
            };
            let time = time_of(&incoming)?;
            (record.to_mut().timestamp, contents.time) = (Some(time.0.millis()), Some(time));
        }
        Ok((record, contents))
    }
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
            let (event, verdict) = match from.event(record) {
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
        for (one, verdict) in decoded.iter_mut().filter(|one| one.verdict.is_ok() && one.event.is_some()).zip(verdicts)
        {
            one.rejected = verdict.is_err();
            one.verdict = verdict;
        }
        decoded
    }

    /// Whether others have had a record that one target refused. Nothing is written.
    ///
    /// That target is the step `refuser`, if it is known. It fails if the record still cannot be read in its formats, or
    /// an expression fails on it.
    pub fn reaches_others(
        &self,
        source: usize,
        (origin, record): (Origin, &Record),
        writers: &Writers,
        refuser: Option<Target>,
    ) -> Result<bool, Unfit> {
        let decoded = self.decode(source, [(origin, record)].into_iter());
        self.plan.sources[source].read(&decoded[0], Some(writers), Time::now())?;
        let trial = |barred: Option<Target>| {
            let mut out = BatchOutput::default();
            out.barred = barred.map(|step| (step, 0));
            self.ingest(&decoded[0], Some(writers), Time::now(), &mut StreamTime::default(), &mut out);
            out
        };
        let is_failure =
            |letter: &Record| letter.header("tidemark.reason") == Some(Reason::Expression.as_str().as_bytes());
        let whole = trial(None);
        if let Some(letter) =
            whole.written.iter().find(|one| *one.topic == self.plan.dead_letter && is_failure(&one.record))
        {
            let detail = String::from_utf8_lossy(letter.record.header("tidemark.detail").unwrap_or_default());
            return Err(Unfit::new(Reason::Expression, detail));
        }
        let out = if refuser.is_some() { trial(refuser) } else { whole };
        let made = out.written.iter().len() + out.repartitions.iter().map(|it| it.facts).sum::<usize>();
        Ok(out.barred.map_or(made > 1, |(_, denied)| made > 0 || denied > 1))
    }

    /// Sends a source's record on to its targets, or to the dead-letter topic. Gives the time that `time` found for it.
    ///
    /// `writers` has the schemas that the record names, unless there is no registry to ask.
    pub fn ingest(
        &self,
        decoded: &Decoded,
        writers: Option<&Writers>,
        now: Time,
        partition: &mut StreamTime,
        out: &mut BatchOutput,
    ) -> Option<Time> {
        let Decoded { source: index, origin, record, event, verdict, rejected } = decoded;
        let (source @ Source { stream, policy, .. }, event) = (&self.plan.sources[*index], event.as_ref());
        let read = || panics::catch(&stream.name, || source.read(decoded, writers, now)).flatten();
        let read = (verdict.is_ok() || *rejected).then(read).transpose();
        let verdict = verdict.as_ref().and_then(|verdict| read.as_ref().map(|_| verdict));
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
            }
        }
        let (plain, contents) = read.as_ref().ok()?.as_ref()?;
        let is_unverified = verdict.is_ok_and(|verdict| !verdict.is_verified());
        let mut passing = Passing {
            record: plain,
            event,
            contents,
            verdict: verdict.map_err(|cause| cause.reason),
            original: record,
            origin: *origin,
            is_on_a_topic: true,
            is_own: false,
            now,
            before_reset: self.resets.reset_at.had(*origin),
            earlier: None,
            trace: own.as_ref().or(parent),
            is_unsigned_frame: policy.mode == trust::Mode::Require && is_unverified && !policy.is_history(origin),
            allowance: &Cell::new(MAX_MADE),
            failures: None,
            stream_time: None,
            future: None,
        };
        let incoming = passing.incoming(&stream.name).filter(|_| self.timing.keeps_time(Stage::Source(*index)));
        let future = incoming.and_then(|incoming| {
            let can_move = policy.mode != trust::Mode::Require || !is_unverified && incoming.is_time_covered();
            partition.observe(incoming.time()?, record.time(), can_move, now).err()
        });
        (passing.stream_time, passing.future) = (partition.time, future.as_ref().map(|cause| (*index, cause)));
        if !self.forward(stream, &passing, &mut span, out) && verdict.is_ok() {
            out.counts.dropped += 1;
        }
        contents.time.map(|(time, _)| time)
    }
}
