//! Makes a topology in code. It makes the tree that a file would, so the same checks apply.

use std::panic::AssertUnwindSafe;
use std::path::Path;
use std::sync::Arc;

use serde_json::{Value, json};

use super::registry::Logic;
use super::yaml::{self, Entry, Node};
use super::{Environment, Registry, Topology};
use crate::api::{Error, Processor, Result, Transform};

/// A topology that is being made. Inputs are written as in a file: a source, `STEP.PORT`, or a step with the port `out`.
#[must_use]
pub struct TopologyBuilder {
    top: Value,
    /// Each source, step and sink, with its section and its name.
    parts: Vec<(&'static str, String, Value)>,
    /// The steps that were given as values, by the types that stand for them.
    given: Vec<(String, Logic)>,
}

impl TopologyBuilder {
    pub(super) fn new(application: &str, dead_letter: &str) -> Self {
        Self { top: json!({"application": application, "dead_letter": dead_letter}), parts: vec![], given: vec![] }
    }

    /// Sets any key that a file could have on what was added last, or before that on the topology itself. A dot reaches
    /// into a map, as in `keys.file`; for a name that has a dot of its own, give the whole map.
    pub fn with(mut self, key: &str, value: impl Into<Value>) -> Self {
        let part = self.parts.last_mut().map_or(&mut self.top, |(.., part)| part);
        let place = key.split('.').fold(part, |map, name| {
            if !map.is_object() {
                *map = json!({});
            }
            &mut map[name]
        });
        *place = value.into();
        self
    }

    /// Adds a source.
    pub fn source(self, name: &str, topic: &str) -> Self {
        self.add("sources", name, json!({"topic": topic}))
    }

    /// Adds a step of a type that the registry has.
    pub fn step(self, name: &str, inputs: &[&str], ty: &str) -> Self {
        self.add("processors", name, json!({"type": ty, "inputs": inputs}))
    }

    /// Adds a processor. Its name is the name of its state.
    pub fn processor(self, name: &str, inputs: &[&str], processor: impl Processor) -> Self {
        self.give(name, inputs, Logic::Processor(Arc::new(processor)))
    }

    /// Adds a transform.
    pub fn transform(self, name: &str, inputs: &[&str], transform: impl Transform) -> Self {
        self.give(name, inputs, Logic::transform(transform))
    }

    /// Adds a sink.
    pub fn sink(self, name: &str, inputs: &[&str], topic: &str) -> Self {
        self.add("sinks", name, json!({"topic": topic, "inputs": inputs}))
    }

    /// Checks the topology. The error has a line for each thing that is wrong. A key file's path is relative to the
    /// working directory.
    pub fn build(self, registry: &Registry) -> Result<Topology> {
        let mut root = self.top;
        for section in ["sources", "processors", "sinks"] {
            root[section] = json!({});
        }
        for (section, name, part) in self.parts {
            if !std::mem::replace(&mut root[section][&name], part).is_null() {
                return Err(Error::new(format!("{section}: {} is there twice; rename one", yaml::quote(&name))));
            }
        }
        let registry = self.given.into_iter().fold(registry.clone(), |registry, (ty, logic)| {
            let logic = AssertUnwindSafe(logic);
            registry.with(&ty, move |options, _| options.read::<NoOptions>().map(|_| Logic::clone(&logic)))
        });
        super::check(&tree(root), Path::new(""), &registry, Environment::REAL).map_err(Error::new)
    }

    fn add(mut self, section: &'static str, name: &str, part: Value) -> Self {
        self.parts.push((section, name.into(), part));
        self
    }

    fn give(mut self, name: &str, inputs: &[&str], logic: Logic) -> Self {
        let ty = format!("{name} (in code)");
        self.given.push((ty.clone(), logic));
        self.step(name, inputs, &ty)
    }
}

#[derive(serde::Deserialize)]
struct NoOptions {}

fn tree(json: Value) -> Node {
    let value = match json {
        Value::Null => yaml::Value::Null,
        Value::String(text) => yaml::Value::Scalar { text, bare: false },
        Value::Bool(_) | Value::Number(_) => yaml::Value::Scalar { text: json.to_string(), bare: true },
        Value::Array(items) => yaml::Value::List(items.into_iter().map(tree).collect()),
        Value::Object(entries) => yaml::Value::Map(
            entries.into_iter().map(|(key, value)| Entry { key, line: 0, node: tree(value) }).collect(),
        ),
    };
    Node { line: 0, value }
}
