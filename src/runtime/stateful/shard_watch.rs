//! Decides when a task looks whether Redis still has its shard, which look-ups rely on.
//!
//! A failover takes back recent writes, so a task that has written looks each second. The others take turns, and since a
//! server that loses one shard loses many, all look as soon as any has found a loss.

use std::sync::atomic::Ordering;
use std::time::Duration;

use tokio::time::Instant;

use crate::runtime::Instance;

/// Between two idle shards' turns.
const TURN: Duration = Duration::from_millis(500);

/// For how long a write counts as recent.
const RECENT: Duration = Duration::from_secs(10);

pub(super) struct ShardWatch {
    wrote_at: Instant,
    looked_at: Instant,
    /// Among the instance's shards.
    place: u32,
    /// The instance's count when this last looked.
    losses: u64,
}

impl ShardWatch {
    pub fn new(instance: &Instance) -> Self {
        let (now, losses) = (Instant::now(), instance.lost_shards.load(Ordering::Relaxed));
        Self { wrote_at: now, looked_at: now, place: instance.shards_watched.fetch_add(1, Ordering::Relaxed), losses }
    }

    pub fn wrote(&mut self) {
        self.wrote_at = Instant::now();
    }

    /// It is asked each second.
    pub fn is_due(&mut self, instance: &Instance) -> bool {
        let losses = instance.lost_shards.load(Ordering::Relaxed);
        let is_due = std::mem::replace(&mut self.losses, losses) != losses
            || self.wrote_at.elapsed() < RECENT
            || self.takes_turn(instance);
        if is_due {
            self.looked_at = Instant::now();
        }
        is_due
    }

    /// Each looks once in a round, which is as many turns as the instance has shards.
    fn takes_turn(&self, instance: &Instance) -> bool {
        let shards = instance.stateful_tasks.count() as u32;
        let turn = |at: Instant| (at - instance.started).div_duration_f64(TURN) as u32 + shards - self.place % shards;
        turn(Instant::now()) / shards > turn(self.looked_at) / shards
    }
}
