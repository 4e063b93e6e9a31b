//! What is stored of a group.
//!
//! | field | holds | written |
//! |---|---|---|
//! | `h` | [`Head`] | on every change |
//! | `s` | [`Start`] | at most twice |
//! | `m` and the member's id | [`Member`] | at most five times |
//! | `r0` to `r99` | [`Rejected`], the latest hundred | on each rejection |

use serde::{Deserialize, Serialize};

use super::Groups;
use super::fact::{Rejection, Terms};
use super::ledger::{Ending, MemberStatus};
use crate::agents::added;
use tidemark::{Context, Result, Time, Trace, Verdict};

pub(crate) const HEAD: &str = "h";
pub(super) const START: &str = "s";
/// The time of the last forget. It is all that one leaves, and goes when a retention ends.
pub(super) const FORGOTTEN: &str = "f";
pub(super) const MEMBER_PREFIX: &str = "m";
pub(super) const KEPT_REJECTIONS: u64 = 100;

pub(super) fn member_field(id: &str) -> String {
    [MEMBER_PREFIX, id].concat()
}

/// The field of a group's `nth` rejection, from 0.
pub(super) fn rejection_field(nth: u64) -> String {
    format!("r{}", nth % KEPT_REJECTIONS)
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub(super) struct Head {
    pub revision: u64,
    pub ending: Option<Ending>,
    pub running: u64,
    /// The standing terminals.
    pub terminals: Outcomes,
    /// Those of them that are timed after the deadline.
    pub late: Outcomes,
    pub verified: u64,
    pub rejected: u64,
    pub conflicts: u64,
    /// No standing terminal is timed later, so a deadline that is not earlier needs no recount.
    pub latest_terminal: Time,
    /// What retention runs from.
    pub changed: Time,
    pub stand_in: Option<StandIn>,
    /// An unverified `completed` ended the group, or a timer did that only an unverified `started` called for.
    pub tainted: bool,
    #[serde(deserialize_with = "added::or_default")]
    pub added: AddedToHead,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub(super) struct AddedToHead {
    pub requested: u64,
    /// No verified event that has changed the group is timed later.
    pub latest_verified: Option<Time>,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(super) struct Outcomes {
    pub succeeded: u64,
    pub failed: u64,
}

/// The `members` of the platform's `completed`, which serves where `expected` is not set.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(super) struct StandIn {
    pub members: u64,
    pub verified: bool,
}

/// The standing `started`.
#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Start {
    pub terms: Terms,
    pub verdict: Verdict,
    /// What a timer's ending goes on with.
    #[serde(deserialize_with = "added::or_default")]
    pub trace: Option<Trace>,
}

/// A member's standing terminal, or else its first frame, or else its request.
#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Member {
    pub status: MemberStatus,
    pub verdict: Verdict,
    pub time: Time,
    #[serde(deserialize_with = "added::or_default")]
    pub added: AddedToMember,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub(super) struct AddedToMember {
    /// It has had a verified request.
    pub was_requested: bool,
    pub answer: Option<Place>,
}

/// Where a source read a terminal.
#[derive(Clone, Debug, Serialize, Deserialize, schemars::JsonSchema)]
pub(crate) struct Place {
    pub topic: String,
    pub partition: i32,
    pub offset: i64,
}

pub(super) type Rejected = (Rejection, Time);

/// All of a group but its members and rejections. Its size does not depend on theirs.
#[derive(Debug)]
pub(super) struct State {
    pub head: Head,
    pub start: Option<Start>,
}

impl Outcomes {
    pub fn total(self) -> u64 {
        self.succeeded + self.failed
    }

    /// The count of a terminal's status.
    pub fn of(&mut self, status: MemberStatus) -> &mut u64 {
        if status == MemberStatus::Failed { &mut self.failed } else { &mut self.succeeded }
    }
}

impl State {
    /// A group that is not stored has revision 0.
    pub fn load(ctx: &Context) -> Result<Self> {
        Ok(Self { head: ctx.get(HEAD)?.unwrap_or_default(), start: ctx.get(START)? })
    }

    pub fn terms(&self) -> Option<&Terms> {
        self.start.as_ref().map(|start| &start.terms)
    }

    pub fn start_is_verified(&self) -> bool {
        self.start.as_ref().is_some_and(|start| start.verdict.is_verified())
    }

    pub fn expected(&self) -> Option<u64> {
        self.terms().and_then(|terms| terms.expected).or(self.head.stand_in.map(|stand_in| stand_in.members))
    }

    /// True if `expected` rests on an unverified `completed`.
    pub fn expected_is_hearsay(&self) -> bool {
        self.terms().is_none_or(|terms| terms.expected.is_none()) && self.head.stand_in.is_some_and(|one| !one.verified)
    }

    pub fn deadline(&self) -> Option<Time> {
        self.terms()?.deadline
    }

    pub fn is_late(&self, time: Time) -> bool {
        self.deadline().is_some_and(|deadline| time > deadline)
    }

    /// The ending that the terminals have earned, if any.
    pub fn earned(&self) -> Option<Ending> {
        self.has_quorum().then_some(Ending::Quorum).or(self.has_all().then_some(Ending::All))
    }

    fn has_quorum(&self) -> bool {
        let in_time = self.head.terminals.succeeded - self.head.late.succeeded;
        self.terms().and_then(|terms| terms.min_success).is_some_and(|min| in_time >= min)
    }

    fn has_all(&self) -> bool {
        self.expected().is_some_and(|expected| self.head.terminals.total() - self.head.late.total() >= expected)
    }

    /// Whether the ending's reason holds by the `started` and the terminals that now stand. `None` while it is open.
    pub fn is_founded(&self) -> Option<bool> {
        Some(match self.head.ending? {
            Ending::Cancelled => true,
            Ending::Quorum => self.has_quorum(),
            Ending::All => self.has_all(),
            Ending::Deadline => self.deadline().is_some() && !self.head.tainted,
            Ending::Expired => !self.head.tainted,
        })
    }

    /// True while there is no `started` and no counted terminal. Anyone who can write a frame can make such a group.
    pub fn is_stub(&self) -> bool {
        self.start.is_none() && self.head.terminals.total() == 0
    }

    pub fn expires(&self, options: &Groups) -> Time {
        self.head.changed + if self.is_stub() { options.unstarted_retention } else { options.retention }
    }

    pub fn lane<'s>(&'s self, options: &'s Groups) -> &'s str {
        self.terms().and_then(|terms| terms.lane.as_deref()).unwrap_or(&options.lane)
    }

    /// True if the group ended in a way that needs nobody's attention.
    pub fn ended_well(&self) -> bool {
        matches!(self.head.ending, Some(Ending::All | Ending::Quorum))
            && self.is_founded() == Some(true)
            && self.head.terminals.failed == 0
    }

    /// True if any ending is founded, and `started`, any `completed` that had an effect, and every standing terminal are verified.
    pub fn is_verified(&self) -> bool {
        self.start_is_verified()
            && self.is_founded() != Some(false)
            && !self.head.tainted
            && !self.expected_is_hearsay()
            && self.head.verified == self.head.terminals.total()
    }
}
