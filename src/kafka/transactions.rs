//! Commits shares in one Kafka transaction, and says exactly how much is known when that fails.

use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};
use std::sync::{Arc, Mutex, mpsc};
use std::time::{Duration, Instant};

use async_trait::async_trait;
use rdkafka::bindings as rd;
use rdkafka::consumer::ConsumerGroupMetadata;
use rdkafka::producer::Producer as _;
use rdkafka::types::RDKafkaErrorCode;
use rdkafka::{Offset, TopicPartitionList};
use tokio::sync::oneshot;

use super::sender::Sender;
use super::{Error, Settings, ffi};
use crate::runtime::{Membership, OffsetRange, Producer, ProducerError, TaskOutput, Uncommitted, lock};

/// How often a transaction that has not ended is looked at.
const WATCH_EVERY: Duration = Duration::from_millis(100);

/// How long the group's coordinator has to take the offsets, at first. That allows for two of librdkafka's retries.
///
/// librdkafka keeps a coordinator that has left the cluster in its cache, and waits for it without a time-out. Only a
/// new producer looks again.
const OFFSETS_PATIENCE: Duration = Duration::from_millis(1_200);

/// An abort can wait for records that are queued for a dead broker. A new producer ends the transaction sooner.
const ABORT_PATIENCE: Duration = Duration::from_secs(1);

/// How far a transaction has come. Its thread moves it on, unless the committer has given it up.
#[derive(Clone, Copy, PartialEq)]
enum Phase {
    Writing,
    SendingOffsets(Instant),
    Ending,
    GivenUp,
}

/// How often in a row the offsets took too long. The patience doubles each time, so a slow coordinator is waited for.
#[derive(Default)]
pub(super) struct Overruns(AtomicU32);

impl Overruns {
    fn patience(&self) -> Duration {
        OFFSETS_PATIENCE * (1 << self.0.load(Ordering::Relaxed).min(8))
    }
}

/// Work for the producer's thread.
type Job = Box<dyn FnOnce(&mut Sender) + Send>;

/// The producer lives on a thread of its own, which closes it once this is dropped, however long that takes.
/// One thread also means one heap for librdkafka's copies of the records, where a pool would grow one a thread.
pub(super) struct Transactions {
    jobs: mpsc::Sender<Job>,
    lost_all: Arc<AtomicBool>,
    timeout: Duration,
    overruns: Arc<Overruns>,
}

impl Transactions {
    /// Takes a transactional id, ending whatever it left open. It blocks.
    pub fn start(
        settings: &Settings,
        id: &str,
        smallest_limit: usize,
        any_topic: &str,
        overruns: Arc<Overruns>,
    ) -> Result<Self, Error> {
        let timeout = settings.transaction_timeout();
        let config = settings.transactional(id, smallest_limit);
        let mut sender = Sender::new(&config, settings)?;
        // Without a broker that is up, taking the id pauses for 500 ms. The first answer names the brokers and drops the
        // bootstrap server, and the second comes from one of them. Any failure here shows again below.
        let ask = || sender.producer.client().fetch_metadata(Some(any_topic), timeout / 10);
        let _ = ask().and_then(|_| ask());
        sender.producer.init_transactions(timeout)?;
        // It has looked up no group coordinator yet, so what it lost before now has done no harm.
        let lost_all = sender.producer.context().hooks.lost_all.clone();
        lost_all.store(false, Ordering::Relaxed);
        let (jobs, queued) = mpsc::channel::<Job>();
        super::spawn("kafka-commit", move || queued.into_iter().for_each(|job| job(&mut sender)))?;
        Ok(Self { jobs, lost_all, timeout, overruns })
    }
}

#[async_trait(?Send)]
impl Producer for Transactions {
    fn is_sound(&self) -> bool {
        !self.lost_all.load(Ordering::Relaxed)
    }

