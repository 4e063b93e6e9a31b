//! One instance of an application: wires the runtime to real servers, and starts and stops it in order.

mod application;
mod probes;
mod redis_probes;
mod rollout;
mod settings;
mod term;

use std::net::TcpListener;
use std::sync::Arc;
use std::time::Duration;

use actix::Arbiter;
use actix_web::dev::ServerHandle;
use tokio::sync::mpsc;
use tokio::time::{Instant, timeout_at};

pub use self::application::Application;
use self::probes::{Ending, Endings};
use self::rollout::Entrant;
pub use self::settings::Settings;
pub(crate) use self::settings::{default_threads, instance_name};
use self::term::Term;
use crate::http;
use crate::kafka::Cluster;
use crate::redis::{Lookup, Redis};
use crate::runtime::{Config, Dependency, StatusBoard};
use crate::telemetry::Telemetry;
use crate::topology::Topology;
use crate::trust::Signer;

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
        self.redis = self.redis.mending().with_partitions(self.topology.plan.partitions);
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
                Some(Ending::Fatal(why)) = fatals.recv() => Err(anyhow::anyhow!("{why}")),
                why = self.kafka.deadlock() => Err(anyhow::anyhow!("{why}")),
            }
        };
        actix::spawn(probes::reload_keys(self.topology.plan.clone(), telemetry.listener()));
        let announcing = actix::spawn(redis_probes::watch_redis(
            self.topology.plan.clone(),
            self.redis.clone(),
            self.board.clone(),
            self.instance.clone(),
            Endings(fatal),
        ));
        let (threads, mut entrant) =
            (Vec::from_iter((0..self.threads).map(|_| Arbiter::new().handle())), Entrant::new(self));

        let (ended, term) = loop {
            let start = async { Term::start(self, entrant.enter().await?, telemetry, threads.clone()) };
            let mut term = tokio::select! {
                ended = ending() => break (ended, None),
                started = start => match started {
                    Ok(term) => term,
                    Err(why) => break (Err(why), None),
                },
            };
            tokio::select! {
                ended = ending() => break (ended, Some(term)),
                ending = term.ending() => match ending {
                    Ending::Fatal(why) => break (Err(anyhow::anyhow!(why)), Some(term)),
                    // Its commits are refused from the next rebalance on, so it tries no more.
                    Ending::Replaced => term.leave(Instant::now() + self.grace).await,
                },
            }
        };

        tracing::info!("stopping");
        let began = Instant::now();
        self.board.stopping();
        // With a server away nothing can be committed, and the next owner does that work again.
        let can_commit = ended.is_ok() && !self.board.is_missing(&Dependency::Kafka);
        if let Some(term) = term.as_ref().filter(|_| can_commit)
            && timeout_at(began + self.grace / 2, term.drain()).await.is_err()
        {
            tracing::warn!("some work was not committed in time; its next owner will do it again");
        }
        announcing.abort();
        let is_away = term.is_none() || self.board.is_missing(&Dependency::Kafka);
        let deadline =
            (began + if is_away { Duration::ZERO } else { self.grace * 3 / 4 }).max(Instant::now() + self.grace / 20);
        let leave = futures_util::future::OptionFuture::from(term.map(|term| term.leave(deadline)));
        let _ = tokio::join!(leave, timeout_at(deadline, self.redis.withdraw(&self.instance)));
        ended
    }
}
