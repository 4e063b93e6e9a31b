//! The watermark and the clamp. [`Mark`]'s seq is private to this file, and only [`Lane::advance`] moves it.

use serde::{Deserialize, Serialize};

use super::events::{self, AlarmKind, Block, Consumed, Revision, Seq, Stop, Watermark};
use super::input::Ack;
use super::lane::{HELD, Lane, READY, Status, Stored, entry_field, wake_field};
use super::urgent::{Index, URGENT};
use super::{WATERMARKS, hashes, limits};
use crate::agents::roles;
use tidemark::Result;

/// A lane's watermark: every seq up to it is consumed or skipped.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Mark(Seq);

impl Mark {
    pub fn seq(&self) -> Seq {
        self.0
    }
}

/// What an ack's sender can have seen.
#[derive(Clone, Copy)]
enum Sight {
    Nothing,
    /// Some digest; the ack does not say which.
    Uncited,
    Upto(Revision),
    /// It is no ack. An operator forgets the lane, and nothing counts as delivered.
    Forgetting,
}

impl Sight {
    fn covers(self, entry: &Stored) -> bool {
        entry.shown.is_some_and(|shown| match self {
            Self::Nothing | Self::Forgetting => false,
            // An old ack may have been meant for the digest that held this entry.
            Self::Uncited => entry.status != Status::Released,
            Self::Upto(cited) => shown <= cited,
        })
    }
}

/// What one move of the watermark did.
#[derive(Default)]
struct Passage {
    consumed: Vec<Consumed>,
    skipped: Vec<Seq>,
    blocked_by: Option<Block>,
}

impl Lane<'_, '_> {
    /// Gives a lane that has never had an entry the seqs that it had elsewhere. False for any other lane.
    pub fn found(&mut self, consumed: Seq, observed: Seq) -> bool {
        let empty = self.head.observed == Seq(0);
        if empty {
            (self.head.mark, self.head.observed) = (Mark(consumed), observed);
        }
        empty
    }

    pub fn ack(&mut self, ack: &Ack) -> Result<()> {
        let before = self.head.mark.seq();
        let Passage { consumed, skipped, blocked_by } = if self.rules.may_ack(self.ctx.key(), self.ctx.verdict()) {
            let force = ack.force.is_some() && self.authorize("force", &[])?;
            self.advance(ack.upto, self.sight(ack.cited), force)?
        } else {
            self.refuse(
                Vec::new(),
                format!("only an owner or an operator may ack this lane, and {}", roles::signer(self.ctx.verdict())),
            )?;
            Passage { blocked_by: Some(Block { seq: before.next(), reason: Stop::Refused }), ..Passage::default() }
        };

        if let (Some(reason), Some(first)) = (&ack.force, skipped.first()) {
            let key = self.ctx.verdict().kid().map_or("no key".to_owned(), |kid| format!("key {kid}"));
            let which = match skipped.len() {
                1 => format!("seq {first}"),
                count => format!("{count} seqs from {first}"),
            };
            let detail = format!("{which} skipped by force, with {key}: {reason}");
            self.ctx.warn("forced", &detail);
            self.alarm(AlarmKind::Forced, skipped.clone(), detail)?;
        }
        if let Some(Block { seq, reason }) = blocked_by {
            self.ctx
                .note("clamped", format!("an ack up to {} stopped before seq {seq}: {}", ack.upto, reason.as_str()));
        }
        let id = self.request.clone().unwrap_or_default();
        self.write_watermark(id, ack.upto, Passage { consumed, skipped, blocked_by }, false)?;
        if self.head.mark.seq() > before { self.publish() } else { Ok(()) }
    }

    /// Skips the next entries up to a seq, whatever their sort, and gives their seqs.
    pub fn skip_all(&mut self, upto: Seq, id: Option<&str>) -> Result<Vec<Seq>> {
        let passage =
            self.advance(upto.min(Seq(self.head.mark.seq().0 + limits::ACK_SPAN)), Sight::Forgetting, true)?;
        let skipped = passage.skipped.clone();
        self.write_watermark(id.unwrap_or_default().into(), upto, passage, true).map(|()| skipped)
    }

