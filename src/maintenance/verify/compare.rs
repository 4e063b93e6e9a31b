//! Compares one shard with its changelog, while its owner may be writing both.

use std::collections::HashMap;
use std::ops::{ControlFlow, Range, RangeInclusive};

use serde::Serialize;

use super::Stage;
use super::table::{Hasher, Id, Mismatch, Table};
use crate::kafka::Cluster;
use crate::redis::Redis;
use crate::runtime::changelog::{self, Logged};
use crate::runtime::{Changelog, Edge, Fault, Fence, Shard};
use crate::state::{Change, Slot};

/// The most fields that one pass compares. A larger shard takes more passes.
const MAX_FIELDS: usize = 1_500_000;

/// How many differences of a shard are named.
const EXAMPLES: usize = 5;

/// Of how many suspects the names are looked for, since a second pass may clear some.
const NAMED: usize = 100;

/// What a comparison found.
#[derive(Default, Serialize)]
pub(crate) struct Comparison {
    /// The changelog offset up to which they were compared.
    pub position: Option<i64>,
    /// How many fields and timers were compared.
    pub fields: usize,
    /// How many of them Redis lacks, should not have, and has with another value.
    pub missing: usize,
    pub extra: usize,
    pub wrong: usize,
    pub examples: Vec<Example>,
}

/// A field or timer that differs.
#[derive(Serialize)]
pub(crate) struct Example {
    pub key: String,
    pub name: String,
    pub timer: bool,
    pub is: Mismatch,
}

impl Comparison {
    pub fn differs(&self) -> bool {
        self.missing + self.extra + self.wrong > 0
    }
}

/// For each field whose name is wanted, a change of it once one is seen.
type Names = HashMap<Id, Option<Change>>;

pub(super) struct Comparer<'a> {
    pub kafka: &'a Cluster,
    pub redis: &'a Redis,
    pub changelog: &'a Changelog,
    pub shard: &'a Shard,
    pub progress: &'a dyn Fn(Stage),
}

impl Comparer<'_> {
    /// `None` if Redis has nothing of the shard that would be believed. `Fault::State` if it changed hands meanwhile.
    pub async fn compare(&self) -> Result<Option<Comparison>, Fault> {
        let (hasher, mut found, mut next) = (Hasher::default(), Comparison::default(), Some(0));
        while let Some(first) = next {
            let Some(mut fence) = self.fence().await? else { return Ok(None) };
            let mut table = self.pass(&hasher, first..=u64::MAX, fence, &mut Names::new()).await?;
            let suspects: HashMap<Id, Mismatch> = table.mismatches().collect();
            let mut names: Names = suspects.keys().take(NAMED).map(|id| (*id, None)).collect();
            // A scan that a move or a failover came into misses keys, so only what two passes find counts.
            if !suspects.is_empty() {
                let range = table.range.clone();
                drop(table);
                fence = self.fence().await?.ok_or_else(|| self.changed_hands())?;
                table = self.pass(&hasher, range, fence, &mut names).await?;
            }
            for (id, is) in table.mismatches().filter(|(id, _)| suspects.contains_key(id)) {
                *match is {
                    Mismatch::Missing => &mut found.missing,
                    Mismatch::Extra => &mut found.extra,
                    Mismatch::Wrong => &mut found.wrong,
                } += 1;
                if let Some(Change { slot, key, name, .. }) = names.remove(&id).flatten() {
                    found.examples.push(Example {
                        key: key.to_string(),
                        name: name.into(),
                        timer: slot == Slot::Timer,
                        is,
                    });
                }
            }
            found.examples.sort_by(|a, b| (&a.key, &a.name).cmp(&(&b.key, &b.name)));
            found.examples.truncate(EXAMPLES);
            (found.position, found.fields) = (Some(fence.position), found.fields + table.len());
            next = table.range.end().checked_add(1);
        }
        Ok(Some(found))
    }

    /// The shard's fence, unless the shard is absent, from before a reset, or to be rebuilt.
    pub async fn fence(&self) -> Result<Option<Fence>, Fault> {
        let Some(meta) = self.redis.meta(self.shard).await? else { return Ok(None) };
        match self.changelog.disowns(self.shard, &meta) {
            Some(why) => Err(Fault::Failed(why)),
            None if meta.lineage != self.changelog.lineage || meta.fence.position == Fence::NOWHERE => Ok(None),
            None => Ok(Some(meta.fence)),
        }
    }

    /// Under one epoch a shard only goes forward, so it holds every change below the position that it had at first,
    /// except in fields that the changelog changes again. That is so for a dirty shard too.
    async fn pass(
        &self,
        hasher: &Hasher,
        range: RangeInclusive<u64>,
        fence: Fence,
        names: &mut Names,
    ) -> Result<Table, Fault> {
        let mut table = Table::new(hasher.clone(), MAX_FIELDS, range);
        let mut identify = |change: &Change| {
            let id = hasher.id(change);
            names.entry(id).and_modify(|name| *name = Some(change.clone()));
            id
        };
        self.redis.visit(self.shard, &mut |change| table.stored(identify(&change), &change)).await?;
        if !self.fence().await?.is_some_and(|now| now.epoch == fence.epoch && now.position >= fence.position) {
            return Err(self.changed_hands());
        }

        let (start, end) = (self.offset(Edge::Start)?, self.offset(Edge::End)?);
        if end < fence.position {
            return Err(Fault::Failed(format!(
                "shard {} in Redis is at offset {} of a changelog that ends at {end}, so Kafka has lost records; flush Redis",
                self.shard, fence.position
            )));
        }
        let mut note = |offset: i64, change: Change| match identify(&change) {
            id if offset < fence.position => table.logged(id, &change),
            id => table.leave_out(id),
        };
        self.read(start..end, &mut note)?;
        // Compaction may have removed a change ahead of the reader, for one that was written after `end`.
        self.read(end..self.offset(Edge::End)?, &mut note)?;
        Ok(table)
    }

    fn offset(&self, edge: Edge) -> Result<i64, Fault> {
        let (topic, partition) = (&self.changelog.topic, self.shard.partition);
        let offset = self.kafka.offsets(topic, edge)?.get(partition as usize).copied();
        offset.ok_or_else(|| Fault::Failed(format!("{topic}/{partition} does not exist")))
    }

    fn read(&self, range: Range<i64>, note: &mut dyn FnMut(i64, Change)) -> Result<(), Fault> {
        let (topic, partition, mut unreadable) = (&self.changelog.topic, self.shard.partition, None);
        let _ = self.kafka.read(topic, partition, range.clone(), &mut |origin, record| {
            (self.progress)(Stage::Reading { done: origin.offset - range.start, total: range.end - range.start });
            match changelog::read(record) {
                Ok(Logged::Change(change)) => note(origin.offset, change),
                Ok(_) => {}
                Err(why) => unreadable = Some(format!("offset {} of {topic}/{partition}: {why}", origin.offset)),
            }
            if unreadable.is_some() { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
        })?;
        unreadable.map_or(Ok(()), |why| Err(Fault::Failed(why)))
    }

    fn changed_hands(&self) -> Fault {
        Fault::State(format!("shard {} changed hands each time that it was read", self.shard))
    }
}
