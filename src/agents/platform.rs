//! Tells apart the events of the rossoctl agent platform.

use tidemark::Event;

pub(crate) const RESPONSE: &str = "dev.rossoctl.agent.response.v1";
pub(crate) const REQUEST: &str = "dev.rossoctl.agent.request.v1";
pub(crate) const STARTED: &str = "dev.rossoctl.agent.group.started.v1";
pub(crate) const COMPLETED: &str = "dev.rossoctl.agent.group.completed.v1";

/// What a platform event is. Only signed attributes decide it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    /// One that is part of a group.
    Request,
    Frame,
    Terminal,
    Started,
    Completed,
}

impl Kind {
    /// `None` for an event of any other type.
    pub fn of(event: &Event) -> Option<Self> {
        let is_final = || event.attribute("final").is_some_and(|value| value.eq_ignore_ascii_case("true"));
        match event.ty() {
            RESPONSE if is_final() => Some(Self::Terminal),
            RESPONSE => Some(Self::Frame),
            REQUEST if event.attribute("groupid").is_some() => Some(Self::Request),
            STARTED => Some(Self::Started),
            COMPLETED => Some(Self::Completed),
            _ => None,
        }
    }
}
