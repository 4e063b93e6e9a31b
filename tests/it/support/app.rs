//! One test's application: a topology whose names no other test has, a Redis, and the commands that act on them.

use std::path::PathBuf;
use std::process::Command;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::{env, fs};

use serde_json::{Value, json};
use tempfile::TempDir;

use super::{Brokers, Client, Event, Instance, Kafka, Message, Output, Redis, output, repository, scratch, tool};

/// A path under tests/data.
pub fn data(path: &str) -> PathBuf {
    repository().join("tests/data").join(path)
}

/// The record lines of tests/data/scenarios/NAME.jsonl.
pub fn scenario(name: &str) -> Vec<Value> {
    let text = fs::read_to_string(data(&format!("scenarios/{name}.jsonl"))).unwrap();
    text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

/// The binary, with none of the developer's own settings in its environment.
pub fn tidemark(args: &[&str]) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_tidemark"));
    for (name, _) in env::vars_os() {
        if ["TIDEMARK_", "OTEL_", "RUST_LOG"].iter().any(|prefix| name.to_string_lossy().starts_with(prefix)) {
            command.env_remove(name);
        }
    }
    command.args(args);
    command
}

#[derive(Clone, Copy, PartialEq)]
pub enum Spread {
    ByKey,
    /// All in partition 0.
    OnePartition,
}

/// Its methods take topics by the names in the original topology, such as `responses`.
pub struct App {
    pub name: String,
    /// The working directory of its commands, with topology.yaml and keys.json.
    pub dir: TempDir,
    pub kafka: Client,
    pub redis: Redis,
    /// What commands are given. Change them to put a proxy or another server in between.
    pub brokers: String,
    pub redis_url: String,
    topology: Value,
}

fn next_number() -> usize {
    static COUNT: AtomicUsize = AtomicUsize::new(1);
    COUNT.fetch_add(1, Ordering::Relaxed)
}

impl App {
    /// The topology tests/data/scenarios/NAME.yaml, on the shared broker.
    pub fn new(name: &str) -> Self {
        Self::on(Kafka::shared(), name)
    }

    pub fn on(kafka: &impl Brokers, name: &str) -> Self {
        let app = Self::from_yaml(kafka, &fs::read_to_string(data(&format!("scenarios/{name}.yaml"))).unwrap());
        app.create_sources(4);
        app
    }

    /// Any topology. Its source topics are not created.
    pub fn from_yaml(kafka: &impl Brokers, yaml: &str) -> Self {
        let (name, dir, redis) = (format!("app{}x", next_number()), scratch(), Redis::start(&[]));
        fs::copy(data("scenarios/keys.json"), dir.path().join("keys.json")).unwrap();
        let ((brokers, kafka), redis_url, topology) =
            (kafka.ways_in(), redis.url(), serde_saphyr::from_str(yaml).unwrap());
        let mut app = Self { name: name.clone(), dir, kafka, redis, brokers, redis_url, topology };
        app.edit(|topology| {
            let rename = |topic: &mut Value| *topic = format!("{name}.{}", topic.as_str().unwrap()).into();
            topology["application"] = name.as_str().into();
            topology.get_mut("dead_letter").map(rename);
            for section in ["sources", "sinks"] {
                let nodes = topology.get_mut(section).and_then(Value::as_object_mut);
                nodes.into_iter().flat_map(|nodes| nodes.values_mut()).for_each(|node| rename(&mut node["topic"]));
            }
        });
        app
    }

    pub fn create_sources(&self, partitions: i32) {
        let sources = self.topology["sources"].as_object().unwrap().values();
        let topics: Vec<_> = sources.map(|source| source["topic"].as_str().unwrap()).collect();
        self.kafka.create_topics(&topics, partitions);
    }

    /// Changes the topology, for the commands and instances that start from now on.
    pub fn edit(&mut self, change: impl FnOnce(&mut Value)) {
        change(&mut self.topology);
        fs::write(self.topology_file(), format!("{:#}\n", self.topology)).unwrap();
    }

    pub fn topology(&self) -> &Value {
        &self.topology
    }

    pub fn topology_file(&self) -> PathBuf {
        self.dir.path().join("topology.yaml")
    }

    /// The topic's name on the broker.
    pub fn topic(&self, topic: &str) -> String {
        format!("{}.{topic}", self.name)
    }

