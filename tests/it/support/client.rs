//! The tests' own Kafka client, which shares no code with the product.

use std::collections::{BTreeSet, HashSet};
use std::sync::Mutex;
use std::time::{Duration, Instant};

use rdkafka::admin::{AdminClient, AdminOptions, NewTopic, ResourceSpecifier, TopicReplication};
use rdkafka::client::DefaultClientContext;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::message::{BorrowedMessage, Header, Headers, OwnedHeaders};
use rdkafka::metadata::Metadata;
use rdkafka::producer::{BaseProducer, BaseRecord, DeliveryResult, Producer as _, ProducerContext};
use rdkafka::{ClientConfig, ClientContext, Message as _, Offset, TopicPartitionList};
use serde_json::{Value, json};

use super::{Event, PATIENCE, finish, wait_for, wait_for_some};

pub(super) const REQUEST: Duration = Duration::from_secs(5);

#[derive(Clone)]
pub struct Client {
    pub brokers: String,
}

impl Client {
    /// The settings to build any rdkafka client from.
    pub fn config(&self) -> ClientConfig {
        let mut config = ClientConfig::new();
        config.set("bootstrap.servers", &self.brokers).set("reconnect.backoff.max.ms", "500");
        if self.brokers.contains(',') {
            // So that it soon gives up a broker of a cluster that has gone silent.
            config.set("socket.timeout.ms", "6000").set("topic.metadata.refresh.interval.ms", "2000");
        }
        config
    }

    pub fn admin(&self) -> AdminClient<DefaultClientContext> {
        self.config().create().unwrap()
    }

    pub(super) fn answers(&self) -> bool {
        self.metadata(None).is_some()
    }

    /// Creates the topics that are missing, with a replica on each live broker up to three.
    pub fn create_topics(&self, topics: &[impl AsRef<str>], partitions: i32) {
        let brokers = wait_for_some("the brokers", || self.metadata(None)).brokers().len();
        let new = |topic| NewTopic::new(topic, partitions, TopicReplication::Fixed(brokers.min(3) as i32));
        self.create(&topics.iter().map(|topic| new(topic.as_ref())).collect::<Vec<_>>());
    }

    /// What a new client hears of one topic, or of all.
    pub fn metadata(&self, topic: Option<&str>) -> Option<Metadata> {
        self.admin().inner().fetch_metadata(topic, REQUEST).ok().filter(|found| !found.brokers().is_empty())
    }

    /// Creates the topics that are missing, and waits until each partition has a leader.
    pub fn create(&self, topics: &[NewTopic]) {
        let admin = self.admin();
        let request = admin.create_topics(topics, &AdminOptions::new().request_timeout(Some(PATIENCE)));
        for outcome in finish(request).unwrap() {
            assert!(matches!(outcome, Ok(_) | Err((_, RDKafkaErrorCode::TopicAlreadyExists))), "{outcome:?}");
        }
        // The metadata names a leader before that leader serves, and an idempotent producer that starts in between
        // can have its first batch overtaken.
        for topic in topics {
            let serves = |partition| admin.inner().fetch_watermarks(topic.name, partition, REQUEST).is_ok();
            wait_for(&format!("leaders of {}", topic.name), || {
                partitions_of(admin.inner(), topic.name).is_some_and(|count| (0..count).all(serves))
            });
        }
    }

    /// Deletes each partition's records below its offset.
    pub fn delete_records(&self, below: &TopicPartitionList) {
        let admin = self.admin();
        // librdkafka can crash in this request if it has to look the leaders up.
        admin.inner().fetch_metadata(None, REQUEST).unwrap();
        finish(admin.delete_records(below, &AdminOptions::new())).unwrap();
    }

    /// One setting of a topic, be it the topic's own or a default.
    pub fn topic_setting(&self, topic: &str, key: &str) -> String {
        let admin = self.admin();
        wait_for_some(&format!("{key} of {topic}"), || {
            let found = finish(admin.describe_configs(&[ResourceSpecifier::Topic(topic)], &AdminOptions::new()));
            found.ok()?.pop()?.ok()?.get(key)?.value.clone()
        })
    }

    /// A `read_committed` reader from the start of `topic`. Waits for the topic to exist.
    pub fn reader(&self, topic: &str) -> Reader {
        self.reader_with(topic, &[])
    }

