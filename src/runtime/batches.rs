//! A task's open batch, and the one that it has at the committer.

use std::sync::Arc;
use std::time::Duration;

use actix::Addr;
use tokio::sync::{oneshot, watch};
use tokio::time::Instant;

use super::changelog::{self, Checkpoint, Times};
use super::committer::{Batch, Committer, Lease, Take};
use super::hint::Hint;
use super::instance::BatchRequest;
use super::{Epoch, Fault, Instance, TaskId, TaskKind, TaskOutput};
use crate::engine::{BatchOutput, RecordBuffer};
use crate::record::{Record, Time};
use crate::state::Change;

/// How long a position that has only passed markers waits for company. Barriers wait for it.
const MARKER_DELAY: Duration = Duration::from_millis(150);

/// An idle stateful task commits about this often, which keeps its shard from ageing.
const IDLE_STATEFUL: Duration = Duration::from_secs(3_600);

/// And an idle ingest task, which keeps its checkpoint near the end of the claims topic, where a hand-off looks first.
const IDLE_INGEST: Duration = Duration::from_secs(10);

pub(super) struct PendingBatches {
    instance: Arc<Instance>,
    committer: Addr<Committer>,
    lease: Lease,
    task: TaskId,
    checkpoint_log: TaskId,
    epoch: Option<Epoch>,
    pub out: BatchOutput,
    /// The task has a backlog.
    pub behind: bool,
    batch_request: watch::Receiver<BatchRequest>,
    /// The next offset to process.
    position: i64,
    /// What the next checkpoint says of the task's timers.
    timers: Option<Time>,
    times: Times,
    /// When the open batch began, and whether it holds more than a position.
    opened: Option<(Instant, bool)>,
    idle_period: Duration,
    /// When to commit even if nothing has happened.
    idle_at: Instant,
    max_bytes: usize,
    batch_times: usize,
    /// The offset that the batch at the committer commits.
    in_flight: Option<(i64, oneshot::Receiver<i64>)>,
}

impl PendingBatches {
    /// Takes a new lease on a task, which ends any older one.
    pub async fn lease(instance: &Arc<Instance>, committer: &Addr<Committer>, task: &TaskId) -> Result<Self, Fault> {
        let lease = committer.send(Take(task.clone())).await.ok().flatten().ok_or(Fault::Lease)?;
        let tombstones = instance.metadata.changelogs.iter().map(|changelog| changelog.tombstones_last / 8);
        let kind = instance.kind(task);
        let (idle_period, max_bytes) = match kind {
            TaskKind::Ingest => (IDLE_INGEST, instance.config.batch_bytes.div_ceil(2)),
            TaskKind::Stateful => (tombstones.fold(IDLE_STATEFUL, Duration::min), instance.config.batch_bytes),
        };
        Ok(Self {
            instance: instance.clone(),
            committer: committer.clone(),
            lease,
            task: task.clone(),
            checkpoint_log: instance.checkpoint_log(task),
            epoch: None,
            out: BatchOutput::default(),
            behind: false,
            batch_request: instance.batch_request[kind as usize].subscribe(),
            position: 0,
            timers: None,
            times: Times::default(),
            opened: None,
            idle_period: idle_period.max(Duration::from_secs(1)),
            idle_at: Instant::now(),
            max_bytes,
            batch_times: instance.batch_times(),
            in_flight: None,
        })
    }

    /// Commits a claim that repeats the task's last checkpoint, after the records that are `owed` for it. The claim's
    /// own offset is the new epoch.
    pub async fn claim(&mut self, last: Checkpoint, owed: RecordBuffer) -> Result<Epoch, Fault> {
        (self.position, self.timers, self.times, self.out.written) = (last.offset, last.timers, last.times, owed);
        self.submit(Checkpoint { claim: true, ..last }, true);
        let epoch = Epoch(self.committed_at().await?);
        self.epoch = Some(epoch);
        Ok(epoch)
    }

    pub fn position(&self) -> i64 {
        self.position
    }

    /// Notes that the input is processed up to `position`. `worked` is false if that only passed markers.
    pub fn advance(&mut self, position: i64, worked: bool) {
        debug_assert!(position >= self.position, "a task never goes back");
        if worked || position != self.position {
            let (_, has_work) = self.opened.get_or_insert_with(|| (Instant::now(), false));
            *has_work |= worked;
        }
        self.position = position;
    }

    /// Notes how far the task's timers have fired. Later processors' barriers wait to hear of it.
    pub fn advance_timers(&mut self, timers: Option<Time>) {
        if std::mem::replace(&mut self.timers, timers) != timers {
            self.advance(self.position, true);
        }
    }

    /// What the next checkpoint says of event time.
    pub fn times(&self) -> Times {
        self.times
    }

    /// Changes that. Unless it `is_awaited`, it is committed only with other work.
    pub fn set_times(&mut self, times: Times, is_awaited: bool) {
        if std::mem::replace(&mut self.times, times) != times && is_awaited {
            self.advance(self.position, true);
        }
    }

