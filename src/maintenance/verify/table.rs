//! Sets what Redis holds against what a changelog says, by hashes and in bounded memory.

use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};
use std::num::NonZeroU64;
use std::ops::RangeInclusive;

use serde::Serialize;

use crate::state::{Change, Slot};

/// A hash of a field's key and name.
pub(super) type Id = (u64, u64);

/// How a field in Redis differs from the changelog.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Mismatch {
    Missing,
    Extra,
    Wrong,
}

/// Hashes with random keys, so that no input can be made to collide.
#[derive(Clone, Default)]
pub(super) struct Hasher(RandomState);

impl Hasher {
    pub fn id(&self, Change { slot, key, name, .. }: &Change) -> Id {
        let kind = |kind: u8| self.0.hash_one((kind, *slot == Slot::Timer, key, name));
        (kind(0), kind(1))
    }

    fn value(&self, change: &Change) -> Option<NonZeroU64> {
        let value = change.value.as_deref()?;
        // Redis keeps a timer's time as a double, and prints it in its own way.
        let time = || std::str::from_utf8(value).ok()?.parse::<f64>().ok();
        let hash = match (change.slot == Slot::Timer).then(time).flatten() {
            Some(time) => self.0.hash_one(time.to_bits()),
            None => self.0.hash_one(value),
        };
        Some(NonZeroU64::new(hash).unwrap_or(NonZeroU64::MIN))
    }
}

#[derive(Default)]
struct Values {
    stored: Option<NonZeroU64>,
    logged: Option<NonZeroU64>,
}

/// The fields whose ids begin within `range`. When they are too many, it gives up the upper half of the range.
pub(super) struct Table {
    hasher: Hasher,
    limit: usize,
    pub range: RangeInclusive<u64>,
    fields: HashMap<Id, Values>,
}

impl Table {
    pub fn new(hasher: Hasher, limit: usize, range: RangeInclusive<u64>) -> Self {
        Self { hasher, limit, range, fields: HashMap::new() }
    }

    /// Notes a field in Redis. These come first.
    pub fn stored(&mut self, id: Id, change: &Change) {
        self.update(id, |values, hasher| values.stored = hasher.value(change));
    }

    /// Notes a change below the shard's position. These come next, in order.
    pub fn logged(&mut self, id: Id, change: &Change) {
        self.update(id, |values, hasher| values.logged = hasher.value(change));
    }

    /// Leaves out a field that has changed since the shard's position. Redis may have shown any of its values, and
    /// compaction may have removed the one that it had. The owner overwrites it in any case.
    pub fn leave_out(&mut self, id: Id) {
        self.fields.remove(&id);
    }

    /// How many fields either side has.
    pub fn len(&self) -> usize {
        self.fields.len()
    }

    pub fn mismatches(&self) -> impl Iterator<Item = (Id, Mismatch)> {
        self.fields.iter().filter_map(|(id, values)| match (values.stored, values.logged) {
            (stored, logged) if stored == logged => None,
            (None, _) => Some((*id, Mismatch::Missing)),
            (_, None) => Some((*id, Mismatch::Extra)),
            _ => Some((*id, Mismatch::Wrong)),
        })
    }

    fn update(&mut self, id: Id, change: impl FnOnce(&mut Values, &Hasher)) {
        if !self.range.contains(&id.0) {
            return;
        }
        let values = self.fields.entry(id).or_default();
        change(values, &self.hasher);
        if values.stored.or(values.logged).is_none() {
            self.fields.remove(&id);
        }
        if self.fields.len() > self.limit {
            let (first, last) = (*self.range.start(), *self.range.end());
            self.range = first..=first.midpoint(last);
            self.fields.retain(|id, _| self.range.contains(&id.0));
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;

    fn change(slot: Slot, number: usize, value: Option<&str>) -> Change {
        Change {
            slot,
            key: "k".into(),
            name: number.to_string().into(),
            value: value.map(|text| text.as_bytes().into()),
        }
    }

    #[test]
    fn passes_of_bounded_size_find_each_mismatch_once() {
        let (mut random, hasher) = (fastrand::Rng::with_seed(1), Hasher::default());
        let mut value = || [None, Some("a"), Some("b")][random.usize(..3)];
        let fields: Vec<_> = (0..3_000).map(|number| (number, value(), value(), value())).collect();
        let mut expected = BTreeMap::new();
        for (number, stored, _, logged) in fields.iter().filter(|(_, stored, _, logged)| stored != logged) {
            let mismatch = stored.map_or(Mismatch::Missing, |_| logged.map_or(Mismatch::Extra, |_| Mismatch::Wrong));
            expected.insert(hasher.id(&change(Slot::Field, *number, None)), mismatch);
        }

        let (mut found, mut next, mut passes) = (Vec::new(), Some(0), 0);
        while let Some(first) = next {
            let mut table = Table::new(hasher.clone(), 200, first..=u64::MAX);
            for side in 0..3 {
                for (number, stored, earlier, logged) in &fields {
                    let change = change(Slot::Field, *number, *[stored, earlier, logged][side]);
                    [Table::stored, Table::logged][side.min(1)](&mut table, hasher.id(&change), &change);
                    assert!(table.len() <= 210);
                }
            }
            found.extend(table.mismatches());
            (next, passes) = (table.range.end().checked_add(1), passes + 1);
        }
        found.sort_by_key(|(id, _)| *id);
        assert_eq!(found, Vec::from_iter(expected));
        assert!(passes > 10);
    }

    #[test]
    fn a_time_is_the_same_however_redis_prints_it() {
        let hasher = Hasher::default();
        let value = |slot, text| hasher.value(&change(slot, 0, Some(text)));
        assert_eq!(value(Slot::Timer, "1.8e+12"), value(Slot::Timer, "1800000000000"));
        assert_ne!(value(Slot::Timer, "1800000000001"), value(Slot::Timer, "1800000000000"));
        assert_ne!(value(Slot::Field, "1.8e+12"), value(Slot::Field, "1800000000000"));
    }
}
