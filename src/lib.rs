//! A stream processor for work that is fanned out to many agents over Kafka.

#![deny(unsafe_code)]

mod agents;
mod api;
mod cli;
mod engine;
mod http;
#[cfg(feature = "internals")]
#[doc(hidden)]
pub mod internals;
#[allow(unsafe_code, reason = "it calls librdkafka where the safe wrapper lacks something, or panics")]
mod kafka;
mod record;
mod redis;
mod runtime;
mod service;
mod state;
mod steps;
mod telemetry;
pub mod testing;
mod text;
mod topology;
mod trust;

pub use api::{
    Context, Error, Flag, Forward, Incoming, Keyed, Processor, Query, Result, Router, Setup, Stored, Transform,
};
pub use cli::main;
pub use record::{Event, Period, Reason, Record, Time, Unfit};
pub use state::Range;
pub use topology::Registry;
pub use trust::Verdict;
