//! An owner's hold on its shard in Redis: every read is checked, and every write is fenced.

mod room;
mod wait;

use std::sync::Arc;

use self::room::Allowance;
use self::wait::Waiter;
use super::{
    Advance, Applied, Epoch, Fault, Fence, Instance, Lineage, Meta, Shard, Store, TaskId, Timer, WhenFull, Wiped,
};
use crate::record::Time;
use crate::state::{Change, Names, Range, ReadRequest, ReadResult};

/// Redis does nothing else while a script runs, so one takes about this many bytes at most.
const PART_BYTES: usize = 4 << 20;

#[derive(Clone)]
pub(super) struct FencedStore {
    store: Arc<dyn Store>,
    waiter: Waiter,
    script_changes: usize,
    shard: Shard,
    fence: Fence,
    fresh: Time,
    allowance: Allowance,
    has_waited_for_room: bool,
}

impl FencedStore {
    /// Takes a task's shard, if its epoch is still `seen`.
    pub async fn claim(
        instance: &Instance,
        task: &TaskId,
        shard: Shard,
        seen: Option<Epoch>,
        epoch: Epoch,
        lineage: &Lineage,
    ) -> Result<Self, Fault> {
        let (store, waiter) =
            (instance.services.store.clone(), Waiter::new(instance.services.board.clone(), task.clone()));
        let Meta { fence, fresh, .. } = waiter.retry(async || store.claim(&shard, seen, epoch, lineage).await).await?;
        let (script_changes, allowance) = (instance.config.script_changes, Allowance::default());
        Ok(Self { store, waiter, script_changes, shard, fence, fresh, allowance, has_waited_for_room: false })
    }

    pub fn position(&self) -> i64 {
        self.fence.position
    }

    /// When the shard last had all of its changelog.
    pub fn fresh(&self) -> Time {
        self.fresh
    }

    /// True if a write has waited for a full Redis, which can take any time.
    pub fn has_waited_for_room(&self) -> bool {
        self.has_waited_for_room
    }

    pub async fn read(&self, wants: &[(&str, &ReadRequest)]) -> Result<Vec<ReadResult>, Fault> {
        let (meta, found) = self.waiter.retry(async || self.store.read(&self.shard, wants).await).await?;
        self.check(meta).map(|()| found)
    }

    pub async fn names(&self, key: &str, limit: usize) -> Result<Names, Fault> {
        let (meta, names) = self.waiter.retry(async || self.store.names(&self.shard, key, limit).await).await?;
        self.check(meta).map(|()| names)
    }

    pub async fn keys(&self, range: &Range, limit: usize) -> Result<Option<Vec<String>>, Fault> {
        let (meta, keys) = self.waiter.retry(async || self.store.keys(&self.shard, range, limit).await).await?;
        self.check(meta).map(|()| keys)
    }

    pub async fn timers(&self, limit: usize) -> Result<Vec<Timer>, Fault> {
        let (meta, timers) = self.waiter.retry(async || self.store.timers(&self.shard, limit).await).await?;
        self.check(meta).map(|()| timers)
    }

    /// An absent field means nothing unless Redis still has all that this owner gave it. It may have more,
    /// from a write under way, whose fields the cache answers for.
    fn check(&self, meta: Option<Meta>) -> Result<(), Fault> {
        let Fence { epoch, position, .. } = self.fence;
        let found = match meta.map(|meta| meta.fence) {
            None => "is gone".to_owned(),
            Some(found) if found.epoch != epoch => format!("has epoch {}, not {}", found.epoch.0, epoch.0),
            Some(found) if found.position >= position => return Ok(()),
            Some(found) if found.position == Fence::NOWHERE => "is to be rebuilt".to_owned(),
            Some(found) => format!("went back from {position} to {}", found.position),
        };
        Err(Fault::State(format!("shard {} in Redis {found}", self.shard)))
    }

    /// Writes changes in parts. The position moves only with the last. It waits for as long as Redis has no room for them.
    pub async fn apply(&mut self, changes: &[Change], to: Advance) -> Result<(), Fault> {
        // One command then writes all of a key's fields. The sort is stable, so a field's changes keep their order.
        let mut changes: Vec<&Change> = changes.iter().collect();
        changes.sort_by(|a, b| (a.slot, &a.key).cmp(&(b.slot, &b.key)));
        let mut written = self.write_first_part(&changes, to).await?;
        // Look-ups wait for a shard that is between two states, so a full Redis takes the rest of what it has begun.
        while written < changes.len() {
            written += self.write_part(&changes[written..], to, WhenFull::Write).await?.map_err(Fault::Away)?;
        }
        Ok(())
    }

    /// Writes the first part once Redis has room, or at once if all the changes together take next to none.
    async fn write_first_part(&mut self, changes: &[&Change], to: Advance) -> Result<usize, Fault> {
        let (mut wait, mut measured) = (None, false);
        loop {
            let why = match self.write_part(changes, to, WhenFull::Refuse).await? {
                Ok(written) => {
                    self.allowance = Allowance::default();
                    return Ok(written);
                }
                Err(why) => why,
            };
            // A full Redis refuses a write before it looks at the fence, and a stale owner must not wait for ever.
            self.read(&[]).await?;
            if !std::mem::replace(&mut measured, true) {
                let growth = self.waiter.retry(async || room::growth(&*self.store, &self.shard, changes).await).await?;
                if self.allowance.take(growth) {
                    return self.write_part(changes, to, WhenFull::Write).await?.map_err(Fault::Away);
                }
            }
            self.has_waited_for_room = true;
            wait.get_or_insert_with(|| self.waiter.begin()).pause(&why).await;
        }
    }

    /// Writes as many of the changes as one write takes. Gives that number, or the word that Redis is full.
    async fn write_part(
        &mut self,
        changes: &[&Change],
        to: Advance,
        when_full: WhenFull,
    ) -> Result<Result<usize, String>, Fault> {
        let mut bytes = 0;
        let fits = |change: &&&Change| {
            let before = bytes;
            bytes += change.name.len() + change.value.as_ref().map_or(0, |value| value.len());
            before < PART_BYTES
        };
        let part = &changes[..changes.iter().take(self.script_changes).take_while(fits).count()];
        let part = &part[..self.store.fitting(part)];
        let midway = Advance { position: self.fence.position, fresh: self.fresh, dirty: true };
        let to = if part.len() == changes.len() { to } else { midway };
        // If an earlier try did run, this one no longer meets the fence, and the task is handed off anew.
        match self.waiter.retry(async || self.store.apply(&self.shard, self.fence, part, to, when_full).await).await? {
            Applied::Full(why) => Ok(Err(why)),
            Applied::Done => {
                (self.fence.position, self.fresh) = (to.position, to.fresh);
                self.fence.writes += 1;
                Ok(Ok(part.len()))
            }
        }
    }

    /// Empties the shard. A pass that changed nodes midway has missed keys, so it ends with one that finds none.
    pub async fn wipe(&mut self) -> Result<(), Fault> {
        let (mut from, mut any) = (0, false);
        loop {
            let Wiped { cursor, found } =
                self.waiter.retry(async || self.store.wipe(&self.shard, self.fence, from).await).await?;
            self.fence.position = Fence::NOWHERE;
            self.fence.writes += 1;
            (from, any) = (cursor, any || found);
            if cursor == 0 && !std::mem::take(&mut any) {
                return Ok(());
            }
        }
    }
}
