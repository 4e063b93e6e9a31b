//! Kafka records, and the CloudEvents that they carry.

mod decode;
mod record;
mod time;
mod trace;

pub use decode::Event;
pub(crate) use record::{Header, Origin, Record};
pub use time::{Period, Time};
pub(crate) use trace::Trace;
