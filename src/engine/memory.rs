//! Drives a whole plan in one thread, with its state in memory.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;

use foldhash::HashMap;

use super::{BatchOutput, Call, Counts, Engine, Halt, Judged, Plan, RepartitionRecord, Resets, Written};
use crate::api::{Flag, Query};
use crate::record::platform::Kind;
use crate::record::{Event, Origin, Record, Time};
use crate::state::KeyState;

/// A record for a source.
#[derive(Clone, Debug)]
pub(crate) struct Input<'a> {
    /// An index into `Plan::sources`.
    pub source: usize,
    pub partition: i32,
    pub offset: i64,
    pub record: &'a Record<'a>,
}

/// A processor's index, a key and a timer's name.
type TimerId = (usize, String, String);

/// The in-process driver. Each call hands what it writes to `emit`, in order. An error is a processor's own.
pub(crate) struct MemoryDriver {
    engine: Arc<Engine>,
    /// For each processor, its keys.
    state: Vec<HashMap<String, KeyState>>,
    flags: BTreeMap<(usize, String), Flag>,
    timers: BTreeMap<TimerId, Time>,
    /// By time, and then by how many topics come before the processor, so that one fires after those that feed it.
    due: BTreeSet<(Time, usize, TimerId)>,
    depths: Vec<usize>,
    clock: Option<Time>,
    counts: Counts,
}

impl MemoryDriver {
    pub fn new(plan: Arc<Plan>) -> Self {
        Self {
            state: plan.processors.iter().map(|_| HashMap::default()).collect(),
            depths: (0..plan.processors.len()).map(|processor| plan.upstream(processor).len()).collect(),
            engine: Arc::new(Engine::new(plan, Resets::default(), None)),
            flags: BTreeMap::new(),
            timers: BTreeMap::new(),
            due: BTreeSet::new(),
            clock: None,
            counts: Counts::default(),
        }
    }

    pub fn plan(&self) -> &Arc<Plan> {
        &self.engine.plan
    }

    /// The latest time of a terminal or group event that was not rejected. In a plan without `groups`,
    /// any event that was not rejected counts.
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
        let mut judged: Vec<_> = (engine.plan.sources.iter().enumerate())
            .map(|(source, from)| {
                let topic = &*from.topic;
                let own = inputs.iter().filter(|input| input.source == source);
                let origin = |input: &Input| Origin { topic, partition: input.partition, offset: input.offset };
                engine.judge(source, own.map(|input| (origin(input), input.record))).into_iter()
            })
            .collect();
        for input in inputs {
            let one = judged.get_mut(input.source).and_then(Iterator::next).ok_or("there is no such source")?;
            let mut out = BatchOutput::default();
            engine.forward(&one, self.clock.unwrap_or_default(), &mut out);
            let time = one.event.as_ref().and_then(Event::time);
            if out.counts.dead_letters.is_empty() && self.moves_clock(&one) {
                self.clock = self.clock.max(time);
            }
            self.counts.events += 1;
            self.settle(out, time.or(self.clock).unwrap_or_default(), Some(one.record), emit)?;
        }
        Ok(())
    }

    /// Fires every timer that is due at `now`, earliest first.
    pub fn advance(&mut self, now: Time, emit: &mut dyn FnMut(Written)) -> Result<(), String> {
        while let Some((at, _, id)) = self.due.first().filter(|(at, ..)| *at <= now).cloned() {
            self.set_timer(id.clone(), None);
            let mut out = BatchOutput::default();
            self.call(id.0, &Call::Timer { key: &id.1, name: &id.2, at }, now, &mut out)?;
            self.settle(out, now, None, emit)?;
        }
        Ok(())
    }

    /// Starts again on the same state, as `run` would with this plan and after this many resets. Its
    /// processors must be the same ones, though their options may differ.
    #[cfg(test)]
    pub fn restart(&mut self, plan: Arc<Plan>, resets: Resets, emit: &mut dyn FnMut(Written)) -> Result<(), String> {
        self.engine = Arc::new(Engine::new(plan, resets, None));
        let now = self.clock.unwrap_or_default();
        for (processor, key) in self.flags.keys().cloned().collect::<Vec<_>>() {
            let mut out = BatchOutput::default();
            self.call(processor, &Call::Start { key: &key }, now, &mut out)?;
            self.settle(out, now, None, emit)?;
        }
        Ok(())
    }

    /// A processor's description of a key.
    pub fn view(&self, processor: usize, key: &str, query: &Query) -> Result<Option<serde_json::Value>, String> {
        let empty = KeyState::empty();
        let scope = self.state[processor].get(key).unwrap_or(&empty);
        let (now, generation) = (self.clock.unwrap_or_default(), self.engine.resets.generation);
        let view = super::view(self.plan(), processor, key, query, now, generation, scope);
        view.map_err(|halt| self.blame(processor, halt))
    }

    /// How many fields and timers a processor has in all.
    #[cfg(test)]
    pub fn stored(&self, processor: usize) -> usize {
        let fields: usize = self.state[processor].values().map(|scope| scope.fields().count()).sum();
        fields + self.timers.keys().filter(|id| id.0 == processor).count()
    }

    /// A key's flag.
    #[cfg(test)]
    pub fn flag(&self, processor: usize, key: &str) -> Option<Flag> {
        self.flags.get(&(processor, key.to_owned())).copied()
    }

    fn moves_clock(&self, judged: &Judged) -> bool {
        let counts = |event: &Event| Kind::of(event).is_some_and(|kind| kind != Kind::Frame);
        judged.event.as_ref().is_some_and(counts) || self.plan().processors.iter().all(|node| node.kind != "groups")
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
            out = BatchOutput::default();
            let mut envelopes = Vec::new();
            RepartitionRecord::open(&repartition.bytes, |envelope| envelopes.push(envelope))?;
            for envelope in envelopes {
                let topic = &engine.input_topics[repartition.processor];
                let origin = Origin { topic, partition: repartition.partition, offset: -1 };
                self.call(repartition.processor, &Call::Fact(envelope, origin), now, &mut out)?;
            }
        }
    }

    fn call(&mut self, processor: usize, call: &Call, now: Time, out: &mut BatchOutput) -> Result<(), String> {
        let key = call.key();
        let (name, mut scope) =
            self.state[processor].remove_entry(key).unwrap_or_else(|| (key.to_owned(), KeyState::empty()));
        let effects = self.engine.attempt(processor, call, now, &scope, false).and_then(|mut effects| {
            self.engine.publish(processor, call, now, &mut effects, out).map_err(Halt::Failed)?;
            std::mem::take(&mut effects.writes).into_iter().for_each(|(field, value)| scope.set(field, value));
            Ok(effects)
        });
        if !scope.is_empty() {
            self.state[processor].insert(name, scope);
        }
        let effects = effects.map_err(|halt| self.blame(processor, halt))?;
        for (name, at) in effects.timers {
            self.set_timer((processor, key.to_owned(), name), at);
        }
        match effects.flag {
            Some(Some(flag)) => _ = self.flags.insert((processor, key.to_owned()), flag),
            Some(None) => _ = self.flags.remove(&(processor, key.to_owned())),
            None => {}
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
