//! Writes digests, which is the only way that an entry comes to be disclosed.

use serde::{Deserialize, Serialize};

use super::events::{self, Class, Digest, Offer, Revision, Seq};
use super::lane::{HELD, Lane, READY, Stored, entry_field};
use super::splice::{self, Json};
use super::urgent::{Index, URGENT};
use super::{DIGESTS, ack_command, limits};
use tidemark::Result;

/// What the lane's latest digest was.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct Latest {
    pub revision: Revision,
    /// The option `page` at the time.
    page: usize,
    /// How many it listed in `entries` and in `held`.
    pub entries: usize,
    pub held: usize,
}

/// What else the latest digest said, and what it was written with.
#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Figures {
    observed: Seq,
    ready: u64,
    held: u64,
    /// How many it listed in `ahead`, and that option.
    ahead: usize,
    most_ahead: usize,
    signers: u32,
}

/// One of a digest's lists.
struct List {
    seqs: Vec<Seq>,
    /// Those that no digest has listed here before.
    fresh: Vec<Seq>,
    json: Json,
}

struct Lists {
    entries: List,
    held: List,
    ahead: List,
}

impl Lane<'_, '_> {
    /// True if the entry just added is beyond the page, and no digest is worth writing for it. One is written each
    /// time `more` doubles, so the latest is never far out, and a backlog costs a logarithm of digests.
    pub fn only_more_changed(&self, class: Class) -> bool {
        let latest = self.head.latest.filter(|latest| latest.page == self.rules.options.page);
        let is_ahead = class == Class::Actionable && self.written_figures().ahead < self.rules.options.ahead;
        latest.is_some_and(|latest| !(self.head.ready - latest.entries as u64).is_power_of_two()) && !is_ahead
    }

    /// True if today's options, keys or generation would make another digest of the same entries.
    pub fn is_outdated(&self) -> bool {
        let (Some(latest), written) = (self.head.latest, self.written_figures()) else { return false };
        let has_more = self.head.ready > latest.entries as u64;
        let is_restored = latest.revision < Revision::before_first(self.ctx.generation());
        ((latest.page != self.rules.options.page || is_restored) && self.pending() > 0)
            || (written.most_ahead != self.most_ahead() && has_more)
            || (written.signers != self.rules.signers && self.rules.signers != 0)
    }

    /// The option `ahead`, once the lane knows which entries are actionable.
    fn most_ahead(&self) -> usize {
        if self.head.delivery.urgent == Index::Whole { self.rules.options.ahead } else { 0 }
    }

    fn figures(&self) -> Figures {
        Figures { observed: self.head.observed, ready: self.head.ready, held: self.head.held, ..Figures::default() }
    }

    /// Today's stand in for those of a digest that the first release wrote.
    fn written_figures(&self) -> Figures {
        self.head.delivery.figures.unwrap_or_else(|| self.figures())
    }

    /// Writes the next digest, and saves the head.
    pub fn publish(&mut self) -> Result<()> {
        let (page, most_ahead) = (self.rules.options.page, self.most_ahead());
        let (floor, last) =
            (Revision::before_first(self.ctx.generation()), self.head.latest.map(|latest| latest.revision));
        self.head.restored_at = last.filter(|last| *last < floor).or(self.head.restored_at);
        let last = last.unwrap_or_default().max(floor);
        let (revision, lists) = (Revision(last.0 + 1), self.lists(page, page, most_ahead)?);

        for seq in lists.entries.fresh.iter().chain(&lists.held.fresh) {
            let Stored { status, pair, row, since, .. } = self.entry(*seq)?;
            let shown = Stored { status, pair, since, shown: Some(revision), row: row.into_owned().into() };
            self.ctx.put(&entry_field(*seq), &shown)?;
        }
        self.flag_held()?;
        let figures =
            Figures { ahead: lists.ahead.seqs.len(), most_ahead, signers: self.rules.signers, ..self.figures() };
        self.head.latest =
            Some(Latest { revision, page, entries: lists.entries.seqs.len(), held: lists.held.seqs.len() });
        (self.head.delivery.figures, self.head.delivery.is_owed) = (Some(figures), false);

        let digest = self.digest(revision, lists, figures);
        self.ctx.emit_json(DIGESTS, events::DIGEST, revision.0, digest, false);
        self.save()
    }

