//! Delivery: what a burst of wakes writes, and what waiting requests cost.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::thread::sleep;
use std::time::{Duration, Instant};

use rdkafka::{Message, Offset};
use serde_json::{Value, json};

use crate::bench::{Bench, PARTITIONS};
use crate::contender::{Contender, Job, settled};
use crate::job::{consumer, scan};
use crate::meter::{Meter, peak_mb, written};
use crate::options::Side;
use crate::support::{Event, Instance, PATIENCE, repository};

/// Lanes alone, with the options of the shipped topology or with none.
fn start(bench: &Bench, contender: &Contender, is_shipped: bool) -> (Job, Instance) {
    let shipped: Value =
        serde_saphyr::from_str(&std::fs::read_to_string(repository().join("topologies/try.yaml")).unwrap()).unwrap();
    let mut job = Job::new(bench.kafka(), false).reading_live(PARTITIONS);
    let mut lanes = if is_shipped { shipped["processors"]["lanes"].clone() } else { json!({"type": "lanes"}) };
    lanes["inputs"] = json!(["responses"]);
    job.topology["processors"] = json!({"lanes": lanes});
    job.topology["sinks"] = json!({"digests": {"topic": job.topic("digests"), "inputs": ["lanes.digests"]}});
    let instance = contender.start_tidemark(bench, &job);
    instance.wait_until("every task runs", || settled(&instance).filter(|&tasks| tasks > 0));
    (job, instance)
}

fn wake(lane: &str, id: usize) -> Event {
    let (locator, summary) = (json!({"repo": "acme/site", "issue": id + 1}), format!("Review pull request {id}"));
    let data = json!({"lane": lane, "kind": "pr", "id": id.to_string(), "summary": summary, "locator": locator, "hash": "77aa"});
    Event::new("dev.tidemark.wake.v1", lane, data)
}

pub fn burst(bench: &Bench) {
    bench.alternate(&["shipped options", "no options"].map(|name| Contender::tidemark(name, "")), 0, |contender| {
        let (job, instance) = start(bench, contender, contender.name == "shipped options");
        let (producer, topic) = (job.kafka.producer(), job.topic("live"));
        // Over a second, and half of them held, so that each changes what a digest says.
        for id in 0..500 {
            let mut event = wake("ops", id);
            event.data = event.data.replace("repo", if id % 2 == 0 { "repo" } else { "soft" });
            producer.send(&topic, &event);
            sleep(Duration::from_millis(2));
        }
        producer.flush();
        instance.wait_until("the last wake", || {
            (instance.get("/v1/lanes/ops").json()["observed_seq"] == 500).then_some(())
        });
        sleep(Duration::from_secs(1));
        let (mut digests, mut bytes) = (0.0, 0.0);
        scan(&job.kafka, &job.topic("digests"), |message| {
            (digests, bytes) = (digests + 1.0, bytes + message.payload_len() as f64)
        });
        bench.record(contender.name, "digests", digests);
        bench.record(contender.name, "digest_kb", bytes / 1e3);

        let (reader, _) = consumer(&job.kafka, &job.topic("digests"), Offset::Beginning);
        let lone = |number: usize| {
            sleep(Duration::from_millis(100));
            let (lane, sent) = (format!("lone-{number}"), Instant::now());
            producer.send(&topic, &wake(&lane, 0));
            // The end of a partition comes as an error.
            while !reader.poll(PATIENCE).expect("a digest").is_ok_and(|it| it.key() == Some(lane.as_bytes())) {}
            sent.elapsed().as_secs_f64() * 1e3
        };
        let mut delays = Vec::from_iter((0..101).map(lone));
        delays.sort_by(f64::total_cmp);
        bench.record(contender.name, "lone_wake_p50_ms", delays[50]);
        assert!(instance.terminate().success());
    });
}

pub fn waiting(bench: &Bench) {
    rlimit::increase_nofile_limit(u64::MAX).unwrap();
    bench.alternate(&["5,000 waiting", "none waiting"].map(|name| Contender::tidemark(name, "")), 1, |contender| {
        let (job, instance) = start(bench, contender, false);
        let (producer, topic) = (job.kafka.producer(), job.topic("live"));
        let wait = |number| {
            let mut stream = TcpStream::connect(instance.address()).unwrap();
            write!(stream, "GET /v1/lanes/idle-{number}/digest?wait=10m HTTP/1.0\r\n\r\n").unwrap();
            stream
        };
        let waiting =
            Vec::from_iter((0..if contender.name == "none waiting" { 0 } else { bench.scaled(5_000) }).map(wait));
        let commands = || job.redis.info("total_commands_processed").unwrap().parse::<f64>().unwrap();
        sleep(Duration::from_secs(5));
        let before = commands();
        sleep(Duration::from_secs(5));
        bench.record(contender.name, "idle_redis_commands_per_second", (commands() - before) / 5.0);

        // Held still, so that it meets a backlog and does not share the machine with the sender.
        let (wakes, progress) = (bench.scaled(100_000), written(&job.kafka, &job.topic("digests")));
        let events = Vec::from_iter((0..wakes).map(|number| wake(&format!("lane-{}", number % 10_000), number)));
        instance.freeze();
        events.iter().for_each(|event| producer.send(&topic, event));
        producer.flush();
        let meter = Meter::start(bench, &job, instance.pid(), Side::Tidemark);
        instance.thaw();
        let cost = meter.until(wakes as i64, progress, |is_stalled| !is_stalled || panic!("the digests have stopped"));
        bench.record(contender.name, "wakes_per_second", wakes as f64 / cost.wall);
        bench.record(contender.name, "wakes_per_cpu_second", wakes as f64 / (cost.process + cost.redis));

        let began = Instant::now();
        (0..waiting.len()).for_each(|number| producer.send(&topic, &wake(&format!("idle-{number}"), 0)));
        for (number, mut stream) in waiting.iter().enumerate() {
            let mut answer = String::new();
            stream.set_read_timeout(Some(PATIENCE)).and_then(|()| stream.read_to_string(&mut answer)).unwrap();
            assert!(answer.contains(&format!(r#""lane":"idle-{number}""#)), "{answer}");
        }
        if !waiting.is_empty() {
            bench.record(contender.name, "answering_all_seconds", began.elapsed().as_secs_f64());
        }
        bench.record(contender.name, "process_peak_mb", peak_mb(instance.pid()));
        assert!(instance.terminate().success());
    });
}
