//! The fields of one key, as far as they are known.

use std::collections::BTreeMap;

use super::range::Ranges;
use super::{Range, ReadRequest, ReadResult};

/// The bytes that a cached field takes beyond its name and value.
const FIELD_OVERHEAD: usize = 80;

/// The fewest fields of a range that are fetched, since the next call often wants those that follow.
const LEAST_FETCHED: usize = 16;

const LEAST_PRUNED: usize = if cfg!(test) { 2 } else { 64 };

/// Fields that are written, or removed if they have no value.
pub(crate) type Writes = BTreeMap<Box<str>, Option<Box<[u8]>>>;

#[derive(Debug)]
struct Cached {
    value: Option<Box<[u8]>>,
    /// The batch that last wrote it, or 0 if it was only read.
    batch: u64,
}

/// What a write is to its batch.
pub(super) enum Write {
    /// The first to the field of this name.
    First(Box<str>),
    /// It takes the place of an earlier one, whose value had this many bytes.
    Again { replaced: usize },
}

/// The known fields of one key.
#[derive(Debug, Default)]
pub(crate) struct KeyState {
    fields: BTreeMap<Box<str>, Cached>,
    /// In these, a field that is not here is not in the store either.
    covered: Ranges,
    /// And so everywhere.
    complete: bool,
    bytes: usize,
    /// How many fields have been removed since the last `prune` that did anything.
    removals: usize,
}

impl KeyState {
    /// A key that is known to have no fields.
    pub fn empty() -> Self {
        Self { complete: true, ..Self::default() }
    }

    /// True if a field that is not here is not in the store either.
    pub fn is_complete(&self) -> bool {
        self.complete
    }

    /// The field's value or its known absence; `None` if only the store can tell.
    pub fn get(&self, field: &str) -> Option<Option<&[u8]>> {
        match self.fields.get(field) {
            Some(cached) => Some(cached.value.as_deref()),
            None => (self.complete || self.covered.contains(field)).then_some(None),
        }
    }

    /// The first `limit` fields of a range once `writes` are made, or what must be fetched to know them.
    pub fn range<'s>(
        &'s self,
        range: &Range,
        limit: usize,
        writes: &'s Writes,
    ) -> Result<Vec<(&'s str, &'s [u8])>, ReadRequest> {
        let (known, rest) =
            if self.complete { (range.clone(), range.clone().before("")) } else { self.covered.split(range) };
        let cached = range.order(self.fields.range::<str, _>(known.bounds()));
        let cached = cached.filter(|(name, _)| !writes.contains_key(&***name));
        let cached = cached.filter_map(|(name, cached)| Some((&**name, cached.value.as_deref()?)));
        let written = range.order(writes.range::<str, _>(known.bounds()));
        let written = written.filter_map(|(name, value)| Some((&**name, value.as_deref()?)));
        let found = range.first(cached.take(limit).chain(written.take(limit)).collect(), limit);
        if found.len() == limit || rest.is_empty() {
            return Ok(found);
        }
        // The store may still have those that were removed here.
        let is_removed = |cached: &Cached| cached.batch > 0 && cached.value.is_none();
        let removed = self.fields.range::<str, _>(rest.bounds()).filter(|(_, cached)| is_removed(cached)).count()
            + writes.range::<str, _>(rest.bounds()).count();
        Err(ReadRequest::range(rest, (limit - found.len()).saturating_add(removed).max(LEAST_FETCHED)))
    }

    pub fn fields(&self) -> impl Iterator<Item = (&str, &[u8])> {
        self.fields.iter().filter_map(|(name, cached)| Some((&**name, cached.value.as_deref()?)))
    }

    /// Adds what was read. A field already here is at least as new, so it stays.
    pub fn fill(&mut self, found: ReadResult) {
        self.complete |= found.complete;
        for (name, value) in found.fields {
            if (value.is_some() || !self.complete) && !self.fields.contains_key(&name) {
                self.bytes += weight(&name, &value);
                self.fields.insert(name, Cached { value, batch: 0 });
            }
        }
        if !self.complete && !found.covered.is_empty() {
            self.bytes -= self.covered.bytes();
            found.covered.into_iter().for_each(|range| self.covered.add(range));
            self.bytes += self.covered.bytes();
        }
    }

    pub(super) fn write(&mut self, name: Box<str>, value: Option<Box<[u8]>>, batch: u64) -> Write {
        self.bytes += weight(&name, &value);
        self.removals += usize::from(value.is_none());
        match self.fields.get_mut(&name) {
            Some(cached) => {
                let old = std::mem::replace(cached, Cached { value, batch });
                self.bytes -= weight(&name, &old.value);
                let replaced = old.value.map_or(0, |value| value.len());
                if old.batch == batch { Write::Again { replaced } } else { Write::First(name) }
            }
            None => {
                self.fields.insert(name.clone(), Cached { value, batch });
                Write::First(name)
            }
        }
    }

    /// Writes a field where no store is to hear of it, so a removal need not be remembered.
    pub(super) fn set(&mut self, name: Box<str>, value: Option<Box<[u8]>>) {
        match value {
            Some(_) => self.fields.insert(name, Cached { value, batch: 0 }),
            None => self.fields.remove(&name),
        };
    }

    /// Forgets the removals that the store has, once there are many. Each range would otherwise pass over them.
    pub(super) fn prune(&mut self, applied: u64) {
        if self.removals < LEAST_PRUNED.max(self.fields.len() / 2) {
            return;
        }
        let Self { fields, covered, complete, bytes, removals } = self;
        let is_needless = |name: &str, cached: &Cached| {
            cached.value.is_none() && cached.batch <= applied && (*complete || covered.contains(name))
        };
        for (name, cached) in fields.extract_if(.., |name, cached| is_needless(name, cached)) {
            *bytes -= weight(&name, &cached.value);
        }
        *removals = 0;
    }

    /// Forgets all that the store has, given that it has all batches up to `applied`.
    pub(super) fn shed(&mut self, applied: u64) {
        let before = self.fields.len();
        self.fields.retain(|_, cached| cached.batch > applied);
        self.complete &= self.fields.len() == before;
        self.covered = Ranges::default();
        self.bytes = self.fields.iter().map(|(name, cached)| weight(name, &cached.value)).sum();
    }

    pub fn is_empty(&self) -> bool {
        self.fields.is_empty()
    }

    pub(super) fn bytes(&self) -> usize {
        self.bytes
    }
}

