//! A model of Kafka's logs and transactions.

use std::collections::BTreeMap;
use std::task::Waker;
use std::time::Duration;

use tokio::time::Instant;

use super::group::Group;
use crate::record::Record;
use crate::runtime::{Committed, Edge, TaskId};

pub const TRANSACTION_TIMEOUT: Duration = Duration::from_secs(3);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fate {
    Open,
    /// It will commit, and its markers are not written yet.
    Committing,
    Committed,
    Aborted,
}

pub struct Transaction {
    pub id: String,
    pub fate: Fate,
    began: Instant,
    partitions: Vec<TaskId>,
    pub offsets: Vec<(TaskId, i64, String)>,
}

/// One offset. Without a record it is a marker, or was compacted away.
pub struct Slot {
    record: Option<Record<'static>>,
    transaction: Option<usize>,
    /// When compaction first passed over it.
    cleaned: Option<Instant>,
}

#[derive(Default)]
pub struct Broker {
    logs: BTreeMap<TaskId, Vec<Slot>>,
    pub transactions: Vec<Transaction>,
    /// The transactions that have no markers yet.
    unfinished: Vec<usize>,
    /// The current producer epoch of each transactional id.
    pub producers: BTreeMap<String, u64>,
    pub offsets: BTreeMap<TaskId, (i64, String)>,
    /// What the coordinator has wrongly taken to be pending, for good.
    pub phantoms: Vec<TaskId>,
    /// The coordinator has lost track of the offsets that transactions before this one have pending.
    pub pending_from: usize,
    pub group: Group,
    pub readers: BTreeMap<TaskId, Vec<Waker>>,
    /// Every committed record in order of commit, which compaction does not touch.
    pub history: BTreeMap<TaskId, BTreeMap<i64, Record<'static>>>,
}

impl Broker {
    pub fn append(&mut self, to: &TaskId, record: Option<Record<'static>>, transaction: Option<usize>) -> i64 {
        let log = self.logs.entry(to.clone()).or_default();
        log.push(Slot { record, transaction, cleaned: None });
        match transaction.map(|number| &mut self.transactions[number].partitions) {
            Some(partitions) if partitions.contains(to) => {}
            Some(partitions) => partitions.push(to.clone()),
            None => self.readers.remove(to).into_iter().flatten().for_each(Waker::wake),
        }
        log.len() as i64 - 1
    }

    pub fn offset(&self, of: &TaskId, edge: Edge) -> i64 {
        let log = self.logs.get(of).map_or(&[][..], Vec::as_slice);
        let waits = |slot: &Slot| slot.transaction.is_some_and(|number| self.unfinished.contains(&number));
        match edge {
            Edge::Start | Edge::At(_) => 0,
            Edge::Stable if self.unfinished.iter().any(|number| self.transactions[*number].partitions.contains(of)) => {
                log.iter().position(waits).unwrap_or(log.len()) as i64
            }
            Edge::End | Edge::Stable => log.len() as i64,
        }
    }

