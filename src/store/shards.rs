//! The shards' layout in Redis, and the reads and fenced writes on it.

use std::collections::BTreeMap;
use std::sync::{Arc, LazyLock};

use async_trait::async_trait;
use redis::{Cmd, FromRedisValue, RedisResult, Script, Value};

use super::address::Address;
use super::connection::{Connection, Link};
use crate::event::Time;
use crate::runtime::{Advance, Epoch, Fault, Fence, Lineage, Meta, Shard, Store, Timer};
use crate::state::{Change, Found, Slot, Want};

/// The version of this layout, kept in each shard's meta.
const FORMAT: &str = "1";

/// Lua's `unpack` fails near 8,000 values.
const MAX_RUN: usize = 1_000;

const SOURCE: &str = include_str!("shard.lua");
static HASH: LazyLock<String> = LazyLock::new(|| Script::new(SOURCE).get_hash().to_owned());

type Fields = BTreeMap<String, String>;

/// One application's keys in one Redis. Clones share a connection.
#[derive(Clone)]
pub(crate) struct Redis {
    pub(super) connection: Arc<Connection>,
    pub(super) application: Arc<str>,
}

impl Redis {
    /// It connects when it is first used.
    pub fn new(address: Address, application: &str) -> Self {
        Self { connection: Arc::new(Connection::new(address)), application: application.into() }
    }

    /// The braces keep a shard in one slot of a cluster, whatever a user's key holds after them.
    fn prefix(&self, shard: &Shard) -> String {
        format!("{}:{{{shard}}}:", self.application)
    }

    /// Runs the script. `args` writes the arguments that follow the prefix.
    async fn script<T: FromRedisValue>(
        &self,
        shard: &Shard,
        operation: &str,
        args: impl Fn(&mut Cmd),
    ) -> Result<T, Fault> {
        let prefix = self.prefix(shard);
        let command = |name, script: &str| {
            let mut command = redis::cmd(name);
            args(command.arg(script).arg(1).arg(format!("{prefix}meta")).arg(operation).arg(&prefix));
            command
        };
        let answer =
            self.connection.run(async |link| match command("EVALSHA", &HASH).query_async::<Option<T>>(link).await {
                Err(error) if error.code() == Some("NOSCRIPT") => command("EVAL", SOURCE).query_async(link).await,
                answer => answer,
            });
        answer.await?.ok_or_else(|| Fault::State(format!("Redis does not hold shard {shard} as this owner left it")))
    }

    /// Runs reads in one transaction with a read of the shard's meta.
    async fn snapshot(
        &self,
        shard: &Shard,
        add: impl FnOnce(&mut redis::Pipeline, &str),
    ) -> Result<(Option<Meta>, std::vec::IntoIter<Value>), Fault> {
        let prefix = self.prefix(shard);
        let mut reads = redis::pipe();
        add(reads.atomic().cmd("HGETALL").arg(format!("{prefix}meta")), &prefix);
        let answers: Vec<Value> = self.connection.read(async |link: &mut Link| reads.query_async(link).await).await?;
        let mut answers = answers.into_iter();
        Ok((meta(shard, &next(&mut answers)?)?, answers))
    }

    /// The `maxmemory-policy` of the server that has a shard, if it will tell.
    pub async fn eviction_policy(&self, shard: &Shard) -> Result<Option<String>, Fault> {
        // A script with a key runs on the node that has the shard, in a cluster too.
        const ASK: &str = "local info = redis.pcall('INFO', 'memory') return type(info) == 'string' and info or ''";
        let ask = redis::cmd("EVAL").arg(ASK).arg(1).arg(format!("{}meta", self.prefix(shard))).clone();
        let info: String = self.connection.read(async |link: &mut Link| ask.query_async(link).await).await?;
        Ok(info.lines().find_map(|line| line.trim().strip_prefix("maxmemory_policy:")).map(str::to_owned))
    }

    /// Removes a shard whole, whoever owns it.
    pub async fn remove(&self, shard: &Shard) -> Result<(), Fault> {
        let key = format!("{}meta", self.prefix(shard));
        let unlink =
            async |link: &mut Link| -> RedisResult<()> { redis::cmd("UNLINK").arg(&key).query_async(link).await };
        self.connection.run(unlink).await?;
        let mut fence = self.claim(shard, None, Epoch(-1), &Lineage::default()).await?.fence;
        let mut cursor = self.wipe(shard, fence, 0).await?;
        while cursor != 0 {
            fence.writes += 1;
            cursor = self.wipe(shard, fence, cursor).await?;
        }
        self.connection.run(unlink).await
    }
}

#[async_trait(?Send)]
impl Store for Redis {
    async fn read(&self, shard: &Shard, wants: &[(&str, &Want)]) -> Result<(Option<Meta>, Vec<Found>), Fault> {
        let (meta, mut answers) = self
            .snapshot(shard, |reads, prefix| {
                for (key, want) in wants {
                    let key = format!("{prefix}k:{key}");
                    if want.all {
                        reads.cmd("HGETALL").arg(key);
                    } else {
                        reads.cmd("HLEN").arg(&key).cmd("HMGET").arg(key);
                        want.fields.iter().for_each(|field| _ = reads.arg(&**field));
                    }
                }
            })
            .await?;
        let mut found = Vec::with_capacity(wants.len());
        for (_, want) in wants {
            found.push(if want.all {
                let fields: Vec<(String, Vec<u8>)> = next(&mut answers)?;
                Found {
                    fields: fields.into_iter().map(|(name, value)| (name.into(), Some(value.into()))).collect(),
                    complete: true,
                }
            } else {
                let (count, values): (usize, Vec<Option<Vec<u8>>>) = (next(&mut answers)?, next(&mut answers)?);
                let complete = count == values.iter().flatten().count();
                Found {
                    fields: want
                        .fields
                        .iter()
                        .cloned()
                        .zip(values.into_iter().map(|value| value.map(Into::into)))
                        .collect(),
                    complete,
                }
            });
        }
        Ok((meta, found))
    }

