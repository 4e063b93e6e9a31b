//! The rules by which a group changes.

use super::fact::{Rejection, Terms};
use super::ledger::{COMPLETED, Ending, LEDGER_PORT, Ledger, MemberStatus, Standing, UPDATED, WAKE, WAKES_PORT};
use super::state::{self, AddedToMember, HEAD, MEMBER_PREFIX, Member, Outcomes, Place, START, StandIn, Start, State};
use super::{Groups, wake};
use crate::agents::roles;
use tidemark::{Context, Reason, Result, Time, Unfit};

const DEADLINE_TIMER: &str = "deadline";
const RETENTION_TIMER: &str = "retention";

/// One group, for the length of one step.
pub(super) struct Group<'s, 'c> {
    options: &'s Groups,
    ctx: &'s mut Context<'c>,
    state: State,
    /// The field of the member that the step concerns, if it concerns one.
    member_field: String,
    member: Option<Member>,
    before: Before,
}

/// How the step found the group.
struct Before {
    completed: bool,
    ended_well: bool,
    stub: bool,
    /// It had another lane than it has now.
    other_lane: bool,
}

/// Whether a change starts the group's retention afresh.
#[derive(Clone, Copy, PartialEq)]
enum Retention {
    Extended,
    Kept,
}

impl<'s, 'c> Group<'s, 'c> {
    pub fn load(options: &'s Groups, member: Option<&str>, ctx: &'s mut Context<'c>) -> Result<Self> {
        let member_field = member.map(state::member_field).unwrap_or_default();
        ctx.need([HEAD, START].into_iter().chain(member.map(|_| &*member_field)))?;
        let state = State::load(ctx)?;
        let member = if member.is_some() { ctx.get(&member_field)? } else { None };
        let (completed, ended_well, stub) = (state.head.ending.is_some(), state.ended_well(), state.is_stub());
        let before = Before { completed, ended_well, stub, other_lane: false };
        Ok(Self { options, ctx, state, member_field, member, before })
    }

    pub fn request(&mut self) -> Result<()> {
        let verified = self.ctx.verdict().is_verified();
        match &mut self.member {
            Some(member) if !verified || member.added.was_requested || member.status.is_terminal() => return Ok(()),
            Some(member) if member.status == MemberStatus::Running => {
                member.added.was_requested = true;
                return self.ctx.put(&self.member_field, member);
            }
            Some(_) => {}
            None => {
                if !self.has_room(self.state.head.added.requested, "requested members") {
                    return Ok(());
                }
            }
        }
        self.stand(MemberStatus::Requested)?;
        self.publish(Retention::Kept)
    }

    pub fn frame(&mut self) -> Result<()> {
        let is_known = self.member.as_ref().is_some_and(|member| member.status != MemberStatus::Requested);
        if is_known || !self.has_room(self.state.head.running, "running members") {
            return Ok(());
        }
        self.stand(MemberStatus::Running)?;
        self.publish(Retention::Kept)
    }

    pub fn unjudged(&mut self, why: &str) -> Result<()> {
        self.ctx.dead_letter(Unfit::new(Reason::Expression, format!("the terminal counts as failed: {why}")));
        self.terminal(true)
    }

    pub fn terminal(&mut self, failed: bool) -> Result<()> {
        let status = if failed { MemberStatus::Failed } else { MemberStatus::Succeeded };
        let verified = self.ctx.verdict().is_verified();
        let standing = self.member.as_ref().filter(|member| member.status.is_terminal());
        let wins = standing.is_none_or(|standing| verified && !standing.verdict.is_verified());
        let conflicts = standing.is_some_and(|standing| standing.status != status);
        // Each sort of member has the limit to itself, so that nothing unverified can crowd out a verified terminal.
        let head = &self.state.head;
        let (used, sort) = match verified {
            true => (head.verified, "verified terminals"),
            false => (head.terminals.total() - head.verified, "unverified terminals"),
        };
        if wins && self.has_room(used, sort) {
            self.stand(status)?;
        } else if wins || !conflicts {
            return Ok(());
        }
        if conflicts {
            self.state.head.conflicts += 1;
            let outcome = if wins { "replaces an unverified terminal" } else { "loses to the standing terminal" };
            let member = &self.member_field[MEMBER_PREFIX.len()..];
            self.ctx.note("conflict", format!("member {member:?}: {} {outcome}", status.as_str()));
        }
        self.publish(Retention::Extended)
    }

