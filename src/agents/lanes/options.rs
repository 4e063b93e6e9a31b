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
    /// For a lane or a prefix that ends in *, the keys that may ack it besides the operators' and the processors'.
    pub(super) owners: ByLane,
    /// For a lane or a prefix that ends in *, the keys that may sign the wakes that it takes from sources.
    pub(super) writers: ByLane,
    /// Wakes write at most one digest a lane in this time: the first at once, and the rest together at its end.
    pub(super) debounce: Option<Period>,
    /// Whether to suppress a wake whose hash is that of the latest pending entry of its kind and id.
    pub(super) coalesce: bool,
    /// After how long, and how often, an actionable or held entry that waits raises an alarm and is shown again.
    pub(super) remind_after: Option<Period>,
    /// How many actionable entries beyond its page a digest warns of.
    #[schemars(range(max = limits::AHEAD))]
    pub(super) ahead: usize,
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
            owners: ByLane::default(),
            writers: ByLane::default(),
            debounce: None,
            coalesce: false,
            remind_after: None,
            ahead: 0,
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
        if self.ahead > limits::AHEAD {
            return Err(format!("ahead must be at most {}", limits::AHEAD));
        }
        if self.debounce > Some(Period::minutes(60)) {
            return Err("debounce must be at most 1h".into());
        }
        if self.remind_after.is_some_and(|period| !(Period::seconds(1)..=Period::days(3_650)).contains(&period)) {
            return Err("remind_after must be from 1s to 3650d".into());
        }
        match [("owners", &self.owners), ("writers", &self.writers)].into_iter().find(|(_, it)| !it.0.is_empty()) {
            Some((option, _)) if !setup.has_keys() => {
                Err(format!("{option} names keys, but the topology has none; add a `keys` section"))
            }
            _ => Ok(()),
        }
    }

    /// True if a lane must know which of its entries are actionable.
    pub(super) fn needs_urgent(&self) -> bool {
        self.ahead > 0 || self.remind_after.is_some()
    }
}

/// Key ids, by a lane or by a prefix that ends in `*`.
#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(transparent)]
#[schemars(inline)]
pub(super) struct ByLane(BTreeMap<String, Vec<String>>);

impl ByLane {
    /// Those of the longest match, if there is any.
    pub fn of(&self, lane: &str) -> Option<&[String]> {
        let by_prefix = || {
            let prefixes = self.0.iter().filter_map(|(name, kids)| Some((name.strip_suffix('*')?, kids)));
            prefixes.filter(|(prefix, _)| lane.starts_with(prefix)).max_by_key(|(prefix, _)| prefix.len())
        };
        let exact = self.0.get(lane).filter(|_| !lane.ends_with('*'));
        exact.or_else(|| by_prefix().map(|(_, kids)| kids)).map(Vec::as_slice)
    }
}
