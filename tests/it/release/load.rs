//! Puts what the release stored into a new broker and a new Redis.
//!
//! Every record gets its old offset again, since checkpoints, epochs and positions name offsets. Two things are
//! rewritten, and nothing else: topic ids, which a broker chooses, and each shard's `fresh`, which is a wall-clock time
//! after which Redis would be thrown away unread. Records get new timestamps.

use std::collections::{BTreeMap, VecDeque};
use std::fs;

use rdkafka::admin::{AdminOptions, NewTopic, TopicReplication};
use rdkafka::consumer::{BaseConsumer, CommitMode, Consumer};
use rdkafka::message::{Header, OwnedHeaders};
use rdkafka::producer::{BaseProducer, BaseRecord, Producer};
use rdkafka::{Offset, TopicPartitionList};
use serde_json::{Value, json};

use super::read_lines;
use crate::support::{Kafka, PATIENCE, Redis, finish, wait_for};

/// Each topic's id in the fixtures, and its id on the new broker.
pub struct TopicIds(Vec<(String, String)>);

impl TopicIds {
    fn rewrite(&self, text: &str) -> String {
        self.0.iter().fold(text.to_owned(), |text, (old, new)| text.replace(old, new))
    }
}

/// Bytes as text, with `%XX` for each that is not printable ASCII.
pub fn escape(bytes: &[u8]) -> Value {
    let plain = |byte: u8| (b' '..=b'~').contains(&byte) && byte != b'%';
    json!(bytes.iter().map(|&b| if plain(b) { char::from(b).into() } else { format!("%{b:02x}") }).collect::<String>())
}

fn unescape(text: &Value) -> Option<Vec<u8>> {
    let mut parts = text.as_str()?.split('%');
    let mut bytes = parts.next()?.as_bytes().to_vec();
    for (digits, rest) in parts.map(|part| part.split_at(2)) {
        bytes.push(u8::from_str_radix(digits, 16).unwrap());
        bytes.extend(rest.bytes());
    }
    Some(bytes)
}

/// A topic's id as librdkafka spells it. The Rust client cannot ask for one, so it is read from the broker's disk.
pub fn topic_id(kafka: &Kafka, topic: &str) -> Option<String> {
    let metadata = fs::read_to_string(kafka.dir.path().join(format!("data/{topic}-0/partition.metadata"))).ok()?;
    Some(metadata.split_once("topic_id: ")?.1.trim().replace('-', "+").replace('_', "/"))
}

fn text<'a>(line: &'a Value, field: &str) -> &'a str {
    line[field].as_str().unwrap()
}

/// Creates the topics and fills them.
pub fn topics(kafka: &Kafka) -> TopicIds {
    let lines = read_lines("stored/topics.jsonl");
    let (topics, records): (Vec<_>, Vec<_>) = lines.iter().partition(|line| line["ends"].is_array());
    let mut ids = TopicIds(Vec::new());
    for topic in &topics {
        create(kafka, topic);
        let id = kafka.process.wait_until("the topic has an id", || topic_id(kafka, text(topic, "topic")));
        ids.0.push((text(topic, "id").to_owned(), id));
    }

    let mut config = kafka.client().config();
    let plain: BaseProducer = config.set("enable.idempotence", "true").create().unwrap();
    let mut logs = BTreeMap::new();
    for topic in &topics {
        for (partition, end) in (0..).zip(topic["ends"].as_array().unwrap()) {
            let own = records.iter().filter(|line| line["topic"] == topic["topic"] && line["partition"] == partition);
            let own: Vec<&Value> = own.copied().collect();
            if *end == own.len() {
                for line in own {
                    let mut line = line.clone();
                    if line["topic"] == "pinned-manifest" {
                        line["value"] = ids.rewrite(text(&line, "value")).into();
                    }
                    send(&plain, text(topic, "topic"), partition, &line);
                }
            } else {
                logs.insert((text(topic, "topic"), partition), transactions(&own, end.as_u64().unwrap() as usize));
            }
        }
    }
    plain.flush(PATIENCE).unwrap();

    let producer: BaseProducer = config.set("transactional.id", "fixtures").create().unwrap();
    producer.init_transactions(PATIENCE).unwrap();
    while logs.values().any(|log| !log.is_empty()) {
        for commits in [false, true] {
            producer.begin_transaction().unwrap();
            for ((topic, partition), log) in &mut logs {
                let next = log.pop_front_if(|transaction| transaction.commits == commits);
                next.into_iter()
                    .flat_map(|next| next.records)
                    .for_each(|line| send(&producer, topic, *partition, line));
            }
            producer.flush(PATIENCE).unwrap();
            if commits { producer.commit_transaction(PATIENCE) } else { producer.abort_transaction(PATIENCE) }.unwrap();
        }
    }
    for topic in &topics {
        for (partition, end) in (0..).zip(topic["ends"].as_array().unwrap()) {
            let ends = || plain.client().fetch_watermarks(text(topic, "topic"), partition, PATIENCE).unwrap().1;
            wait_for(&format!("{}/{partition} to end at {end}", topic["topic"]), || *end == ends());
        }
    }
    ids
}

