//! The life of a running stateful task: read, process, commit, then apply to Redis, each beside the others.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use tokio::task::JoinHandle;
use tokio::time::Instant;

use super::batches::PendingBatches;
use super::fenced_store::FencedStore;
use super::keeper::Keeper;
use super::task::{Stop, TICK, show_lag};
use super::{Activity, Advance, Chunk, Fault, Instance, Reader, TaskId, next_chunk};
use crate::engine::{Call, RepartitionRecord};
use crate::record::{Record, Time};
use crate::state::Change;

/// The most repartition records that are read at once.
const CHUNK: usize = 32;

/// With more repartition records than this still to fetch, the task is behind.
const BACKLOG: i64 = 128;

/// The most facts, timers or flagged keys whose state is fetched together. A repartition record is never split for it.
const FACTS: usize = 448;
const KEYS: usize = 256;

/// The most committed batches that wait for Redis.
const MAX_UNAPPLIED: usize = 2;

pub(super) struct Stateful {
    instance: Arc<Instance>,
    task: TaskId,
    processor: usize,
    /// Another processor's barriers wait for this one's timers.
    is_awaited: bool,
    keeper: Keeper,
    batches: PendingBatches,
    reader: Box<dyn Reader>,
    /// Repartition records that are read and not yet processed, and the position after them.
    repartitions: Vec<(i64, Record<'static>)>,
    read_to: i64,
    /// How many of them have had their state fetched.
    prefetched: usize,
    /// Flagged keys that have not been revisited yet. They come before any input.
    unstarted: Vec<String>,
    /// The changes of the batch at the committer.
    sealed: Vec<Change>,
    /// The changes of committed batches, each with the changelog position after it.
    unapplied: VecDeque<(Vec<Change>, i64)>,
    /// It runs on its own, since a read may wait for the connection that it is making.
    applying: Option<JoinHandle<Result<FencedStore, Fault>>>,
}

impl Stateful {
    pub async fn start(
        instance: &Arc<Instance>,
        task: &TaskId,
        processor: usize,
        store: FencedStore,
        batches: PendingBatches,
        reader: Box<dyn Reader>,
    ) -> Result<Self, Fault> {
        let keeper = Keeper::load(instance, task, processor, store).await?;
        Ok(Self {
            instance: instance.clone(),
            task: task.clone(),
            processor,
            is_awaited: instance.plan().feeds_a_processor(processor),
            unstarted: keeper.flagged_keys(),
            read_to: batches.position(),
            keeper,
            batches,
            reader,
            repartitions: Vec::new(),
            prefetched: 0,
            sealed: Vec::new(),
            unapplied: VecDeque::new(),
            applying: None,
        })
    }

