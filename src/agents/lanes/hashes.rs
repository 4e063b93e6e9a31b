//! For each `kind` and `id`: how many of its entries are pending, which is the latest, and the hash that was last consumed.

use serde::{Deserialize, Serialize};

use super::events::{Consumed, Seq};
use super::seen::{Fingerprint, sweep_time};
use super::seqs::SeqSet;
use crate::agents::added;
use tidemark::{Context, Error, Period, Result, Time};

pub(super) const TIMER: &str = "hashes";

/// The seqs that have a [`Kept`] row. Seqs are consumed in order, so the lowest is the next to expire.
const KEPT: SeqSet = SeqSet("kept");
/// The rows that one timer step takes.
const STEP: usize = 1000;

#[derive(Default, Serialize, Deserialize)]
struct Pair {
    pending: u64,
    last: Option<(Seq, String)>,
    /// The highest that is pending, where that is known.
    #[serde(deserialize_with = "added::or_default")]
    latest: Option<Seq>,
}

/// A consumed hash that still suppresses wakes.
#[derive(Serialize, Deserialize)]
pub(super) struct Kept {
    pub row: Consumed,
    pub since: Time,
}

pub(super) fn pair(kind: &str, id: &str) -> Fingerprint {
    Fingerprint::of(&[kind, id])
}

pub(super) fn field(pair: Fingerprint) -> String {
    pair.field("p:")
}

fn kept_field(seq: Seq) -> String {
    format!("c:{seq}")
}

fn update<T>(ctx: &mut Context, pair: Fingerprint, change: impl FnOnce(&mut Pair) -> T) -> Result<T> {
    let field = field(pair);
    let mut pair: Pair = ctx.get(&field)?.unwrap_or_default();
    let outcome = change(&mut pair);
    if pair.pending == 0 && pair.last.is_none() {
        ctx.delete(&field)
    } else {
        ctx.put(&field, &pair)?
    }
    Ok(outcome)
}

/// True if a wake with this hash says nothing that the consumer has not had.
pub(super) fn suppresses(ctx: &Context, pair: Fingerprint, hash: &str) -> Result<bool> {
    let pair: Pair = ctx.get(&field(pair))?.unwrap_or_default();
    Ok(pair.pending == 0 && pair.last.is_some_and(|(_, last)| last == hash))
}

pub(super) fn latest_pending(ctx: &Context, pair: Fingerprint) -> Result<Option<Seq>> {
    Ok(ctx.get::<Pair>(&field(pair))?.and_then(|pair| pair.latest))
}

/// Counts an entry of this pair as pending. `is_last` says that the lane has no higher seq.
pub(super) fn enter(ctx: &mut Context, pair: Fingerprint, seq: Seq, is_last: bool) -> Result<()> {
    update(ctx, pair, |pair| {
        pair.latest = if is_last || pair.pending == 0 { Some(seq) } else { pair.latest.map(|known| known.max(seq)) };
        pair.pending += 1;
    })
}

/// Counts an entry of this pair as no longer pending.
pub(super) fn leave(ctx: &mut Context, pair: Fingerprint, seq: Seq) -> Result<()> {
    update(ctx, pair, |pair| {
        pair.latest.take_if(|latest| *latest == seq);
        pair.pending = pair.pending.saturating_sub(1);
    })
}

/// Records deliveries. One without a hash, or with an empty one, leaves its pair with none.
pub(super) fn record(ctx: &mut Context, rows: &[Consumed], retention: Period) -> Result<()> {
    let (mut added, mut replaced) = (Vec::new(), Vec::new());
    for row in rows {
        let last = row.hash.clone().filter(|hash| !hash.is_empty()).map(|hash| (row.seq, hash));
        let keeps = last.is_some();
        let before = update(ctx, pair(&row.kind, &row.id), |pair| std::mem::replace(&mut pair.last, last))?;
        if let Some((seq, _)) = before {
            ctx.delete(&kept_field(seq));
            replaced.push(seq);
        }
        if keeps {
            ctx.put(&kept_field(row.seq), &Kept { row: row.clone(), since: ctx.now() })?;
            added.push(row.seq);
        }
    }
    if !added.is_empty() && KEPT.lowest(ctx, Seq(0), 1)?.is_empty() {
        ctx.set_timer(TIMER, sweep_time(ctx.now(), retention));
    }
    KEPT.insert(ctx, &added)?;
    replaced.sort_unstable();
    KEPT.remove(ctx, &replaced)
}

/// Records deliveries made elsewhere, but none in place of a later one.
pub(super) fn backfill(ctx: &mut Context, rows: &[Consumed], retention: Period) -> Result<()> {
    let mut news = Vec::with_capacity(rows.len());
    for row in rows {
        let known: Pair = ctx.get(&field(pair(&row.kind, &row.id)))?.unwrap_or_default();
        if known.last.is_none_or(|(seq, _)| seq < row.seq) {
            news.push(row.clone());
        }
    }
    record(ctx, &news, retention)
}

/// The first `count` hashes that were consumed above `after`.
pub(super) fn page(ctx: &Context, after: Seq, count: usize) -> Result<Vec<Kept>> {
    let seqs = KEPT.lowest(ctx, after, count)?;
    ctx.need(seqs.iter().copied().map(kept_field))?;
    let lost = |seq| Error::new(format!("lane {:?} has lost the consumed hash of seq {seq}", ctx.key()));
    seqs.into_iter().map(|seq| ctx.get(&kept_field(seq))?.ok_or_else(|| lost(seq))).collect()
}

pub(super) fn expire(ctx: &mut Context, retention: Period) -> Result<()> {
    let now = ctx.now();
    match remove_while(ctx, |kept| kept.since + retention <= now)? {
        Rest::Kept(since) => ctx.set_timer(TIMER, sweep_time(since, retention)),
        Rest::Unread => ctx.set_timer(TIMER, now),
        Rest::Nothing => {}
    }
    Ok(())
}

/// What follows the hashes that were removed.
#[derive(PartialEq)]
pub(super) enum Rest {
    Nothing,
    /// One that stays, and was consumed then.
    Kept(Time),
    /// Perhaps more than one step takes.
    Unread,
}

/// Removes the first hashes that are to go, as many as one step takes.
pub(super) fn remove_while(ctx: &mut Context, is_to_go: impl Fn(&Kept) -> bool) -> Result<Rest> {
    let rows = page(ctx, Seq(0), STEP)?;
    let (old, young) = rows.split_at(rows.iter().take_while(|kept| is_to_go(kept)).count());
    let pairs: Vec<_> = old.iter().map(|kept| pair(&kept.row.kind, &kept.row.id)).collect();
    ctx.need(pairs.iter().copied().map(field))?;
    for (kept, pair) in old.iter().zip(pairs) {
        update(ctx, pair, |pair| pair.last = None)?;
        ctx.delete(&kept_field(kept.row.seq));
    }
    KEPT.remove(ctx, &old.iter().map(|kept| kept.row.seq).collect::<Vec<_>>())?;
    Ok(match young.first() {
        Some(next) => Rest::Kept(next.since),
        None if old.len() == STEP => Rest::Unread,
        None => Rest::Nothing,
    })
}
