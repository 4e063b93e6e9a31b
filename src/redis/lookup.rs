//! Answers questions from Redis alone, so any instance or command can answer for any key.

use std::time::Duration;

use super::Redis;
use crate::api::Query;
use crate::engine::{self, Halt, Plan};
use crate::record::Time;
use crate::runtime::{Fault, InstanceStatus, Meta, Shard, Store};
use crate::state::{KeyState, ReadRequest};

/// How often a view may ask for more of a key that keeps changing.
const MAX_ROUNDS: usize = 200;

/// How long a look-up waits for a shard that is between two states.
const SETTLE_TRIES: usize = 40;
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
        if key.is_empty() {
            return Ok(None);
        }
        let shard = Shard::of(plan, processor, engine::partition_of(key, plan.partitions));
        let (mut want, mut scope, mut generation) = (ReadRequest::default(), KeyState::default(), None);
        for _ in 0..MAX_ROUNDS {
            match engine::view(plan, processor, key, query, Time::now(), generation.unwrap_or(0), &scope) {
                Ok(view) if generation.is_some() => return Ok(view),
                // It read no state, and only the shard knows the generation.
                Ok(_) => {}
                Err(Halt::Missing(more)) => _ = want.add(more),
                // Nothing has been read yet, so only the question can be at fault.
                Err(Halt::Failed(why)) if want.is_empty() => return Err(LookupError::Query(why)),
                Err(Halt::Failed(why)) => return Err(LookupError::Failed(why)),
            }
            // Each round reads all of it again, so that the last is one snapshot.
            let (meta, found) = self.settled(&shard, key, &want).await?;
            (scope, generation) = (found, Some(meta.lineage.generation));
        }
        Err(LookupError::Unavailable("it changes faster than it can be read; ask again".into()))
    }

    async fn settled(&self, shard: &Shard, key: &str, want: &ReadRequest) -> Result<(Meta, KeyState), LookupError> {
        let (mut claimed, wants) = (false, Vec::from_iter([(key, want)].into_iter().filter(|_| !want.is_empty())));
        for _ in 0..SETTLE_TRIES {
            let (meta, found) = self.0.read(shard, &wants).await?;
            claimed = meta.is_some();
            if let Some(meta) = meta.filter(|meta| !meta.dirty) {
                let mut scope = KeyState::default();
                found.into_iter().for_each(|found| scope.fill(found));
                return Ok((meta, scope));
            }
            tokio::time::sleep(SETTLE_PAUSE).await;
        }
        let (application, address) = (&self.0.application, &self.0.connection.address);
        Err(LookupError::Unavailable(if claimed {
            format!("shard {shard} is being restored, or waits for an instance to do that; ask again")
        } else {
            format!(
                "Redis at {address} has no state of application {application} for shard {shard}; is `tidemark run` running?"
            )
        }))
    }

    /// The live instances, by name.
    pub async fn instances(&self) -> Result<Vec<InstanceStatus>, LookupError> {
        Ok(self.0.instances().await?)
    }
}
