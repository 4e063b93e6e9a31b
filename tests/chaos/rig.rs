//! The servers and instances under test, and how each fault is done to them and undone.

use std::fs::{self, File};
use std::io::{BufWriter, Write};
use std::ops::Deref;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Mutex, MutexGuard};
use std::thread::sleep;
use std::time::{Duration, Instant};

use fastrand::Rng;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::job::scan;
use crate::options::Options;
use crate::plan::{Fault, INSTANCES, Kind, Target};
use crate::support::{
    Client, Instance, Kafka, KafkaOptions, Message, Proxy, Redis, data, get, scratch, tidemark, tool, wait_for,
};

pub const APP: &str = "chaos";
pub const PARTITIONS: i32 = 6;
const SOURCES: [&str; 3] = ["responses", "wakes", "acks"];
const SINKS: [&str; 6] = ["ledger", "wakes", "digests", "watermarks", "alarms", "dead-letters"];
/// Each source and each of the two processors has a task for each partition.
const TASKS: usize = (SOURCES.len() + 2) * PARTITIONS as usize;

/// How long the instances may take to recover, or go without progress.
pub const RECOVERY: Duration = Duration::from_secs(60);

/// An instance whose log is kept when it ends.
struct Node {
    instance: Instance,
    name: String,
    log: PathBuf,
}

impl Deref for Node {
    type Target = Instance;

    fn deref(&self) -> &Instance {
        &self.instance
    }
}

impl Node {
    /// With a server away it may fail to stop cleanly, but it must stop by itself.
    fn stop(&self) {
        let status = self.terminate();
        assert!(matches!(status.code(), Some(0 | 1)), "{} answered SIGTERM with {status}", self.name);
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        let _ = fs::write(&self.log, self.instance.log());
    }
}

pub struct Rig {
    pub client: Client,
    /// Redis as it stood before each loss of its data, oldest first.
    pub snapshots: Mutex<Vec<PathBuf>>,
    nodes: [Mutex<Option<Node>>; INSTANCES],
    pub redis: Mutex<Redis>,
    pub kafka: Mutex<Kafka>,
    kafka_link: Proxy,
    /// One for each instance, and the last for the newcomer.
    redis_links: [Proxy; INSTANCES + 1],
    timeout: Duration,
    settings: Vec<String>,
    starts: AtomicUsize,
    logs: PathBuf,
    dir: TempDir,
}

pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().expect("no fault has failed")
}

impl Rig {
    pub fn start(options: &Options, logs: &Path) -> Self {
        let (kafka_link, redis, dir) = (Proxy::start(), Redis::start(&[]), scratch());
        let kafka = Kafka::start(KafkaOptions {
            advertised_port: Some(kafka_link.port),
            // The checker needs every claim, so nothing is compacted away.
            // And a restarted broker must load the offsets in one read, or it may serve old ones (docs/guarantees.md).
            properties: vec!["log.cleaner.backoff.ms=86400000".into(), "offsets.load.buffer.size=67108864".into()],
            ..KafkaOptions::default()
        });
        kafka_link.forward_to(kafka.port);
        let redis_links = std::array::from_fn(|_| Proxy::start());
        redis_links.iter().for_each(|link: &Proxy| link.forward_to(redis.port));
        kafka.client().create_topics(&SOURCES, PARTITIONS);
        kafka.client().create_topics(&SINKS.map(|sink| format!("{APP}-{sink}")), PARTITIONS);
        fs::write(dir.path().join("topology.yaml"), format!("{:#}", topology())).unwrap();

        let rig = Self {
            client: kafka.client(),
            snapshots: Mutex::default(),
            nodes: Default::default(),
            redis: Mutex::new(redis),
            kafka: Mutex::new(kafka),
            kafka_link,
            redis_links,
            timeout: options.timeout,
            settings: options.kafka.clone(),
            starts: AtomicUsize::new(0),
            logs: logs.into(),
            dir,
        };
        (0..INSTANCES).for_each(|place| *lock(&rig.nodes[place]) = Some(rig.spawn(place, None)));
        rig
    }

