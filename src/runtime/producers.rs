//! Gives each new producer a transactional id of its own, and ends what the one before it left open.
//!
//! A follower that copies two aborted transactions of one producer id in one fetch can index them so that readers later
//! take the second for committed. A producer id lasts as long as its transactional id, so neither is used after an abort.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{LocalBoxFuture, OptionFuture, Shared};
use serde::{Deserialize, Serialize};
use tokio::time::Instant;

use super::{Fault, Instance, Producer, TaskKind, doubts, lock};
use crate::engine::DEFAULT_MESSAGE_LIMIT;
use crate::record::Record;

/// How many ids each committer of an instance goes round. Brokers remember an id for a week, so their number has a bound.
const IDS: u64 = 1_024;

/// How far a new process moves on, and a fenced one. They keep clear of each other, and of a predecessor that wakes
/// without knowing that it was fenced. Both are odd, so that every id is used before any is again.
const RESTART_STEP: u64 = 7;
const FENCED_STEP: u64 = 17;

/// The reserved ids, as steps from the one in use. The loss of a broker can fail two transactions in a row, or make one
/// so late that its producer is fenced.
const RESERVED: [u64; 3] = [1, 2, FENCED_STEP];

/// Each reservation takes a client, so the first wait until the tasks have started.
pub(super) const FIRST_AFTER: Duration = Duration::from_millis(700);

/// How often reservations are looked over, and when one is made again so that the brokers do not forget its id.
pub(super) const RENEW_EVERY: Duration = Duration::from_secs(20);
const RESERVATION_LASTS: Duration = Duration::from_secs(3_600);

/// Says which id a committer of an instance has come to, for the next process of that name.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Note {
    format: u64,
    /// `INSTANCE/KIND`. No instance's name has a slash.
    producer: String,
    serial: u64,
}

impl Note {
    fn record(&self) -> Record<'static> {
        let json = serde_json::to_vec(self).expect("a name and numbers are JSON");
        Record { key: Some(self.producer.clone().into_bytes().into()), value: Some(json.into()), ..Record::default() }
    }

    pub fn read(record: &Record) -> Option<Self> {
        serde_json::from_slice(record.value.as_deref()?).ok()
    }

    /// Keeps its serial, if it is of this instance and the highest so far.
    pub fn heed(&self, instance: &Instance) {
        if let Some(kind) =
            [TaskKind::Ingest, TaskKind::Stateful].into_iter().find(|kind| self.producer == name(instance, *kind))
        {
            let noted = &mut lock(&instance.noted_serials)[kind as usize];
            *noted = self.serial.max(*noted);
        }
    }
}

fn name(instance: &Instance, kind: TaskKind) -> String {
    format!("{}/{}", instance.name, if kind == TaskKind::Ingest { "ingest" } else { "stateful" })
}

/// The producer that a new one replaces.
#[derive(Clone, Copy, Default)]
pub(super) enum Former {
    /// That of the last process of this name, if there was one.
    #[default]
    Predecessor,
    Own(u64),
    /// Its transaction has been ended, and its id may be another process's now.
    Fenced(u64),
}

