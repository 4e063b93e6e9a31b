//! The actor that writes to Kafka for one kind of task: it commits their finished batches together.
//!
//! The broker checks a commit's member and generation, not which partitions it owns. So ownership is
//! checked here, by leases, and the group's news comes through the same mailbox as the batches.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use actix::{Actor, ActorContext, ActorFutureExt, AsyncContext, AtomicResponse, Context, Handler, Message, WrapFuture};
use tokio::sync::oneshot;
use tokio::time::Instant;

use super::doubts;
use super::instance::BatchRequest;
use super::producers::{self, Former, Reservations};
use super::schedule::{self, CommitSchedule, Done};
use super::{
    BatchReport, Dependency, Drain, Epoch, Fault, Halt, Instance, Membership, Outcome, Producer, ProducerError, TaskId,
    TaskKind, TaskOutput, Uncommitted, lock, unless_panic,
};
use crate::engine::Counts;

/// The pause after a transaction or a new producer has failed. A new assignment ends it early.
const RETRY_PAUSE: Duration = Duration::from_millis(250);

/// After this many failed transactions in a row the pause doubles, up to the longest. Each uses up a transactional id.
const QUICK_RETRIES: u32 = 8;
const LONGEST_PAUSE: Duration = Duration::from_secs(8);

/// A transaction with fewer records than this is no part of a burst.
const BURST: u64 = 200;

/// A rebalance, or the loss of a broker, aborts transactions for a while. For longer than this, it is worth saying.
const FAILING_OF_NOTE: Duration = Duration::from_secs(15);

/// The right to commit for a task. A revocation, a newer lease or an unknown outcome ends it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Lease(u64);

/// A finished batch. `committed` gets its checkpoint's offset, and is dropped if the batch is.
#[derive(Message)]
#[rtype("()")]
pub(super) struct Batch {
    pub lease: Lease,
    pub output: Arc<TaskOutput>,
    pub epoch: Option<Epoch>,
    pub counts: Counts,
    pub opened: Instant,
    pub sealed: Instant,
    /// Its task cannot go on, or not for long, until it is committed.
    pub is_urgent: bool,
    /// Its task has a backlog.
    pub behind: bool,
    pub committed: oneshot::Sender<i64>,
}

/// The group has added these tasks. `membership` is `None` if this member is already known to be out.
#[derive(Message)]
#[rtype("()")]
pub(super) struct Assign {
    pub tasks: Vec<TaskId>,
    pub membership: Option<Membership>,
}

/// Once `done` is dropped, nothing of these tasks is in a transaction or ever will be.
#[derive(Message)]
#[rtype("()")]
pub(super) struct Revoke {
    pub tasks: Vec<TaskId>,
    pub done: Arc<Mutex<Box<dyn Send>>>,
}

/// Asks for a new lease on an assigned task. Once this is answered, no batch of an older one will commit.
#[derive(Message)]
#[rtype("Option<Lease>")]
pub(super) struct Take(pub TaskId);

#[derive(Message)]
#[rtype("()")]
struct Commit;

pub(super) struct Committer {
    instance: Arc<Instance>,
    kind: TaskKind,
    producer: Option<Rc<dyn Producer>>,
    /// What the next producer replaces, and when it may be made.
    former: Former,
    replace_at: Instant,
    reservations: Reservations,
    /// The engine's rules of the output topics are not known to be out of date.
    knows_rules: bool,
    /// `None` between a revocation and the assignment that follows it.
    membership: Option<Membership>,
    member: String,
    owned: BTreeMap<TaskId, Option<Lease>>,
    leases: u64,
    queue: Vec<Batch>,
    /// The most batches that the next transaction takes.
    limit: usize,
    /// When the next transaction may begin, and when a `Commit` is on its way for.
    not_before: Instant,
    scheduled: Option<Instant>,
    /// When tasks are asked for their batches, and how long they then have.
    request_at: Instant,
    gather: Duration,
    committed_at: Instant,
    /// The instance is stopping, so one transaction follows another at once.
    is_draining: bool,
    /// When the first transaction since the last committed one began.
    failing_since: Option<Instant>,
    failures: u32,
}

