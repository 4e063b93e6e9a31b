//! The rules by which a group changes.

use super::Groups;
use super::fact::{Rejection, Terms};
use super::ledger::{self, COMPLETED, Ending, LEDGER_PORT, Ledger, MemberStatus, Standing, UPDATED, WAKE, WAKES_PORT};
use super::state::{self, HEAD, MEMBER_PREFIX, Member, Outcomes, START, StandIn, Start, State};
use tidemark::{Context, Reason, Result, Unfit};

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

    pub fn frame(&mut self) -> Result<()> {
        if self.member.is_some() || !self.has_room(self.state.head.running, "running members") {
            return Ok(());
        }
        self.stand(MemberStatus::Running)?;
        self.publish(Retention::Kept)
    }

    pub fn terminal(&mut self, failed: bool) -> Result<()> {
        let status = if failed { MemberStatus::Failed } else { MemberStatus::Succeeded };
        let verified = self.ctx.verdict().is_verified();
        let standing = self.member.as_ref().filter(|member| member.status != MemberStatus::Running);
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
        let start = Start { terms, verdict: verdict.clone() };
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

    pub fn on_timer(&mut self, name: &str) -> Result<()> {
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
        let member = Member { status, verdict: self.ctx.verdict().clone(), time: self.ctx.time() };
        if let Some(old) = self.member.take() {
            self.count(&old, |count| *count -= 1);
        }
        self.count(&member, |count| *count += 1);
        if status != MemberStatus::Running {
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
        if member.status == MemberStatus::Running {
            return change(&mut head.running);
        }
        change(head.terminals.of(member.status));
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
                if member.status != MemberStatus::Running && self.state.is_late(member.time) {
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
            let wake = ledger::wake(group, state.lane(options), ending, state);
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
