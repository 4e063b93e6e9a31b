//! Passes a record along the graph: through stateless steps, and on to sinks and to processors' input topics.

use std::cell::{Cell, RefCell};

use super::repartition::Carried;
use super::{
    BatchOutput, Caution, Engine, Envelope, OpenSpan, SpanInfo, Stage, Stateless, Step, Stream, Target, panics,
    partition_of,
};
use crate::api::{Incoming, Keyed, MAX_MADE, MAX_OUTPUTS, Made, Row, Sent};
use crate::record::{Contents, Event, Origin, Reason, Record, Time, Trace, Unfit};
use crate::trust::{self, Verdict};

/// The longest key, in bytes.
const MAX_KEY: usize = 1_024;

/// The largest fact, or state value, in bytes.
pub(super) const MAX_VALUE: usize = 2 << 20;

/// A larger record is not sent along with its fact.
const MAX_CARRIED: usize = 1 << 20;

/// A record on its way along the graph.
#[derive(Clone, Copy)]
pub(super) struct Passing<'a> {
    pub record: &'a Record<'a>,
    pub event: Option<&'a Event<'a>>,
    pub contents: &'a Contents,
    pub verdict: Result<&'a Verdict, Reason>,
    /// The record that a source read or a processor wrote, before any transform. A dead letter has this one.
    pub original: &'a Record<'a>,
    pub origin: Origin<'a>,
    /// The original can be read again at `origin`.
    pub is_on_a_topic: bool,
    /// A step has made its event, and not only passed it on.
    pub is_own: bool,
    pub now: Time,
    pub before_reset: bool,
    /// Where the record was that a processor made it of.
    pub earlier: Option<Origin<'a>>,
    pub trace: Option<&'a Trace>,
    /// Its source requires signatures, and let it in only because it looks like a frame.
    pub is_unsigned_frame: bool,
    /// What is left of `MAX_MADE`.
    pub allowance: &'a Cell<usize>,
    /// Where its failures are gathered, if each is not to be a dead letter.
    pub failures: Option<&'a Failures>,
    pub stream_time: Option<Time>,
    /// If it is timed in the future: its source, and the cause.
    pub future: Option<(usize, &'a Unfit)>,
}

/// The first of some failures, and their number.
#[derive(Default)]
pub(super) struct Failures(RefCell<Option<(Unfit, usize)>>);

impl Failures {
    fn add(&self, cause: Unfit) {
        self.0.borrow_mut().get_or_insert((cause, 0)).1 += 1;
    }

    pub fn into_result(self) -> Result<(), Unfit> {
        match self.0.into_inner() {
            None => Ok(()),
            Some((first, 1)) => Err(first),
            Some((first, count)) => {
                Err(Unfit::new(first.reason, format!("first of {count} failures: {}", first.detail)))
            }
        }
    }
}

impl<'a> Passing<'a> {
    /// What a step sees of it. `None` if it was rejected.
    pub fn incoming(&self, input: &'a str) -> Option<Incoming<'a>> {
        let Self { record, event, contents, stream_time, .. } = *self;
        let origin = self.is_on_a_topic.then_some(self.origin);
        Some(Incoming {
            record,
            event,
            contents,
            origin,
            verdict: self.verdict.ok()?,
            input,
            stream_time,
            is_made: self.is_own,
        })
    }

    /// Takes what a step has made of it from the allowance, given each output's size.
    fn allow(&self, step: &str, sizes: impl ExactSizeIterator<Item = usize>) -> Result<(), Unfit> {
        let over = |what| Unfit::new(Reason::Limit, format!("step {step} would bring it to over {what}"));
        if sizes.len() > MAX_OUTPUTS {
            return Err(over(format!("{MAX_OUTPUTS} outputs")));
        }
        let left = self.allowance.get().checked_sub(sizes.sum());
        left.map(|left| self.allowance.set(left)).ok_or_else(|| over(format!("{} MiB", MAX_MADE >> 20)))
    }
}

type Span = Option<Box<dyn OpenSpan>>;

impl Engine {
    /// Gives a record to each target of a stream. False if none had a use for it.
    pub(super) fn forward(&self, stream: &Stream, passing: &Passing, span: &mut Span, out: &mut BatchOutput) -> bool {
        let mut used = false;
        for target in &stream.targets {
            if let Some((_, denied)) = out.barred.as_mut().filter(|(barred, _)| barred == target) {
                *denied += 1;
                continue;
            }
            let outcome = match *target {
                Target::Sink(_) if passing.verdict.is_err() => Ok(false),
                Target::Sink(ref topic) => self.write_to_sink(topic, passing, out).map(|()| true),
                Target::Stateless(index) if withholds(&self.plan.stateless[index], passing, out) => Ok(false),
                Target::Stateless(index) => self.apply(index, &stream.name, passing, span, out),
                Target::Processor(index) if withholds(&self.plan.processors[index], passing, out) => Ok(false),
                Target::Processor(index) => self.repartition(index, &stream.name, passing, out),
            };
            used |= outcome.unwrap_or_else(|cause| {
                match passing.failures {
                    Some(failures) => failures.add(cause),
                    // A rejected event has its dead letter already.
                    None if passing.verdict.is_err() => {}
                    None => {
                        Self::count_dead_letter(&cause, span, out);
                        self.write_dead_letter(Some(passing.original), passing.origin, &cause, out);
                    }
                }
                true
            });
        }
        used
    }

