//! Drives a whole plan in one thread, with its state in memory.

mod event_time;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;

use super::{
    BatchOutput, Call, Counts, Decoded, Engine, Halt, Look, Plan, RepartitionRecord, Resets, Stage, Step, StepRunner,
    StreamTime, Written, migrate,
};
use crate::api::Query;
use crate::record::{Event, Origin, Record, Time};
use crate::state::{Cache, Field, Range, is_reserved};
use crate::trust::Signer;

/// A record for a source.
#[derive(Clone, Debug)]
pub(crate) struct Input<'a> {
    pub origin: Origin<'a>,
    pub record: &'a Record<'a>,
}

/// A processor's index, a key and a timer's name.
type TimerId = (usize, String, String);

/// The in-process driver. Each call hands what it writes to `emit`, in order. An error is a processor's own.
pub(crate) struct MemoryDriver {
    engine: Arc<Engine>,
    /// For each processor.
    runners: Vec<StepRunner>,
    timers: BTreeMap<TimerId, Time>,
    /// By time, and then by how many topics come before the processor, so that one fires after those that feed it.
    due: BTreeSet<(Time, usize, TimerId)>,
    depths: Vec<usize>,
    clock: Option<Time>,
    counts: Counts,
    /// For each source, by topic and partition.
    stream_times: Vec<BTreeMap<String, BTreeMap<i32, StreamTime>>>,
    /// For each gate that goes by event time, what waits there.
    waiting: BTreeMap<usize, Vec<Waiting>>,
}

