//! A real cluster of three Apache Kafka nodes, each a broker and a controller.

use std::fs;
use std::net::TcpStream;
use std::sync::{Arc, Mutex};

use rdkafka::TopicPartitionList;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::metadata::MetadataPartition;
use rdkafka::producer::{BaseProducer, Producer};
use serde_json::Value;
use tempfile::TempDir;

use super::super::client::REQUEST;
use super::super::{Client, PATIENCE, Process, free_port, scratch, wait_for, wait_for_some};
use super::{Brokers, KafkaOptions, broker_command};

#[derive(Default)]
pub struct KafkaClusterOptions {
    /// `name=value` for every node, each overriding tests/services/kafka/cluster.properties.
    pub properties: Vec<String>,
    /// The port that clients are told to use for each node, such as a `Proxy`'s. `client` and the nodes go around it.
    pub advertised_ports: [Option<u16>; 3],
    /// Replaces the JVM's flags, which favour a quick start over top speed.
    pub jvm: Option<String>,
}

/// Its methods name a node by its id, from 1 to 3, and may be called from several threads.
pub struct KafkaCluster {
    id: String,
    nodes: [Node; 3],
}

struct Node {
    /// The latest process. Dropped before the directory.
    process: Mutex<Arc<Process>>,
    /// The logs of the processes before it.
    earlier_logs: Mutex<String>,
    /// Of the clients' listener, the direct one, and the controller's.
    ports: [u16; 3],
    options: KafkaOptions,
    dir: TempDir,
}

impl KafkaCluster {
    pub const NODES: [i32; 3] = [1, 2, 3];

    /// Starts the nodes, and waits until the offsets and transaction logs exist and are in sync.
    pub fn start(options: KafkaClusterOptions) -> Self {
        let id = format!("{:021x}A", fastrand::u128(..1 << 84));
        let ports = [(); 3].map(|()| [free_port(), free_port(), free_port()]);
        let voters = Self::NODES.map(|node| format!("{node}@127.0.0.1:{}", ports[index(node)][2])).join(",");
        let nodes = Self::NODES.map(|node| {
            let own = [format!("node.id={node}"), format!("controller.quorum.voters={voters}")];
            let options = KafkaOptions {
                properties: [&own[..], &options.properties].concat(),
                advertised_port: options.advertised_ports[index(node)],
                secure_port: None,
                jvm: options.jvm.clone(),
            };
            let (dir, ports) = (scratch(), ports[index(node)]);
            let process = Mutex::new(launch(&id, node, &dir, ports, &options));
            Node { process, earlier_logs: Mutex::default(), ports, options, dir }
        });
        let cluster = Self { id, nodes };
        Self::NODES.into_iter().for_each(|node| cluster.wait_ready(node));
        cluster.create_coordinator_logs();
        cluster.wait_in_sync();
        cluster
    }

    /// The addresses for the product.
    pub fn brokers(&self) -> String {
        let port = |node: &Node| node.options.advertised_port.unwrap_or(node.ports[0]);
        self.nodes.each_ref().map(|node| format!("127.0.0.1:{}", port(node))).join(",")
    }

    /// The test's own way in, through listeners that no proxy cuts.
    pub fn client(&self) -> Client {
        self.client_of(&Self::NODES)
    }

    /// The port of the listener that a node's advertised port stands for.
    pub fn port(&self, node: i32) -> u16 {
        self.nodes[index(node)].ports[0]
    }

    /// A node's directory. Its log segments are under data/.
    pub fn dir(&self, node: i32) -> &TempDir {
        &self.nodes[index(node)].dir
    }

    /// A node's latest process, to freeze for example.
    pub fn process(&self, node: i32) -> Arc<Process> {
        self.nodes[index(node)].process.lock().unwrap().clone()
    }

    /// All that a node has logged, through its restarts.
    pub fn log(&self, node: i32) -> String {
        let process = self.process(node);
        self.nodes[index(node)].earlier_logs.lock().unwrap().clone() + &process.log()
    }

    pub fn running(&self) -> Vec<i32> {
        Self::NODES.into_iter().filter(|&node| self.process(node).exited().is_none()).collect()
    }

    /// Sends SIGKILL, and waits for the end.
    pub fn kill(&self, node: i32) {
        self.process(node).kill();
    }

    /// Sends SIGTERM, so that the node hands over what it leads, and waits for the end.
    pub fn stop(&self, node: i32) {
        self.process(node).terminate();
    }

    /// Starts a node on the same data and ports, unless it runs, and waits until it serves. That needs one other node.
    pub fn start_again(&self, node: i32) {
        self.spawn_again(node);
        self.wait_ready(node);
    }

    /// As `start_again`, without waiting.
    pub fn spawn_again(&self, node: i32) {
        let Node { process, earlier_logs, ports, options, dir } = &self.nodes[index(node)];
        let mut process = process.lock().unwrap();
        if process.exited().is_some() {
            earlier_logs.lock().unwrap().push_str(&process.log());
            *process = launch(&self.id, node, dir, *ports, options);
        }
    }

