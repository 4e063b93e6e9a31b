//! The time from an input to its committed output under a steady load: with no step, and through a join with a table.

use std::thread::{self, sleep};
use std::time::{Duration, Instant};

use rdkafka::{Message, Offset};
use serde_json::json;

use crate::bench::{Bench, PARTITIONS};
use crate::contender::{Contender, Job, settled};
use crate::job::consumer;
use crate::support::PATIENCE;

/// Records a second. The table has this many rows, and a tenth as many changes a second.
const RATE: usize = 1_000;

pub fn run(bench: &Bench) {
    bench.alternate(&["no join", "latest", "event"].map(|name| Contender::tidemark(name, "")), 0, |contender| {
        let (mut job, records) = (Job::new(bench.kafka(), false), bench.scaled(20 * RATE));
        let [live, rows, out] = ["live", "rows", "ledger"].map(|name| job.topic(name));
        job.kafka.create_topics(&[&live, &rows], PARTITIONS);
        job.topology["sources"] = json!({"live": {"topic": live, "format": "json"}});
        job.topology["processors"] = json!({"step": {"type": "stream", "inputs": ["live"]}});
        job.topology["sinks"] = json!({"out": {"topic": out, "inputs": ["step"], "format": "json"}});
        if contender.name != "no join" {
            job.topology["sources"]["rows"] = json!({"topic": rows, "format": "json", "table": true});
            job.topology["processors"]["step"] =
                json!({"type": "join", "inputs": ["live", "rows"], "as_of": contender.name, "value": "left + 0 * right"});
        }
        let producer = job.kafka.producer();
        (0..RATE).for_each(|row| producer.send_json(&rows, &row.to_string(), &json!(0)));
        producer.flush();
        let ((outputs, _), instance) = (consumer(&job.kafka, &out, Offset::Beginning), contender.start_tidemark(bench, &job));
        instance.wait_ready();
        instance.wait_until("every task runs", || settled(&instance));

        let start = Instant::now();
        let due = |number: usize| start + Duration::from_secs_f64(number as f64 / RATE as f64);
        let mut delays = thread::scope(|scope| {
            scope.spawn(|| {
                for number in 0..records {
                    sleep(due(number).saturating_duration_since(Instant::now()));
                    producer.send_json(&live, &(number % RATE).to_string(), &json!(number));
                    if number % 10 == 0 {
                        producer.send_json(&rows, &(number / 10 % RATE).to_string(), &json!(number));
                    }
                }
                producer.flush();
            });
            let next = |_| loop {
                if let Some(Ok(message)) = outputs.poll(Duration::from_secs(1)) {
                    let number: usize = serde_json::from_slice(message.payload().unwrap()).unwrap();
                    return (number, due(number).elapsed().as_secs_f64() * 1e3);
                }
                assert!(due(records).elapsed() < PATIENCE, "the output has stopped");
            };
            Vec::from_iter((0..records).map(next).filter(|(number, _)| *number >= records / 4).map(|(_, delay)| delay))
        });
        assert!(instance.terminate().success());
        delays.sort_by(f64::total_cmp);
        bench.record(contender.name, "p50_ms", delays[delays.len() / 2]);
        bench.record(contender.name, "p99_ms", delays[delays.len() * 99 / 100]);
    });
}
