//! What is asked of the store about one key, and what it answers.

use std::collections::{BTreeMap, BTreeSet};

use super::Range;

/// A key with so few fields is fetched whole if a first read was not enough. The simulation's keys are tiny.
pub(crate) const FEW_FIELDS: usize = if cfg!(test) { 4 } else { 128 };

/// A field's name, and its value if it has one.
pub(crate) type Field = (Box<str>, Option<Box<[u8]>>);

/// What must be fetched of one key.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct ReadRequest {
    pub fields: BTreeSet<Box<str>>,
    /// Each with how many of its first fields are wanted.
    pub ranges: BTreeMap<Range, usize>,
    pub all: bool,
}

impl ReadRequest {
    pub fn all() -> Self {
        Self { all: true, ..Self::default() }
    }

    pub fn field(name: &str) -> Self {
        Self { fields: [name.into()].into(), ..Self::default() }
    }

    pub fn range(range: Range, limit: usize) -> Self {
        Self { ranges: [(range, limit)].into(), ..Self::default() }
    }

    pub fn is_empty(&self) -> bool {
        !self.all && self.fields.is_empty() && self.ranges.is_empty()
    }

    /// True if that made it ask for more.
    pub fn add(&mut self, other: Self) -> bool {
        let before = (self.all, self.fields.len());
        self.all |= other.all;
        self.fields.extend(other.fields);
        let mut grew = before != (self.all, self.fields.len());
        for (range, limit) in other.ranges {
            let own = self.ranges.entry(range).or_default();
            grew |= limit > *own;
            *own = limit.max(*own);
        }
        grew
    }
}

/// What the store has of one key.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct ReadResult {
    pub fields: Vec<Field>,
    /// The key has no other fields in these ranges.
    pub covered: Vec<Range>,
    /// The key has no other fields at all.
    pub complete: bool,
    /// It has at most `FEW_FIELDS`.
    pub is_small: bool,
}

/// The names of some of a key's fields, in no order.
#[derive(Debug)]
pub(crate) struct Names {
    pub some: Vec<Box<str>>,
    /// How many fields the key has.
    pub total: usize,
}

#[cfg(test)]
impl ReadResult {
    /// The least that a store with these fields may answer.
    pub fn from_model(stored: &BTreeMap<Box<str>, Box<[u8]>>, request: &ReadRequest) -> Self {
        let (mut names, mut covered) = (request.fields.clone(), Vec::new());
        names.extend(stored.keys().filter(|_| request.all).cloned());
        for (range, limit) in &request.ranges {
            let page = range.order(stored.range::<str, _>(range.bounds())).take(*limit);
            let page: Vec<_> = page.map(|(name, _)| name.clone()).collect();
            covered.push(range.covered_by(&page, *limit));
            names.extend(page);
        }
        let complete = stored.keys().all(|name| names.contains(name));
        let fields = names.into_iter().map(|name| (name.clone(), stored.get(&name).cloned())).collect();
        Self { fields, covered, complete, is_small: stored.len() <= FEW_FIELDS }
    }
}
