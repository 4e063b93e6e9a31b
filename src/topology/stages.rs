//! What a step of a topology is made of.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use crate::api::{Forward, Incoming, Processor, Router, Shape, Transform};
use crate::engine::{AnyProcessor, Stateless, Term};
use crate::record::{Period, Unfit};

#[derive(Clone)]
pub(super) enum Logic {
    Processor(Arc<dyn AnyProcessor>),
    /// With the names of its ports.
    Stateless(Arc<Stateless>, Vec<String>),
}

impl Logic {
    pub fn is_router(&self) -> bool {
        matches!(self, Self::Stateless(logic, _) if matches!(**logic, Stateless::Router(_)))
    }

    pub fn ports(&self) -> Vec<String> {
        match self {
            Self::Processor(logic) => logic.ports().iter().map(|port| (*port).to_owned()).collect(),
            Self::Stateless(_, ports) => ports.clone(),
        }
    }
}

/// The logic of one step, for a type that [chooses it](super::Registry::step) by its options and its inputs.
#[derive(Clone)]
#[must_use]
pub struct Stages {
    pub(super) logic: Logic,
    pub(super) before: Option<(&'static str, Arc<dyn AnyProcessor>)>,
    pub(super) first: Option<(&'static str, Front)>,
    pub(super) is_join: bool,
    pub(super) shape: Shape,
    pub(super) terms: BTreeMap<String, Term>,
}

/// What stands in front of a step's first input.
#[derive(Clone)]
pub(super) enum Front {
    Processor(Arc<dyn AnyProcessor>),
    /// With its grace.
    Gate(Option<Period>),
}

impl Stages {
    fn of(logic: Logic) -> Self {
        Self { logic, before: None, first: None, is_join: false, shape: Shape::default(), terms: BTreeMap::new() }
    }

    /// A processor.
    pub fn processor(processor: impl Processor) -> Self {
        Self::of(Logic::Processor(Arc::new(processor)))
    }

    /// A router.
    pub fn router(router: impl Router) -> Self {
        let ports = router.ports();
        Self::of(Logic::Stateless(Stateless::router(router).into(), ports))
    }

    /// A transform.
    pub fn transform(transform: impl Transform) -> Self {
        Self::stateless(transform.ports(), move |incoming, out| transform.apply(incoming, out))
    }

    /// A transform that is a function.
    pub fn stateless(
        ports: Vec<String>,
        apply: impl Fn(&Incoming, &mut Forward) -> Result<(), Unfit> + Send + Sync + 'static,
    ) -> Self {
        Self::of(Logic::Stateless(Stateless::transform(ports.clone(), apply).into(), ports))
    }

    /// Puts a processor named `STEP-SUFFIX` in front. It gets the step's inputs, and all that it writes goes on.
    pub fn after(self, suffix: &'static str, processor: impl Processor) -> Self {
        Self { before: Some((suffix, Arc::new(processor))), ..self }
    }

    /// Says that the step tells its inputs apart, so they may be branches of one table, or twice the same.
    pub fn joins(self) -> Self {
        Self { is_join: true, ..self }
    }

    /// Puts a processor named `STEP-SUFFIX` in front of the first input alone, and ahead of any that `after` adds.
    pub fn first_after(self, suffix: &'static str, processor: impl Processor) -> Self {
        Self { first: Some((suffix, Front::Processor(Arc::new(processor)))), ..self.joins() }
    }

    /// For a processor: holds each fact of its first input back, in the stage `STEP-wait`, until the other inputs have been
    /// read as far as they then reached. With `grace`, a partition need only pass the fact's time by more than that.
    ///
    /// Only the first input then feeds the step's time. It takes the place of [`first_after`](Self::first_after).
    pub fn first_waits(self, grace: Option<Period>) -> Self {
        Self { first: Some(("wait", Front::Gate(grace))), ..self.joins() }
    }

    /// Says that its stored state would mean something else if this option had another value. `plan` and `run` refuse
    /// such an edit, unless it changes only white space outside quotes. An option that only one of two topologies has is no edit.
    pub fn depends_on(mut self, option: &str, value: impl fmt::Display) -> Self {
        self.terms.insert(option.to_owned(), Term::Fixed(value.to_string()));
        self
    }

    /// The same for a period that may become longer, but not shorter.
    pub fn depends_on_at_least(mut self, option: &str, period: Period) -> Self {
        self.terms.insert(option.to_owned(), Term::AtLeast(period.millis()));
        self
    }

    /// Says what the step gives. A processor that gives a table can be looked up as one, by its views.
    pub fn gives(self, shape: Shape) -> Self {
        Self { shape, ..self }
    }
}

impl fmt::Debug for Stages {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("Stages").field("ports", &self.logic.ports()).finish_non_exhaustive()
    }
}
