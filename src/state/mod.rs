//! A task's state in memory: what it has read, and what it has changed.

mod cache;
mod change;
mod codec;
mod key;

pub(crate) use cache::Cache;
pub(crate) use change::{Change, FLAGS, Note, Slot};
pub(crate) use codec::{decode, encode};
pub(crate) use key::{KeyState, ReadRequest, ReadResult};
