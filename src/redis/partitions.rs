//! Finds how many partitions an application really has. A command's topology file may say otherwise.

use super::layout::{META, MetaFields, parse};
use super::{Lookup, Redis};
use crate::engine::{Plan, partition_of};
use crate::runtime::Fault;

/// More than any application has.
const TOO_MANY: i32 = 1 << 14;

impl Lookup {
    /// One for a command. It asks the shard that the file would have `key` in first, so that no other need be there.
    pub async fn discover(redis: Redis, plan: &Plan, processor: usize, key: &str) -> Result<Self, Fault> {
        redis.load_stores().await?;
        let meta = async |partition| -> Result<MetaFields, Fault> {
            let shard = redis.shard(plan, processor, partition);
            parse(redis.ask(&shard, |reads, prefix| _ = reads.cmd("HGETALL").arg(prefix.key(META))).await?.next())
        };
        let mut fields = meta(partition_of(key, plan.partitions)).await?;
        if fields.is_empty() {
            fields = meta(0).await?;
        }
        let exists = async |partition| Ok::<_, Fault>(!meta(partition).await?.is_empty());
        let partitions = match fields.get("partitions").and_then(|count| count.parse().ok()) {
            Some(count @ 1..) => count,
            _ if fields.is_empty() || exists(plan.partitions - 1).await? && !exists(plan.partitions).await? => {
                plan.partitions
            }
            // The first release does not write the number, but it has claimed each shard below that.
            _ => {
                let (mut last, mut beyond) = (0, TOO_MANY);
                while beyond - last > 1 {
                    let middle = last.midpoint(beyond);
                    if exists(middle).await? { last = middle } else { beyond = middle }
                }
                beyond
            }
        };
        Ok(Self(redis.with_partitions(partitions)))
    }
}
