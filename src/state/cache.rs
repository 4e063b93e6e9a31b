//! A bounded cache of one task's state, which is also the overlay of changes that Redis does not have yet.

#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::sync::Arc;

use foldhash::HashMap;

use super::key::Write;
use super::stored_keys::StoredKeys;
use super::{Change, KeyState, Name, Range, ReadResult, Slot};
use crate::record::Time;

/// The bytes that a cached key takes beyond its name and fields. A hash table is about half full.
const KEY_OVERHEAD: usize = 2 * size_of::<(Arc<str>, Entry)>();

/// With more writes than this for each fetch, a larger cache would save little.
const WRITES_A_FETCH: usize = 5;

/// The bytes that a change takes in a batch beyond its key, name and value.
const CHANGE_OVERHEAD: usize = 16;

/// And what is left of one that a later write has undone.
const UNDONE_BYTES: usize = 8;

/// The most digits of a timer's time.
const TIME_BYTES: usize = 15;

#[derive(Debug)]
struct Entry {
    key: Arc<str>,
    state: KeyState,
    used: u64,
    /// The fields that the open batch has written. One that was undone may be here twice.
    written: Vec<Name>,
}

impl Entry {
    fn new(key: Arc<str>, state: KeyState) -> Self {
        Self { key, state, used: 0, written: Vec::new() }
    }
}

/// What has happened since the cache was last over its budget.
#[derive(Debug, Default)]
struct Churn {
    evicted_bytes: usize,
    fetched_bytes: usize,
    /// Those that found something.
    fetches: usize,
    writes: usize,
}

impl Churn {
    /// Half of what was evicted has been fetched again, and fetches are a fair part of the work.
    fn is_costly(&self) -> bool {
        (1..=2 * self.fetched_bytes).contains(&self.evicted_bytes) && self.writes <= WRITES_A_FETCH * self.fetches
    }
}

/// Changes are gathered in numbered batches. A changed field cannot be evicted until its batch is applied.
#[derive(Debug)]
pub(crate) struct Cache {
    entries: HashMap<Arc<str>, Entry>,
    unknown: KeyState,
    absent: KeyState,
    stored_keys: Option<StoredKeys>,
    budget: usize,
    churn: Churn,
    bytes: usize,
    uses: u64,
    open: u64,
    applied: u64,
    /// The keys that the open batch has written.
    written: Vec<Arc<str>>,
    timers: BTreeMap<(Arc<str>, Box<str>), Option<Time>>,
    changed_bytes: usize,
    /// No store stands behind it, so it has all the state, and keeps no account of changes.
    is_whole: bool,
}

impl Cache {
    pub fn new(budget: usize) -> Self {
        Self {
            entries: HashMap::default(),
            unknown: KeyState::default(),
            absent: KeyState::empty(),
            stored_keys: StoredKeys::new(budget.min(1 << 22) / 8),
            budget,
            churn: Churn::default(),
            bytes: 0,
            uses: 0,
            open: 1,
            applied: 0,
            written: Vec::new(),
            timers: BTreeMap::new(),
            changed_bytes: 0,
            is_whole: false,
        }
    }

    /// A cache that is the only copy of the state.
    pub fn whole() -> Self {
        Self { is_whole: true, budget: usize::MAX, ..Self::new(0) }
    }

    pub fn is_whole(&self) -> bool {
        self.is_whole
    }

    /// The keys that it has anything of.
    pub fn keys(&self) -> impl Iterator<Item = &str> {
        self.entries.keys().map(|key| &**key)
    }

    /// The number of the open batch.
    pub fn open_batch(&self) -> u64 {
        self.open
    }

    /// True once the store has the batch of this number.
    pub fn is_applied(&self, batch: u64) -> bool {
        batch <= self.applied
    }

    pub fn state(&self, key: &str) -> &KeyState {
        match self.entries.get(key) {
            Some(entry) => &entry.state,
            None if self.is_absent(key) => &self.absent,
            None => &self.unknown,
        }
    }

    /// Of a key that is not cached.
    fn is_absent(&self, key: &str) -> bool {
        self.is_whole || self.stored_keys.as_ref().is_some_and(|stored| stored.lacks(key))
    }

    /// The part of the store's index that it has yet to be given, to know new keys without a read.
    pub fn unread_keys(&self) -> Option<Range> {
        self.stored_keys.as_ref()?.unread().cloned()
    }

    /// Takes in the first `limit` of those, or that the store has no index. Nothing may be evicted while they are read.
    pub fn fill_keys(&mut self, keys: Option<&[String]>, limit: usize) {
        self.stored_keys = self.stored_keys.take().zip(keys).and_then(|(stored, keys)| stored.read(keys, limit));
    }

    pub fn fill(&mut self, key: &str, found: ReadResult) {
        let (before, has_any) = (self.bytes, found.fields.iter().any(|(_, value)| value.is_some()));
        self.change(key, |entry, _| entry.state.fill(found));
        if has_any {
            self.churn.fetched_bytes += self.bytes.saturating_sub(before);
            self.churn.fetches += 1;
        }
    }

