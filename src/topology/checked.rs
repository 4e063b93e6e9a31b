//! A topology that has passed every check.

use std::fmt;
use std::path::Path;
use std::sync::Arc;

use super::registry::Extensions;
use super::{Environment, Registry, TopologyBuilder};
use crate::api::{Error, Result};
use crate::engine::{Plan, Source, Target};
use crate::record::{Event, Origin, Unfit};
use crate::trust::{self, Mode, Policy, Signer, Verdict};

/// A sound topology, from a file or from code. Clones share it.
#[derive(Clone)]
pub struct Topology {
    pub(crate) plan: Arc<Plan>,
    pub(crate) warnings: Vec<String>,
    pub(crate) extensions: Extensions,
}

impl Topology {
    /// Reads a topology file. The error has a line for each thing that is wrong.
    pub fn load(file: impl AsRef<Path>, registry: &Registry) -> Result<Self> {
        super::read(file.as_ref(), registry, Environment::REAL).map_err(Error::new)
    }

    /// Begins a topology in code.
    pub fn builder(application: &str, dead_letter: &str) -> TopologyBuilder {
        TopologyBuilder::new(application, dead_letter)
    }

    /// What is allowed but probably not meant.
    pub fn warnings(&self) -> &[String] {
        &self.warnings
    }

    /// The application's name.
    pub fn application(&self) -> &str {
        &self.plan.application
    }

    /// The dead-letter topic.
    pub fn dead_letter(&self) -> &str {
        &self.plan.dead_letter
    }

    /// The names of the processors with state that are of this type.
    pub fn processors(&self, ty: &str) -> Vec<&str> {
        self.plan.processors.iter().filter(|step| step.kind == ty).map(|step| step.name.as_str()).collect()
    }

    /// The name of the processor that has this one as its `was`.
    pub fn renamed(&self, was: &str) -> Option<&str> {
        self.plan.processors.iter().find(|step| step.was.as_deref() == Some(was)).map(|step| step.name.as_str())
    }

    /// True if a source reads this topic.
    pub fn reads(&self, topic: &str) -> bool {
        self.plan.source_of(topic).is_some()
    }

    /// The topics that are named by the sources that feed a processor and admit events of this type. Those that check
    /// signatures come first.
    pub fn sources(&self, processor: &str, event_type: &str) -> Vec<&str> {
        let Some(processor) = self.plan.processor(processor) else { return Vec::new() };
        let admits =
            |source: &&Source| source.types.as_ref().is_none_or(|types| types.iter().any(|ty| ty == event_type));
        let feeding = self.plan.sources.iter().filter(|source| self.plan.feeds(&source.stream, processor));
        let mut sources = Vec::from_iter(feeding.filter(admits));
        sources.sort_by_key(|source| source.policy.mode == Mode::None);
        sources.into_iter().flat_map(|source| &source.topics.names).map(|topic| &**topic).collect()
    }

    /// The topic of the first sink that has all of a processor's port. One behind another step does not count.
    pub fn sink(&self, processor: &str, port: &str) -> Option<&str> {
        let step = &self.plan.processors[self.plan.processor(processor)?];
        let port = &step.ports[step.logic.ports().iter().position(|name| *name == port)?];
        port.targets.iter().find_map(|target| if let Target::Sink(topic) = target { Some(&**topic) } else { None })
    }

    /// True if the sinks of this topic have `sign: true`.
    pub fn signs(&self, topic: &str) -> bool {
        self.plan.signed.contains(topic)
    }

    /// The ids of the keys that hold a role. `None` if the role is not listed.
    pub fn role(&self, role: &str) -> Option<&[String]> {
        self.plan.keys.as_ref()?.role(role)
    }

    /// An event's verdict by today's keys: that of the source which reads it at `origin`. With no such source it is
    /// rejected unless it is validly signed.
    pub fn judge(&self, event: &Event, origin: Option<Origin>) -> Result<Verdict, Unfit> {
        let strict = Policy { mode: Mode::Require, ..Policy::default() };
        let source = origin.and_then(|origin| self.plan.source_of(origin.topic));
        let policy = source.map_or(&strict, |source| &self.plan.sources[source].policy);
        let origin = origin.unwrap_or(Origin { topic: "", partition: -1, offset: -1 });
        trust::judge(self.plan.keys.as_deref(), policy, &[(event, origin)]).remove(0)
    }

    /// Reads the key file again if it has changed. One that is bad leaves the keys as they were.
    pub fn reload_keys(&self) {
        let _ = self.plan.keys.as_ref().map(|keys| keys.reload());
    }

    /// Fails if a sink signs and there is no key. Otherwise it gives any reason why what the key signs would be rejected.
    pub(crate) fn check_signer(&self, signer: Option<&Signer>) -> Result<Option<String>, String> {
        let sink = self.plan.sinks.iter().find(|(_, topic)| self.signs(topic));
        let Some(signer) = signer else {
            return sink.map_or(Ok(None), |(name, _)| Err(format!("sink {name} has sign: true, and there is no key")));
        };
        let is_unknown = self.plan.keys.as_ref().is_some_and(|keys| !keys.has_half_of(signer));
        Ok(is_unknown.then(|| format!("the key file does not have the signing key as {:?}", signer.kid())))
    }

    /// The index of a processor with state.
    pub(crate) fn processor(&self, name: &str) -> Result<usize> {
        let unknown = || Error::new(format!("no processor with state is named {}", crate::text::quote(name)));
        self.plan.processor(name).ok_or_else(unknown)
    }
}

impl fmt::Debug for Topology {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_tuple("Topology").field(&self.plan.application).finish()
    }
}