    pub fn start(&mut self, terms: Terms) -> Result<()> {
        let verdict = self.ctx.verdict();
        if self.state.start.is_some() && (self.state.start_is_verified() || !verdict.is_verified()) {
            return Ok(());
        }
        let (old_lane, old_deadline) = (self.state.lane(self.options).to_owned(), self.state.deadline());
        let start = Start { terms, verdict: verdict.clone(), trace: self.ctx.trace().cloned() };
        self.ctx.put(START, &start)?;
        self.state.start = Some(start);
        self.before.other_lane = self.state.lane(self.options) != old_lane;
        // An unverified `completed` has no say beside a verified `started`, in whichever order they come.
        self.state.head.stand_in.take_if(|stand_in| verdict.is_verified() && !stand_in.verified);
        if self.state.deadline() != old_deadline {
            self.recount_late()?;
            match self.state.deadline().filter(|_| !self.before.completed) {
                Some(deadline) => self.ctx.set_timer(DEADLINE_TIMER, deadline),
                None => self.ctx.cancel_timer(DEADLINE_TIMER),
            }
        }
        // A timer's ending rested on the `started` that has just been replaced.
        let fell_due = self.state.deadline().is_some() && self.state.deadline() <= old_deadline;
        self.state.head.tainted |= match self.state.head.ending {
            Some(Ending::Deadline) => !fell_due || self.state.earned().is_some(),
            ending => ending == Some(Ending::Expired),
        };
        self.publish(Retention::Extended)
    }

    pub fn cancel(&mut self) -> Result<()> {
        if self.before.completed || self.is_outranked() {
            return Ok(());
        }
        self.state.head.tainted = !self.ctx.verdict().is_verified();
        self.end(Ending::Cancelled)
    }

    pub fn all_in(&mut self, members: u64) -> Result<()> {
        let verified = self.ctx.verdict().is_verified();
        if self.is_outranked() || self.state.head.stand_in.is_some_and(|standing| standing.verified || !verified) {
            return Ok(());
        }
        let expected = self.state.expected();
        self.state.head.stand_in = Some(StandIn { members, verified });
        if self.state.expected() != expected {
            self.publish(Retention::Extended)
        } else if self.state.start_is_verified() && self.state.terms().is_some_and(|terms| terms.expected.is_some()) {
            Ok(())
        } else {
            // Nothing that the ledger shows has changed, but a verified `started` may yet leave `expected` unset.
            self.ctx.put(HEAD, &self.state.head)
        }
    }

    pub fn reject(&mut self, rejection: &Rejection) -> Result<()> {
        self.ctx.put(&state::rejection_field(self.state.head.rejected), &(rejection, self.ctx.time()))?;
        self.state.head.rejected += 1;
        self.publish(Retention::Kept)
    }

    pub fn forget(&mut self) -> Result<()> {
        let verdict = self.ctx.verdict();
        if !self.options.operators.admit(verdict) {
            let why = format!("forgetting a group needs a verified operator key, and {}", roles::signer(verdict));
            self.ctx.dead_letter(Unfit::new(Reason::WrongRole, why));
        } else if let Some(latest) = self.state.head.added.latest_verified.filter(|latest| *latest > self.ctx.time()) {
            // Anyone can send a copy of the event, also when a new group has the id.
            let why = format!("the group has a verified event of {latest}, which is later than this forget");
            self.ctx.dead_letter(Unfit::new(Reason::Late, why));
        } else if self.ctx.get::<Time>(state::FORGOTTEN)?.is_some_and(|last| last >= self.ctx.time()) {
            self.ctx.note("duplicate", "this forget has been carried out, or a later one has");
        } else if self.state.head.revision > 0 {
            self.ctx.clear()?;
            self.ctx.put(state::FORGOTTEN, &self.ctx.time())?;
            self.ctx.cancel_timer(DEADLINE_TIMER);
            self.ctx.set_timer(RETENTION_TIMER, self.ctx.now() + self.options.retention);
            self.ctx.warn("forgotten", format!("the group was forgotten, and {}", roles::signer(verdict)));
        }
        Ok(())
    }

    pub fn on_timer(&mut self, name: &str) -> Result<()> {
        if let Some(trace) = self.state.start.as_ref().and_then(|start| start.trace.clone()) {
            self.ctx.continue_trace(trace);
        }
        let open = self.state.start.is_some() && !self.before.completed;
        if name == DEADLINE_TIMER {
            return if open { self.end(Ending::Deadline) } else { Ok(()) };
        }
        // Changes do not move the timer, which would double their writes. It finds out here whether it is early.
        if self.state.expires(self.options) <= self.ctx.time() {
            if !open {
                return self.ctx.clear();
            }
            // Completing is a change too, so the group can still be looked up by whoever its wake reaches.
            self.end(Ending::Expired)?;
        }
        self.ctx.set_timer(RETENTION_TIMER, self.state.expires(self.options));
        Ok(())
    }

    /// True for an unverified `completed` of a group whose `started` is verified.
    fn is_outranked(&mut self) -> bool {
        let outranked = self.state.start_is_verified() && !self.ctx.verdict().is_verified();
        if outranked {
            self.ctx.note("outranked", "an unverified completed event was ignored, as started is verified");
        }
        outranked
    }

