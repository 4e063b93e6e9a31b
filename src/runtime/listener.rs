//! The runtime's seam for counters and for spans that are not about one record.

use std::time::Duration;

use super::TaskId;
use crate::engine::Counts;

/// How a transaction ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Outcome {
    Committed,
    Aborted,
    /// Every task of its producer recovers from Kafka.
    Unknown,
}

/// One task's part in a transaction.
pub(crate) struct BatchReport<'a> {
    pub task: &'a TaskId,
    /// The source or processor.
    pub stage: &'a str,
    pub epoch: Option<i64>,
    /// The offset that it commits.
    pub offset: i64,
    /// How long before this report the batch was opened, and how long before it was handed to the committer.
    pub opened: Duration,
    pub sealed: Duration,
    pub counts: &'a Counts,
}

/// Hears what the runtime did, after the fact. No method may block.
pub(crate) trait Listener: Send + Sync {
    /// A transaction that began `took` ago has ended. An aborted one's batches may be reported again.
    fn transaction(&self, _outcome: Outcome, _took: Duration, _batches: &[BatchReport]) {}

    /// A hand-off that began `took` ago has ended: the task runs with this epoch, after restoring this
    /// many changelog records.
    fn admitted(&self, _task: &TaskId, _stage: &str, _epoch: i64, _restored: u64, _took: Duration) {}

    /// Admission refused a task, for these rules.
    fn refused(&self, _task: &TaskId, _stage: &str, _rules: &[&'static str]) {}

    /// A task stopped and will start again. `cause` is `lease`, `state`, `server`, `failed` or `panic`.
    fn restarted(&self, _task: &TaskId, _stage: &str, _cause: &'static str) {}

    /// The group took a task away.
    fn revoked(&self, _task: &TaskId) {}

    /// The key file changed, and was read again or found bad.
    fn keys_reloaded(&self, _ok: bool) {}
}
