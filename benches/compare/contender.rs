//! Starts either side on the same job.

use std::fs;
use std::path::PathBuf;
use std::process::Command;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use rdkafka::admin::AdminOptions;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::bench::{Bench, PARTITIONS};
use crate::job::{Findings, Outputs, Workload};
use crate::options::Side;
use crate::peer::Jvm;
use crate::support::{Brokers, Client, Instance, Redis, data, get, scratch, tidemark};

/// A new application, with sinks named APP-ledger and so on. Dropping it deletes its topics.
pub struct Job {
    pub app: String,
    pub kafka: Client,
    pub brokers: String,
    pub broker_pids: Vec<u32>,
    /// More settings of the peer's.
    pub peer: Vec<String>,
    pub redis: Redis,
    pub redis_url: String,
    pub topology: Value,
    sources: Vec<String>,
    trust: &'static str,
    dir: TempDir,
}

fn next_number() -> usize {
    static COUNT: AtomicUsize = AtomicUsize::new(1);
    COUNT.fetch_add(1, Ordering::Relaxed)
}

impl Job {
    /// The groups job, with no source yet.
    pub fn new(kafka: &impl Brokers, signed: bool) -> Self {
        let (app, redis) = (format!("job{}", next_number()), Redis::start(&[]));
        let (broker_pids, (brokers, kafka)) = (kafka.pids(), kafka.ways_in());
        let job = Self {
            broker_pids,
            peer: Vec::new(),
            topology: topology(&app),
            kafka,
            brokers,
            redis_url: redis.url(),
            sources: Vec::new(),
            trust: if signed { "require" } else { "none" },
            dir: scratch(),
            app,
            redis,
        };
        job.kafka.create_topics(&["ledger", "wakes", "dead-letters", "facts"].map(|name| job.topic(name)), PARTITIONS);
        job
    }

    pub fn topic(&self, name: &str) -> String {
        format!("{}-{name}", self.app)
    }

    pub fn reading(mut self, topic: &str) -> Self {
        add_source(&mut self.topology, topic, self.trust);
        self.sources.push(topic.into());
        self
    }

    /// With a source of its own, named APP-live.
    pub fn reading_live(self, partitions: i32) -> Self {
        let topic = self.topic("live");
        self.kafka.create_topics(&[&topic], partitions);
        self.reading(&topic)
    }

    /// Runs the checker. False while records are missing and may yet come.
    pub fn passes(&self, workload: &Workload, last_chance: bool) -> bool {
        let mut findings = Findings::default();
        Outputs::read(&self.kafka, &self.app).check(workload, std::iter::empty(), &[], &mut findings);
        let hopeful = findings.duplicated == 0 && !last_chance;
        assert!(findings.is_clean() || hopeful, "the output is wrong: {findings}\n{}", findings.examples.join("\n"));
        findings.is_clean()
    }

    fn write(&self, name: &str, text: String) -> PathBuf {
        let file = self.dir.path().join(name);
        fs::write(&file, text).unwrap();
        file
    }
}

impl Drop for Job {
    fn drop(&mut self) {
        let (admin, prefix) = (self.kafka.admin(), self.topic(""));
        if let Ok(cluster) = admin.inner().fetch_metadata(None, Duration::from_secs(10)) {
            let own = cluster.topics().iter().map(|topic| topic.name()).filter(|name| name.starts_with(&prefix));
            let deletion = admin.delete_topics(&own.collect::<Vec<_>>(), &AdminOptions::new());
            let _ = tokio::runtime::Builder::new_current_thread().build().unwrap().block_on(deletion);
        }
    }
}

/// The groups job, with no source yet.
pub fn topology(app: &str) -> Value {
    json!({
        "application": app,
        "partitions": PARTITIONS,
        "dead_letter": format!("{app}-dead-letters"),
        "keys": {
            "file": data("vectors/keyset.json"),
            "roles": {"runner": ["runner-1", "runner-2"], "bridge": ["bridge-1"]},
        },
        "sources": {},
        "processors": {"groups": {"type": "groups", "inputs": []}},
        "sinks": {
            "ledger": {"topic": format!("{app}-ledger"), "inputs": ["groups.ledger"]},
            "wakes": {"topic": format!("{app}-wakes"), "inputs": ["groups.wakes"]},
        },
    })
}

pub fn add_source(topology: &mut Value, topic: &str, trust: &str) {
    let inputs = topology["processors"]["groups"]["inputs"].as_array_mut().unwrap();
    let name = ["responses", "probes"][inputs.len()];
    inputs.push(name.into());
    topology["sources"][name] = json!({"topic": topic, "trust": trust});
}

pub fn binary(bench: &Bench) -> Command {
    let own = tidemark(&[]);
    let chosen = bench.options.tidemark.as_ref().map(|path| fs::canonicalize(path).expect("--tidemark exists"));
    let mut command = Command::new(chosen.unwrap_or_else(|| own.get_program().into()));
    own.get_envs().for_each(|(unwanted, _)| _ = command.env_remove(unwanted));
    command
}

