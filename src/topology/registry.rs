//! The parts that a program offers its topologies: types of step, and what applications add around them.

use std::any::{Any, TypeId};
use std::collections::BTreeMap;
use std::fmt;
use std::panic::AssertUnwindSafe;
use std::path::Path;
use std::sync::Arc;

use serde::de::{DeserializeOwned, IgnoredAny};

use super::yaml::{Node, Problem};
use super::{Stages, Topology};
use crate::api::{FlagWords, Processor, Profile, Router, Setup, Transform};
use crate::record::Event;
use crate::trust::SigningRules;

type Build = dyn Fn(&Node, &Setup) -> Result<Stages, Problem> + Send + Sync + std::panic::RefUnwindSafe;

#[derive(Clone)]
pub(super) struct Type {
    pub build: Arc<Build>,
    pub profile: Profile,
    /// What its steps are shown as, if that is not its name.
    pub label: Option<String>,
    is_replaceable: bool,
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
    own: Option<Arc<AssertUnwindSafe<Topology>>>,
    pub(super) extensions: Extensions,
}

/// What the layers above this one have registered, each under a type of their own.
#[derive(Clone, Default)]
pub(crate) struct Extensions(Vec<Arc<dyn Extension>>);

impl Extensions {
    pub fn of<T: Extension>(&self) -> impl Iterator<Item = &T> {
        self.0.iter().filter_map(|extension| (&**extension as &dyn Any).downcast_ref())
    }
}

/// The bounds keep a registry what it was released as: safe to share and to unwind past.
pub(crate) trait Extension: Any + Send + Sync + std::panic::RefUnwindSafe {}

impl Registry {
    /// Stands in for the file's name where the topology is the program's own.
    pub(crate) const OWN_TOPOLOGY: &str = "this program";

    pub(crate) fn empty() -> Self {
        let (types, signing_rules, flag_words, own, extensions) = Default::default();
        Self { types, signing_rules, flag_words, own, extensions }
    }

    /// Adds a processor as `type: NAME`.
    ///
    /// # Panics
    /// If the name is taken.
    #[must_use]
    pub fn processor<P: Processor>(self, name: &str) -> Self {
        self.step(name, |options, setup| P::new(options, setup).map(Stages::processor))
    }

    /// Adds a router as `type: NAME`.
    ///
    /// # Panics
    /// If the name is taken.
    #[must_use]
    pub fn router<R: Router>(self, name: &str) -> Self {
        self.step(name, |options, setup| R::new(options, setup).map(Stages::router))
    }

    /// Adds a transform as `type: NAME`.
    ///
    /// # Panics
    /// If the name is taken.
    #[must_use]
    pub fn transform<T: Transform>(self, name: &str) -> Self {
        self.step(name, |options, setup| T::new(options, setup).map(Stages::transform))
    }

    /// Adds `type: NAME`, with a function that makes its logic of its options or says what is wrong with them.
    ///
    /// Here and above, a type takes the place of a general step of its name.
    ///
    /// # Panics
    /// If any other type has the name.
    #[must_use]
    pub fn step<O: DeserializeOwned + 'static>(
        self,
        name: &str,
        build: fn(O, &Setup) -> Result<Stages, String>,
    ) -> Self {
        self.with(name, None, move |options, setup| match options.child("was") {
            // A type that ignores all of its options cannot have one of that name.
            Some((line, _)) if TypeId::of::<O>() == TypeId::of::<IgnoredAny>() => {
                Err(Problem::at(line, "unknown key \"was\"; it has no options"))
            }
            _ => build(options.read()?, setup).map_err(|why| refusal(options, why)),
        })
    }

    /// Has every command work on this topology unless it is given a file.
    #[must_use]
    pub fn topology(self, topology: Topology) -> Self {
        Self { own: Some(AssertUnwindSafe(topology).into()), ..self }
    }

    /// The program's own topology, if it has one and `file` is what stands for it.
    pub(crate) fn own_topology(&self, file: &Path) -> Option<Topology> {
        self.own.as_ref().filter(|_| file == Self::OWN_TOPOLOGY).map(|own| own.0.clone())
    }

    /// Lets a program register types of its own in place of all that there are so far.
    pub(crate) fn replaceable(mut self) -> Self {
        self.types.values_mut().for_each(|ty| ty.is_replaceable = true);
        self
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
        label: Option<String>,
        build: impl Fn(&Node, &Setup) -> Result<Stages, Problem> + Send + Sync + std::panic::RefUnwindSafe + 'static,
    ) -> Self {
        let ty = Type { build: Arc::new(build), profile: Profile::default(), label, is_replaceable: false };
        // An application's commands trust a type's name to mean its state and events.
        let earlier = self.types.insert(name.to_owned(), ty);
        assert!(earlier.is_none_or(|ty| ty.is_replaceable), "the type {name} is registered twice");
        self
    }

    pub(crate) fn extend(mut self, extension: impl Extension) -> Self {
        self.extensions.0.push(Arc::new(extension));
        self
    }

    pub(crate) fn extensions<T: Extension>(&self) -> impl Iterator<Item = &T> {
        self.extensions.of()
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