    fn spawn(&self, place: usize, name: Option<&str>) -> Node {
        let start = self.starts.fetch_add(1, Ordering::Relaxed);
        let name = name.map_or_else(|| format!("node{start}"), str::to_owned);
        // Some have no cache, so that they read Redis all the time. The others may trust a cache too long.
        let cache = (start % 3).to_string();
        let mut command = tidemark(&["run", "-t", "topology.yaml", "--listen", "127.0.0.1:0", "--cache-mb", &cache]);
        command.current_dir(&self.dir).args(["--instance", &name, "--grace", "5s"]);
        command.args(["--brokers", &format!("127.0.0.1:{}", self.kafka_link.port)]);
        command.args(["--redis", &format!("redis://127.0.0.1:{}", self.redis_links[place].port)]);
        for setting in ["session.timeout.ms", "transaction.timeout.ms"] {
            command.args(["--kafka", &format!("{setting}={}", self.timeout.as_millis())]);
        }
        command.args(self.settings.iter().flat_map(|setting| ["--kafka", setting]));
        let log = self.logs.join(format!("{start:03}-{name}.log"));
        Node { instance: Instance::spawn(&name, command), name, log }
    }

    /// Waits until every task runs, with no help from outside.
    pub fn wait_until_healthy(&self) {
        let _report = OnPanic(|| self.save_tasks());
        let start = Instant::now();
        wait_for("every task to run", || {
            assert!(start.elapsed() < RECOVERY, "not every task runs again after {RECOVERY:?}");
            let tasks = self.tasks();
            tasks.len() == TASKS && tasks.iter().all(|task| task["state"] == "running")
        });
    }

    fn tasks(&self) -> Vec<Value> {
        let of = |node: &Mutex<Option<Node>>| {
            let node = lock(node);
            let node = node.as_ref()?;
            assert_eq!(node.exited(), None, "{} ended by itself", node.name);
            serde_json::from_str::<Vec<Value>>(&get(node.address(), "/v1/tasks", &[]).ok()?.body).ok()
        };
        self.nodes.iter().filter_map(of).flatten().collect()
    }

    /// Puts each instance's view of its tasks beside the logs.
    pub fn save_tasks(&self) {
        for node in self.nodes.iter().filter_map(|node| node.lock().ok()) {
            if let Some(node) = node.as_ref().filter(|node| node.exited().is_none()) {
                let tasks = get(node.address(), "/v1/tasks", &[]).map(|answer| answer.body).unwrap_or_default();
                let _ = fs::write(node.log.with_extension("tasks.json"), tasks);
            }
        }
    }

    /// Puts the committed sources and sinks beside the logs, a record a line.
    pub fn save_topics(&self) {
        for topic in SOURCES.map(String::from).into_iter().chain(SINKS.map(|sink| format!("{APP}-{sink}"))) {
            let mut file = BufWriter::new(File::create(self.logs.join(format!("{topic}.jsonl"))).unwrap());
            scan(&self.client, &topic, |message| writeln!(file, "{}", Message::from(message).line()).unwrap());
        }
    }

    /// Ends the broker, and puts its log and its files beside the other logs.
    pub fn save_broker(&self) {
        if let Ok(kafka) = self.kafka.lock() {
            kafka.kill();
            let _ = fs::write(self.logs.join("kafka.txt"), kafka.process.log());
            let _ = tool("cp").arg("-R").arg(kafka.dir.path().join("data")).arg(self.logs.join("kafka")).status();
        }
    }

    pub fn stop_instances(&self) {
        let nodes: Vec<_> = self.nodes.iter().filter_map(|node| lock(node).take()).collect();
        nodes.iter().for_each(|node| node.signal(libc::SIGTERM));
        nodes.iter().for_each(|node| assert!(node.wait().success(), "{} did not stop cleanly", node.name));
    }

    /// Does the fault, and returns when its cause is gone. `tell` logs what happens.
    pub fn inflict(&self, fault: &Fault, tell: impl Fn(&str)) {
        let rng = &mut Rng::with_seed(fault.seed);
        match fault.target {
            Target::Instance(place) => self.harm_instance(fault.kind, place, rng, tell),
            Target::Newcomer => {
                let node = self.spawn(INSTANCES, None);
                tell(&format!("Join {}", node.name));
                node.address();
                pause(rng, 300, 3000);
                node.stop();
            }
            Target::Broker => {
                tell("RestartBroker");
                lock(&self.kafka).restart();
            }
            Target::KafkaLink | Target::RedisLink => {
                let links = match fault.target {
                    Target::KafkaLink => std::slice::from_ref(&self.kafka_link),
                    _ if rng.bool() => &self.redis_links,
                    _ => &self.redis_links[rng.usize(..INSTANCES)..][..1],
                };
                tell(&format!("{:?} on {} link(s)", fault.kind, links.len()));
                links.iter().for_each(Proxy::cut);
                let longest = if rng.bool() { 300 } else { self.timeout.as_millis() as u64 + 1000 };
                pause(rng, 0, longest);
                links.iter().for_each(Proxy::mend);
            }
            Target::Redis => self.harm_redis(fault.kind, rng, tell),
        }
    }

