//! An owner's hold on its shard in Redis: every read is checked, and every write is fenced.

use std::sync::Arc;

use super::{Advance, Env, Fault, Fence, Meta, Shard, Store, Timer};
use crate::event::Time;
use crate::state::{Change, Found, Want};

/// Redis does nothing else while a script runs, so one takes about this many bytes at most.
const PART_BYTES: usize = 4 << 20;

#[derive(Clone)]
pub(super) struct Mirror {
    store: Arc<dyn Store>,
    script_changes: usize,
    shard: Shard,
    fence: Fence,
    fresh: Time,
}

impl Mirror {
    /// The hold that a claim gave.
    pub fn new(env: &Env, shard: Shard, claimed: &Meta) -> Self {
        let (store, script_changes) = (env.world.store.clone(), env.tuning.script_changes);
        Self { store, script_changes, shard, fence: claimed.fence, fresh: claimed.fresh }
    }

    pub fn position(&self) -> i64 {
        self.fence.position
    }

    /// When the shard last had all of its changelog.
    pub fn fresh(&self) -> Time {
        self.fresh
    }

    pub async fn read(&self, wants: &[(&str, &Want)]) -> Result<Vec<Found>, Fault> {
        let (meta, found) = self.store.read(&self.shard, wants).await?;
        self.check(meta).map(|()| found)
    }

    pub async fn timers(&self, limit: usize) -> Result<Vec<Timer>, Fault> {
        let (meta, timers) = self.store.timers(&self.shard, limit).await?;
        self.check(meta).map(|()| timers)
    }

    /// An absent field means nothing unless Redis still has all that this owner gave it. It may have more,
    /// from a write under way, whose fields the cache answers for.
    fn check(&self, meta: Option<Meta>) -> Result<(), Fault> {
        let Fence { epoch, position, .. } = self.fence;
        let found = match meta.map(|meta| meta.fence) {
            None => "is gone".to_owned(),
            Some(found) if found.epoch != epoch => format!("has epoch {}, not {}", found.epoch.0, epoch.0),
            Some(found) if found.position < position => format!("went back from {position} to {}", found.position),
            Some(_) => return Ok(()),
        };
        Err(Fault::State(format!("shard {} in Redis {found}", self.shard)))
    }

    /// Writes changes in parts. The position moves only with the last.
    pub async fn apply(&mut self, mut changes: &[Change], to: Advance) -> Result<(), Fault> {
        loop {
            let mut bytes = 0;
            let fits = |change: &&Change| {
                let before = bytes;
                bytes += change.name.len() + change.value.as_ref().map_or(0, |value| value.len());
                before < PART_BYTES
            };
            let (part, rest) = changes.split_at(changes.iter().take(self.script_changes).take_while(fits).count());
            let to = if rest.is_empty() {
                to
            } else {
                Advance { position: self.fence.position, fresh: self.fresh, dirty: true }
            };
            self.store.apply(&self.shard, self.fence, part, to).await?;
            (self.fence.position, self.fresh) = (to.position, to.fresh);
            self.fence.writes += 1;
            if rest.is_empty() {
                return Ok(());
            }
            changes = rest;
        }
    }

    /// Empties the shard.
    pub async fn wipe(&mut self) -> Result<(), Fault> {
        let mut cursor = 0;
        loop {
            cursor = self.store.wipe(&self.shard, self.fence, cursor).await?;
            self.fence.position = Fence::NOWHERE;
            self.fence.writes += 1;
            if cursor == 0 {
                return Ok(());
            }
        }
    }
}
