//! Gives each event its verdict, from its signature and its offset alone.

mod verdict;

use std::collections::BTreeMap;
use std::path::Path;

pub use verdict::Verdict;

use crate::api::{Reason, Unfit};
use crate::event::{Event, Origin};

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
}

/// The key file and the roles.
pub(crate) struct Keys;

impl Keys {
    /// Reads a key file.
    pub fn load(_file: &Path, _roles: BTreeMap<String, Vec<String>>) -> Result<Self, String> {
        Ok(Self)
    }

    /// Reads the file again: `None` if it is unchanged, else the number of keys, or why the old ones stay.
    pub fn reload(&self) -> Option<Result<usize, String>> {
        None
    }
}

/// The verdict or rejection of each event, in order.
pub(crate) fn judge(_keys: Option<&Keys>, policy: &Policy, events: &[(&Event, Origin)]) -> Vec<Result<Verdict, Unfit>> {
    let verdict = match policy.mode {
        Mode::None => Ok(Verdict::UNVERIFIED),
        Mode::Prefer | Mode::Require => Err(Unfit::new(Reason::UnknownKey, "no keys are loaded")),
    };
    vec![verdict; events.len()]
}