impl Committer {
    pub fn new(instance: Arc<Instance>, kind: TaskKind) -> Self {
        Self {
            instance,
            kind,
            producer: None,
            former: Former::default(),
            replace_at: Instant::now(),
            reservations: Reservations::default(),
            knows_rules: false,
            membership: None,
            member: String::new(),
            owned: BTreeMap::new(),
            leases: 0,
            queue: Vec::new(),
            limit: usize::MAX,
            not_before: Instant::now(),
            scheduled: None,
            request_at: Instant::now(),
            gather: CommitSchedule::IDLE.gather,
            committed_at: Instant::now(),
            is_draining: false,
            failing_since: None,
            failures: 0,
        }
    }

    fn drop_unleased_batches(&mut self) {
        self.queue.retain(|batch| self.owned.get(&batch.output.task) == Some(&Some(batch.lease)));
    }

    /// Makes each of its tasks recover from Kafka.
    fn end_all_leases(&mut self) {
        self.owned.values_mut().for_each(|lease| *lease = None);
        self.drop_unleased_batches();
    }

    /// Makes each task whose batch a topic would refuse do that batch again, which turns the record into a dead letter.
    fn end_leases_of_unwritable_batches(&mut self) {
        let (engine, outputs, now) = (&self.instance.engine, self.instance.plan().output_topics(), self.instance.now());
        for Batch { output, .. } in &self.queue {
            let mut records = output.records.iter().filter(|one| outputs.contains(one.topic));
            if records.any(|one| engine.rules(one.topic).check(one.topic, &one.record, now).is_err()) {
                self.owned.insert(output.task.clone(), None);
            }
        }
        self.drop_unleased_batches();
    }

    fn has_work(&self) -> bool {
        self.producer.is_none() || (self.membership.is_some() && !self.queue.is_empty())
    }

    /// When the next producer is made, or the next transaction begins if there is work for one.
    fn begins_at(&self) -> Instant {
        if self.producer.is_none() {
            return self.replace_at;
        }
        let has_every_batch = self.queue.len() >= self.owned.values().flatten().count();
        let gather = if has_every_batch { Duration::ZERO } else { self.gather };
        let first = self.queue.first().map(|batch| batch.sealed.max(self.request_at) + gather);
        self.instance.unpaused(first.map_or(self.not_before, |at| at.max(self.not_before)))
    }

    fn call_for_batches(&self, is_over: bool) {
        let batch_request = BatchRequest { at: self.request_at, is_over };
        self.instance.batch_request[self.kind as usize]
            .send_if_modified(|told| std::mem::replace(told, batch_request) != batch_request);
    }

    fn end_pause(&mut self) {
        (self.not_before, self.request_at) = (Instant::now(), Instant::now());
    }

    fn schedule(&mut self, ctx: &mut Context<Self>) {
        if self.queue.iter().any(|batch| batch.is_urgent) {
            self.request_at = self.request_at.min(self.not_before.max(Instant::now()));
        }
        self.call_for_batches(false);
        let at = self.begins_at();
        if !self.has_work() || self.scheduled.is_some_and(|scheduled| scheduled <= at) {
            return;
        }
        self.scheduled = Some(at);
        // Through the mailbox, so that whatever is there already is heard first.
        let address = ctx.address();
        actix::spawn(async move {
            if at > Instant::now() {
                tokio::time::sleep_until(at).await;
            }
            address.do_send(Commit);
        });
    }

    /// The batches of the transaction that is open or next.
    fn taken(&self) -> &[Batch] {
        &self.queue[..self.limit.min(self.queue.len())]
    }

    fn report(&self, outcome: Outcome, began: Instant) {
        let batches = self.taken().iter().map(|Batch { output, epoch, counts, opened, sealed, .. }| {
            let (task, offset, epoch) = (&output.task, output.checkpoint.offset, epoch.map(|epoch: Epoch| epoch.0));
            BatchReport {
                task,
                stage: self.instance.stage(task),
                epoch,
                offset,
                opened: opened.elapsed(),
                sealed: sealed.elapsed(),
                counts,
            }
        });
        self.instance.services.listener.transaction(outcome, began.elapsed(), &batches.collect::<Vec<_>>());
    }

    /// A backlog in the sources reaches the stateful tasks in bursts, each of which is best committed whole.
    fn is_behind(&self, records: u64) -> bool {
        let (own, mut ingest) = (self.queue.iter().any(|batch| batch.behind), lock(&self.instance.ingest_behind));
        if self.kind == TaskKind::Ingest {
            *ingest = own.then(Instant::now);
        }
        own || records >= BURST && ingest.is_some_and(|at| at.elapsed() < 2 * self.instance.config.backlog_period)
    }