/// Facts, with the clock and the source record that they came with.
type Waiting = (RepartitionRecord, Time, Option<Record<'static>>);

/// One in which facts stay in order, so that a test can expect the results of a record's items in theirs.
fn new_output() -> BatchOutput {
    let mut out = BatchOutput::default();
    out.keeps_order = true;
    out
}

impl MemoryDriver {
    pub fn new(plan: Arc<Plan>) -> Self {
        Self::signing(plan, None)
    }

    /// One whose sinks sign with this key.
    pub fn signing(plan: Arc<Plan>, signer: Option<Arc<Signer>>) -> Self {
        Self {
            runners: (0..plan.processors.len()).map(|processor| StepRunner::new(processor, Cache::whole())).collect(),
            depths: (0..plan.processors.len()).map(|processor| plan.upstream(processor).len()).collect(),
            stream_times: plan.sources.iter().map(|_| BTreeMap::new()).collect(),
            engine: Arc::new(Engine::new(plan, Resets::default(), None).signing(signer)),
            timers: BTreeMap::new(),
            due: BTreeSet::new(),
            clock: None,
            counts: Counts::default(),
            waiting: BTreeMap::new(),
        }
    }

    pub fn plan(&self) -> &Arc<Plan> {
        &self.engine.plan
    }

    /// The latest time of a record that was not rejected, of those that the processors' profiles let move it.
    pub fn clock(&self) -> Option<Time> {
        self.clock
    }

    /// The counts so far. Those of `events` are of source records alone.
    pub fn counts(&self) -> &Counts {
        &self.counts
    }

    /// Takes each record through the whole plan before the next. Their signatures are checked together.
    pub fn feed(&mut self, inputs: &[Input], emit: &mut dyn FnMut(Written)) -> Result<(), String> {
        let engine = self.engine.clone();
        let sources = inputs.iter().map(|input| engine.plan.source_of(input.origin.topic));
        let sources: Vec<usize> = sources.collect::<Option<_>>().ok_or("no source reads the topic of a record")?;
        let decode = |source: usize| {
            let own = inputs.iter().zip(&sources).filter(|(_, own)| **own == source);
            engine.decode(source, own.map(|(input, _)| (input.origin, input.record))).into_iter()
        };
        let mut decoded = Vec::from_iter((0..engine.plan.sources.len()).map(decode));
        for (Input { origin, .. }, &source) in inputs.iter().zip(&sources) {
            let one = decoded[source].next().expect("each record is decoded");
            let topic = self.stream_times[source].entry(origin.topic.to_owned()).or_default();
            let (mut out, partition) = (new_output(), topic.entry(origin.partition).or_default());
            let found = engine.ingest(&one, None, self.clock.unwrap_or_default(), partition, &mut out);
            let own = || one.record.time().filter(|_| out.counts.dead_letters.is_empty());
            let time = found.or_else(|| one.event.as_ref().map_or_else(own, Event::time));
            if out.counts.dead_letters.is_empty() && self.moves_clock(&one) {
                self.clock = self.clock.max(time);
            }
            self.counts.events += 1;
            self.settle(out, time.or(self.clock).unwrap_or_default(), Some(one.record), emit)?;
        }
        Ok(())
    }

    /// Fires every timer of the chosen processors that is due at `now`, earliest first.
    fn fire_timers(
        &mut self,
        now: Time,
        is_chosen: impl Fn(usize) -> bool,
        emit: &mut dyn FnMut(Written),
    ) -> Result<(), String> {
        let mut others = BTreeSet::new();
        while let Some(due @ (at, _, id)) = &self.due.first().filter(|(at, ..)| *at <= now).cloned() {
            if !is_chosen(id.0) {
                others.extend(self.due.take(due));
                continue;
            }
            self.set_timer(id.clone(), None);
            let mut out = new_output();
            self.call(id.0, &Call::Timer { key: &id.1, name: &id.2, at: *at }, now, &mut out)?;
            self.settle(out, now, None, emit)?;
        }
        self.due.extend(others.into_iter().filter(|(at, _, id)| self.timers.get(id) == Some(at)));
        Ok(())
    }

    /// Starts again on the same state, as `run` would with this plan and after this many resets. Its processors must
    /// be the same ones, though their options and formats may differ.
    pub fn restart(&mut self, plan: Arc<Plan>, resets: Resets, emit: &mut dyn FnMut(Written)) -> Result<(), String> {
        let is_same = |(new, old): (&Step<_>, &Step<_>)| new.name == old.name || new.was.as_ref() == Some(&old.name);
        let old = &self.plan().processors;
        if plan.processors.len() != old.len() || !plan.processors.iter().zip(old).all(is_same) {
            return Err("the topology must have the same processors with state, in the same order".into());
        }
        self.depths = (0..plan.processors.len()).map(|processor| plan.upstream(processor).len()).collect();
        self.due = self.timers.iter().map(|(id, at)| (*at, self.depths[id.0], id.clone())).collect();
        self.stream_times.resize_with(plan.sources.len(), BTreeMap::new);
        let before = self.engine.clone();
        self.engine = Arc::new(Engine::new(plan, resets, None).signing(before.signer.clone()));
        for (step, runner) in self.engine.plan.processors.iter().zip(&mut self.runners) {
            for key in Vec::from_iter(runner.cache.keys().filter(|key| !is_reserved(key)).map(str::to_owned)) {
                let fields = runner.state(&key).fields().map(|(name, value)| (name.into(), Some(value.into())));
                let mut fields: Vec<Field> = fields.collect();
                migrate(step, &key, &mut fields).map_err(|why| format!("processor {}: {why}", step.name))?;
                runner.cache.write(&key, fields.into_iter().map(|(name, value)| (name.into(), value)));
            }
        }
        let now = self.clock.unwrap_or_default();
        for processor in 0..self.runners.len() {
            let [old, new] = [&before, &self.engine].map(|engine| {
                let generation = engine.generation(Stage::Processor(processor));
                engine.plan.processors[processor].logic.settings().map(|settings| (settings, generation))
            });
            let mut keys = BTreeSet::from_iter(self.runners[processor].flags.all().keys().cloned());
            if new.is_some() && new != old {
                keys.extend(self.keys(processor, &Range::all(), usize::MAX));
            }
            for key in keys {
                let mut out = new_output();
                self.call(processor, &Call::Start { key: &key }, now, &mut out)?;
                self.settle(out, now, None, emit)?;
            }
        }
        Ok(())
    }

    /// A processor's description of a key.
    pub fn view(&self, processor: usize, key: &str, query: &Query) -> Result<Option<serde_json::Value>, String> {
        self.look(processor, key, Look::View(query))
    }

    pub fn look(&self, processor: usize, key: &str, look: Look) -> Result<Option<serde_json::Value>, String> {
        if is_reserved(key) {
            return Ok(None);
        }
        let (now, generation) = (self.clock.unwrap_or_default(), self.engine.generation(Stage::Processor(processor)));
        let view = super::view(self.plan(), processor, key, look, now, generation, self.runners[processor].state(key));
        view.map_err(|halt| self.blame(processor, halt))
    }

    /// The first `limit` keys in a range that have any field.
    pub fn keys(&self, processor: usize, range: &Range, limit: usize) -> Vec<String> {
        let keys = self.runners[processor].cache.keys().filter(|key| !is_reserved(key) && range.contains(key));
        range.first(keys.collect(), limit).into_iter().map(str::to_owned).collect()
    }

    /// How many fields and timers a processor has in all.
    #[cfg(test)]
    pub fn stored(&self, processor: usize) -> usize {
        let keys = self.keys(processor, &Range::all(), usize::MAX);
        let fields: usize = keys.iter().map(|key| self.runners[processor].state(key).fields().count()).sum();
        let event_timers = self.runners[processor].state(crate::state::EVENT_TIMERS).fields().count();
        fields + event_timers + self.timers.keys().filter(|id| id.0 == processor).count()
    }

    /// A key's flag.
    #[cfg(test)]
    pub fn flag(&self, processor: usize, key: &str) -> Option<crate::api::Flag> {
        self.runners[processor].flags.all().get(key).copied()
    }

    /// What is pending in a key.
    #[cfg(test)]
    pub fn pending(&self, processor: usize, key: &str) -> Option<crate::api::Flag> {
        self.runners[processor].pending.all().get(key).copied()
    }

    fn moves_clock(&self, decoded: &Decoded) -> bool {
        let mut rules = self.plan().processors.iter().filter_map(|step| step.profile.clock).peekable();
        rules.peek().is_none() || rules.any(|moves_it| decoded.event.as_ref().is_some_and(moves_it))
    }

    /// Delivers an output, and all that follows from it. `record` is the source record that began it.
    fn settle(
        &mut self,
        mut out: BatchOutput,
        now: Time,
        record: Option<&Record>,
        emit: &mut dyn FnMut(Written),
    ) -> Result<(), String> {
        let engine = self.engine.clone();
        let mut repartitions = VecDeque::new();
        loop {
            for letter in std::mem::take(&mut out.deferred) {
                engine.write_dead_letter(record, letter.origin(), &letter.cause, &mut out);
            }
            out.written
                .iter()
                .for_each(|one| emit(Written { topic: one.topic.clone(), record: one.record.to_static() }));
            repartitions.extend(out.repartitions);
            self.counts.add(&Counts { events: 0, ..out.counts });
            let Some(repartition) = repartitions.pop_front() else { return Ok(()) };
            out = new_output();
            if engine.plan.processors[repartition.processor].gate.is_some_and(|gate| gate.grace.is_some()) {
                let waiting = self.waiting.entry(repartition.processor).or_default();
                waiting.push((repartition, now, record.map(Record::to_static)));
            } else {
                self.process(&repartition, now, &mut out)?;
            }
        }
    }

    fn process(&mut self, repartition: &RepartitionRecord, now: Time, out: &mut BatchOutput) -> Result<(), String> {
        let (engine, processor, mut envelopes) = (self.engine.clone(), repartition.processor, Vec::new());
        RepartitionRecord::open(&repartition.bytes, |envelope| envelopes.push(envelope))?;
        for envelope in envelopes {
            let origin =
                Origin { topic: &engine.input_topics[processor], partition: repartition.partition, offset: -1 };
            self.call(processor, &Call::Fact(envelope, origin), now, out)?;
            while self.fire_event_timer(processor, Time::MAX, now, out)? {}
        }
        Ok(())
    }

    fn call(&mut self, processor: usize, call: &Call, now: Time, out: &mut BatchOutput) -> Result<(), String> {
        let timers = self.runners[processor].run(&self.engine, call, now, out);
        for (name, at) in timers.map_err(|halt| self.blame(processor, halt))? {
            self.set_timer((processor, call.key().to_owned(), name), at);
        }
        Ok(())
    }

    fn set_timer(&mut self, id: TimerId, at: Option<Time>) {
        if let Some(old) = self.timers.remove(&id) {
            self.due.remove(&(old, self.depths[id.0], id.clone()));
        }
        if let Some(at) = at {
            self.timers.insert(id.clone(), at);
            self.due.insert((at, self.depths[id.0], id));
        }
    }

    fn blame(&self, processor: usize, halt: Halt) -> String {
        match halt {
            Halt::Failed(why) => format!("processor {}: {why}", self.plan().processors[processor].name),
            Halt::Missing(_) => unreachable!("state in memory is complete"),
        }
    }
}
