//! Fetches what the step runner lacks for its calls, its purging and its dead letters, a batch at a time.

use std::collections::{BTreeMap, BTreeSet};

use super::StatefulTask;
use crate::engine::{Call, Halt};
use crate::record::Time;
use crate::runtime::{Activity, Fault, TaskId};
use crate::state::ReadRequest;

/// How deep a chain of dependent reads is followed for a whole batch. A deeper one is followed call by call.
const REHEARSALS: usize = 6;

/// After a read that was in vain, so many of the store's keys are read, until new keys are known without one.
const INDEX_PAGE: usize = if cfg!(test) { 2 } else { 1_024 };

pub(super) fn failed(why: String) -> Fault {
    Fault::Failed(format!("its processor cannot go on: {why}"))
}

impl StatefulTask {
    /// Fetches what the calls will read, in one round trip for each level of dependent reads.
    pub(super) async fn prefetch(&mut self, calls: &[Call<'_>], now: Time) -> Result<(), Fault> {
        let (mut lacking, mut misses) = (Vec::from_iter(calls), 0);
        for round in 0..REHEARSALS {
            let requests = self.runner.rehearse(&self.instance.engine, &mut lacking, round == 0, now);
            if requests.is_empty() {
                break;
            }
            misses = misses.max(if round == 0 { requests.len() } else { lacking.len() });
            self.fetch(requests).await?;
        }
        self.batches.out.counts.cache_misses += misses as u64;
        self.batches.out.counts.cache_hits += (calls.len() - misses) as u64;
        Ok(())
    }

    pub(super) async fn call(&mut self, call: &Call<'_>, now: Time) -> Result<(), Fault> {
        let timers = loop {
            match self.runner.run(&self.instance.engine, call, now, &mut self.batches.out) {
                Ok(timers) => break timers,
                Err(Halt::Missing(request)) => self.fetch([(call.key(), request)].into()).await?,
                Err(Halt::Failed(why)) => return Err(failed(why)),
            }
        };
        for (name, at) in timers {
            self.timers.changed(call.key(), &name, at, matches!(call, Call::Fact(..)).then_some(now));
        }
        Ok(())
    }

    pub(super) async fn fetch(&mut self, mut requests: BTreeMap<&str, ReadRequest>) -> Result<(), Fault> {
        self.doing(Activity::ReadingState);
        let small = requests.iter_mut().filter(|(key, _)| self.runner.state(key).is_small());
        small.for_each(|(_, request)| *request = ReadRequest::all());
        let stored_keys: Vec<_> = requests.keys().map(|key| self.runner.stored_key(key)).collect();
        let asked: Vec<_> = stored_keys.iter().map(|key| &**key).zip(requests.values()).collect();
        let found = self.store.read(&asked).await?;
        let any_is_new = found.iter().any(|found| found.complete && found.fields.iter().all(|(_, it)| it.is_none()));
        for (key, found) in requests.keys().zip(found) {
            self.runner.fill(&self.instance.engine, key, found).map_err(failed)?;
        }
        if let Some(unread) = self.runner.cache.unread_keys().filter(|_| any_is_new) {
            let keys = self.store.keys(&unread, INDEX_PAGE).await?;
            self.runner.cache.fill_keys(keys.as_deref(), INDEX_PAGE);
        }
        // Migrated fields may fill the batch before any call is made.
        self.note_changes();
        self.doing(Activity::Processing);
        Ok(())
    }

    /// Deletes fields of cleared keys, as many as the open batch may still take.
    pub(super) async fn purge(&mut self) -> Result<(), Fault> {
        while self.purged < self.may_purge
            && let Some(purge) = self.runner.next_purge()
        {
            self.doing(Activity::ReadingState);
            let names = self.store.names(&purge.stored_key, purge.limit()).await?;
            let before = self.runner.cache.changed_bytes();
            if self.runner.purge(&purge, names) {
                self.fetch([(&*purge.key, ReadRequest::all())].into()).await?;
                self.runner.move_back(&purge.key);
            }
            self.purged += self.runner.cache.changed_bytes().saturating_sub(before);
            self.note_changes();
            self.trim();
        }
        Ok(())
    }

    /// Writes the dead letters whose records did not come along, reading those from their sources again.
    pub(super) async fn write_deferred_letters(&mut self) -> Result<(), Fault> {
        let (instance, letters) = (&self.instance, std::mem::take(&mut self.batches.out.deferred));
        let mut wanted: BTreeMap<TaskId, BTreeSet<i64>> = BTreeMap::new();
        for letter in letters.iter().filter(|letter| instance.plan().source_of(&letter.topic).is_some()) {
            let partition = TaskId { topic: letter.topic.as_str().into(), partition: letter.partition };
            wanted.entry(partition).or_default().insert(letter.offset);
        }
        let mut found = BTreeMap::new();
        for (id, offsets) in &wanted {
            let offsets: Vec<_> = offsets.iter().copied().collect();
            self.doing(Activity::Rereading);
            let records = instance.services.log.reread(id, &offsets).await?;
            found.extend(offsets.into_iter().map(|offset| id.origin(offset)).zip(records));
        }
        for letter in &letters {
            let record = found.get(&letter.origin()).and_then(Option::as_ref);
            instance.engine.write_dead_letter(record, letter.origin(), &letter.cause, &mut self.batches.out);
        }
        Ok(())
    }
}
