//! An aggregate of plain JSON, with the same records spread over 100,000 keys and over 1,000,000.

use std::collections::HashMap;

use rdkafka::Message;
use serde_json::{Value, json};

use crate::bench::{Bench, PARTITIONS};
use crate::contender::{Contender, Job};
use crate::job::scan;
use crate::meter::{Meter, peak_mb, written};
use crate::options::Side;

const SIZES: [(&str, usize); 2] = [("100,000 keys", 100_000), ("1,000,000 keys", 1_000_000)];

pub fn run(bench: &Bench) {
    let (records, client) = (bench.scaled(2_000_000), bench.client());
    let topic = |name| format!("sales-{}", SIZES.iter().position(|size| size.0 == name).unwrap());
    for (name, keys) in SIZES {
        let (producer, topic, mut random) = (client.producer(), topic(name), fastrand::Rng::with_seed(1));
        client.create_topics(&[&topic], PARTITIONS);
        let mut customers = Vec::from_iter((0..records).map(|sale| sale % bench.scaled(keys)));
        random.shuffle(&mut customers);
        for (sale, customer) in customers.into_iter().enumerate() {
            let value = json!({"customer": format!("customer-{customer:07}"), "amount": 1 + sale % 100, "item": "tea"});
            producer.send_json(&topic, &sale.to_string(), &value);
        }
        producer.flush();
    }
    bench.alternate(&SIZES.map(|(name, _)| Contender::tidemark(name, "")), 0, |contender| {
        measure(bench, contender, &topic(contender.name), records);
    });
}

fn measure(bench: &Bench, contender: &Contender, topic: &str, records: usize) {
    let mut job = Job::new(bench.kafka(), false);
    let (out, fields) = (job.topic("ledger"), json!({"sales": "count", "total": {"sum": "value.amount"}}));
    job.topology["sources"] = json!({"sales": {"topic": topic, "format": "json"}});
    job.topology["processors"] =
        json!({"totals": {"type": "aggregate", "inputs": ["sales"], "by": "value.customer", "fields": fields}});
    job.topology["sinks"] = json!({"totals": {"topic": out, "inputs": ["totals"], "format": "json"}});
    let is_whole = |stalled: bool| {
        let mut rows = HashMap::new();
        scan(&job.kafka, &out, |message| {
            let row: Value = serde_json::from_slice(message.payload().unwrap()).unwrap();
            rows.insert(
                message.key().unwrap().to_vec(),
                ["sales", "total"].map(|it| row[it].as_u64().unwrap() as usize),
            );
        });
        let [sales, total] = [0, 1].map(|field| rows.values().map(|row| row[field]).sum::<usize>());
        let is_right = (sales, total) == (records, (0..records).map(|sale| 1 + sale % 100).sum());
        assert!(is_right || sales < records && !stalled, "{sales} of {records} sales come to {total}");
        is_right
    };
    let (progress, running) = (written(&job.kafka, &out), contender.start(bench, &job));
    let cost = Meter::start(bench, &job, running.pid(), Side::Tidemark).until(records as i64, progress, is_whole);
    for (measure, value) in [
        ("records_per_second", records as f64 / cost.wall),
        ("process_us_per_record", cost.process * 1e6 / records as f64),
        ("redis_us_per_record", cost.redis * 1e6 / records as f64),
        ("process_peak_mb", peak_mb(running.pid())),
        ("redis_peak_mb", peak_mb(job.redis.process.pid())),
    ] {
        bench.record(contender.name, measure, value);
    }
    running.stop();
}
