//! Keeps an eye on Redis, and says when it is away, full or unfit.

use std::sync::Arc;
use std::time::Duration;

use anyhow::bail;
use tokio::time::sleep;

use super::probes::{Ending, Endings};
use crate::engine::Plan;
use crate::redis::Redis;
use crate::runtime::{Dependency, Fault, Phase, Shard, StatusBoard, TopicMetadata};

const SECOND: Duration = Duration::from_secs(1);

fn shards(plan: &Plan) -> impl Iterator<Item = (usize, Shard)> {
    (0..plan.processors.len())
        .flat_map(move |index| (0..plan.partitions).map(move |partition| (index, Shard::of(plan, index, partition))))
}

/// Why Redis cannot be trusted with a shard under this `maxmemory-policy`. The `volatile-*` policies evict only keys
/// that expire, and no key of a shard does.
fn eviction(policy: &str) -> Option<String> {
    (policy != "noeviction" && !policy.starts_with("volatile-")).then(|| {
        format!("Redis has maxmemory-policy {policy}, and would silently drop state; set it to noeviction or a volatile-* policy")
    })
}

/// Refuses a Redis that may evict or that holds another cluster's state, waiting for as long as it takes it to answer.
pub(super) async fn check_shards(
    plan: &Plan,
    redis: &Redis,
    metadata: &TopicMetadata,
    board: &StatusBoard,
) -> anyhow::Result<()> {
    let check = async || -> Result<bool, Fault> {
        let mut told = true;
        for (processor, shard) in shards(plan) {
            let policy = redis.eviction_policy(&shard).await?;
            let meta = match redis.meta(&shard).await {
                // One slot that is being moved must not keep the instance from the others. Its task looks again.
                Err(Fault::Away(_)) => None,
                meta => meta?,
            };
            let foreign = meta.and_then(|meta| metadata.changelogs[processor].disowns(&shard, &meta));
            if let Some(why) = policy.as_deref().and_then(eviction).or(foreign) {
                return Err(Fault::Failed(why));
            }
            told &= policy.is_some();
        }
        Ok(told)
    };
    loop {
        match check().await {
            Ok(true) => return Ok(()),
            Ok(false) => {
                tracing::warn!("Redis does not let its maxmemory-policy be read; it must be noeviction or volatile-*");
                return Ok(());
            }
            Err(Fault::Failed(why)) => bail!(why),
            Err(away) => board.set_missing(Dependency::Redis, Some(format!("{away}; trying again"))),
        }
        sleep(SECOND).await;
    }
}

/// Tells the other instances of this one, which also shows whether Redis takes writes, and asks whether it is full.
pub(super) async fn watch_redis(
    plan: Arc<Plan>,
    redis: Redis,
    board: Arc<StatusBoard>,
    instance: String,
    endings: Endings,
) {
    let shards: Vec<_> = shards(&plan).collect();
    // A topology without state needs no Redis.
    for (_, shard) in shards.iter().cycle() {
        let status = board.describe(&instance);
        // A failover can bring a server with other settings.
        let probe = async {
            if status.phase == Phase::Working {
                redis.publish_stores().await?;
            }
            redis.publish(status).await?;
            Ok::<_, Fault>((redis.eviction_policy(shard).await?, redis.fullness(shard).await?))
        };
        match probe.await {
            Ok((policy, full)) => {
                board.set_missing(Dependency::Redis, None);
                board.set_missing(Dependency::RedisMemory, full);
                policy.as_deref().and_then(eviction).into_iter().for_each(|why| endings.raise(Ending::Fatal(why)));
            }
            Err(why) => board.set_missing(Dependency::Redis, Some(format!("{why}; trying again"))),
        }
        sleep(SECOND).await;
    }
}
