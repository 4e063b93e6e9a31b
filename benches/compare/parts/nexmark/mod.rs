//! Five of Nexmark's queries, on JSON with no keys.

mod answers;

use std::collections::BTreeMap;
use std::thread::sleep;
use std::time::{Duration, Instant};

use nexmark::EventGenerator;
use nexmark::config::NexmarkConfig;
use nexmark::event::{Event, EventType};
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::producer::{BaseProducer, BaseRecord, Producer};
use rdkafka::{Message, Offset, TopicPartitionList};
use serde_json::{Value, json};

use super::throughput::PEER_FOR_THROUGHPUT;
use crate::bench::{Bench, PARTITIONS};
use crate::contender::{Contender, Job};
use crate::job::{consumer, scan};
use crate::meter::{Cost, Meter, peak_mb, written};
use crate::options::Side;
use crate::support::PATIENCE;

const QUERIES: [&str; 5] = ["q2", "q3", "q5", "q8", "q11"];
const WINDOWED: [&str; 3] = ["q5", "q8", "q11"];

/// The peer runs these faster on stores in memory, and the others on RocksDB.
const IN_MEMORY: ([&str; 2], &str) =
    (["q5", "q8"], "org.apache.kafka.streams.state.BuiltInDslStoreSuppliers$InMemoryDslStoreSuppliers");

/// The events that close the windows are this many milliseconds later than the rest. It is past the peer's grace.
const CLOSING: u64 = 20_000_000;

/// Their ids begin here, and they are so many for each partition that they reach all of the peer's tasks.
const CLOSING_IDS: (usize, usize) = (500_000_000, 20);

pub fn run(bench: &Bench) {
    let queries: Value = serde_saphyr::from_str(include_str!("queries.yaml")).unwrap();
    let sides = [Contender::tidemark("tidemark", ""), Contender::warm_peer(PEER_FOR_THROUGHPUT)];
    let chosen = Vec::from_iter(
        QUERIES
            .into_iter()
            .filter(|it| bench.options.queries.is_empty() || bench.options.queries.contains(&it.to_string())),
    );
    let mut rates = BTreeMap::<_, Vec<f64>>::new();
    for name in &chosen {
        let (query, sources) = (&queries[name], &queries[name]["sources"]);
        let events = events(bench.scaled(1_000_000), sources[0] == "bids");
        let expected = tally(answers::of(name, &events).into_iter());
        bench.alternate(&sides, bench.options.warm_ups, |contender| {
            let subject = format!("{name}, {}", contender.name);
            let (cost, peak) = measure(bench, contender, (name, query), &events, &expected);
            let (count, record) = (events.len() as f64, |measure, value| bench.record(&subject, measure, value));
            record("events_per_cpu_second", count / cost.of(contender.side));
            record("events_per_second", count / cost.wall);
            record("broker_us_per_event", cost.broker * 1e6 / count);
            if contender.side == Side::Tidemark {
                record("redis_us_per_event", cost.redis * 1e6 / count);
                record("process_peak_mb", peak);
            }
        });
        for side in sides.iter().map(|side| side.name) {
            let rounds = bench.rounds(&format!("{name}, {side}"), "events_per_cpu_second");
            let logs = rates.entry(side).or_insert_with(|| vec![0.0; rounds.len()]);
            logs.iter_mut().zip(rounds).for_each(|(sum, rate)| *sum += rate.ln());
        }
    }
    for (side, logs) in rates.into_iter().filter(|_| chosen == QUERIES) {
        logs.into_iter()
            .for_each(|sum| bench.record(side, "mean_events_per_cpu_second", (sum / QUERIES.len() as f64).exp()));
    }
}

/// So many bids, or else persons and auctions, at Nexmark's own rate and proportions.
fn events(count: usize, are_bids: bool) -> Vec<Event> {
    let base_time = (jiff::Timestamp::now().as_second() as u64 / 10 * 10 - 30_000) * 1_000;
    let of = |kind, count| {
        EventGenerator::new(NexmarkConfig { base_time, ..NexmarkConfig::default() }).with_type_filter(kind).take(count)
    };
    match are_bids {
        true => of(EventType::Bid, count).collect(),
        false => of(EventType::Person, count / 4).chain(of(EventType::Auction, count / 4 * 3)).collect(),
    }
}

fn tally(results: impl Iterator<Item = Value>) -> BTreeMap<String, usize> {
    let mut tally = BTreeMap::new();
    for mut result in results {
        result.sort_all_objects();
        *tally.entry(result.to_string()).or_default() += 1;
    }
    tally
}

/// Spreads the events over the partitions in turn.
fn send(job: &Job, events: impl Iterator<Item = (usize, Event)>) {
    let producer: BaseProducer =
        job.kafka.config().set("enable.idempotence", "true").set("linger.ms", "50").create().unwrap();
    for (number, event) in events {
        let (topic, json) = match &event {
            Event::Person(person) => ("persons", serde_json::to_vec(person)),
            Event::Auction(auction) => ("auctions", serde_json::to_vec(auction)),
            Event::Bid(bid) => ("bids", serde_json::to_vec(bid)),
        };
        let (topic, json) = (job.topic(topic), json.unwrap());
        let record = || BaseRecord::<(), _>::to(&topic).payload(&json).timestamp(event.timestamp() as i64);
        while producer.send(record().partition(number as i32 % PARTITIONS)).is_err() {
            producer.poll(Duration::from_millis(10));
        }
        producer.poll(Duration::ZERO);
    }
    producer.flush(PATIENCE).unwrap();
}