    /// Works until it is asked to stop and all that it did is in Kafka and Redis.
    pub async fn run(mut self, stop: &mut Stop) -> Result<(), Fault> {
        let mut next_tick = Instant::now();
        loop {
            let stopping = stop.is_asked();
            self.keeper.timers.start_barrier(&self.instance, &self.task, self.processor);
            self.batches.advance_timers(self.keeper.timers.fired_to().filter(|_| self.is_awaited));
            // Redis's timers are the true ones only when it has everything, so a firing first lets the pipeline empty.
            let firing = self.keeper.timers.may_fire(self.batches.position()).filter(|_| self.unstarted.is_empty());
            let settled = self.batches.is_settled() && self.unapplied.is_empty() && self.applying.is_none();
            let taking = !stopping && firing.is_none() && !self.is_full();
            match firing {
                _ if stopping && settled => return Ok(()),
                Some(time) if settled => {
                    self.fire(time).await?;
                    continue;
                }
                _ if taking && !(self.unstarted.is_empty() && self.repartitions.is_empty()) => {
                    self.work().await?;
                    tokio::task::yield_now().await;
                    continue;
                }
                _ => {}
            }

            let seal_at = self.batches.seal_at(!taking).filter(|_| self.unapplied.len() < MAX_UNAPPLIED);
            if seal_at.is_some_and(|at| at <= Instant::now()) {
                self.sealed = self.keeper.cache.seal();
                self.batches.seal(&self.sealed, !taking);
                continue;
            }
            if self.applying.is_none() {
                self.applying = self.unapplied.pop_front().map(|(changes, position)| self.apply(changes, position));
            }

            let timer_at = self.keeper.timers.idle_for(self.instance.now()).map(|idle| Instant::now() + idle.min(TICK));
            let wake_at = seal_at.into_iter().chain(timer_at).fold(next_tick, Instant::min);
            self.doing(match () {
                () if self.batches.is_committing() => Activity::Committing,
                () if self.applying.is_some() => Activity::WritingState,
                () if self.batches.is_settled() => Activity::Reading,
                () => Activity::Committing,
            });
            tokio::select! {
                biased;
                news = self.batches.news() => if let Some(checkpoint) = news? {
                    self.unapplied.push_back((std::mem::take(&mut self.sealed), checkpoint + 1));
                },
                store = finished(&mut self.applying) => {
                    self.keeper.store = store?;
                    self.keeper.cache.applied();
                    self.trim();
                }
                () = stop.asked(), if !stopping => {}
                () = self.keeper.timers.barrier() => {}
                () = tokio::time::sleep_until(wake_at) => {}
                chunk = next_chunk(&mut *self.reader, CHUNK), if taking => self.take(&*chunk?),
            }
            if next_tick <= Instant::now() {
                self.tick().await?;
                next_tick = Instant::now() + TICK;
            }
        }
    }

    fn doing(&self, activity: Activity) {
        self.instance.services.board.doing(&self.task, activity);
    }

    fn is_full(&self) -> bool {
        self.batches.is_full(self.keeper.cache.changed_bytes())
    }

    fn take(&mut self, chunk: &dyn Chunk) {
        self.read_to = chunk.position();
        self.batches.behind = self.reader.end().is_some_and(|end| end - self.read_to >= BACKLOG);
        self.repartitions.extend(chunk.records().map(|(offset, record)| (offset, record.to_static())));
        if self.repartitions.is_empty() {
            self.batches.advance(self.read_to, false);
        }
    }

    /// Revisits flagged keys or processes queued repartition records, until the open batch is full.
    async fn work(&mut self) -> Result<(), Fault> {
        self.doing(Activity::Processing);
        let now = self.instance.now();
        if !self.unstarted.is_empty() {
            let mut keys = self.unstarted.split_off(self.unstarted.len().saturating_sub(KEYS));
            let calls: Vec<_> = keys.iter().map(|key| Call::Start { key }).collect();
            let done = self.run_apart_from_input(&calls, now).await?;
            self.unstarted.extend(keys.drain(done..));
            return Ok(());
        }
        self.process_input(now).await?;
        self.trim();
        self.keeper.write_dead_letter(&mut self.batches.out).await
    }

    async fn process_input(&mut self, now: Time) -> Result<(), Fault> {
        let (repartitions, task) = (std::mem::take(&mut self.repartitions), self.task.clone());
        let (mut calls, mut places) = (Vec::with_capacity(FACTS + RepartitionRecord::MAX_FACTS), Vec::new());
        for (offset, record) in &repartitions {
            places.push(open(&task, *offset, record, &mut calls)?);
            if calls.len() >= FACTS || places.len() == self.prefetched {
                break;
            }
        }
        if self.prefetched == 0 {
            self.keeper.prefetch(&calls, now, &mut self.batches.out).await?;
            self.prefetched = places.len();
        }
        let mut done = 0;
        for ((offset, record), place) in repartitions.iter().zip(places) {
            if self.is_full() {
                break;
            }
            if place.is_none() {
                self.instance.engine.dead_letter_stray(record, task.origin(*offset), &mut self.batches.out);
            }
            for call in &calls[place.unwrap_or_default()] {
                self.keeper.run(call, now, &mut self.batches.out).await?;
            }
            done += 1;
            self.batches.advance(if done == repartitions.len() { self.read_to } else { offset + 1 }, true);
        }
        drop(calls);
        (self.repartitions, self.prefetched) = (repartitions.into_iter().skip(done).collect(), self.prefetched - done);
        Ok(())
    }

