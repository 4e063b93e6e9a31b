//! A running stateful task: it reads, processes, commits and then writes to Redis, each beside the others.

mod event_time;
mod fetch;
mod phase;
mod revisit;
mod shard_watch;
mod store_writer;

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use self::event_time::TaskTime;
use self::phase::{Conditions, Phase};
use self::shard_watch::ShardWatch;
use self::store_writer::StoreWriter;
use super::batches::PendingBatches;
use super::changelog::Times;
use super::config::Running;
use super::fenced_store::FencedStore;
use super::task::{Stop, TICK, show_lag};
use super::timers::Timers;
use super::{Activity, Chunk, Fault, Flagged, Instance, Pending, Reader, TaskId, next_chunk};
use crate::engine::{Call, RepartitionRecord, StepRunner};
use crate::record::{Record, Time};
use crate::state::{Cache, ReadRequest};

/// The most records that are read at once.
const CHUNK: usize = 32;

/// With more records than this still to fetch, the task is behind.
const BACKLOG: i64 = 128;

/// The most facts, timers or flagged keys whose state is fetched together. A record is never split for it.
const FACTS: usize = 448;
const KEYS: usize = 256;

/// A batch may purge this many bytes of changes, or as many as the last one's calls made. So purging keeps up with them.
const LEAST_PURGED: usize = 64 << 10;

pub(super) struct StatefulTask {
    instance: Arc<Instance>,
    task: TaskId,
    processor: usize,
    /// Another processor's barriers wait for this one's timers.
    is_awaited: bool,
    reader: Box<dyn Reader>,
    /// Records that are read and not yet processed, and the position after them.
    input: Vec<(i64, Record<'static>)>,
    read_to: i64,
    /// How many of them have had their state fetched.
    prefetched: usize,
    runner: StepRunner,
    running: Running,
    /// The bytes that purging has added to the open batch, and how many it may. They take no room from the calls.
    purged: usize,
    may_purge: usize,
    timers: Timers,
    time: TaskTime,
    batches: PendingBatches,
    writer: StoreWriter,
    store: FencedStore,
    shard_watch: ShardWatch,
    next_tick: Instant,
}

impl StatefulTask {
    pub async fn start(
        instance: &Arc<Instance>,
        task: &TaskId,
        processor: usize,
        store: FencedStore,
        batches: PendingBatches,
        reader: Box<dyn Reader>,
    ) -> Result<Self, Fault> {
        let (mut runner, all) =
            (StepRunner::new(processor, Cache::new(instance.config.cache_bytes)), ReadRequest::all());
        let loaded = store.read(&StepRunner::LOADED.map(|key| (key, &all))).await?;
        for (key, found) in StepRunner::LOADED.into_iter().zip(loaded) {
            runner.load(key, found).map_err(Fault::Failed)?;
        }
        runner.advance(batches.times().time);
        let mut own = Self {
            time: TaskTime::new(instance, task, processor),
            timers: Timers::new(store.timers(1).await?.first(), instance.now()),
            instance: instance.clone(),
            task: task.clone(),
            processor,
            is_awaited: instance.plan().feeds_a_processor(processor),
            reader,
            input: Vec::new(),
            read_to: batches.position(),
            prefetched: 0,
            runner,
            running: instance.stateful_tasks.clone(),
            purged: 0,
            may_purge: LEAST_PURGED,
            batches,
            writer: StoreWriter::default(),
            store,
            shard_watch: ShardWatch::new(instance),
            next_tick: Instant::now(),
        };
        own.due_event_timers(1).await?;
        Ok(own)
    }

    /// Works until it is asked to stop and all that it did is in Kafka and Redis.
    pub async fn run(mut self, stop: &mut Stop) -> Result<(), Fault> {
        let mut phase = Phase::Starting(self.unvisited());
        loop {
            self.timers.start_barrier(&self.instance, &self.task, self.processor);
            self.batches.advance_timers(self.timers.fired_to().filter(|_| self.is_awaited));
            self.keep_time();
            phase = phase.next(Conditions {
                is_asked_to_stop: stop.is_asked(),
                is_flushed: self.batches.is_settled() && self.writer.is_idle(),
                due: self.timers.may_fire(self.batches.position()),
            });
            self.time.is_processing = phase == Phase::Processing;
            match &mut phase {
                Phase::Stopped => return Ok(()),
                Phase::Firing(time) => self.fire(*time).await?,
                Phase::Starting(keys) if !self.is_full() => self.revisit(keys).await?,
                Phase::Processing if !self.is_full() => {
                    self.purge().await?;
                    if self.is_event_timers_turn() {
                        self.fire_event_timers().await?
                    } else {
                        self.take_input(stop).await?
                    }
                }
                Phase::Starting(_) | Phase::Processing | Phase::Flushing => self.wait(false, Some(&mut *stop)).await?,
                Phase::Stopping => self.wait(false, None).await?,
            }
        }
    }

