//! Gives Redis a task's changes, each batch's once Kafka has committed it.

use std::collections::VecDeque;

use tokio::task::JoinHandle;

use crate::record::Time;
use crate::runtime::fenced_store::FencedStore;
use crate::runtime::{Advance, Fault};
use crate::state::Change;

/// The most committed batches that wait for Redis.
const MAX_WAITING: usize = 2;

#[derive(Default)]
pub(super) struct StoreWriter {
    /// The changes of the batch at the committer.
    pub sealed: Vec<Change>,
    /// The changes of committed batches, each with the changelog position after it.
    waiting: VecDeque<(Vec<Change>, i64)>,
    /// It runs on its own, since a read may wait for the connection that it is making.
    writing: Option<JoinHandle<Result<FencedStore, Fault>>>,
}

impl StoreWriter {
    pub fn has_room(&self) -> bool {
        self.waiting.len() < MAX_WAITING
    }

    pub fn is_writing(&self) -> bool {
        self.writing.is_some()
    }

    /// True if Redis has every committed batch.
    pub fn is_idle(&self) -> bool {
        self.waiting.is_empty() && self.writing.is_none()
    }

    /// Notes that the sealed batch has committed, with its checkpoint at this offset.
    pub fn committed(&mut self, checkpoint: i64) {
        self.waiting.push_back((std::mem::take(&mut self.sealed), checkpoint + 1));
    }

    /// Begins the next write, unless one is under way.
    pub fn start(&mut self, store: &FencedStore, now: Time) {
        if self.writing.is_none()
            && let Some((changes, position)) = self.waiting.pop_front()
        {
            let (mut store, to) = (store.clone(), Advance { position, fresh: now, dirty: false });
            self.writing = Some(actix::spawn(async move { store.apply(&changes, to).await.map(|()| store) }));
        }
    }

    /// Waits for the write under way, or for ever if there is none. Gives the store as that left it.
    pub async fn written(&mut self) -> Result<FencedStore, Fault> {
        let Some(write) = &mut self.writing else { return std::future::pending().await };
        let written = write.await;
        self.writing = None;
        written.unwrap_or_else(|why| Err(Fault::State(format!("a write to Redis ended early: {why}"))))
    }
}
