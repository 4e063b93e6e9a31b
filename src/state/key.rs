//! The fields of one key, as far as they are known.

use std::collections::BTreeMap;

use compact_str::CompactString;

use super::name_map::NameMap;
use super::range::Ranges;
use super::{Range, ReadRequest, ReadResult};

/// The bytes that a cached field takes beyond its name and value.
const FIELD_OVERHEAD: usize = 80;

/// The fewest fields of a range that are fetched, since the next call often wants those that follow.
const LEAST_FETCHED: usize = 16;

const LEAST_PRUNED: usize = if cfg!(test) { 2 } else { 64 };

/// A field's name. Most are short enough to lie in a map itself, where comparing them misses no cache line.
pub(crate) type Name = CompactString;

/// Fields that are written, or removed if they have no value.
pub(crate) type Writes = BTreeMap<Name, Option<Box<[u8]>>>;

#[derive(Debug)]
struct Cached {
    value: Option<Box<[u8]>>,
    /// The batch that last wrote it, or 0 if it was only read.
    batch: u64,
    /// That batch made it, and neither the store nor an earlier batch has anything of it.
    is_new: bool,
}

/// What a write is to its batch.
pub(super) enum Write {
    /// The first to the field of this name.
    First(Name),
    /// It takes the place of an earlier one, whose value had this many bytes.
    Again { replaced: usize },
    /// It removes what the batch made, so the store need hear of neither.
    Undone { replaced: usize },
}

/// The known fields of one key.
#[derive(Debug, Default)]
pub(crate) struct KeyState {
    fields: NameMap<Cached>,
    /// In these, a field that is not here is not in the store either.
    covered: Ranges,
    /// And so everywhere.
    complete: bool,
    /// The store had few fields when it was last asked.
    is_small: bool,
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

    /// True if the rest is better fetched whole than a field at a time.
    pub fn is_small(&self) -> bool {
        self.is_small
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
        let parts = (!self.complete).then(|| self.covered.split(range));
        let known = parts.as_ref().map_or(range, |(known, _)| known);
        let cached = range.order(self.fields.range(known));
        let cached = cached.filter(|(name, _)| !writes.contains_key(*name));
        let cached = cached.filter_map(|(name, cached)| Some((name, cached.value.as_deref()?)));
        let written = range.order(writes.range::<str, _>(known.bounds()));
        let written = written.filter_map(|(name, value)| Some((&**name, value.as_deref()?)));
        let mut found = Vec::from_iter(cached.take(limit));
        if !writes.is_empty() {
            found.extend(written.take(limit));
            found = range.first(found, limit);
        }
        let Some((_, rest)) = parts.filter(|(_, rest)| found.len() < limit && !rest.is_empty()) else {
            return Ok(found);
        };
        // The store may still have those that were removed here.
        let is_removed = |cached: &Cached| cached.batch > 0 && cached.value.is_none();
        let removed = self.fields.range(&rest).filter(|(_, cached)| is_removed(cached)).count()
            + writes.range::<str, _>(rest.bounds()).count();
        Err(ReadRequest::range(rest, (limit - found.len()).saturating_add(removed).max(LEAST_FETCHED)))
    }

    pub fn fields(&self) -> impl Iterator<Item = (&str, &[u8])> {
        self.fields.iter().filter_map(|(name, cached)| Some((name, cached.value.as_deref()?)))
    }

    /// Adds what was read. A field already here is at least as new, so it stays.
    pub fn fill(&mut self, found: ReadResult) {
        (self.complete, self.is_small) = (self.complete || found.complete, found.is_small);
        for (name, value) in found.fields {
            if (value.is_some() || !self.complete) && self.fields.get(&name).is_none() {
                self.bytes += weight(&name, &value);
                self.fields.insert(name.into(), Cached { value, batch: 0, is_new: false });
            }
        }
        if !self.complete && !found.covered.is_empty() {
            self.bytes -= self.covered.bytes();
            found.covered.into_iter().for_each(|range| self.covered.add(range));
            self.bytes += self.covered.bytes();
        }
    }

    pub(super) fn write(&mut self, name: Name, value: Option<Box<[u8]>>, batch: u64) -> Write {
        let Some(cached) = self.fields.get_mut(&name) else {
            let is_new = value.is_some() && (self.complete || self.covered.contains(&name));
            self.bytes += weight(&name, &value);
            self.removals += usize::from(value.is_none());
            self.fields.insert(name.clone(), Cached { value, batch, is_new });
            return Write::First(name);
        };
        let (is_again, replaced) = (cached.batch == batch, cached.value.as_ref().map_or(0, |value| value.len()));
        let is_new = is_again && cached.is_new;
        self.bytes -= weight(&name, &cached.value);
        if is_new && value.is_none() {
            self.fields.remove(&name);
            return Write::Undone { replaced };
        }
        self.bytes += weight(&name, &value);
        self.removals += usize::from(value.is_none());
        *cached = Cached { value, batch, is_new };
        if is_again { Write::Again { replaced } } else { Write::First(name) }
    }

    /// What a batch has left of a field, if it has changed it.
    pub(super) fn written(&self, name: &str, batch: u64) -> Option<Option<&[u8]>> {
        self.fields.get(name).filter(|cached| cached.batch == batch).map(|cached| cached.value.as_deref())
    }

    /// Writes a field where no store is to hear of it, so a removal need not be remembered.
    pub(super) fn set(&mut self, name: Name, value: Option<Box<[u8]>>) {
        match value {
            Some(_) => self.fields.insert(name, Cached { value, batch: 0, is_new: false }),
            None => self.fields.remove(&name),
        }
    }

    /// Forgets the removals that the store has, once there are many. Each range would otherwise pass over them.
    pub(super) fn prune(&mut self, applied: u64) {
        if self.removals < LEAST_PRUNED.max(self.fields.len() / 2) {
            return;
        }
        let Self { fields, covered, complete, bytes, removals, .. } = self;
        fields.retain(|name, cached| {
            let is_needless =
                cached.value.is_none() && cached.batch <= applied && (*complete || covered.contains(name));
            *bytes -= if is_needless { weight(name, &None) } else { 0 };
            !is_needless
        });
        *removals = 0;
    }

    /// Forgets all that the store has, given that it has all batches up to `applied`.
    pub(super) fn shed(&mut self, applied: u64) {
        self.fields.retain(|_, cached| {
            self.complete &= cached.batch > applied || cached.value.is_none();
            cached.batch > applied
        });
        (self.covered, self.is_small) = (Ranges::default(), false);
        self.bytes = self.fields.iter().map(|(name, cached)| weight(name, &cached.value)).sum();
    }

    pub fn is_empty(&self) -> bool {
        self.fields.len() == 0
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
                state.write(written.0.clone().into(), written.1.clone(), batch);
                change(&mut model, written);
                if rng.u8(..10) == 0 {
                    stored = model.clone();
                    state.shed(batch);
                    batch += 1;
                }
                let writes: Writes = (0..rng.u8(..20)).map(|_| (name(&mut rng).into(), value(&mut rng))).collect();
                let mut seen = model.clone();
                writes.clone().into_iter().for_each(|(name, value)| _ = change(&mut seen, (name.into(), value)));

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
