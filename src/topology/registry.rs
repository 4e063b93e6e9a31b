//! The parts that a program offers its topologies: types of step, and what applications add around them.

use std::any::Any;
use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use super::yaml::{Node, Problem};
use crate::api::{FlagWords, Processor, Profile, Router, Setup, Transform};
use crate::engine::{AnyProcessor, Stateless};
use crate::record::Event;
use crate::trust::SigningRules;

/// A step's logic, built from its options.
#[derive(Clone)]
pub(crate) enum Logic {
    Processor(Arc<dyn AnyProcessor>),
    /// With the names of its ports.
    Stateless(Arc<Stateless>, Vec<String>),
}

impl Logic {
    pub fn transform(transform: impl Transform) -> Self {
        let ports = transform.ports();
        Self::Stateless(Stateless::transform(transform).into(), ports)
    }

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

type Build = dyn Fn(&Node, &Setup) -> Result<Logic, Problem> + Send + Sync + std::panic::RefUnwindSafe;

#[derive(Clone)]
pub(super) struct Type {
    pub build: Arc<Build>,
    pub profile: Profile,
}

/// The types of step that a topology may name, and what else a program adds to tidemark.
///
/// The default has the general steps and the agents' application: `groups`, `lanes` and their commands.
/// [`Registry::general`] leaves that application out.
#[derive(Clone)]
pub struct Registry {
    pub(super) types: BTreeMap<String, Type>,
    pub(crate) signing_rules: SigningRules,
    pub(super) flag_words: FlagWords,
    /// What the layers above this one have registered, each under a type of their own.
    extensions: Vec<Arc<dyn Extension>>,
}

/// The bounds keep a registry what it was released as: safe to share and to unwind past.
pub(crate) trait Extension: Any + Send + Sync + std::panic::RefUnwindSafe {}

impl Registry {
    pub(crate) fn empty() -> Self {
        let (types, signing_rules, flag_words, extensions) = Default::default();
        Self { types, signing_rules, flag_words, extensions }
    }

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
            T::new(options.read()?, setup).map(Logic::transform).map_err(|why| refusal(options, why))
        })
    }

    /// Says how a type is presented.
    ///
    /// # Panics
    /// If no type has the name.
    #[must_use]
    pub fn profile(mut self, name: &str, profile: Profile) -> Self {
        self.types.get_mut(name).unwrap_or_else(|| panic!("the type {name} is not registered")).profile = profile;
        self
    }

    /// Adds a role. Where a topology lists it, only its keys may sign the events that `covers` picks.
    ///
    /// `covers` must look only at signed attributes, and must not panic.
    #[must_use]
    pub fn role(mut self, name: &'static str, covers: fn(&Event) -> bool) -> Self {
        self.signing_rules.roles.push((name, covers));
        self
    }

    /// Names *frames*: events that are never signed, and so are let in by a source that requires signatures. They are
    /// unverified, and reach only the processors with `frames: true`. `is_frame` must not panic.
    #[must_use]
    pub fn frames(mut self, is_frame: fn(&Event) -> bool) -> Self {
        self.signing_rules.frames.push(is_frame);
        self
    }

    /// Says what the status page calls [flagged](crate::Flag) keys and the things that they hold, each as one and as
    /// several. The plurals also end the names of two gauges, by default `tidemark_held_keys` and `tidemark_held_items`.
    ///
    /// # Panics
    /// Unless each word is of the letters a to z, and the plurals differ.
    #[must_use]
    pub fn flag_words(self, keys: [&'static str; 2], things: [&'static str; 2]) -> Self {
        let is_word = |word: &&str| !word.is_empty() && word.bytes().all(|byte| byte.is_ascii_lowercase());
        assert!(keys.iter().chain(&things).all(is_word) && keys[1] != things[1], "these words cannot name two gauges");
        Self { flag_words: FlagWords { keys, things }, ..self }
    }

    pub(crate) fn with(
        mut self,
        name: &str,
        build: impl Fn(&Node, &Setup) -> Result<Logic, Problem> + Send + Sync + std::panic::RefUnwindSafe + 'static,
    ) -> Self {
        // Commands trust a type's name to mean its state and events, so none may be replaced.
        let earlier = self.types.insert(name.to_owned(), Type { build: Arc::new(build), profile: Profile::default() });
        assert!(earlier.is_none(), "the type {name} is registered twice");
        self
    }

    pub(crate) fn extend(mut self, extension: impl Extension) -> Self {
        self.extensions.push(Arc::new(extension));
        self
    }

    pub(crate) fn extensions<T: Extension>(&self) -> impl Iterator<Item = &T> {
        self.extensions.iter().filter_map(|extension| (&**extension as &dyn Any).downcast_ref())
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