    fn write_watermark(&mut self, ack: String, requested: Seq, passage: Passage, forgotten: bool) -> Result<()> {
        let Passage { consumed, skipped, blocked_by } = passage;
        let watermark = Watermark {
            lane: self.ctx.key().into(),
            ack,
            requested,
            consumed_seq: self.head.mark.seq(),
            clamped: blocked_by.is_some(),
            blocked_by,
            consumed,
            skipped,
            forgotten,
        };
        self.ctx.emit(WATERMARKS, events::WATERMARK, self.serial, &watermark)
    }

    fn sight(&self, cited: Option<Revision>) -> Sight {
        // A digest of any other generation, or from after a backup, gave the same seqs to other entries.
        let lasts = [self.head.latest.map(|latest| latest.revision), self.head.restored_at];
        let is_own = |cited: Revision| {
            lasts.into_iter().flatten().any(|last| cited <= last && cited.generation() == last.generation())
        };
        match cited {
            Some(cited) if is_own(cited) => Sight::Upto(cited),
            None if !self.rules.options.require_citation => Sight::Uncited,
            _ => Sight::Nothing,
        }
    }

    /// Moves the watermark toward `upto`, one seq at a time, and takes the entries that it passes out of the lane.
    fn advance(&mut self, upto: Seq, sight: Sight, force: bool) -> Result<Passage> {
        let start = self.head.mark.seq();
        // An ack seldom gets beyond what the latest digest lists, however high it aims.
        let listed = self.head.latest.map_or(0, |latest| latest.entries + latest.held) as u64;
        let (mut fetched, is_forgetting) = (start.0, matches!(sight, Sight::Forgetting));
        let (mut passage, mut pairs, mut ready, mut held) = (Passage::default(), Vec::new(), Vec::new(), Vec::new());
        while self.head.mark.0 < upto {
            let seq = self.head.mark.0.next();
            if seq.0 > fetched {
                fetched = upto.0.min(seq.0 + listed.max(seq.0 - start.0)).min(start.0 + limits::ACK_SPAN + 1);
                self.ctx.need((seq.0..=fetched).map(|seq| entry_field(Seq(seq))))?;
            }
            let entry = self.ctx.get::<Stored>(&entry_field(seq))?;
            let stop = match &entry {
                _ if is_forgetting => None,
                Some(entry) if entry.status == Status::Held && !(force && sight.covers(entry)) => Some(Stop::Held),
                Some(entry) if !sight.covers(entry) => Some(Stop::Undisclosed),
                None => Some(Stop::Undisclosed),
                Some(_) => (seq.0 - start.0 > limits::ACK_SPAN).then_some(Stop::Limit),
            };
            if let Some(reason) = stop {
                passage.blocked_by = Some(Block { seq, reason });
                break;
            }
            match entry.as_ref().filter(|entry| entry.status != Status::Held && !is_forgetting) {
                Some(entry) => {
                    passage.consumed.push(serde_json::from_str(&entry.row).map_err(|why| self.broken(seq, why))?)
                }
                None => passage.skipped.push(seq),
            }
            if let Some(Stored { status, pair, .. }) = entry {
                if status == Status::Held {
                    held.push(seq)
                } else {
                    ready.push(seq)
                }
                pairs.push((pair, seq));
                self.ctx.delete(&entry_field(seq));
            }
            self.head.mark.0 = seq;
        }

        if let Err(missing) = self.ctx.need(pairs.iter().map(|(pair, _)| hashes::field(*pair))) {
            // The same fetch brings what the next acks will want.
            let next = (self.head.mark.0.0 + 1..=start.0 + listed).map(|seq| self.entry(Seq(seq)));
            self.ctx.need(next.flatten().map(|entry| hashes::field(entry.pair)))?;
            return Err(missing);
        }
        pairs.into_iter().try_for_each(|(pair, seq)| hashes::leave(self.ctx, pair, seq))?;
        hashes::record(self.ctx, &passage.consumed, self.rules.options.hash_retention)?;
        READY.remove(self.ctx, &ready)?;
        HELD.remove(self.ctx, &held)?;
        if self.head.delivery.urgent != Index::Absent {
            URGENT.remove(self.ctx, &ready)?;
        }
        held.iter().for_each(|seq| self.ctx.delete(&wake_field(*seq)));
        self.head.ready -= ready.len() as u64;
        self.head.held -= held.len() as u64;
        Ok(passage)
    }
}