    /// The latest digest's lists, with the figures that it had or else with today's. Only wakes can have come since it was
    /// written, and those go to the ends of the lists, so this discloses nothing.
    pub fn latest_digest(&self, is_as_written: bool) -> Result<Option<Vec<u8>>> {
        let (Some(latest), written) = (self.head.latest, self.written_figures()) else { return Ok(None) };
        let figures =
            if is_as_written { written } else { Figures { most_ahead: written.most_ahead, ..self.figures() } };
        Ok(Some(self.digest(latest.revision, self.lists(latest.entries, latest.held, written.ahead)?, figures)))
    }

    /// The lowest entries, the lowest held entries and the lowest actionable ones after the first, up to these counts.
    fn lists(&self, entries: usize, held: usize, ahead: usize) -> Result<Lists> {
        let mark = self.head.mark.seq();
        // Both are tried before either error is passed up, so that their fields are fetched together.
        let entries = READY.lowest(self.ctx, mark, entries.min(self.head.ready as usize));
        let held = HELD.lowest(self.ctx, mark, held.min(self.head.held as usize));
        let entries = entries.and_then(|seqs| self.list(seqs, limits::ENTRIES_BYTES));
        let held = held.and_then(|seqs| self.list(seqs, limits::HELD_BYTES));
        let (entries, held) = (entries?, held?);
        let ahead = ahead.min(self.head.ready as usize - entries.seqs.len());
        let ahead = URGENT.lowest(self.ctx, entries.seqs.last().copied().unwrap_or(mark), ahead)?;
        let ahead = self.list(ahead, limits::ENTRIES_BYTES + limits::AHEAD_BYTES - entries.json.0.len())?;
        Ok(Lists { entries, held, ahead })
    }

    fn list(&self, mut seqs: Vec<Seq>, max_bytes: usize) -> Result<List> {
        let mut json = String::with_capacity(2 + 192 * seqs.len());
        json.push('[');
        let (mut fresh, mut listed) = (Vec::new(), 0);
        // All are read before any error is passed up, so that those not in the cache are fetched together.
        let entries: Vec<_> = seqs.iter().map(|seq| self.entry(*seq)).collect();
        if let Some(last) = seqs.last().filter(|_| entries.iter().any(Result::is_err)) {
            // Acks move the page on, so the same fetch brings the next.
            let next = last.0 + 1..=self.head.observed.0.min(last.0 + seqs.len() as u64);
            self.ctx.need(next.map(|seq| entry_field(Seq(seq))))?;
        }
        for (seq, entry) in seqs.iter().zip(entries) {
            let entry = entry?;
            if json.len() + entry.row.len() > max_bytes {
                break;
            }
            json.push_str(if listed == 0 { "" } else { "," });
            json.push_str(&entry.row);
            fresh.extend(entry.shown.is_none().then_some(*seq));
            listed += 1;
        }
        json.push(']');
        seqs.truncate(listed);
        Ok(List { seqs, fresh, json: Json(json) })
    }

    /// As JSON.
    fn digest(&self, revision: Revision, Lists { entries, held, ahead }: Lists, figures: Figures) -> Vec<u8> {
        let (lane, mark) = (self.ctx.key(), self.head.mark.seq());
        let unbroken = entries.seqs.iter().zip(mark.0 + 1..).take_while(|(seq, next)| seq.0 == *next).count();
        let upto = Seq(mark.0 + unbroken as u64);
        let command = (upto > mark).then(|| ack_command(lane, upto, revision, self.rules.name.as_deref()));
        let size = entries.json.0.len() + held.json.0.len() + ahead.json.0.len() + 320;
        let digest = Digest {
            lane: lane.into(),
            revision,
            observed_seq: figures.observed,
            consumed_seq: mark,
            more: figures.ready - entries.seqs.len() as u64,
            ahead: (figures.most_ahead > 0).then_some(ahead.json),
            entries: entries.json,
            held: held.json,
            held_total: figures.held,
            ack: Offer { upto, command },
        };
        splice::to_vec(&digest, size)
    }
}
