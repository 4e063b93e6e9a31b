//! The events of the ledger.

use std::borrow::Cow;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::state::{Member, State};
use tidemark::Verdict;

pub(super) const LEDGER_PORT: &str = "ledger";
pub(super) const WAKES_PORT: &str = "wakes";

pub(crate) const UPDATED: &str = "dev.tidemark.group.updated.v1";
pub(crate) const COMPLETED: &str = "dev.tidemark.group.completed.v1";
pub(super) const WAKE: &str = "dev.tidemark.wake.v1";

/// A group as it stands after an input that changed it.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub(crate) struct Ledger<'a> {
    /// The group's id.
    pub group: Cow<'a, str>,
    /// Counts from 1 without gaps.
    pub revision: u64,
    pub status: Status,
    /// Why it completed. It never changes afterwards.
    pub reason: Option<Ending>,
    /// The label of `started`.
    pub label: Option<Cow<'a, str>>,
    /// How many terminals complete the group.
    pub expected: Option<u64>,
    /// Members that have a request and nothing else.
    #[serde(default)]
    pub requested: u64,
    /// Members that have a frame and no terminal.
    pub running: u64,
    /// Members whose standing terminal is a success.
    pub succeeded: u64,
    /// Members whose standing terminal is a failure.
    pub failed: u64,
    /// Standing terminals that are verified.
    pub verified: u64,
    /// Terminals and group events that were rejected.
    pub rejected: u64,
    /// Terminals whose status differed from their member's standing one.
    pub conflicts: u64,
    /// The member that this input concerned, as it now stands.
    pub member: Option<Standing<'a>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Status {
    Open,
    Completed,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Ending {
    Cancelled,
    Quorum,
    All,
    Deadline,
    Expired,
}

/// A member as it stands.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub(crate) struct Standing<'a> {
    /// Its `correlationid`.
    pub id: Cow<'a, str>,
    pub status: MemberStatus,
    pub trust: Trust,
    /// The key that signed the event that stands.
    pub kid: Option<Cow<'a, str>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub(crate) enum MemberStatus {
    Running,
    Succeeded,
    Failed,
    Requested,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Trust {
    Verified,
    Unverified,
}

impl Ending {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Cancelled => "cancelled",
            Self::Quorum => "quorum",
            Self::All => "all",
            Self::Deadline => "deadline",
            Self::Expired => "expired",
        }
    }
}

impl MemberStatus {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Running => "running",
            Self::Succeeded => "succeeded",
            Self::Failed => "failed",
            Self::Requested => "requested",
        }
    }

    pub fn is_terminal(self) -> bool {
        matches!(self, Self::Succeeded | Self::Failed)
    }
}

impl Trust {
    pub(super) fn of(verdict: &Verdict) -> Self {
        if verdict.is_verified() { Self::Verified } else { Self::Unverified }
    }
}

impl<'a> Standing<'a> {
    pub(super) fn new(id: &'a str, member: &'a Member) -> Self {
        let Member { status, verdict, .. } = member;
        Self { id: id.into(), status: *status, trust: Trust::of(verdict), kid: verdict.kid().map(Cow::from) }
    }
}

impl<'a> Ledger<'a> {
    pub(super) fn new(group: &'a str, state: &'a State, member: Option<Standing<'a>>) -> Self {
        let head = &state.head;
        Self {
            group: group.into(),
            revision: head.revision,
            status: if head.ending.is_some() { Status::Completed } else { Status::Open },
            reason: head.ending,
            label: state.terms().and_then(|terms| terms.label.as_deref()).map(Cow::from),
            expected: state.expected(),
            requested: head.added.requested,
            running: head.running,
            succeeded: head.terminals.succeeded,
            failed: head.terminals.failed,
            verified: head.verified,
            rejected: head.rejected,
            conflicts: head.conflicts,
            member,
        }
    }
}