    pub fn write(&mut self, key: &str, writes: impl IntoIterator<Item = (Name, Option<Box<[u8]>>)>) {
        if self.is_whole {
            let mut entry = self.entries.remove(key).unwrap_or_else(|| Entry::new(key.into(), KeyState::empty()));
            writes.into_iter().for_each(|(name, value)| entry.state.set(name, value));
            self.entries.extend((!entry.state.is_empty()).then(|| (entry.key.clone(), entry)));
            return;
        }
        let (batch, applied, mut bytes) = (self.open, self.applied, self.changed_bytes);
        self.change(key, |entry, written| {
            for (name, value) in writes {
                let frame = CHANGE_OVERHEAD + key.len() + name.len();
                bytes += value.as_ref().map_or(0, |value| value.len());
                match entry.state.write(name, value, batch) {
                    Write::First(name) => {
                        bytes += frame;
                        written.extend(entry.written.is_empty().then(|| entry.key.clone()));
                        entry.written.push(name);
                    }
                    Write::Again { replaced } => bytes -= replaced,
                    Write::Undone { replaced } => bytes -= replaced + frame - UNDONE_BYTES,
                }
            }
            entry.state.prune(applied);
        });
        self.changed_bytes = bytes;
        self.churn.writes += 1;
    }

    pub fn set_timer(&mut self, key: &str, name: &str, at: Option<Time>) {
        if !self.is_whole && self.timers.insert((key.into(), name.into()), at).is_none() {
            self.changed_bytes += CHANGE_OVERHEAD + key.len() + name.len() + TIME_BYTES;
        }
    }

    /// True if the open batch has set or cancelled this timer.
    pub fn timer_changed(&self, key: &str, name: &str) -> bool {
        self.timers.contains_key(&(key.into(), name.into()))
    }

    /// The bytes that the open batch's changes take.
    pub fn changed_bytes(&self) -> usize {
        self.changed_bytes
    }

    /// Closes the open batch, and gives the last value of all that it changed.
    pub fn seal(&mut self) -> Vec<Change> {
        let (batch, mut changes) = (self.open, Vec::with_capacity(2 * self.written.len() + self.timers.len()));
        (self.open, self.changed_bytes) = (batch + 1, 0);
        for key in self.written.drain(..) {
            let entry = self.entries.get_mut(&key).expect("a key that is written stays");
            let (mut names, first) = (std::mem::take(&mut entry.written), changes.len());
            names.sort_unstable();
            names.dedup();
            changes.extend(names.iter().filter_map(|name| {
                let value = entry.state.written(name, batch)?.map(Box::from);
                Some(Change { slot: Slot::Field, key: key.clone(), name: name.as_str().into(), value })
            }));
            // One command then makes all of a key's removals, and one its other changes.
            changes[first..].sort_by_key(|change: &Change| change.value.is_some());
        }
        for ((key, name), at) in std::mem::take(&mut self.timers) {
            let value = at.map(|at| at.millis().to_string().into_bytes().into());
            changes.push(Change { slot: Slot::Timer, key, name, value });
        }
        changes
    }

    /// Notes that the store has the oldest sealed batch.
    pub fn applied(&mut self) {
        self.applied += 1;
        debug_assert!(self.applied < self.open, "only a sealed batch can be applied");
    }

    /// Once over budget, evicts the least recently changed keys down to half of it.
    ///
    /// If the last eviction has proved costly, the budget trebles instead, within its bounds.
    pub fn trim(&mut self, bounds: RangeInclusive<usize>) {
        if self.bytes > self.budget && std::mem::take(&mut self.churn).is_costly() {
            self.budget = self.budget.saturating_mul(3);
        }
        self.budget = self.budget.clamp(*bounds.start(), *bounds.end());
        if self.bytes <= self.budget {
            return;
        }
        let mut by_age = Vec::from_iter(self.entries.values_mut().map(|entry| (entry.used, entry)));
        by_age.sort_unstable_by_key(|(used, _)| *used);
        let (before, mut emptied) = (self.bytes, Vec::new());
        for (_, entry) in by_age {
            if self.bytes <= self.budget / 2 {
                break;
            }
            self.bytes -= entry.state.bytes();
            entry.state.shed(self.applied);
            self.bytes += entry.state.bytes();
            if entry.state.is_empty() && entry.written.is_empty() {
                self.bytes -= KEY_OVERHEAD + entry.key.len();
                emptied.push((entry.key.clone(), entry.state.is_complete()));
            }
        }
        for (key, is_gone) in emptied {
            self.entries.remove(&key);
            self.stored_keys.iter_mut().filter(|_| !is_gone).for_each(|stored| stored.evicted(&key));
        }
        self.churn = Churn { evicted_bytes: before - self.bytes, ..Churn::default() };
    }

    fn change(&mut self, key: &str, change: impl FnOnce(&mut Entry, &mut Vec<Arc<str>>)) {
        let entry = match self.entries.get_mut(key) {
            Some(entry) => entry,
            None => {
                self.bytes += KEY_OVERHEAD + key.len();
                let state = if self.is_absent(key) { KeyState::empty() } else { KeyState::default() };
                let key: Arc<str> = key.into();
                self.entries.entry(key.clone()).or_insert(Entry::new(key, state))
            }
        };
        self.uses += 1;
        entry.used = self.uses;
        self.bytes -= entry.state.bytes();
        change(entry, &mut self.written);
        self.bytes += entry.state.bytes();
    }
}
