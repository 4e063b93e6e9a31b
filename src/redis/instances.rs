//! The hash `APPLICATION:instances`, in which each instance tells the others of itself.
//!
//! It has no expiry, since a full Redis with a `volatile-*` policy would evict it just when it is wanted.

use std::collections::BTreeMap;

use redis::{Cmd, FromRedisValue};
use serde::{Deserialize, Serialize};

use super::{MAX_ARGS, Redis};
use crate::runtime::{Fault, InstanceStatus};

/// An instance that has said nothing for this long is gone.
const SILENT_MILLIS: i64 = 10_000;

/// One field of the hash.
#[derive(Serialize, Deserialize)]
struct Published {
    format: u8,
    /// By Redis's clock, so that the instances' own need not agree.
    at: i64,
    status: InstanceStatus,
}

impl Redis {
    /// The live instances, by name.
    pub async fn instances(&self) -> Result<Vec<InstanceStatus>, Fault> {
        Ok(self.statuses().await?.1.into_values().flatten().collect())
    }

    /// Tells the others of this instance, and forgets those that have gone silent. A full Redis takes that too.
    pub async fn publish(&self, status: InstanceStatus) -> Result<(), Fault> {
        const WRITE: &str = "#!lua flags=allow-oom
            if #ARGV > 2 then redis.call('HDEL', KEYS[1], unpack(ARGV, 3)) end
            return redis.call('HSET', KEYS[1], ARGV[1], ARGV[2])";
        let (at, statuses) = self.statuses().await?;
        let silent = statuses.iter().filter(|(_, status)| status.is_none()).map(|(name, _)| name);
        let mut write = redis::cmd("EVAL");
        write.arg(WRITE).arg(1).arg(self.instances_key()).arg(&status.instance);
        write.arg(serde_json::to_vec(&Published { format: 1, at, status }).unwrap_or_default());
        self.send(write.arg(silent.take(MAX_ARGS - 6).collect::<Vec<_>>())).await
    }

    /// Says that an instance has stopped.
    pub async fn withdraw(&self, instance: &str) -> Result<(), Fault> {
        self.send(redis::cmd("HDEL").arg(self.instances_key()).arg(instance)).await
    }

    /// Forgets every instance, also those that were killed, and what they have published.
    pub async fn withdraw_all(&self) -> Result<(), Fault> {
        self.send::<()>(redis::cmd("UNLINK").arg(self.stores_key())).await?;
        self.send(redis::cmd("UNLINK").arg(self.instances_key())).await
    }

    /// Redis's time, and each instance's status unless it has gone silent.
    async fn statuses(&self) -> Result<(i64, BTreeMap<String, Option<InstanceStatus>>), Fault> {
        const ASK: &str = "return {redis.call('TIME'), redis.call('HGETALL', KEYS[1])}";
        let ((seconds, micros), fields): ((i64, i64), BTreeMap<String, Vec<u8>>) =
            self.send(redis::cmd("EVAL").arg(ASK).arg(1).arg(self.instances_key())).await?;
        let now = seconds * 1_000 + micros / 1_000;
        let live =
            |json: &[u8]| serde_json::from_slice::<Published>(json).ok().filter(|one| now - one.at < SILENT_MILLIS);
        let status = |one: Published| InstanceStatus { silence: now - one.at, ..one.status };
        Ok((now, fields.into_iter().map(|(name, json)| (name, live(&json).map(status))).collect()))
    }

    /// Each of these commands can be sent twice, as a read is.
    pub(super) async fn send<T: FromRedisValue>(&self, command: &Cmd) -> Result<T, Fault> {
        let answer = self.connection.read(async |link| command.query_async(link).await).await;
        answer.map_err(|error| self.connection.fault(&error))
    }

    fn instances_key(&self) -> String {
        format!("{}:instances", self.application)
    }
}