    async fn commit(
        &self,
        outputs: &[Arc<TaskOutput>],
        membership: &Membership,
        asking: oneshot::Sender<Vec<Vec<OffsetRange>>>,
    ) -> Result<Vec<i64>, Uncommitted> {
        let (outputs, proof, timeout) = (outputs.to_vec(), membership.proof.clone(), self.timeout);
        let (phase, (done, mut transaction)) = (Arc::new(Mutex::new(Phase::Writing)), oneshot::channel());
        let (shared, overruns) = (phase.clone(), self.overruns.clone());
        let _ = self.jobs.send(Box::new(move |sender| {
            let group = proof.downcast_ref().expect("only this module's member makes a membership for this producer");
            let advance = |to: Phase| {
                let mut phase = lock(&shared);
                if matches!(*phase, Phase::SendingOffsets(since) if since.elapsed() < OFFSETS_PATIENCE / 4) {
                    overruns.0.store(0, Ordering::Relaxed);
                }
                (*phase != Phase::GivenUp).then(|| *phase = to).is_some()
            };
            let _ = done.send(commit(sender, &outputs, group, timeout, advance, asking));
        }));
        let began = Instant::now();
        loop {
            if let Ok(ended) = tokio::time::timeout(WATCH_EVERY, &mut transaction).await {
                return ended.unwrap_or_else(|why| Err(Uncommitted::Unknown(ProducerError::new(why.to_string()))));
            }
            let mut phase = lock(&phase);
            let producer_error = match *phase {
                Phase::SendingOffsets(since) if since.elapsed() > self.overruns.patience() => {
                    self.overruns.0.fetch_add(1, Ordering::Relaxed);
                    ProducerError::new("the group's coordinator does not answer")
                }
                _ if !self.is_sound() || began.elapsed() > timeout * 2 => ProducerError::new("Kafka stopped answering"),
                _ => continue,
            };
            return Err(match std::mem::replace(&mut *phase, Phase::GivenUp) {
                // The broker has its checkpoints, so recovery waits for its outcome.
                Phase::Ending => Uncommitted::Unknown(producer_error),
                _ => Uncommitted::Abandoned(producer_error),
            });
        }
    }
}

/// `advance` moves the transaction to a phase, and is false once it has been given up.
fn commit(
    sender: &mut Sender,
    outputs: &[Arc<TaskOutput>],
    group: &ConsumerGroupMetadata,
    timeout: Duration,
    advance: impl Fn(Phase) -> bool,
    asking: oneshot::Sender<Vec<Vec<OffsetRange>>>,
) -> Result<Vec<i64>, Uncommitted> {
    let go_on =
        |phase| advance(phase).then_some(()).ok_or_else(|| Uncommitted::Abandoned(ProducerError::new("given up")));
    sender
        .producer
        .begin_transaction()
        .map_err(|error| Uncommitted::Abandoned(producer_error(sender, &error.into())))?;
    let (checkpoints, runs) = write(sender, outputs, timeout).map_err(|error| abort(sender, error))?;

    // Last, since this is where the broker checks the membership: a task's next owner must find the checkpoint of any
    // transaction that got past it.
    go_on(Phase::SendingOffsets(Instant::now()))?;
    if let Err(error) = send_offsets(sender, outputs, group, timeout) {
        go_on(Phase::Writing)?;
        return Err(abort(sender, error));
    }

    // From here on the broker may commit without our hearing of it, so no error is taken for an abort.
    let _ = asking.send(runs);
    go_on(Phase::Ending)?;
    // SAFETY: the client is live, and the error is ours.
    let ended = unsafe { ffi::take_error(rd::rd_kafka_commit_transaction(sender.native(), ffi::millis(timeout * 2))) };
    ended.map(|()| checkpoints).map_err(|error| Uncommitted::Unknown(producer_error(sender, &error)))
}

fn abort(sender: &Sender, error: Error) -> Uncommitted {
    // A call that timed out is still under way in librdkafka, which takes no other meanwhile.
    if error.code == RDKafkaErrorCode::OperationTimedOut {
        return Uncommitted::Abandoned(producer_error(sender, &error));
    }
    let error = root_cause(sender, sender.take_failure().unwrap_or(error));
    // SAFETY: the client is live, and the error is ours.
    let aborted =
        unsafe { ffi::take_error(rd::rd_kafka_abort_transaction(sender.native(), ffi::millis(ABORT_PATIENCE))) };
    sender.take_failure();
    match aborted {
        _ if is_about_a_record(error.code) => Uncommitted::Refused(error.message),
        Ok(()) => Uncommitted::Aborted(error.message),
        Err(failure) => {
            Uncommitted::Abandoned(producer_error(sender, &failure.during(format_args!("{error}, and then aborting"))))
        }
    }
}

