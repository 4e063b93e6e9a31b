//! The processor's keys in a topology file.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::Deserialize;

use super::gate::Form;
use super::limits;
use tidemark::{Period, Setup};

/// The options of a `lanes` processor.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[schemars(rename = "LanesOptions")]
pub(crate) struct Options {
    /// How many entries, and how many held entries, a digest lists.
    #[schemars(range(min = 1, max = limits::PAGE))]
    pub(super) page: usize,
    /// The forms of locator that let an actionable entry through. All by default.
    pub(super) gate: Vec<Form>,
    /// Whether an ack that cites no digest has seen nothing.
    pub(super) require_citation: bool,
    /// For a lane, the keys that may ack it besides the operators'.
    pub(super) owners: BTreeMap<String, Vec<String>>,
    /// How many entries may be pending in one lane. Further wakes are dead letters.
    #[schemars(range(min = 1))]
    pub(super) max_pending: u64,
    /// How long an event's source and id are remembered, to drop repeats. 7d by default.
    pub(super) duplicate_retention: Period,
    /// How long a consumed hash suppresses wakes. 90d by default.
    pub(super) hash_retention: Period,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            page: 100,
            gate: Form::ALL.to_vec(),
            require_citation: false,
            owners: BTreeMap::new(),
            max_pending: 100_000,
            duplicate_retention: Period::days(7),
            hash_retention: Period::days(90),
        }
    }
}

impl Options {
    pub(super) fn check(&self, setup: &Setup) -> Result<(), String> {
        if !(1..=limits::PAGE).contains(&self.page) {
            return Err(format!("page must be from 1 to {}", limits::PAGE));
        }
        if self.max_pending == 0 {
            return Err("max_pending must be at least 1".into());
        }
        if !self.owners.is_empty() && !setup.has_keys() {
            return Err("owners names keys, but the topology has none; add a `keys` section".into());
        }
        Ok(())
    }
}
