//! A stream processor for work that is fanned out to many agents over Kafka.

#![deny(unsafe_code)]

mod api;
mod cli;
mod engine;
mod event;
mod http;
#[cfg(feature = "internals")]
#[doc(hidden)]
pub mod internals;
#[allow(unsafe_code, reason = "it calls librdkafka where the safe wrapper lacks something, or panics")]
mod kafka;
mod processors;
mod runtime;
mod service;
mod state;
mod store;
mod telemetry;
pub mod testing;
mod text;
mod topology;
mod trust;

pub use api::{Context, Error, Flag, Keyed, Processor, Query, Reason, Result, Router, Setup, Unfit};
pub use cli::main;
pub use event::{Event, Period, Time};
pub use topology::Registry;
pub use trust::Verdict;
