//! Adds the indexes and the sizes to a shard whose last owner kept none. That takes a few scans of its node, once.

use std::collections::BTreeSet;

use redis::{Cmd, FromRedisValue};

use super::Redis;
use super::layout::{self, FIELDS, KEYS, MetaFields, ORDER, Pair, UNINDEXED, parse};
use super::writes::{ROOM, fenced};
use crate::runtime::{Fault, Fence, Shard, WhenFull};

/// About how many names are read at once.
const NAMES: usize = 2_000;

/// Why a shard got no indexes.
enum Unindexed {
    Full,
    Fault(Fault),
}

impl From<Fault> for Unindexed {
    fn from(fault: Fault) -> Self {
        Self::Fault(fault)
    }
}

impl Redis {
    /// `meta` is as the claim left it. A shard at `NOWHERE` needs nothing, since it is wiped first.
    pub(super) async fn upgrade(
        &self,
        shard: &Shard,
        fence: &mut Fence,
        meta: &MetaFields,
        ordered: bool,
    ) -> Result<(), Fault> {
        if fence.position != Fence::NOWHERE && layout::indexed(meta).is_none() {
            match self.add_indexes(shard, fence, ordered).await {
                Ok(()) => {}
                Err(Unindexed::Fault(fault)) => return Err(fault),
                Err(Unindexed::Full) => tracing::warn!(
                    "Redis has no room for the indexes of shard {shard}; until a later hand-off finds room, its keys \
                     cannot be listed, and a large one is read whole"
                ),
            }
        }
        if fence.position != Fence::NOWHERE && self.connection.is_cluster() && !layout::is_sized(meta) {
            self.add_sizes(shard, *fence).await?;
        }
        Ok(())
    }

    /// A scan that changed nodes midway has missed keys, so it ends with one that finds nothing new.
    async fn add_indexes(&self, shard: &Shard, fence: &mut Fence, ordered: bool) -> Result<(), Unindexed> {
        let (prefix, mut cursor, mut any) = (self.prefix(shard), 0, false);
        loop {
            let (next, found) = self.scan(shard, cursor).await?;
            // An order may have outlived its hash.
            let stored_key = |name: &Vec<u8>| {
                let suffix = str::from_utf8(prefix.suffix(name)).ok()?;
                suffix.strip_prefix(FIELDS).or(suffix.strip_prefix(ORDER)).map(str::to_owned)
            };
            let keys: BTreeSet<String> = found.iter().filter_map(stored_key).collect();
            for keys in Vec::from_iter(keys).chunks(ROOM / 2) {
                let pairs = keys.iter().flat_map(|key| [prefix.fields(key), prefix.order(key)].map(String::into_bytes));
                let counts: Vec<usize> = self.grow(shard, fence, "index", &Vec::from_iter(pairs), &[]).await?;
                any |= counts.iter().any(|count| *count > 0);
                for (key, _) in keys.iter().zip(counts).filter(|(_, count)| ordered && *count > UNINDEXED) {
                    self.add_order(shard, fence, key).await?;
                }
            }
            cursor = next;
            if cursor == 0 && !std::mem::take(&mut any) {
                return self.grow(shard, fence, "order", &[], &[]).await;
            }
        }
    }

    /// Every read and write compares an order's size with its hash's, so one that lacks a name is found out.
    async fn add_order(&self, shard: &Shard, fence: &mut Fence, key: &str) -> Result<(), Unindexed> {
        let (order, mut cursor) = ([self.prefix(shard).order(key).into_bytes()], 0);
        loop {
            let scan = self.ask(shard, |reads, prefix| {
                reads.cmd("HSCAN").arg(prefix.fields(key)).arg(cursor).arg("COUNT").arg(NAMES);
            });
            let (next, fields): (u64, Vec<Pair>) = parse(scan.await?.next())?;
            for names in Vec::from_iter(fields.into_iter().map(|(name, _)| name)).chunks(ROOM) {
                self.grow::<()>(shard, fence, "order", &order, names).await?;
            }
            if next == 0 {
                return Ok(());
            }
            cursor = next;
        }
    }

    /// Runs an operation that takes memory and counts as a write, so that a replica that lacks it fails the fence.
    async fn grow<T: FromRedisValue>(
        &self,
        shard: &Shard,
        fence: &mut Fence,
        operation: &str,
        keys: &[Vec<u8>],
        names: &[Vec<u8>],
    ) -> Result<T, Unindexed> {
        let args = |args: &mut Cmd| _ = fenced(args, operation, *fence).arg(names);
        let answer = match self.call(shard, WhenFull::Refuse, keys, args).await {
            Err(error) if error.code() == Some("OOM") => return Err(Unindexed::Full),
            answer => self.let_in(shard, answer)?,
        };
        fence.writes += 1;
        Ok(answer)
    }

    /// A key that the scan misses has the shard rebuilt later.
    async fn add_sizes(&self, shard: &Shard, fence: Fence) -> Result<(), Fault> {
        let add = async |keys: &[Vec<u8>], last: bool| {
            self.force::<()>(shard, keys, |args| _ = fenced(args, "size", fence).arg(last)).await
        };
        let mut cursor = 0;
        loop {
            let (next, keys) = self.scan(shard, cursor).await?;
            for keys in keys.chunks(ROOM) {
                add(keys, false).await?;
            }
            if next == 0 {
                return add(&[self.prefix(shard).key(KEYS).into_bytes()], true).await;
            }
            cursor = next;
        }
    }
}
