//! The `groups` processor: a ledger for each group of agents, in which a forged result never beats a verified one.

mod fact;
mod group;
mod ledger;
mod state;
#[cfg(test)]
mod tests;
mod view;

use serde::Deserialize;

use self::fact::{Fact, MAX_ID};
use self::group::Group;
pub(crate) use self::ledger::{COMPLETED, Ledger, MemberStatus, Trust, UPDATED};
pub(crate) use self::view::{DEFAULT_PAGE, View};
use tidemark::{Context, Event, Keyed, Period, Processor, Query, Reason, Result, Setup, Unfit, Verdict};

/// The options of a `groups` processor.
#[derive(Debug, Deserialize, schemars::JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Options {
    /// The lane that is woken for a group whose `started` has no `userkey`. Default: `default`.
    lane: Option<String>,
    /// How long a group is kept after its last change. Default: 30d.
    retention: Option<Period>,
    /// The same for a group with no `started` and no counted terminal. Default: 1d, or `retention` if that is less.
    unstarted_retention: Option<Period>,
    /// The most members of a group that may be running, that may have an unverified terminal, and that may have
    /// a verified one. Default: 1000000.
    max_members: Option<u64>,
}

/// The processor.
#[derive(Debug)]
pub(crate) struct Groups {
    lane: String,
    retention: Period,
    unstarted_retention: Period,
    max_members: u64,
}

impl Processor for Groups {
    type Options = Options;
    type Fact = Fact;

    const PORTS: &'static [&'static str] = &[ledger::LEDGER_PORT, ledger::WAKES_PORT];

    fn new(options: Options, _: &Setup) -> Result<Self, String> {
        let retention = options.retention.unwrap_or(Period::days(30));
        let groups = Self {
            lane: options.lane.unwrap_or_else(|| "default".into()),
            retention,
            unstarted_retention: options.unstarted_retention.unwrap_or(retention.min(Period::days(1))),
            max_members: options.max_members.unwrap_or(1_000_000),
        };
        if groups.lane.trim().is_empty() || groups.lane.len() > MAX_ID {
            return Err(format!("lane must be a name of 1 to {MAX_ID} bytes"));
        }
        if groups.max_members == 0 {
            return Err("max_members must be at least 1".into());
        }
        Ok(groups)
    }

    fn select(&self, event: &Event, _: &Verdict) -> Result<Option<Keyed<Fact>>, Unfit> {
        fact::of(event)
    }

    fn rejected(&self, event: &Event, reason: Reason) -> Option<Keyed<Fact>> {
        fact::of_rejected(event, reason)
    }

    fn process(&self, fact: Fact, ctx: &mut Context) -> Result<()> {
        let mut group = Group::load(self, fact.member(), ctx)?;
        match fact {
            Fact::Frame { .. } => group.frame(),
            Fact::Terminal { failed, .. } => group.terminal(failed),
            Fact::Started(terms) => group.start(terms),
            Fact::Cancelled => group.cancel(),
            Fact::AllIn { members } => group.all_in(members),
            Fact::Rejected(rejection) => group.reject(&rejection),
        }
    }

    fn on_timer(&self, name: &str, ctx: &mut Context) -> Result<()> {
        Group::load(self, None, ctx)?.on_timer(name)
    }

    fn view(&self, query: &Query, ctx: &mut Context) -> Result<Option<serde_json::Value>> {
        view::of(self, query, ctx)
    }
}
