//! What the runtime needs of Kafka. The simulation stands behind the same traits.

use std::any::Any;
use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use std::task::{Context, Poll};

use async_trait::async_trait;
use serde::{Deserialize, Serialize};
use tokio::sync::oneshot;

use super::changelog::Checkpoint;
use super::{Fault, TaskId};
use crate::engine::{RecordBuffer, TopicRules};
use crate::record::{Record, Time};

/// The offset of an owner's claim. A later owner's is greater.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Epoch(pub i64);

/// A place in the consumer group, as of one assignment.
#[derive(Clone)]
pub(crate) struct Membership {
    pub member: String,
    /// What the broker checks a commit against. Only the log that made it can read it.
    pub proof: Arc<dyn Any + Send + Sync>,
}

/// What the consumer group has for a partition.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Committed {
    Never,
    At {
        offset: i64,
        metadata: String,
    },
    /// An open transaction may yet move it. Only a stable read says so.
    Pending,
}

/// Which offset of a partition to ask for.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Edge {
    Start,
    /// The end, counting records of open transactions.
    End,
    /// The first offset of the oldest open transaction, else the end.
    Stable,
    /// That of the first record with this timestamp or a later one, else the stable one.
    At(Time),
}

/// One task's share of a transaction. It always has an offset, since the broker fences nothing else.
#[derive(Debug)]
pub(crate) struct TaskOutput {
    pub task: TaskId,
    /// The last is the checkpoint, whose offset is reported.
    pub records: RecordBuffer,
    pub checkpoint: Checkpoint,
    /// What goes to the group with the checkpoint's offset.
    pub metadata: String,
}

/// Offsets that follow each other, and hold records of one share.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct OffsetRange {
    #[serde(flatten)]
    pub partition: TaskId,
    #[serde(flatten)]
    pub offsets: Range<i64>,
}

/// Which records of transactions a reader gives.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Isolation {
    Committed,
    /// Also the aborted ones.
    Uncommitted,
}

/// Why a transaction did not commit. Its producer is [not used again](super::producers).
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Uncommitted {
    /// It is certainly aborted.
    Aborted(String),
    /// It will never commit, because a topic refused a record for its size, its key or its timestamp.
    Refused(String),
    /// It will never commit, since that was not asked for. The next producer, or the broker, aborts it.
    Abandoned(ProducerError),
    /// It may have committed.
    Unknown(ProducerError),
}

/// Why a producer cannot go on.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct ProducerError {
    pub why: String,
    /// Another process may hold the transactional id.
    pub fenced: bool,
}

impl ProducerError {
    pub fn new(why: impl Into<String>) -> Self {
        Self { why: why.into(), fenced: false }
    }
}

/// The tasks that commit together, through a producer of their own.
///
/// A broker takes one connection's writes a partition at a time, so an event that had to wait for the other kind's
/// partitions too, in both of its transactions, would take twice as long.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum TaskKind {
    Ingest,
    Stateful,
}

/// A transactional producer.
#[async_trait(?Send)]
pub(crate) trait Producer {
    /// False if it should be replaced before the next transaction.
    fn is_sound(&self) -> bool;

    /// Commits the shares together, and gives the offset of each one's checkpoint.
    ///
    /// Just before it asks the broker to commit, it tells `asking` where each share's records went, each partition's in order.
    async fn commit(
        &self,
        outputs: &[Arc<TaskOutput>],
        membership: &Membership,
        asking: oneshot::Sender<Vec<Vec<OffsetRange>>>,
    ) -> Result<Vec<i64>, Uncommitted>;
}

/// Records with their offsets, each read when it is asked for.
pub(crate) type Records<'a> = Box<dyn Iterator<Item = (i64, Record<'a>)> + 'a>;

/// Committed records of one partition, in order.
pub(crate) trait Chunk {
    fn records(&self) -> Records<'_>;

    /// The offset to read next. It passes transaction markers too.
    fn position(&self) -> i64;
}

/// A `read_committed` reader of one partition. Fetching pauses while it is not polled.
pub(crate) trait Reader {
    /// Up to `max` records, or none if only the position moved.
    fn poll_chunk(&mut self, cx: &mut Context, max: usize) -> Poll<Result<Box<dyn Chunk>, Fault>>;

    /// The partition's end when it was last fetched.
    fn end(&self) -> Option<i64>;
}

/// Kafka.
#[async_trait(?Send)]
pub(crate) trait Log: Send + Sync {
    /// The partitions of those of the topics that exist.
    async fn partitions(&self, topics: &[String]) -> Result<Vec<TaskId>, Fault>;

    /// The topics that the sources name, and those that fit their patterns now.
    async fn source_topics(&self) -> Result<Vec<String>, Fault>;

    async fn offsets(&self, partitions: &[TaskId], edge: Edge) -> Result<Vec<i64>, Fault>;

    async fn committed(&self, partitions: &[TaskId], stable: bool) -> Result<Vec<Committed>, Fault>;

    /// Waits until no other reader has the partition.
    async fn open(&self, partition: &TaskId, from: i64) -> Result<Box<dyn Reader>, Fault>;

    /// As `open`, beside any such reader. It gives `Fault::Failed` if this user may not read the topic.
    async fn open_aside(&self, partition: &TaskId, from: i64, isolation: Isolation) -> Result<Box<dyn Reader>, Fault>;

    /// Writes each record to each partition, outside any transaction, and without waiting for replicas.
    async fn post(&self, partitions: &[TaskId], records: &[Record<'static>]) -> Result<(), Fault>;

    /// Reads single records again, beside any reader. `offsets` ascend. One that has aged out is `None`.
    async fn reread(&self, partition: &TaskId, offsets: &[i64]) -> Result<Vec<Option<Record<'static>>>, Fault>;

    async fn rules(&self, topics: &[String]) -> Result<BTreeMap<String, TopicRules>, Fault>;

    /// A producer that has ended whatever its transactional id left open.
    /// Its batches fit a topic that takes `smallest_limit` bytes.
    async fn producer(&self, kind: TaskKind, id: &str, smallest_limit: usize) -> Result<Box<dyn Producer>, Fault>;
}

/// The offsets that a partition holds.
pub(crate) async fn span(log: &dyn Log, partition: &TaskId) -> Result<Range<i64>, Fault> {
    let one = std::slice::from_ref(partition);
    let (start, end) = tokio::join!(log.offsets(one, Edge::Start), log.offsets(one, Edge::End));
    Ok(start?[0]..end?[0])
}

/// The reader's next chunk. Dropping the future loses nothing.
pub(crate) async fn next_chunk(reader: &mut dyn Reader, max: usize) -> Result<Box<dyn Chunk>, Fault> {
    std::future::poll_fn(|cx| reader.poll_chunk(cx, max)).await
}