    fn harm_instance(&self, kind: Kind, place: usize, rng: &mut Rng, tell: impl Fn(&str)) {
        let mut slot = lock(&self.nodes[place]);
        let node = slot.take().unwrap();
        tell(&format!("{kind:?} {}", node.name));
        *slot = Some(match kind {
            Kind::Freeze => {
                node.freeze();
                sleep(self.timeout);
                pause(rng, 500, 2500);
                node.thaw();
                node
            }
            Kind::Twin => {
                node.freeze();
                let twin = self.spawn(place, Some(&node.name));
                pause(rng, 500, self.timeout.as_millis() as u64 + 1500);
                node.thaw();
                pause(rng, 500, 1500);
                node.stop();
                twin
            }
            _ => {
                if kind == Kind::Kill {
                    node.kill()
                } else {
                    node.stop()
                }
                pause(rng, 0, 1500);
                self.spawn(place, rng.bool().then_some(&node.name))
            }
        });
    }

    fn harm_redis(&self, kind: Kind, rng: &mut Rng, tell: impl Fn(&str)) {
        let (mut redis, mut snapshots) = (lock(&self.redis), lock(&self.snapshots));
        // What is about to be destroyed is evidence: a stale write in it would otherwise go unseen.
        let (dump, snapshot) = (redis.dir.path().join("dump.rdb"), self.dir.path().join(snapshots.len().to_string()));
        redis.command::<()>(&["SAVE"]);
        fs::rename(&dump, &snapshot).unwrap();
        snapshots.push(snapshot);
        pause(rng, 100, 600);
        tell(&format!("{kind:?}"));
        match kind {
            Kind::FlushRedis => redis.flush(),
            Kind::FailOverRedis => {
                let replica = Redis::start(&[]);
                replica.command::<()>(&["REPLICAOF", "127.0.0.1", &redis.port.to_string()]);
                replica.process.wait_until("it has caught up", || {
                    replica.try_command::<String>(&["INFO"]).ok().filter(|info| info.contains("master_link_status:up"))
                });
                replica.command::<()>(&["REPLICAOF", "NO", "ONE"]);
                pause(rng, 0, 500);
                self.redis_links.iter().for_each(|link| link.forward_to(replica.port));
                redis.command::<()>(&["REPLICAOF", "127.0.0.1", &replica.port.to_string()]);
                pause(rng, 500, 1500);
                *redis = replica;
            }
            _ => {
                redis.kill();
                if kind == Kind::RollBackRedis {
                    fs::copy(&snapshots[rng.usize(snapshots.len().saturating_sub(3)..snapshots.len())], dump).unwrap();
                }
                pause(rng, 0, 1500);
                redis.restart();
            }
        }
    }
}

fn pause(rng: &mut Rng, least_ms: u64, most_ms: u64) {
    sleep(Duration::from_millis(rng.u64(least_ms..=most_ms)));
}

/// Runs a closure if its scope is left by a panic.
pub struct OnPanic<F: FnMut()>(pub F);

impl<F: FnMut()> Drop for OnPanic<F> {
    fn drop(&mut self) {
        if std::thread::panicking() {
            self.0();
        }
    }
}

fn topology() -> Value {
    let sink = |topic: &str, port: &str| json!({"topic": format!("{APP}-{topic}"), "inputs": [port]});
    json!({
        "application": APP,
        "partitions": PARTITIONS,
        "dead_letter": format!("{APP}-dead-letters"),
        "keys": {
            "file": data("scenarios/keys.json"),
            "roles": {"runner": ["runner-1", "runner-2"], "bridge": ["bridge-1"], "operator": ["operator-1"]},
        },
        "sources": {
            "responses": {"topic": "responses", "trust": "require"},
            "wakes": {"topic": "wakes", "trust": "none"},
            "acks": {"topic": "acks", "trust": "prefer"},
        },
        "processors": {
            "groups": {"type": "groups", "inputs": ["responses"]},
            "lanes": {"type": "lanes", "inputs": ["wakes", "acks", "groups.wakes"], "page": 20},
        },
        "sinks": {
            "ledger": sink("ledger", "groups.ledger"),
            "completions": sink("wakes", "groups.wakes"),
            "digests": sink("digests", "lanes.digests"),
            "watermarks": sink("watermarks", "lanes.watermarks"),
            "alarms": sink("alarms", "lanes.alarms"),
        },
    })
}
