//! One instance of an application: wires the runtime to real servers, and starts and stops it in order.

mod application;
mod probes;
mod redis_probes;
mod reset;
mod settings;
pub(crate) mod verify;

use std::net::TcpListener;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use actix::{Addr, Arbiter};
use actix_web::dev::ServerHandle;
use anyhow::Context;
use tokio::sync::mpsc;
use tokio::time::{Instant, timeout_at};

pub use self::application::Application;
use self::probes::{Fatal, Inspector};
pub(crate) use self::reset::Reset;
pub use self::settings::Settings;
pub(crate) use self::settings::{default_threads, instance_name};
use crate::engine::Engine;
use crate::http;
use crate::kafka::{Cluster, KafkaLog, Member, Rebalances};
use crate::record::Time;
use crate::redis::{Lookup, Redis};
use crate::runtime::{
    Assigned, Config, Coordinator, Dependency, Drain, Instance, Membership, Revoked, Services, StatusBoard, TaskId,
    lock, until_answered,
};
use crate::schema_registry::SchemaRegistry;
use crate::telemetry::Telemetry;
use crate::topology::Topology;
use crate::trust::Signer;

/// How long a rebalance waits for the revoked tasks' transaction to end. Going on sooner is safe: it
/// carries the old generation, and the next owner waits for its outcome.
const REVOKE_PATIENCE: Duration = Duration::from_secs(3);

pub(crate) struct Service {
    pub topology: Topology,
    pub kafka: Cluster,
    pub redis: Redis,
    pub instance: String,
    pub config: Config,
    pub threads: usize,
    /// The longest that stopping takes.
    pub grace: Duration,
    pub guard: http::Guard,
    /// The key of the sinks that sign, and of the events that requests have it send.
    pub signer: Option<Arc<Signer>>,
    pub board: Arc<StatusBoard>,
}

impl Service {
    /// Runs until `stop`, or until something is found that the application must not run with.
    pub async fn run(
        mut self,
        listener: Option<TcpListener>,
        telemetry: &Telemetry,
        stop: impl Future<Output = ()>,
    ) -> anyhow::Result<()> {
        let plan = self.topology.plan.clone();
        let unordered = plan.processors.iter().filter(|step| !step.logic.is_ordered()).map(|step| step.name.clone());
        self.redis = self.redis.mending().without_order(unordered.collect()).with_partitions(plan.partitions);
        let server = listener.map(|listener| self.serve(listener, telemetry)).transpose()?;
        let ended = self.work(telemetry, stop).await;
        if let Some(server) = server {
            let _ = tokio::time::timeout(self.grace / 20, server.stop(false)).await;
        }
        ended
    }

    fn serve(&self, listener: TcpListener, telemetry: &Telemetry) -> std::io::Result<ServerHandle> {
        let address = listener.local_addr()?;
        let backend = http::Backend {
            topology: self.topology.clone(),
            instance: self.instance.clone(),
            board: self.board.clone(),
            metrics: telemetry.metrics(),
            lookup: Lookup(self.redis.clone()),
            kafka: self.kafka.clone(),
            guard: self.guard.clone(),
            signer: self.signer.clone(),
        };
        let server = http::serve(listener, backend)?;
        let handle = server.handle();
        actix::spawn(server);
        actix::spawn(self.guard.clone().reload());
        tracing::info!(application = self.topology.application(), instance = self.instance, "listening on {address}");
        Ok(handle)
    }

    async fn work(&self, telemetry: &Telemetry, stop: impl Future<Output = ()>) -> anyhow::Result<()> {
        let ((fatal, mut fatals), mut stop) = (mpsc::unbounded_channel(), std::pin::pin!(stop));
        let mut ending = async || {
            tokio::select! {
                () = &mut stop => Ok(()),
                Some(why) = fatals.recv() => Err(anyhow::anyhow!("{why}")),
                why = self.kafka.deadlock() => Err(anyhow::anyhow!("{why}")),
            }
        };
        actix::spawn(probes::reload_keys(self.topology.plan.clone(), telemetry.listener()));
        let announcing = actix::spawn(redis_probes::watch_redis(
            self.topology.plan.clone(),
            self.redis.clone(),
            self.board.clone(),
            self.instance.clone(),
            Fatal(fatal.clone()),
        ));

        let (coordinator, member) = tokio::select! {
            ended = ending() => return ended,
            started = self.start(telemetry, Fatal(fatal)) => started?,
        };
        let ended = ending().await;

        tracing::info!("stopping");
        let began = Instant::now();
        self.board.stopping();
        // With a server away nothing can be committed, and the next owner does that work again.
        let can_commit = ended.is_ok() && !self.board.is_missing(&Dependency::Kafka);
        if can_commit && timeout_at(began + self.grace / 2, coordinator.send(Drain)).await.is_err() {
            tracing::warn!("some work was not committed in time; its next owner will do it again");
        }
        announcing.abort();
        let leave = async { tokio::join!(member.leave(), self.redis.withdraw(&self.instance)) };
        let patience = if self.board.is_missing(&Dependency::Kafka) { Duration::ZERO } else { self.grace * 3 / 4 };
        let _ = timeout_at((began + patience).max(Instant::now() + self.grace / 20), leave).await;
        ended
    }