    /// True if the open batch takes no more, given the bytes of its changes of state.
    pub fn is_full(&self, changed_bytes: usize) -> bool {
        self.is_filled_to(1, changed_bytes)
    }

    /// The same for one of so many `parts` of it.
    pub fn is_filled_to(&self, parts: usize, changed_bytes: usize) -> bool {
        self.out.bytes + changed_bytes >= (self.max_bytes * self.batch_times).div_ceil(parts)
    }

    /// True while a batch is at the committer.
    pub fn is_committing(&self) -> bool {
        self.in_flight.is_some()
    }

    /// True if all the work done has been committed.
    pub fn is_settled(&self) -> bool {
        self.in_flight.is_none() && !matches!(self.opened, Some((_, true)))
    }

    /// When to seal the open batch; `None` until there is `news`. `is_urgent` says that the task cannot go on.
    ///
    /// It stays open until the committer asks, since what comes after it must wait for a later transaction.
    pub fn seal_at(&self, is_urgent: bool) -> Option<Instant> {
        let BatchRequest { at, is_over } = *self.batch_request.borrow();
        // A task that was too slow for one call does not wait for the next, or on a busy machine it could miss them all.
        let when_called = |ready: Instant| (!is_over || ready <= at).then_some(at.max(ready));
        match self.opened {
            _ if self.in_flight.is_some() => None,
            Some((opened, true)) if is_urgent => Some(opened),
            Some((opened, true)) => when_called(opened),
            Some((opened, false)) => when_called(opened + MARKER_DELAY),
            None => Some(self.idle_at),
        }
    }

    /// Hands the open batch to the committer, with its changes of state.
    pub fn seal(&mut self, changes: &[Change], is_urgent: bool) {
        for mut repartition in self.out.repartitions.drain(..) {
            // All that is earlier has been committed, so it lies before this record.
            if let Some(time) = self.instance.event_time.step_time(repartition.processor) {
                repartition.mark(time);
            }
            let record = Record { value: Some(repartition.bytes.into()), ..Record::default() };
            self.out.written.push(
                &self.instance.input_topics[repartition.processor],
                Some(repartition.partition),
                &record,
            );
        }
        let mut key = Vec::new();
        changes.iter().for_each(|change| self.write_to_checkpoint_log(&changelog::record(change, &mut key)));
        self.submit(
            Checkpoint {
                offset: self.position,
                epoch: self.epoch,
                claim: false,
                timers: self.timers,
                times: self.times,
            },
            is_urgent,
        );
    }

    /// Waits until `seal_at` may have changed. If the sealed batch has committed, it gives its checkpoint's offset.
    pub async fn news(&mut self) -> Result<Option<i64>, Fault> {
        if self.in_flight.is_none() && self.opened.is_some() {
            return self.batch_request.changed().await.map(|()| None).map_err(|_| Fault::Lease);
        }
        self.committed_at().await.map(Some)
    }

    /// Waits for the sealed batch to commit, and gives its checkpoint's offset. It waits for ever if there is none.
    async fn committed_at(&mut self) -> Result<i64, Fault> {
        let Some((offset, committed)) = &mut self.in_flight else { return std::future::pending().await };
        let (checkpoint, offset) = (committed.await.map_err(|_| Fault::Lease)?, *offset);
        self.in_flight = None;
        // On the instance's own beat, so that its idle tasks share one transaction. It counts from now, or a task whose commits
        // take longer than a beat would never be settled.
        let beats = (self.instance.started.elapsed().div_duration_f64(self.idle_period) + 0.5).ceil();
        self.idle_at = self.instance.started + self.idle_period.mul_f64(beats);
        self.instance.services.board.update(&self.task, |status| status.offset = Some(offset));
        Ok(checkpoint)
    }

    fn write_to_checkpoint_log(&mut self, record: &Record) {
        self.out.written.push(&self.checkpoint_log.topic, Some(self.checkpoint_log.partition), record);
    }

    fn submit(&mut self, checkpoint: Checkpoint, is_urgent: bool) {
        assert!(self.in_flight.is_none(), "batches are sealed in turn");
        self.write_to_checkpoint_log(&checkpoint.record(&self.task));
        self.batch_times = self.instance.batch_times();
        let (records, counts) = self.out.finish();
        let metadata = Hint::metadata(checkpoint, self.instance.generation(&self.task));
        let output = TaskOutput { task: self.task.clone(), records, checkpoint, metadata };
        let (committed, committed_at) = oneshot::channel();
        let sealed = Instant::now();
        self.in_flight = Some((checkpoint.offset, committed_at));
        self.committer.do_send(Batch {
            lease: self.lease,
            output: Arc::new(output),
            epoch: self.epoch,
            counts,
            opened: self.opened.take().map_or(sealed, |(opened, _)| opened),
            sealed,
            is_urgent,
            behind: self.behind,
            committed,
        });
    }
}
