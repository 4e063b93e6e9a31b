//! The servers and instances under test, and the faults that are done to instances and links.

mod brokers;
mod stores;

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{BufWriter, Write};
use std::ops::Deref;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Mutex, MutexGuard};
use std::thread::sleep;
use std::time::{Duration, Instant};

use fastrand::Rng;
use nix::sys::signal::Signal;
use serde_json::{Value, json};
use tempfile::TempDir;

use self::brokers::Brokers;
pub use self::stores::Stores;
use crate::backfill;
use crate::job::scan;
use crate::options::{Job, Options};
use crate::plan::{Fault, INSTANCES, Kind, Target};
use crate::support::{Client, Instance, Message, Output, Proxy, data, get, output, scratch, tidemark, wait_for};

pub const APP: &str = "chaos";
pub const PARTITIONS: i32 = 6;

/// A job's topics.
struct Topics {
    sources: &'static [&'static str],
    /// These two are without the application's name.
    sinks: &'static [&'static str],
    /// Those whose leaders are killed.
    targets: &'static [&'static str],
}

fn topics(job: Job) -> Topics {
    match job {
        Job::Groups => Topics {
            sources: &["responses", "wakes", "acks", "rows"],
            sinks: &["ledger", "wakes", "digests", "watermarks", "alarms", "totals", "dead-letters"],
            targets: &["groups-input", "groups-changelog", "lanes-input", "lanes-changelog", "ledger", "claims"],
        },
        Job::Backfill => Topics {
            sources: &["runs", "teams"],
            sinks: &backfill::OUTPUTS,
            targets: &["owned-input", "owned-wait-input", "rates-changelog", "spells-input", "rates", "claims"],
        },
    }
}

impl Topics {
    fn names(&self) -> Vec<String> {
        let sinks = self.sinks.iter().map(|sink| format!("{APP}-{sink}"));
        self.sources.iter().map(|source| (*source).to_owned()).chain(sinks).collect()
    }
}

/// How long the instances may take to recover, or go without progress.
pub const RECOVERY: Duration = Duration::from_secs(60);

/// An instance whose log is kept when it ends.
struct Node {
    instance: Instance,
    name: String,
    /// It runs the build that is upgraded from.
    is_old: bool,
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
    nodes: [Mutex<Option<Node>>; INSTANCES],
    pub stores: Mutex<Stores>,
    pub brokers: Brokers,
    /// One for each instance, and the last for the newcomer.
    redis_links: [Proxy; INSTANCES + 1],
    redis_url: Option<String>,
    options: Options,
    starts: AtomicUsize,
    logs: PathBuf,
    dir: TempDir,
}

pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().expect("no fault has failed")
}

impl Rig {
    /// `before` is called when the topics exist, and no instance does.
    pub fn start(options: &Options, logs: &Path, before: impl FnOnce(&Client)) -> Self {
        let (brokers, redis_links, dir) =
            (Brokers::start(options.brokers), [(); _].map(|()| Proxy::start()), scratch());
        let stores = Stores::start(options.redis, &redis_links);
        brokers.client.create_topics(&topics(options.job).names(), PARTITIONS);
        before(&brokers.client);
        fs::write(dir.path().join("topology.yaml"), format!("{:#}", topology(options))).unwrap();

        let rig = Self {
            nodes: Default::default(),
            redis_url: stores.url(),
            stores: Mutex::new(stores),
            brokers,
            redis_links,
            options: options.clone(),
            starts: AtomicUsize::new(0),
            logs: logs.into(),
            dir,
        };
        let is_old = options.upgrade_from.is_some();
        (0..options.instances).for_each(|place| *lock(&rig.nodes[place]) = Some(rig.spawn(place, None, is_old)));
        rig
    }