    /// The input's turn: it processes what has been read, or else waits for more.
    async fn take_input(&mut self, stop: &mut Stop) -> Result<(), Fault> {
        let may_go_on = self.may_take_input();
        if may_go_on && !self.input.is_empty() {
            self.process().await?;
        } else {
            self.wait(may_go_on && !self.is_full(), Some(stop)).await?;
        }
        self.give_event_timers_their_turn();
        Ok(())
    }

    /// Seals the open batch if it is time. Otherwise it waits for the next thing that may change the phase.
    async fn wait(&mut self, takes_input: bool, stop: Option<&mut Stop>) -> Result<(), Fault> {
        let has_due = self.time.is_processing && self.runner.may_have_due_timers();
        let is_urgent = !takes_input || has_due && !self.has_room_for_event_timers();
        let seal_at = self.batches.seal_at(is_urgent).filter(|_| self.writer.has_room());
        if seal_at.is_some_and(|at| at <= Instant::now()) {
            (self.purged, self.may_purge) = (0, self.changed_by_calls().max(LEAST_PURGED));
            self.writer.sealed = self.runner.cache.seal();
            self.batches.seal(&self.writer.sealed, is_urgent);
            return Ok(());
        }
        self.writer.start(&self.store, self.instance.now());

        let timer_at = self.timers.idle_for(self.instance.now()).map(|idle| Instant::now() + idle.min(TICK));
        let wake_at = [seal_at, timer_at, self.time.wake_at(), self.clock_timer_at()]
            .into_iter()
            .flatten()
            .fold(self.next_tick, Instant::min);
        let is_busy = has_due && !self.is_full() && self.has_room_for_event_timers();
        self.doing(match () {
            () if self.batches.is_committing() => Activity::Committing,
            () if self.writer.is_writing() => Activity::WritingState,
            () if self.batches.is_settled() => Activity::Reading,
            () => Activity::Committing,
        });
        tokio::select! {
            biased;
            news = self.batches.news() => if let Some(checkpoint) = news? {
                self.writer.committed(checkpoint);
            },
            store = self.writer.written() => {
                self.store = store?;
                self.shard_watch.wrote();
                self.runner.cache.applied();
                self.trim();
            }
            Some(()) = futures_util::future::OptionFuture::from(stop.map(Stop::asked)) => {}
            () = self.timers.barrier() => {}
            () = self.time.news() => {}
            () = tokio::time::sleep_until(wake_at) => {}
            chunk = next_chunk(&mut *self.reader, CHUNK), if takes_input => self.take(&*chunk?),
            () = tokio::task::yield_now(), if is_busy => {}
        }
        if self.next_tick <= Instant::now() {
            self.tick().await?;
            self.next_tick = Instant::now() + TICK;
        }
        Ok(())
    }

    fn doing(&self, activity: Activity) {
        self.instance.services.board.doing(&self.task, activity);
    }

    fn is_full(&self) -> bool {
        self.batches.is_full(self.changed_by_calls())
    }

    fn changed_by_calls(&self) -> usize {
        self.runner.cache.changed_bytes().saturating_sub(self.purged)
    }

    /// Has the open batch committed if it holds anything, though no input may have caused that.
    fn note_changes(&mut self) {
        let worked = self.runner.cache.changed_bytes() > 0 || self.batches.out.bytes > 0;
        self.batches.advance(self.batches.position(), worked);
    }

    fn take(&mut self, chunk: &dyn Chunk) {
        self.read_to = chunk.position();
        self.batches.behind = self.reader.end().is_some_and(|end| end - self.read_to >= BACKLOG);
        self.input.extend(chunk.records().map(|(offset, record)| (offset, record.to_static())));
        if self.input.is_empty() {
            self.batches.advance(self.read_to, false);
        }
    }

    /// Processes the input that has been read, until the open batch is full.
    async fn process(&mut self) -> Result<(), Fault> {
        self.doing(Activity::Processing);
        let (input, task, now) = (std::mem::take(&mut self.input), self.task.clone(), self.instance.now());
        let (mut calls, mut places) = (Vec::with_capacity(FACTS + RepartitionRecord::MAX_FACTS), Vec::new());
        for (offset, record) in &input {
            places.push(open(&task, *offset, record, &mut calls)?);
            if calls.len() >= FACTS || places.len() == self.prefetched {
                break;
            }
        }
        if self.prefetched == 0 {
            self.prefetch(&calls, now).await?;
            self.prefetched = places.len();
        }
        let mut done = 0;
        for ((offset, record), place) in input.iter().zip(places) {
            let (own, mark) = place.clone().unwrap_or_default();
            if self.is_full() || !self.is_admitted(*offset, &calls[own.clone()]) {
                break;
            }
            if place.is_none() {
                self.instance.engine.dead_letter_stray(record, task.origin(*offset), &mut self.batches.out);
            }
            if !self.call_facts(*offset, &calls[own.clone()], now).await? {
                break;
            }
            self.note_processed(own.len(), mark);
            done += 1;
            self.batches.advance(if done == input.len() { self.read_to } else { offset + 1 }, true);
        }
        drop(calls);
        (self.input, self.prefetched) = (input.into_iter().skip(done).collect(), self.prefetched - done);
        self.trim();
        self.write_deferred_letters().await?;
        tokio::task::yield_now().await;
        Ok(())
    }