fn create(kafka: &Kafka, topic: &Value) {
    let (name, partitions) = (text(topic, "topic"), topic["ends"].as_array().unwrap().len() as i32);
    let new = NewTopic::new(name, partitions, TopicReplication::Fixed(1));
    let settings = topic["config"].as_object().unwrap();
    let new = settings.iter().fold(new, |new, (key, value)| new.set(key, value.as_str().unwrap()));
    let admin = kafka.client().admin();
    let created = finish(admin.create_topics([&new], &AdminOptions::new().request_timeout(Some(PATIENCE))));
    created.unwrap().remove(0).unwrap();
    // It exists, so this only waits for its leaders.
    kafka.client().create_topics(&[name], partitions);
}

struct Transaction<'a> {
    commits: bool,
    records: Vec<&'a Value>,
}

/// The transactions that put a partition's records at their offsets. Each one's marker takes an offset, as the
/// release's did. What is left of a gap, where records were purged or aborted, is filled by one that aborts.
fn transactions<'a>(records: &[&'a Value], end: usize) -> VecDeque<Transaction<'a>> {
    let offset = |line: &Value| line["offset"].as_u64().unwrap() as usize;
    let filler = |gap: usize| {
        assert_ne!(gap, 1, "no transaction takes just one offset; write the fixtures again");
        (gap > 0).then(|| Transaction { commits: false, records: vec![&Value::Null; gap - 1] })
    };
    let (mut all, mut next) = (VecDeque::new(), 0);
    for run in records.chunk_by(|a, b| offset(a) + 1 == offset(b)) {
        all.extend(filler(offset(run[0]) - next));
        all.push_back(Transaction { commits: true, records: run.to_vec() });
        next = offset(run[0]) + run.len() + 1;
    }
    all.extend(filler(end - next));
    all
}

fn send(producer: &BaseProducer, topic: &str, partition: i32, line: &Value) {
    let headers = line["headers"].as_object().into_iter().flatten();
    let headers =
        headers.fold(OwnedHeaders::new(), |all, (key, value)| all.insert(Header { key, value: value.as_str() }));
    // A compacted topic takes no filler without a key.
    let key = if line.is_null() { Some(b"filler".to_vec()) } else { unescape(&line["key"]) };
    let value = unescape(&line["value"]);
    let record = BaseRecord::<[u8], [u8]>::to(topic).partition(partition).headers(headers);
    producer
        .send(BaseRecord { key: key.as_deref(), payload: value.as_deref(), ..record })
        .map_err(|(why, _)| why)
        .unwrap();
}

/// Commits the group's offsets, with their metadata.
pub fn offsets(kafka: &Kafka) {
    let mut list = TopicPartitionList::new();
    for line in read_lines("stored/offsets.jsonl") {
        let mut entry = list.add_partition(text(&line, "topic"), line["partition"].as_i64().unwrap() as i32);
        entry.set_offset(Offset::Offset(line["offset"].as_i64().unwrap())).unwrap();
        entry.set_metadata(text(&line, "metadata"));
    }
    let consumer: BaseConsumer = kafka.client().config().set("group.id", "pinned").create().unwrap();
    wait_for("the group's coordinator to take offsets", || consumer.commit(&list, CommitMode::Sync).is_ok());
}

pub fn redis(redis: &Redis, ids: &TopicIds) {
    let mut connection = redis.connection().unwrap();
    for line in read_lines("stored/redis.jsonl") {
        let (key, is_meta) = (unescape(&line["key"]), text(&line, "key").ends_with(":meta"));
        for (name, value) in line["fields"].as_object().unwrap() {
            let value = match &**name {
                "lineage" if is_meta => json!(ids.rewrite(value.as_str().unwrap())),
                "fresh" if is_meta => json!(jiff::Timestamp::now().as_millisecond().to_string()),
                _ => value.clone(),
            };
            let (name, value) = (unescape(&json!(name)), unescape(&value));
            let (command, pair) =
                if line["type"] == "zset" { ("ZADD", (value, name)) } else { ("HSET", (name, value)) };
            redis::cmd(command).arg(&key).arg(pair).exec(&mut connection).unwrap();
        }
    }
}