    fn has_room(&mut self, used: u64, sort: &str) -> bool {
        let max = self.options.max_members;
        if used >= max {
            self.ctx.dead_letter(Unfit::new(Reason::Limit, format!("the group has {max} {sort}, its max_members")));
        }
        used < max
    }

    /// Makes the step's event the one that stands for its member.
    fn stand(&mut self, status: MemberStatus) -> Result<()> {
        let (verdict, origin) = (self.ctx.verdict().clone(), self.ctx.origin().filter(|_| status.is_terminal()));
        let added = AddedToMember {
            was_requested: self.member.as_ref().is_some_and(|old| old.added.was_requested)
                || (status == MemberStatus::Requested && verdict.is_verified()),
            answer: origin.map(|at| Place { topic: at.topic.into(), partition: at.partition, offset: at.offset }),
        };
        let member = Member { status, verdict, time: self.ctx.time(), added };
        if let Some(old) = self.member.take() {
            self.count(&old, |count| *count = count.saturating_sub(1));
        }
        self.count(&member, |count| *count += 1);
        if status.is_terminal() {
            self.state.head.latest_terminal = self.state.head.latest_terminal.max(member.time);
        }
        self.ctx.put(&self.member_field, &member)?;
        self.member = Some(member);
        Ok(())
    }

    /// Applies `change` to each count that a member is part of.
    fn count(&mut self, member: &Member, change: impl Fn(&mut u64)) {
        let late = self.state.is_late(member.time);
        let head = &mut self.state.head;
        match member.status {
            MemberStatus::Requested => return change(&mut head.added.requested),
            MemberStatus::Running => return change(&mut head.running),
            MemberStatus::Succeeded | MemberStatus::Failed => change(head.terminals.of(member.status)),
        }
        if late {
            change(head.late.of(member.status));
        }
        if member.verdict.is_verified() {
            change(&mut head.verified);
        }
    }

    /// Sorts the terminals that came before the deadline was known. It runs at most twice for a group.
    fn recount_late(&mut self) -> Result<()> {
        let mut late = Outcomes::default();
        if self.state.is_late(self.state.head.latest_terminal) {
            for (_, member) in self.ctx.scan::<Member>(MEMBER_PREFIX)? {
                if member.status.is_terminal() && self.state.is_late(member.time) {
                    *late.of(member.status) += 1;
                }
            }
        }
        self.state.head.late = late;
        Ok(())
    }

    fn end(&mut self, ending: Ending) -> Result<()> {
        self.state.head.ending = Some(ending);
        self.publish(Retention::Extended)
    }

    /// Completes the group if it has earned that, stores it as its next revision, and writes its events.
    fn publish(&mut self, retention: Retention) -> Result<()> {
        if self.state.head.ending.is_none() {
            self.state.head.ending = self.state.earned();
            self.state.head.tainted = self.state.head.ending == Some(Ending::All) && self.state.expected_is_hearsay();
        }
        self.retain(retention);
        self.state.head.revision += 1;
        let latest_verified = &mut self.state.head.added.latest_verified;
        *latest_verified = self.ctx.verdict().is_verified().then(|| self.ctx.time()).max(*latest_verified);
        let Self { options, ctx, state, member_field, member, before } = self;
        ctx.put(HEAD, &state.head)?;

        let (group, revision) = (ctx.key(), state.head.revision);
        let completes = state.head.ending.is_some() && !before.completed;
        let member = member.as_ref().map(|member| Standing::new(&member_field[MEMBER_PREFIX.len()..], member));
        let (ty, verified) = (if completes { COMPLETED } else { UPDATED }, state.is_verified());
        ctx.emit_derived(LEDGER_PORT, ty, revision, &Ledger::new(group, state, member), verified)?;
        if completes && state.deadline().is_some() {
            ctx.cancel_timer(DEADLINE_TIMER);
        }
        if let Some(ending) = state.head.ending
            && (completes || before.other_lane || before.ended_well != state.ended_well())
        {
            let wake = wake::of(state.lane(options), ending, state, ctx)?;
            ctx.emit_derived(WAKES_PORT, WAKE, revision, &wake, verified)?;
        }
        Ok(())
    }

    fn retain(&mut self, retention: Retention) {
        // What made a stub may be forged, and in a replay so may its time. A real group's retention owes it nothing.
        if self.state.head.revision == 0 || (self.before.stub && retention == Retention::Extended) {
            self.state.head.changed = self.ctx.now();
            self.ctx.set_timer(RETENTION_TIMER, self.state.expires(self.options));
        } else if retention == Retention::Extended {
            self.state.head.changed = self.state.head.changed.max(self.ctx.now());
        }
    }
}
