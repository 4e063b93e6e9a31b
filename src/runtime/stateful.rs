//! The life of a running stateful task: read, process, commit, then apply to Redis, each beside the others.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use tokio::task::JoinHandle;
use tokio::time::Instant;

use super::keeper::Keeper;
use super::mirror::Mirror;
use super::outbox::Outbox;
use super::task::{Stop, TICK, show_lag};
use super::{Activity, Advance, Chunk, Env, Fault, Reader, TaskId, next_chunk};
use crate::engine::{Parcel, Step};
use crate::record::{Record, Time};
use crate::state::Change;

/// The most parcels that are read at once.
const PARCELS: usize = 32;

/// With more parcels than this still to fetch, the task is behind.
const BACKLOG: i64 = 128;

/// The most facts, timers or flagged keys whose state is fetched together. A parcel is never split for it.
const FACTS: usize = 448;
const KEYS: usize = 256;

/// The most committed batches that wait for Redis.
const MAX_UNAPPLIED: usize = 2;

pub(super) struct Stateful {
    env: Arc<Env>,
    task: TaskId,
    processor: usize,
    /// Another processor's barriers wait for this one's timers.
    is_awaited: bool,
    keeper: Keeper,
    outbox: Outbox,
    reader: Box<dyn Reader>,
    /// Parcels that are read and not yet processed, and the position after them.
    parcels: Vec<(i64, Record<'static>)>,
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
    applying: Option<JoinHandle<Result<Mirror, Fault>>>,
}

impl Stateful {
    pub async fn start(
        env: &Arc<Env>,
        task: &TaskId,
        processor: usize,
        mirror: Mirror,
        outbox: Outbox,
        reader: Box<dyn Reader>,
    ) -> Result<Self, Fault> {
        let keeper = Keeper::load(env, task, processor, mirror).await?;
        Ok(Self {
            env: env.clone(),
            task: task.clone(),
            processor,
            is_awaited: env.plan().feeds_a_processor(processor),
            unstarted: keeper.flagged_keys(),
            read_to: outbox.position(),
            keeper,
            outbox,
            reader,
            parcels: Vec::new(),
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
            self.keeper.timers.tend(&self.env, &self.task, self.processor);
            self.outbox.advance_timers(self.keeper.timers.fired_to().filter(|_| self.is_awaited));
            // Redis's timers are the true ones only when it has everything, so a firing first lets the pipeline empty.
            let firing = self.keeper.timers.may_fire(self.outbox.position()).filter(|_| self.unstarted.is_empty());
            let settled = self.outbox.is_settled() && self.unapplied.is_empty() && self.applying.is_none();
            let taking = !stopping && firing.is_none() && !self.is_full();
            match firing {
                _ if stopping && settled => return Ok(()),
                Some(time) if settled => {
                    self.fire(time).await?;
                    continue;
                }
                _ if taking && !(self.unstarted.is_empty() && self.parcels.is_empty()) => {
                    self.work().await?;
                    tokio::task::yield_now().await;
                    continue;
                }
                _ => {}
            }

            let seal_at = self.outbox.seal_at(!taking).filter(|_| self.unapplied.len() < MAX_UNAPPLIED);
            if seal_at.is_some_and(|at| at <= Instant::now()) {
                self.sealed = self.keeper.cache.seal();
                self.outbox.seal(&self.sealed, !taking);
                continue;
            }
            if self.applying.is_none() {
                self.applying = self.unapplied.pop_front().map(|(changes, position)| self.apply(changes, position));
            }

            let timer_at = self.keeper.timers.idle_for(self.env.now()).map(|idle| Instant::now() + idle.min(TICK));
            let wake_at = seal_at.into_iter().chain(timer_at).fold(next_tick, Instant::min);
            self.doing(match () {
                () if self.outbox.is_committing() => Activity::Committing,
                () if self.applying.is_some() => Activity::WritingState,
                () if self.outbox.is_settled() => Activity::Reading,
                () => Activity::Committing,
            });
            tokio::select! {
                biased;
                news = self.outbox.news() => if let Some(checkpoint) = news? {
                    self.unapplied.push_back((std::mem::take(&mut self.sealed), checkpoint + 1));
                },
                mirror = finished(&mut self.applying) => {
                    self.keeper.mirror = mirror?;
                    self.keeper.cache.applied();
                    self.trim();
                }
                () = stop.asked(), if !stopping => {}
                () = self.keeper.timers.barrier() => {}
                () = tokio::time::sleep_until(wake_at) => {}
                chunk = next_chunk(&mut *self.reader, PARCELS), if taking => self.take(&*chunk?),
            }
            if next_tick <= Instant::now() {
                self.tick().await?;
                next_tick = Instant::now() + TICK;
            }
        }
    }

    fn doing(&self, activity: Activity) {
        self.env.world.board.doing(&self.task, activity);
    }

    fn is_full(&self) -> bool {
        self.outbox.is_full(self.keeper.cache.changed_bytes())
    }

    fn take(&mut self, chunk: &dyn Chunk) {
        self.read_to = chunk.position();
        self.outbox.behind = self.reader.end().is_some_and(|end| end - self.read_to >= BACKLOG);
        self.parcels.extend(chunk.records().map(|(offset, record)| (offset, record.to_static())));
        if self.parcels.is_empty() {
            self.outbox.advance(self.read_to, false);
        }
    }

    /// Revisits flagged keys or processes queued parcels, until the open batch is full.
    async fn work(&mut self) -> Result<(), Fault> {
        self.doing(Activity::Processing);
        let now = self.env.now();
        if !self.unstarted.is_empty() {
            let mut keys = self.unstarted.split_off(self.unstarted.len().saturating_sub(KEYS));
            let steps: Vec<_> = keys.iter().map(|key| Step::Start { key }).collect();
            let done = self.run_apart_from_input(&steps, now).await?;
            self.unstarted.extend(keys.drain(done..));
            return Ok(());
        }
        self.process_parcels(now).await?;
        self.trim();
        self.keeper.bury(&mut self.outbox.out).await
    }

    async fn process_parcels(&mut self, now: Time) -> Result<(), Fault> {
        let (parcels, task) = (std::mem::take(&mut self.parcels), self.task.clone());
        let (mut steps, mut places) = (Vec::with_capacity(FACTS + Parcel::MAX_FACTS), Vec::new());
        for (offset, record) in &parcels {
            places.push(open(&task, *offset, record, &mut steps)?);
            if steps.len() >= FACTS || places.len() == self.prefetched {
                break;
            }
        }
        if self.prefetched == 0 {
            self.keeper.prefetch(&steps, now, &mut self.outbox.out).await?;
            self.prefetched = places.len();
        }
        let mut done = 0;
        for ((offset, record), place) in parcels.iter().zip(places) {
            if self.is_full() {
                break;
            }
            if place.is_none() {
                self.env.engine.bury_stray(record, task.origin(*offset), &mut self.outbox.out);
            }
            for step in &steps[place.unwrap_or_default()] {
                self.keeper.run(step, now, &mut self.outbox.out).await?;
            }
            done += 1;
            self.outbox.advance(if done == parcels.len() { self.read_to } else { offset + 1 }, true);
        }
        drop(steps);
        (self.parcels, self.prefetched) = (parcels.into_iter().skip(done).collect(), self.prefetched - done);
        Ok(())
    }

    async fn fire(&mut self, time: Time) -> Result<(), Fault> {
        self.doing(Activity::ReadingState);
        let earliest = self.keeper.mirror.timers(KEYS).await?;
        self.doing(Activity::Processing);
        let due = self.keeper.timers.pick(earliest, KEYS, time);
        let steps: Vec<_> =
            due.iter().map(|timer| Step::Timer { key: &timer.key, name: &timer.name, at: timer.at }).collect();
        // Those that the batch has no room for are still due, so the next reading finds them.
        self.run_apart_from_input(&steps, time).await.map(drop)
    }

    /// Runs steps until the open batch is full, and says how many that was.
    async fn run_apart_from_input(&mut self, steps: &[Step<'_>], now: Time) -> Result<usize, Fault> {
        self.keeper.prefetch(steps, now, &mut self.outbox.out).await?;
        let mut done = 0;
        while let Some(step) = steps.get(done).filter(|_| !self.is_full()) {
            match step {
                // An earlier one has moved it. If it is still due, the next reading finds it.
                Step::Timer { key, name, .. } if self.keeper.cache.timer_changed(key, name) => {}
                _ => self.keeper.run(step, now, &mut self.outbox.out).await?,
            }
            done += 1;
        }
        let worked = self.keeper.cache.changed_bytes() > 0 || self.outbox.out.bytes > 0;
        self.outbox.advance(self.outbox.position(), worked);
        self.trim();
        Ok(done)
    }

    /// What was fetched for queued parcels stays until they are processed.
    fn trim(&mut self) {
        if self.prefetched == 0 {
            self.keeper.cache.trim();
        }
    }

    fn apply(&self, changes: Vec<Change>, position: i64) -> JoinHandle<Result<Mirror, Fault>> {
        let (mut mirror, to) = (self.keeper.mirror.clone(), Advance { position, fresh: self.env.now(), dirty: false });
        actix::spawn(async move { mirror.apply(&changes, to).await.map(|()| mirror) })
    }

    /// Shows the task's status. An idle task also looks whether Redis still has its shard, which look-ups rely on.
    async fn tick(&mut self) -> Result<(), Fault> {
        let (flagged, waited) = (self.keeper.summary(), self.keeper.timers.waited());
        self.env.world.board.update(&self.task, |status| {
            show_lag(status, &*self.reader);
            status.barrier_wait = waited.as_ref().map(Duration::as_secs_f64);
            if let Some(flagged) = flagged {
                status.flagged = flagged;
            }
        });
        if self.applying.is_none() {
            self.doing(Activity::ReadingState);
            self.keeper.mirror.read(&[]).await?;
        }
        Ok(())
    }
}

/// Adds the steps in a record of the input topic, and says where they are; `None` if it is no parcel.
fn open<'a>(
    task: &'a TaskId,
    offset: i64,
    record: &'a Record,
    steps: &mut Vec<Step<'a>>,
) -> Result<Option<Range<usize>>, Fault> {
    let Some(parcel) = record.value.as_deref().filter(|value| Parcel::is_one(value)) else { return Ok(None) };
    let first = steps.len();
    Parcel::open(parcel, |envelope| steps.push(Step::Fact(envelope, task.origin(offset))))
        .map_err(|why| Fault::Failed(format!("offset {offset} of {task} cannot be read: {why}")))?;
    Ok(Some(first..steps.len()))
}

/// Waits for the write in a slot and empties it, or for ever if there is none.
async fn finished(slot: &mut Option<JoinHandle<Result<Mirror, Fault>>>) -> Result<Mirror, Fault> {
    let Some(write) = slot else { return std::future::pending().await };
    let written = write.await;
    *slot = None;
    written.unwrap_or_else(|why| Err(Fault::State(format!("a write to Redis ended early: {why}"))))
}