    fn conclude(&mut self, result: Result<Vec<i64>, Uncommitted>, began: Instant) {
        self.not_before = Instant::now() + RETRY_PAUSE;
        let fitting = schedule::fitting(self.taken().len(), began.elapsed(), self.instance.config.transaction_timeout);
        self.producer.take_if(|_| result.is_err());
        self.failures = if result.is_ok() { 0 } else { self.failures.saturating_add(1) };
        let limit = if result.is_ok() { fitting } else { fitting.min(self.limit) };
        match result {
            Ok(offsets) => {
                self.report(Outcome::Committed, began);
                let records = self.taken().iter().map(|batch| batch.counts.events).sum();
                let behind = self.is_behind(records);
                let period = std::mem::replace(&mut self.committed_at, Instant::now()).elapsed();
                let done = Done { took: began.elapsed(), period, batches: offsets.len(), records, behind };
                for (batch, offset) in self.queue.drain(..offsets.len()).zip(offsets) {
                    // A task that has stopped meanwhile finds this in Kafka.
                    let _ = batch.committed.send(offset);
                }
                self.not_before = Instant::now() + self.instance.config.commit_interval;
                let CommitSchedule { rest, gather } = CommitSchedule::after(done, self.kind, &self.instance.config);
                (self.request_at, self.gather) = (self.not_before.max(Instant::now() + rest), gather);
                if self.is_draining {
                    self.end_pause();
                }
                self.failing_since = None;
                self.instance.services.board.set_missing(Dependency::Commits(self.kind), None);
            }
            Err(Uncommitted::Aborted(why)) => self.keep_batches(&why, began),
            Err(Uncommitted::Refused(why)) => {
                self.keep_batches(&why, began);
                self.knows_rules = false;
            }
            Err(Uncommitted::Abandoned(error)) => {
                tracing::warn!("a transaction was given up, and is tried again with a new producer: {}", error.why);
                self.keep_batches(&error.why, began);
                self.give_up(&error);
            }
            Err(Uncommitted::Unknown(error)) => {
                self.report(Outcome::Unknown, began);
                let why = &error.why;
                tracing::warn!("a transaction's outcome is unknown, so its producer's tasks recover from Kafka: {why}");
                self.give_up(&error);
                self.end_all_leases();
            }
        }
        self.limit = limit;
        if let Some(doublings) = self.failures.checked_sub(QUICK_RETRIES) {
            let pause = RETRY_PAUSE.saturating_mul(2u32.saturating_pow(doublings)).min(LONGEST_PAUSE);
            self.not_before = self.not_before.max(began + pause);
        }
    }

    /// After a transaction that certainly did not commit the batches stay queued, so the tasks that stay lose nothing.
    fn keep_batches(&mut self, why: &str, began: Instant) {
        self.report(Outcome::Aborted, began);
        tracing::debug!("a transaction was aborted and will be tried again: {why}");
        let (board, dependency) = (&self.instance.services.board, Dependency::Commits(self.kind));
        if self.failing_since.get_or_insert(began).elapsed() >= FAILING_OF_NOTE && !board.is_missing(&dependency) {
            board.set_missing(dependency, Some(format!("transactions keep being aborted: {why}")));
        }
    }

    /// The fault lay with the producer, so the next one need not pause.
    fn give_up(&mut self, error: &ProducerError) {
        if let (Former::Own(serial), true) = (self.former, error.fenced) {
            self.former = Former::Fenced(serial);
        }
        self.not_before = Instant::now();
    }

    fn renew_reservations(&mut self) {
        if let (Some(_), Former::Own(serial)) = (&self.producer, self.former) {
            self.reservations.renew(&self.instance, self.kind, serial);
        }
    }

    fn replace_producer(&mut self) -> AtomicResponse<Self, ()> {
        let (instance, kind, knows_rules, former) = (self.instance.clone(), self.kind, self.knows_rules, self.former);
        let reservations = self.reservations.clone();
        let made = async move {
            if !knows_rules {
                instance.read_rules().await?;
            }
            producers::replace(&instance, kind, former, &reservations).await
        };
        let made = unless_panic(made, Fault::Failed);
        AtomicResponse::new(Box::pin(made.into_actor(self).map(move |made, this, ctx| {
            let board = this.instance.services.board.clone();
            match made {
                Ok((producer, serial)) => {
                    (this.producer, this.former, this.knows_rules) = (Some(producer.into()), Former::Own(serial), true);
                    let (instance, kind) = (this.instance.clone(), this.kind);
                    match former {
                        Former::Predecessor => {
                            _ = ctx.run_later(producers::FIRST_AFTER, |this, _| this.renew_reservations())
                        }
                        _ => this.renew_reservations(),
                    }
                    actix::spawn(async move { producers::note(&instance, kind, serial).await });
                    this.end_leases_of_unwritable_batches();
                    if this.failing_since.is_none_or(|since| since.elapsed() < FAILING_OF_NOTE) {
                        board.set_missing(Dependency::Commits(this.kind), None);
                    }
                }
                Err(why) => {
                    board
                        .set_missing(Dependency::Commits(this.kind), Some(format!("cannot start transactions: {why}")));
                    this.replace_at = Instant::now() + RETRY_PAUSE;
                }
            }
            this.schedule(ctx);
        })))
    }
}