/// The heap that costs a JVM the least CPU, where memory is not counted.
const ROOMY: &str = "-Xms1500m -Xmx1500m -Xmn1g -XX:+UseSerialGC -XX:+UseTransparentHugePages -XX:+AlwaysPreTouch";

/// One side, set up in one way.
pub struct Contender {
    pub name: &'static str,
    pub side: Side,
    /// Arguments of `tidemark run`, or settings of the peer.
    settings: &'static str,
    pub env: Vec<(&'static str, String)>,
    heap: &'static str,
    /// The JVM that all of its runs share, so that they find it warm. Without one, each run is a new process.
    jvm: Option<Arc<OnceLock<Arc<Jvm>>>>,
}

pub enum Running {
    Tidemark(Instance),
    Peer(Arc<Jvm>),
}

impl Contender {
    pub fn tidemark(name: &'static str, settings: &'static str) -> Self {
        Self { name, side: Side::Tidemark, settings, env: Vec::new(), heap: "", jvm: None }
    }

    pub fn cold_peer(heap: &'static str, settings: &'static str) -> Self {
        Self { name: "peer", side: Side::Peer, settings, env: Vec::new(), heap, jvm: None }
    }

    pub fn warm_peer(settings: &'static str) -> Self {
        Self { jvm: Some(Arc::default()), ..Self::cold_peer(ROOMY, settings) }
    }

    /// Other settings in the same JVM.
    pub fn variant(&self, name: &'static str, settings: &'static str) -> Self {
        Self { name, settings, env: Vec::new(), jvm: self.jvm.clone(), ..*self }
    }

    pub fn start(&self, bench: &Bench, job: &Job) -> Running {
        match self.side {
            Side::Tidemark => Running::Tidemark(self.start_tidemark(bench, job)),
            Side::Peer => Running::Peer(self.start_peer(bench, job)),
        }
    }

    pub fn start_tidemark(&self, bench: &Bench, job: &Job) -> Instance {
        let mut command = binary(bench);
        command.arg("run").arg("-t").arg(job.write("topology.yaml", format!("{:#}", job.topology)));
        command.args(["--brokers", &job.brokers, "--redis", &job.redis_url, "--listen", "127.0.0.1:0"]);
        command.args(["--instance", &format!("i{}", next_number())]).envs(self.env.iter().cloned());
        command.args(self.settings.split_whitespace()).args(bench.options.tidemark_args.split_whitespace());
        Instance::spawn("tidemark", command)
    }

    fn start_peer(&self, bench: &Bench, job: &Job) -> Arc<Jvm> {
        let mut settings = vec![
            format!("application.id={}", job.app),
            format!("bootstrap.servers={}", job.brokers),
            format!("state.dir={}/state{}", job.dir.path().display(), next_number()),
            format!("job.source={}", job.sources.join(",")),
            format!("job.trust={}", job.trust),
            format!("job.ed25519={}", bench.java().ed25519[0].0),
            format!("job.keys={}", data("vectors/keyset.json").display()),
            "job.runners=runner-1,runner-2\njob.bridges=bridge-1".into(),
        ];
        settings.push(format!("replication.factor={}", job.broker_pids.len()));
        settings.extend(job.peer.clone());
        settings.extend(self.settings.split_whitespace().map(String::from).chain(bench.options.peer.clone()));
        let spawn = || Arc::new(bench.java().spawn(self.heap));
        let jvm = self.jvm.as_ref().map_or_else(spawn, |shared| shared.get_or_init(spawn).clone());
        jvm.ask(&format!("run {}", job.write("peer.properties", settings.join("\n")).display()));
        jvm
    }
}

/// How many of its tasks run, if none is doing anything else.
pub fn settled(instance: &Instance) -> Option<usize> {
    let tasks = instance.tasks();
    tasks.iter().all(|task| task["state"] == "running").then_some(tasks.len())
}

impl Running {
    pub fn pid(&self) -> u32 {
        match self {
            Self::Tidemark(instance) => instance.pid(),
            Self::Peer(jvm) => jvm.pid(),
        }
    }

    /// Returns when it begins to work on its input.
    pub fn wait_for_work(&self) {
        match self {
            Self::Tidemark(instance) => instance.wait_until("a task runs", || {
                (0..100).find_map(|_| {
                    std::thread::sleep(Duration::from_millis(10));
                    get(instance.address(), "/v1/tasks", &[])
                        .ok()
                        .filter(|tasks| tasks.body.contains("\"running\""))?;
                    Some(())
                })
            }),
            Self::Peer(jvm) => jvm.wait_for_first_record(),
        }
    }

    /// Commits, leaves the consumer group and ends.
    pub fn stop(self) {
        match self {
            Self::Tidemark(instance) => assert!(instance.terminate().success(), "tidemark did not stop cleanly"),
            Self::Peer(jvm) => drop(jvm.ask("stop")),
        }
    }
}
