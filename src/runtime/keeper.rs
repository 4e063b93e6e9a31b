//! Runs a processor's steps against cached state, fetching what they lack from Redis a batch at a time.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::fenced_store::FencedStore;
use super::status::MAX_FLAGGED;
use super::timers::Timers;
use super::{Activity, Fault, Flagged, Instance, TaskId};
use crate::api::Flag;
use crate::engine::{BatchOutput, Call, Halt};
use crate::record::Time;
use crate::state::{self, Cache, FLAGS, ReadRequest};

/// The version stored with each flag.
const FLAG_FORMAT: u8 = 1;

/// How deep a chain of dependent reads is followed for a whole batch. A deeper one is followed step by step.
const REHEARSALS: usize = 6;

/// Steps of one key build on each other, so rehearsing them on its old state soon shows nothing new. From the second
/// round on, a key's further steps are left alone after this many in a row have shown nothing.
const FRUITLESS: u8 = 8;

/// One stateful task's state.
pub(super) struct Keeper {
    instance: Arc<Instance>,
    task: TaskId,
    processor: usize,
    pub store: FencedStore,
    pub cache: Cache,
    pub timers: Timers,
    flags: BTreeMap<String, Flag>,
    flags_changed: bool,
}

impl Keeper {
    pub async fn load(
        instance: &Arc<Instance>,
        task: &TaskId,
        processor: usize,
        store: FencedStore,
    ) -> Result<Self, Fault> {
        let all = ReadRequest { all: true, ..ReadRequest::default() };
        let mut flags = BTreeMap::new();
        for (key, value) in store.read(&[(FLAGS, &all)]).await?.into_iter().flat_map(|found| found.fields) {
            let flag = state::decode(FLAG_FORMAT, value.as_deref().unwrap_or_default());
            flags.insert(key.to_string(), flag.map_err(|why| Fault::Failed(format!("the flag of {key:?} {why}")))?);
        }
        let timers = Timers::new(store.timers(1).await?.first(), instance.now());
        Ok(Self {
            instance: instance.clone(),
            task: task.clone(),
            processor,
            store,
            cache: Cache::new(instance.config.cache_bytes),
            timers,
            flags,
            flags_changed: true,
        })
    }

    pub fn flagged_keys(&self) -> Vec<String> {
        self.flags.keys().cloned().collect()
    }

    /// A summary of the flags, if they have changed since the last.
    pub fn summary(&mut self) -> Option<Flagged> {
        std::mem::take(&mut self.flags_changed).then(|| {
            let mut oldest: Vec<_> = self.flags.iter().collect();
            oldest.sort_by_key(|(_, flag)| flag.since);
            Flagged {
                keys: self.flags.len() as u64,
                count: self.flags.values().map(|flag| flag.count).sum(),
                oldest: oldest.into_iter().take(MAX_FLAGGED).map(|(key, flag)| (key.clone(), *flag)).collect(),
            }
        })
    }