impl Actor for Committer {
    type Context = Context<Self>;

    /// The first producer aborts what a predecessor of this name left open, so it is made at once.
    fn started(&mut self, ctx: &mut Context<Self>) {
        ctx.run_interval(producers::RENEW_EVERY, |this, _| this.renew_reservations());
        self.schedule(ctx);
    }
}

impl Handler<Commit> for Committer {
    /// No other message is heard while a transaction is open.
    type Result = AtomicResponse<Self, ()>;

    fn handle(&mut self, _: Commit, ctx: &mut Context<Self>) -> Self::Result {
        let began = Instant::now();
        self.scheduled = self.scheduled.filter(|scheduled| *scheduled > began);
        let ready = self.has_work() && began >= self.begins_at();
        self.producer.take_if(|producer| !producer.is_sound());
        match (self.producer.clone(), self.membership.clone()) {
            (None, _) if ready => self.replace_producer(),
            (Some(producer), Some(membership)) if ready => {
                self.call_for_batches(true);
                let outputs: Vec<_> = self.taken().iter().map(|batch| batch.output.clone()).collect();
                let instance = self.instance.clone();
                let transaction = async move { doubts::commit(&instance, &*producer, &outputs, &membership).await };
                let transaction = unless_panic(transaction, |why| Uncommitted::Unknown(ProducerError::new(why)));
                AtomicResponse::new(Box::pin(transaction.into_actor(self).map(move |result, this, ctx| {
                    this.conclude(result, began);
                    this.schedule(ctx);
                })))
            }
            _ => {
                self.schedule(ctx);
                AtomicResponse::new(Box::pin(actix::fut::ready(())))
            }
        }
    }
}

impl Handler<Batch> for Committer {
    type Result = ();

    fn handle(&mut self, batch: Batch, ctx: &mut Context<Self>) {
        self.queue.push(batch);
        self.drop_unleased_batches();
        self.schedule(ctx);
    }
}

impl Handler<Assign> for Committer {
    type Result = ();

    fn handle(&mut self, Assign { tasks, membership }: Assign, ctx: &mut Context<Self>) {
        // Under a new member id, others may have owned any of the tasks in between.
        let member = membership.as_ref().map(|membership| membership.member.clone()).unwrap_or_default();
        if std::mem::replace(&mut self.member, member) != self.member {
            self.end_all_leases();
        }
        for task in tasks {
            self.owned.entry(task).or_default();
        }
        self.membership = membership;
        (self.not_before, self.replace_at) = (Instant::now(), Instant::now());
        self.schedule(ctx);
    }
}

impl Handler<Revoke> for Committer {
    type Result = ();

    fn handle(&mut self, Revoke { tasks, done }: Revoke, _: &mut Context<Self>) {
        self.owned.retain(|task, _| !tasks.contains(task));
        self.drop_unleased_batches();
        self.membership = None;
        drop(done);
    }
}

impl Handler<Take> for Committer {
    type Result = Option<Lease>;

    fn handle(&mut self, Take(task): Take, _: &mut Context<Self>) -> Option<Lease> {
        self.leases += 1;
        let lease = Some(Lease(self.leases));
        *self.owned.get_mut(&task)? = lease;
        self.drop_unleased_batches();
        lease
    }
}

impl Handler<Drain> for Committer {
    type Result = ();

    fn handle(&mut self, _: Drain, ctx: &mut Context<Self>) {
        self.is_draining = true;
        self.end_pause();
        self.schedule(ctx);
    }
}

impl Handler<Halt> for Committer {
    type Result = ();

    fn handle(&mut self, _: Halt, ctx: &mut Context<Self>) {
        ctx.stop();
    }
}
