//! Reads of a shard, each from one state of the whole shard.
//!
//! They are plain commands. A full Redis refuses any in a `MULTI`, and a user that may only read cannot run `EVAL`.

use redis::aio::ConnectionLike;
use redis::{Pipeline, ServerError, Value};

use super::layout::{self, ABSENT, Answers, KEYS, META, MetaFields, Prefix, SIZES, TIMERS, parse};
use super::{MAX_ARGS, Redis};
use crate::record::Time;
use crate::runtime::{Fault, Fence, Meta, Shard, Timer};
use crate::state::{Change, Range, Slot};

/// The most fields that one `HMGET` names.
pub(super) const MAX_FIELDS: usize = MAX_ARGS - 2;

/// How often a read is made again because a write came between its commands.
pub(super) const MAX_TRIES: usize = 100;

pub(super) struct Snapshot {
    pub meta: Option<Meta>,
    /// As `layout::indexed` says.
    pub indexed: Option<bool>,
    /// How many keys the index should have.
    pub counted: Option<usize>,
    /// The size that each key should have, if the shard keeps sizes.
    pub sizes: Option<Vec<usize>>,
    pub answers: Answers,
}

impl Redis {
    /// Sends commands together to the node that has the shard. An answer may be the error of a key of the wrong type.
    ///
    /// If a move begins between two of them, the old node redirects each whose key it lacks, and that fails them all.
    pub(super) async fn ask(&self, shard: &Shard, add: impl FnOnce(&mut Pipeline, &Prefix)) -> Result<Answers, Fault> {
        let (prefix, mut commands) = (self.prefix(shard), redis::pipe());
        if self.connection.is_cluster() {
            // It is the cheapest command on two keys that the documented ACL allows.
            commands.cmd("ZINTERCARD").arg(2).arg(&ABSENT.map(|absent| prefix.key(absent)));
        }
        let guards = commands.len();
        add(&mut commands, &prefix);
        let answers = self.connection.read(async |link| {
            let answers = link.req_packed_commands(&commands, 0, commands.len()).await?;
            answers.iter().find_map(refusal).map_or(Ok(()), |error| Err(error.clone()))?;
            Ok(answers)
        });
        let mut answers = answers.await.map_err(|error| self.fault(shard, &error))?.into_iter();
        answers.by_ref().take(guards).for_each(drop);
        Ok(answers)
    }

    /// A shard's meta, whether or not the rest of the shard is sound.
    pub async fn meta(&self, shard: &Shard) -> Result<Option<Meta>, Fault> {
        let mut answers = self.ask(shard, |reads, prefix| _ = reads.cmd("HGETALL").arg(prefix.key(META))).await?;
        layout::meta(&self.prefix(shard), &parse(answers.next())?)
    }

    /// Runs reads of the keys with these suffixes between two reads of the meta. Every write changes the meta, so if
    /// the two agree, all were of one state.
    pub(super) async fn snapshot(
        &self,
        shard: &Shard,
        suffixes: impl Iterator<Item = String>,
        add: impl Fn(&mut Pipeline, &Prefix),
    ) -> Result<Snapshot, Fault> {
        let names: Vec<String> =
            if self.connection.is_cluster() { [META.into()].into_iter().chain(suffixes).collect() } else { Vec::new() };
        for _ in 0..MAX_TRIES {
            let answers = self.ask(shard, |reads, prefix| {
                reads.cmd("HGETALL").arg(prefix.key(META));
                names.chunks(MAX_FIELDS).for_each(|names| _ = reads.cmd("HMGET").arg(prefix.key(SIZES)).arg(names));
                add(reads, prefix);
                reads.cmd("HGETALL").arg(prefix.key(META));
            });
            let mut answers = answers.await?;
            let (fields, after): (MetaFields, MetaFields) = (parse(answers.next())?, parse(answers.next_back())?);
            if fields != after {
                continue;
            }
            let mut stored = Vec::<Option<String>>::new();
            for _ in names.chunks(MAX_FIELDS) {
                stored.extend(parse::<Vec<_>>(answers.next())?);
            }
            let meta = layout::meta(&self.prefix(shard), &fields)?;
            // A shard that is being wiped has keys that its sizes do not.
            let fence = meta.as_ref().map(|meta| meta.fence).filter(|fence| fence.position != Fence::NOWHERE);
            let indexed = fence.and(layout::indexed(&fields));
            let counted = fields.get("counted").and_then(|count| count.parse().ok());
            let Some((fence, (stamp, sizes))) = fence.filter(|_| layout::is_sized(&fields)).zip(stored.split_first())
            else {
                return Ok(Snapshot { meta, indexed, counted, sizes: None, answers });
            };
            if *stamp != Some(format!("{}/{}", fence.epoch.0, fence.writes)) {
                return Err(self.found_partial(shard, meta).await);
            }
            let sizes = sizes.iter().map(|size| size.as_ref().and_then(|size| size.parse().ok()).unwrap_or(0));
            return Ok(Snapshot { meta, indexed, counted, sizes: Some(sizes.collect()), answers });
        }
        Err(Fault::Away(format!("shard {shard} in Redis changes faster than it can be read")))
    }

