//! One group of a million members: what a page of it costs, and what its expiry does to its partition.

use std::thread::sleep;
use std::time::{Duration, Instant};

use redis::Value as Reply;
use serde_json::{Value, json};

use crate::bench::Bench;
use crate::contender::{Contender, Job, Running, settled};
use crate::meter::peak_mb;
use crate::support::{Event, Instance, PATIENCE};

/// Long enough for a restart and the pages.
const RETENTION: &str = "25s";

pub fn run(bench: &Bench) {
    bench.alternate(&[Contender::tidemark("tidemark", "")], 0, |contender| {
        let (members, record) =
            (bench.scaled(1_000_000), |measure, value| bench.record(contender.name, measure, value));
        let mut job = Job::new(bench.kafka(), false).reading_live(1);
        job.topology["partitions"] = json!(1);
        job.topology["processors"]["groups"]["retention"] = json!(RETENTION);
        let (producer, topic) = (job.kafka.producer(), job.topic("live"));
        let name = |member| format!("m{member:07}");
        (0..members).for_each(|member| producer.send(&topic, &Event::terminal("large", &name(member), true)));
        producer.flush();
        let first = contender.start_tidemark(bench, &job);
        wait_for_revision(&first, "large", members, 10 * PATIENCE);
        Running::Tidemark(first).stop();

        // A new process, whose peak is not that of the loading.
        let instance = contender.start_tidemark(bench, &job);
        instance.wait_until("every task runs", || settled(&instance).filter(|&tasks| tasks == 2));
        record("idle_process_peak_mb", peak_mb(instance.pid()));
        job.redis.command::<()>(&["CONFIG", "SET", "slowlog-log-slower-than", "100", "slowlog-max-len", "100000"]);
        for (measure, query, wanted) in [("page_ms", "limit=100", 100), ("search_ms", "status=failed", 0)] {
            let start = Instant::now();
            let page = instance.get(&format!("/v1/groups/large?after={}&{query}", name(members / 2))).json();
            record(measure, start.elapsed().as_secs_f64() * 1e3);
            assert_eq!(page["members"].as_array().map(Vec::len), Some(wanted), "{page}");
        }
        record("paging_process_peak_mb", peak_mb(instance.pid()));
        record("paging_slowest_redis_command_ms", slowest_command(&job));

        // Another group of the same partition gets one result after another.
        let hash = format!("{}:{{groups:0}}:k:large", job.app);
        let (mut probes, mut longest, mut began) = (0, Duration::ZERO, None);
        while let left @ 1.. = job.redis.command::<usize>(&["HLEN", &hash]) {
            let start = Instant::now();
            began = began.or((left < members).then_some(start));
            probes += 1;
            producer.send(&topic, &Event::terminal("small", &name(probes), true));
            wait_for_revision(&instance, "small", probes, 3 * PATIENCE);
            longest = longest.max(start.elapsed());
        }
        assert_eq!(instance.get("/v1/groups/large?limit=0").status, 404);
        record("clearing_seconds", began.map_or(longest, |began| began.elapsed()).as_secs_f64());
        record("clearing_longest_wait_seconds", longest.as_secs_f64());
        record("clearing_process_peak_mb", peak_mb(instance.pid()));
        record("clearing_slowest_redis_command_ms", slowest_command(&job));
        Running::Tidemark(instance).stop();
    });
}

fn wait_for_revision(instance: &Instance, group: &str, revision: usize, patience: Duration) {
    let (path, start) = (format!("/v1/groups/{group}?limit=0"), Instant::now());
    while serde_json::from_str::<Value>(&instance.get(&path).body).unwrap()["revision"] != revision {
        assert!(start.elapsed() < patience, "group {group} does not come to revision {revision}");
        sleep(Duration::from_millis(10));
    }
}

/// In milliseconds, since it was last asked.
fn slowest_command(job: &Job) -> f64 {
    let entries: Vec<Vec<Reply>> = job.redis.command(&["SLOWLOG", "GET", "-1"]);
    job.redis.command::<()>(&["SLOWLOG", "RESET"]);
    let micros = entries.iter().filter_map(|entry| if let Reply::Int(micros) = entry[2] { Some(micros) } else { None });
    micros.max().unwrap_or(0) as f64 / 1e3
}
