//! What the engine has written and its driver has yet to deliver.

use std::sync::Arc;

use foldhash::{HashMap, HashSet};

use super::{Envelope, Packed, Parcel, Tally};
use crate::record::Unfit;
use crate::record::{Origin, Record};

/// A record for a sink or the dead-letter topic.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Written {
    pub topic: Arc<str>,
    pub record: Record<'static>,
}

/// A dead letter whose record did not come along. The driver reads it again and calls `Engine::bury`.
#[derive(Debug)]
pub(crate) struct Recall {
    pub topic: String,
    pub partition: i32,
    pub offset: i64,
    pub cause: Unfit,
}

impl Recall {
    pub fn origin(&self) -> Origin<'_> {
        Origin { topic: &self.topic, partition: self.partition, offset: self.offset }
    }
}

/// One batch's output, in the order written.
#[derive(Debug, Default)]
pub(crate) struct Out {
    pub written: Packed,
    pub parcels: Vec<Parcel>,
    pub recalls: Vec<Recall>,
    pub tally: Tally,
    /// The size of `written` and `parcels`.
    pub bytes: usize,
    /// For each processor and partition, its newest parcel.
    filling: HashMap<(usize, i32), usize>,
    idempotent: HashSet<Box<[u8]>>,
    /// Room to spell a member of `idempotent` in.
    name: Vec<u8>,
}

impl Out {
    /// Ends the batch and begins the next. Its parcels must have been taken.
    pub fn finish(&mut self) -> (Packed, Tally) {
        assert!(self.parcels.is_empty() && self.recalls.is_empty(), "a batch ends whole");
        self.bytes = 0;
        self.filling.clear();
        self.idempotent.clear();
        (std::mem::take(&mut self.written), std::mem::take(&mut self.tally))
    }

    pub(super) fn write(&mut self, topic: &Arc<str>, record: &Record) {
        self.bytes += record.size();
        self.written.push(topic, None, record);
    }

    pub(super) fn send(&mut self, processor: usize, partition: i32, envelope: &Envelope) {
        let at = self.filling.entry((processor, partition)).or_insert(usize::MAX);
        if self.parcels.get(*at).is_none_or(Parcel::is_full) {
            *at = self.parcels.len();
            self.parcels.push(Parcel::new(processor, partition));
        }
        let parcel = &mut self.parcels[*at];
        let before = parcel.bytes.len();
        parcel.push(envelope);
        self.bytes += parcel.bytes.len() - before;
    }

    /// True the first time that this batch is given an idempotent fact. The key is within its limit.
    pub(super) fn is_news(&mut self, processor: usize, key: &str, fact: &[u8], verified: bool) -> bool {
        self.name.clear();
        self.name.extend_from_slice(&(processor << 16 | key.len() << 1 | usize::from(verified)).to_le_bytes());
        self.name.extend_from_slice(key.as_bytes());
        self.name.extend_from_slice(fact);
        !self.idempotent.contains(&*self.name) && self.idempotent.insert(self.name.as_slice().into())
    }
}