    async fn timers(&self, shard: &Shard, limit: usize) -> Result<(Option<Meta>, Vec<Timer>), Fault> {
        let (meta, mut answers) = self
            .snapshot(shard, |reads, prefix| {
                _ = reads.cmd("ZRANGE").arg(format!("{prefix}timers")).arg(0).arg(limit - 1).arg("WITHSCORES")
            })
            .await?;
        let timer = |(member, at): (String, f64)| {
            let (length, rest) = member.split_once(':')?;
            let (key, name) = rest.split_at_checked(length.parse().ok()?)?;
            Some(Timer { at: Time::from_millis(at as i64), key: key.to_owned(), name: name.to_owned() })
        };
        let timers = next::<Vec<_>>(&mut answers)?.into_iter().map(timer).collect::<Option<_>>();
        Ok((
            meta,
            timers.ok_or_else(|| {
                Fault::Failed(format!("shard {shard} in Redis has a timer that tidemark did not write"))
            })?,
        ))
    }

    async fn claim(&self, shard: &Shard, seen: Option<Epoch>, epoch: Epoch, lineage: &Lineage) -> Result<Meta, Fault> {
        let seen = seen.map(|epoch| epoch.0.to_string()).unwrap_or_default();
        let lineage = format!("{}/{}", lineage.generation, lineage.topic_id);
        let fields =
            self.script(shard, "claim", |args| _ = args.arg(&seen).arg(epoch.0).arg(&lineage).arg(FORMAT)).await?;
        meta(shard, &fields)?.ok_or_else(|| Fault::State(format!("Redis lost the claim on shard {shard}")))
    }

    async fn apply(&self, shard: &Shard, fence: Fence, changes: &[Change], to: Advance) -> Result<(), Fault> {
        // The sort is stable, and a run ends where writes turn to removals, so a field's changes keep their order.
        let mut changes: Vec<&Change> = changes.iter().collect();
        changes.sort_by(|a, b| (a.slot, &a.key).cmp(&(b.slot, &b.key)));
        let together = |a: &&Change, b: &&Change| {
            a.slot == b.slot && a.value.is_some() == b.value.is_some() && (a.slot == Slot::Timer || a.key == b.key)
        };
        self.script::<u64>(shard, "apply", |args| {
            args.arg(fence.epoch.0).arg(fence.position).arg(fence.writes);
            args.arg(to.position).arg(to.fresh.millis()).arg(u8::from(to.dirty));
            changes.chunk_by(together).flat_map(|run| run.chunks(MAX_RUN)).for_each(|run| write_run(args, run));
        })
        .await
        .map(drop)
    }

    async fn wipe(&self, shard: &Shard, fence: Fence, cursor: u64) -> Result<u64, Fault> {
        self.script(shard, "wipe", |args| _ = args.arg(fence.epoch.0).arg(fence.position).arg(fence.writes).arg(cursor))
            .await
    }
}

/// Writes one command for the script to run.
fn write_run(args: &mut Cmd, run: &[&Change]) {
    let (slot, writes) = (run[0].slot, run[0].value.is_some());
    match slot {
        Slot::Field => args.arg(if writes { "HSET" } else { "HDEL" }).arg(format!("k:{}", run[0].key)),
        Slot::Timer => args.arg(if writes { "ZADD" } else { "ZREM" }).arg("timers"),
    };
    args.arg(run.len() * if writes { 2 } else { 1 });
    for Change { key, name, value, .. } in run {
        match slot {
            Slot::Field => args.arg(&**name).arg(value.as_deref()),
            Slot::Timer => args.arg(value.as_deref()).arg(format!("{}:{key}{name}", key.len())),
        };
    }
}

fn next<T: FromRedisValue>(answers: &mut impl Iterator<Item = Value>) -> Result<T, Fault> {
    let answer = T::from_redis_value(answers.next().unwrap_or_default());
    answer.map_err(|_| {
        Fault::Failed(
            "Redis holds a value that tidemark did not write; flush the application's keys to have them rebuilt".into(),
        )
    })
}

fn meta(shard: &Shard, fields: &Fields) -> Result<Option<Meta>, Fault> {
    match fields.get("format") {
        None if fields.is_empty() => return Ok(None),
        Some(format) if format != FORMAT => {
            return Err(Fault::Failed(format!(
                "shard {shard} in Redis has format {format}, and this build reads format {FORMAT}"
            )));
        }
        _ => {}
    }
    let number = |name: &str| fields.get(name)?.parse::<i64>().ok();
    let read = || {
        let (generation, topic_id) = fields.get("lineage")?.split_once('/')?;
        Some(Meta {
            fence: Fence {
                epoch: Epoch(number("epoch")?),
                position: number("position")?,
                writes: number("writes")?.try_into().ok()?,
            },
            lineage: Lineage { generation: generation.parse().ok()?, topic_id: topic_id.to_owned() },
            fresh: Time::from_millis(number("fresh")?),
            dirty: number("dirty")? != 0,
        })
    };
    let damaged = || {
        Fault::Failed(format!(
            "the meta of shard {shard} in Redis is damaged; delete that key to have the shard rebuilt"
        ))
    };
    read().map(Some).ok_or_else(damaged)
}
