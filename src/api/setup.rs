//! What a processor may know of its topology.

use std::collections::BTreeMap;
use std::sync::OnceLock;

use super::Shape;

/// A processor's place in its topology.
#[derive(Clone, Debug, Default)]
pub struct Setup {
    pub(crate) application: String,
    pub(crate) name: String,
    /// It is that of a source, whose `time` is being compiled.
    pub(crate) is_source: bool,
    pub(crate) input: Shape,
    pub(crate) inputs: Vec<(String, Shape)>,
    /// Some of its inputs are tables, and some are not.
    pub(crate) is_mixed: bool,
    /// The text of an expression that has a mistake, and the offset of that in characters.
    pub(crate) blamed: OnceLock<(String, usize)>,
    pub(crate) has_siblings: bool,
    /// `None` if the topology has no keys.
    pub(crate) roles: Option<BTreeMap<String, Vec<String>>>,
}

impl Setup {
    /// The processor's name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The application's name.
    pub fn application(&self) -> &str {
        &self.application
    }

    /// What its inputs give together. That is a table only if each is one.
    pub fn input(&self) -> &Shape {
        &self.input
    }

    /// Each of its inputs in order, by the name that [`Incoming::input`](super::Incoming::input) gives, with what it gives.
    pub fn inputs(&self) -> &[(String, Shape)] {
        &self.inputs
    }

    /// Whether its inputs are tables. It is an error if only some are.
    pub fn reads_table(&self) -> Result<bool, String> {
        let why = "inputs has both tables and streams; put a step of type stream after each table";
        if self.is_mixed { Err(why.into()) } else { Ok(self.input.is_table) }
    }

    /// What a dead letter calls it: `step NAME`.
    pub fn place(&self) -> String {
        format!("{} {}", if self.is_source { "source" } else { "step" }, self.name)
    }

    /// Notes where in an expression a mistake is, and gives the message back.
    pub(crate) fn blame(&self, expression: &str, offset: usize, why: String) -> String {
        self.blamed.get_or_init(|| (expression.to_owned(), offset));
        why
    }

    /// True if the topology has another processor of the same type.
    pub fn has_siblings(&self) -> bool {
        self.has_siblings
    }

    /// True if the topology has a key file.
    pub fn has_keys(&self) -> bool {
        self.roles.is_some()
    }

    /// The ids of the keys that hold a role; empty if the role is not listed.
    pub fn role(&self, role: &str) -> &[String] {
        self.roles.as_ref().and_then(|roles| roles.get(role)).map_or(&[], Vec::as_slice)
    }
}
