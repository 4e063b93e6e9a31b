//! Answers questions from Redis alone, so any instance or command can answer for any key.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::Redis;
use super::connection::Link;
use crate::api::Query;
use crate::engine::{self, Halt, Plan};
use crate::event::Time;
use crate::runtime::{Fault, InstanceStatus, Shard, Store};
use crate::state::{Scope, Want};

/// How often a view may ask for more of a key that keeps changing.
const MAX_ROUNDS: usize = 200;

/// How long a look-up waits for a shard that is between two states.
const SETTLE_TRIES: usize = 40;
const SETTLE_PAUSE: Duration = Duration::from_millis(50);

/// An instance that has said nothing for this long is gone.
const SILENT_MILLIS: i64 = 10_000;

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

/// One field of the hash `APPLICATION:instances`.
#[derive(Serialize, Deserialize)]
struct Published {
    format: u8,
    /// By Redis's clock, so that the instances' own need not agree.
    at: i64,
    status: InstanceStatus,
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
        let (mut want, mut scope) = (Want::default(), Scope::default());
        for _ in 0..MAX_ROUNDS {
            match engine::view(plan, processor, key, query, Time::now(), &scope) {
                Ok(view) => return Ok(view),
                Err(Halt::Missing(more)) => _ = want.add(more),
                // Nothing has been read yet, so only the question can be at fault.
                Err(Halt::Failed(why)) if want.is_empty() => return Err(LookupError::Query(why)),
                Err(Halt::Failed(why)) => return Err(LookupError::Failed(why)),
            }
            // Each round reads all of it again, so that the last is one snapshot.
            scope = self.settled(&shard, key, &want).await?;
        }
        Err(LookupError::Unavailable("it changes faster than it can be read; ask again".into()))
    }

    async fn settled(&self, shard: &Shard, key: &str, want: &Want) -> Result<Scope, LookupError> {
        let mut claimed = false;
        for _ in 0..SETTLE_TRIES {
            let (meta, found) = self.0.read(shard, &[(key, want)]).await?;
            claimed = meta.is_some();
            if meta.is_some_and(|meta| !meta.dirty) {
                let mut scope = Scope::default();
                found.into_iter().for_each(|found| scope.fill(found));
                return Ok(scope);
            }
            tokio::time::sleep(SETTLE_PAUSE).await;
        }
        let (application, address) = (&self.0.application, &self.0.connection.address);
        Err(LookupError::Unavailable(if claimed {
            format!("shard {shard} is being restored; ask again")
        } else {
            format!(
                "Redis at {address} has no state of application {application} for shard {shard}; is `tidemark run` running?"
            )
        }))
    }

    /// The live instances, by name.
    pub async fn instances(&self) -> Result<Vec<InstanceStatus>, LookupError> {
        Ok(self.roll().await?.1.into_values().flatten().collect())
    }

    /// Tells the others of this instance, and forgets those that have gone silent.
    pub async fn publish(&self, status: InstanceStatus) -> Result<(), Fault> {
        let (at, roll) = self.roll().await?;
        let mut writes = redis::pipe();
        for (name, _) in roll.iter().filter(|(_, status)| status.is_none()) {
            writes.cmd("HDEL").arg(self.roll_key()).arg(name);
        }
        writes.cmd("HSET").arg(self.roll_key()).arg(&status.instance);
        writes.arg(serde_json::to_vec(&Published { format: 1, at, status }).unwrap_or_default());
        writes.cmd("PEXPIRE").arg(self.roll_key()).arg(SILENT_MILLIS);
        self.0.connection.run(async |link: &mut Link| writes.query_async(link).await).await
    }

    /// Says that an instance has stopped.
    pub async fn withdraw(&self, instance: &str) -> Result<(), Fault> {
        let remove = redis::cmd("HDEL").arg(self.roll_key()).arg(instance).clone();
        self.0.connection.run(async |link: &mut Link| remove.query_async(link).await).await
    }

    /// Redis's time, and each instance's status unless it has gone silent.
    async fn roll(&self) -> Result<(i64, BTreeMap<String, Option<InstanceStatus>>), Fault> {
        const ASK: &str = "return {redis.call('TIME'), redis.call('HGETALL', KEYS[1])}";
        let ask = redis::cmd("EVAL").arg(ASK).arg(1).arg(self.roll_key()).clone();
        let ((seconds, micros), fields): ((i64, i64), BTreeMap<String, Vec<u8>>) =
            self.0.connection.read(async |link: &mut Link| ask.query_async(link).await).await?;
        let now = seconds * 1_000 + micros / 1_000;
        let live =
            |json: &[u8]| serde_json::from_slice::<Published>(json).ok().filter(|one| now - one.at < SILENT_MILLIS);
        Ok((now, fields.into_iter().map(|(name, json)| (name, live(&json).map(|one| one.status))).collect()))
    }

    fn roll_key(&self) -> String {
        format!("{}:instances", self.0.application)
    }
}
