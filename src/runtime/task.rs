//! One partition's actor. It takes the partition over, works on it, and after any fault takes it over anew.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use actix::{Actor, ActorContext, ActorFutureExt, Addr, AsyncContext, Context, Handler, Message, WrapFuture};
use futures_util::FutureExt;
use tokio::sync::watch;
use tokio::time::Instant;

use super::committer::Committer;
use super::coordinator::{Coordinator, Ended};
use super::handoff::{Taken, take_over};
use super::restore::restore;
use super::stateful::StatefulTask;
use super::{Activity, Dependency, Fault, Instance, Reader, TaskId, TaskState, TaskStatus, ingest};
use crate::engine::Stage;

/// How often a running task shows its status.
pub(super) const TICK: Duration = Duration::from_secs(1);

/// How often in a row a task waits for a server before it says so itself.
const AWAYS_OF_NOTE: u32 = 5;

/// The instance's request that every task finish its work and end.
#[derive(Clone)]
pub(super) struct Stop(pub watch::Receiver<bool>);

impl Stop {
    pub fn is_asked(&self) -> bool {
        *self.0.borrow()
    }

    pub async fn asked(&mut self) {
        // With the coordinator gone, so is the reason to go on.
        let _ = self.0.wait_for(|asked| *asked).await;
    }
}

/// Ends the actor at once, whatever it is doing, a restore included.
#[derive(Message)]
#[rtype("()")]
pub(super) struct Abandon;

pub(super) struct Task {
    pub instance: Arc<Instance>,
    pub id: TaskId,
    /// Tells this actor from earlier ones of the same partition.
    pub incarnation: u64,
    pub committer: Addr<Committer>,
    pub coordinator: Addr<Coordinator>,
    pub stop: Stop,
}

impl Actor for Task {
    type Context = Context<Self>;

    fn started(&mut self, ctx: &mut Context<Self>) {
        let life = live(self.instance.clone(), self.id.clone(), self.committer.clone(), self.stop.clone());
        // All that a panic may have left half done is dropped with the future.
        ctx.spawn(AssertUnwindSafe(life).catch_unwind().into_actor(self).map(|_, _, ctx| ctx.stop()));
    }
}

impl Handler<Abandon> for Task {
    type Result = ();

    fn handle(&mut self, _: Abandon, ctx: &mut Context<Self>) {
        ctx.stop();
    }
}

/// However the actor ends, the coordinator hears of it.
impl Drop for Task {
    fn drop(&mut self) {
        self.coordinator.do_send(Ended { task: self.id.clone(), incarnation: self.incarnation });
    }
}

async fn live(instance: Arc<Instance>, task: TaskId, committer: Addr<Committer>, mut stop: Stop) {
    let (listener, stage) = (&instance.services.listener, instance.stage(&task));
    let (mut last, mut aways) = (None, 0);
    while let Err(fault) = attempt(&instance, &task, &committer, &mut stop, &mut last).await {
        let (state, cause, pause) = match &fault {
            Fault::Lease => (TaskState::Claiming, "lease", 20),
            Fault::State(_) => (TaskState::Claiming, "state", 100),
            Fault::Away(_) => (TaskState::Waiting, "server", 500),
            Fault::Refused { .. } => (TaskState::Refused, "refused", 1_000),
            Fault::Failed(_) => (TaskState::Failed, "failed", 5_000),
        };
        instance.lost_shards.fetch_add(matches!(fault, Fault::State(_)).into(), std::sync::atomic::Ordering::Relaxed);
        let rules = if let Fault::Refused { rules, .. } = &fault { Some(rules) } else { None };
        match rules {
            Some(rules) => listener.refused(&task, stage, rules),
            None => listener.restarted(&task, stage, cause),
        }
        match &fault {
            // The instance's own probes say once for all tasks that a server is away. This is for what they miss.
            Fault::Away(_) => {
                let told = [Dependency::Kafka, Dependency::Redis]
                    .iter()
                    .any(|server| instance.services.board.is_missing(server));
                aways = if told || !matches!(last, Some(Fault::Away(_))) { 0 } else { aways + 1 };
                if aways == AWAYS_OF_NOTE {
                    tracing::warn!(%task, "the task keeps waiting: {fault}");
                }
            }
            _ if last.as_ref() == Some(&fault) => {}
            Fault::Failed(_) => tracing::error!(%task, "the task is stopped, and is tried again: {fault}"),
            // The committer says this once for all tasks.
            Fault::Lease => {}
            _ => tracing::warn!(%task, "the task is tried again: {fault}"),
        }
        instance.services.board.update(&task, |status| {
            (status.state, status.restore, status.barrier_wait, status.paused_for) = (state, None, None, None);
            status.refusal = rules.map(|rules| rules.iter().map(|rule| (*rule).to_owned()).collect());
            status.detail = (state != TaskState::Claiming).then(|| fault.to_string());
        });
        last = Some(fault);
        tokio::select! {
            biased;
            () = stop.asked() => return,
            () = tokio::time::sleep(Duration::from_millis(pause)) => {}
        }
    }
}

/// One hand-off and the work that follows it. `last` is the fault that came before, until the task runs.
async fn attempt(
    instance: &Arc<Instance>,
    task: &TaskId,
    committer: &Addr<Committer>,
    stop: &mut Stop,
    last: &mut Option<Fault>,
) -> Result<(), Fault> {
    let began = Instant::now();
    let hand_off = async {
        let taken = take_over(instance, committer, task).await?;
        instance.services.board.doing(task, Activity::Restoring);
        // The input is fetched while the state is restored.
        let reader = instance.services.log.open(task, taken.admission.checkpoint()).await?;
        let restored = match taken.role {
            Stage::Source(_) => None,
            Stage::Processor(processor) => {
                Some(restore(instance, task, processor, &taken.admission, taken.seen).await?)
            }
        };
        Ok::<_, Fault>((taken, reader, restored))
    };
    let (Taken { admission, role, batches, permit: _permit, .. }, reader, restored) = tokio::select! {
        biased;
        () = stop.asked() => return Ok(()),
        handed = hand_off => handed?,
    };

    let (epoch, changes) = (admission.epoch().0, restored.as_ref().map_or(0, |(_, changes)| *changes));
    instance.services.listener.admitted(task, instance.stage(task), epoch, changes, began.elapsed());
    // A task that fails on its next record is admitted again and again, and is logged once.
    if !matches!(last, Some(Fault::Failed(_))) {
        tracing::info!(%task, epoch, offset = admission.checkpoint(), restored = changes, "the task runs");
        *last = None;
    }
    instance.services.board.update(task, |status| {
        (status.state, status.epoch) = (TaskState::Running, Some(epoch));
        (status.refusal, status.detail, status.restore) = (None, None, None);
    });
    match (role, restored) {
        (Stage::Processor(processor), Some((store, _))) => {
            StatefulTask::start(instance, task, processor, store, batches, reader).await?.run(stop).await
        }
        (Stage::Source(source), _) => ingest::run(instance, task, source, batches, reader, stop).await,
        (Stage::Processor(_), None) => unreachable!("a stateful task is restored"),
    }
}

pub(super) fn show_lag(status: &mut TaskStatus, reader: &dyn Reader) {
    // The reader of a stalled task may not know the end.
    let end = reader.end().filter(|_| status.stall.is_none());
    status.lag = end.zip(status.offset).map(|(end, offset)| (end - offset).max(0)).or(status.lag);
}