    /// Takes a record through a stateless step. A rejected event passes only routers, which change nothing.
    ///
    /// All that fails behind a transform comes to one error, since each dead letter would hold the whole original.
    fn apply(
        &self,
        index: usize,
        input: &str,
        passing: &Passing,
        span: &mut Span,
        out: &mut BatchOutput,
    ) -> Result<bool, Unfit> {
        let Step { name, logic, ports, .. } = &self.plan.stateless[index];
        let (transform, incoming) = match (&**logic, passing.incoming(input)) {
            (Stateless::Router(route), incoming) => {
                let event = incoming.map_or(Ok(passing.event), |incoming| incoming.required_event().map(Some));
                let port = event.and_then(|event| panics::catch(name, || ports.get(route(event?)?)));
                out.counts.step(index, port.as_ref().ok().map(|port| usize::from(port.is_some())));
                return Ok(port?.is_some_and(|port| self.forward(port, passing, span, out)));
            }
            (Stateless::Transform(_), None) => return Ok(false),
            (Stateless::Transform(transform), Some(incoming)) => (transform, incoming),
        };
        let info = SpanInfo { stage: name, origin: None, record: None, event: None, key: None, parent: passing.trace };
        let mut own_span = span.as_ref().and(self.tracer.as_ref()).and_then(|tracer| tracer.start(&info));
        let trace = own_span.as_ref().map(|span| span.trace());

        let size =
            |sent: &Sent| if let Sent::New(made) = sent { made.row.record.size() } else { passing.record.size() };
        let sent = panics::catch(name, || transform(&incoming)).flatten();
        let sent = sent.and_then(|sent| passing.allow(name, sent.iter().map(|(_, sent)| size(sent))).map(|()| sent));
        out.counts.step(index, sent.as_ref().ok().map(Vec::len));
        let sent =
            sent.inspect_err(|why| own_span.iter_mut().for_each(|span| span.note(why.reason.as_str(), &why.detail)))?;
        let (mut used, own) = (false, Failures::default());
        let failures = passing.failures.unwrap_or(&own);
        let passing = Passing { failures: Some(failures), trace: trace.as_ref().or(passing.trace), ..*passing };
        for (port, sent) in sent {
            used |= match sent {
                Sent::Unchanged => self.forward(&ports[port], &passing, span, out),
                Sent::New(mut made) => {
                    made.row.record.stamp(incoming.time());
                    let outcome = self.forward_new(&ports[port], *made, &passing, span, out);
                    let blame = |why: Unfit| Unfit::new(why.reason, format!("an event of step {name}: {}", why.detail));
                    outcome.map_err(|why| failures.add(blame(why))).unwrap_or(true)
                }
            };
        }
        own.into_result().map(|()| used)
    }

