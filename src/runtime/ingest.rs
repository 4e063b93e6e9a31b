//! The life of a running ingest task: read, decode, pass on, commit. It holds no state.

use std::collections::BTreeSet;

use futures_util::FutureExt;
use futures_util::future::{Fuse, FusedFuture};
use tokio::time::Instant;

use super::batches::PendingBatches;
use super::changelog::Times;
use super::event_time::Lead;
use super::task::{Stop, TICK, show_lag};
use super::{Activity, Chunk, Fault, Instance, Reader, TaskId, next_chunk, schemas};
use crate::engine::{Stage, StreamTime};
use crate::record::Record;
use crate::record::schema::{SchemaId, Writers};

/// The most records that a task takes before the others on its thread get their turn.
const CHUNK: usize = 384;

/// The most records whose signatures are checked together. With many more, they outgrow the processor's cache.
const TOGETHER: usize = 64;

/// With more records than this still to fetch, the task is behind.
const BACKLOG: i64 = 2_000;

/// A batch ends with a chunk, unless its steps have made this many bytes before then.
const MAX_BYTES: usize = 8 << 20;

/// Records that have been read, and the position after them.
type Unprocessed = (Vec<(i64, Record<'static>)>, i64);

/// Works until it is asked to stop and all that it did is committed.
pub(super) async fn run(
    instance: &Instance,
    task: &TaskId,
    source: usize,
    mut batches: PendingBatches,
    mut reader: Box<dyn Reader>,
    stop: &mut Stop,
) -> Result<(), Fault> {
    let (mut next_tick, mut unprocessed) = (Instant::now(), None::<Unprocessed>);
    // The schemas of the last chunk that named a new one, and the wait for those of the chunk in `unprocessed`.
    let (mut writers, mut fetching) = (Writers::new(), std::pin::pin!(Fuse::terminated()));
    let (mut lead, mut paused_for) = (Lead::new(instance, Stage::Source(source), task), None);
    if instance.engine.timing.keeps_time(Stage::Source(source)) && batches.times().active.is_none() {
        batches.set_times(Times { active: Some(instance.now()), ..batches.times() }, true);
    }
    loop {
        let stopping = stop.is_asked();
        if stopping && batches.is_settled() {
            return Ok(());
        }
        if std::mem::replace(&mut paused_for, lead.paused_for()) != paused_for {
            instance.services.board.update(task, |status| status.paused_for.clone_from(&paused_for));
        }
        let taking = !stopping && !batches.is_full(0) && fetching.is_terminated() && paused_for.is_none();
        let seal_at = batches.seal_at(!taking);
        if seal_at.is_some_and(|at| at <= Instant::now()) {
            batches.seal(&[], !taking);
            continue;
        }
        if next_tick <= Instant::now() {
            instance.services.board.update(task, |status| {
                show_lag(status, &*reader);
                status.time = batches.times().time;
            });
            next_tick = Instant::now() + TICK;
        }
        if let Some((records, end)) = unprocessed.take_if(|_| taking) {
            unprocessed = take(instance, task, source, &writers, (records.into_iter(), end), &mut batches, &mut lead);
            tokio::task::yield_now().await;
            continue;
        }
        let waiting = if fetching.is_terminated() { Activity::Reading } else { Activity::FetchingSchemas };
        instance.services.board.doing(task, if batches.is_settled() { waiting } else { Activity::Committing });
        tokio::select! {
            biased;
            news = batches.news() => news.map(drop)?,
            () = stop.asked(), if !stopping => {}
            () = tokio::time::sleep_until(seal_at.map_or(next_tick, |at| at.min(next_tick))) => {}
            () = lead.news(), if paused_for.is_some() => {}
            fetched = &mut fetching, if !fetching.is_terminated() => writers = fetched,
            chunk = next_chunk(&mut *reader, CHUNK), if taking => {
                let chunk = chunk?;
                instance.services.board.doing(task, Activity::Processing);
                let ids = schema_ids(instance, source, &*chunk);
                // The registry may have by now what it lacked before.
                if ids.iter().all(|id| writers.get(id).is_some_and(Result::is_ok)) {
                    let records = (chunk.records(), chunk.position());
                    unprocessed = take(instance, task, source, &writers, records, &mut batches, &mut lead);
                } else {
                    let records = chunk.records().map(|(offset, record)| (offset, record.to_static()));
                    unprocessed = Some((records.collect(), chunk.position()));
                    fetching.set(schemas::fetch_all(instance, ids).fuse());
                }
                batches.behind = reader.end().is_some_and(|end| end - chunk.position() >= BACKLOG);
                // The chunk keeps the broker's whole answer in memory.
                drop(chunk);
                tokio::task::yield_now().await;
            }
        }
    }
}

fn schema_ids(instance: &Instance, source: usize, chunk: &dyn Chunk) -> BTreeSet<SchemaId> {
    let (formats, mut ids) = (&instance.engine.plan.sources[source].formats, BTreeSet::new());
    if formats.schemas().any(|(_, format)| format.needs_writers()) {
        chunk.records().for_each(|(_, record)| ids.extend(formats.schema_ids(&record)));
    }
    ids
}

/// Processes records, after which the partition goes on at `end`. Gives those that the batch has no room for.
fn take<'r>(
    instance: &Instance,
    task: &TaskId,
    source: usize,
    writers: &Writers,
    (mut records, end): (impl Iterator<Item = (i64, Record<'r>)>, i64),
    batches: &mut PendingBatches,
    lead: &mut Lead,
) -> Option<Unprocessed> {
    let (mut some, mut worked, now) = (Vec::with_capacity(TOGETHER), false, instance.now());
    loop {
        some.clear();
        some.extend(records.by_ref().take(TOGETHER));
        if some.is_empty() {
            batches.advance(end, worked);
            return None;
        }
        let decoded =
            instance.engine.decode(source, some.iter().map(|(offset, record)| (task.origin(*offset), record)));
        for (index, decoded) in decoded.iter().enumerate() {
            if worked && batches.out.bytes >= MAX_BYTES {
                batches.advance(some[index].0, true);
                let rest = some[index..].iter().cloned().chain(records);
                return Some((rest.map(|(offset, record)| (offset, record.to_static())).collect(), end));
            }
            let mut own = StreamTime { time: batches.times().time, active: batches.times().active };
            instance.engine.ingest(decoded, Some(writers), now, &mut own, &mut batches.out);
            batches.set_times(Times { time: own.time, active: own.active, ..Times::default() }, false);
            worked = true;
        }
        lead.read(some.len(), batches.times().time);
    }
}