    /// The node that leads a partition. Waits until that is a running one.
    #[track_caller]
    pub fn leader(&self, topic: &str, partition: i32) -> i32 {
        self.leader_of(topic, |_| partition)
    }

    #[track_caller]
    pub fn group_coordinator(&self, group: &str) -> i32 {
        self.leader_of("__consumer_offsets", |partitions| java_hash(group) % partitions)
    }

    #[track_caller]
    pub fn transaction_coordinator(&self, transactional_id: &str) -> i32 {
        self.leader_of("__transaction_state", |partitions| java_hash(transactional_id) % partitions)
    }

    /// The active controller. Metadata names a random broker in its place, so this reads the nodes' election state.
    #[track_caller]
    pub fn controller(&self) -> i32 {
        let vote = |node: &i32| {
            let file = self.dir(*node).path().join("data/__cluster_metadata-0/quorum-state");
            let state: Value = serde_json::from_slice(&fs::read(file).ok()?).ok()?;
            Some((state["leaderEpoch"].as_i64()?, state["leaderId"].as_i64()? as i32))
        };
        wait_for_some("an active controller", || {
            let running = self.running();
            running.iter().filter_map(vote).max().map(|(_, leader)| leader).filter(|leader| running.contains(leader))
        })
    }

    /// Waits until all three brokers serve, and every replica of every partition is in sync.
    #[track_caller]
    pub fn wait_in_sync(&self) {
        let in_sync = |one: &MetadataPartition| one.leader() >= 0 && one.isr().len() == one.replicas().len();
        wait_for("every replica to be in sync", || {
            // A killed node stays in the metadata until its session ends.
            self.running() == Self::NODES
                && self.client().metadata(None).is_some_and(|found| {
                    found.brokers().len() == 3 && found.topics().iter().flat_map(|one| one.partitions()).all(in_sync)
                })
        });
    }

    #[track_caller]
    fn leader_of(&self, topic: &str, choose: impl Fn(i32) -> i32) -> i32 {
        wait_for_some(&format!("a leader in {topic}"), || {
            let running = self.running();
            // Asking for one topic by name would create it.
            let metadata = self.client_of(&running).metadata(None)?;
            let partitions = metadata.topics().iter().find(|found| found.name() == topic)?.partitions();
            let wanted = choose(partitions.len().max(1) as i32);
            let leader = partitions.iter().find(|partition| partition.id() == wanted)?.leader();
            running.contains(&leader).then_some(leader)
        })
    }

    fn client_of(&self, nodes: &[i32]) -> Client {
        let address = |node: &i32| format!("127.0.0.1:{}", self.nodes[index(*node)].ports[1]);
        Client { brokers: nodes.iter().map(address).collect::<Vec<_>>().join(",") }
    }

    fn wait_ready(&self, node: i32) {
        let (process, port) = (self.process(node), self.nodes[index(node)].ports[1]);
        process.wait_until("it listens", || TcpStream::connect(("127.0.0.1", port)).ok());
        process.wait_until("it is in the cluster", || {
            self.client_of(&[node]).metadata(None).filter(|found| found.brokers().iter().any(|one| one.id() == node))
        });
    }

    /// A broker creates each log when it is first needed, and cannot while a node is down.
    fn create_coordinator_logs(&self) {
        let producer: BaseProducer = self.client().config().set("transactional.id", "test-start").create().unwrap();
        producer.init_transactions(PATIENCE).unwrap();
        let consumer: BaseConsumer = self.client().config().set("group.id", "test-start").create().unwrap();
        let mut any = TopicPartitionList::new();
        any.add_partition("__transaction_state", 0);
        wait_for("the offsets log", || consumer.committed_offsets(any.clone(), REQUEST).is_ok());
    }
}

impl Brokers for KafkaCluster {
    fn ways_in(&self) -> (String, Client) {
        (self.brokers(), self.client())
    }

    fn pids(&self) -> Vec<u32> {
        self.running().into_iter().map(|node| self.process(node).pid()).collect()
    }
}

fn index(node: i32) -> usize {
    node as usize - 1
}

fn launch(cluster: &str, node: i32, dir: &TempDir, ports: [u16; 3], options: &KafkaOptions) -> Arc<Process> {
    let mut command = broker_command(dir, ports, options);
    command.env("KAFKA_CLUSTER_ID", cluster);
    Arc::new(Process::spawn(&format!("kafka node {node}"), command))
}

/// What a broker divides to find the log partition of a group or a transactional id.
fn java_hash(name: &str) -> i32 {
    let hash = name.encode_utf16().fold(0_i32, |hash, unit| hash.wrapping_mul(31).wrapping_add(unit.into()));
    hash.checked_abs().unwrap_or(0)
}
