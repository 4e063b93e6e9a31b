//! Clears a large key at once, by giving it another stored name, and then deletes its old fields a page at a time.

use super::StepRunner;
use crate::api::SMALL_KEY;
use crate::record::Time;
use crate::state::{CLEARED, Cleared, FLAGS, Name, Names, ReadResult, Writes};

/// How many fields a page has.
const PAGE: usize = if cfg!(test) { 3 } else { 2_000 };

/// The most bytes that a page of deletions, or a key that moves back, adds to a batch.
const MAX_BYTES: usize = 1 << 20;

/// A key that is stored under another name.
#[derive(Default)]
pub(super) struct Renamed {
    pub stored: Cleared,
    /// How many fields calls have removed since a look at its size was last queued.
    removed: usize,
    /// After how many removals it is worth another look. `None` while one is to come anyway.
    look_after: Option<usize>,
}

/// A stored key to look at: a stale version, to delete a page of, or else the current one, to see if it can move back.
pub(crate) struct Purge {
    pub key: String,
    pub stored_key: String,
    stale: Option<u64>,
    /// Only once the store has this batch does it know the fields.
    batch: u64,
}

impl Purge {
    /// How many of its fields' names are wanted.
    pub fn limit(&self) -> usize {
        if self.stale.is_some() { PAGE } else { 0 }
    }
}

impl StepRunner {
    /// Takes in an entry of `CLEARED`.
    pub(super) fn resume_purge(&mut self, key: &str, stored: Cleared) {
        let stale = stored.stale.clone();
        self.renamed.insert(key.into(), Renamed { stored, ..Renamed::default() });
        stale.into_iter().map(Some).chain([None]).for_each(|stale| self.queue(key, stale, 0));
    }

    pub(super) fn clear(&mut self, key: &str, now: Time) {
        if self.cache.is_whole() {
            let removals: Vec<_> = self.state(key).fields().map(|(name, _)| (Name::from(name), None)).collect();
            return self.cache.write(key, removals);
        }
        let mut stored = self.renamed.remove(key).unwrap_or_default().stored;
        let stale = stored.current;
        stored.stale.push(stale);
        stored.current = now.millis().unsigned_abs().max(stale + 1);
        let empty = ReadResult { complete: true, ..ReadResult::default() };
        self.cache.fill(&Cleared::stored_key(key, stored.current), empty);
        self.renamed.insert(key.into(), Renamed { stored, ..Renamed::default() });
        self.save(key);
        self.queue(key, Some(stale), self.cache.open_batch());
    }

    /// Counts a call's removals towards the next look at a key that is renamed.
    pub(super) fn count_removals(&mut self, key: &str, writes: &Writes) {
        let Some(renamed) = self.renamed.get_mut(key) else { return };
        renamed.removed += writes.values().filter(|value| value.is_none()).count();
        self.look_if_due(key);
    }

    /// The next stored key to look at, if the store is ready for that. Give it to `purge`, with its fields' names.
    pub fn next_purge(&mut self) -> Option<Purge> {
        self.purges.pop_front_if(|purge| self.cache.is_applied(purge.batch))
    }

    /// Deletes a page of stale fields. True if the key may `move_back` instead, for which it must be fetched whole.
    pub fn purge(&mut self, Purge { key, stored_key, stale, .. }: &Purge, Names { some, total }: Names) -> bool {
        let is_current = self.stored_key(key) == **stored_key;
        let Some(renamed) = self.renamed.get_mut(key) else { return false };
        let Some(version) = *stale else {
            let is_due = is_current && renamed.stored.stale.is_empty();
            if is_due && total > SMALL_KEY {
                self.stay(key, total);
            }
            return is_due && total <= SMALL_KEY;
        };
        let mut bytes = 0;
        let page = some.into_iter().take_while(|name| {
            let before = bytes;
            bytes += stored_key.len() + name.len();
            before < MAX_BYTES
        });
        let page: Vec<_> = page.map(|name| (name.into(), None)).collect();
        let (is_last, batch) = (page.len() >= total, self.cache.open_batch());
        self.cache.write(stored_key, page);
        if is_last {
            renamed.stored.stale.retain(|stale| *stale != version);
            self.save(key);
        }
        self.queue(key, stale.filter(|_| !is_last), batch);
        false
    }

    /// Puts a key that has nothing stale back under its own name, if it is small.
    pub fn move_back(&mut self, key: &str) {
        let current = self.stored_key(key);
        let state = self.cache.state(&current);
        assert!(state.is_complete(), "a key is fetched whole before it moves");
        let count = state.fields().count();
        let bytes: usize = state.fields().map(|(name, value)| 2 * (current.len() + name.len()) + value.len()).sum();
        if count > SMALL_KEY || bytes > MAX_BYTES {
            return self.stay(key, count);
        }
        let fields: Writes = state.fields().map(|(name, value)| (name.into(), Some(value.into()))).collect();
        self.cache.write(&current, fields.keys().map(|name| (name.clone(), None)));
        self.cache.write(key, fields);
        self.renamed.remove(key);
        self.save(key);
    }

    /// Leaves a key of this many fields where it is, until half of them may have gone.
    fn stay(&mut self, key: &str, fields: usize) {
        self.renamed.entry(key.into()).and_modify(|renamed| renamed.look_after = Some(fields.div_ceil(2)));
        self.look_if_due(key);
    }

    fn look_if_due(&mut self, key: &str) {
        if self.renamed.get(key).is_some_and(|renamed| renamed.look_after.is_some_and(|due| renamed.removed >= due)) {
            // The open batch may have nothing yet, and then it is never sealed.
            self.save(key);
            self.queue(key, None, self.cache.open_batch());
        }
    }

    fn queue(&mut self, key: &str, stale: Option<u64>, batch: u64) {
        let Some(renamed) = self.renamed.get_mut(key) else { return };
        if stale.is_none() {
            (renamed.removed, renamed.look_after) = (0, None);
        }
        let stored_key = Cleared::stored_key(key, stale.unwrap_or(renamed.stored.current)).into();
        self.purges.push_back(Purge { key: key.into(), stored_key, stale, batch });
    }

    fn save(&mut self, key: &str) {
        self.cache.write(CLEARED, [(key.into(), self.renamed.get(key).map(|renamed| renamed.stored.to_bytes()))]);
        self.cache.write(FLAGS, [("".into(), (!self.renamed.is_empty()).then(|| Cleared::MARKER.into()))]);
    }
}