    /// What a `read_committed` reader sees at an offset below the stable one.
    pub fn read(&self, of: &TaskId, offset: i64) -> Option<&Record<'static>> {
        let slot = &self.logs[of][offset as usize];
        slot.record
            .as_ref()
            .filter(|_| slot.transaction.is_none_or(|number| self.transactions[number].fate == Fate::Committed))
    }

    /// What any reader sees at an offset.
    pub fn read_uncommitted(&self, of: &TaskId, offset: i64) -> Option<&Record<'static>> {
        self.logs[of][offset as usize].record.as_ref()
    }

    /// Commits an open transaction in some of its partitions, and perhaps in the group, as a deposed coordinator can.
    pub fn tear(&mut self, number: usize, random: &mut fastrand::Rng) {
        let (torn, whole) = (self.transactions.len(), &mut self.transactions[number]);
        let partitions: Vec<_> = whole.partitions.extract_if(.., |_| random.bool()).collect();
        let offsets = if random.bool() { std::mem::take(&mut whole.offsets) } else { Vec::new() };
        let slots = self.logs.iter_mut().filter(|(id, _)| partitions.contains(id)).flat_map(|(_, slots)| slots);
        slots.filter(|slot| slot.transaction == Some(number)).for_each(|slot| slot.transaction = Some(torn));
        let (id, began) = (whole.id.clone(), whole.began);
        self.transactions.push(Transaction { id, fate: Fate::Committing, began, partitions, offsets });
        self.unfinished.push(torn);
        self.finish(torn);
    }

    pub fn committed(&self, of: &TaskId, stable: bool) -> Committed {
        let pending = |number: &usize| {
            *number >= self.pending_from && self.transactions[*number].offsets.iter().any(|(task, ..)| task == of)
        };
        match self.offsets.get(of) {
            _ if stable && (self.phantoms.contains(of) || self.unfinished.iter().any(pending)) => Committed::Pending,
            Some((offset, metadata)) => Committed::At { offset: *offset, metadata: metadata.clone() },
            None => Committed::Never,
        }
    }

    /// Ends what the id left open, and gives its new producer epoch.
    pub fn init(&mut self, id: &str) -> u64 {
        self.finish_all(|transaction| transaction.id == id);
        *self.producers.entry(id.to_owned()).and_modify(|epoch| *epoch += 1).or_default()
    }

    pub fn begin(&mut self, id: &str) -> usize {
        self.finish_all(|transaction| transaction.id == id);
        let transaction = Transaction {
            id: id.to_owned(),
            fate: Fate::Open,
            began: Instant::now(),
            partitions: vec![],
            offsets: vec![],
        };
        self.transactions.push(transaction);
        self.unfinished.push(self.transactions.len() - 1);
        self.transactions.len() - 1
    }

    /// Aborts the transactions that have timed out, which fences their producers.
    pub fn time_out(&mut self) {
        let late = |transaction: &Transaction| {
            transaction.fate == Fate::Open && transaction.began.elapsed() > TRANSACTION_TIMEOUT
        };
        for number in self.unfinished.clone() {
            if late(&self.transactions[number]) {
                self.init(&self.transactions[number].id.clone());
            }
        }
    }

    fn finish_all(&mut self, which: impl Fn(&Transaction) -> bool) {
        for number in self.unfinished.clone() {
            if which(&self.transactions[number]) {
                self.finish(number);
            }
        }
    }

    /// Writes a transaction's markers. One that is still open is aborted.
    pub fn finish(&mut self, number: usize) {
        if !self.unfinished.contains(&number) {
            return;
        }
        self.unfinished.retain(|other| *other != number);
        let transaction = &mut self.transactions[number];
        let commits = transaction.fate == Fate::Committing;
        transaction.fate = if commits { Fate::Committed } else { Fate::Aborted };
        if commits {
            self.offsets
                .extend(transaction.offsets.iter().map(|(task, offset, text)| (task.clone(), (*offset, text.clone()))));
        }
        for partition in transaction.partitions.clone() {
            let own = (0..).zip(&self.logs[&partition]).filter(|(_, slot)| commits && slot.transaction == Some(number));
            let records = own.filter_map(|(offset, slot)| Some((offset, slot.record.clone()?)));
            self.history.entry(partition.clone()).or_default().extend(records);
            self.append(&partition, None, None);
        }
    }

    /// Keeps only each key's last record below the stable offset, and drops tombstones that are old enough.
    /// As in Kafka, a tombstone's age counts from the pass that removed what it deletes.
    pub fn compact(&mut self, of: &TaskId, tombstones_last: Duration) {
        let mut later = Vec::new();
        for offset in (0..self.offset(of, Edge::Stable)).rev() {
            let Some(record) = self.read(of, offset) else { continue };
            let (key, tombstone) = (record.key.clone(), record.value.is_none());
            let slot = &mut self.logs.get_mut(of).unwrap()[offset as usize];
            if later.contains(&key)
                || (tombstone && slot.cleaned.get_or_insert_with(Instant::now).elapsed() > tombstones_last)
            {
                slot.record = None;
            }
            later.push(key);
        }
    }
}
