//! A lane for the HTTP API and the command line: its digest, its held wakes and its consumed hashes.

use serde_json::{Value, json};

use super::events::{Held, Seq};
use super::hashes::{self, Kept};
use super::lane::{HELD, Lane, entry_field, wake_field};
use tidemark::{Error, Query, Result};

const DEFAULT_ROWS: u64 = 100;
const MAX_ROWS: u64 = 1000;

fn number(query: &Query, name: &str) -> Result<Option<u64>> {
    let parse = |text: &String| text.parse().map_err(|_| Error::new(format!("{name} must be a whole number")));
    query.get(name).map(parse).transpose()
}

/// Cuts a page that was read one row too long, and gives the seq to go on after if there was such a row.
fn next_page<T>(rows: &mut Vec<T>, limit: usize, seq: impl Fn(&T) -> Seq) -> Option<Seq> {
    let more = rows.len() > limit;
    rows.truncate(limit);
    rows.last().filter(|_| more).map(seq)
}

/// Which held wakes and consumed hashes a look-up asks for.
pub(super) struct Window {
    limit: usize,
    held_after: Seq,
    consumed_after: Seq,
}

impl Window {
    pub fn of(query: &Query) -> Result<Self> {
        let after = |name| number(query, name).map(|seq| Seq(seq.unwrap_or(0)));
        let limit = number(query, "limit")?.unwrap_or(DEFAULT_ROWS).min(MAX_ROWS) as usize;
        Ok(Self { limit, held_after: after("held_after")?, consumed_after: after("consumed_after")? })
    }
}

impl Lane<'_, '_> {
    /// The latest digest's lists, so that looking discloses nothing, with today's `observed_seq` and `more`.
    pub fn view(&self, Window { limit, held_after, consumed_after }: Window) -> Result<Option<Value>> {
        let Some(latest) = self.head.latest else { return Ok(None) };
        let lists = self.lists(latest.entries, latest.held);
        let held = HELD.lowest(self.ctx, held_after, limit + 1);
        let consumed = hashes::page(self.ctx, consumed_after, limit + 1);
        let (mut held, mut consumed, lists) = (held?, consumed?, lists?);
        let held_next = next_page(&mut held, limit, |seq| *seq);
        let consumed_next = next_page(&mut consumed, limit, |kept| kept.row.seq);
        self.ctx.need(held.iter().flat_map(|seq| [entry_field(*seq), wake_field(*seq)]))?;

        let digest = self.digest(latest.revision, lists.0, lists.1);
        let mut view = serde_json::to_value(digest).map_err(|why| self.broken(self.head.mark.seq().next(), why))?;
        view["held_wakes"] = held.into_iter().map(|seq| self.held_row(seq)).collect::<Result<_>>()?;
        view["held_next"] = json!(held_next);
        view["consumed"] = consumed.iter().map(consumed_row).collect();
        view["consumed_next"] = json!(consumed_next);
        let import = self.head.import.as_ref();
        view["import"] = json!(import.map(|at| json!({"id": at.import, "part": at.part, "parts": at.parts})));
        Ok(Some(view))
    }

    fn held_row(&self, seq: Seq) -> Result<Value> {
        let Held { kind, id, reason, .. } =
            serde_json::from_str(&self.entry(seq)?.row).map_err(|why| self.broken(seq, why))?;
        let held = self.held_wake(seq)?;
        // The lane's own gate, not this reader's, whose topology file may be another.
        let detail = held.draft.read().meet(self.head.gate).err().map(|hold| hold.detail);
        let detail = detail.unwrap_or_else(|| "it is about to meet a changed gate".into());
        Ok(json!({
            "seq": seq, "kind": kind, "id": id, "reason": reason, "detail": detail,
            "since": held.since.to_string(), "trust": held.trust, "wake": held.draft.to_value(),
        }))
    }
}

fn consumed_row(Kept { row, since }: &Kept) -> Value {
    json!({"seq": row.seq, "kind": row.kind, "id": row.id, "hash": row.hash, "since": since.to_string()})
}
