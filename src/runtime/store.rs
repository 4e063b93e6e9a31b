//! What the runtime needs of Redis. The simulation stands behind the same trait.

use std::fmt;

use async_trait::async_trait;

use super::{Epoch, Fault};
use crate::engine::Plan;
use crate::record::Time;
use crate::state::{Change, Names, Range, ReadRequest, ReadResult};

/// One partition of one processor's state.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Shard {
    /// The name of its store, which is the processor's unless that was renamed.
    pub processor: String,
    pub partition: i32,
}

impl Shard {
    pub fn of(plan: &Plan, processor: usize, partition: i32) -> Self {
        Self { processor: plan.processors[processor].binding.store.clone(), partition }
    }
}

impl fmt::Display for Shard {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}:{}", self.processor, self.partition)
    }
}

/// The changelog that a shard is a copy of.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Lineage {
    pub generation: u32,
    pub topic_id: String,
}

/// What a write must find in the shard to be let in.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Fence {
    pub epoch: Epoch,
    /// The shard holds every change below this changelog offset. `NOWHERE` if it holds nothing of use.
    pub position: i64,
    /// The writes since the claim. It tells apart the parts of a large batch, which share a position.
    pub writes: u64,
}

impl Fence {
    pub const NOWHERE: i64 = -1;
}

/// What a shard says of itself.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Meta {
    pub fence: Fence,
    pub lineage: Lineage,
    /// When it last had all of its changelog.
    pub fresh: Time,
    /// It may be between two committed states.
    pub dirty: bool,
}

/// Where a write leaves a shard.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Advance {
    pub position: i64,
    pub fresh: Time,
    pub dirty: bool,
}

/// What a write does if Redis is full.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum WhenFull {
    Refuse,
    Write,
}

/// What became of a write that did not fail.
#[derive(Clone, Debug, PartialEq)]
#[must_use]
pub(crate) enum Applied {
    Done,
    /// Nothing was written, and the fence was not looked at. It has a sentence that says what is full.
    Full(String),
}

/// One step of a pass over a shard's keys.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Wiped {
    /// Where to go on from, or 0 at the end of the pass.
    pub cursor: u64,
    /// It found keys, and removed them.
    pub found: bool,
}

/// A timer in the store.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Timer {
    pub at: Time,
    pub key: String,
    pub name: String,
}

/// Redis. Each call is atomic. A write that does not meet its fence changes nothing and is `Fault::State`;
/// one that does adds 1 to `writes`. A call sees all of a shard or fails: while the shard is being moved it is
/// `Fault::Away`, and if the shard has lost a key that the call touches it is `Fault::State`.
#[async_trait(?Send)]
pub(crate) trait Store: Send + Sync {
    /// The shard's meta, and what it has of each key.
    async fn read(
        &self,
        shard: &Shard,
        wants: &[(&str, &ReadRequest)],
    ) -> Result<(Option<Meta>, Vec<ReadResult>), Fault>;

    /// The shard's meta, and the names of any `limit` fields of a key.
    async fn names(&self, shard: &Shard, key: &str, limit: usize) -> Result<(Option<Meta>, Names), Fault>;

    /// The shard's meta, and its first `limit` stored keys in a range. `None` if a full Redis had no room for their index.
    async fn keys(
        &self,
        shard: &Shard,
        range: &Range,
        limit: usize,
    ) -> Result<(Option<Meta>, Option<Vec<String>>), Fault>;

    /// The shard's meta, and its earliest timers.
    async fn timers(&self, shard: &Shard, limit: usize) -> Result<(Option<Meta>, Vec<Timer>), Fault>;

    /// How long the value is that each change would replace, if there is one.
    async fn lengths(&self, shard: &Shard, changes: &[&Change]) -> Result<Vec<Option<usize>>, Fault>;

    /// Takes the shard if its epoch is still `seen`. A shard that is new, or of another lineage, is at `NOWHERE`.
    async fn claim(&self, shard: &Shard, seen: Option<Epoch>, epoch: Epoch, lineage: &Lineage) -> Result<Meta, Fault>;

    /// How many of the changes, from the first, one `apply` takes.
    fn fitting(&self, changes: &[&Change]) -> usize;

    async fn apply(
        &self,
        shard: &Shard,
        fence: Fence,
        changes: &[&Change],
        to: Advance,
        when_full: WhenFull,
    ) -> Result<Applied, Fault>;

    /// Moves the shard to `NOWHERE` and removes some of its keys.
    async fn wipe(&self, shard: &Shard, fence: Fence, cursor: u64) -> Result<Wiped, Fault>;
}
