//! Makes a topology in code. It makes the tree that a file would, so the same checks apply.

use std::panic::AssertUnwindSafe;
use std::path::Path;

use serde_json::{Value, json};

use super::yaml::{self, Entry, Node};
use super::{Environment, Registry, Stages, Topology};
use crate::api::{Error, Processor, Result, Setup, Transform};
use crate::text::quote;

/// Ends the type of a step that was given in code.
pub(super) const IN_CODE: &str = "(in code)";

/// Makes a step that was given in code.
type Build = Box<dyn Fn(&Setup) -> Result<Stages, String> + Send + Sync>;

/// A topology that is being made. Inputs are written as in a file: a source, `STEP.PORT`, or a step with the port `out`.
#[must_use]
pub struct TopologyBuilder {
    top: Value,
    /// Each source, step and sink, with its section and its name.
    parts: Vec<(&'static str, String, Value)>,
    /// The steps that were given as values, each with the type that stands for it and the one that it is shown as.
    given: Vec<(String, Option<String>, Build)>,
    /// Old and new names.
    renamed: Vec<[String; 2]>,
}

impl TopologyBuilder {
    pub(super) fn new(application: &str, dead_letter: &str) -> Self {
        Self {
            top: json!({"application": application, "dead_letter": dead_letter}),
            parts: vec![],
            given: vec![],
            renamed: vec![],
        }
    }

    /// Sets any key that a file could have on what was added last, or before that on the topology itself. A dot reaches
    /// into a map, as in `keys.file`; for a name that has a dot of its own, give the whole map.
    pub fn with(mut self, key: &str, value: impl Into<Value>) -> Self {
        let part = self.parts.last_mut().map_or(&mut self.top, |(.., part)| part);
        set(part, key, value.into());
        self
    }

    /// Sets a key of the topology itself.
    pub(crate) fn with_top(mut self, key: &str, value: Value) -> Self {
        set(&mut self.top, key, value);
        self
    }

    /// Gives a step that may be added later its `was`.
    pub(crate) fn renaming(mut self, old: &str, new: &str) -> Self {
        self.renamed.push([old, new].map(str::to_owned));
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
        let stages = Stages::processor(processor);
        self.give(name, inputs, None, move |_| Ok(stages.clone()))
    }

    /// Adds a transform.
    pub fn transform(self, name: &str, inputs: &[&str], transform: impl Transform) -> Self {
        let stages = Stages::transform(transform);
        self.give(name, inputs, None, move |_| Ok(stages.clone()))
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
                return Err(Error::new(format!("{section}: {} is there twice; rename one", quote(&name))));
            }
        }
        for [old, new] in self.renamed {
            let step = root["processors"].get_mut(&new);
            step.ok_or_else(|| Error::new(format!("no store is named {}", quote(&new))))?["was"] = old.into();
        }
        let registry = self.given.into_iter().fold(registry.clone(), |registry, (ty, label, build)| {
            let build = AssertUnwindSafe(build);
            registry.with(&ty, label, move |options, setup| {
                options.read::<NoOptions>()?;
                (*build)(setup).map_err(|why| yaml::Problem::at(0, why))
            })
        });
        super::check(&tree(root), "", Path::new(""), &registry, Environment::REAL).map_err(Error::new)
    }

    fn add(mut self, section: &'static str, name: &str, part: Value) -> Self {
        self.parts.push((section, name.into(), part));
        self
    }

    pub(crate) fn give(
        mut self,
        name: &str,
        inputs: &[&str],
        label: Option<&str>,
        build: impl Fn(&Setup) -> Result<Stages, String> + Send + Sync + 'static,
    ) -> Self {
        let ty = format!("{name} {IN_CODE}");
        self.given.push((ty.clone(), label.map(str::to_owned), Box::new(build)));
        self.step(name, inputs, &ty)
    }
}

#[derive(serde::Deserialize)]
struct NoOptions {}

fn set(part: &mut Value, key: &str, value: Value) {
    let place = key.split('.').fold(part, |map, name| {
        if !map.is_object() {
            *map = json!({});
        }
        &mut map[name]
    });
    *place = value;
}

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
    Node { line: 0, column: 0, value }
}
