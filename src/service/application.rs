//! An instance that runs inside the caller's program.

use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::LocalBoxFuture;
use tokio::sync::{mpsc, oneshot, watch};

use super::Settings;
use crate::api::{Error, Query, Result};
use crate::redis::{Lookup, LookupError};
use crate::runtime::StatusBoard;
use crate::state::Range;
use crate::telemetry::{Metrics, Telemetry};
use crate::topology::Topology;

/// How often readiness is looked at.
const READY_EVERY: Duration = Duration::from_millis(20);

/// How long a look-up may take.
const LOOKUP_WITHIN: Duration = Duration::from_secs(20);

/// A look-up, for the instance's own thread to run.
type Job = Box<dyn FnOnce(Lookup) -> LocalBoxFuture<'static, ()> + Send>;

/// One running instance of an application, as `run` would be, on threads of its own.
///
/// It logs through the program's `tracing` subscriber, sends no traces and handles no signals. Its methods can be awaited
/// on any tokio runtime with timers. Dropping it begins a stop that nobody waits for.
pub struct Application {
    topology: Topology,
    board: Arc<StatusBoard>,
    metrics: Arc<Metrics>,
    /// The instance stops when this is dropped.
    jobs: mpsc::UnboundedSender<Job>,
    ended: watch::Receiver<Option<Result<(), String>>>,
}

impl Application {
    /// Starts an instance. It does not wait for the servers, and fails only for a setting that is wrong.
    pub fn start(topology: &Topology, settings: Settings) -> Result<Self> {
        let (service, listener) = settings.into_service(topology.plan.clone()).map_err(Error::new)?;
        topology.warnings().iter().for_each(|warning| tracing::warn!("{warning}"));
        let (board, lookup) = (service.board.clone(), Lookup(service.redis.clone().mending()));
        let telemetry = Telemetry::without_traces(&topology.plan, board.clone());
        let metrics = telemetry.metrics();
        let ((jobs, mut queued), (end, ended)) = (mpsc::unbounded_channel::<Job>(), watch::channel(None));
        let run = move || {
            let system = actix::System::new();
            let until_dropped = async {
                while let Some(job) = queued.recv().await {
                    actix::spawn(job(lookup.clone()));
                }
            };
            let outcome = system.block_on(service.run(listener, &telemetry, until_dropped));
            actix::System::current().stop();
            end.send_replace(Some(outcome.map_err(|why| format!("{why:#}"))));
            // It ends the tasks' threads, and then waits for any call to a server that is still under way.
            let _ = system.run();
        };
        let spawned = std::thread::Builder::new().name("tidemark".into()).spawn(run);
        spawned.map_err(|why| Error::new(format!("cannot start a thread: {why}")))?;
        Ok(Self { topology: topology.clone(), board, metrics, jobs, ended })
    }

    /// Why the instance is not ready, as `/readyz` would say; empty if it is.
    pub fn unready(&self) -> Vec<String> {
        if self.ended.borrow().is_some() { vec!["it has ended".into()] } else { self.board.unready() }
    }

    /// Waits until the instance is ready, for as long as its servers are away. It fails if the instance ends.
    pub async fn ready(&self) -> Result<()> {
        while !self.unready().is_empty() {
            if let Ok(why) = tokio::time::timeout(READY_EVERY, self.failed()).await {
                return Err(why);
            }
        }
        Ok(())
    }

    /// Waits until the instance ends by itself, as when the application is reset under it, and says why.
    pub async fn failed(&self) -> Error {
        outcome(self.ended.clone()).await.err().unwrap_or_else(|| Error::new("the instance has ended"))
    }

    /// What a processor's [`view`](crate::Processor::view) says of a key, whichever instance owns that.
    pub async fn view(&self, processor: &str, key: &str, query: &Query) -> Result<Option<serde_json::Value>> {
        let (plan, processor) = (self.topology.plan.clone(), self.topology.processor(processor)?);
        let (key, query) = (key.to_owned(), query.clone());
        self.ask(move |lookup| async move { lookup.view(&plan, processor, &key, &query).await }.boxed_local()).await
    }

    /// A processor's first `limit` keys in a range, up to 100,000, of those that have any field.
    pub async fn keys(&self, processor: &str, range: &Range, limit: usize) -> Result<Vec<String>> {
        let (plan, processor, range) = (self.topology.plan.clone(), self.topology.processor(processor)?, range.clone());
        self.ask(move |lookup| async move { lookup.keys(&plan, processor, &range, limit).await }.boxed_local()).await
    }

    /// The metrics, in Prometheus's text format.
    pub fn metrics(&self) -> String {
        self.metrics.render()
    }

    /// Commits what is done and leaves the consumer group, within the grace. It fails if the instance had ended by itself.
    pub async fn stop(self) -> Result<()> {
        let Self { jobs, ended, .. } = self;
        drop(jobs);
        outcome(ended).await
    }

    async fn ask<T: Send + 'static>(
        &self,
        look_up: impl FnOnce(Lookup) -> LocalBoxFuture<'static, Result<T, LookupError>> + Send + 'static,
    ) -> Result<T> {
        let (answer, answered) = oneshot::channel();
        let _ = self.jobs.send(Box::new(|lookup| {
            tokio::time::timeout(LOOKUP_WITHIN, look_up(lookup)).map(|found| _ = answer.send(found)).boxed_local()
        }));
        let found = answered.await.map_err(|_| Error::new("the instance has ended"))?;
        let found = found.map_err(|_| Error::new(format!("no answer from Redis in {} s", LOOKUP_WITHIN.as_secs())))?;
        found.map_err(|why| Error::new(why.to_string()))
    }
}

async fn outcome(mut ended: watch::Receiver<Option<Result<(), String>>>) -> Result<()> {
    let outcome = ended.wait_for(Option::is_some).await.ok().and_then(|outcome| outcome.clone());
    outcome.unwrap_or_else(|| Err("the instance panicked".into())).map_err(Error::new)
}
