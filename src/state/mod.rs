//! A task's state in memory: what it has read, and what it has changed.

mod cache;
mod change;
mod cleared;
mod codec;
mod event_timer;
mod key;
mod name_map;
mod range;
mod read;
mod stored_keys;

pub(crate) use cache::Cache;
pub(crate) use change::{Change, FLAGS, Note, PENDING, SETTINGS, Slot, owner};
pub(crate) use cleared::{CLEARED, Cleared, is_reserved};
pub(crate) use codec::{decode, decode_whole, encode};
pub(crate) use event_timer::{EVENT_TIMERS, EventTimer};
pub(crate) use key::{KeyState, Name, Writes};
pub use range::Range;
pub(crate) use read::{FEW_FIELDS, Field, Names, ReadRequest, ReadResult};
