//! What tidemark's commands, routes, metrics and status page know of a type of step, beyond its logic.

use schemars::{JsonSchema, Schema, SchemaGenerator};

use crate::record::Event;

/// How a type of step is presented. Give it to [`Registry::profile`](crate::Registry::profile).
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Profile {
    pub(crate) options: Option<fn(&mut SchemaGenerator) -> Schema>,
    pub(crate) takes_frames: bool,
    pub(crate) needed_ports: Vec<(&'static str, &'static str)>,
    pub(crate) latest_port: Option<&'static str>,
    pub(crate) has_pending: bool,
    pub(crate) notes: &'static [&'static str],
    pub(crate) has_route: bool,
    pub(crate) key_label: Option<&'static str>,
    pub(crate) lists: Vec<(&'static str, Option<&'static str>)>,
    pub(crate) clock: Option<fn(&Event) -> bool>,
    pub(crate) event_prefix: Option<&'static str>,
    pub(crate) usual_field: Option<&'static str>,
}

impl Profile {
    /// Has `tidemark schema` describe the type's options.
    pub fn options<T: JsonSchema>(self) -> Self {
        Self { options: Some(T::json_schema), ..self }
    }

    /// Makes `frames: true` its default.
    pub fn takes_frames(self) -> Self {
        Self { takes_frames: true, ..self }
    }

    /// Has `validate` warn if nothing reads this port, and say what follows from that. A call is undone if a transform
    /// behind the port fails on what it wrote there.
    pub fn needed_port(mut self, port: &'static str, consequence: &'static str) -> Self {
        self.needed_ports.push((port, consequence));
        self
    }

    /// Says that each record of this port replaces its key's last. A topic that gets nothing else is created compacted.
    pub fn latest_port(self, port: &'static str) -> Self {
        Self { latest_port: Some(port), ..self }
    }

    /// Gives it the metrics of what is [pending](crate::Context::set_pending).
    pub fn pending(self) -> Self {
        Self { has_pending: true, ..self }
    }

    /// The kinds of its [notes](crate::Context::note), whose counters then begin at 0.
    pub fn notes(self, notes: &'static [&'static str]) -> Self {
        Self { notes, ..self }
    }

    /// Serves its views at `/v1/TYPE/KEY` too, and its list at `/v1/TYPE`.
    pub fn route(self) -> Self {
        Self { has_route: true, ..self }
    }

    /// What the status page calls its keys.
    pub fn key_label(self, label: &'static str) -> Self {
        Self { key_label: Some(label), ..self }
    }

    /// Has the status page draw this list of a view before any others, and under this title. With none it is left out.
    pub fn list(mut self, field: &'static str, title: Option<&'static str>) -> Self {
        self.lists.push((field, title));
        self
    }

    /// In a topology that has it, only these events move the clock of `replay` and of tests.
    pub fn clock(self, moves_it: fn(&Event) -> bool) -> Self {
        Self { clock: Some(moves_it), ..self }
    }

    /// Names a field that its keys have. By that, `plan` and `run` recognise its state where no type was recorded for it.
    pub fn usual_field(self, name: &'static str) -> Self {
        Self { usual_field: Some(name), ..self }
    }

    /// Has `send` find its source for a bare event whose type begins with this.
    pub fn event_prefix(self, prefix: &'static str) -> Self {
        Self { event_prefix: Some(prefix), ..self }
    }
}

/// What flagged keys, and the things that they hold, are called: each as one and as several.
#[derive(Clone, Copy, Debug, serde::Serialize)]
pub(crate) struct FlagWords {
    pub keys: [&'static str; 2],
    pub things: [&'static str; 2],
}

impl Default for FlagWords {
    fn default() -> Self {
        Self { keys: ["key", "keys"], things: ["item", "items"] }
    }
}
