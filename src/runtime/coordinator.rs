//! Starts and ends task actors as the consumer group says, and rebuilds any that end unasked.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use actix::{
    Actor, ActorContext, Addr, ArbiterHandle, AsyncContext, Context, Handler, Message, ResponseFuture, WrapFuture,
};
use futures_util::FutureExt;
use tokio::sync::{oneshot, watch};

use super::committer::{Assign, Committer, Revoke};
use super::task::{Abandon, Stop, Task};
use super::{Instance, Membership, TaskId, TaskKind, TaskState, event_time, stalls};

/// The pause before a panicked task is rebuilt, so that one that always panics does not spin.
const REBUILD_PAUSE: Duration = Duration::from_secs(1);

/// How soon a raised limit of an output topic is noticed. A lowered one is noticed when the topic refuses a record.
const RULES_EVERY: Duration = Duration::from_secs(30);

/// A rebalance has ended, adding these tasks. The membership must be the one of that very rebalance.
#[derive(Message)]
#[rtype("()")]
pub(crate) struct Assigned {
    pub tasks: Vec<TaskId>,
    pub membership: Option<Membership>,
}

/// These tasks are taken away. `done` is dropped once they have let go.
#[derive(Message)]
#[rtype("()")]
pub(crate) struct Revoked {
    pub tasks: Vec<TaskId>,
    pub done: Box<dyn Send>,
}

/// Asks every task to commit what it has and end. It is answered when they have.
#[derive(Message)]
#[rtype("()")]
pub(crate) struct Drain;

/// Ends every actor of the instance, and commits nothing more.
#[derive(Message)]
#[rtype("()")]
pub(crate) struct Halt;

#[derive(Message)]
#[rtype("()")]
pub(super) struct Ended {
    pub task: TaskId,
    pub incarnation: u64,
}

pub(crate) struct Coordinator {
    instance: Arc<Instance>,
    committers: BTreeMap<TaskKind, Addr<Committer>>,
    /// The threads that tasks run on.
    arbiters: Vec<ArbiterHandle>,
    tasks: BTreeMap<TaskId, Running>,
    incarnations: u64,
    /// Each task holds a receiver, so this closes when the last has ended.
    stop: watch::Sender<bool>,
}

struct Running {
    address: Addr<Task>,
    incarnation: u64,
    arbiter: usize,
}

impl Coordinator {
    /// Starts the coordinator and the committers on this thread.
    pub fn launch(instance: Arc<Instance>, arbiters: Vec<ArbiterHandle>) -> Addr<Self> {
        assert!(!arbiters.is_empty(), "tasks need a thread");
        let kinds =
            [TaskKind::Ingest].into_iter().chain(instance.plan().processors.first().map(|_| TaskKind::Stateful));
        let committers = kinds.map(|kind| (kind, Committer::new(instance.clone(), kind).start())).collect();
        Self {
            instance,
            committers,
            arbiters,
            tasks: BTreeMap::new(),
            incarnations: 0,
            stop: watch::Sender::new(false),
        }
        .start()
    }

    fn start_task(&mut self, id: TaskId, ctx: &Context<Self>) {
        if *self.stop.borrow() {
            return;
        }
        // Topics differ in cost, so each one's tasks are spread evenly.
        let load = |arbiter: &usize| {
            let there = || self.tasks.iter().filter(|(_, running)| running.arbiter == *arbiter);
            (there().filter(|(other, _)| other.topic == id.topic).count(), there().count())
        };
        let arbiter = (0..self.arbiters.len()).min_by_key(load).unwrap_or_default();
        self.incarnations += 1;
        let task = Task {
            instance: self.instance.clone(),
            id: id.clone(),
            incarnation: self.incarnations,
            committer: self.committers[&self.instance.kind(&id)].clone(),
            coordinator: ctx.address(),
            stop: Stop(self.stop.subscribe()),
        };
        let address = Task::start_in_arbiter(&self.arbiters[arbiter], |_| task);
        self.tasks.insert(id, Running { address, incarnation: self.incarnations, arbiter });
    }

