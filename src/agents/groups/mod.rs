//! The `groups` processor: a ledger for each group of agents, in which a forged result never beats a verified one.

mod fact;
mod group;
mod ledger;
mod state;
#[cfg(test)]
mod tests;
mod view;
mod wake;

use serde::Deserialize;

use self::fact::{Fact, MAX_ID};
use self::group::Group;
pub(crate) use self::ledger::{COMPLETED, Ledger, MemberStatus, Trust, UPDATED};
pub(crate) use self::state::HEAD;
pub(crate) use self::view::{DEFAULT_PAGE, Row, View};
use super::roles::Operators;
use tidemark::{
    Context, Event, Expression, Incoming, Keyed, Period, Processor, Query, Reason, Result, Setup, Template, Unfit,
};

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
    /// The most members of a group that may be requested, that may be running, that may have an unverified terminal,
    /// and that may have a verified one. Default: 1000000.
    max_members: Option<u64>,
    /// An expression that holds for a failed terminal. Default: its phase is error, or its stats.is_error is true.
    failed_when: Option<Template>,
}

/// The processor.
#[derive(Debug)]
pub(crate) struct Groups {
    lane: String,
    retention: Period,
    unstarted_retention: Period,
    max_members: u64,
    failed_when: Option<Expression>,
    operators: Operators,
}

impl Processor for Groups {
    type Options = Options;
    type Fact = Fact;

    const PORTS: &'static [&'static str] = &[ledger::LEDGER_PORT, ledger::WAKES_PORT];

    fn new(options: Options, setup: &Setup) -> Result<Self, String> {
        let retention = options.retention.unwrap_or(Period::days(30));
        let groups = Self {
            lane: options.lane.unwrap_or_else(|| "default".into()),
            retention,
            unstarted_retention: options.unstarted_retention.unwrap_or(retention.min(Period::days(1))),
            max_members: options.max_members.unwrap_or(1_000_000),
            failed_when: options
                .failed_when
                .map(|rule| Expression::required(&rule, "failed_when", setup))
                .transpose()?,
            operators: Operators::of(setup),
        };
        if setup.has_keys() && groups.failed_when.as_ref().is_some_and(Expression::reads_unsigned) {
            return Err(
                "failed_when: signatures do not cover what this reads, so anyone could turn a verified result".into()
            );
        }
        if groups.lane.trim().is_empty() || groups.lane.len() > MAX_ID {
            return Err(format!("lane must be a name of 1 to {MAX_ID} bytes"));
        }
        if groups.max_members == 0 {
            return Err("max_members must be at least 1".into());
        }
        Ok(groups)
    }

    fn select_record(&self, incoming: &Incoming) -> Result<Vec<Keyed<Fact>>, Unfit> {
        Ok(fact::of(incoming, self.failed_when.as_ref())?.into_iter().collect())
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
            Fact::Request { .. } => group.request(),
            Fact::Forget => group.forget(),
            Fact::Unjudged { why, .. } => group.unjudged(&why),
        }
    }

    fn on_timer(&self, name: &str, ctx: &mut Context) -> Result<()> {
        Group::load(self, None, ctx)?.on_timer(name)
    }

    fn list_item(&self, filter: &Query, ctx: &mut Context) -> Result<Option<serde_json::Value>> {
        view::list_item(self, filter, ctx)
    }

    fn view(&self, query: &Query, ctx: &mut Context) -> Result<Option<serde_json::Value>> {
        view::of(self, query, ctx)
    }
}
