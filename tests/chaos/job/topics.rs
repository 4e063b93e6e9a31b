//! Reading whole topics with `read_committed`, fast enough for millions of records.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::KafkaError;
use rdkafka::message::{BorrowedMessage, Headers};
use rdkafka::{Message, Offset, TopicPartitionList};

use crate::support::{Client, PATIENCE, wait_for_some};

/// A consumer of every partition of `topic` from `start`, and the number of those partitions.
pub fn consumer(kafka: &Client, topic: &str, start: Offset) -> (BaseConsumer, usize) {
    let mut config = kafka.config();
    config.set("group.id", "checker").set("enable.auto.commit", "false").set("auto.offset.reset", "earliest");
    config.set("isolation.level", "read_committed").set("enable.partition.eof", "true");
    config.set("fetch.wait.max.ms", "50").set("fetch.queue.backoff.ms", "5").set("log_level", "2");
    let consumer: BaseConsumer = config.create().unwrap();
    let partitions = wait_for_some(&format!("topic {topic}"), || {
        let metadata = consumer.fetch_metadata(Some(topic), Duration::from_secs(5)).ok()?;
        Some(metadata.topics().first()?.partitions().len()).filter(|&count| count > 0)
    });
    let mut all = TopicPartitionList::new();
    (0..partitions).for_each(|partition| all.add_partition_offset(topic, partition as i32, start).unwrap());
    consumer.assign(&all).unwrap();
    (consumer, partitions)
}

/// Visits every committed record that `topic` has now, each partition's in order.
pub fn scan(kafka: &Client, topic: &str, mut visit: impl FnMut(&BorrowedMessage)) {
    let (consumer, partitions) = consumer(kafka, topic, Offset::Beginning);
    let (mut ended, mut heard) = (HashSet::new(), Instant::now());
    while ended.len() < partitions {
        match consumer.poll(Duration::from_secs(1)) {
            Some(Ok(message)) => visit(&message),
            Some(Err(KafkaError::PartitionEOF(partition))) => drop(ended.insert(partition)),
            _ => {
                assert!(heard.elapsed() < PATIENCE, "did not reach the end of {topic}");
                continue;
            }
        }
        heard = Instant::now();
    }
}

/// Empty if the header is absent.
pub fn header<'a>(message: &'a BorrowedMessage, name: &str) -> &'a str {
    let found = message.headers().and_then(|headers| headers.iter().filter(|header| header.key == name).last());
    found.and_then(|header| str::from_utf8(header.value?).ok()).unwrap_or_default()
}