/// Later events that give no result: the peer's windows close only when more records come.
fn closing(events: &[Event]) -> impl Iterator<Item = (usize, Event)> {
    let ([first, last], (ids, each)) = ([&events[0], &events[events.len() - 1]], CLOSING_IDS);
    let time = last.timestamp() + CLOSING;
    (0..each * PARTITIONS as usize).flat_map(move |number| {
        let later = |mut event: Event| {
            match &mut event {
                Event::Person(it) => (it.id, it.date_time, it.state) = (ids + number, time, "wa".into()),
                Event::Auction(it) => (it.seller, it.date_time, it.category) = (2 * ids + number, time, 11),
                Event::Bid(it) => {
                    (it.auction, it.bidder, it.date_time) = (123 * (ids / 123 + number) + 1, ids + number, time)
                }
            }
            (number, event)
        };
        [first.clone(), last.clone()].map(later)
    })
}

fn measure(
    bench: &Bench,
    contender: &Contender,
    (name, query): (&str, &Value),
    events: &[Event],
    expected: &BTreeMap<String, usize>,
) -> (Cost, f64) {
    let mut job = Job::new(bench.kafka(), false);
    let (sources, out) = (
        Vec::from_iter(query["sources"].as_array().unwrap().iter().map(|it| it.as_str().unwrap())),
        job.topic("ledger"),
    );
    let topics = Vec::from_iter(sources.iter().map(|source| job.topic(source)));
    job.kafka.create_topics(&topics, PARTITIONS);
    job.topology["sources"] =
        Value::from_iter(sources.iter().map(|it| (*it, json!({"topic": job.topic(it), "format": "json"}))));
    (job.topology["idle"], job.topology["processors"]) = ("off".into(), query["processors"].clone());
    job.topology["sinks"] = json!({"out": {"topic": out, "inputs": ["result"], "format": "json", "timestamp": "now"}});
    job.peer.extend([format!("job.query={name}"), format!("statestore.cache.max.bytes={}", 256 << 20)]);
    let (queries, stores) = IN_MEMORY;
    job.peer.extend(queries.contains(&name).then(|| format!("dsl.store.suppliers.class={stores}")));
    send(&job, events.iter().cloned().enumerate());

    let (group, mut partitions): (BaseConsumer, _) =
        (job.kafka.config().set("group.id", &job.app).create().unwrap(), TopicPartitionList::new());
    topics.iter().for_each(|topic| partitions.add_partition_range(topic, 0, PARTITIONS - 1));
    let read = || {
        let offsets = group.committed_offsets(partitions.clone(), PATIENCE).unwrap_or_default();
        offsets.elements().iter().map(|partition| partition.offset().to_raw().unwrap_or(0).max(0)).sum::<i64>()
    };
    assert_eq!(topics.iter().map(|topic| written(&job.kafka, topic)()).sum::<i64>(), events.len() as i64);
    let (outputs, running) = (consumer(&job.kafka, &out, Offset::Beginning).0, contender.start(bench, &job));
    let (meter, mut results) =
        (Meter::from_its_start(bench, &job, &running, contender.side), Results::new(name == "q5"));
    let (mut is_read, mut moved) = (false, (0, Instant::now()));
    while !(is_read && results.are(expected)) {
        let offsets = read();
        if offsets >= events.len() as i64 && !std::mem::replace(&mut is_read, true) && WINDOWED.contains(&name) {
            send(&job, closing(events));
        }
        std::iter::from_fn(|| outputs.poll(Duration::ZERO)).flatten().for_each(|message| results.add(&message));
        if moved.0 != offsets + results.all.len() as i64 {
            moved = (offsets + results.all.len() as i64, Instant::now());
        }
        assert!(moved.1.elapsed() < PATIENCE / 2, "{name}: {}", results.difference(expected));
        sleep(Duration::from_millis(50));
    }
    // A little longer for CPU, as tidemark writes Redis after it commits.
    let wall = meter.so_far().wall;
    sleep(Duration::from_millis(100));
    let (cost, peak) = (Cost { wall, ..meter.so_far() }, peak_mb(running.pid()));
    drop(meter);
    running.stop();
    let mut results = Results::new(name == "q5");
    scan(&job.kafka, &out, |message| results.add(message));
    assert!(results.are(expected), "{name}: {}", results.difference(expected));
    (cost, peak)
}

/// A query's output, as a stream or as a table.
struct Results {
    is_table: bool,
    all: BTreeMap<Vec<u8>, Value>,
}

impl Results {
    fn new(is_table: bool) -> Self {
        Self { is_table, all: BTreeMap::new() }
    }

    fn add(&mut self, message: &impl Message) {
        let key = if self.is_table { message.key().unwrap().to_vec() } else { self.all.len().to_be_bytes().into() };
        self.all.insert(key, serde_json::from_slice(message.payload().unwrap()).unwrap());
    }

    fn are(&self, expected: &BTreeMap<String, usize>) -> bool {
        self.all.len() == expected.values().sum::<usize>() && tally(self.all.values().cloned()) == *expected
    }

    fn difference(&self, expected: &BTreeMap<String, usize>) -> String {
        let found = tally(self.all.values().cloned());
        let [missing, extra] = [(expected, &found), (&found, expected)]
            .map(|(one, other)| one.iter().find(|(it, count)| other.get(*it) != Some(count)));
        format!(
            "{} results for {}; the first missing is {missing:?}, and the first extra {extra:?}",
            self.all.len(),
            expected.values().sum::<usize>()
        )
    }
}
