//! A bounded cache of one task's state, which is also the overlay of changes that Redis does not have yet.

use std::collections::BTreeMap;
use std::sync::Arc;

use foldhash::HashMap;

use super::key::Write;
use super::{Change, Field, KeyState, ReadResult, Slot};
use crate::record::Time;

/// The bytes that a cached key takes beyond its name and fields.
const KEY_OVERHEAD: usize = 160;

/// The bytes that a change takes in a batch beyond its key, name and value.
const CHANGE_OVERHEAD: usize = 16;

/// The most digits of a timer's time.
const TIME_BYTES: usize = 15;

#[derive(Debug)]
struct Entry {
    key: Arc<str>,
    state: KeyState,
    used: u64,
}

/// Changes are gathered in numbered batches. A changed field cannot be evicted until its batch is applied.
#[derive(Debug)]
pub(crate) struct Cache {
    entries: HashMap<Arc<str>, Entry>,
    unknown: KeyState,
    budget: usize,
    bytes: usize,
    uses: u64,
    open: u64,
    applied: u64,
    written: Vec<(Arc<str>, Box<str>)>,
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
            budget,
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
        Self { unknown: KeyState::empty(), is_whole: true, ..Self::new(usize::MAX) }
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
        self.entries.get(key).map_or(&self.unknown, |entry| &entry.state)
    }

    pub fn fill(&mut self, key: &str, found: ReadResult) {
        self.change(key, |entry, _| entry.state.fill(found));
    }

    pub fn write(&mut self, key: &str, writes: impl IntoIterator<Item = Field>) {
        if self.is_whole {
            let new = || Entry { key: key.into(), state: KeyState::empty(), used: 0 };
            let mut entry = self.entries.remove(key).unwrap_or_else(new);
            writes.into_iter().for_each(|(name, value)| entry.state.set(name, value));
            self.entries.extend((!entry.state.is_empty()).then(|| (entry.key.clone(), entry)));
            return;
        }
        let (batch, applied, mut bytes) = (self.open, self.applied, self.changed_bytes);
        self.change(key, |entry, written| {
            for (name, value) in writes {
                bytes += value.as_ref().map_or(0, |value| value.len());
                match entry.state.write(name, value, batch) {
                    Write::First(name) => {
                        bytes += CHANGE_OVERHEAD + key.len() + name.len();
                        written.push((entry.key.clone(), name));
                    }
                    Write::Again { replaced } => bytes -= replaced,
                }
            }
            entry.state.prune(applied);
        });
        self.changed_bytes = bytes;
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
        (self.open, self.changed_bytes) = (self.open + 1, 0);
        let mut changes = Vec::with_capacity(self.written.len() + self.timers.len());
        for (key, name) in std::mem::take(&mut self.written) {
            let value = self.state(&key).get(&name).flatten().map(Box::from);
            changes.push(Change { slot: Slot::Field, key, name, value });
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
    pub fn trim(&mut self) {
        if self.bytes <= self.budget {
            return;
        }
        let mut by_age: Vec<&mut Entry> = self.entries.values_mut().collect();
        by_age.sort_unstable_by_key(|entry| entry.used);
        let mut emptied = Vec::new();
        for entry in by_age {
            if self.bytes <= self.budget / 2 {
                break;
            }
            self.bytes -= entry.state.bytes();
            entry.state.shed(self.applied);
            self.bytes += entry.state.bytes();
            if entry.state.is_empty() {
                self.bytes -= KEY_OVERHEAD + entry.key.len();
                emptied.push(entry.key.clone());
            }
        }
        for key in emptied {
            self.entries.remove(&key);
        }
    }

    fn change(&mut self, key: &str, change: impl FnOnce(&mut Entry, &mut Vec<(Arc<str>, Box<str>)>)) {
        let entry = match self.entries.get_mut(key) {
            Some(entry) => entry,
            None => {
                self.bytes += KEY_OVERHEAD + key.len();
                let key: Arc<str> = key.into();
                self.entries.entry(key.clone()).or_insert(Entry { key, state: KeyState::default(), used: 0 })
            }
        };
        self.uses += 1;
        entry.used = self.uses;
        self.bytes -= entry.state.bytes();
        change(entry, &mut self.written);
        self.bytes += entry.state.bytes();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn put(cache: &mut Cache, key: &str, value: &[u8]) {
        cache.write(key, [("f".into(), Some(value.into()))]);
    }

    #[test]
    fn a_change_stays_until_the_store_has_it() {
        let mut cache = Cache::new(0);
        put(&mut cache, "k", b"1");
        cache.seal();
        cache.trim();
        assert_eq!(cache.state("k").get("f"), Some(Some(&b"1"[..])));
        cache.applied();
        cache.trim();
        assert_eq!(cache.state("k").get("f"), None);
        assert_eq!(cache.bytes, 0);
    }

    #[test]
    fn a_busy_key_does_not_pile_up_its_removed_fields() {
        let mut cache = Cache::new(usize::MAX);
        cache.fill("k", ReadResult { fields: Vec::new(), complete: true, covered: Vec::new() });
        for name in 0..1_000 {
            cache.write("k", [(name.to_string().into(), None), ((name + 1).to_string().into(), Some([1].into()))]);
            cache.seal();
            cache.applied();
        }
        assert!(cache.bytes < 1_000, "{}", cache.bytes);
        assert_eq!((cache.state("k").get("7"), cache.state("k").fields().count()), (Some(None), 1));
    }

    #[test]
    fn a_read_does_not_undo_a_change() {
        let mut cache = Cache::new(1 << 20);
        put(&mut cache, "k", b"new");
        cache.fill(
            "k",
            ReadResult { fields: vec![("f".into(), Some(b"old"[..].into()))], complete: true, covered: Vec::new() },
        );
        assert_eq!(cache.state("k").get("f"), Some(Some(&b"new"[..])));
    }

    #[test]
    fn a_change_counts_with_the_size_of_its_last_value() {
        let mut cache = Cache::new(1 << 20);
        put(&mut cache, "k", &vec![0; 2 << 20]);
        assert_eq!(cache.changed_bytes(), (2 << 20) + 2 + CHANGE_OVERHEAD);
        put(&mut cache, "k", b"123");
        assert_eq!(cache.changed_bytes(), 3 + 2 + CHANGE_OVERHEAD);
        cache.seal();
        put(&mut cache, "k", b"1");
        assert_eq!(cache.changed_bytes(), 1 + 2 + CHANGE_OVERHEAD);
    }

    #[test]
    fn a_batch_holds_only_the_last_write_to_a_field() {
        let mut cache = Cache::new(1 << 20);
        put(&mut cache, "k", b"1");
        put(&mut cache, "k", b"2");
        let values: Vec<_> = cache.seal().into_iter().map(|change| change.value).collect();
        assert_eq!(values, [Some(b"2"[..].into())]);
    }
}
