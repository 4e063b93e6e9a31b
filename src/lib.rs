//! A stream processor on Kafka and Redis, whose first application is work that is fanned out to many agents.
//!
//! Build a job of closures with [`streams`]. Or write a [`Processor`] or a [`Transform`], and add it to a [`Registry`]. Then hand that to [`main`] for the whole
//! command line, or make a [`Topology`] and start it as an [`Application`] in a program of your own.

// `agents` and `steps` name the crate as any other program does.
extern crate self as tidemark;

mod agents;
mod api;
mod cli;
mod engine;
mod expr;
pub mod http;
#[cfg(feature = "internals")]
#[doc(hidden)]
pub mod internals;
#[allow(unsafe_code, reason = "it calls librdkafka where the safe wrapper lacks something, or panics")]
mod kafka;
mod maintenance;
mod record;
mod redis;
mod runtime;
mod schema_registry;
mod service;
mod state;
mod steps;
pub mod streams;
mod telemetry;
pub mod testing;
pub mod text;
mod topology;
mod trust;

pub use api::{
    Context, Error, Flag, Forward, Incoming, Keyed, Processor, Profile, Query, Result, Router, Row, Setup, Shape,
    Stored, Transform, Undo,
};
pub use cli::{command, main};
pub use expr::{Expression, Template};
pub use record::{Event, Fields, Object, Period, Reason, Record, Span, Time, Trace, Unfit, Value};
pub use service::{Application, Settings};
pub use state::Range;
pub use topology::{Registry, Stages, Topology, TopologyBuilder};
pub use trust::Verdict;

impl Registry {
    /// The general steps, without the agents' application.
    pub fn general() -> Self {
        steps::register(Self::empty()).replaceable()
    }
}

impl Default for Registry {
    fn default() -> Self {
        agents::register(Self::general())
    }
}
