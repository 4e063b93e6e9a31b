//! The poll loop: this instance's place in the consumer group.
//!
//! This client only learns which partitions are its own. It gives librdkafka none to fetch, so no restore
//! or slow task can hold the loop up, and a task reads from exactly the offset that admission saw.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use rdkafka::TopicPartitionList;
use rdkafka::consumer::{BaseConsumer, Consumer, ConsumerContext};
use rdkafka::topic_partition_list::TopicPartitionListElem;
use rdkafka::types::RDKafkaRespErr;
use tokio::sync::oneshot;

use super::client::Hooks;
use super::sender::hooked;
use super::{Cluster, Error, ffi};
use crate::runtime::{Dependency, Membership, StatusBoard, TaskId, lock};

/// Hears of rebalances, on the poll loop's thread. The rebalance waits for each call.
pub(crate) trait Rebalances: Send + Sync + 'static {
    fn assigned(&self, tasks: Vec<TaskId>, membership: Option<Membership>);
    fn revoked(&self, tasks: Vec<TaskId>);
}

/// The topics to share out. They may change at any time.
pub(crate) type Subscription = Arc<Mutex<Vec<String>>>;

/// How long past a rebalance's own time-out a client may go without an assignment.
const JOIN_MARGIN: Duration = Duration::from_secs(10);

/// What one client has been told.
#[derive(Default)]
struct Assignment {
    owned: BTreeSet<TaskId>,
    /// Since when it has waited for an assignment.
    waiting: Option<Instant>,
    /// It was given up, so nothing that it hears counts.
    retired: bool,
}

struct Callbacks {
    hooks: Hooks,
    rebalances: Arc<dyn Rebalances>,
    assignment: Mutex<Assignment>,
}

hooked!(Callbacks);

impl Callbacks {
    /// How long the client has been without an assignment. No callback tells of a rebalance that revokes nothing.
    fn waited(&self) -> Duration {
        let told = lock(&self.assignment).waiting.map(|since| since.elapsed());
        told.max(lock(&self.hooks.rebalancing).map(|(first, last)| last - first)).unwrap_or_default()
    }
}

impl ConsumerContext for Callbacks {
    fn rebalance(&self, consumer: &BaseConsumer<Self>, kind: RDKafkaRespErr, list: &mut TopicPartitionList) {
        let task = |one: &TopicPartitionListElem| TaskId { topic: one.topic().into(), partition: one.partition() };
        let (tasks, mut assignment) = (list.elements().iter().map(task).collect::<Vec<_>>(), lock(&self.assignment));
        let heard = if kind == RDKafkaRespErr::RD_KAFKA_RESP_ERR__ASSIGN_PARTITIONS {
            if !assignment.retired {
                assignment.owned.extend(tasks.clone());
                (assignment.waiting, *lock(&self.hooks.rebalancing)) = (None, None);
                self.rebalances.assigned(tasks, membership(consumer));
            }
            consumer.incremental_assign(&TopicPartitionList::new())
        } else {
            if !assignment.retired {
                assignment.owned.retain(|task| !tasks.contains(task));
                assignment.waiting = Some(Instant::now());
                self.rebalances.revoked(tasks);
            }
            consumer.incremental_unassign(&TopicPartitionList::new())
        };
        if let Err(why) = heard {
            tracing::warn!("the consumer group's rebalance failed: {why}");
        }
    }
}

/// The membership as it is now. A commit without a member or a generation is not fenced at all, so that is none.
fn membership(consumer: &BaseConsumer<Callbacks>) -> Option<Membership> {
    use rdkafka::bindings as rd;
    let identity = || {
        // SAFETY: the client is live, and the metadata is ours until it is dropped.
        unsafe {
            let metadata = rd::rd_kafka_consumer_group_metadata(consumer.client().native_ptr());
            let metadata = ffi::Owned::new(metadata, rd::rd_kafka_consumer_group_metadata_destroy).ok()?;
            let member = ffi::string(rd::rd_kafka_consumer_group_metadata_member_id(metadata.get()));
            (!member.is_empty() && rd::rd_kafka_consumer_group_metadata_generation_id(metadata.get()) >= 0)
                .then_some(member)
        }
    };
    // The wrapper's copy cannot be read. No rejoin happens inside this callback, so if the member is
    // still in after the copy was made, the copy is of this rebalance.
    let proof = Arc::new(consumer.group_metadata()?);
    Some(Membership { member: identity()?, proof })
}

