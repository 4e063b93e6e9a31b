//! Whether Redis may evict, and whether it is full.

use redis::{FromRedisValue, RedisResult};

use super::Redis;
use super::layout::META;
use crate::runtime::{Fault, Shard, lock};

impl Redis {
    /// Runs a script on the node that has a shard, or on either node while it is being moved.
    async fn beside<T: FromRedisValue>(&self, shard: &Shard, script: &str) -> RedisResult<T> {
        let ask = redis::cmd("EVAL").arg(script).arg(1).arg(self.prefix(shard).key(META)).clone();
        self.connection.read(async |link| ask.query_async(link).await).await
    }

    /// The `maxmemory-policy` of the server that has a shard, if it will tell.
    pub async fn eviction_policy(&self, shard: &Shard) -> Result<Option<String>, Fault> {
        const ASK: &str = "local info = redis.pcall('INFO', 'memory') return type(info) == 'string' and info or ''";
        let info: String = self.beside(shard, ASK).await.map_err(|error| self.connection.fault(&error))?;
        Ok(info.lines().find_map(|line| line.trim().strip_prefix("maxmemory_policy:")).map(str::to_owned))
    }

    /// Says so if a server is full: the one that last was, or else the one that has this shard.
    pub async fn fullness(&self, shard: &Shard) -> Result<Option<String>, Fault> {
        let shard = lock(&self.full).clone().unwrap_or_else(|| shard.clone());
        // A full server refuses a script that declares its flags and lacks `allow-oom`, whatever the script does.
        match self.beside::<()>(&shard, "#!lua\nreturn 0").await {
            Ok(()) => {
                lock(&self.full).take_if(|full| *full == shard);
                Ok(None)
            }
            Err(error) if error.code() == Some("OOM") => Ok(Some(self.found_full(&shard))),
            Err(error) => Err(self.connection.fault(&error)),
        }
    }

    /// Notes that the server of a shard is full, and says so.
    pub(super) fn found_full(&self, shard: &Shard) -> String {
        lock(&self.full).get_or_insert_with(|| shard.clone());
        let address = &self.connection.address;
        let (server, remedy) = if self.connection.is_cluster() {
            let slot = self.prefix(shard).slot();
            (format!("the node with slot {slot} of Redis at {address}"), "raise its maxmemory, or move slots off it")
        } else {
            (format!("Redis at {address}"), "raise its maxmemory")
        };
        format!("{server} is full, so input that adds state waits in Kafka; {remedy}")
    }
}
