//! Hand-offs, recovery and outages on real servers.

mod aborts;
mod embedded;
mod failover;
mod hand_off;
mod odd_records;
mod old_offsets;
mod outages;
mod recovery;
mod refusals;
mod reset;
mod stalls;
mod torn;
mod unwritable;

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::mpsc::Receiver;

use rdkafka::consumer::{BaseConsumer, Consumer};
use serde_json::{Value, json};

use crate::support::{
    App, Event, Held, Instance, Kafka, KafkaCluster, KafkaClusterOptions, KafkaOptions, PATIENCE, Proxy, finish,
    wait_for,
};

/// The tasks of the scenario topologies: three sources and two processors, of four partitions each.
const TASKS: usize = 20;

const MEMBERS: usize = 20;

/// Sends the whole of each group `g-N`, unsigned.
fn send_groups(app: &App, groups: Range<usize>) {
    let group = |number| {
        let group = format!("g-{number}");
        let started = Event::started(&group, json!({"expected": MEMBERS}));
        (0..MEMBERS).map(move |member| Event::terminal(&group, &format!("m-{number}-{member}"), true)).chain([started])
    };
    app.send("responses", groups.flat_map(group));
}

/// Waits for this many groups to complete, and checks that each of their events counted exactly once.
#[track_caller]
fn assert_exactly_once(app: &App, groups: usize) {
    let mut open = groups;
    app.wait_for("ledger", "every group completes", |event| {
        open -= usize::from(event["status"] == "completed");
        open == 0
    });
    let mut ledgers: BTreeMap<String, Vec<Value>> = BTreeMap::new();
    for event in app.read("ledger").iter().map(|message| message.json()) {
        ledgers.entry(event["group"].to_string()).or_default().push(event);
    }
    assert_eq!(ledgers.len(), groups);
    for (group, events) in ledgers {
        let revisions: Vec<_> = events.iter().map(|event| event["revision"].as_u64().unwrap() as usize).collect();
        assert_eq!(revisions, (1..=MEMBERS + 1).collect::<Vec<_>>(), "the revisions of {group}");
        assert_eq!(events.iter().filter(|event| event["status"] == "completed").count(), 1, "{group}");
        assert_eq!(events[MEMBERS]["succeeded"], MEMBERS, "{group}");
    }
}

/// The epoch of each running task, by `topic/partition`.
fn running(instance: &Instance) -> BTreeMap<String, i64> {
    let tasks = instance.tasks().into_iter().filter(|task| task["state"] == "running");
    tasks
        .map(|task| {
            (format!("{}/{}", task["topic"].as_str().unwrap(), task["partition"]), task["epoch"].as_i64().unwrap())
        })
        .collect()
}

#[track_caller]
fn wait_running(instance: &Instance, tasks: usize) {
    wait_for(&format!("{tasks} tasks run"), || running(instance).len() == tasks && instance.tasks().len() == tasks);
}

fn behind_a_proxy() -> (Proxy, Kafka) {
    let proxy = Proxy::start();
    let kafka = Kafka::start(KafkaOptions { advertised_port: Some(proxy.port), ..KafkaOptions::default() });
    proxy.forward_to(kafka.port);
    (proxy, kafka)
}

fn cluster_behind_proxies(properties: Vec<String>) -> ([Proxy; 3], KafkaCluster) {
    let links = [(); 3].map(|()| Proxy::start());
    let advertised_ports = links.each_ref().map(|link| Some(link.port));
    let cluster = KafkaCluster::start(KafkaClusterOptions { advertised_ports, properties, jvm: None });
    links.iter().zip(KafkaCluster::NODES).for_each(|(link, node)| link.forward_to(cluster.port(node)));
    (links, cluster)
}

/// Tells which partitions have records of a transaction that has not ended.
struct OpenTransactions([BaseConsumer; 2]);

impl OpenTransactions {
    fn of(app: &App) -> Self {
        let client = |level| app.kafka.config().set("isolation.level", level).create().unwrap();
        Self(["read_committed", "read_uncommitted"].map(client))
    }

    fn any(&self, topic: &str, partitions: &[i32]) -> bool {
        partitions.iter().any(|partition| {
            let [stable, end] = self.0.each_ref().map(|one| one.fetch_watermarks(topic, *partition, PATIENCE).unwrap());
            stable != end
        })
    }

    /// Lets requests pass until one comes while a transaction is open in one of these partitions.
    fn hold(&self, requests: &Receiver<Held>, topic: &str, partitions: &[i32]) -> Held {
        let mut all =
            std::iter::repeat_with(|| requests.recv_timeout(PATIENCE).expect("a transaction that writes there"));
        all.find(|_| self.any(topic, partitions)).unwrap()
    }
}