/// A transaction that has failed drops its queued records and takes no more, and their errors do not say why.
fn root_cause(sender: &Sender, error: Error) -> Error {
    use RDKafkaErrorCode::{PurgeInflight, PurgeQueue, State};
    if !matches!(error.code, PurgeQueue | PurgeInflight | State) {
        return error;
    }
    // Until it is aborted, every other call answers with its error.
    match sender.producer.begin_transaction().map_err(Error::from) {
        Err(cause) if cause.code != State => cause.during(format_args!("writing to {}", sender.topics().join(", "))),
        _ => error,
    }
}

/// Writes the records, waits until the broker has them, and says where each share's checkpoint went, and all its records.
fn write(
    sender: &mut Sender,
    outputs: &[Arc<TaskOutput>],
    timeout: Duration,
) -> Result<(Vec<i64>, Vec<Vec<OffsetRange>>), Error> {
    let mut homes = Vec::new();
    for (tag, output) in (1..).zip(outputs) {
        let mut checkpoint_log = None;
        for one in output.records.iter() {
            sender.send_tagged(one.topic, one.partition, &one.record, tag)?;
            checkpoint_log = Some((one.topic, one.partition));
        }
        homes.push(checkpoint_log);
    }
    let mut placed = vec![Vec::new(); outputs.len()];
    for (tag, run) in sender.flush(timeout)? {
        placed[tag - 1].push(run);
    }
    let checkpoint = |(runs, checkpoint_log): (&mut Vec<OffsetRange>, _)| {
        runs.sort_by_key(|run| run.offsets.start);
        let last =
            runs.iter().rfind(|run| Some((&run.partition.topic, Some(run.partition.partition))) == checkpoint_log)?;
        (runs[0].offsets.start >= 0).then_some(last.offsets.end - 1)
    };
    let checkpoints: Option<_> = placed.iter_mut().zip(homes).map(checkpoint).collect();
    let unplaced = || Error::new(RDKafkaErrorCode::Partial, "the broker did not say where a record went");
    Ok((checkpoints.ok_or_else(unplaced)?, placed))
}

fn send_offsets(
    sender: &Sender,
    outputs: &[Arc<TaskOutput>],
    group: &ConsumerGroupMetadata,
    timeout: Duration,
) -> Result<(), Error> {
    let mut offsets = TopicPartitionList::new();
    for output in outputs {
        let mut entry = offsets.add_partition(&output.task.topic, output.task.partition);
        entry.set_offset(Offset::Offset(output.checkpoint.offset))?;
        entry.set_metadata(&output.metadata);
    }
    Ok(sender.producer.send_offsets_to_transaction(&offsets, group, timeout)?)
}

fn is_about_a_record(code: RDKafkaErrorCode) -> bool {
    use RDKafkaErrorCode as Code;
    // A topic refuses a whole batch, and the first failure heard of may be a neighbour's.
    matches!(
        code,
        Code::MessageSizeTooLarge
            | Code::MessageBatchTooLarge
            | Code::InvalidTimestamp
            | Code::InvalidRecord
            | Code::InvalidDifferentRecord
            | Code::InvalidMessage
    )
}

fn producer_error(sender: &Sender, error: &Error) -> ProducerError {
    use RDKafkaErrorCode::{Fenced, InvalidProducerEpoch, ProducerFenced, TransactionCoordinatorFenced};
    let fatal = sender.producer.client().fatal_error().map(|(code, _)| code);
    let is_fence = |code| matches!(code, Fenced | InvalidProducerEpoch | ProducerFenced | TransactionCoordinatorFenced);
    ProducerError { why: error.message.clone(), fenced: fatal.into_iter().chain([error.code]).any(is_fence) }
}
