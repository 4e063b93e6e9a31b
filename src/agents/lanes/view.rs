//! A lane for the HTTP API and the command line: its digest, its held wakes and its consumed hashes.

use serde_json::{Value, json};

use super::command::advice;
use super::events::{Held, Revision, Seq};
use super::hashes::{self, Kept};
use super::lane::{HELD, Head, Lane, entry_field, wake_field};
use crate::agents::values::truth;
use tidemark::{Error, Query, Result};

const DEFAULT_ROWS: u64 = 100;
const MAX_ROWS: u64 = 1000;
const WRITTEN_AFTER: &str = "written_after";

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

/// The query for only the latest digest, as it was written, if it is later than this revision.
pub(crate) fn written_after(revision: Revision) -> Query {
    [(WRITTEN_AFTER.to_owned(), revision.to_string())].into()
}

/// What a look-up asks for.
pub(super) enum Wanted {
    WrittenAfter(Revision),
    /// The lane, with these held wakes and consumed hashes.
    Whole {
        limit: usize,
        held_after: Seq,
        consumed_after: Seq,
    },
}

impl Wanted {
    pub fn of(query: &Query) -> Result<Self> {
        if let Some(revision) = number(query, WRITTEN_AFTER)? {
            return Ok(Self::WrittenAfter(Revision(revision)));
        }
        let after = |name| number(query, name).map(|seq| Seq(seq.unwrap_or(0)));
        let limit = number(query, "limit")?.unwrap_or(DEFAULT_ROWS).min(MAX_ROWS) as usize;
        Ok(Self::Whole { limit, held_after: after("held_after")?, consumed_after: after("consumed_after")? })
    }
}

/// Whether a listed lane must have pending entries or none, and likewise held ones.
pub(super) struct Filter([Option<bool>; 2]);

impl Filter {
    pub fn of(filter: &Query) -> Result<Self> {
        Ok(Self([truth(filter, "pending")?, truth(filter, "held")?]))
    }
}

impl Lane<'_, '_> {
    pub fn list_item(&self, Filter(wanted): &Filter) -> Option<Value> {
        let Head { latest, observed, mark, held, delivery, .. } = &self.head;
        let fits =
            wanted.iter().zip([self.pending(), *held]).all(|(wanted, count)| wanted.is_none_or(|it| it == (count > 0)));
        let latest = latest.filter(|_| fits && !delivery.is_forgotten)?;
        Some(json!({
            "lane": self.ctx.key(), "pending": self.pending(), "held_total": held, "pending_since": self.pending_since(),
            "revision": latest.revision, "consumed_seq": mark.seq(), "observed_seq": observed,
        }))
    }

    fn pending_since(&self) -> Option<String> {
        self.head.delivery.oldest.map(|(_, since)| since.to_string())
    }

    pub fn view(&self, wanted: Wanted) -> Result<Option<Value>> {
        let Some(latest) = self.head.latest else { return Ok(None) };
        match wanted {
            Wanted::WrittenAfter(seen) if latest.revision <= seen => Ok(None),
            Wanted::WrittenAfter(_) => self.digest_json(true).map(Some),
            Wanted::Whole { .. } if self.head.delivery.is_forgotten => Ok(None),
            Wanted::Whole { limit, held_after, consumed_after } => {
                self.whole(limit, held_after, consumed_after).map(Some)
            }
        }
    }

    fn digest_json(&self, is_as_written: bool) -> Result<Value> {
        let digest = self.latest_digest(is_as_written)?;
        serde_json::from_slice(digest.as_deref().unwrap_or(b"null"))
            .map_err(|why| self.broken(self.head.mark.seq().next(), why))
    }

    fn whole(&self, limit: usize, held_after: Seq, consumed_after: Seq) -> Result<Value> {
        let digest = self.digest_json(false);
        let held = HELD.lowest(self.ctx, held_after, limit + 1);
        let consumed = hashes::page(self.ctx, consumed_after, limit + 1);
        let (mut held, mut consumed, mut view) = (held?, consumed?, digest?);
        let held_next = next_page(&mut held, limit, |seq| *seq);
        let consumed_next = next_page(&mut consumed, limit, |kept| kept.row.seq);
        self.ctx.need(held.iter().flat_map(|seq| [entry_field(*seq), wake_field(*seq)]))?;

        view["pending_since"] = json!(self.pending_since());
        view["held_wakes"] = held.into_iter().map(|seq| self.held_row(seq)).collect::<Result<_>>()?;
        view["held_next"] = json!(held_next);
        view["consumed"] = consumed.iter().map(consumed_row).collect();
        view["consumed_next"] = json!(consumed_next);
        let import = self.head.import.as_ref();
        view["import"] = json!(import.map(|at| json!({"id": at.import, "part": at.part, "parts": at.parts})));
        Ok(view)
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
            "advice": advice(self.ctx.key(), seq, self.head.mark.seq(), reason, self.rules.name.as_deref()),
            "since": held.since.to_string(), "trust": held.trust, "wake": held.draft.to_value(),
        }))
    }
}

fn consumed_row(Kept { row, since }: &Kept) -> Value {
    json!({"seq": row.seq, "kind": row.kind, "id": row.id, "hash": row.hash, "since": since.to_string()})
}
