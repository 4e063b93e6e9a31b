//! An instance that runs inside the caller's program.

use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::LocalBoxFuture;
use tokio::sync::{Semaphore, mpsc, oneshot, watch};

use super::Settings;
use crate::api::{Error, Query, Result};
use crate::redis::{Lookup, LookupError};
use crate::runtime::{StatusBoard, TaskStatus};
use crate::state::Range;
use crate::telemetry::{Metrics, Telemetry};
use crate::topology::Topology;

/// How often readiness is looked at.
const READY_EVERY: Duration = Duration::from_millis(20);

/// How long a look-up may take.
const LOOKUP_WITHIN: Duration = Duration::from_secs(20);

/// How many look-ups run at once. Others wait.
const MAX_LOOKUPS: usize = 16;

/// A look-up, for a thread of the instance's own to run.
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
    lookups: Semaphore,
    grace: Duration,
    /// It is closed when the instance's main thread ends.
    ended: watch::Receiver<Option<Result<(), String>>>,
}

impl Application {
    /// Starts an instance. It does not wait for the servers, and fails only for a setting that is wrong.
    pub fn start(topology: &Topology, settings: Settings) -> Result<Self> {
        let (service, listener) = settings.into_service(topology).map_err(Error::new)?;
        topology.warnings().iter().for_each(|warning| tracing::warn!("{warning}"));
        let (board, lookup) = (service.board.clone(), Lookup(service.redis.clone().mending()));
        let telemetry = Telemetry::without_traces(&topology.plan, board.clone());
        let (metrics, grace) = (telemetry.metrics(), service.grace);
        let ((jobs, mut queued), (end, ended)) = (mpsc::unbounded_channel::<Job>(), watch::channel(None));
        let run = move || {
            let system = actix::System::new();
            let until_dropped = async move {
                // A view is the program's own code, and must not hold up the commits.
                let thread = actix::Arbiter::new();
                while let Some(job) = queued.recv().await {
                    let lookup = lookup.clone();
                    thread.spawn_fn(move || drop(actix::spawn(job(lookup))));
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
        Ok(Self {
            topology: topology.clone(),
            board,
            metrics,
            jobs,
            lookups: Semaphore::new(MAX_LOOKUPS),
            grace,
            ended,
        })
    }

    /// Why the instance is not ready, as `/readyz` would say; empty if it is.
    pub fn unready(&self) -> Vec<String> {
        if self.ended.borrow().is_some() { vec!["it has ended".into()] } else { self.board.unready() }
    }

    /// Each of its tasks that is stalled, refused, waiting or failed, and why. Such a task is tried again for ever, with
    /// nothing lost, and the instance stays ready. So watch this, or the log.
    pub fn stuck(&self) -> Vec<String> {
        let describe = |task: TaskStatus| Some(format!("{}/{}: {}", task.topic, task.partition, task.detail?));
        self.board.tasks().into_iter().filter_map(describe).collect()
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
        let Self { jobs, mut ended, grace, .. } = self;
        drop(jobs);
        let outcome = outcome(ended.clone()).await;
        // A call to a server that is away cannot be cut short, and keeps the thread for longer.
        let _ = tokio::time::timeout(grace / 5, ended.wait_for(|_| false)).await;
        outcome
    }

    async fn ask<T: Send + 'static>(
        &self,
        look_up: impl FnOnce(Lookup) -> LocalBoxFuture<'static, Result<T, LookupError>> + Send + 'static,
    ) -> Result<T> {
        let asking = async {
            let (_permit, (mut answer, answered)) = (self.lookups.acquire().await, oneshot::channel());
            let job = async move |lookup| {
                tokio::select! {
                    found = look_up(lookup) => drop(answer.send(found)),
                    () = answer.closed() => {}
                }
            };
            let _ = self.jobs.send(Box::new(|lookup| job(lookup).boxed_local()));
            answered.await
        };
        let found = tokio::time::timeout(LOOKUP_WITHIN, asking).await;
        let found = found.map_err(|_| Error::new(format!("no answer from Redis in {} s", LOOKUP_WITHIN.as_secs())))?;
        let found = found.map_err(|_| Error::new("the instance has ended"))?;
        found.map_err(|why| Error::new(why.to_string()))
    }
}

async fn outcome(mut ended: watch::Receiver<Option<Result<(), String>>>) -> Result<()> {
    let outcome = ended.wait_for(Option::is_some).await.ok().and_then(|outcome| outcome.clone());
    outcome.unwrap_or_else(|| Err("the instance panicked".into())).map_err(Error::new)
}
