//! What applications say of who may sign which events.

use crate::record::Event;

/// Picks events, by their signed attributes alone.
pub(crate) type Events = fn(&Event) -> bool;

#[derive(Clone, Debug, Default)]
pub(crate) struct SigningRules {
    /// Each role, with the events that only its keys may sign where a topology lists it.
    pub roles: Vec<(&'static str, Events)>,
    /// The events that a source lets in unsigned even if it requires signatures.
    pub frames: Vec<Events>,
}
