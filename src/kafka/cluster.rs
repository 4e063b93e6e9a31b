//! Blocking access to topics, for commands that read or write a little and end.

use std::collections::BTreeSet;
use std::io::Write;
use std::ops::{ControlFlow, Range};
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, Wake, Waker};
use std::time::{Duration, Instant};

use rdkafka::types::RDKafkaErrorCode;

use super::admin::ASK_TIMEOUT;
use super::creation::NewTopic;
use super::reader::PartitionReader;
use super::sender::Sender;
use super::{Client, Error, Settings, TopicInfo};
use crate::engine::{DEFAULT_MESSAGE_LIMIT, Ends, Plan, TopicSettings};
use crate::record::{Origin, Record};
use crate::runtime::{Chunk, Edge, TaskId};

/// How long a read waits without progress. An open transaction can hold it up for that transaction's timeout.
const PATIENCE: Duration = Duration::from_secs(60);

/// How long a new topic may take to have leaders.
const NEW_TOPIC_PATIENCE: Duration = Duration::from_secs(15);

const CHUNK: usize = 500;

/// Hears of each record, and may stop the reading.
pub(crate) type Visit<'a> = dyn FnMut(Origin, &Record) -> ControlFlow<()> + 'a;

/// A client and its settings.
#[derive(Clone)]
pub(crate) struct Cluster {
    pub client: Client,
    pub(super) settings: Settings,
    /// The client that a group's coordinator last answered.
    pub(super) of_coordinator: Arc<Mutex<Option<Client>>>,
}

impl Cluster {
    /// Makes the client. The first call finds out whether the cluster answers, within a few seconds.
    pub fn new(settings: Settings) -> Result<Self, Error> {
        Ok(Self { client: Client::new(&settings)?, settings, of_coordinator: Arc::default() })
    }

    /// Waits until a client with these settings deadlocks, and says so.
    pub async fn deadlock(&self) -> String {
        self.settings.deadlocks.first().await
    }

    /// A topic, if it exists.
    pub fn topic(&self, name: &str) -> Result<Option<TopicInfo>, Error> {
        Ok(self.client.topics(&[name.to_owned()])?.remove(name))
    }

    /// The topics that the sources name, whether or not they exist, and those that fit their patterns now.
    pub fn source_topics(&self, plan: &Plan) -> Result<Vec<String>, Error> {
        let mut topics = BTreeSet::from_iter(plan.named_topics().map(ToString::to_string));
        if plan.has_patterns() {
            let all = self.client.metadata(ASK_TIMEOUT)?;
            topics.extend(
                all.topics().iter().map(|topic| topic.name().to_owned()).filter(|it| plan.source_of(it).is_some()),
            );
        }
        Ok(topics.into_iter().collect())
    }

    /// Where these topics end now. Those that are missing are left out.
    pub fn ends(&self, topics: &[String]) -> Result<Ends, Error> {
        let found = self.client.topics(topics)?.into_keys();
        found.map(|topic| self.offsets(&topic, Edge::End).map(|ends| (topic, ends))).collect::<Result<_, _>>().map(Ends)
    }

    /// How many times the usual size a batch needs, to be worth a transaction here.
    pub fn batch_times(&self) -> usize {
        self.settings.distance.batch_times()
    }

    /// How long the consumer group takes to notice that a member has died.
    pub fn session_timeout(&self) -> Duration {
        self.settings.session_timeout()
    }

    /// A topic, created as the topology says if it is missing.
    pub fn ensure_topic(&self, plan: &Plan, name: &str) -> Result<TopicInfo, Error> {
        match self.topic(name)? {
            Some(topic) => Ok(topic),
            None => self.create(name, plan.partitions, &plan.settings_of(name)),
        }
    }

    /// Creates a topic and waits until it is known. Commands have no log, so what the cluster refused goes to stderr.
    pub fn create(&self, name: &str, partitions: i32, settings: &TopicSettings) -> Result<TopicInfo, Error> {
        if let Some(refused) = NewTopic::new(name, partitions, settings.clone()).create(&self.client)? {
            let _ = writeln!(std::io::stderr(), "warning: {}", crate::text::plain(&refused));
        }
        self.await_topic(name)
    }

    /// As `create`, with a log.
    pub(super) fn create_logged(&self, topic: &NewTopic) -> Result<TopicInfo, Error> {
        if let Some(refused) = topic.create(&self.client)? {
            tracing::warn!("{refused}");
        }
        self.await_topic(&topic.name)
    }

    fn await_topic(&self, name: &str) -> Result<TopicInfo, Error> {
        let deadline = Instant::now() + NEW_TOPIC_PATIENCE;
        loop {
            match self.topic(name)? {
                Some(topic) => return Ok(topic),
                None if Instant::now() < deadline => std::thread::sleep(Duration::from_millis(20)),
                None => {
                    return Err(Error::new(
                        RDKafkaErrorCode::UnknownTopic,
                        format!("topic {name} was created but does not appear"),
                    ));
                }
            }
        }
    }

    /// Deletes a topic and waits until it is gone.
    pub fn delete(&self, name: &str) -> Result<(), Error> {
        self.client.delete_topic(name)?;
        let deadline = Instant::now() + NEW_TOPIC_PATIENCE;
        while self.topic(name)?.is_some() {
            if Instant::now() >= deadline {
                return Err(Error::new(
                    RDKafkaErrorCode::OperationTimedOut,
                    format!("topic {name} was deleted but is still there"),
                ));
            }
            std::thread::sleep(Duration::from_millis(20));
        }
        Ok(())
    }

