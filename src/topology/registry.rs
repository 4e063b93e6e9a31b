//! The processor types that a topology may name.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use super::yaml::{Node, Problem};
use crate::agents::groups::Groups;
use crate::agents::lanes::Lanes;
use crate::api::{Processor, Router, Setup, Transform};
use crate::engine::{AnyProcessor, Stateless};
use crate::steps::route::Route;

/// A processor or a router, built from its options.
pub(super) enum Logic {
    Processor(Arc<dyn AnyProcessor>),
    /// With the names of its ports.
    Stateless(Arc<Stateless>, Vec<String>),
}

impl Logic {
    pub fn ports(&self) -> Vec<String> {
        match self {
            Self::Processor(logic) => logic.ports().iter().map(|port| (*port).to_owned()).collect(),
            Self::Stateless(_, ports) => ports.clone(),
        }
    }
}

type Build = fn(&Node, &Setup) -> Result<Logic, Problem>;

/// The processor types that a topology may name. The default has `groups`, `lanes` and `route`.
#[derive(Clone)]
pub struct Registry {
    types: BTreeMap<String, Build>,
}

impl Default for Registry {
    fn default() -> Self {
        Self { types: BTreeMap::new() }
            .processor::<Lanes>("lanes")
            .processor::<Groups>("groups")
            .router::<Route>("route")
    }
}

impl Registry {
    /// Adds a processor as `type: NAME`.
    ///
    /// # Panics
    /// If the name is taken.
    #[must_use]
    pub fn processor<P: Processor>(self, name: &str) -> Self {
        self.with(name, |options, setup| {
            let logic = P::new(options.read()?, setup).map_err(|why| refusal(options, why))?;
            Ok(Logic::Processor(Arc::new(logic)))
        })
    }

    /// Adds a router as `type: NAME`.
    ///
    /// # Panics
    /// If the name is taken.
    #[must_use]
    pub fn router<R: Router>(self, name: &str) -> Self {
        self.with(name, |options, setup| {
            let logic = R::new(options.read()?, setup).map_err(|why| refusal(options, why))?;
            let ports = logic.ports();
            Ok(Logic::Stateless(Stateless::router(logic).into(), ports))
        })
    }

    /// Adds a transform as `type: NAME`.
    ///
    /// # Panics
    /// If the name is taken.
    #[must_use]
    pub fn transform<T: Transform>(self, name: &str) -> Self {
        self.with(name, |options, setup| {
            let logic = T::new(options.read()?, setup).map_err(|why| refusal(options, why))?;
            let ports = logic.ports();
            Ok(Logic::Stateless(Stateless::transform(logic).into(), ports))
        })
    }

    fn with(mut self, name: &str, build: Build) -> Self {
        // Commands trust a built-in's name to mean its state and events, so none may be replaced.
        assert!(self.types.insert(name.to_owned(), build).is_none(), "the type {name} is registered twice");
        self
    }

    pub(super) fn builder(&self, name: &str) -> Option<Build> {
        self.types.get(name).copied()
    }

    pub(super) fn names(&self) -> Vec<&str> {
        self.types.keys().map(String::as_str).collect()
    }
}

impl fmt::Debug for Registry {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_tuple("Registry").field(&self.names()).finish()
    }
}

/// Puts a type's own complaint on the line of the first option that it names.
fn refusal(options: &Node, why: String) -> Problem {
    let named = why.split(|c: char| !c.is_alphanumeric() && c != '_').find_map(|word| options.child(word));
    Problem::at(named.map_or(options.line, |(line, _)| line), why)
}
