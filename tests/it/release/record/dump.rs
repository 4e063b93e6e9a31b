//! Reads topics, a group's offsets and Redis into the lines that `load` puts back.

use std::collections::BTreeMap;

use rdkafka::TopicPartitionList;
use rdkafka::admin::{AdminOptions, ConfigSource, ResourceSpecifier};
use rdkafka::consumer::{BaseConsumer, Consumer};
use serde_json::{Value, json};

use crate::release::load::{escape, topic_id};
use crate::support::{Client, Kafka, PATIENCE, Redis, finish};

fn partitions(client: &Client, topic: &str) -> std::ops::Range<i32> {
    0..client.admin().inner().fetch_metadata(Some(topic), PATIENCE).unwrap().topics()[0].partitions().len() as i32
}

/// For each topic a line about it, and a line for each committed record.
pub fn topics(kafka: &Kafka, topics: &[&str]) -> Vec<Value> {
    let (client, mut lines) = (kafka.client(), Vec::new());
    let admin = client.admin();
    for topic in topics {
        let asked = [ResourceSpecifier::Topic(topic)];
        let described = finish(admin.describe_configs(&asked, &AdminOptions::new()));
        let entries = described.unwrap().remove(0).unwrap().entries;
        let own = entries.into_iter().filter(|entry| entry.source == ConfigSource::DynamicTopic);
        let config: BTreeMap<_, _> = own.map(|entry| (entry.name, entry.value)).collect();
        let end = |partition| admin.inner().fetch_watermarks(topic, partition, PATIENCE).unwrap().1;
        let ends: Vec<i64> = partitions(&client, topic).map(end).collect();
        lines.push(json!({"topic": topic, "id": topic_id(kafka, topic).unwrap(), "ends": ends, "config": config}));
        lines.extend(client.read(topic).into_iter().map(|record| {
            let mut line = json!({"topic": topic, "partition": record.partition, "offset": record.offset});
            if !record.key.is_empty() {
                line["key"] = escape(&record.key);
            }
            if !record.headers.is_empty() {
                line["headers"] = record.headers.into_iter().collect();
            }
            line["value"] = record.payload.as_deref().map(escape).into();
            line
        }));
    }
    lines
}

pub fn offsets(client: &Client, topics: &[&str]) -> Vec<Value> {
    let mut list = TopicPartitionList::new();
    for topic in topics {
        partitions(client, topic).for_each(|partition| _ = list.add_partition(topic, partition));
    }
    let consumer: BaseConsumer = client.config().set("group.id", "pinned").create().unwrap();
    let committed = consumer.committed_offsets(list, PATIENCE).unwrap();
    let line = |one: &rdkafka::topic_partition_list::TopicPartitionListElem| {
        let offset = one.offset().to_raw();
        // The client cannot give the metadata of an offset that was never committed.
        let metadata = if offset >= Some(0) { one.metadata() } else { "" };
        json!({"topic": one.topic(), "partition": one.partition(), "offset": offset, "metadata": metadata})
    };
    committed.elements().iter().map(line).collect()
}

/// Every key that does not expire. A sorted set's fields are its members, with their scores.
pub fn redis(redis: &Redis) -> Vec<Value> {
    let mut keys: Vec<String> = redis.command(&["KEYS", "*"]);
    keys.retain(|key| redis.command::<i64>(&["TTL", key]) == -1);
    keys.sort();
    let line = |key: &String| {
        let kind: String = redis.command(&["TYPE", key]);
        let read: &[&str] = if kind == "zset" { &["ZRANGE", key, "0", "-1", "WITHSCORES"] } else { &["HGETALL", key] };
        let fields: BTreeMap<Vec<u8>, Vec<u8>> = redis.command(read);
        let field = |(name, value): (&Vec<u8>, &Vec<u8>)| (escape(name).as_str().unwrap().to_owned(), escape(value));
        json!({"key": escape(key.as_bytes()), "type": kind, "fields": fields.iter().map(field).collect::<Value>()})
    };
    keys.iter().map(line).collect()
}
