//! One change to a task's state, as the changelog and Redis receive it.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{CLEARED, Cleared, EVENT_TIMERS, EventTimer};

/// The key whose fields are the other keys' flags. No processor's key is empty.
pub(crate) const FLAGS: &str = "";

/// The key whose fields say what is pending in the other keys, in the form of flags.
pub(crate) const PENDING: &str = "\u{ffff}tidemark:pending";

/// The key that has the processor's settings as of its last start.
pub(crate) const SETTINGS: &str = "\u{ffff}tidemark:settings";

/// The two things that a key can hold under a name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) enum Slot {
    Field,
    /// Its value is the due time: milliseconds since 1970, in decimal.
    Timer,
}

/// A field or timer written, or removed if `value` is `None`.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Change {
    pub slot: Slot,
    pub key: Arc<str>,
    pub name: Box<str>,
    pub value: Option<Box<[u8]>>,
}

/// The processor's key that a change is about, and with which it would move to another task. `None` if it is about the task.
pub(crate) fn owner(Change { slot, key, name, .. }: &Change) -> Option<&str> {
    match (slot, &**key) {
        (Slot::Field, FLAGS | PENDING | CLEARED) => Some(&**name).filter(|name| !name.is_empty()),
        (Slot::Field, SETTINGS) => None,
        (Slot::Field, EVENT_TIMERS) => EventTimer::key_and_name(name).map(|(key, _)| key),
        _ => str::from_utf8(Cleared::key_of(key.as_bytes())).ok(),
    }
}

/// Something a processor wants counted, traced and perhaps logged.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Note {
    pub kind: &'static str,
    pub detail: String,
    pub warn: bool,
}
