//! Runs a processor's steps against cached state, fetching what they lack from Redis a batch at a time.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::mirror::Mirror;
use super::status::MAX_FLAGGED;
use super::timers::Timers;
use super::{Activity, Env, Fault, Flagged, TaskId};
use crate::api::Flag;
use crate::engine::{Halt, Out, Step};
use crate::record::Time;
use crate::state::{self, Cache, FLAGS, Want};

/// The version stored with each flag.
const FLAG_FORMAT: u8 = 1;

/// How deep a chain of dependent reads is followed for a whole batch. A deeper one is followed step by step.
const REHEARSALS: usize = 6;

/// Steps of one key build on each other, so rehearsing them on its old state soon shows nothing new. From the second
/// round on, a key's further steps are left alone after this many in a row have shown nothing.
const FRUITLESS: u8 = 8;

/// One stateful task's state.
pub(super) struct Keeper {
    env: Arc<Env>,
    task: TaskId,
    processor: usize,
    pub mirror: Mirror,
    pub cache: Cache,
    pub timers: Timers,
    flags: BTreeMap<String, Flag>,
    flags_changed: bool,
}

impl Keeper {
    pub async fn load(env: &Arc<Env>, task: &TaskId, processor: usize, mirror: Mirror) -> Result<Self, Fault> {
        let all = Want { all: true, ..Want::default() };
        let mut flags = BTreeMap::new();
        for (key, value) in mirror.read(&[(FLAGS, &all)]).await?.into_iter().flat_map(|found| found.fields) {
            let flag = state::decode(FLAG_FORMAT, value.as_deref().unwrap_or_default());
            flags.insert(key.to_string(), flag.map_err(|why| Fault::Failed(format!("the flag of {key:?} {why}")))?);
        }
        let timers = Timers::new(mirror.timers(1).await?.first(), env.now());
        Ok(Self {
            env: env.clone(),
            task: task.clone(),
            processor,
            mirror,
            cache: Cache::new(env.tuning.cache_bytes),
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
    pub async fn prefetch(&mut self, steps: &[Step<'_>], now: Time, out: &mut Out) -> Result<(), Fault> {
        let mut suspects: Vec<&Step> = steps.iter().collect();
        let mut misses = 0;
        for round in 0..REHEARSALS {
            let mut wants: BTreeMap<&str, Want> = BTreeMap::new();
            let mut fruitless: BTreeMap<&str, u8> = BTreeMap::new();
            suspects.retain(|step| {
                let scope = self.cache.scope(step.key());
                // A key that is not cached at all is often new, and then one read settles all its steps.
                if scope.is_complete() || (round == 0 && scope.is_empty() && wants.contains_key(step.key())) {
                    return !scope.is_complete();
                }
                let fruitless = fruitless.entry(step.key()).or_default();
                if *fruitless == FRUITLESS {
                    return false;
                }
                *fruitless += u8::from(round > 0);
                let Err(Halt::Missing(want)) = self.env.engine.attempt(self.processor, step, now, scope, true) else {
                    return false;
                };
                if wants.entry(step.key()).or_default().add(want) {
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
        out.tally.cache_misses += misses as u64;
        out.tally.cache_hits += (steps.len() - misses) as u64;
        Ok(())
    }

    /// Runs a step for good.
    pub async fn run(&mut self, step: &Step<'_>, now: Time, out: &mut Out) -> Result<(), Fault> {
        let key = step.key();
        let failed = |why| Fault::Failed(format!("its processor cannot go on: {why}"));
        let mut effects = loop {
            match self.env.engine.attempt(self.processor, step, now, self.cache.scope(key), false) {
                Ok(effects) => break effects,
                Err(Halt::Missing(want)) => self.fetch(&[(key, &want)]).await?,
                Err(Halt::Failed(why)) => return Err(failed(why)),
            }
        };
        self.env.engine.publish(self.processor, step, now, &mut effects, out).map_err(failed)?;
        if let Step::Timer { name, .. } = step {
            self.cache.set_timer(key, name, None);
        }
        self.cache.write(key, effects.writes);
        for (name, at) in effects.timers {
            self.cache.set_timer(key, &name, at);
            self.timers.changed(key, &name, at, matches!(step, Step::Fact(..)).then_some(now));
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
    pub async fn bury(&self, out: &mut Out) -> Result<(), Fault> {
        let recalls = std::mem::take(&mut out.recalls);
        let mut wanted: BTreeMap<TaskId, BTreeSet<i64>> = BTreeMap::new();
        for recall in recalls.iter().filter(|recall| self.env.plan().source_of(&recall.topic).is_some()) {
            wanted
                .entry(TaskId { topic: recall.topic.as_str().into(), partition: recall.partition })
                .or_default()
                .insert(recall.offset);
        }
        let mut found = BTreeMap::new();
        for (id, offsets) in &wanted {
            let offsets: Vec<_> = offsets.iter().copied().collect();
            self.env.world.board.doing(&self.task, Activity::Recalling);
            let records = self.env.world.log.recall(id, &offsets).await?;
            found.extend(offsets.into_iter().map(|offset| (&*id.topic, id.partition, offset)).zip(records));
        }
        for recall in &recalls {
            let record = found.get(&(&*recall.topic, recall.partition, recall.offset)).and_then(Option::as_ref);
            self.env.engine.bury(record, recall.origin(), &recall.cause, out);
        }
        Ok(())
    }

    async fn fetch(&mut self, wants: &[(&str, &Want)]) -> Result<(), Fault> {
        self.env.world.board.doing(&self.task, Activity::ReadingState);
        for ((key, _), found) in wants.iter().zip(self.mirror.read(wants).await?) {
            self.cache.fill(key, found);
        }
        self.env.world.board.doing(&self.task, Activity::Processing);
        Ok(())
    }
}
