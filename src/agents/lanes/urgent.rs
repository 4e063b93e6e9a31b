//! Which of a lane's entries are actionable, for the option `ahead`, and the reminders of `remind_after`.

use serde::{Deserialize, Serialize};

use super::events::{AlarmKind, Class, Seq};
use super::lane::{HELD, Lane, READY, entry_field};
use super::seqs::SeqSet;
use tidemark::text::count;
use tidemark::{Result, Time};

pub(super) const INDEXING: &str = "index";
pub(super) const REMINDER: &str = "remind";

/// The pending entries that are actionable and not held.
pub(super) const URGENT: SeqSet = SeqSet("urgent");

/// The entries that one step of indexing reads.
const STEP: usize = 1000;

/// The most seqs of each sort that a reminder names.
const NAMED: usize = 100;

/// How much of [`URGENT`] a lane has. Once it has begun it, it keeps it up, whatever the options become.
#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub(super) enum Index {
    #[default]
    Absent,
    /// It may lack entries above this one that were there before it was begun.
    Through(Seq),
    Whole,
}

impl Lane<'_, '_> {
    pub fn begin_index(&mut self) {
        if self.head.delivery.urgent != Index::Absent || !self.rules.options.needs_urgent() {
            return;
        }
        self.head.delivery.urgent = if self.head.ready == 0 { Index::Whole } else { Index::Through(Seq(0)) };
        if self.head.ready > 0 {
            self.ctx.set_event_timer(INDEXING, self.ctx.now());
        }
    }

    pub fn index_some(&mut self) -> Result<()> {
        let Index::Through(done) = self.head.delivery.urgent else { return Ok(()) };
        let seqs = READY.lowest(self.ctx, done.max(self.head.mark.seq()), STEP)?;
        self.ctx.need(seqs.iter().copied().map(entry_field))?;
        let mut urgent = Vec::new();
        for seq in &seqs {
            urgent.extend(self.ready_entry(*seq)?.filter(|entry| entry.class == Class::Actionable).map(|_| *seq));
        }
        URGENT.insert(self.ctx, &urgent)?;
        self.head.delivery.urgent = seqs.get(STEP - 1).map_or(Index::Whole, |last| Index::Through(*last));
        if self.head.delivery.urgent != Index::Whole {
            self.ctx.set_event_timer(INDEXING, self.ctx.time());
        }
        self.set_reminder()?;
        if self.is_outdated() { self.publish() } else { self.save() }
    }

    /// When an entry that came at this time is to be reminded of.
    fn due(&self, since: Time) -> Option<Time> {
        let period = self.rules.options.remind_after?;
        Some(self.head.delivery.reminded.map_or(since, |last| last.max(since)) + period)
    }

    /// Sees to it that the timer fires no later than such an entry is due. Acks do not move it, so it may fire early.
    pub fn remind_of(&mut self, since: Time) {
        if let Some(due) = self.due(since).filter(|due| self.head.delivery.remind_at.is_none_or(|at| *due < at)) {
            self.head.delivery.remind_at = Some(due);
            self.ctx.set_timer(REMINDER, due);
        }
    }

    pub fn set_reminder(&mut self) -> Result<()> {
        if let Some(since) = self.waiting(1)?.into_iter().map(|(_, since)| since).min() {
            self.remind_of(since);
        }
        Ok(())
    }

    /// The first actionable entries and the first held ones, each with when it came.
    fn waiting(&self, most: usize) -> Result<Vec<(Seq, Time)>> {
        if self.rules.options.remind_after.is_none() {
            return Ok(Vec::new());
        }
        let [urgent, held] = [URGENT, HELD].map(|set| set.lowest(self.ctx, self.head.mark.seq(), most));
        let mut seqs = [urgent?, held?].concat();
        seqs.sort_unstable();
        self.ctx.need(seqs.iter().copied().map(entry_field))?;
        seqs.into_iter().map(|seq| Ok((seq, self.since(seq)?))).collect()
    }

    pub fn remind(&mut self) -> Result<()> {
        let (now, mut waiting) = (self.ctx.now(), self.waiting(NAMED)?);
        let is_due = waiting.iter().any(|(_, since)| self.due(*since).is_some_and(|due| due <= now));
        self.head.delivery.remind_at = None;
        let Some(period) = self.rules.options.remind_after.filter(|_| is_due) else {
            return self.set_reminder().and_then(|()| self.save());
        };
        waiting.retain(|(_, since)| *since + period <= now);
        let (first, since) = waiting[0];
        let pending = count(self.pending(), "pending seq");
        let detail = format!("seq {first} has waited since {since}, which is over {period}; the lane has {pending}");
        self.ctx.note("overdue", &detail);
        self.alarm(AlarmKind::Overdue, waiting.into_iter().map(|(seq, _)| seq).collect(), detail)?;
        self.head.delivery.reminded = Some(now);
        self.remind_of(since);
        self.publish()
    }
}