    /// Sends on a record that a transform has made of the one that is passing.
    fn forward_new(
        &self,
        stream: &Stream,
        Made { row: Row { mut record, contents, is_event }, is_derived }: Made,
        from: &Passing,
        span: &mut Span,
        out: &mut BatchOutput,
    ) -> Result<bool, Unfit> {
        from.trace.into_iter().for_each(|trace| trace.write_on(&mut record, &contents));
        let (event, unverified) = (is_event.then(|| Event::decode(&record)).transpose()?, Verdict::UNVERIFIED);
        let verdict = from.verdict.ok().filter(|_| is_derived).unwrap_or(&unverified);
        if let Some(event) = &event {
            trust::judge_derived(
                self.plan.keys.as_deref(),
                &self.plan.signing_rules,
                event,
                verdict,
                from.is_unsigned_frame,
            )?;
        }
        let is_same = |(new, old): (&Event, &Event)| new.ty() == old.ty();
        let (event, is_own) = (event.as_ref(), from.is_own || !event.as_ref().zip(from.event).is_some_and(is_same));
        let is_own = is_own && event.is_some();
        let new = Passing { record: &record, event, contents: &contents, verdict: Ok(verdict), is_own, ..*from };
        Ok(self.forward(stream, &new, span, out))
    }

    /// Sends the facts that a processor selects to the partitions that own their keys: all of them, or none.
    fn repartition(
        &self,
        processor: usize,
        input: &str,
        passing: &Passing,
        out: &mut BatchOutput,
    ) -> Result<bool, Unfit> {
        let (Step { name, logic, .. }, incoming) = (&self.plan.processors[processor], passing.incoming(input));
        if let Some((_, cause)) = passing.future.filter(|(source, _)| self.timing.refuses_future(processor, *source)) {
            return Err(cause.clone().of(&format!("step {name}")));
        }
        let selected = panics::catch(name, || match &incoming {
            Some(incoming) => logic.select(incoming),
            None => {
                let rejected = passing.event.zip(passing.verdict.err());
                Ok(rejected.and_then(|(event, reason)| logic.rejected(event, reason)).into_iter().collect())
            }
        });
        let selected: Vec<Keyed<Vec<u8>>> = selected.flatten()?;
        selected.iter().try_for_each(check_sizes)?;
        let carried = |keyed: &Keyed<Vec<u8>>| {
            let is_needed = keyed.with_record || !passing.is_on_a_topic;
            Some(passing.original).filter(|record| is_needed && record.size() <= MAX_CARRIED)
        };
        let size = |keyed: &Keyed<Vec<u8>>| keyed.key.len() + keyed.fact.len() + carried(keyed).map_or(0, Record::size);
        passing.allow(name, selected.iter().map(size))?;

        let verdict = passing.verdict.cloned().unwrap_or(Verdict::UNVERIFIED);
        for keyed @ Keyed { key, fact, idempotent, .. } in &selected {
            if *idempotent && !out.is_new(processor, key, fact, verdict.is_verified()) {
                continue;
            }
            let envelope = Envelope {
                key,
                fact,
                input,
                verdict: verdict.clone(),
                time: incoming.map_or_else(|| passing.event?.time(), |incoming| incoming.time()),
                origin: passing.origin,
                before_reset: passing.before_reset || self.predates(processor, [Some(passing.origin), passing.earlier]),
                trace: passing.trace.cloned(),
                record: carried(keyed).map(|record| Carried(record.to_static()).into()),
                stream_time: passing.stream_time,
            };
            self.send(processor, &envelope, out);
        }
        Ok(!selected.is_empty())
    }

    /// Sends a fact to the partition that owns its key.
    pub(super) fn send(&self, processor: usize, envelope: &Envelope, out: &mut BatchOutput) {
        let is_timed = self.timing.keeps_time(Stage::Processor(processor));
        out.send(processor, partition_of(envelope.key, self.plan.partitions), is_timed, envelope);
    }
}

/// True if the record is an unsigned frame that the step does not take, which is then counted.
fn withholds<L: ?Sized>(step: &Step<L>, passing: &Passing, out: &mut BatchOutput) -> bool {
    let withholds = passing.is_unsigned_frame && !step.frames;
    if withholds {
        *out.counts.cautions.entry(Caution::FramesWithheld(step.name.clone())).or_default() += 1;
    }
    withholds
}

fn check_sizes(Keyed { key, fact, .. }: &Keyed<Vec<u8>>) -> Result<(), Unfit> {
    if key.is_empty() {
        return Err(Unfit::malformed("its key is empty"));
    }
    for (what, size, max) in [("key", key.len(), MAX_KEY), ("fact", fact.len(), MAX_VALUE)] {
        if size > max {
            return Err(Unfit::new(Reason::TooLarge, format!("its {what} has {size} bytes; the limit is {max}")));
        }
    }
    Ok(())
}
