//! Ranges of names, by which fields and keys are read a page at a time.

use std::ops::Bound;

use super::Name;

/// A range of the names of fields, or of keys. Names are in the order of their UTF-8 bytes.
///
/// Each method narrows it: `Range::prefix("m").after("m41")` is the names that begin with `m` and follow `m41`.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
#[must_use]
pub struct Range {
    /// The least name in it.
    pub(crate) start: Name,
    /// The least name past it, if there is one. It is never less than `start`.
    pub(crate) end: Option<Name>,
    pub(crate) is_reversed: bool,
}

impl Range {
    /// Every name.
    pub fn all() -> Self {
        Self::default()
    }

    /// The names that begin with `prefix`.
    pub fn prefix(prefix: &str) -> Self {
        let mut end = Name::from(prefix.trim_end_matches(char::MAX));
        let next = end.pop().and_then(|last| (last..=char::MAX).nth(1));
        end.extend(next);
        Self { start: prefix.into(), end: next.map(|_| end), is_reversed: false }
    }

    /// Only `name` and those after it.
    pub fn from(self, name: &str) -> Self {
        let start = self.start.max(name.into());
        Self { end: self.end.map(|end| end.max(start.clone())), start, ..self }
    }

    /// Only the names after `name`.
    pub fn after(self, name: &str) -> Self {
        self.from(&(Name::from(name) + "\0"))
    }

    /// Only the names before `name`.
    pub fn before(self, name: &str) -> Self {
        let end = self.end.as_deref().map_or(name, |end| end.min(name)).max(&self.start).into();
        Self { end: Some(end), ..self }
    }

    /// Only `name` and those before it.
    pub fn through(self, name: &str) -> Self {
        self.before(&(Name::from(name) + "\0"))
    }

    /// The same names, from the last to the first.
    pub fn reversed(self) -> Self {
        Self { is_reversed: !self.is_reversed, ..self }
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.end.as_ref() == Some(&self.start)
    }

    pub(crate) fn contains(&self, name: &str) -> bool {
        *self.start <= *name && self.end.as_deref().is_none_or(|end| name < end)
    }

    pub(crate) fn bounds(&self) -> (Bound<&str>, Bound<&str>) {
        (Bound::Included(&self.start), self.end.as_deref().map_or(Bound::Unbounded, Bound::Excluded))
    }

    /// The part that is known after asking for `limit` of its names, and getting these.
    pub(crate) fn covered_by<S: AsRef<str>>(&self, names: &[S], limit: usize) -> Self {
        match names.last().filter(|_| names.len() >= limit) {
            Some(last) if self.is_reversed => self.clone().from(last.as_ref()),
            Some(last) => self.clone().through(last.as_ref()),
            None => self.clone(),
        }
    }

    /// Items that ascend, in its own order.
    pub(crate) fn order<I: DoubleEndedIterator>(&self, mut items: I) -> impl Iterator<Item = I::Item> + use<I> {
        let is_reversed = self.is_reversed;
        std::iter::from_fn(move || if is_reversed { items.next_back() } else { items.next() })
    }

    /// Puts items in its order, and keeps the first `limit`.
    pub(crate) fn first<T: Ord>(&self, mut items: Vec<T>, limit: usize) -> Vec<T> {
        items.sort_unstable_by(|a, b| if self.is_reversed { b.cmp(a) } else { a.cmp(b) });
        items.truncate(limit);
        items
    }
}

/// Ranges that ascend and do not touch.
#[derive(Debug, Default)]
pub(super) struct Ranges(Vec<Range>);

impl Ranges {
    pub fn add(&mut self, mut new: Range) {
        let lies_before = |a: &Range, b: &Range| a.end.as_ref().is_some_and(|end| *end < b.start);
        let first = self.0.partition_point(|old| lies_before(old, &new));
        let last = self.0.partition_point(|old| !lies_before(&new, old));
        for old in self.0.drain(first..last) {
            new.start = new.start.min(old.start);
            new.end = new.end.zip(old.end).map(|(a, b)| a.max(b));
        }
        // Most keys never get a second.
        self.0.reserve_exact(usize::from(self.0.is_empty()));
        self.0.insert(first, new);
    }

    pub fn contains(&self, name: &str) -> bool {
        let after = self.0.partition_point(|range| *range.start <= *name);
        self.0[..after].last().is_some_and(|range| range.contains(name))
    }

    /// Splits a range where, read in its order, it first leaves these.
    pub fn split(&self, range: &Range) -> (Range, Range) {
        let (known, rest) = (range.clone(), range.clone());
        if range.is_reversed {
            let below = self.0.partition_point(|own| range.end.as_ref().is_none_or(|end| own.start < *end));
            let reaches = |own: &&Range| own.end.is_none() || range.end.is_some() && own.end >= range.end;
            match self.0[..below].last().filter(reaches) {
                Some(own) => (known.from(&own.start), rest.before(&own.start)),
                None => (known.before(""), rest),
            }
        } else {
            let after = self.0.partition_point(|own| own.start <= range.start);
            match self.0[..after].last().map_or(Some(""), |own| own.end.as_deref()) {
                Some(end) => (known.before(end), rest.from(end)),
                None => (known, rest.before("")),
            }
        }
    }

    /// About how many bytes they take.
    pub fn bytes(&self) -> usize {
        let bytes = |range: &Range| size_of::<Range>() + range.start.len() + range.end.as_ref().map_or(0, Name::len);
        self.0.iter().map(bytes).sum()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_prefix_has_exactly_the_names_that_begin_with_it() {
        let letters = ["", "a", "b", "\0", "\u{d7ff}", "\u{e000}", "\u{10ffff}"];
        let words: Vec<String> = letters.iter().flat_map(|a| letters.map(|b| format!("{a}{b}"))).collect();
        for (prefix, word) in words.iter().flat_map(|prefix| words.iter().map(move |word| (prefix, word))) {
            assert_eq!(Range::prefix(prefix).contains(word), word.starts_with(prefix), "{prefix:?} {word:?}");
        }
    }

    #[test]
    fn a_range_only_narrows_and_may_become_empty() {
        let range = Range::prefix("m").after("m1").through("m3").from("a").before("z");
        assert_eq!(["m1", "m10", "m3", "m30"].map(|name| range.contains(name)), [false, true, true, false]);
        assert!(range.clone().from("n").is_empty() && range.before("a").is_empty());
    }
}
