//! Fills an empty lane from the parts of an import.
//!
//! The first part reserves every seq, so wakes that come between parts take later ones. Until its part comes, a
//! reserved seq is not there yet, and stops any ack.

use serde::{Deserialize, Serialize};

use super::events::{AlarmKind, Seq, Trust};
use super::hashes;
use super::input::Part;
use super::lane::{HELD, Lane, READY};
use tidemark::Result;

/// How far an import has come.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Progress {
    pub import: String,
    /// The parts applied, and how many there are.
    pub part: u64,
    pub parts: u64,
    /// The last consumed row, the watermark that was imported, the last entry and the last reserved seq.
    recorded: Seq,
    start: Seq,
    filled: Seq,
    end: Seq,
}

impl Lane<'_, '_> {
    pub fn import(&mut self, part: &Part) -> Result<()> {
        if !self.authorize("an import", &[])? {
            return Ok(());
        }
        let (first, progress) = match self.place(part) {
            Ok(place) => place,
            Err(detail) => {
                // Anyone can send a copy of a part ahead of its turn, by another partition.
                self.turned_away = self.is_early(part);
                return self.refuse(Vec::new(), detail);
            }
        };
        if part.part == 1 && !self.found(part.consumed_seq, part.observed_seq) {
            let detail = format!("an import needs an empty lane, and this one is at seq {}", self.head.observed);
            return self.refuse(Vec::new(), detail);
        }

        let arrivals: Vec<_> = part.entries.iter().map(|draft| draft.read()).collect();
        let pairs = part.consumed.iter().map(|row| hashes::pair(&row.kind, &row.id));
        let pairs = pairs.chain(arrivals.iter().map(|arrival| arrival.pair())).map(hashes::field);
        self.ctx.need(
            pairs.chain((first.0..=progress.filled.0).flat_map(|seq| READY.path(Seq(seq)).chain(HELD.path(Seq(seq))))),
        )?;
        hashes::backfill(self.ctx, &part.consumed, self.rules.options.hash_retention)?;
        let mut held = Vec::new();
        for (seq, arrival) in (first.0..).map(Seq).zip(&arrivals) {
            // The operator vouches for the files, not for whoever wrote each wake.
            if let Some(hold) = self.add(seq, arrival, Trust::Unverified)? {
                self.ctx
                    .note("held", format!("imported seq {seq} is held ({}): {}", hold.reason.as_str(), hold.detail));
                held.push(seq);
            }
        }
        if !held.is_empty() {
            self.alarm(AlarmKind::Held, held, "these imported entries failed the gate".into())?;
        }
        self.head.import = Some(progress);
        self.publish()
    }

    /// True if a part before this one has not come.
    fn is_early(&self, part: &Part) -> bool {
        let own = self.head.import.as_ref().filter(|progress| progress.import == part.import);
        part.part - 1 > own.map_or(0, |progress| progress.part)
    }

    /// The seq of the part's first entry and the progress after it, or why it does not fit.
    fn place(&self, part: &Part) -> Result<(Seq, Progress), String> {
        let before = match self.head.import.as_ref().filter(|before| before.part < before.parts) {
            Some(before) if before.import == part.import && before.part + 1 == part.part => before.clone(),
            Some(before) => return Err(format!("the lane waits for part {} of an unfinished import", before.part + 1)),
            None if part.part > 1 => return Err(format!("part {} belongs to no import under way", part.part)),
            None => Progress {
                import: part.import.clone(),
                part: 0,
                parts: part.parts,
                recorded: Seq(0),
                start: part.consumed_seq,
                filled: part.consumed_seq,
                end: part.observed_seq,
            },
        };
        let limit = self.rules.options.max_pending;
        if part.part == 1 && before.end.0 - before.filled.0 > limit {
            return Err(format!("the import has more pending entries than the lane's limit of {limit}"));
        }
        let filled = Seq(before.filled.0 + part.entries.len() as u64);
        if filled > before.end || (part.part == before.parts && filled < before.end) {
            return Err(format!("the import's entries do not end at its observed_seq, {}", before.end));
        }
        if part.consumed.iter().any(|row| row.seq <= before.recorded || row.seq > before.start) {
            return Err("the part's consumed rows do not follow those before".into());
        }
        let recorded = part.consumed.last().map_or(before.recorded, |row| row.seq);
        Ok((before.filled.next(), Progress { part: part.part, recorded, filled, ..before }))
    }
}
