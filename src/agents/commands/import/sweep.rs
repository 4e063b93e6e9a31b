//! Works out which of a file-based lane's records are true, and what the lane must hold.

use std::collections::BTreeMap;

use serde::Serialize;
use sha2::{Digest, Sha256};

use super::rows::Row;
use crate::agents::lanes::events::{Consumed, Import, Seq, WakeFields};
use crate::agents::lanes::limits;

/// More seqs than this in no file mean a wrong `--consumed-seq` or a wrong file, not lost entries.
const MAX_MISSING: u64 = 10_000;
/// A part is closed once its rows take this much.
const PART_BYTES: usize = 256 * 1024;

/// The rows of the three files.
pub(super) struct Files {
    pub consumed: Vec<Row>,
    pub dead_letter: Vec<Row>,
    pub pending: Vec<Row>,
}

#[derive(Debug, PartialEq, Serialize)]
#[serde(tag = "disposition", rename_all = "lowercase")]
pub(super) enum Disposition {
    Requeued { new_seq: Seq },
    Superseded,
}

/// An entry that was dead-lettered at or below the watermark, and so never delivered.
#[derive(Debug, Serialize)]
pub(super) struct Swept {
    pub seq: Seq,
    #[serde(flatten)]
    pub disposition: Disposition,
}

#[derive(Debug, Serialize)]
pub(super) struct Sweep {
    pub consumed_seq: Seq,
    pub observed_seq: Seq,
    pub swept: Vec<Swept>,
    /// Seqs above the watermark that no file has. Each becomes a held entry, so that passing it takes force.
    pub missing: Vec<Seq>,
    /// Consumed rows above the watermark. They count as pending.
    pub unconsumed: Vec<Seq>,
    /// Pending rows at or below the watermark that were not dead-lettered. They are left out.
    pub passed: Vec<Seq>,
    /// The last true row of each `kind` and `id`.
    #[serde(skip)]
    pub consumed: Vec<Consumed>,
    /// The entries after `consumed_seq`.
    #[serde(skip)]
    pub entries: Vec<WakeFields>,
}

/// One row for each seq. Where several tell of one entry, a later one's fields win.
fn by_seq<'a>(rows: impl IntoIterator<Item = &'a Row>) -> Result<BTreeMap<Seq, Row>, String> {
    let mut merged: BTreeMap<Seq, Row> = BTreeMap::new();
    for row in rows {
        let mut row = row.clone();
        if let Some(Row { place, kind, id, hash, rest, seq }) = merged.remove(&row.seq) {
            if (&kind, &id) != (&row.kind, &row.id) {
                return Err(format!("{}: seq {seq} has another kind or id at {place}", row.place));
            }
            row.hash = row.hash.or(hash);
            row.rest.summary = row.rest.summary.or(rest.summary);
            row.rest.class = row.rest.class.or(rest.class);
            row.rest.locator = row.rest.locator.or(rest.locator);
        }
        merged.insert(row.seq, row);
    }
    Ok(merged)
}

fn wake(row: &Row) -> WakeFields {
    WakeFields {
        kind: Some(row.kind.as_str().into()),
        id: Some(row.id.as_str().into()),
        hash: row.hash.as_deref().map(Into::into),
        summary: row.rest.summary.clone().or_else(|| Some("Imported without a summary".into())),
        ..row.rest.clone()
    }
}

fn placeholder(seq: Seq) -> WakeFields {
    WakeFields {
        kind: Some("missing".into()),
        id: Some(seq.to_string().into()),
        summary: Some("None of the imported files has this seq".into()),
        ..WakeFields::default()
    }
}

