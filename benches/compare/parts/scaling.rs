//! How a backlog's CPU time spreads over threads and instances.
//!
//! No job can be faster than its busiest thread, so that thread's time gives the rate with a core for each, whatever shared these.

use std::collections::BTreeMap;

use crate::bench::Bench;
use crate::contender::{Contender, Job, settled};
use crate::meter::{Meter, cpu, threads, written};
use crate::options::Side;

/// What a thread does, by how its name begins.
const ROLES: [(&str, &str); 4] =
    [("actix", "tasks"), ("rdk:broker", "connection"), ("kafka-commit", "commit"), ("producer", "delivery")];

pub fn run(bench: &Bench) {
    let shapes = [
        Contender::tidemark("1 thread", "--threads 1"),
        Contender::tidemark("2 threads", "--threads 2"),
        Contender::tidemark("4 threads", "--threads 4"),
        Contender::tidemark("12 threads", "--threads 12"),
        Contender::tidemark("2 instances", "--threads 6"),
        Contender::tidemark("4 instances", "--threads 3"),
    ];
    let workload = bench.signed();
    bench.alternate(&shapes, 0, |contender| {
        let job = Job::new(bench.kafka(), true).reading_live(12);
        let count = contender.name.strip_suffix(" instances").map_or(1, |count| count.parse().unwrap());
        let instances = Vec::from_iter((0..count).map(|_| contender.start_tidemark(bench, &job)));
        let has_its_share = |instance| settled(instance).filter(|tasks| *tasks == 24 / count);
        instances
            .iter()
            .for_each(|instance| _ = instance.wait_until("its share of the tasks", || has_its_share(instance)));

        instances.iter().for_each(|instance| instance.freeze());
        crate::bench::produce(&job.kafka, &job.topic("live"), workload);
        let meter = Meter::start(bench, &job, instances[0].pid(), Side::Tidemark);
        instances.iter().for_each(|instance| instance.thaw());
        let revisions: u64 = (0..workload.groups).map(|group| workload.revisions(group)).sum();
        let cost = meter
            .until(revisions as i64, written(&job.kafka, &job.topic("ledger")), |last| job.passes(&workload, last));

        let mut busiest = BTreeMap::from([("redis", cost.redis)]);
        for (name, time) in instances.iter().flat_map(|instance| threads(instance.pid())) {
            let role = ROLES.iter().find(|(start, _)| name.starts_with(start)).map_or("other", |(_, role)| role);
            busiest.entry(role).and_modify(|most| *most = time.max(*most)).or_insert(time);
        }
        let (events, record) =
            (workload.records() as f64, |measure: &str, value| bench.record(contender.name, measure, value));
        busiest.iter().for_each(|(role, time)| record(&format!("busiest_{role}_us_per_event"), time * 1e6 / events));
        record("all_us_per_event", instances.iter().map(|instance| cpu(instance.pid())).sum::<f64>() * 1e6 / events);
        record("events_per_second_with_a_core_each", events / busiest.into_values().fold(0.0, f64::max));
        instances.iter().for_each(|instance| assert!(instance.terminate().success()));
    });
}
