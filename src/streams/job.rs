//! A topology that is being made of streams and tables.

use std::cell::{Cell, RefCell};

use serde_json::Value;

use super::{Data, Pure, Stream, Table, Topic};
use crate::api::{Result, Setup};
use crate::topology::{Registry, Stages, Topology, TopologyBuilder};

/// A topology that is being made. Mistakes that types cannot catch are reported by [`build`](Self::build).
pub struct Job {
    /// It is taken out only while it is changed.
    builder: RefCell<Option<TopologyBuilder>>,
    registry: Registry,
    /// How many parts have been named by a number.
    numbered: Cell<usize>,
}

impl Job {
    /// Begins the application of this name.
    pub fn new(application: &str, dead_letter: &str) -> Self {
        let builder = Some(Topology::builder(application, dead_letter)).into();
        Self { builder, registry: Registry::default(), numbered: Cell::new(0) }
    }

    /// Sets any other top-level key of a file, such as `partitions` or `registry.url`.
    #[must_use]
    pub fn with(self, key: &str, value: impl Into<Value>) -> Self {
        self.change(|builder| builder.with_top(key, value.into()));
        self
    }

    /// Has [`Stream::step`] and the commands use this registry, not the default one.
    #[must_use]
    pub fn with_types(self, registry: Registry) -> Self {
        Self { registry, ..self }
    }

    /// Has the store `new` take over the state of the one that was called `old`, as `was` does in a file.
    ///
    /// ```
    /// # use tidemark::streams::*;
    /// let job = Job::new("example", "dead-letters").renaming("counts", "totals");
    /// job.stream(Topic::new("in", Format::<i64>::json())).group_by_key().count("totals").to(Topic::new("out", Format::json()));
    /// assert_eq!(job.build()?.renamed("counts"), Some("totals"));
    /// # Ok::<(), tidemark::Error>(())
    /// ```
    pub fn renaming(self, old: &str, new: &str) -> Self {
        self.change(|builder| builder.renaming(old, new));
        self
    }

    /// Reads a topic as a stream.
    pub fn stream<K: Data, V: Data>(&self, topic: Topic<K, V>) -> Stream<'_, K, V> {
        Stream::new(self.source(topic))
    }

    /// Reads a topic as a table: the latest value of each key, where a null value deletes.
    pub fn table<K: Data, V: Data>(&self, topic: Topic<K, V>) -> Table<'_, K, V> {
        Table::new(self.source(topic.with("table", true)))
    }

    /// Checks the topology. The error has a line for each thing that is wrong.
    pub fn build(self) -> Result<Topology> {
        self.builder.into_inner().expect("it is put back after each change").build(&self.registry)
    }

    /// Checks the topology, and gives a registry that has it, for [`tidemark::main`](crate::main).
    pub fn into_registry(self) -> Result<Registry> {
        let registry = self.registry.clone();
        Ok(registry.topology(self.build()?))
    }

    fn source<K, V>(&self, topic: Topic<K, V>) -> Port<'_> {
        let name = plain_name(&topic.name);
        self.change(|builder| builder.source(&name, &topic.name));
        self.change(|builder| topic.describe(builder));
        Port { job: self, inputs: vec![name] }
    }

    fn change(&self, change: impl FnOnce(TopologyBuilder) -> TopologyBuilder) {
        self.builder.replace(self.builder.take().map(change));
    }

    fn numbered(&self, kind: &str) -> String {
        self.numbered.update(|count| count + 1);
        format!("{kind}-{}", self.numbered.get())
    }
}

/// A topic's name may have dots and be long, and a source's or a sink's may not.
fn plain_name(topic: &str) -> String {
    topic.trim_start_matches(['.', '_', '-']).chars().take(80).collect::<String>().replace('.', "_")
}

/// Where a stream's or a table's records come from.
#[derive(Clone)]
pub(super) struct Port<'j> {
    job: &'j Job,
    pub inputs: Vec<String>,
}

impl Port<'_> {
    /// Adds a step that reads this. One with no `name` has no state, and is numbered.
    pub fn step(
        &self,
        kind: &str,
        name: Option<&str>,
        build: impl Fn(&Setup) -> Result<Stages, String> + Pure,
    ) -> Self {
        let name = name.map_or_else(|| self.job.numbered(kind), str::to_owned);
        self.add(&name, "out", |builder, inputs| builder.give(&name, inputs, Some(kind), build))
    }

    /// Adds a step of this name in any way, and gives one of its ports.
    pub fn add(&self, name: &str, port: &str, add: impl FnOnce(TopologyBuilder, &[&str]) -> TopologyBuilder) -> Self {
        self.job.change(|builder| add(builder, &Vec::from_iter(self.inputs.iter().map(String::as_str))));
        Self { job: self.job, inputs: vec![format!("{name}.{port}")] }
    }

    /// Another port of the same step.
    pub fn sibling(&self, port: &str) -> Self {
        let steps = self.inputs.iter().filter_map(|input| input.split_once('.'));
        Self { job: self.job, inputs: steps.map(|(step, _)| format!("{step}.{port}")).collect() }
    }

    pub fn sink<K, V>(&self, topic: Topic<K, V>) {
        let name = self.job.numbered(&plain_name(&topic.name));
        self.add(&name, "", |builder, inputs| builder.sink(&name, inputs, &topic.name));
        self.job.change(|builder| topic.describe(builder));
    }
}
