//! The verdict on an event that was not rejected.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

/// Whether an event is verified, and by which key. Nothing that a record says of itself affects it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Verdict(Kind);

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
enum Kind {
    #[default]
    Unverified,
    Signed(Arc<str>),
    Vouched,
}

impl Verdict {
    pub(crate) const UNVERIFIED: Self = Self(Kind::Unverified);

    /// The verdict on an event whose signature holds.
    pub(super) fn signed(kid: Arc<str>) -> Self {
        Self(Kind::Signed(kid))
    }

    /// The verdict on a processor's own output. It names no key, so it holds no role.
    pub(crate) fn of_output(rests_on_verified: bool) -> Self {
        Self(if rests_on_verified { Kind::Vouched } else { Kind::Unverified })
    }

    /// True if the event was validly signed, or an earlier processor derived it from events that were.
    pub fn is_verified(&self) -> bool {
        self.0 != Kind::Unverified
    }

    /// The key that signed the event.
    pub fn kid(&self) -> Option<&str> {
        match &self.0 {
            Kind::Signed(kid) => Some(kid),
            Kind::Unverified | Kind::Vouched => None,
        }
    }
}