    /// The binary, with the topology and the servers in its environment.
    pub fn command(&self, args: &[&str]) -> Command {
        let mut command = tidemark(args);
        command.current_dir(&self.dir).env("TIDEMARK_TOPOLOGY", self.topology_file());
        command.env("TIDEMARK_BROKERS", &self.brokers).env("TIDEMARK_REDIS", &self.redis_url);
        command
    }

    #[track_caller]
    pub fn cli(&self, args: &[&str]) -> Output {
        output(self.command(args), "")
    }

    /// `tidemark run` with short timeouts, a free port and a name of its own, unless `args` say otherwise.
    pub fn run_command(&self, args: &[&str]) -> Command {
        let mut command =
            self.command(&["run", "--kafka", "session.timeout.ms=6000", "--kafka", "transaction.timeout.ms=6000"]);
        for (flag, value) in [("--listen", "127.0.0.1:0".into()), ("--instance", format!("i{}", next_number()))] {
            if !args.contains(&flag) {
                command.args([flag, &value]);
            }
        }
        command.args(args);
        command
    }

    /// Starts an instance, and does not wait for it.
    pub fn spawn(&self, args: &[&str]) -> Instance {
        Instance::spawn(&format!("tidemark run {}", args.join(" ")), self.run_command(args))
    }

    /// Starts an instance, and waits until it is ready.
    #[track_caller]
    pub fn run(&self, args: &[&str]) -> Instance {
        let instance = self.spawn(args);
        instance.wait_ready();
        instance
    }

    /// Produces record lines, whose `headers` are an object, in order and through kcat: a client that is not ours.
    pub fn produce(&self, lines: &[Value], spread: Spread) {
        let text = |value: &Value| value.as_str().map_or_else(|| value.to_string(), str::to_owned);
        for line in lines {
            let mut kcat = tool("kcat");
            kcat.args(["-P", "-b", &self.kafka.brokers, "-t", &self.topic(&text(&line["topic"]))]);
            kcat.args(["-X", "partitioner=murmur2_random", "-X", "linger.ms=0"]);
            if spread == Spread::OnePartition {
                kcat.args(["-p", "0"]);
            }
            if let Some(key) = line["key"].as_str() {
                kcat.args(["-k", key]);
            }
            for (name, value) in line["headers"].as_object().into_iter().flatten() {
                kcat.args(["-H", &format!("{name}={}", text(value))]);
            }
            // kcat sends a named file whole, where it would split its input at each newline.
            let payload = tempfile::NamedTempFile::new_in(&self.dir).unwrap();
            fs::write(&payload, text(&line["payload"])).unwrap();
            kcat.arg(payload.path());
            output(kcat, "").ok();
        }
    }

    /// Produces events in bulk, spread by key.
    pub fn send(&self, topic: &str, events: impl IntoIterator<Item = Event>) {
        let (producer, topic) = (self.kafka.producer(), self.topic(topic));
        events.into_iter().for_each(|event| producer.send(&topic, &event));
        producer.flush();
    }

    /// Says that a task's commit of these records is in doubt, with a checkpoint at offset 0 that has not committed.
    pub fn doubt(&self, topic: &str, partition: i32, records: &[&Message]) {
        let mut manifest = self.kafka.read(&format!("{}-manifest", self.name)).into_iter().map(|entry| entry.json());
        let home = topic.strip_suffix("-input").map_or(format!("{}-claims", self.name), |it| format!("{it}-changelog"));
        let home = manifest.find(|entry| entry["name"] == home).unwrap();
        let run = |Message { topic, partition, offset, .. }: &&Message| json!({"topic": topic, "partition": partition, "start": offset, "end": offset + 1});
        let doubt = json!({
            "format": 1, "lineage": home["known"]["id"], "task": {"topic": topic, "partition": partition},
            "checkpoint": {"offset": 0, "epoch": 0, "claim": false}, "at": 1_000_000,
            "runs": Vec::from_iter(records.iter().map(run)),
        });
        let producer = self.kafka.producer();
        producer.send(&format!("{}-in-doubt", self.name), &Event::new("doubt", &format!("{topic}/{partition}"), doubt));
        producer.flush();
    }

    /// Every committed record that the topic has now.
    pub fn read(&self, topic: &str) -> Vec<Message> {
        self.kafka.read(&self.topic(topic))
    }

    /// Waits for the first committed record whose JSON payload is `wanted`, and returns that payload.
    #[track_caller]
    pub fn wait_for(&self, topic: &str, what: &str, mut wanted: impl FnMut(&Value) -> bool) -> Value {
        self.kafka.reader(&self.topic(topic)).find(what, |message| wanted(&message.json())).json()
    }
}
