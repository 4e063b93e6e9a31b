//! Kafka records, and the CloudEvents that they carry.

mod attributes;
mod decode;
pub(crate) mod json;
pub(crate) mod lines;
pub(crate) mod platform;
mod record;
#[cfg(test)]
mod tests;
pub(crate) mod text;
mod time;
mod trace;

pub(crate) use attributes::SIGNED;
pub use decode::Event;
pub(crate) use decode::{MAX_RECORD, members, unfit};
pub(crate) use record::{Header, Origin, Record};
pub use time::{Period, Time};
pub(crate) use trace::Trace;
