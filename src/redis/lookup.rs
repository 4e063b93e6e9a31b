//! Answers questions from Redis alone, so any instance or command can answer for any key.

use std::time::Duration;

use super::Redis;
use crate::api::Query;
use crate::engine::{self, Halt, Look, Plan};
use crate::record::{Time, Value};
use crate::runtime::{Fault, InstanceStatus, Meta, Shard, Store};
use crate::state::{CLEARED, Cleared, KeyState, ReadRequest, ReadResult, is_reserved};
use crate::steps::stored_key;

/// How often a view may ask for more of a key that keeps changing.
const MAX_ROUNDS: usize = 200;

/// How long a look-up waits for a shard that is between two states.
pub(super) const SETTLE_TRIES: usize = 40;
const SETTLE_PAUSE: Duration = Duration::from_millis(50);

/// Why a look-up has no answer.
#[derive(Debug, thiserror::Error)]
pub(crate) enum LookupError {
    /// Ask again later.
    #[error("{0}")]
    Unavailable(String),
    /// The processor does not take these parameters.
    #[error("{0}")]
    Query(String),
    #[error("{0}")]
    Failed(String),
}

impl LookupError {
    pub(super) fn too_fast() -> Self {
        Self::Unavailable("it changes faster than it can be read; ask again".into())
    }
}

impl From<Fault> for LookupError {
    fn from(fault: Fault) -> Self {
        match fault {
            Fault::Failed(why) => Self::Failed(why),
            other => Self::Unavailable(other.to_string()),
        }
    }
}

#[derive(Clone)]
pub(crate) struct Lookup(pub Redis);

impl Lookup {
    /// A processor's description of a key, from one committed state.
    pub async fn view(
        &self,
        plan: &Plan,
        processor: usize,
        key: &str,
        query: &Query,
    ) -> Result<Option<serde_json::Value>, LookupError> {
        Ok(self.look(plan, processor, key, Look::View(query)).await?.0)
    }

    pub(super) fn partitions(&self, plan: &Plan) -> i32 {
        self.0.partitions.unwrap_or(plan.partitions)
    }

    /// A description of a key, and the changelog position of the state that it is of.
    pub async fn look(
        &self,
        plan: &Plan,
        processor: usize,
        key: &str,
        look: Look<'_>,
    ) -> Result<(Option<serde_json::Value>, i64), LookupError> {
        if is_reserved(key) {
            return Ok((None, i64::MAX));
        }
        let shard = self.0.shard(plan, processor, engine::partition_of(key, self.partitions(plan)));
        let (mut request, mut state, mut read_at) = (ReadRequest::default(), KeyState::default(), None);
        for _ in 0..MAX_ROUNDS {
            let (generation, position) = read_at.unwrap_or_default();
            match engine::view(plan, processor, key, look, Time::now(), generation, &state) {
                Ok(view) if read_at.is_some() => return Ok((view, position)),
                // It read no state, and only the shard knows the generation.
                Ok(_) => {}
                Err(Halt::Missing(more)) => _ = request.add(more),
                // Nothing has been read yet, so only the question can be at fault.
                Err(Halt::Failed(why)) if request.is_empty() => return Err(LookupError::Query(why)),
                Err(Halt::Failed(why)) => return Err(LookupError::Failed(why)),
            }
            // Each round reads all of it again, so that the last is one snapshot.
            let (meta, mut found) = self.read(&shard, key, &request).await?;
            engine::migrate(&plan.processors[processor], key, &mut found.fields).map_err(LookupError::Failed)?;
            (state, read_at) = (KeyState::default(), Some((meta.lineage.generation, meta.fence.position)));
            state.fill(found);
        }
        Err(LookupError::too_fast())
    }

    /// A table's row, or a key's open windows. Its key is text, or else JSON in any spelling.
    pub async fn row(
        &self,
        plan: &Plan,
        table: usize,
        key: &str,
        query: &Query,
    ) -> Result<Option<serde_json::Value>, LookupError> {
        let respelt = Value::of_json(key).ok().map(|json| json.key_text()).filter(|text| text != key);
        for key in [key.to_owned()].into_iter().chain(respelt) {
            if let Some(row) = self.view(plan, table, &stored_key(key), query).await? {
                return Ok(Some(row));
            }
        }
        Ok(None)
    }

    /// Reads a key where it is stored now.
    pub(super) async fn read(
        &self,
        shard: &Shard,
        key: &str,
        request: &ReadRequest,
    ) -> Result<(Meta, ReadResult), LookupError> {
        let (mut version, entry) = (0, ReadRequest::field(key));
        for _ in 0..SETTLE_TRIES {
            let stored_key = Cleared::stored_key(key, version);
            let requests = [(CLEARED, &entry), (&*stored_key, request)];
            let (meta, mut found) = self.settled(shard, async || self.0.read(shard, &requests).await).await?;
            let cleared = found[0].fields.pop().and_then(|(_, value)| value).map(|value| Cleared::read(key, &value));
            let current = cleared.transpose().map_err(LookupError::Failed)?.flatten().unwrap_or_default().current;
            if std::mem::replace(&mut version, current) == current {
                return Ok((meta, found.swap_remove(1)));
            }
        }
        Err(LookupError::too_fast())
    }

    /// Reads until the shard is in a committed state.
    pub(super) async fn settled<T>(
        &self,
        shard: &Shard,
        read: impl AsyncFn() -> Result<(Option<Meta>, T), Fault>,
    ) -> Result<(Meta, T), LookupError> {
        // Unused state would pass for the present one.
        if shard.processor.is_empty() {
            return Err(LookupError::Failed("this processor is not in the current topology".into()));
        }
        let mut claimed = false;
        for _ in 0..SETTLE_TRIES {
            let (meta, found) = read().await?;
            claimed = meta.is_some();
            if let Some(meta) = meta.filter(|meta| !meta.dirty) {
                return Ok((meta, found));
            }
            tokio::time::sleep(SETTLE_PAUSE).await;
        }
        let (application, address) = (&self.0.application, &self.0.connection.address);
        Err(LookupError::Unavailable(if claimed {
            format!("shard {shard} is being restored, or waits for an instance to do that; ask again")
        } else {
            format!(
                "Redis at {address} has no state of application {application} for shard {shard}; is an instance running, and ready?"
            )
        }))
    }

    /// For each of a processor's shards, the changelog position that it has reached, if any.
    pub async fn positions(&self, plan: &Plan, processor: usize) -> Result<Vec<Option<i64>>, LookupError> {
        let mut positions = Vec::new();
        for partition in 0..self.partitions(plan) {
            let meta = self.0.meta(&self.0.shard(plan, processor, partition)).await?;
            positions.push(meta.map(|meta| meta.fence.position).filter(|position| *position >= 0));
        }
        Ok(positions)
    }

    /// The live instances, by name.
    pub async fn instances(&self) -> Result<Vec<InstanceStatus>, LookupError> {
        Ok(self.0.instances().await?)
    }
}
