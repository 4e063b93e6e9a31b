//! An instance's time in the consumer group, which lasts until it stops or its topology is replaced.

use std::sync::Arc;
use std::time::Duration;

use actix::{Addr, ArbiterHandle};
use anyhow::Context;
use tokio::sync::mpsc;
use tokio::task::JoinHandle;
use tokio::time::{Instant, timeout_at};

use super::Service;
use super::probes::{Ending, Endings, Inspector};
use super::rollout::Entered;
use crate::engine::Engine;
use crate::kafka::{KafkaLog, Member, Rebalances};
use crate::record::Time;
use crate::runtime::{
    Assigned, Coordinator, Drain, Halt, Instance, Membership, Revoked, Services, StatusBoard, TaskId,
};
use crate::telemetry::Telemetry;

/// How long a rebalance waits for the revoked tasks' transaction to end. Going on sooner is safe: it
/// carries the old generation, and the next owner waits for its outcome.
const REVOKE_PATIENCE: Duration = Duration::from_secs(3);

pub(super) struct Term {
    coordinator: Addr<Coordinator>,
    member: Member,
    inspecting: JoinHandle<()>,
    endings: mpsc::UnboundedReceiver<Ending>,
}

impl Term {
    /// Starts the actors, and joins the consumer group.
    pub fn start(
        service: &Service,
        entered: Entered,
        telemetry: &Telemetry,
        threads: Vec<ArbiterHandle>,
    ) -> anyhow::Result<Self> {
        let (Service { kafka, board, .. }, plan) = (service, entered.plan.clone());
        let unordered = plan.processors.iter().filter(|step| !step.logic.is_ordered());
        let services = Services {
            schemas: entered.registry.clone().map(|registry| registry as _),
            log: Arc::new(KafkaLog::new(kafka.clone(), plan.clone())?),
            store: Arc::new(
                service.redis.clone().without_order(unordered.map(|step| step.binding.store.clone()).collect()),
            ),
            board: board.clone(),
            listener: telemetry.listener(),
            clock: Arc::new(Time::now),
        };
        // The client that reads the group's offsets finds its coordinator while the group is joined.
        let (log, any) = (services.log.clone(), TaskId::all(&plan.claims_topic(), 1));
        actix::spawn(async move { log.committed(&any, false).await });
        let (resets, metadata) = (entered.topics.manifest.resets.clone(), entered.topics.metadata.clone());
        let engine = Engine::new(plan.clone(), resets, telemetry.tracer()).signing(service.signer.clone());
        let config = service.config.clone().with_batches(kafka.batch_times());
        let instance = Instance::new(&service.instance, engine, services, config, metadata);
        let coordinator = Coordinator::launch(instance.clone(), threads);

        let (end, endings) = mpsc::unbounded_channel();
        let inspector = Arc::new(Inspector::new(entered, kafka.clone(), board.clone(), instance, Endings(end)));
        let (inspecting, subscription) = (actix::spawn(inspector.clone().watch()), inspector.subscription.clone());
        let runtime = tokio::runtime::Handle::current();
        let relay = Relay { coordinator: coordinator.clone(), inspector, board: board.clone(), runtime };
        let member = Member::join(kafka, &plan.application, subscription, board.clone(), relay);
        Ok(Self { coordinator, member: member.context("cannot join the consumer group")?, inspecting, endings })
    }

    /// Waits until something is found that it cannot go on with.
    pub async fn ending(&mut self) -> Ending {
        match self.endings.recv().await {
            Some(ending) => ending,
            None => std::future::pending().await,
        }
    }

    /// Has every task commit what it has, and end.
    pub async fn drain(&self) {
        let _ = self.coordinator.send(Drain).await;
    }

    /// Leaves the group, waiting for that until the deadline at most, and ends the actors.
    pub async fn leave(self, deadline: Instant) {
        self.inspecting.abort();
        let _ = timeout_at(deadline, self.member.leave()).await;
        let _ = timeout_at(deadline, self.coordinator.send(Halt)).await;
    }
}

/// Carries rebalances from the poll loop to the coordinator.
struct Relay {
    coordinator: Addr<Coordinator>,
    inspector: Arc<Inspector>,
    board: Arc<StatusBoard>,
    runtime: tokio::runtime::Handle,
}

impl Rebalances for Relay {
    fn assigned(&self, tasks: Vec<TaskId>, membership: Option<Membership>) {
        // A new topology's first instance records it and then joins, which ends every membership. A reset marks the
        // manifest and then looks for members. So either is seen here, before anything can be committed again.
        if membership.is_some() && !self.inspector.is_sound() {
            return;
        }
        tracing::debug!("the group assigned {} more tasks", tasks.len());
        // Readiness must see the new tasks before it sees that the group is joined.
        if self.runtime.block_on(self.coordinator.send(Assigned { tasks, membership })).is_ok() {
            self.board.joined();
        }
    }

    fn revoked(&self, tasks: Vec<TaskId>) {
        tracing::info!("the group revoked {} tasks", tasks.len());
        let (done, heard) = std::sync::mpsc::channel::<()>();
        self.coordinator.do_send(Revoked { tasks, done: Box::new(done) });
        let _ = heard.recv_timeout(REVOKE_PATIENCE);
    }
}