    pub(super) async fn found_partial(&self, shard: &Shard, meta: Option<Meta>) -> Fault {
        if let Some(meta) = meta.filter(|_| self.mends)
            && self.discard(shard, meta.fence.epoch).await.is_ok()
        {
            // A look-up may be what found it, and the owner only sees that the shard is to be rebuilt.
            tracing::warn!("{}", self.partial(shard));
        }
        self.partial(shard)
    }

    pub(super) async fn read_timers(&self, shard: &Shard, limit: usize) -> Result<(Option<Meta>, Vec<Timer>), Fault> {
        let add = |reads: &mut Pipeline, prefix: &Prefix| {
            reads.cmd("ZCARD").arg(prefix.key(TIMERS));
            reads.cmd("ZRANGE").arg(prefix.key(TIMERS)).arg(0).arg(limit - 1).arg("WITHSCORES");
        };
        let Snapshot { meta, sizes, mut answers, .. } = self.snapshot(shard, [TIMERS.into()].into_iter(), add).await?;
        let count: usize = parse(answers.next())?;
        if sizes.is_some_and(|sizes| sizes != [count]) {
            return Err(self.found_partial(shard, meta).await);
        }
        let timer = |(member, at): (String, f64)| {
            let (key, name) = layout::split_timer(&member)?;
            Some(Timer { at: Time::from_millis(at as i64), key: key.to_owned(), name: name.to_owned() })
        };
        let timers = parse::<Vec<_>>(answers.next())?.into_iter().map(timer).collect::<Option<_>>();
        Ok((meta, timers.ok_or_else(layout::foreign)?))
    }

    /// The first `limit` stored keys in a range, if the shard has an index of them.
    pub(super) async fn read_keys(
        &self,
        shard: &Shard,
        range: &Range,
        limit: usize,
    ) -> Result<(Option<Meta>, Option<Vec<String>>), Fault> {
        let add = |reads: &mut Pipeline, prefix: &Prefix| {
            reads.cmd("ZCARD").arg(prefix.key(KEYS));
            add_range(reads, &prefix.key(KEYS), range, limit);
        };
        let Snapshot { meta, indexed, counted, mut answers, .. } = self.snapshot(shard, [].into_iter(), add).await?;
        let count: usize = parse(answers.next())?;
        if indexed.is_some() && counted != Some(count) {
            return Err(self.found_partial(shard, meta).await);
        }
        Ok((meta, indexed.map(|_| parse(answers.next())).transpose()?))
    }

    pub(super) async fn read_lengths(&self, shard: &Shard, changes: &[&Change]) -> Result<Vec<Option<usize>>, Fault> {
        let answers = self.ask(shard, |reads, prefix| {
            for Change { slot, key, name, .. } in changes {
                match slot {
                    Slot::Field => reads.cmd("HSTRLEN").arg(prefix.fields(key)).arg(&**name),
                    Slot::Timer => reads.cmd("ZSCORE").arg(prefix.key(TIMERS)).arg(layout::timer_member(key, name)),
                };
            }
        });
        // No field is empty, since each begins with its version.
        let length = |(change, answer): (&&Change, Value)| match change.slot {
            Slot::Field => Ok(Some(parse::<usize>(Some(answer))?).filter(|length| *length > 0)),
            Slot::Timer => Ok(parse::<Option<String>>(Some(answer))?.map(|at| at.len())),
        };
        changes.iter().zip(answers.await?).map(length).collect()
    }

    /// Some of a shard's keys but its meta, sizes and index of keys, and the cursor to go on from, which is 0 after the last.
    ///
    /// A cursor means nothing to another node, so a scan that a move or a failover came into may have missed keys.
    pub(super) async fn scan(&self, shard: &Shard, cursor: u64) -> Result<(u64, Vec<Vec<u8>>), Fault> {
        // The read after it shows that no key had left the node.
        let answers = self.ask(shard, |reads, prefix| {
            reads.cmd("SCAN").arg(cursor).arg("MATCH").arg(prefix.key("*")).arg("COUNT").arg(2_000);
            reads.cmd("HLEN").arg(prefix.key(ABSENT[0]));
        });
        let (cursor, mut keys): (u64, Vec<Vec<u8>>) = parse(answers.await?.next())?;
        let prefix = self.prefix(shard);
        keys.retain(|key| ![META, SIZES, KEYS].map(str::as_bytes).contains(&prefix.suffix(key)));
        Ok((cursor, keys))
    }
}

fn refusal(answer: &Value) -> Option<&ServerError> {
    match answer {
        Value::ServerError(error) if error.code() != "WRONGTYPE" => Some(error),
        _ => None,
    }
}

/// Asks a sorted set for its first `limit` names in a range.
pub(super) fn add_range(reads: &mut Pipeline, set: &str, range: &Range, limit: usize) {
    let (low, high) = (format!("[{}", range.start), range.end.as_ref().map_or("+".into(), |end| format!("({end}")));
    match range.is_reversed {
        true => reads.cmd("ZRANGE").arg(set).arg(high).arg(low).arg("REV"),
        false => reads.cmd("ZRANGE").arg(set).arg(low).arg(high),
    };
    reads.arg("BYLEX").arg("LIMIT").arg(0).arg(limit);
}
