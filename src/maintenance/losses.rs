//! Measures what a command would lose or leave unused.

use std::ops::{ControlFlow, Range};

use anyhow::Result;
use serde::Serialize;

use super::Deployment;
use crate::engine::RepartitionRecord;
use crate::kafka;
use crate::redis::Holdings;
use crate::runtime::changelog::{self, Checkpoint, Logged};
use crate::runtime::{Edge, Fault, Shard};
use crate::topology::layout::Store;

/// What one processor has.
#[derive(Serialize)]
pub(crate) struct Loss {
    pub processor: String,
    pub partitions: i32,
    /// As far as Redis has its shards.
    #[serde(flatten)]
    pub holdings: Holdings,
    /// The facts that were sent to it, and that it has not processed. `None` if ACLs keep its topics from being read.
    pub unread: Option<u64>,
}

/// Offsets that a source no longer has.
#[derive(Serialize)]
pub(crate) struct AgedOut {
    pub topic: String,
    pub offsets: u64,
}

impl Deployment<'_> {
    pub(super) async fn losses(&self, stores: impl Iterator<Item = &Store>) -> Result<Vec<Loss>> {
        let (mut losses, mut has_redis) = (Vec::new(), true);
        for store in stores {
            let mut holdings = Holdings::default();
            for partition in 0..store.partitions {
                let shard = Shard { processor: store.id().to_owned(), partition };
                has_redis = has_redis && !matches!(self.redis.count(&shard, &mut holdings).await, Err(Fault::Away(_)));
            }
            let (processor, partitions) = (store.name.clone(), store.partitions);
            let unread = match self.unread(store) {
                Err(error) if error.is_denial() => None,
                unread => Some(unread?),
            };
            losses.push(Loss { processor, partitions, holdings, unread });
        }
        Ok(losses)
    }

    /// What a topic lacks of the offsets from which its partitions would be read. `None` if nothing.
    pub(super) fn aged_out(&self, topic: &str, from: impl Fn(i32) -> Option<i64>) -> Result<Option<AgedOut>> {
        let starts = (0..).zip(self.kafka.offsets(topic, Edge::Start)?);
        let offsets = starts.filter_map(|(partition, start)| u64::try_from(start - from(partition)?).ok()).sum();
        Ok((offsets > 0).then(|| AgedOut { topic: topic.into(), offsets }))
    }

    /// For each partition of a topic, the offsets of what has been committed.
    pub(super) fn spans(&self, topic: &str) -> Result<Vec<Range<i64>>, kafka::Error> {
        let (starts, ends) = (self.kafka.offsets(topic, Edge::Start)?, self.kafka.offsets(topic, Edge::Stable)?);
        Ok(starts.into_iter().zip(ends).map(|(start, end)| start..end).collect())
    }

    fn unread(&self, store: &Store) -> Result<u64, kafka::Error> {
        let (topics, mut facts) = (self.plan.store_topics(store.id()), 0);
        let spans = self.spans(&topics.input)?.into_iter().zip(self.spans(&topics.changelog)?);
        for (partition, (input, changelog)) in (0..).zip(spans).filter(|(_, (input, _))| !input.is_empty()) {
            let from = self.last_checkpoint(&topics.changelog, partition, changelog)?.offset.max(input.start);
            let read = self.kafka.read(&topics.input, partition, from..input.end, &mut |_, record| {
                let _ = RepartitionRecord::open(record.value().unwrap_or_default(), |_| facts += 1);
                ControlFlow::Continue(())
            });
            // What a live task has purged meanwhile is not unread.
            if read.is_err() && self.spans(&topics.input)?.get(partition as usize).is_none_or(|now| now.start <= from) {
                let _ = read?;
            }
        }
        Ok(facts)
    }

    fn last_checkpoint(
        &self,
        changelog: &str,
        partition: i32,
        mut unread: Range<i64>,
    ) -> Result<Checkpoint, kafka::Error> {
        let (mut last, mut window) = (None, 16);
        while last.is_none() && !unread.is_empty() {
            let from = unread.start.max(unread.end - window);
            let _ = self.kafka.read(changelog, partition, from..unread.end, &mut |_, record| {
                if let Ok(Logged::Checkpoint(_, checkpoint)) = changelog::read(record) {
                    last = Some(checkpoint);
                }
                ControlFlow::Continue(())
            })?;
            (unread.end, window) = (from, window * 8);
        }
        Ok(last.unwrap_or_default())
    }
}
