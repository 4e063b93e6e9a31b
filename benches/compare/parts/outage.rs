//! A server is away for a minute while the load goes on.

use std::thread::{self, sleep};
use std::time::{Duration, Instant};

use crate::bench::{Bench, PARTITIONS, broker};
use crate::contender::{Contender, Job, settled};
use crate::job::{GROUP_SIZE, Workload};
use crate::meter::{peak_mb, written};
use crate::options::Side;
use crate::support::{PATIENCE, Proxy, wait_for};

/// Terminals a second.
const RATE: f64 = 5000.0;
/// Seconds of load before the outage, and after it.
const MARGIN: f64 = 4.0;

pub fn run(bench: &Bench) {
    if !bench.includes(Side::Tidemark) {
        return;
    }
    // Both at once, as little but time passes in either.
    thread::scope(|scope| {
        scope.spawn(|| {
            let link = Proxy::start();
            let kafka = broker(Some(link.port));
            link.forward_to(kafka.port);
            measure(bench, "Kafka away", Job::new(&kafka, false), &link);
        });
        let (link, mut job) = (Proxy::start(), Job::new(bench.kafka(), false));
        link.forward_to(job.redis.port);
        job.redis_url = format!("redis://127.0.0.1:{}", link.port);
        measure(bench, "Redis away", job, &link);
    });
}

fn measure(bench: &Bench, name: &'static str, job: Job, link: &Proxy) {
    let (job, away) = (job.reading_live(PARTITIONS), 60.0 * bench.options.scale);
    let groups = (RATE * (away + 2.0 * MARGIN)) as usize / GROUP_SIZE;
    let workload = Workload { groups, frames: 0, signed: false, deadlines: false };
    let instance = Contender::tidemark(name, "").start_tidemark(bench, &job);
    instance.wait_until("every task runs", || settled(&instance).filter(|&tasks| tasks > 0));
    let (producer, topic) = (job.kafka.producer(), job.topic("live"));
    let written = written(&job.kafka, &job.topic("ledger"));
    let weigh_after = |seconds, measure| {
        sleep(Duration::from_secs_f64(seconds));
        bench.record(name, measure, peak_mb(instance.pid()));
    };

    thread::scope(|scope| {
        scope.spawn(|| {
            let start = Instant::now();
            for (count, event) in workload.windows().flat_map(|make| make()).enumerate() {
                if count.is_multiple_of(50) {
                    sleep(Duration::from_secs_f64(count as f64 / RATE).saturating_sub(start.elapsed()));
                }
                producer.send(&topic, &event);
            }
            producer.flush();
        });
        weigh_after(MARGIN, "peak_before_mb");
        link.cut();
        weigh_after(away / 2.0, "peak_halfway_mb");
        weigh_after(away / 2.0, "peak_at_end_mb");
        let (before, mended) = (written(), Instant::now());
        link.mend();
        // More than an aborted transaction could account for.
        wait_for("work to resume", || written() >= (before + RATE as i64).min(workload.records() as i64));
        bench.record(name, "resume_seconds", mended.elapsed().as_secs_f64());
    });
    wait_for("the backlog to be worked off", || written() >= workload.records() as i64);
    let start = Instant::now();
    wait_for("the last outputs", || job.passes(&workload, start.elapsed() > PATIENCE / 2));
    weigh_after(0.0, "peak_caught_up_mb");

    // Once more, with work in hand, to see SIGTERM end it.
    link.cut();
    workload.windows().take(1).flat_map(|make| make()).for_each(|event| producer.send(&topic, &event));
    producer.flush();
    sleep(Duration::from_secs(1));
    let asked = Instant::now();
    assert!(instance.terminate().code().is_some(), "it ends by itself, not by the signal");
    bench.record(name, "sigterm_seconds", asked.elapsed().as_secs_f64());
}
