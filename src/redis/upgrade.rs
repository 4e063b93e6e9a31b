//! Adds the indexes and the sizes to a shard whose last owner kept none. It takes a pass over the shard, once.

use std::collections::BTreeSet;

use super::Redis;
use super::layout::{self, FIELDS, KEYS, MetaFields, ORDER, UNINDEXED, parse};
use super::writes::{ROOM, fenced};
use crate::runtime::{Fault, Fence, Shard};

/// About how many names are read at once.
const NAMES: usize = 2_000;

impl Redis {
    /// `meta` is as the claim left it. A shard at `NOWHERE` needs nothing, since it is wiped first.
    pub(super) async fn upgrade(
        &self,
        shard: &Shard,
        fence: Fence,
        meta: &MetaFields,
        ordered: bool,
    ) -> Result<(), Fault> {
        if fence.position != Fence::NOWHERE && layout::indexed(meta).is_none() {
            self.add_indexes(shard, fence, ordered).await?;
        }
        if fence.position != Fence::NOWHERE && self.connection.is_cluster() && !layout::is_sized(meta) {
            self.add_sizes(shard, fence).await?;
        }
        Ok(())
    }

    async fn add_indexes(&self, shard: &Shard, fence: Fence, ordered: bool) -> Result<(), Fault> {
        let (prefix, mut cursor, mut done) = (self.prefix(shard), 0, BTreeSet::new());
        loop {
            let (next, found) = self.scan(shard, cursor).await?;
            // An order that is found may be out of date, or one that this pass has made.
            let stored_key = |name: &Vec<u8>| {
                let suffix = str::from_utf8(prefix.suffix(name)).ok()?;
                suffix.strip_prefix(FIELDS).or(suffix.strip_prefix(ORDER)).map(str::to_owned)
            };
            let keys: BTreeSet<String> =
                found.iter().filter_map(stored_key).filter(|key| !done.contains(key)).collect();
            for keys in Vec::from_iter(keys).chunks(ROOM / 2) {
                let pairs = keys.iter().flat_map(|key| [prefix.fields(key), prefix.order(key)].map(String::into_bytes));
                let counts: Vec<usize> =
                    self.force(shard, &pairs.collect::<Vec<_>>(), |args| _ = fenced(args, "index", fence)).await?;
                for (key, _) in keys.iter().zip(counts).filter(|(_, count)| ordered && *count > UNINDEXED) {
                    self.add_order(shard, fence, key).await?;
                    done.insert(key.clone());
                }
            }
            if next == 0 {
                return self.force(shard, &[], |args| _ = fenced(args, "order", fence)).await;
            }
            cursor = next;
        }
    }

    async fn add_order(&self, shard: &Shard, fence: Fence, key: &str) -> Result<(), Fault> {
        let (order, mut cursor) = ([self.prefix(shard).order(key).into_bytes()], 0);
        loop {
            let scan = self.ask(shard, |reads, prefix| {
                reads.cmd("HSCAN").arg(prefix.fields(key)).arg(cursor).arg("COUNT").arg(NAMES);
            });
            let (next, fields): (u64, Vec<(Vec<u8>, Vec<u8>)>) = parse(scan.await?.next())?;
            for names in Vec::from_iter(fields.into_iter().map(|(name, _)| name)).chunks(ROOM) {
                self.force::<()>(shard, &order, |args| _ = fenced(args, "order", fence).arg(names)).await?;
            }
            if next == 0 {
                return Ok(());
            }
            cursor = next;
        }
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
