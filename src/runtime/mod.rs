//! Runs a plan on a log and a store: one actor a task, a committer for each kind of task, and fenced hand-offs.

mod admission;
mod barrier;
mod batches;
pub(crate) mod changelog;
mod checkpoints;
mod committer;
mod config;
mod coordinator;
mod doubts;
mod event_time;
mod fault;
mod fenced_store;
mod handoff;
mod hint;
mod ingest;
mod instance;
mod listener;
mod log;
mod producers;
mod repair;
mod restore;
mod schedule;
mod schemas;
#[cfg(test)]
mod sim;
mod stalls;
mod stateful;
mod status;
mod store;
mod task;
mod timers;

use std::fmt;
use std::panic::AssertUnwindSafe;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use futures_util::FutureExt;
use serde::{Deserialize, Serialize};
use tokio::time::Instant;

pub(crate) use config::Config;
pub(crate) use coordinator::{Assigned, Coordinator, Drain, Halt, Revoked};
pub(crate) use doubts::{Doubt, keep_for_repairs};
pub(crate) use fault::Fault;
pub(crate) use instance::{Changelog, Instance, Services, TopicMetadata};
pub(crate) use listener::{BatchReport, Listener, Outcome};
pub(crate) use log::*;
pub(crate) use repair::is_torn;
pub(crate) use schemas::{SchemaError, Schemas, until_answered};
use status::Activity;
pub(crate) use status::{
    Dependency, Flagged, InstanceStatus, MAX_FLAGGED, Pending, Phase, Progress, StatusBoard, TaskState, TaskStatus,
};
pub(crate) use store::*;

/// How long an internal topic may seem to be gone before it is believed. A broker that has just started knows no topic.
pub(crate) const GONE_PATIENCE: Duration = Duration::from_secs(10);

/// One partition of one topic.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub(crate) struct TaskId {
    pub topic: Arc<str>,
    pub partition: i32,
}

impl TaskId {
    /// Where this partition's record at an offset is.
    pub fn origin(&self, offset: i64) -> crate::record::Origin<'_> {
        crate::record::Origin { topic: &self.topic, partition: self.partition, offset }
    }

    /// Every partition of a topic.
    pub fn all(topic: &str, partitions: i32) -> Vec<Self> {
        let topic: Arc<str> = topic.into();
        (0..partitions).map(|partition| Self { topic: topic.clone(), partition }).collect()
    }
}

impl fmt::Display for TaskId {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}/{}", self.topic, self.partition)
    }
}

/// Work that runs on its own, and ends when this is dropped.
struct Aborting<T>(tokio::task::JoinHandle<T>);

impl<T: 'static> Aborting<T> {
    fn spawn(work: impl Future<Output = T> + 'static) -> Self {
        Self(actix::spawn(work))
    }

    async fn result(&mut self) -> T {
        (&mut self.0).await.unwrap_or_else(|ended| std::panic::resume_unwind(ended.into_panic()))
    }
}

impl<T> Drop for Aborting<T> {
    fn drop(&mut self) {
        self.0.abort();
    }
}

/// Turns a panic into an error, where it would end an actor that every task depends on.
async fn unless_panic<T, E>(work: impl Future<Output = Result<T, E>>, error: fn(String) -> E) -> Result<T, E> {
    AssertUnwindSafe(work).catch_unwind().await.unwrap_or_else(|_| Err(error("it panicked".into())))
}

/// Locks a mutex whose contents stay sound when a holder panics.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Asks until there is an answer or patience runs out.
async fn within<T>(patience: Duration, ask: impl AsyncFn() -> Result<Option<T>, Fault>) -> Result<Option<T>, Fault> {
    let (began, mut pause) = (Instant::now(), Duration::from_millis(10));
    loop {
        match ask().await? {
            None if began.elapsed() < patience => tokio::time::sleep(pause).await,
            answer => return Ok(answer),
        }
        pause = (pause * 2).min(Duration::from_millis(250));
    }
}