    /// Waits for both servers, checks what they hold, and joins the consumer group.
    async fn start(&self, telemetry: &Telemetry, fatal: Fatal) -> anyhow::Result<(Addr<Coordinator>, Member)> {
        let (plan, board) = (&self.topology.plan, &self.board);
        let topics = probes::prepare_topics(plan, &self.kafka, board).await?;
        redis_probes::check_shards(plan, &self.redis, &topics.metadata, board).await?;

        let registry = SchemaRegistry::of(plan).map_err(anyhow::Error::msg)?;
        for (registry, (topic, formats)) in registry.iter().cycle().zip(&plan.sink_formats) {
            until_answered(board, async || registry.register(topic, formats).await)
                .await
                .map_err(anyhow::Error::msg)?;
        }

        let services = Services {
            schemas: registry.map(|registry| Arc::new(registry) as _),
            log: Arc::new(KafkaLog::new(self.kafka.clone(), plan.clone())?),
            store: Arc::new(self.redis.clone()),
            board: board.clone(),
            listener: telemetry.listener(),
            clock: Arc::new(Time::now),
        };
        // The client that reads the group's offsets finds its coordinator while the group is joined.
        let (log, any) = (services.log.clone(), TaskId::all(&plan.claims_topic(), 1));
        actix::spawn(async move { log.committed(&any, false).await });
        let engine = Engine::new(plan.clone(), topics.resets.clone(), telemetry.tracer()).signing(self.signer.clone());
        let instance = Instance::new(&self.instance, engine, services, self.config.clone(), topics.metadata.clone());
        let coordinator =
            Coordinator::launch(instance.clone(), (0..self.threads).map(|_| Arbiter::new().handle()).collect());

        let inspector = Arc::new(Inspector::new(plan.clone(), self.kafka.clone(), board.clone(), topics, fatal));
        actix::spawn(inspector.clone().watch(instance.clone()));
        let relay = Relay {
            coordinator: coordinator.clone(),
            inspector,
            board: board.clone(),
            member: Mutex::default(),
            runtime: tokio::runtime::Handle::current(),
        };
        let member = Member::join(&self.kafka, &plan.application, instance.subscription(), board.clone(), relay);
        Ok((coordinator, member.context("cannot join the consumer group")?))
    }
}

/// Carries rebalances from the poll loop to the coordinator.
struct Relay {
    coordinator: Addr<Coordinator>,
    inspector: Arc<Inspector>,
    board: Arc<StatusBoard>,
    /// The member id under which the topics were last found sound.
    member: Mutex<String>,
    runtime: tokio::runtime::Handle,
}

impl Rebalances for Relay {
    fn assigned(&self, tasks: Vec<TaskId>, membership: Option<Membership>) {
        // A reset refuses while the group has members, so one can only have happened while this instance was
        // not a member. It marks the manifest and then looks at the group; this joins and then reads the manifest.
        if let Some(Membership { member, .. }) = &membership
            && *lock(&self.member) != *member
        {
            if !self.inspector.is_sound() {
                return;
            }
            member.clone_into(&mut lock(&self.member));
        }
        tracing::debug!("the group assigned {} more tasks", tasks.len());
        // Readiness must see the new tasks before it sees that the group is joined.
        let _ = self.runtime.block_on(self.coordinator.send(Assigned { tasks, membership }));
        self.board.joined();
    }

    fn revoked(&self, tasks: Vec<TaskId>) {
        tracing::info!("the group revoked {} tasks", tasks.len());
        let (done, heard) = std::sync::mpsc::channel::<()>();
        self.coordinator.do_send(Revoked { tasks, done: Box::new(done) });
        let _ = heard.recv_timeout(REVOKE_PATIENCE);
    }
}
