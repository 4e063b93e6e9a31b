//! What a check found.

use std::collections::HashMap;
use std::fmt::{self, Debug, Display};
use std::hash::Hash;

const MAX_EXAMPLES: usize = 30;

/// A record with the wrong content counts as lost, since the right one is missing.
#[derive(Default)]
pub struct Findings {
    pub lost: u64,
    pub duplicated: u64,
    pub stale: u64,
    pub examples: Vec<String>,
}

impl Findings {
    pub fn is_clean(&self) -> bool {
        self.lost + self.duplicated + self.stale == 0
    }

    pub fn lose(&mut self, count: u64, what: impl Display) {
        self.lost += count;
        self.note("lost", what);
    }

    pub fn duplicate(&mut self, count: u64, what: impl Display) {
        self.duplicated += count;
        self.note("duplicated", what);
    }

    pub fn note(&mut self, kind: &str, what: impl Display) {
        if self.examples.len() < MAX_EXAMPLES {
            self.examples.push(format!("{kind}: {what}"));
        }
    }

    /// Each item must be found once for each time that it is expected, and nothing else at all.
    pub fn compare<T: Hash + Eq + Debug>(
        &mut self,
        what: &str,
        expected: impl IntoIterator<Item = T>,
        found: impl IntoIterator<Item = T>,
    ) {
        let mut owed = HashMap::<T, u64>::new();
        expected.into_iter().for_each(|item| *owed.entry(item).or_default() += 1);
        for item in found {
            match owed.get_mut(&item) {
                Some(times @ 1..) => *times -= 1,
                _ => self.duplicate(1, format_args!("{what} {item:?} is repeated, or has no cause")),
            }
        }
        for (item, times) in owed.iter().filter(|(_, times)| **times > 0) {
            self.lose(*times, format_args!("{what} {item:?}"));
        }
    }

    /// Moves `last` on to `number`, which must be the next. False for one that was passed already.
    pub fn follow(&mut self, what: impl Display, last: &mut u64, number: u64) -> bool {
        if number <= *last {
            self.duplicate(1, format_args!("{what} {number} follows {last}"));
            return false;
        }
        if number > *last + 1 {
            self.lose(number - *last - 1, format_args!("{what} {number} follows {last}"));
        }
        *last = number;
        true
    }
}

impl Display for Findings {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "lost={} duplicated={} stale={}", self.lost, self.duplicated, self.stale)
    }
}