    /// Makes the calls of one record. False if the batch has ended within it.
    ///
    /// A fact of a window or a join can have thousands of results, so a record's may be more than a transaction takes.
    /// Other steps' records are never split, since the first release would process such a one again from its start.
    async fn call_facts(&mut self, offset: i64, calls: &[Call<'_>], now: Time) -> Result<bool, Fault> {
        let (times, may_split) =
            (self.batches.times(), self.instance.plan().processors[self.processor].uses_event_time());
        let done = times.within.filter(|(at, _)| *at == offset).map_or(0, |(_, done)| done);
        for (index, call) in calls.iter().enumerate().skip(done) {
            if may_split && index > done && self.is_full() {
                self.batches.set_times(Times { within: Some((offset, index)), ..times }, true);
                return Ok(false);
            }
            self.call(call, now).await?;
        }
        self.batches.set_times(Times { within: None, ..times }, false);
        Ok(true)
    }

    async fn fire(&mut self, time: Time) -> Result<(), Fault> {
        self.doing(Activity::ReadingState);
        let earliest = self.store.timers(KEYS).await?;
        self.doing(Activity::Processing);
        let due = self.timers.pick(earliest, KEYS, time);
        let calls: Vec<_> =
            due.iter().map(|timer| Call::Timer { key: &timer.key, name: &timer.name, at: timer.at }).collect();
        // Those that the batch has no room for are still due, so the next reading finds them.
        self.call_until_full(&calls, time).await.map(drop)
    }

    /// Makes calls that no input caused until the open batch is full, and says how many that was.
    async fn call_until_full(&mut self, calls: &[Call<'_>], now: Time) -> Result<usize, Fault> {
        self.prefetch(calls, now).await?;
        let mut done = 0;
        while let Some(call) = calls.get(done).filter(|_| !self.is_full()) {
            match call {
                // An earlier one has moved it. If it is still due, the next reading finds it.
                Call::Timer { key, name, .. } if self.runner.cache.timer_changed(key, name) => {}
                _ => self.call(call, now).await?,
            }
            done += 1;
        }
        self.note_changes();
        self.trim();
        Ok(done)
    }

    /// What was fetched for the input stays until that is processed.
    fn trim(&mut self) {
        if self.prefetched == 0 {
            self.runner.cache.trim(self.instance.config.cache_for(self.running.count(), self.instance.batch_times()));
        }
    }

    /// Shows the task's status. Now and then it also looks whether Redis still has its shard.
    async fn tick(&mut self) -> Result<(), Fault> {
        let flagged = self.runner.flags.take_changed().map(Flagged::of);
        let pending = self.runner.pending.take_changed().map(Pending::of);
        let waited = self.timers.waited();
        self.instance.services.board.update(&self.task, |status| {
            show_lag(status, &*self.reader);
            (status.time, status.held_by) = (self.runner.time(), self.time.held_by(self.processor));
            status.barrier_wait = waited.as_ref().map(Duration::as_secs_f64);
            if let Some(flagged) = flagged {
                status.flagged = flagged;
            }
            status.pending = pending.unwrap_or(status.pending);
        });
        if !self.writer.is_writing() && self.shard_watch.is_due(&self.instance) {
            self.doing(Activity::ReadingState);
            self.store.read(&[]).await?;
        }
        Ok(())
    }
}

/// Where a record's calls are among others, and its mark.
type Place = (Range<usize>, Option<Time>);

/// Adds the calls in a record of the input topic. `None` if no tidemark wrote it.
fn open<'a>(
    task: &'a TaskId,
    offset: i64,
    record: &'a Record,
    calls: &mut Vec<Call<'a>>,
) -> Result<Option<Place>, Fault> {
    let Some(bytes) = record.value.as_deref().filter(|value| RepartitionRecord::is_one(value)) else { return Ok(None) };
    let first = calls.len();
    let mark = RepartitionRecord::open(bytes, |envelope| calls.push(Call::Fact(envelope, task.origin(offset))))
        .map_err(|why| Fault::Failed(format!("offset {offset} of {task} cannot be read: {why}")))?;
    Ok(Some((first..calls.len(), mark)))
}
