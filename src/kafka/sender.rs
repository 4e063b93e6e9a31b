//! Produces records and hears of their delivery.

use std::collections::BTreeMap;
use std::ptr;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use rdkafka::bindings::{self as rd, rd_kafka_vtype_t as Kind};
use rdkafka::producer::{DeliveryResult, Producer, ProducerContext, ThreadedProducer};
use rdkafka::types::RDKafkaErrorCode;
use rdkafka::{ClientConfig, Message};

use super::client::Hooks;
use super::ffi::{self, Owned};
use super::{Error, Settings};
use crate::record::Record;
use crate::runtime::{OffsetRange, TaskId, lock};

/// How long a send waits for room in librdkafka's queue.
const FULL_FOR: Duration = Duration::from_secs(30);

/// What became of the records since the last flush.
#[derive(Default)]
struct Deliveries {
    /// Where tagged records went, with their tags.
    runs: Vec<(usize, OffsetRange)>,
    failure: Option<Error>,
}

impl Deliveries {
    /// A batch's records are reported one after the other, so most only lengthen the last run.
    fn add(&mut self, tag: usize, topic: &str, partition: i32, offset: i64) {
        match self.runs.last_mut() {
            Some((last, OffsetRange { partition: id, offsets }))
                if (*last, offsets.end, id.partition, &*id.topic) == (tag, offset, partition, topic) =>
            {
                offsets.end += 1;
            }
            _ => {
                let partition = TaskId { topic: topic.into(), partition };
                self.runs.push((tag, OffsetRange { partition, offsets: offset..offset + 1 }));
            }
        }
    }
}

pub(super) struct Reports {
    pub hooks: Hooks,
    deliveries: Mutex<Deliveries>,
}

/// Gives a type that has a `hooks` field the callbacks of [`Hooks`].
macro_rules! hooked {
    ($context:ty) => {
        impl rdkafka::ClientContext for $context {
            const ENABLE_REFRESH_OAUTH_TOKEN: bool = true;

            fn log(&self, level: rdkafka::config::RDKafkaLogLevel, facility: &str, message: &str) {
                self.hooks.log(level, facility, message);
            }

            fn stats_raw(&self, json: &[u8]) {
                self.hooks.stats_raw(json);
            }

            fn error(&self, error: rdkafka::error::KafkaError, reason: &str) {
                self.hooks.error(error, reason);
            }

            fn generate_oauth_token(
                &self,
                config: Option<&str>,
            ) -> Result<rdkafka::client::OAuthToken, Box<dyn std::error::Error>> {
                self.hooks.generate_oauth_token(config)
            }
        }
    };
}
pub(super) use hooked;

hooked!(Reports);

impl ProducerContext for Reports {
    type DeliveryOpaque = usize;

    fn delivery(&self, result: &DeliveryResult, tag: usize) {
        match result {
            Ok(_) if tag == 0 => {}
            Ok(message) => lock(&self.deliveries).add(tag, message.topic(), message.partition(), message.offset()),
            Err((error, message)) => {
                let failure = || Error::from(error.clone()).during(format_args!("writing to {}", message.topic()));
                lock(&self.deliveries).failure.get_or_insert_with(failure);
            }
        }
    }
}

/// A producer. Fields drop in order: the topics before their client.
pub(crate) struct Sender {
    topics: BTreeMap<String, Owned<rd::rd_kafka_topic_t>>,
    pub(super) producer: ThreadedProducer<Reports>,
}

impl Sender {
    pub(super) fn new(config: &ClientConfig, settings: &Settings) -> Result<Self, Error> {
        let reports = Reports { hooks: Hooks::new(settings), deliveries: Mutex::default() };
        Ok(Self { topics: BTreeMap::new(), producer: config.create_with_context(reports)? })
    }

    pub(super) fn native(&self) -> *mut rd::rd_kafka_t {
        self.producer.client().native_ptr()
    }

    /// The topics that it has been given records for.
    pub(super) fn topics(&self) -> Vec<&str> {
        self.topics.keys().map(String::as_str).collect()
    }

    /// Queues a record, for the partition of its key unless one is given. It waits while the queue is full.
    pub fn send(&mut self, topic: &str, partition: Option<i32>, record: &Record) -> Result<(), Error> {
        self.send_tagged(topic, partition, record, 0)
    }