    /// How long the broker lets a transaction stay open.
    pub fn transaction_timeout(&self) -> Duration {
        self.settings.transaction_timeout()
    }

    /// One offset of each partition of a topic, in order; none if the topic is missing.
    pub fn offsets(&self, topic: &str, edge: Edge) -> Result<Vec<i64>, Error> {
        let partitions = TaskId::all(topic, self.topic(topic)?.map_or(0, |topic| topic.partitions));
        let deadline = Instant::now() + NEW_TOPIC_PATIENCE;
        loop {
            match self.client.offsets(&partitions, edge) {
                Err(error) if error.is_new_topic() && Instant::now() < deadline => {
                    std::thread::sleep(Duration::from_millis(50));
                }
                result => return result,
            }
        }
    }

    /// A producer without transactions. Call its `flush` to learn whether the records arrived.
    pub fn sender(&self) -> Result<Sender, Error> {
        Sender::new(&self.settings.brief_writer(DEFAULT_MESSAGE_LIMIT), &self.settings)
    }

    /// Visits every committed record that a topic has now, one partition after the other.
    pub fn read_all(&self, topic: &str, visit: &mut Visit) -> Result<(), Error> {
        let (starts, ends) = (self.offsets(topic, Edge::Start)?, self.offsets(topic, Edge::End)?);
        for (partition, (start, end)) in (0..).zip(starts.into_iter().zip(ends)) {
            if self.read(topic, partition, start..end, visit)?.is_break() {
                break;
            }
        }
        Ok(())
    }

    /// Visits the committed records in a range of one partition.
    pub fn read(
        &self,
        topic: &str,
        partition: i32,
        range: Range<i64>,
        visit: &mut Visit,
    ) -> Result<ControlFlow<()>, Error> {
        let mut tail = Tail { readers: Vec::new() };
        if !range.is_empty() {
            tail.add(&self.client, TaskId { topic: topic.into(), partition }, range.start)?;
        }
        let mut stopped = ControlFlow::Continue(());
        let mut within = |origin: Origin, record: &Record| {
            if origin.offset >= range.end {
                return ControlFlow::Break(());
            }
            stopped = visit(origin, record);
            stopped
        };
        while let Some(before) = tail.readers.first().map(|(_, _, position)| *position).filter(|at| *at < range.end) {
            let began = Instant::now();
            if tail.poll(PATIENCE, &mut within)?.is_break() {
                break;
            }
            if tail.readers[0].2 == before && began.elapsed() >= PATIENCE {
                let silent = Error::new(RDKafkaErrorCode::OperationTimedOut, "no progress");
                return Err(self.client.explain(silent).during(format_args!("reading {topic}/{partition}")));
            }
        }
        Ok(stopped)
    }

    /// Follows a topic's committed records, from an offset in each partition such as `offsets` gives.
    pub fn tail(&self, topic: &str, from: &[i64]) -> Result<Tail, Error> {
        self.tail_of(TaskId::all(topic, from.len() as i32).into_iter().zip(from.iter().copied()))
    }

    /// The same for any partitions.
    pub fn tail_of(&self, from: impl Iterator<Item = (TaskId, i64)>) -> Result<Tail, Error> {
        let mut tail = Tail { readers: Vec::new() };
        for (id, from) in from {
            tail.add(&self.client, id, from)?;
        }
        Ok(tail)
    }
}

/// Readers of several partitions, and where each has got to.
pub(crate) struct Tail {
    readers: Vec<(TaskId, PartitionReader, i64)>,
}

struct Unpark(std::thread::Thread);

impl Wake for Unpark {
    fn wake(self: Arc<Self>) {
        self.0.unpark();
    }
}

impl Tail {
    fn add(&mut self, client: &Client, id: TaskId, from: i64) -> Result<(), Error> {
        let busy = |_| Error::new(RDKafkaErrorCode::Conflict, format!("{id} is being read already"));
        let turn = client.turn(&id).try_lock_owned().map_err(busy)?;
        let reader = PartitionReader::start(client, &id, from, turn)?;
        self.readers.push((id, reader, from));
        Ok(())
    }

    /// The offset that each partition goes on at, unless a visit has stopped the reading.
    pub fn positions(&self) -> impl Iterator<Item = i64> {
        self.readers.iter().map(|(.., position)| *position)
    }

    /// Visits what has arrived, waiting up to `timeout` for anything. It may return having visited nothing.
    pub fn poll(&mut self, timeout: Duration, visit: &mut Visit) -> Result<ControlFlow<()>, Error> {
        let waker = Waker::from(Arc::new(Unpark(std::thread::current())));
        let began = Instant::now();
        loop {
            let mut heard = false;
            for (id, reader, position) in &mut self.readers {
                let Poll::Ready(fetched) = reader.poll_fetched(&mut Context::from_waker(&waker), CHUNK) else {
                    continue;
                };
                let fetched = fetched?;
                (heard, *position) = (true, fetched.position());
                for (offset, record) in fetched.records() {
                    if visit(Origin { topic: &id.topic, partition: id.partition, offset }, &record).is_break() {
                        return Ok(ControlFlow::Break(()));
                    }
                }
            }
            match timeout.checked_sub(began.elapsed()) {
                Some(left) if !heard => std::thread::park_timeout(left),
                _ => return Ok(ControlFlow::Continue(())),
            }
        }
    }
}