    fn reader_with(&self, topic: &str, settings: &[(&str, &str)]) -> Reader {
        let mut config = self.config();
        config.extend(settings.iter().map(|(name, value)| (name.to_string(), value.to_string())));
        config.set("group.id", "test-reader").set("enable.auto.commit", "false").set("auto.offset.reset", "earliest");
        config.set("isolation.level", "read_committed").set("enable.partition.eof", "true");
        config.set("fetch.wait.max.ms", "50").set("fetch.queue.backoff.ms", "10");
        let consumer: BaseConsumer = config.create().unwrap();
        let partitions = wait_for_some(&format!("topic {topic}"), || partitions_of(consumer.client(), topic));
        let mut all = TopicPartitionList::new();
        for partition in 0..partitions {
            all.add_partition_offset(topic, partition, Offset::Beginning).unwrap();
        }
        consumer.assign(&all).unwrap();
        Reader { consumer, topic: topic.into(), partitions }
    }

    /// Every committed record that `topic` has now, by partition and offset.
    pub fn read(&self, topic: &str) -> Vec<Message> {
        self.read_with(topic, &[])
    }

    /// As `read`, with more settings of the consumer.
    pub fn read_with(&self, topic: &str, settings: &[(&str, &str)]) -> Vec<Message> {
        let mut messages = Vec::new();
        self.scan(topic, settings, |message| messages.push(message));
        messages.sort_by_key(|message| (message.partition, message.offset));
        messages
    }

    /// Visits those records, each partition's in order, and keeps none.
    pub fn scan(&self, topic: &str, settings: &[(&str, &str)], mut visit: impl FnMut(Message)) {
        let (reader, start, mut ended) = (self.reader_with(topic, settings), Instant::now(), HashSet::new());
        while ended.len() < reader.partitions as usize {
            assert!(start.elapsed() < PATIENCE, "did not reach the end of {topic}");
            match reader.consumer.poll(REQUEST) {
                Some(Ok(message)) => visit(Message::from(&message)),
                Some(Err(KafkaError::PartitionEOF(partition))) => drop(ended.insert(partition)),
                _ => {}
            }
        }
    }

    /// The names of the topics that begin so, in order.
    pub fn topics(&self, prefix: &str) -> Vec<String> {
        let metadata = wait_for_some("the topics", || self.metadata(None));
        let names = metadata.topics().iter().map(|topic| topic.name()).filter(|name| name.starts_with(prefix));
        BTreeSet::from_iter(names.map(str::to_owned)).into_iter().collect()
    }

    /// The serial of the transactional id that a half of an instance, `INSTANCE/HALF`, last noted.
    pub fn noted_serial(&self, application: &str, producer: &str) -> Option<u64> {
        let notes = self.read(&format!("{application}-in-doubt"));
        let own = notes.iter().filter(|note| note.key == producer.as_bytes());
        own.filter_map(|note| note.json()["serial"].as_u64()).max()
    }

    pub fn transactional_id(&self, application: &str, producer: &str) -> Option<String> {
        Some(format!("{application}-{producer}-{}", self.noted_serial(application, producer)? % 1_024))
    }

    /// Leaves a transaction open in a topic, for as long as the producer lives.
    pub fn open_transaction(&self, topic: &str) -> BaseProducer {
        let producer: BaseProducer =
            self.config().set("transactional.id", topic).set("transaction.timeout.ms", "600000").create().unwrap();
        producer.init_transactions(PATIENCE).and_then(|()| producer.begin_transaction()).unwrap();
        producer.send(BaseRecord::to(topic).key("k").payload("v")).map_err(|(why, _)| why).unwrap();
        producer.flush(PATIENCE).unwrap();
        producer
    }

    /// An idempotent producer that partitions by key as the Java client does.
    pub fn producer(&self) -> Producer {
        let mut config = self.config();
        config.set("enable.idempotence", "true").set("partitioner", "murmur2_random");
        Producer(config.create_with_context(Failure::default()).unwrap())
    }
}

fn partitions_of<C: ClientContext>(client: &rdkafka::client::Client<C>, topic: &str) -> Option<i32> {
    let metadata = client.fetch_metadata(Some(topic), REQUEST).ok()?;
    Some(metadata.topics().first()?.partitions().len() as i32).filter(|&count| count > 0)
}

#[derive(Clone)]
pub struct Message {
    pub topic: String,
    pub partition: i32,
    pub offset: i64,
    /// Milliseconds since 1970.
    pub timestamp: i64,
    pub key: Vec<u8>,
    pub headers: Vec<(String, String)>,
    pub payload: Option<Vec<u8>>,
}

impl Message {
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.iter().rfind(|(found, _)| found == name).map(|(_, value)| value.as_str())
    }

    /// The payload, or null if that is not JSON.
    pub fn json(&self) -> Value {
        self.payload.as_ref().and_then(|payload| serde_json::from_slice(payload).ok()).unwrap_or_default()
    }

    /// As a record line.
    pub fn line(&self) -> Value {
        json!({
            "topic": self.topic, "partition": self.partition, "offset": self.offset, "ts": self.timestamp,
            "key": String::from_utf8_lossy(&self.key), "headers": self.headers,
            "payload": self.payload.as_deref().map(String::from_utf8_lossy),
        })
    }
}

