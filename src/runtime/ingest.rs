//! The life of a running ingest task: read, judge, pass on, commit. It holds no state.

use tokio::time::Instant;

use super::outbox::Outbox;
use super::task::{Stop, TICK, show_lag};
use super::{Env, Fault, Reader, TaskId, next_chunk};

/// The most records whose signatures are checked together. With many more, they outgrow the processor's cache.
const CHUNK: usize = 192;

/// With more records than this still to fetch, a batch waits for them rather than commit early.
const BACKLOG: i64 = 2_000;

/// Works until it is asked to stop and all that it did is committed.
pub(super) async fn run(
    env: &Env,
    task: &TaskId,
    source: usize,
    mut outbox: Outbox,
    mut reader: Box<dyn Reader>,
    stop: &mut Stop,
) -> Result<(), Fault> {
    let (mut next_tick, mut caught_up) = (Instant::now(), true);
    loop {
        let stopping = stop.is_asked();
        if stopping && outbox.is_settled() {
            return Ok(());
        }
        let taking = !stopping && !outbox.is_full(0);
        let seal_at = outbox.seal_at(!taking || caught_up);
        if seal_at.is_some_and(|at| at <= Instant::now()) {
            outbox.seal(&[]);
            continue;
        }
        if next_tick <= Instant::now() {
            env.world.board.update(task, |status| show_lag(status, &*reader));
            next_tick = Instant::now() + TICK;
        }
        tokio::select! {
            biased;
            landed = outbox.landed() => landed.map(drop)?,
            () = stop.asked(), if !stopping => {}
            () = tokio::time::sleep_until(seal_at.map_or(next_tick, |at| at.min(next_tick))) => {}
            chunk = next_chunk(&mut *reader, CHUNK), if taking => {
                let chunk = chunk?;
                let records = chunk.records();
                for judged in env.engine.judge(source, records.iter().map(|(offset, record)| (task.origin(*offset), record))) {
                    env.engine.forward(&judged, &mut outbox.out);
                }
                outbox.advance(chunk.position(), !records.is_empty());
                caught_up = chunk.drained() && reader.end().is_none_or(|end| end - chunk.position() < BACKLOG);
                drop(records);
                drop(chunk);
                // The other tasks on this thread get their turn.
                tokio::task::yield_now().await;
            }
        }
    }
}