    async fn fire(&mut self, time: Time) -> Result<(), Fault> {
        self.doing(Activity::ReadingState);
        let earliest = self.keeper.store.timers(KEYS).await?;
        self.doing(Activity::Processing);
        let due = self.keeper.timers.pick(earliest, KEYS, time);
        let calls: Vec<_> =
            due.iter().map(|timer| Call::Timer { key: &timer.key, name: &timer.name, at: timer.at }).collect();
        // Those that the batch has no room for are still due, so the next reading finds them.
        self.run_apart_from_input(&calls, time).await.map(drop)
    }

    /// Runs steps until the open batch is full, and says how many that was.
    async fn run_apart_from_input(&mut self, calls: &[Call<'_>], now: Time) -> Result<usize, Fault> {
        self.keeper.prefetch(calls, now, &mut self.batches.out).await?;
        let mut done = 0;
        while let Some(call) = calls.get(done).filter(|_| !self.is_full()) {
            match call {
                // An earlier one has moved it. If it is still due, the next reading finds it.
                Call::Timer { key, name, .. } if self.keeper.cache.timer_changed(key, name) => {}
                _ => self.keeper.run(call, now, &mut self.batches.out).await?,
            }
            done += 1;
        }
        let worked = self.keeper.cache.changed_bytes() > 0 || self.batches.out.bytes > 0;
        self.batches.advance(self.batches.position(), worked);
        self.trim();
        Ok(done)
    }

    /// What was fetched for queued repartition records stays until they are processed.
    fn trim(&mut self) {
        if self.prefetched == 0 {
            self.keeper.cache.trim();
        }
    }

    fn apply(&self, changes: Vec<Change>, position: i64) -> JoinHandle<Result<FencedStore, Fault>> {
        let (mut store, to) =
            (self.keeper.store.clone(), Advance { position, fresh: self.instance.now(), dirty: false });
        actix::spawn(async move { store.apply(&changes, to).await.map(|()| store) })
    }

    /// Shows the task's status. An idle task also looks whether Redis still has its shard, which look-ups rely on.
    async fn tick(&mut self) -> Result<(), Fault> {
        let (flagged, waited) = (self.keeper.summary(), self.keeper.timers.waited());
        self.instance.services.board.update(&self.task, |status| {
            show_lag(status, &*self.reader);
            status.barrier_wait = waited.as_ref().map(Duration::as_secs_f64);
            if let Some(flagged) = flagged {
                status.flagged = flagged;
            }
        });
        if self.applying.is_none() {
            self.doing(Activity::ReadingState);
            self.keeper.store.read(&[]).await?;
        }
        Ok(())
    }
}

/// Adds the steps in a record of the input topic, and says where they are; `None` if it is no repartition record.
fn open<'a>(
    task: &'a TaskId,
    offset: i64,
    record: &'a Record,
    calls: &mut Vec<Call<'a>>,
) -> Result<Option<Range<usize>>, Fault> {
    let Some(repartition) = record.value.as_deref().filter(|value| RepartitionRecord::is_one(value)) else {
        return Ok(None);
    };
    let first = calls.len();
    RepartitionRecord::open(repartition, |envelope| calls.push(Call::Fact(envelope, task.origin(offset))))
        .map_err(|why| Fault::Failed(format!("offset {offset} of {task} cannot be read: {why}")))?;
    Ok(Some(first..calls.len()))
}

/// Waits for the write in a slot and empties it, or for ever if there is none.
async fn finished(slot: &mut Option<JoinHandle<Result<FencedStore, Fault>>>) -> Result<FencedStore, Fault> {
    let Some(write) = slot else { return std::future::pending().await };
    let written = write.await;
    *slot = None;
    written.unwrap_or_else(|why| Err(Fault::State(format!("a write to Redis ended early: {why}"))))
}
