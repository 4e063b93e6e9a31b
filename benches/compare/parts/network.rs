//! Behind a proxy: with the servers at a distance, and how many requests an idle instance sends them.

use std::thread::sleep;
use std::time::{Duration, Instant};

use rdkafka::{Message, Offset};
use serde_json::json;

use super::throughput::{PEER_FOR_THROUGHPUT, measure_job};
use crate::bench::{Bench, broker, produce};
use crate::contender::{Contender, Job, settled};
use crate::job::consumer;
use crate::link::Link;
use crate::meter::Meter;
use crate::options::Side;
use crate::support::{Event, Instance, Kafka, PATIENCE};

const TO_KAFKA: Duration = Duration::from_millis(10);
const TO_REDIS: Duration = Duration::from_millis(1);

/// The API key of a fetch.
const FETCH: u16 = 1;

fn linked_broker() -> (Link, Kafka) {
    let link = Link::start();
    let kafka = broker(Some(link.port));
    link.lead_to(kafka.port);
    (link, kafka)
}

fn ready(bench: &Bench, contender: &Contender, job: &Job) -> Instance {
    let instance = contender.start_tidemark(bench, job);
    instance.wait_ready();
    instance.wait_until("every task runs", || settled(&instance));
    instance
}

/// Gives what times one event after a pause, in milliseconds until its ledger event. Both pass around any proxy.
fn lone_events(job: &Job) -> impl FnMut(Duration) -> f64 {
    let (ledger, producer) = (consumer(&job.kafka, &job.topic("ledger"), Offset::Beginning).0, job.kafka.producer());
    let (topic, mut number) = (job.topic("live"), 0);
    move |pause| {
        sleep(pause);
        number += 1;
        let sent = Instant::now();
        let group = format!("lone-{number}");
        producer.send(&topic, &Event::started(&group, json!({"expected": 1})));
        producer.flush();
        while !matches!(ledger.poll(Duration::from_millis(100)), Some(Ok(it)) if it.key() == Some(group.as_bytes())) {
            assert!(sent.elapsed() < PATIENCE, "the ledger has stopped");
        }
        sent.elapsed().as_secs_f64() * 1e3
    }
}

/// The median of 25, after as many that warm the way up.
fn usual(lone: &mut impl FnMut(Duration) -> f64) -> f64 {
    let mut times = Vec::from_iter((0..50).map(|_| lone(Duration::from_millis(150)))).split_off(25);
    times.sort_by(f64::total_cmp);
    times[times.len() / 2]
}

pub fn distant(bench: &Bench) {
    let ((link, kafka), workload) = (linked_broker(), bench.unsigned());
    produce(&kafka.client(), "input", workload);
    // The peer too gets the buffers that the distance needs.
    let peer = Contender::warm_peer(PEER_FOR_THROUGHPUT);
    let sides = [Contender::tidemark("tidemark", ""), Contender::tidemark("tidemark, near", ""), peer];
    bench.alternate(&sides, bench.options.warm_ups, |contender| {
        let times = u32::from(!contender.name.ends_with("near"));
        link.set_round_trip(TO_KAFKA * times);
        let linked = |mut job: Job| {
            let redis = Link::start();
            redis.lead_to(job.redis.port);
            redis.set_round_trip(TO_REDIS * times);
            job.redis_url = format!("redis://127.0.0.1:{}", redis.port);
            job.peer.push("consumer.fetch.max.bytes=16777216".into());
            job
        };
        measure_job(bench, contender, &linked(Job::new(&kafka, false).reading("input")), workload);
        if contender.side == Side::Tidemark {
            let job = linked(Job::new(&kafka, false).reading_live(12));
            let instance = ready(bench, contender, &job);
            bench.record(contender.name, "lone_event_ms", usual(&mut lone_events(&job)));
            assert!(instance.terminate().success());
        }
    });
}

pub fn idle(bench: &Bench) {
    let (link, kafka) = linked_broker();
    let shapes = ["12 partitions", "200 partitions", "12, with a window"].map(|name| Contender::tidemark(name, ""));
    bench.alternate(&shapes, 0, |contender| {
        let partitions = if contender.name.starts_with("200") { 200 } else { 12 };
        let mut job = Job::new(&kafka, false).reading_live(partitions);
        job.topology["partitions"] = partitions.into();
        if contender.name.ends_with("window") {
            (job.topology["idle"], job.topology["processors"]["counts"]) = (
                "5s".into(),
                json!({"type": "aggregate", "inputs": ["responses"], "window": {"tumbling": "1s"}, "grace": "0s", "fields": {"n": "count"}}),
            );
            job.topology["sinks"]["counts"] = json!({"topic": job.topic("facts"), "inputs": ["counts"], "format": "json"});
        }
        let instance = ready(bench, contender, &job);
        let (mut lone, record) = (lone_events(&job), |measure, value| bench.record(contender.name, measure, value));
        record("lone_event_ms", usual(&mut lone));

        // Those that scripts run count too.
        let commands = || {
            let info: String = job.redis.command(&["INFO", "stats"]);
            info.lines().find_map(|line| line.strip_prefix("total_commands_processed:")?.trim().parse::<f64>().ok()).unwrap()
        };
        let quiet = Duration::from_secs(60).mul_f64(bench.options.scale.min(1.0));
        sleep(quiet / 4);
        let (before, _, meter) = (commands(), link.take_requests(), Meter::start(bench, &job, instance.pid(), Side::Tidemark));
        sleep(quiet * 3 / 4);
        let (requests, cost) = (link.take_requests(), meter.so_far());
        eprintln!("  requests by API key: {requests:?}");
        record("kafka_requests_per_second", requests.values().sum::<u64>() as f64 / cost.wall);
        record("fetches_per_second", requests.get(&FETCH).copied().unwrap_or(0) as f64 / cost.wall);
        record("redis_commands_per_second", (commands() - before) / cost.wall);
        record("own_cores", cost.process / cost.wall);
        record("broker_cores", cost.broker / cost.wall);
        record("first_event_ms", lone(Duration::ZERO));
        assert!(instance.terminate().success());
    });
}