/// The next ids, initialised before they are needed. By serial, with when that last succeeded.
///
/// An id that is new to the brokers needs a producer id, and a broker that has none left, as after its restart, asks the
/// controller. If that is on the machine that has just died, the broker waits 30 s for it.
#[derive(Clone, Default)]
pub(super) struct Reservations(BTreeMap<u64, Shared<LocalBoxFuture<'static, Option<Instant>>>>);

impl Reservations {
    /// Reserves the ids after the one in use, in the background, unless that is under way or was done lately.
    pub fn renew(&mut self, instance: &Arc<Instance>, kind: TaskKind, in_use: u64) {
        let mut earlier = std::mem::take(&mut self.0);
        let holds = |made: Option<Instant>| made.is_some_and(|made| made.elapsed() < RESERVATION_LASTS);
        for serial in RESERVED.map(|ahead| in_use.wrapping_add(ahead)) {
            let start = || actix::spawn(reserve(instance.clone(), kind, serial)).map(Result::unwrap_or_default);
            let kept = earlier.remove(&serial).filter(|reserved| reserved.clone().now_or_never().is_none_or(holds));
            self.0.insert(serial, kept.unwrap_or_else(|| start().boxed_local().shared()));
        }
    }

    /// Waits for a reservation that is under way, since it would fence a producer that took its id first.
    async fn finish(&self, serial: u64) {
        if let Some(reserved) = self.0.get(&serial) {
            reserved.clone().await;
        }
    }
}

async fn reserve(instance: Arc<Instance>, kind: TaskKind, serial: u64) -> Option<Instant> {
    let taken = in_time(&instance, take(&instance, kind, serial)).await;
    taken.inspect_err(|why| tracing::info!("cannot reserve a transactional id: {why}")).ok().map(|_| Instant::now())
}

async fn end_transaction(instance: Arc<Instance>, kind: TaskKind, serial: u64) {
    if let Err(why) = in_time(&instance, take(&instance, kind, serial)).await {
        tracing::debug!("a failed transaction is left to time out: {why}");
    }
}

async fn take(instance: &Instance, kind: TaskKind, serial: u64) -> Result<Box<dyn Producer>, Fault> {
    let limits = instance.plan().output_topics().into_iter().map(|topic| instance.engine.rules(&topic).max_bytes);
    let smallest_limit = limits.fold(DEFAULT_MESSAGE_LIMIT, usize::min);
    // The id with no number is the only one of a process that writes no notes.
    let number = if serial.is_multiple_of(IDS) { String::new() } else { format!("-{}", serial % IDS) };
    let id = format!("{}-{}{number}", instance.plan().application, name(instance, kind));
    instance.services.log.producer(kind, &id, smallest_limit).await
}

async fn in_time<T>(instance: &Instance, taking: impl Future<Output = Result<T, Fault>>) -> Result<T, Fault> {
    let taken = tokio::time::timeout(instance.config.transaction_timeout * 2, taking).await;
    taken.map_err(|_| Fault::Away("Kafka did not give a producer in time".into()))?
}

/// A producer, and the serial of its id.
pub(super) async fn replace(
    instance: &Arc<Instance>,
    kind: TaskKind,
    former: Former,
    reservations: &Reservations,
) -> Result<(Box<dyn Producer>, u64), Fault> {
    let (predecessor, serial) = match former {
        Former::Predecessor => {
            doubts::refresh(instance).await?;
            let last = lock(&instance.noted_serials)[kind as usize];
            (Some(last), last.wrapping_add(RESTART_STEP))
        }
        Former::Own(last) => {
            // Not waited for: the first request has the broker abort, and librdkafka asks again only after 500 ms.
            actix::spawn(end_transaction(instance.clone(), kind, last));
            (None, last.wrapping_add(1))
        }
        Former::Fenced(last) => (None, last.wrapping_add(FENCED_STEP)),
    };
    let end = OptionFuture::from(predecessor.map(|last| in_time(instance, take(instance, kind, last))));
    let next = in_time(instance, reservations.finish(serial).then(|()| take(instance, kind, serial)));
    let (ended, producer) = tokio::join!(end, next);
    ended.transpose()?;
    Ok((producer?, serial))
}

/// Writes a note. If it is lost, the next process of this name leaves an open transaction to time out.
pub(super) async fn note(instance: &Instance, kind: TaskKind, serial: u64) {
    let note = Note { format: doubts::FORMAT, producer: name(instance, kind), serial };
    if let Err(why) = instance.services.log.post(&instance.metadata.in_doubt, &[note.record()]).await {
        tracing::warn!("cannot note the transactional id for a restart: {why}");
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn format_1_keeps_its_bytes() {
        let json = br#"{"format":1,"producer":"pod-0/ingest","serial":7}"#;
        let written = Note::read(&Record { value: Some(json[..].into()), ..Record::default() }).unwrap().record();
        assert_eq!((written.key.as_deref(), written.value.as_deref()), (Some(&b"pod-0/ingest"[..]), Some(&json[..])));
    }
}
