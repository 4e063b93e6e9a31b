//! Has a task wait for Redis where it is, with its epoch and its cache, and say so if that lasts.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, sleep};

use crate::runtime::{Dependency, Fault, StatusBoard, TaskId, TaskState};

/// How long a request is tried again. That outlasts a failover with Redis's usual timeouts.
const PATIENCE: Duration = Duration::from_secs(40);

/// A shorter wait is not shown.
const OF_NOTE: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub(super) struct Waiter {
    board: Arc<StatusBoard>,
    task: TaskId,
}

impl Waiter {
    pub fn new(board: Arc<StatusBoard>, task: TaskId) -> Self {
        Self { board, task }
    }

    /// Makes a request until Redis is not away, or patience runs out.
    pub async fn retry<T>(&self, request: impl AsyncFn() -> Result<T, Fault>) -> Result<T, Fault> {
        let (began, mut wait) = (Instant::now(), None);
        loop {
            match request().await {
                Err(Fault::Away(why)) if began.elapsed() < PATIENCE => {
                    wait.get_or_insert_with(|| self.since(began)).pause(&why).await;
                }
                answer => return answer,
            }
        }
    }

    pub fn begin(&self) -> Wait {
        self.since(Instant::now())
    }

    fn since(&self, began: Instant) -> Wait {
        Wait { waiter: self.clone(), began, shown: None }
    }
}

/// One wait. The task's status shows it until it is dropped.
pub(super) struct Wait {
    waiter: Waiter,
    began: Instant,
    /// The state that the task had, and the detail that it was given.
    shown: Option<(TaskState, String)>,
}

impl Wait {
    /// Pauses before the next try, the longer the longer the wait has been.
    pub async fn pause(&mut self, why: &str) {
        let lasted = self.began.elapsed();
        if lasted >= OF_NOTE {
            self.show(why);
        }
        sleep((lasted / 4).clamp(Duration::from_millis(20), Duration::from_millis(500))).await;
    }

    /// A write outlives its task, and a read may wait beside it, so each wait only changes a status that is its own.
    fn show(&mut self, why: &str) {
        let (Waiter { board, task }, was_shown) = (&self.waiter, self.shown.is_some());
        board.update(task, |status| {
            let state = match &self.shown {
                Some((state, detail)) if status.detail.as_ref() == Some(detail) => *state,
                _ if matches!(status.state, TaskState::Running | TaskState::Restoring) => status.state,
                _ => return,
            };
            let detail = format!("it waits for Redis: {why}");
            (status.state, status.detail) = (TaskState::Waiting, Some(detail.clone()));
            self.shown = Some((state, detail));
        });
        // The instance's own probe says once for all tasks that Redis is away or full.
        if !was_shown
            && self.shown.is_some()
            && !board.is_missing(&Dependency::Redis)
            && !board.is_missing(&Dependency::RedisMemory)
        {
            tracing::warn!(%task, "the task waits: {why}");
        }
    }
}

impl Drop for Wait {
    fn drop(&mut self) {
        let Some((state, detail)) = self.shown.take() else { return };
        self.waiter.board.update(&self.waiter.task, |status| {
            if status.detail.take_if(|shown| *shown == detail).is_some() {
                status.state = state;
            }
        });
    }
}
