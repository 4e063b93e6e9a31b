//! The names of a shard's keys in Redis, and how its meta and timers are written there.

use std::collections::BTreeMap;

use redis::{FromRedisValue, Value};

use crate::record::Time;
use crate::runtime::{Epoch, Fault, Fence, Lineage, Meta, Shard};

/// The version of this layout, kept in each shard's meta.
pub(super) const FORMAT: &str = "1";

pub(super) const META: &str = "meta";
pub(super) const TIMERS: &str = "timers";
/// What comes before a processor's key.
pub(super) const FIELDS: &str = "k:";

/// A sorted set of the stored keys that have any field.
pub(super) const KEYS: &str = "keys";

/// What comes before a key, in the name of the sorted set of its fields' names. A key has one while it has more than
/// `UNINDEXED` fields, as shard.lua has it too. A smaller one is read whole.
pub(super) const ORDER: &str = "o:";
pub(super) const UNINDEXED: usize = 512;

/// A field's name and value, or a timer's member and score.
pub(super) type Pair = (Vec<u8>, Vec<u8>);

/// On a cluster, a hash of how many fields or timers each other key has.
///
/// A failover in the midst of a move leaves a node with `meta` and only some of the other keys, and a key that is lost
/// would read like one that never was.
pub(super) const SIZES: &str = "sizes";

/// Keys that never exist. While a slot is being moved, both of its nodes refuse a command that names one of these
/// beside another key, so each request begins with such a command.
pub(super) const ABSENT: [&str; 2] = ["absent:1", "absent:2"];

/// The start of every key of a shard.
pub(super) struct Prefix(String);

impl Prefix {
    /// The braces keep a shard in one slot of a cluster, whatever a user's key holds after them.
    pub fn new(application: &str, shard: &Shard) -> Self {
        Self(format!("{application}:{{{shard}}}:"))
    }

    pub fn key(&self, suffix: &str) -> String {
        [&self.0, suffix].concat()
    }

    /// The hash that has the fields of a processor's key.
    pub fn fields(&self, key: &str) -> String {
        [&self.0, FIELDS, key].concat()
    }

    pub fn order(&self, key: &str) -> String {
        [&self.0, ORDER, key].concat()
    }

    pub fn suffix<'a>(&self, key: &'a [u8]) -> &'a [u8] {
        key.strip_prefix(self.0.as_bytes()).unwrap_or(key)
    }

    pub fn slot(&self) -> u16 {
        use redis::cluster_routing::Slot;
        let slot = Some(Slot::for_key(&self.0));
        (0..16_384).find(|number| Slot::new(*number) == slot).unwrap_or_default()
    }
}

/// A timer's name in the sorted set.
pub(super) fn timer_member(key: &str, name: &str) -> String {
    format!("{}:{key}{name}", key.len())
}

/// The key and the name in a `timer_member`.
pub(super) fn split_timer(member: &str) -> Option<(&str, &str)> {
    let (length, rest) = member.split_once(':')?;
    rest.split_at_checked(length.parse().ok()?)
}

pub(super) type MetaFields = BTreeMap<String, String>;

/// True if `SIZES` is kept up. An owner that does not keep it leaves `sized` behind when it claims the shard.
pub(super) fn is_sized(fields: &MetaFields) -> bool {
    fields.get("sized").is_some_and(|sized| fields.get("epoch") == Some(sized))
}

/// `None` unless `KEYS` is kept up, which is stamped like `sized`. Otherwise, whether large keys have their order too.
pub(super) fn indexed(fields: &MetaFields) -> Option<bool> {
    let is_kept = fields.get("indexed").is_some_and(|indexed| fields.get("epoch") == Some(indexed));
    is_kept.then(|| fields.get("ordered").is_some_and(|ordered| ordered == "1"))
}

pub(super) fn meta(prefix: &Prefix, fields: &MetaFields) -> Result<Option<Meta>, Fault> {
    match fields.get("format") {
        None if fields.is_empty() => return Ok(None),
        Some(format) if format != FORMAT => {
            return Err(Fault::Failed(format!(
                "{} in Redis has format {format}, and this build reads format {FORMAT}",
                prefix.key(META)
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
    let damaged =
        || Fault::Failed(format!("{} in Redis is damaged; delete it to have the shard rebuilt", prefix.key(META)));
    read().map(Some).ok_or_else(damaged)
}

/// The answers to the commands of one request, in order.
pub(super) type Answers = std::vec::IntoIter<Value>;

pub(super) fn parse<T: FromRedisValue>(answer: Option<Value>) -> Result<T, Fault> {
    let sound = answer.filter(|answer| !matches!(answer, Value::ServerError(_)));
    sound.and_then(|answer| T::from_redis_value(answer).ok()).ok_or_else(foreign)
}

pub(super) fn foreign() -> Fault {
    Fault::Failed(
        "Redis holds a value that tidemark did not write; `tidemark verify --apply` has its shard rebuilt".into(),
    )
}