/// The running poll loop.
pub(crate) struct Member {
    leaving: Arc<AtomicBool>,
    left: oneshot::Receiver<()>,
}

impl Member {
    pub fn join(
        cluster: &Cluster,
        group: &str,
        subscription: Subscription,
        board: Arc<StatusBoard>,
        rebalances: impl Rebalances,
    ) -> Result<Self, Error> {
        let (settings, mut topics) = (cluster.settings.clone(), lock(&subscription).clone());
        let (config, rebalances) = (settings.member(group), Arc::new(rebalances));
        let patience = settings.rebalance_timeout() + JOIN_MARGIN;
        let connect = move |topics: &[String]| -> Result<BaseConsumer<Callbacks>, Error> {
            let assignment = Mutex::new(Assignment { waiting: Some(Instant::now()), ..Assignment::default() });
            let callbacks = Callbacks { hooks: Hooks::new(&settings), rebalances: rebalances.clone(), assignment };
            let consumer: BaseConsumer<Callbacks> = config.create_with_context(callbacks)?;
            subscribe(&consumer, topics).map(|()| consumer)
        };
        let mut consumer = connect(&topics)?;
        let (leaving, (gone, left)) = (Arc::new(AtomicBool::new(false)), oneshot::channel());
        let asked = leaving.clone();
        let poll = move || {
            while !asked.load(Ordering::Relaxed) {
                board.polled();
                if let Some(Err(why)) = consumer.poll(Duration::from_millis(100)) {
                    note(&board, &why.into());
                }
                let wanted = Some(lock(&subscription)).filter(|wanted| **wanted != topics).map(|wanted| wanted.clone());
                if let Some(wanted) = wanted.filter(|wanted| subscribe(&consumer, wanted).is_ok()) {
                    topics = wanted;
                }
                if consumer.context().waited() > patience
                    && !board.is_missing(&Dependency::Kafka)
                    && let Ok(fresh) = connect(&topics)
                {
                    tracing::warn!("the consumer group gave no assignment in {} s; joining anew", patience.as_secs());
                    retire(std::mem::replace(&mut consumer, fresh));
                }
            }
            // This closes it, which revokes every task and tells the group, so the others wait for no time-out.
            drop(consumer);
            let _ = gone.send(());
        };
        super::spawn("kafka-group", poll)?;
        Ok(Self { leaving, left })
    }

    pub async fn leave(mut self) {
        self.leaving.store(true, Ordering::Relaxed);
        let _ = (&mut self.left).await;
    }
}

impl Drop for Member {
    fn drop(&mut self) {
        self.leaving.store(true, Ordering::Relaxed);
    }
}

fn subscribe(consumer: &BaseConsumer<Callbacks>, topics: &[String]) -> Result<(), Error> {
    // librdkafka takes no empty list, but it takes a pattern that no topic fits.
    let topics = if topics.is_empty() { vec!["^$"] } else { topics.iter().map(String::as_str).collect() };
    Ok(consumer.subscribe(&topics)?)
}

/// Gives up a client and its tasks. Closing it may take long, so that is left to another thread.
fn retire(consumer: BaseConsumer<Callbacks>) {
    let Callbacks { rebalances, assignment, .. } = &**consumer.context();
    let old = std::mem::replace(&mut *lock(assignment), Assignment { retired: true, ..Assignment::default() });
    rebalances.revoked(old.owned.into_iter().collect());
    let _ = super::spawn("kafka-close", move || drop(consumer));
}

/// Shows an error that keeps this instance out of the group. Those about servers and topics are shown elsewhere.
fn note(board: &StatusBoard, error: &Error) {
    use rdkafka::types::RDKafkaErrorCode as Code;
    let keeps_out = [
        Code::GroupAuthorizationFailed,
        Code::InconsistentGroupProtocol,
        Code::InvalidSessionTimeout,
        Code::GroupMaxSizeReached,
        Code::Fatal,
    ];
    if keeps_out.contains(&error.code) {
        board.set_missing(Dependency::Group, Some(format!("cannot join the consumer group: {error}")));
    }
}