    /// Rehearses the steps to learn what they read, and fetches it for all of them together.
    ///
    /// A rehearsal sees the state as it is before the steps ahead of it, so any error or panic in it means nothing.
    pub async fn prefetch(&mut self, calls: &[Call<'_>], now: Time, out: &mut BatchOutput) -> Result<(), Fault> {
        let mut suspects: Vec<&Call> = calls.iter().collect();
        let mut misses = 0;
        for round in 0..REHEARSALS {
            let mut wants: BTreeMap<&str, ReadRequest> = BTreeMap::new();
            let mut fruitless: BTreeMap<&str, u8> = BTreeMap::new();
            suspects.retain(|call| {
                let scope = self.cache.scope(call.key());
                // A key that is not cached at all is often new, and then one read settles all its steps.
                if scope.is_complete() || (round == 0 && scope.is_empty() && wants.contains_key(call.key())) {
                    return !scope.is_complete();
                }
                let fruitless = fruitless.entry(call.key()).or_default();
                if *fruitless == FRUITLESS {
                    return false;
                }
                *fruitless += u8::from(round > 0);
                let Err(Halt::Missing(want)) = self.instance.engine.attempt(self.processor, call, now, scope, true)
                else {
                    return false;
                };
                if wants.entry(call.key()).or_default().add(want) {
                    *fruitless = 0;
                }
                true
            });
            if wants.is_empty() {
                break;
            }
            misses = misses.max(if round == 0 { wants.len() } else { suspects.len() });
            self.fetch(&wants.iter().map(|(key, want)| (*key, want)).collect::<Vec<_>>()).await?;
        }
        out.counts.cache_misses += misses as u64;
        out.counts.cache_hits += (calls.len() - misses) as u64;
        Ok(())
    }

    /// Runs a step for good.
    pub async fn run(&mut self, call: &Call<'_>, now: Time, out: &mut BatchOutput) -> Result<(), Fault> {
        let key = call.key();
        let failed = |why| Fault::Failed(format!("its processor cannot go on: {why}"));
        let mut effects = loop {
            match self.instance.engine.attempt(self.processor, call, now, self.cache.scope(key), false) {
                Ok(effects) => break effects,
                Err(Halt::Missing(want)) => self.fetch(&[(key, &want)]).await?,
                Err(Halt::Failed(why)) => return Err(failed(why)),
            }
        };
        self.instance.engine.publish(self.processor, call, now, &mut effects, out).map_err(failed)?;
        if let Call::Timer { name, .. } = call {
            self.cache.set_timer(key, name, None);
        }
        self.cache.write(key, effects.writes);
        for (name, at) in effects.timers {
            self.cache.set_timer(key, &name, at);
            self.timers.changed(key, &name, at, matches!(call, Call::Fact(..)).then_some(now));
        }
        if let Some(flag) = effects.flag.filter(|flag| flag.as_ref() != self.flags.get(key)) {
            let value = flag.map(|flag| state::encode(FLAG_FORMAT, &flag)).transpose().map_err(failed)?;
            self.cache.write(FLAGS, [(key.into(), value.map(Into::into))]);
            match flag {
                Some(flag) => self.flags.insert(key.to_owned(), flag),
                None => self.flags.remove(key),
            };
            self.flags_changed = true;
        }
        Ok(())
    }

    /// Writes the dead letters whose records did not come along, reading those from their sources again.
    pub async fn write_dead_letter(&self, out: &mut BatchOutput) -> Result<(), Fault> {
        let deferred = std::mem::take(&mut out.deferred);
        let mut wanted: BTreeMap<TaskId, BTreeSet<i64>> = BTreeMap::new();
        for letter in deferred.iter().filter(|letter| self.instance.plan().source_of(&letter.topic).is_some()) {
            wanted
                .entry(TaskId { topic: letter.topic.as_str().into(), partition: letter.partition })
                .or_default()
                .insert(letter.offset);
        }
        let mut found = BTreeMap::new();
        for (id, offsets) in &wanted {
            let offsets: Vec<_> = offsets.iter().copied().collect();
            self.instance.services.board.doing(&self.task, Activity::Rereading);
            let records = self.instance.services.log.reread(id, &offsets).await?;
            found.extend(offsets.into_iter().map(|offset| (&*id.topic, id.partition, offset)).zip(records));
        }
        for letter in &deferred {
            let record = found.get(&(&*letter.topic, letter.partition, letter.offset)).and_then(Option::as_ref);
            self.instance.engine.write_dead_letter(record, letter.origin(), &letter.cause, out);
        }
        Ok(())
    }

    async fn fetch(&mut self, wants: &[(&str, &ReadRequest)]) -> Result<(), Fault> {
        self.instance.services.board.doing(&self.task, Activity::ReadingState);
        for ((key, _), found) in wants.iter().zip(self.store.read(wants).await?) {
            self.cache.fill(key, found);
        }
        self.instance.services.board.doing(&self.task, Activity::Processing);
        Ok(())
    }
}
