//! Writes digests, which is the only way that an entry comes to be disclosed.

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::events::{self, Digest, Offer, Revision, Seq};
use super::lane::{HELD, Lane, READY, Stored, entry_field};
use super::{DIGESTS, ack_command, limits};
use tidemark::{Flag, Result};

/// Each reset starts revisions at the next multiple of this, so a citation from before it has seen nothing.
const GENERATION: u64 = 1_000_000_000_000;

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

/// A digest whose lists are JSON already.
type Spliced = Digest<Box<RawValue>, Box<RawValue>>;

/// One of a digest's two lists.
pub(super) struct List {
    seqs: Vec<Seq>,
    /// Those that no digest has listed here before.
    fresh: Vec<Seq>,
    json: Box<RawValue>,
}

impl Lane<'_, '_> {
    /// True if the entry just added is beyond the page, and no digest is worth writing for it. One is written each
    /// time `more` doubles, so the latest is never far out, and a backlog costs a logarithm of digests.
    pub fn only_more_changed(&self) -> bool {
        let latest = self.head.latest.filter(|latest| latest.page == self.rules.options.page);
        latest.is_some_and(|latest| !(self.head.ready - latest.entries as u64).is_power_of_two())
    }

    /// Writes the next digest, and saves the head.
    pub fn publish(&mut self) -> Result<()> {
        let page = self.rules.options.page;
        let first = u64::from(self.ctx.generation()).saturating_mul(GENERATION);
        let revision = Revision(self.head.latest.map_or(first, |latest| latest.revision.0) + 1);
        let (entries, held) = self.lists(page, page)?;

        for seq in entries.fresh.iter().chain(&held.fresh) {
            let Stored { status, pair, row, .. } = self.entry(*seq)?;
            let shown = Stored { status, pair, shown: Some(revision), row: row.into_owned().into() };
            self.ctx.put(&entry_field(*seq), &shown)?;
        }
        if let Some(oldest) = held.seqs.first() {
            let flag = Flag { count: self.head.held, since: self.held_wake(*oldest)?.since };
            self.ctx.set_flag(Some(flag));
        } else if self.head.latest.is_some_and(|latest| latest.held > 0) {
            self.ctx.set_flag(None);
        }
        self.head.latest = Some(Latest { revision, page, entries: entries.seqs.len(), held: held.seqs.len() });

        let digest = self.digest(revision, entries, held);
        self.ctx.emit(DIGESTS, events::DIGEST, revision.0, &digest)?;
        self.save()
    }

    /// The lowest entries and the lowest held entries, up to these counts.
    pub fn lists(&self, entries: usize, held: usize) -> Result<(List, List)> {
        let mark = self.head.mark.seq();
        // Both are tried before either error is passed up, so that their fields are fetched together.
        let entries = READY.lowest(self.ctx, mark, entries.min(self.head.ready as usize));
        let held = HELD.lowest(self.ctx, mark, held.min(self.head.held as usize));
        let entries = entries.and_then(|seqs| self.list(seqs, limits::ENTRIES_BYTES));
        let held = held.and_then(|seqs| self.list(seqs, limits::HELD_BYTES));
        Ok((entries?, held?))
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
        let json = RawValue::from_string(json).map_err(|why| self.broken(self.head.mark.seq().next(), why))?;
        Ok(List { seqs, fresh, json })
    }

    pub fn digest(&self, revision: Revision, entries: List, held: List) -> Spliced {
        let (lane, mark) = (self.ctx.key(), self.head.mark.seq());
        let unbroken = entries.seqs.iter().zip(mark.0 + 1..).take_while(|(seq, next)| seq.0 == *next).count();
        let upto = Seq(mark.0 + unbroken as u64);
        let command = (upto > mark).then(|| ack_command(lane, upto, revision, self.rules.name.as_deref()));
        Digest {
            lane: lane.into(),
            revision,
            observed_seq: self.head.observed,
            consumed_seq: mark,
            more: self.head.ready - entries.seqs.len() as u64,
            entries: entries.json,
            held: held.json,
            held_total: self.head.held,
            ack: Offer { upto, command },
        }
    }
}
