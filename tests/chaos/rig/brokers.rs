//! One broker or three, behind links that can be cut, and the faults that are done to them.

use std::fs;
use std::path::Path;
use std::sync::Mutex;

use fastrand::Rng;

use super::{APP, PARTITIONS, lock, pause};
use crate::plan::Kind;
use crate::support::{Client, Kafka, KafkaCluster, KafkaClusterOptions, KafkaOptions, Proxy, tool};

#[expect(clippy::large_enum_variant, reason = "a run has one")]
enum Servers {
    /// With the logs of its earlier processes.
    One(Mutex<(Kafka, String)>),
    Three(KafkaCluster),
}

pub struct Brokers {
    servers: Servers,
    /// The instances' way to each broker.
    pub links: Vec<Proxy>,
    pub client: Client,
}

impl Brokers {
    pub fn start(count: usize) -> Self {
        let links: Vec<_> = (0..count).map(|_| Proxy::start()).collect();
        if let [link] = &links[..] {
            let kafka = Kafka::start(KafkaOptions { advertised_port: Some(link.port), ..KafkaOptions::default() });
            link.forward_to(kafka.port);
            return Self { client: kafka.client(), servers: Servers::One(Mutex::new((kafka, String::new()))), links };
        }
        let cluster = KafkaCluster::start(KafkaClusterOptions {
            advertised_ports: std::array::from_fn(|index| Some(links[index].port)),
            properties: vec!["broker.heartbeat.interval.ms=500".into(), "broker.session.timeout.ms=6000".into()],
            ..KafkaClusterOptions::default()
        });
        links.iter().zip(KafkaCluster::NODES).for_each(|(link, node)| link.forward_to(cluster.port(node)));
        Self { client: cluster.client(), servers: Servers::Three(cluster), links }
    }

    pub fn addresses(&self) -> String {
        self.links.iter().map(|link| format!("127.0.0.1:{}", link.port)).collect::<Vec<_>>().join(",")
    }

    /// Does the fault, and returns when every broker is back and in sync. `instance` is the name of a live one.
    pub fn harm(&self, kind: Kind, topics: &[&str], instance: &str, rng: &mut Rng, tell: impl Fn(&str)) {
        let cluster = match &self.servers {
            Servers::Three(cluster) => cluster,
            Servers::One(one) => {
                tell(&format!("{kind:?}"));
                let (kafka, logs) = &mut *lock(one);
                kafka.kill();
                logs.push_str(&kafka.process.log());
                return kafka.restart();
            }
        };
        let nodes = match kind {
            Kind::KillLeader => {
                let topic = *rng.choice(topics).unwrap();
                let partition = if topic == "claims" { 0 } else { rng.i32(0..PARTITIONS) };
                vec![cluster.leader(&format!("{APP}-{topic}"), partition)]
            }
            Kind::KillGroupCoordinator => vec![cluster.group_coordinator(APP)],
            Kind::KillTransactionCoordinator => {
                let producer = format!("{instance}/{}", rng.choice(["ingest", "stateful"]).unwrap());
                // One that has only just started is ending what the id with no number left open.
                let id = self.client.transactional_id(APP, &producer).unwrap_or(format!("{APP}-{producer}"));
                vec![cluster.transaction_coordinator(&id)]
            }
            Kind::KillController => vec![cluster.controller()],
            Kind::RollBrokers => KafkaCluster::NODES.to_vec(),
            _ => vec![rng.choice(KafkaCluster::NODES).unwrap()],
        };
        for node in nodes {
            tell(&format!("{kind:?}: node {node}"));
            match kind {
                Kind::RollBrokers => cluster.stop(node),
                Kind::FreezeBroker => {
                    cluster.process(node).freeze();
                    // Sometimes for longer than its session, so that it wakes as a leader that has been replaced.
                    pause(rng, 2_000, 10_000);
                    cluster.process(node).thaw();
                }
                _ => {
                    cluster.kill(node);
                    pause(rng, 0, 8_000);
                }
            }
            cluster.start_again(node);
            cluster.wait_in_sync();
        }
    }

    /// Ends the brokers, and puts their logs and their files in a folder.
    pub fn save(&self, logs: &Path) {
        let save = |node: i32, log: String, dir: &Path| {
            let _ = fs::write(logs.join(format!("kafka-{node}.txt")), log);
            let _ = tool("cp").arg("-R").arg(dir.join("data")).arg(logs.join(format!("kafka-{node}"))).status();
        };
        match &self.servers {
            Servers::One(one) => {
                if let Ok((kafka, earlier)) = one.lock().as_deref() {
                    kafka.kill();
                    save(1, format!("{earlier}{}", kafka.process.log()), kafka.dir.path());
                }
            }
            Servers::Three(cluster) => {
                KafkaCluster::NODES.into_iter().for_each(|node| cluster.kill(node));
                KafkaCluster::NODES
                    .into_iter()
                    .for_each(|node| save(node, cluster.log(node), cluster.dir(node).path()));
            }
        }
    }
}