    /// A command with the topology and the servers, as the instance in a place reaches them.
    fn command(&self, name: &str, place: usize, is_old: bool) -> Command {
        let mut command = tidemark(&[]);
        if let Some(program) = self.options.upgrade_from.as_ref().filter(|_| is_old) {
            let own = std::mem::replace(&mut command, Command::new(program));
            own.get_envs().for_each(|(unwanted, _)| _ = command.env_remove(unwanted));
        }
        let redis =
            self.redis_url.clone().unwrap_or_else(|| format!("redis://127.0.0.1:{}", self.redis_links[place].port));
        command.current_dir(&self.dir).args([name, "-t", "topology.yaml"]);
        command.args(["--brokers", &self.brokers.addresses(), "--redis", &redis]);
        command
    }

    fn spawn(&self, place: usize, name: Option<&str>, is_old: bool) -> Node {
        let start = self.starts.fetch_add(1, Ordering::Relaxed);
        let name = name.map_or_else(|| format!("node{start}"), str::to_owned);
        // Some have no cache, so that they read Redis all the time. The others may trust a cache too long.
        let cache = (start % 3).to_string();
        let mut command = self.command("run", place, is_old);
        command.args(["--listen", "127.0.0.1:0", "--cache-mb", &cache, "--instance", &name, "--grace", "5s"]);
        for setting in ["session.timeout.ms", "transaction.timeout.ms"] {
            command.args(["--kafka", &format!("{setting}={}", self.options.timeout.as_millis())]);
        }
        command.args(self.options.kafka.iter().flat_map(|setting| ["--kafka", setting]));
        let log = self.logs.join(format!("{start:03}-{name}.log"));
        Node { instance: Instance::spawn(&name, command), name, is_old, log }
    }

    /// What `tidemark verify` says.
    pub fn verify(&self) -> Output {
        output(self.command("verify", INSTANCES, false), "")
    }

    /// What `tidemark replay` writes for these lines, with the clock far ahead.
    pub fn replay(&self, lines: String) -> String {
        fs::write(self.dir.path().join("lines.jsonl"), lines).unwrap();
        let mut command = tidemark(&["replay", "-t", "topology.yaml", "lines.jsonl", "--format", "json"]);
        command.args(["--now", "2100-01-01T00:00:00Z"]).current_dir(&self.dir);
        let replayed = command.output().unwrap();
        assert!(replayed.status.success(), "{}", String::from_utf8_lossy(&replayed.stderr));
        String::from_utf8(replayed.stdout).unwrap()
    }

    /// Waits until every task runs, and has committed more or has no more, with no help from outside.
    pub fn wait_until_healthy(&self) {
        let _report = OnPanic(|| self.save_tasks());
        let (start, mut first) = (Instant::now(), BTreeMap::new());
        let sources = topology(&self.options)["sources"].as_object().unwrap().len();
        let all = (sources + self.options.processors().len()) * PARTITIONS as usize;
        wait_for("every task to work", || {
            assert!(start.elapsed() < RECOVERY, "not every task works again after {RECOVERY:?}");
            let works = |task: &&Value| {
                let name = format!("{}/{}", task["topic"], task["partition"]);
                let first = *first.entry(name).or_insert(task["offset"].as_i64());
                let may_rest = task["lag"] == 0 || task["paused_for"].is_string();
                task["state"] == "running" && (may_rest || task["offset"].as_i64() > first)
            };
            let tasks = self.tasks();
            tasks.iter().filter(works).count() == all && tasks.len() == all
        });
    }

    /// Waits until any task runs.
    pub fn wait_until_running(&self) {
        wait_for("a task to run", || self.tasks().iter().any(|task| task["state"] == "running"));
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
        for topic in topics(self.options.job).names() {
            let mut file = BufWriter::new(File::create(self.logs.join(format!("{topic}.jsonl"))).unwrap());
            scan(&self.brokers.client, &topic, |message| writeln!(file, "{}", Message::from(message).line()).unwrap());
        }
    }

    /// Ends the brokers, and puts their logs and their files beside the other logs.
    pub fn save_brokers(&self) {
        self.brokers.save(&self.logs);
    }