    /// As `send`. `flush` says where the record went, under `tag`, unless that is 0.
    pub(super) fn send_tagged(
        &mut self,
        topic: &str,
        partition: Option<i32>,
        record: &Record,
        tag: usize,
    ) -> Result<(), Error> {
        let handle = match self.topics.get(topic) {
            Some(handle) => handle.get(),
            None => {
                // SAFETY: the handle is dropped before the producer.
                let handle = unsafe { ffi::topic(self.native(), topic)? };
                self.topics.entry(topic.to_owned()).or_insert(handle).get()
            }
        };
        let mut deadline = None;
        loop {
            match self.produce(handle, partition, record, tag) {
                Err(error)
                    if error.code == RDKafkaErrorCode::QueueFull
                        && Instant::now() < *deadline.get_or_insert_with(|| Instant::now() + FULL_FOR) =>
                {
                    std::thread::sleep(Duration::from_millis(1));
                }
                result => return result.map_err(|error| error.during(format_args!("writing to {topic}"))),
            }
        }
    }

    /// Waits until every record is delivered, and gives where the tagged ones went or the first failure.
    pub fn flush(&mut self, timeout: Duration) -> Result<Vec<(usize, OffsetRange)>, Error> {
        // SAFETY: the client is live. The wrapper's own flush would poll in steps of 100 ms.
        let flushed = ffi::check(unsafe { rd::rd_kafka_flush(self.native(), ffi::millis(timeout)) }, String::new);
        let Deliveries { runs, failure } = self.forget_deliveries();
        match (failure, flushed) {
            (Some(failure), _) => Err(failure),
            (None, Err(late)) => Err(self
                .producer
                .context()
                .hooks
                .trouble()
                .unwrap_or(late)
                .during("records were not delivered in time")),
            (None, Ok(())) => Ok(runs),
        }
    }

    /// Forgets what became of earlier records, and gives the first failure among them.
    pub(super) fn take_failure(&self) -> Option<Error> {
        self.forget_deliveries().failure
    }

    fn forget_deliveries(&self) -> Deliveries {
        std::mem::take(&mut *lock(&self.producer.context().deliveries))
    }

    fn produce(
        &self,
        topic: *mut rd::rd_kafka_topic_t,
        partition: Option<i32>,
        record: &Record,
        tag: usize,
    ) -> Result<(), Error> {
        type Value = rd::rd_kafka_vu_s__bindgen_ty_1;
        let memory = |bytes: Option<&[u8]>| Value {
            mem: rd::rd_kafka_vu_s__bindgen_ty_1__bindgen_ty_1 {
                ptr: bytes.map_or(ptr::null_mut(), |bytes| bytes.as_ptr().cast_mut().cast()),
                size: bytes.map_or(0, <[u8]>::len),
            },
        };
        // SAFETY: librdkafka copies the key, the value and each header. It takes the header list only on success.
        unsafe {
            let headers = if record.headers.is_empty() {
                ptr::null_mut()
            } else {
                rd::rd_kafka_headers_new(record.headers.len())
            };
            for (name, value) in &record.headers {
                let (bytes, size) = value.as_ref().map_or((ptr::null(), 0), |value| (value.as_ptr(), value.len()));
                rd::rd_kafka_header_add(
                    headers,
                    name.as_ptr().cast(),
                    name.len() as isize,
                    bytes.cast(),
                    size as isize,
                );
            }
            let parts = [
                (Kind::RD_KAFKA_VTYPE_RKT, Value { rkt: topic }),
                (Kind::RD_KAFKA_VTYPE_PARTITION, Value { i32_: partition.unwrap_or(-1) }),
                (Kind::RD_KAFKA_VTYPE_MSGFLAGS, Value { i: rd::RD_KAFKA_MSG_F_COPY }),
                (Kind::RD_KAFKA_VTYPE_KEY, memory(record.key.as_deref())),
                (Kind::RD_KAFKA_VTYPE_VALUE, memory(record.value.as_deref())),
                (Kind::RD_KAFKA_VTYPE_TIMESTAMP, Value { i64_: record.timestamp.unwrap_or(0) }),
                (Kind::RD_KAFKA_VTYPE_OPAQUE, Value { ptr: ptr::without_provenance_mut(tag) }),
                (Kind::RD_KAFKA_VTYPE_HEADERS, Value { headers }),
            ]
            .map(|(vtype, u)| rd::rd_kafka_vu_t { vtype, u });
            let produced = ffi::take_error(rd::rd_kafka_produceva(self.native(), parts.as_ptr(), parts.len()));
            if produced.is_err() && !headers.is_null() {
                rd::rd_kafka_headers_destroy(headers);
            }
            produced
        }
    }
}