fn weight(name: &str, value: &Option<Box<[u8]>>) -> usize {
    FIELD_OVERHEAD + name.len() + value.as_ref().map_or(0, |value| value.len())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_range_reads_as_in_a_plain_map_whatever_is_cached_written_or_evicted() {
        for seed in 0..40 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let name = |rng: &mut fastrand::Rng| Box::<str>::from(rng.u16(..300).to_string());
            let value = |rng: &mut fastrand::Rng| rng.bool().then(|| Box::from([rng.u8(..)]));
            let change = |map: &mut BTreeMap<_, _>, (name, value): (Box<str>, Option<Box<[u8]>>)| match value {
                Some(value) => map.insert(name, value),
                None => map.remove(&name),
            };
            let mut stored: BTreeMap<_, Box<[u8]>> = (0..200).map(|_| (name(&mut rng), [0].into())).collect();
            let (mut state, mut model, mut batch) = (KeyState::default(), stored.clone(), 1);
            for _ in 0..60 {
                let written = (name(&mut rng), value(&mut rng));
                state.write(written.0.clone(), written.1.clone(), batch);
                change(&mut model, written);
                if rng.u8(..10) == 0 {
                    stored = model.clone();
                    state.shed(batch);
                    batch += 1;
                }
                let writes: Writes = (0..rng.u8(..20)).map(|_| (name(&mut rng), value(&mut rng))).collect();
                let mut seen = model.clone();
                writes.clone().into_iter().for_each(|write| _ = change(&mut seen, write));

                let mut range = if rng.bool() { Range::all() } else { Range::all().after(&name(&mut rng)) };
                range = if rng.bool() { range } else { range.through(&name(&mut rng)) };
                range = if rng.bool() { range } else { range.reversed() };
                let limit = rng.usize(..40);
                for round in 0.. {
                    let Err(request) = state.range(&range, limit, &writes) else { break };
                    assert!(round < 2, "seed {seed}: {range:?} takes too many reads");
                    state.fill(ReadResult::from_model(&stored, &request));
                }
                let wanted = range.order(seen.iter().filter(|(name, _)| range.contains(name))).take(limit);
                let wanted: Vec<(&str, &[u8])> = wanted.map(|(name, value)| (&**name, &**value)).collect();
                assert_eq!(state.range(&range, limit, &writes), Ok(wanted), "seed {seed}: {range:?}");
                let field = name(&mut rng);
                assert!(state.get(&field).is_none_or(|value| value == model.get(&field).map(|value| &**value)));
            }
        }
    }
}