impl std::fmt::Debug for Message {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(formatter, "{}", self.line())
    }
}

impl From<&BorrowedMessage<'_>> for Message {
    fn from(message: &BorrowedMessage) -> Self {
        let text = |value: Option<&[u8]>| String::from_utf8_lossy(value.unwrap_or_default()).into_owned();
        let headers = message.headers().into_iter().flat_map(Headers::iter);
        Self {
            topic: message.topic().into(),
            partition: message.partition(),
            offset: message.offset(),
            timestamp: message.timestamp().to_millis().unwrap_or_default(),
            key: message.key().unwrap_or_default().into(),
            headers: headers.map(|header| (header.key.into(), text(header.value))).collect(),
            payload: message.payload().map(Vec::from),
        }
    }
}

pub struct Reader {
    consumer: BaseConsumer,
    topic: String,
    partitions: i32,
}

impl Reader {
    /// The next record, if one comes in time. librdkafka retries its own errors, so they are passed over.
    pub fn next(&self, timeout: Duration) -> Option<Message> {
        let deadline = Instant::now() + timeout;
        loop {
            if let Ok(message) = self.consumer.poll(deadline.saturating_duration_since(Instant::now()))? {
                return Some(Message::from(&message));
            }
        }
    }

    /// Reads on until a record is `wanted`, and returns that one.
    #[track_caller]
    pub fn find(&self, what: &str, mut wanted: impl FnMut(&Message) -> bool) -> Message {
        let (deadline, mut last) = (Instant::now() + PATIENCE, None);
        while let Some(message) = deadline.checked_duration_since(Instant::now()).and_then(|left| self.next(left)) {
            if wanted(&message) {
                return message;
            }
            last = Some(message);
        }
        panic!("waited in vain for {what} on {}; the last record was {last:?}", self.topic)
    }
}

/// The first delivery that failed.
#[derive(Default)]
struct Failure(Mutex<Option<KafkaError>>);

impl ClientContext for Failure {}

impl ProducerContext for Failure {
    type DeliveryOpaque = ();

    fn delivery(&self, result: &DeliveryResult, (): ()) {
        if let Err((error, _)) = result {
            self.0.lock().unwrap().get_or_insert_with(|| error.clone());
        }
    }
}

pub struct Producer(BaseProducer<Failure>);

impl Producer {
    /// Queues the event, in binary mode. Blocks while the queue is full.
    pub fn send(&self, topic: &str, event: &Event) {
        let headers = event.headers().fold(OwnedHeaders::new_with_capacity(16), |headers, (name, value)| {
            headers.insert(Header { key: &name, value: Some(value) })
        });
        self.queue(BaseRecord::to(topic).key(&*event.key).payload(&*event.data).headers(headers));
    }

    /// Queues a record of JSON, or for null a tombstone.
    pub fn send_json(&self, topic: &str, key: &str, value: &Value) {
        let text = (!value.is_null()).then(|| value.to_string());
        self.queue(BaseRecord { payload: text.as_deref(), ..BaseRecord::to(topic).key(key) });
    }

    /// Queues a record line that has a partition, a `ts` and a key, and whose payload is JSON.
    pub fn send_line(&self, topic: &str, line: &Value) {
        let text = (!line["payload"].is_null()).then(|| line["payload"].to_string());
        let record = BaseRecord::to(topic).key(line["key"].as_str().unwrap()).timestamp(line["ts"].as_i64().unwrap());
        self.queue(BaseRecord {
            payload: text.as_deref(),
            ..record.partition(line["partition"].as_i64().unwrap() as i32)
        });
    }

    fn queue(&self, mut record: BaseRecord<str, str>) {
        let topic = record.topic;
        while let Err((error, refused)) = self.0.send(record) {
            assert_eq!(error.rdkafka_error_code(), Some(RDKafkaErrorCode::QueueFull), "cannot send to {topic}");
            self.0.poll(Duration::from_millis(10));
            record = refused;
        }
        self.0.poll(Duration::ZERO);
    }

    /// Waits until the broker has every event sent so far.
    pub fn flush(&self) {
        self.flush_for(PATIENCE);
    }

    pub fn flush_for(&self, patience: Duration) {
        // The wrapper waits in steps of 100 ms.
        let asked = Instant::now();
        while self.0.in_flight_count() > 0 {
            assert!(asked.elapsed() < patience, "some records are not delivered");
            self.0.poll(Duration::from_millis(2));
        }
        assert_eq!(self.0.context().0.lock().unwrap().take(), None, "a delivery failed");
    }
}
