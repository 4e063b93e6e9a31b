//! A task's state in memory: what it has read, and what it has changed.

mod cache;
mod change;
mod cleared;
mod codec;
mod event_timer;
mod key;
mod range;
mod read;

pub(crate) use cache::Cache;
pub(crate) use change::{Change, FLAGS, Note, PENDING, SETTINGS, Slot};
pub(crate) use cleared::{CLEARED, Cleared, is_reserved};
pub(crate) use codec::{decode, decode_whole, encode};
pub(crate) use event_timer::{EVENT_TIMERS, EventTimer};
pub(crate) use key::{KeyState, Writes};
pub use range::Range;
pub(crate) use read::{Field, Names, ReadRequest, ReadResult};
