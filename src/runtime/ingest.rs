//! The life of a running ingest task: read, decode, pass on, commit. It holds no state.

use tokio::time::Instant;

use super::batches::PendingBatches;
use super::task::{Stop, TICK, show_lag};
use super::{Activity, Chunk, Fault, Instance, Reader, TaskId, next_chunk};

/// The most records that a task takes before the others on its thread get their turn.
const CHUNK: usize = 384;

/// The most records whose signatures are checked together. With many more, they outgrow the processor's cache.
const TOGETHER: usize = 64;

/// With more records than this still to fetch, the task is behind.
const BACKLOG: i64 = 2_000;

/// Works until it is asked to stop and all that it did is committed.
pub(super) async fn run(
    instance: &Instance,
    task: &TaskId,
    source: usize,
    mut batches: PendingBatches,
    mut reader: Box<dyn Reader>,
    stop: &mut Stop,
) -> Result<(), Fault> {
    let mut next_tick = Instant::now();
    loop {
        let stopping = stop.is_asked();
        if stopping && batches.is_settled() {
            return Ok(());
        }
        let taking = !stopping && !batches.is_full(0);
        let seal_at = batches.seal_at(!taking);
        if seal_at.is_some_and(|at| at <= Instant::now()) {
            batches.seal(&[], !taking);
            continue;
        }
        if next_tick <= Instant::now() {
            instance.services.board.update(task, |status| show_lag(status, &*reader));
            next_tick = Instant::now() + TICK;
        }
        instance
            .services
            .board
            .doing(task, if batches.is_settled() { Activity::Reading } else { Activity::Committing });
        tokio::select! {
            biased;
            news = batches.news() => news.map(drop)?,
            () = stop.asked(), if !stopping => {}
            () = tokio::time::sleep_until(seal_at.map_or(next_tick, |at| at.min(next_tick))) => {}
            chunk = next_chunk(&mut *reader, CHUNK), if taking => {
                let chunk = chunk?;
                instance.services.board.doing(task, Activity::Processing);
                take(instance, task, source, &*chunk, &mut batches);
                batches.behind = reader.end().is_some_and(|end| end - chunk.position() >= BACKLOG);
                // The chunk keeps the broker's whole answer in memory.
                drop(chunk);
                tokio::task::yield_now().await;
            }
        }
    }
}

fn take(instance: &Instance, task: &TaskId, source: usize, chunk: &dyn Chunk, batches: &mut PendingBatches) {
    let (mut records, mut some, mut worked) = (chunk.records(), Vec::with_capacity(TOGETHER), false);
    let now = instance.now();
    loop {
        some.clear();
        some.extend(records.by_ref().take(TOGETHER));
        if some.is_empty() {
            return batches.advance(chunk.position(), worked);
        }
        for decoded in
            &instance.engine.decode(source, some.iter().map(|(offset, record)| (task.origin(*offset), record)))
        {
            instance.engine.ingest(decoded, now, &mut batches.out);
        }
        worked = true;
    }
}
