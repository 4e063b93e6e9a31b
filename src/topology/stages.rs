//! What a step of a topology is made of.

use std::fmt;
use std::sync::Arc;

use crate::api::{Forward, Incoming, Processor, Router, Shape, Transform};
use crate::engine::{AnyProcessor, Stateless};
use crate::record::Unfit;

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
    pub(super) shape: Shape,
}

impl Stages {
    fn of(logic: Logic) -> Self {
        Self { logic, before: None, shape: Shape::default() }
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