    fn is_current(&self, ended: &Ended) -> bool {
        self.tasks.get(&ended.task).is_some_and(|running| running.incarnation == ended.incarnation)
    }
}

impl Actor for Coordinator {
    type Context = Context<Self>;

    fn started(&mut self, ctx: &mut Context<Self>) {
        ctx.spawn(stalls::watch(self.instance.clone()).into_actor(self));
        if self.instance.engine.timing.is_used() {
            // It opens readers, and those block if their client has deadlocked. The main thread must hear of that.
            let (instance, (stopped, mut has_stopped)) = (self.instance.clone(), oneshot::channel::<()>());
            self.arbiters[0].spawn_fn(move || {
                actix::spawn(async move {
                    tokio::select! {
                        biased;
                        _ = &mut has_stopped => {}
                        () = event_time::watch(instance) => {}
                    }
                });
            });
            ctx.spawn(std::future::pending::<()>().map(move |()| drop(stopped)).into_actor(self));
        }
        ctx.run_interval(RULES_EVERY, |this, _| {
            let instance = this.instance.clone();
            actix::spawn(async move {
                if let Err(why) = instance.read_rules().await {
                    tracing::debug!("the settings of the output topics stay as last read: {why}");
                }
            });
        });
    }
}

impl Handler<Assigned> for Coordinator {
    type Result = ();

    fn handle(&mut self, Assigned { tasks, membership }: Assigned, ctx: &mut Context<Self>) {
        for committer in self.committers.values() {
            committer.do_send(Assign { tasks: tasks.clone(), membership: membership.clone() });
        }
        for task in tasks {
            if !self.tasks.contains_key(&task) {
                self.instance.services.board.add(&task, self.instance.stage(&task));
                self.start_task(task, ctx);
            }
        }
    }
}

impl Handler<Revoked> for Coordinator {
    type Result = ();

    fn handle(&mut self, Revoked { tasks, done }: Revoked, _: &mut Context<Self>) {
        for task in &tasks {
            if let Some(running) = self.tasks.remove(task) {
                running.address.do_send(Abandon);
                self.instance.services.listener.revoked(task);
            }
            self.instance.services.board.remove(task);
        }
        let done = Arc::new(Mutex::new(done));
        // `do_send`, unlike `send`, cannot be overtaken by a later message when the mailbox is full.
        for committer in self.committers.values() {
            committer.do_send(Revoke { tasks: tasks.clone(), done: done.clone() });
        }
    }
}

impl Handler<Drain> for Coordinator {
    type Result = ResponseFuture<()>;

    fn handle(&mut self, _: Drain, _: &mut Context<Self>) -> Self::Result {
        self.stop.send_replace(true);
        self.committers.values().for_each(|committer| committer.do_send(Drain));
        let stop = self.stop.clone();
        Box::pin(async move { stop.closed().await })
    }
}

impl Handler<Halt> for Coordinator {
    type Result = ();

    fn handle(&mut self, _: Halt, ctx: &mut Context<Self>) {
        self.handle(Revoked { tasks: self.tasks.keys().cloned().collect(), done: Box::new(()) }, ctx);
        self.committers.values().for_each(|committer| committer.do_send(Halt));
        ctx.stop();
    }
}

impl Handler<Ended> for Coordinator {
    type Result = ();

    fn handle(&mut self, ended: Ended, ctx: &mut Context<Self>) {
        if *self.stop.borrow() || !self.is_current(&ended) {
            return;
        }
        let task = &ended.task;
        tracing::error!(%task, "the task panicked, and is rebuilt from its last commit");
        self.instance.services.listener.restarted(task, self.instance.stage(task), "panic");
        self.instance
            .services
            .board
            .update(task, |status| (status.state, status.detail) = (TaskState::Failed, Some("it panicked".into())));
        ctx.run_later(REBUILD_PAUSE, |this, ctx| {
            if this.is_current(&ended) {
                this.start_task(ended.task, ctx);
            }
        });
    }
}