impl Sweep {
    pub fn of(consumed_seq: Seq, files: &Files) -> Result<Self, String> {
        let dead = by_seq(&files.dead_letter)?;
        let claimed = by_seq(files.consumed.iter().filter(|row| !dead.contains_key(&row.seq)))?;
        let (delivered, unconsumed): (Vec<_>, Vec<_>) = claimed.values().partition(|row| row.seq <= consumed_seq);
        let last: BTreeMap<_, _> = delivered.into_iter().map(|row| ((&row.kind, &row.id), row)).collect();
        let known = by_seq(unconsumed.iter().copied().chain(&files.dead_letter).chain(&files.pending))?;

        let highest = known.keys().copied().fold(consumed_seq, Seq::max);
        let lacking = highest.0 - consumed_seq.0 - known.range(consumed_seq.next()..).count() as u64;
        if lacking > MAX_MISSING {
            return Err(format!(
                "{lacking} of the seqs from {} to {highest} are in no file; check --consumed-seq",
                consumed_seq.next()
            ));
        }
        let above = || (consumed_seq.0 + 1..=highest.0).map(Seq);
        let mut entries: Vec<_> = above().map(|seq| known.get(&seq).map_or_else(|| placeholder(seq), wake)).collect();

        let (mut swept, mut passed) = (Vec::new(), Vec::new());
        for (&seq, row) in known.range(..=consumed_seq) {
            if !dead.contains_key(&seq) {
                passed.push(seq);
            } else if last.get(&(&row.kind, &row.id)).is_some_and(|later| later.seq > seq) {
                swept.push(Swept { seq, disposition: Disposition::Superseded });
            } else {
                entries.push(wake(row));
                let new_seq = Seq(consumed_seq.0 + entries.len() as u64);
                swept.push(Swept { seq, disposition: Disposition::Requeued { new_seq } });
            }
        }
        let kept =
            |row: &Row| Consumed { seq: row.seq, kind: row.kind.clone(), id: row.id.clone(), hash: row.hash.clone() };
        let mut consumed: Vec<_> = last.into_values().map(kept).collect();
        consumed.sort_unstable_by_key(|row| row.seq);
        Ok(Self {
            consumed_seq,
            observed_seq: Seq(consumed_seq.0 + entries.len() as u64),
            swept,
            missing: above().filter(|seq| !known.contains_key(seq)).collect(),
            unconsumed: unconsumed.iter().map(|row| row.seq).collect(),
            passed,
            consumed,
            entries,
        })
    }

    /// The events to send. The same files give the same parts under the same id, so an import can be taken up again.
    pub fn parts(&self, lane: &str) -> Vec<Import> {
        let (consumed_seq, observed_seq) = (self.consumed_seq, self.observed_seq);
        let content = serde_json::to_vec(&(consumed_seq, &self.consumed, &self.entries)).unwrap_or_default();
        let import = hex::encode(&Sha256::digest(content)[..16]);
        let (mut consumed, mut entries) = (&self.consumed[..], &self.entries[..]);
        let mut parts = Vec::new();
        while parts.is_empty() || !consumed.is_empty() || !entries.is_empty() {
            let mut room = (limits::IMPORT_ROWS, PART_BYTES);
            parts.push(Import {
                lane: lane.into(),
                import: import.clone(),
                part: parts.len() as u64 + 1,
                parts: 0,
                consumed_seq,
                observed_seq,
                consumed: take(&mut consumed, &mut room),
                entries: take(&mut entries, &mut room),
            });
        }
        let count = parts.len() as u64;
        parts.into_iter().map(|part| Import { parts: count, ..part }).collect()
    }
}

/// Takes rows from the front while there is room for more rows and more bytes.
fn take<T: Clone + Serialize>(rows: &mut &[T], (count, bytes): &mut (usize, usize)) -> Vec<T> {
    let mut taken = Vec::new();
    while *count > 0
        && *bytes > 0
        && let Some(row) = rows.split_off_first()
    {
        *count -= 1;
        *bytes = bytes.saturating_sub(serde_json::to_vec(row).map_or(0, |json| json.len()));
        taken.push(row.clone());
    }
    taken
}
