//! A topology that has passed every check.

use std::fmt;
use std::path::Path;
use std::sync::Arc;

use super::{Environment, Registry, TopologyBuilder};
use crate::api::{Error, Result};
use crate::engine::{Plan, Source, Target};

/// A sound topology, from a file or from code. Clones share it.
#[derive(Clone)]
pub struct Topology {
    pub(crate) plan: Arc<Plan>,
    pub(crate) warnings: Vec<String>,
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

    /// True if a source reads this topic.
    pub fn reads(&self, topic: &str) -> bool {
        self.plan.source_of(topic).is_some()
    }

    /// The topics of the sources that feed a processor, and that admit events of this type.
    pub fn sources(&self, processor: &str, event_type: &str) -> Vec<&str> {
        let Some(processor) = self.plan.processor(processor) else { return Vec::new() };
        let admits =
            |source: &&Source| source.types.as_ref().is_none_or(|types| types.iter().any(|ty| ty == event_type));
        let feeding = self.plan.sources.iter().filter(|source| self.plan.feeds(&source.stream, processor));
        feeding.filter(admits).map(|source| &*source.topic).collect()
    }

    /// The topic of the first sink that has all of a processor's port. One behind another step does not count.
    pub fn sink(&self, processor: &str, port: &str) -> Option<&str> {
        let step = &self.plan.processors[self.plan.processor(processor)?];
        let port = &step.ports[step.logic.ports().iter().position(|name| *name == port)?];
        port.targets.iter().find_map(|target| if let Target::Sink(topic) = target { Some(&**topic) } else { None })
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
