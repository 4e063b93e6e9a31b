//! Gives each event its verdict, from its signature and its offset alone.

mod judge;
mod keys;
mod rules;
mod signer;
#[cfg(test)]
mod tests;
mod token;
mod verdict;
pub(crate) mod verify;

use std::collections::BTreeMap;

pub(crate) use judge::{judge, judge_derived};
pub(crate) use keys::{Keys, MAX_KID};
pub(crate) use rules::SigningRules;
pub use signer::Signer;
pub use verdict::Verdict;

use crate::record::Origin;

/// A source's `trust`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Mode {
    #[default]
    None,
    Prefer,
    Require,
}

/// What a source demands of its events.
#[derive(Clone, Debug, Default)]
pub(crate) struct Policy {
    pub mode: Mode,
    /// For each partition, the offset at which signing began.
    pub unsigned_before: BTreeMap<i32, i64>,
    pub rules: SigningRules,
}

impl Policy {
    /// True if a record lies before the offset at which signing began.
    pub fn is_history(&self, origin: &Origin) -> bool {
        self.unsigned_before.get(&origin.partition).is_some_and(|began| origin.offset < *began)
    }
}
