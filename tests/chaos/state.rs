//! Looks for a stale owner's writes: in the changelogs and claims by their epochs, and in Redis against the changelogs.

use std::collections::HashMap;
use std::fs;
use std::path::Path;

use rdkafka::Message;
use redis::Commands;
use serde::Deserialize;

use crate::job::{Findings, scan};
use crate::rig::{APP, PARTITIONS};
use crate::support::{Client, Redis};

/// A claim, or the record that ends one of an owner's batches.
#[derive(Clone)]
pub struct Checkpoint {
    task: String,
    /// Its own offset.
    at: i64,
    pub says: Says,
}

#[derive(Clone, Deserialize)]
pub struct Says {
    offset: i64,
    pub epoch: Option<i64>,
    #[serde(default)]
    pub claim: bool,
}

/// A changelog record's offset, key and value.
type Change = (i64, Vec<u8>, Option<Vec<u8>>);

/// The committed records of the changelogs and the claims topic.
#[derive(Clone, Default)]
pub struct Logs {
    pub checkpoints: Vec<Checkpoint>,
    /// By shard, such as `groups:3`.
    changes: HashMap<String, Vec<Change>>,
}

/// One partition of one processor in Redis. Its fields and timers are under the keys that the changelog gives them.
#[derive(Clone)]
pub struct Shard {
    name: String,
    task: String,
    /// Its epoch and position, unless it says that it is between two committed states.
    pub fence: Option<(i64, i64)>,
    pub content: HashMap<Vec<u8>, Vec<u8>>,
}

impl Logs {
    pub fn read(kafka: &Client, processors: &[&str]) -> Self {
        let mut logs = Self::default();
        let changelogs = processors.iter().map(|processor| (*processor, format!("{APP}-{processor}-changelog")));
        for (processor, topic) in changelogs.chain([("", format!("{APP}-claims"))]) {
            scan(kafka, &topic, |message| {
                let (at, key, value) = (message.offset(), message.key().unwrap(), message.payload());
                if let Some(task) = key.strip_prefix(b"1c") {
                    let says = serde_json::from_slice(value.unwrap()).expect("a checkpoint is JSON");
                    logs.checkpoints.push(Checkpoint { task: String::from_utf8_lossy(task).into(), at, says });
                } else {
                    let changes = logs.changes.entry(format!("{processor}:{}", message.partition())).or_default();
                    changes.push((at, key.into(), value.map(Vec::from)));
                }
            });
        }
        logs
    }

    /// Each batch must bear the epoch of the latest claim before it, and no task's offset may go back.
    pub fn check(&self, findings: &mut Findings) {
        let mut owners = HashMap::<&str, (Option<i64>, i64)>::new();
        for Checkpoint { task, at, says } in &self.checkpoints {
            let (epoch, offset) = owners.entry(task).or_default();
            if says.claim {
                *epoch = Some(*at);
            } else if says.epoch != *epoch {
                findings.stale += 1;
                findings
                    .note("stale", format_args!("{task}: epoch {:?} committed at {at}, under {epoch:?}", says.epoch));
            }
            if says.offset < *offset {
                findings.stale += 1;
                findings
                    .note("stale", format_args!("{task}: the offset went from {offset} to {} at {at}", says.offset));
            }
            *offset = says.offset;
        }
    }

    /// A shard must hold exactly what its changelog had at the shard's position, and at the `end` all of it.
    pub fn compare(&self, shard: &Shard, end: bool, when: &str, findings: &mut Findings) {
        let name = &shard.name;
        let Some((epoch, position)) = shard.fence else {
            if end {
                findings.lose(1, format_args!("Redis lacks a sound {name} {when}"));
            }
            return;
        };
        let mut claims = self.checkpoints.iter().filter(|point| point.says.claim && point.task == shard.task);
        if let Some(claim) = claims.rfind(|claim| claim.at < position).filter(|claim| claim.at > epoch) {
            findings.stale += 1;
            findings.note("stale", format_args!("epoch {epoch} wrote {name} past the claim at {} {when}", claim.at));
        }

        let mut due = HashMap::<&[u8], &[u8]>::new();
        for (_, key, value) in self.changes.get(name).into_iter().flatten().filter(|change| end || change.0 < position)
        {
            match value {
                Some(value) => due.insert(key, value),
                None => due.remove(key.as_slice()),
            };
        }
        for (key, _) in shard.content.iter().filter(|(key, value)| due.remove(key.as_slice()) != Some(value)) {
            findings.stale += 1;
            findings.note("stale", format_args!("{} of {name} differs from the changelog {when}", key.escape_ascii()));
        }
        for key in due.keys() {
            findings.lose(1, format_args!("Redis lacks {} of {name} {when}", key.escape_ascii()));
        }
    }
}

/// Every shard. `master` gives the server that has a key.
pub fn shards<'a>(processors: &[&str], master: impl Fn(&str) -> &'a Redis) -> Vec<Shard> {
    let all = processors.iter().flat_map(|&processor| (0..PARTITIONS).map(move |partition| (processor, partition)));
    let read = |(processor, partition)| {
        let mut redis = master(&format!("{{{processor}:{partition}}}")).connection().unwrap();
        shard(&mut redis, processor, partition).unwrap()
    };
    all.map(read).collect()
}

/// The shards in a snapshot file, which is loaded into `spare`.
pub fn saved_shards(spare: &mut Redis, snapshot: &Path, processors: &[&str]) -> Vec<Shard> {
    fs::copy(snapshot, spare.dir.path().join("dump.rdb")).unwrap();
    spare.restart();
    shards(processors, |_| spare)
}

fn shard(redis: &mut redis::Connection, processor: &str, partition: i32) -> redis::RedisResult<Shard> {
    let name = format!("{processor}:{partition}");
    let (prefix, mut content) = (format!("{APP}:{{{name}}}:"), HashMap::new());
    let log_key = |slot: &[u8], key: &str, name: &str| {
        [slot, &(key.len() as u16).to_be_bytes(), key.as_bytes(), name.as_bytes()].concat()
    };
    for hash in redis.keys::<_, Vec<String>>(format!("{prefix}k:*"))? {
        let fields: Vec<(String, Vec<u8>)> = redis.hgetall(&hash)?;
        let key = &hash[prefix.len() + "k:".len()..];
        content.extend(fields.into_iter().map(|(field, value)| (log_key(b"1f", key, &field), value)));
    }
    for (timer, due) in redis.zrange_withscores::<_, Vec<(String, f64)>>(format!("{prefix}timers"), 0, -1)? {
        let (length, rest) = timer.split_once(':').unwrap();
        let (key, name) = rest.split_at(length.parse().unwrap());
        content.insert(log_key(b"1t", key, name), due.to_string().into());
    }
    let meta: HashMap<String, String> = redis.hgetall(format!("{prefix}meta"))?;
    let number = |field| meta.get(field).map(|text: &String| text.parse::<i64>().unwrap());
    let fence = number("epoch").zip(number("position")).filter(|_| number("dirty") == Some(0));
    Ok(Shard { name, task: format!("{APP}-{processor}-input/{partition}"), fence, content })
}
