//! The events that a lane has had, each a field, and a queue of them in chunks by which they expire.

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use tidemark::{Context, Period, Result, Time};

pub(super) const TIMER: &str = "seen";
pub(super) const QUEUE: &str = "seen";

const CHUNK: usize = 16;
/// The chunks that one timer step takes.
const STEP: u64 = 64;

/// A short name for a list of strings. It is a cryptographic hash, so nobody can make one name stand for another's.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Fingerprint([u8; 16]);

impl Fingerprint {
    pub fn of<P: AsRef<[u8]>>(parts: &[P]) -> Self {
        let mut hasher = Sha256::new();
        for part in parts {
            hasher.update((part.as_ref().len() as u32).to_le_bytes());
            hasher.update(part);
        }
        let hash = hasher.finalize();
        Self(std::array::from_fn(|at| hash[at]))
    }

    pub fn field(self, prefix: &str) -> String {
        let mut field = String::with_capacity(prefix.len() + 22);
        field.push_str(prefix);
        URL_SAFE_NO_PAD.encode_string(self.0, &mut field);
        field
    }

    pub fn serial(self) -> u64 {
        u128::from_le_bytes(self.0) as u64
    }
}

/// Adds the input and the verdict, key included, so that nobody uses up the id of another's event by being early.
pub(super) fn fingerprint(event: Fingerprint, ctx: &Context) -> Fingerprint {
    let verdict = ctx.verdict();
    let kid = verdict.kid().unwrap_or_default();
    Fingerprint::of::<&[u8]>(&[&event.0, ctx.input().as_bytes(), &[verdict.is_verified().into()], kid.as_bytes()])
}

pub(super) fn field(event: Fingerprint) -> String {
    event.field("s:")
}

type Chunk = Vec<(Time, Fingerprint)>;

/// Full chunks are the fields from `first` up to `next`. The newest events are in `tail`.
#[derive(Default, Serialize, Deserialize)]
struct Queue {
    first: u64,
    next: u64,
    tail: Chunk,
}

impl Queue {
    fn is_empty(&self) -> bool {
        self.first == self.next && self.tail.is_empty()
    }
}

fn chunk_field(index: u64) -> String {
    format!("seen.{index}")
}

/// When to sweep what was kept at `since`. It is a little late, so that a busy lane sweeps many things at once.
pub(super) fn sweep_time(since: Time, retention: Period) -> Time {
    Time::from_millis((since + retention).millis() + retention.millis() / 64)
}

pub(super) fn contains(ctx: &Context, event: Fingerprint) -> Result<bool> {
    Ok(ctx.get::<()>(&field(event))?.is_some())
}

pub(super) fn remember(ctx: &mut Context, event: Fingerprint, retention: Period) -> Result<()> {
    let mut queue: Queue = ctx.get(QUEUE)?.unwrap_or_default();
    if queue.is_empty() {
        ctx.set_timer(TIMER, sweep_time(ctx.now(), retention));
    }
    queue.tail.push((ctx.now(), event));
    if queue.tail.len() == CHUNK {
        ctx.put(&chunk_field(queue.next), &std::mem::take(&mut queue.tail))?;
        queue.next += 1;
    }
    ctx.put(&field(event), &())?;
    ctx.put(QUEUE, &queue)
}

pub(super) fn expire(ctx: &mut Context, retention: Period) -> Result<()> {
    let mut queue: Queue = ctx.get(QUEUE)?.unwrap_or_default();
    let step = queue.first..queue.next.min(queue.first + STEP);
    ctx.need(step.clone().map(chunk_field))?;
    for index in step {
        let mut chunk: Chunk = ctx.get(&chunk_field(index))?.unwrap_or_default();
        if !forget(ctx, &mut chunk, retention) {
            ctx.put(&chunk_field(index), &chunk)?;
            return ctx.put(QUEUE, &queue);
        }
        ctx.delete(&chunk_field(index));
        queue.first += 1;
    }
    if queue.first < queue.next {
        ctx.set_timer(TIMER, ctx.now());
    } else if forget(ctx, &mut queue.tail, retention) {
        ctx.delete(QUEUE);
        return Ok(());
    }
    ctx.put(QUEUE, &queue)
}

/// Forgets a chunk's old events. True if that was all of them; otherwise it sets the timer for the next.
fn forget(ctx: &mut Context, chunk: &mut Chunk, retention: Period) -> bool {
    let old = chunk.iter().take_while(|(since, _)| *since + retention <= ctx.now()).count();
    for (_, event) in chunk.drain(..old) {
        ctx.delete(&field(event));
    }
    if let Some((since, _)) = chunk.first() {
        ctx.set_timer(TIMER, sweep_time(*since, retention));
    }
    chunk.is_empty()
}
