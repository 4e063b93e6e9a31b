//! Which topology of an application is current, and which may take its place.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::change::Change;
use super::layout::Layout;
use crate::engine::Plan;

/// An operator's word that a topology is to be the next.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Choice {
    pub fingerprint: String,
    /// The steps whose edits are said to leave the meaning of their state as it is.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub accepted: Vec<String>,
}

/// The sum of the layouts and choices that an application has recorded.
#[derive(Clone, Debug, Default)]
pub(crate) struct Rollouts {
    /// `None` until the application has run, and after a reset.
    pub current: Option<Layout>,
    pub chosen: Option<Choice>,
    /// The fingerprints that have been current, and have been replaced.
    replaced: BTreeSet<String>,
    /// The highest generation that the application or any processor has had.
    pub highest: u32,
}

/// How a topology stands in an application.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Rank {
    Current,
    /// Its first instance makes it current.
    New,
    /// The same, by an operator's word.
    Chosen,
    /// Its instances stand by.
    Replaced,
}

impl Rollouts {
    /// The serial that the next layout needs.
    pub fn next_serial(&self) -> u64 {
        self.current.as_ref().map_or(0, |current| current.serial + 1)
    }

    /// Takes a layout in, unless another has been since the one that it was worked out from.
    pub fn add(&mut self, layout: Layout) -> bool {
        let follows = layout.serial == self.next_serial();
        if follows {
            self.replace(Some(layout));
        }
        follows
    }

    /// Puts a layout, or none, in the place of the current one.
    pub fn replace(&mut self, layout: Option<Layout>) {
        let generations = layout.iter().flat_map(|layout| &layout.stores).map(|store| store.binding.generation);
        self.highest = generations.fold(self.highest, u32::max);
        let [old, new] = [&self.current, &layout].map(|it| it.as_ref().map(|it| it.fingerprint.clone()));
        if old != new {
            self.chosen = None;
            self.replaced.extend(old.filter(|_| new.is_some()));
        }
        self.current = layout;
    }

    pub fn rank(&self, fingerprint: &str) -> Rank {
        match &self.current {
            Some(current) if current.fingerprint == fingerprint => Rank::Current,
            _ if self.choice_of(fingerprint).is_some() => Rank::Chosen,
            Some(_) if self.replaced.contains(fingerprint) => Rank::Replaced,
            _ => Rank::New,
        }
    }

    /// True if an instance that began under this layout may go on.
    pub fn allow(&self, layout: &Layout) -> bool {
        self.current.as_ref().is_some_and(|current| current.continues(layout))
    }

    /// What starting a plan would do. `generation` is the application's.
    pub fn change(&self, plan: &Plan, generation: u32) -> Change {
        let accepted = self.accepted(&plan.fingerprint());
        match &self.current {
            None => Change::first(plan, generation),
            Some(current) => Change::of(current, plan, self.highest.max(generation) + 1, accepted),
        }
    }

    pub fn accepted(&self, fingerprint: &str) -> &[String] {
        self.choice_of(fingerprint).map_or(&[], |choice| &choice.accepted)
    }

    fn choice_of(&self, fingerprint: &str) -> Option<&Choice> {
        self.chosen.as_ref().filter(|choice| choice.fingerprint == fingerprint)
    }
}
