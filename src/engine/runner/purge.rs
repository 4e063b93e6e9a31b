//! Clears a large key at once, and then deletes its old fields a page at a time.

use super::StepRunner;
use crate::api::SMALL_KEY;
use crate::engine::Engine;
use crate::record::Time;
use crate::state::{CLEARED, Cleared, FLAGS, Range, ReadRequest, ReadResult, Writes};

/// How many fields one batch deletes.
const PAGE: usize = 1_000;

/// While any key is in `CLEARED`, the flags have this under the empty name. A build that does not know of `CLEARED` takes
/// it for a flag of a later format, and stops rather than read a key that is partly deleted.
const MARKER: [u8; 1] = [2];

/// A key that was cleared when it was large.
#[derive(Clone)]
pub(super) struct Clearing {
    pub stored: Cleared,
    /// The store knows all of the stale versions once it has this batch.
    batch: u64,
    /// What is left to do of the first stale version. `None` once the key has to stay where it is.
    rest: Option<Range>,
}

impl Clearing {
    pub fn new(stored: Cleared, batch: u64) -> Self {
        Self { stored, batch, rest: Some(Range::all()) }
    }
}

impl StepRunner {
    pub(super) fn clear(&mut self, key: &str, now: Time) {
        if self.cache.is_whole() {
            let removals: Vec<_> = self.state(key).fields().map(|(name, _)| (Box::<str>::from(name), None)).collect();
            return self.cache.write(key, removals);
        }
        let mut stored = self.cleared.remove(key).map(|clearing| clearing.stored).unwrap_or_default();
        stored.stale.push(stored.current);
        stored.current = now.millis().unsigned_abs().max(stored.current + 1);
        let empty = ReadResult { complete: true, ..ReadResult::default() };
        self.cache.fill(&Cleared::stored_key(key, stored.current), empty);
        self.save(key, Some(Clearing::new(stored, self.cache.open_batch())));
    }

    fn save(&mut self, key: &str, clearing: Option<Clearing>) {
        self.cache.write(CLEARED, [(key.into(), clearing.as_ref().map(|clearing| clearing.stored.to_bytes()))]);
        match clearing {
            Some(clearing) => self.cleared.insert(key.to_owned(), clearing),
            None => self.cleared.remove(key),
        };
        self.cache.write(FLAGS, [("".into(), (!self.cleared.is_empty()).then(|| MARKER.into()))]);
    }

    /// A key that has purging left to do, with the stored key to read for that and what to read of it.
    pub fn next_purge(&self) -> Option<(String, String, ReadRequest)> {
        let mut ready = self.cleared.iter().filter(|(_, clearing)| self.cache.is_applied(clearing.batch));
        ready.find_map(|(key, Clearing { stored, rest, .. })| {
            let request = ReadRequest::range(rest.clone()?, PAGE.max(SMALL_KEY) + 1);
            let version = stored.stale.first().unwrap_or(&stored.current);
            Some((key.clone(), Cleared::stored_key(key, *version).into(), request))
        })
    }

    /// Deletes a page of a key's stale fields, given the answer to `next_purge`.
    pub fn purge(&mut self, engine: &Engine, key: &str, found: ReadResult) -> Result<(), String> {
        let Some(Clearing { mut stored, batch, rest: Some(rest) }) = self.cleared.get(key).cloned() else {
            return Ok(());
        };
        let Some(&version) = stored.stale.first() else {
            return self.fill(engine, key, found).map(|()| self.move_back(key, stored));
        };
        // The store may answer with more than it was asked for.
        let names = found.fields.into_iter().map(|(name, _)| name).filter(|name| rest.contains(name));
        let names: Vec<_> = rest.first(names.collect(), PAGE);
        let last = names.last().filter(|_| names.len() == PAGE).cloned();
        self.cache.write(&Cleared::stored_key(key, version), names.into_iter().map(|name| (name, None)));
        match last {
            Some(last) => _ = self.cleared.insert(key.into(), Clearing { stored, batch, rest: Some(rest.past(&last)) }),
            None => {
                stored.stale.remove(0);
                self.save(key, Some(Clearing::new(stored, batch)));
            }
        }
        Ok(())
    }

    /// With nothing stale left, a key that is small goes back under its own name.
    fn move_back(&mut self, key: &str, stored: Cleared) {
        let current = Cleared::stored_key(key, stored.current);
        let none = Writes::new();
        let fields = self.cache.state(&current).range(&Range::all(), SMALL_KEY + 1, &none);
        let Some(fields) = fields.ok().filter(|fields| fields.len() <= SMALL_KEY) else {
            self.cleared.insert(key.into(), Clearing { stored, batch: 0, rest: None });
            return;
        };
        let fields: Writes = fields.into_iter().map(|(name, value)| (name.into(), Some(value.into()))).collect();
        self.cache.write(&current, fields.keys().map(|name| (name.clone(), None)));
        self.cache.write(key, fields);
        self.save(key, None);
    }
}
