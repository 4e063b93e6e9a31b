//! What the engine has written and its driver has yet to deliver.

use std::sync::Arc;

use foldhash::{HashMap, HashSet};

use super::{Counts, Envelope, RecordBuffer, RepartitionRecord, Target};
use crate::record::Unfit;
use crate::record::{Origin, Record};

/// A record for a sink or the dead-letter topic.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Written {
    pub topic: Arc<str>,
    pub record: Record<'static>,
}

/// A dead letter whose record did not come along. The driver reads it again and calls `Engine::write_dead_letter`.
#[derive(Debug)]
pub(crate) struct DeferredDeadLetter {
    pub topic: String,
    pub partition: i32,
    pub offset: i64,
    pub cause: Unfit,
}

impl DeferredDeadLetter {
    pub fn origin(&self) -> Origin<'_> {
        Origin { topic: &self.topic, partition: self.partition, offset: self.offset }
    }
}

/// One batch's output, in the order written.
#[derive(Debug, Default)]
pub(crate) struct BatchOutput {
    pub written: RecordBuffer,
    pub repartitions: Vec<RepartitionRecord>,
    pub deferred: Vec<DeferredDeadLetter>,
    pub counts: Counts,
    /// The size of `written` and `repartitions`.
    pub bytes: usize,
    /// In a trial, a step that is to get nothing, and how many records it has been denied.
    pub(super) barred: Option<(Target, usize)>,
    /// Packs no fact ahead of an earlier one for another partition.
    pub(super) keeps_order: bool,
    /// For each processor and partition, its newest repartition record.
    filling: HashMap<(usize, i32), usize>,
    idempotent: HashSet<Box<[u8]>>,
    /// Room to spell a member of `idempotent` in.
    name: Vec<u8>,
}

impl BatchOutput {
    /// Ends the batch and begins the next. Its repartition records must have been taken.
    pub fn finish(&mut self) -> (RecordBuffer, Counts) {
        assert!(self.repartitions.is_empty() && self.deferred.is_empty(), "a batch ends whole");
        self.bytes = 0;
        self.filling.clear();
        self.idempotent.clear();
        (std::mem::take(&mut self.written), std::mem::take(&mut self.counts))
    }

    pub(super) fn write(&mut self, topic: &Arc<str>, record: &Record) {
        self.bytes += record.size();
        self.written.push(topic, None, record);
    }

    /// Notes a dead letter, unless the record has just had one for that reason, as when it has several keys.
    pub(super) fn defer(&mut self, origin @ Origin { topic, partition, offset }: Origin, cause: Unfit) {
        let mut own = self.deferred.iter().rev().take_while(|letter| letter.origin() == origin);
        if own.all(|letter| letter.cause.reason != cause.reason) {
            self.deferred.push(DeferredDeadLetter { topic: topic.to_owned(), partition, offset, cause });
        }
    }

    pub(super) fn send(&mut self, processor: usize, partition: i32, is_timed: bool, envelope: &Envelope) {
        let at = self.filling.entry((processor, partition)).or_insert(usize::MAX);
        let is_passed = self.keeps_order && at.saturating_add(1) != self.repartitions.len();
        if is_passed || self.repartitions.get(*at).is_none_or(RepartitionRecord::is_full) {
            *at = self.repartitions.len();
            self.repartitions.push(RepartitionRecord::new(processor, partition, is_timed));
        }
        let repartition = &mut self.repartitions[*at];
        let before = repartition.bytes.len();
        repartition.push(envelope);
        self.bytes += repartition.bytes.len() - before;
    }

    /// True the first time that this batch is given an idempotent fact. The key is within its limit.
    pub(super) fn is_new(&mut self, processor: usize, key: &str, fact: &[u8], verified: bool) -> bool {
        self.name.clear();
        self.name.extend_from_slice(&(processor << 16 | key.len() << 1 | usize::from(verified)).to_le_bytes());
        self.name.extend_from_slice(key.as_bytes());
        self.name.extend_from_slice(fact);
        !self.idempotent.contains(&*self.name) && self.idempotent.insert(self.name.as_slice().into())
    }
}
