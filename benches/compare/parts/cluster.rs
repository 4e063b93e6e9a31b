//! What each side costs on three brokers, with their CPU counted: for a backlog, and under a light load.

use std::time::Duration;

use super::latency::{PEER_FOR_LATENCY, under_load};
use super::throughput::{PEER_FOR_THROUGHPUT, measure_job};
use crate::bench::{BROKER_JVM, Bench, DELETING, PARTITIONS, generate, produce};
use crate::contender::{Contender, Job};
use crate::job::Workload;
use crate::support::{KafkaCluster, KafkaClusterOptions};

const LIGHT_RATE: f64 = 500.0;

/// The load is sent this often. One record at a time, it alone would cost the brokers more than either side does.
const LIGHT_TICK: Duration = Duration::from_millis(70);

fn cluster() -> KafkaCluster {
    // A follower names each of its partitions in every fetch, so the coordinators' logs have no more than they need.
    let logs = ["offsets.topic.num.partitions=3", "transaction.state.log.num.partitions=3"];
    let properties = [DELETING, logs].concat().into_iter().map(String::from).collect();
    // On few cores, three JVMs would take longer than the benchmark to finish with their optimising compilers.
    let jvm = Some(format!("{BROKER_JVM} -XX:TieredStopAtLevel=1"));
    KafkaCluster::start(KafkaClusterOptions { jvm, properties, ..Default::default() })
}

pub fn total(bench: &Bench) {
    let (kafka, workload) = (cluster(), bench.unsigned());
    produce(&kafka.client(), "input", workload);
    let sides = [Contender::tidemark("tidemark", ""), Contender::warm_peer(PEER_FOR_THROUGHPUT)];
    bench.alternate(&sides, bench.options.warm_ups, |contender| {
        measure_job(bench, contender, &Job::new(&kafka, false).reading("input"), workload);
    });
}

pub fn light(bench: &Bench) {
    let (kafka, workload, mut events) =
        (cluster(), Workload { groups: bench.scaled(20), ..bench.unsigned() }, Vec::new());
    generate(workload, |more| events.extend(more));
    // Its defaults take less CPU, and the other settings less time.
    let peer = Contender::warm_peer("");
    let sides = [Contender::tidemark("tidemark", ""), peer.variant("peer with short polls", PEER_FOR_LATENCY), peer];
    // The JVMs would take many minutes to warm up at this rate.
    produce(&kafka.client(), "input", bench.unsigned());
    for contender in sides.iter().filter(|contender| bench.includes(contender.side) && bench.options.warm_ups > 0) {
        let job = Job::new(&kafka, false).reading("input");
        crate::meter::work_off(bench, contender, &job, &bench.unsigned()).0.stop();
    }
    bench.alternate(&sides, bench.options.warm_ups.min(1), |contender| {
        let job = Job::new(&kafka, false).reading_live(PARTITIONS);
        let cost = under_load(bench, contender, &job, (&workload, &events), (LIGHT_RATE, LIGHT_TICK));
        let (own, record) = (cost.of(contender.side), |measure, value| bench.record(contender.name, measure, value));
        record("events_per_total_cpu_second", LIGHT_RATE * cost.wall / (own + cost.broker));
        record("own_cores", own / cost.wall);
        record("broker_cores", cost.broker / cost.wall);
    });
}