    pub fn stop_instances(&self) {
        let nodes: Vec<_> = self.nodes.iter().filter_map(|node| lock(node).take()).collect();
        nodes.iter().for_each(|node| node.signal(Signal::SIGTERM));
        nodes.iter().for_each(|node| assert!(node.wait().success(), "{} did not stop cleanly", node.name));
    }

    /// Does the fault, and returns when its cause is gone. `tell` logs what happens.
    pub fn inflict(&self, fault: &Fault, tell: impl Fn(&str)) {
        let rng = &mut Rng::with_seed(fault.seed);
        match fault.target {
            Target::Instance(place) => self.harm_instance(fault.kind, place, rng, tell),
            Target::Newcomer => {
                let node = self.spawn(INSTANCES, None, false);
                tell(&format!("Join {}", node.name));
                node.address();
                pause(rng, 300, 3000);
                node.stop();
            }
            Target::Broker => {
                // One that is not itself being harmed, if there is any.
                let name = |node: &Mutex<Option<Node>>| Some(node.try_lock().ok()?.as_ref()?.name.clone());
                let name = self.nodes.iter().find_map(name).unwrap_or_default();
                self.brokers.harm(fault.kind, topics(self.options.job).targets, &name, rng, tell);
            }
            Target::KafkaLink | Target::RedisLink => {
                let links = match fault.target {
                    Target::KafkaLink if self.brokers.links.len() == 1 || rng.bool() => &self.brokers.links,
                    Target::KafkaLink => &self.brokers.links[rng.usize(..self.brokers.links.len())..][..1],
                    _ if rng.bool() => &self.redis_links[..],
                    _ => &self.redis_links[rng.usize(..self.options.instances)..][..1],
                };
                tell(&format!("{:?} on {} link(s)", fault.kind, links.len()));
                links.iter().for_each(Proxy::cut);
                let longest = if rng.bool() { 300 } else { self.options.timeout.as_millis() as u64 + 1000 };
                pause(rng, 0, longest);
                links.iter().for_each(Proxy::mend);
            }
            Target::Redis => {
                lock(&self.stores).harm(fault.kind, self.options.processors(), &self.redis_links, rng, tell)
            }
        }
    }

    fn harm_instance(&self, kind: Kind, place: usize, rng: &mut Rng, tell: impl Fn(&str)) {
        let mut slot = lock(&self.nodes[place]);
        let node = slot.take().unwrap();
        tell(&format!("{kind:?} {}", node.name));
        *slot = Some(match kind {
            Kind::Freeze => {
                node.freeze();
                sleep(self.options.timeout);
                pause(rng, 500, 2500);
                node.thaw();
                node
            }
            Kind::Twin => {
                node.freeze();
                let twin = self.spawn(place, Some(&node.name), node.is_old);
                pause(rng, 500, self.options.timeout.as_millis() as u64 + 1500);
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
                self.spawn(place, rng.bool().then_some(&node.name), node.is_old && kind != Kind::Upgrade)
            }
        });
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

fn topology(options: &Options) -> Value {
    let sink = |topic: &str, port: &str| json!({"topic": format!("{APP}-{topic}"), "inputs": [port]});
    let mut topology = json!({
        "application": APP,
        "partitions": PARTITIONS,
        "dead_letter": format!("{APP}-dead-letters"),
        // The checker needs every claim, so nothing is compacted away.
        "topics": {"config": {"min.compaction.lag.ms": 86_400_000}},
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
    });
    if options.job == Job::Backfill {
        backfill::describe(&mut topology);
    } else if options.has_totals() {
        let fields = json!({"rows": "count", "sum": {"sum": "value.n"}, "most": {"max": "value.n"}});
        topology["sources"]["rows"] = json!({"topic": "rows", "format": "json", "table": true});
        topology["processors"]["totals"] =
            json!({"type": "aggregate", "inputs": ["rows"], "by": "value.group", "fields": fields});
        topology["sinks"]["totals"] = json!({"topic": format!("{APP}-totals"), "inputs": ["totals"], "format": "json"});
    }
    topology
}
