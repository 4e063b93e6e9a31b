//! Windows: their memory in a backfill, and the stall when many close at once.

use std::thread::sleep;
use std::time::{Duration, Instant};

use rdkafka::Message;
use serde_json::{Value, json};

use crate::bench::Bench;
use crate::contender::{Contender, Job};
use crate::job::scan;
use crate::meter::{Meter, peak_mb, written};
use crate::options::Side;
use crate::support::{Producer, wait_for};

const SOURCE_PARTITIONS: usize = 4;
const LENGTHS: [(&str, usize); 2] = [("short", 100_000), ("ten times as long", 1_000_000)];

/// Counts the records of a topic whose value is a time, by key and ten seconds.
fn job(bench: &Bench, topic: &str) -> Job {
    let mut job = Job::new(bench.kafka(), false);
    job.topology["idle"] = "off".into();
    job.topology["sources"] = json!({"in": {"topic": topic, "format": "json", "time": "value"}});
    job.topology["processors"] = json!({
        "kept": {"type": "filter", "inputs": ["in"], "where": "key != 'noise'"},
        "counts": {"type": "aggregate", "inputs": ["kept"], "window": {"tumbling": "10s"}, "grace": "0s", "emit": "final",
                   "fields": {"n": "count"}},
    });
    job.topology["sinks"] =
        json!({"out": {"topic": job.topic("ledger"), "inputs": ["counts"], "format": "json", "timestamp": "now"}});
    job
}

fn send(producer: &Producer, topic: &str, partition: usize, key: &str, time: usize) {
    let ts = jiff::Timestamp::now().as_millisecond();
    producer.send_line(topic, &json!({"partition": partition, "ts": ts, "key": key, "payload": time}));
}

/// False while records are missing from the results, and may yet come.
fn counts_all(job: &Job, records: usize, is_last_chance: bool) -> bool {
    let mut counted = 0;
    scan(&job.kafka, &job.topic("ledger"), |message| {
        counted += serde_json::from_slice::<Value>(message.payload().unwrap()).unwrap()["n"].as_u64().unwrap() as usize;
    });
    assert!(counted == records || counted < records && !is_last_chance, "{counted} of {records} records are counted");
    counted == records
}

/// Each partition has a record every 10 ms, and the first has nine more that a filter drops, so its time is ten times as slow.
pub fn backfill(bench: &Bench) {
    let (client, topic) =
        (bench.client(), |name| format!("history-{}", LENGTHS.iter().position(|it| it.0 == name).unwrap()));
    for (name, length) in LENGTHS {
        let (producer, topic) = (client.producer(), topic(name));
        client.create_topics(&[&topic], SOURCE_PARTITIONS as i32);
        for step in 0..bench.scaled(length) {
            (0..SOURCE_PARTITIONS).for_each(|partition| {
                send(&producer, &topic, partition, &format!("{partition}-{}", step % 250), step * 10)
            });
            (0..9).for_each(|_| send(&producer, &topic, 0, "noise", step * 10));
        }
        (0..SOURCE_PARTITIONS).for_each(|partition| send(&producer, &topic, partition, "noise", length * 100));
        producer.flush();
    }
    bench.alternate(&LENGTHS.map(|(name, _)| Contender::tidemark(name, "")), 0, |contender| {
        let length = bench.scaled(LENGTHS.iter().find(|it| it.0 == contender.name).unwrap().1);
        let (job, records) = (job(bench, &topic(contender.name)), length * SOURCE_PARTITIONS);
        let (progress, running) = (written(&job.kafka, &job.topic("ledger")), contender.start(bench, &job));
        let meter = Meter::start(bench, &job, running.pid(), Side::Tidemark);
        let cost = meter.until(records as i64 / 4, progress, |is_last| counts_all(&job, records, is_last));
        bench.record(contender.name, "records_per_second", (records + 9 * length) as f64 / cost.wall);
        bench.record(contender.name, "process_peak_mb", peak_mb(running.pid()));
        bench.record(contender.name, "redis_peak_mb", peak_mb(job.redis.process.pid()));
        running.stop();
    });
}

/// A probe is a record for a later window. Its delay lasts until a look-up shows it, which is after Kafka and Redis have it.
pub fn closing(bench: &Bench) {
    bench.alternate(&[Contender::tidemark("tidemark", "")], 0, |contender| {
        let (windows, producer) = (bench.scaled(1_000_000), bench.client().producer());
        let mut job = job(bench, "");
        let topic = job.topic("live");
        job.topology["sources"]["in"]["topic"] = topic.as_str().into();
        job.kafka.create_topics(&[&topic], 1);
        (0..windows).for_each(|key| send(&producer, &topic, 0, &key.to_string(), 0));
        producer.flush();
        let (progress, instance) = (written(&job.kafka, &job.topic("ledger")), contender.start_tidemark(bench, &job));
        let is_open = |key: &str| instance.get(&format!("/v1/tables/counts/{key}")).status == 200;
        while !(windows.saturating_sub(100)..windows).all(|key| is_open(&key.to_string())) {
            assert_eq!(instance.exited(), None);
            sleep(Duration::from_millis(500));
        }

        let (began, mut delays) = (Instant::now(), Vec::new());
        while progress() < windows as i64 {
            let (sent, key) = (Instant::now(), format!("probe-{}", delays.len()));
            send(&producer, &topic, 0, &key, 10_000);
            producer.flush();
            while !is_open(&key) {
                assert!(sent.elapsed() < Duration::from_secs(60), "a probe is lost");
                sleep(Duration::from_millis(5));
            }
            delays.push(sent.elapsed().as_secs_f64() * 1e3);
        }
        bench.record(contender.name, "closing_seconds", began.elapsed().as_secs_f64());
        wait_for("every window", || counts_all(&job, windows, false));
        delays.sort_by(f64::total_cmp);
        bench.record(contender.name, "probe_p50_ms", delays[delays.len() / 2]);
        bench.record(contender.name, "probe_longest_ms", delays[delays.len() - 1]);
        assert!(instance.terminate().success());
    });
}
