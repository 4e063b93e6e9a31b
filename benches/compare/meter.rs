//! CPU time and memory as the kernel counts them, and the moment at which a backlog was worked off.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::thread::sleep;
use std::time::{Duration, Instant};

use nix::sys::signal::Signal;
use nix::time::ClockId;
use nix::unistd::Pid;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::{Offset, TopicPartitionList};

use crate::bench::{Bench, PARTITIONS};
use crate::contender::{Contender, Job, Running};
use crate::job::Workload;
use crate::options::Side;
use crate::support::{Client, PATIENCE, Process, tool};

/// User and system time of all threads, in seconds.
pub fn cpu(pid: u32) -> f64 {
    let time = ClockId::pid_cpu_clock_id(Pid::from_raw(pid.cast_signed())).and_then(ClockId::now);
    Duration::from(time.unwrap_or_else(|_| panic!("process {pid} is gone"))).as_secs_f64()
}

/// The name of each thread, and its CPU time in seconds.
pub fn threads(pid: u32) -> impl Iterator<Item = (String, f64)> {
    fs::read_dir(format!("/proc/{pid}/task")).unwrap().flatten().filter_map(|thread| {
        let name = fs::read_to_string(thread.path().join("comm")).ok()?;
        Some((name.trim().to_owned(), thread_cpu(&thread.path())?))
    })
}

fn thread_cpu(thread: &Path) -> Option<f64> {
    Some(fs::read_to_string(thread.join("schedstat")).ok()?.split(' ').next()?.parse::<f64>().ok()? / 1e9)
}

/// The part of a JVM's CPU time that went into compiling, in seconds. Those threads last as long as it does.
fn compiler_cpu(pid: u32) -> f64 {
    static KNOWN: Mutex<BTreeMap<u32, Vec<PathBuf>>> = Mutex::new(BTreeMap::new());
    let find = || {
        let threads = fs::read_dir(format!("/proc/{pid}/task")).unwrap().flatten().map(|thread| thread.path());
        threads
            .filter(|it| fs::read_to_string(it.join("comm")).is_ok_and(|name| name.contains("CompilerThre")))
            .collect()
    };
    KNOWN.lock().unwrap().entry(pid).or_insert_with(find).iter().filter_map(|thread| thread_cpu(thread)).sum()
}

/// The most that the process has had resident, in MB.
pub fn peak_mb(pid: u32) -> f64 {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
    let kib = status.split("VmHWM:").nth(1).and_then(|rest| rest.split_whitespace().next()).expect("the process runs");
    kib.parse::<f64>().unwrap() * 1024.0 / 1e6
}

/// Idle commits move offsets by up to this much, past transaction markers.
pub const SLACK: i64 = 2 * PARTITIONS as i64;

/// Gives the sum of the offsets up to which `topic` is committed, cheaply enough to ask during a measurement.
pub fn written(kafka: &Client, topic: &str) -> impl Fn() -> i64 + use<> {
    let consumer: BaseConsumer = kafka.config().set("isolation.level", "read_committed").create().unwrap();
    let mut all = TopicPartitionList::new();
    (0..PARTITIONS).for_each(|partition| all.add_partition_offset(topic, partition, Offset::End).unwrap());
    move || {
        let ends = consumer.offsets_for_times(all.clone(), PATIENCE).unwrap_or_default();
        ends.elements().iter().map(|partition| partition.offset().to_raw().unwrap_or(0).max(0)).sum()
    }
}

/// What a run cost, in seconds.
#[derive(Clone, Copy)]
pub struct Cost {
    /// Without the JIT compiler, which a long-running JVM no longer needs.
    pub process: f64,
    pub compiler: f64,
    pub redis: f64,
    pub broker: f64,
    pub wall: f64,
}

impl Cost {
    /// What a side is charged with. The peer has no use for Redis.
    pub fn of(&self, side: Side) -> f64 {
        self.process + if side == Side::Tidemark { self.redis } else { 0.0 }
    }
}

pub struct Meter {
    /// The process, Redis, and then the brokers.
    pids: Vec<u32>,
    start: Instant,
    before: [f64; 4],
    _perf: Option<Perf>,
}

fn clocks(pids: &[u32]) -> [f64; 4] {
    let brokers = pids[2..].iter().map(|broker| cpu(*broker) - compiler_cpu(*broker));
    [cpu(pids[0]), cpu(pids[1]), brokers.sum(), compiler_cpu(pids[0])]
}

struct Perf(Process);

impl Drop for Perf {
    fn drop(&mut self) {
        self.0.signal(Signal::SIGINT);
        self.0.wait();
        eprint!("{}", self.0.log());
    }
}

impl Meter {
    pub fn start(bench: &Bench, job: &Job, pid: u32, side: Side) -> Self {
        let perf = bench.options.perf.as_ref().filter(|_| side == Side::Tidemark).map(|args| {
            let mut perf = tool("perf");
            perf.args(args.split_whitespace()).args(["-p", &pid.to_string()]);
            Perf(Process::spawn("perf", perf))
        });
        let pids = [&[pid, job.redis.process.pid()], &job.broker_pids[..]].concat();
        Self { start: Instant::now(), before: clocks(&pids), pids, _perf: perf }
    }

    /// For a contender that has only just begun to work. tidemark may have begun a moment ago, so its start is charged to it.
    /// The peer's is not.
    pub fn from_its_start(bench: &Bench, job: &Job, running: &Running, side: Side) -> Self {
        running.wait_for_work();
        let mut meter = Self::start(bench, job, running.pid(), side);
        if side == Side::Tidemark {
            meter.before[..2].fill(0.0);
        }
        meter
    }

    pub fn so_far(&self) -> Cost {
        self.cost(clocks(&self.pids), self.start.elapsed().as_secs_f64())
    }

    fn cost(&self, spent: [f64; 4], wall: f64) -> Cost {
        let [process, redis, broker, compiler] = [0, 1, 2, 3].map(|which| spent[which] - self.before[which]);
        Cost { process: process - compiler, compiler, redis, broker, wall }
    }

    /// Watches `progress` until it rests at `goal` or above and `passes`, which is told when it has its last chance.
    /// The cost is that up to the last real step, not up to the end of the watch.
    pub fn until(self, goal: i64, progress: impl Fn() -> i64, passes: impl Fn(bool) -> bool) -> Cost {
        let (mut samples, mut reached, mut moved) = (Vec::new(), 0, Instant::now());
        loop {
            let now = progress();
            samples.push((now, self.start.elapsed().as_secs_f64(), clocks(&self.pids)));
            if now > reached + SLACK {
                (reached, moved) = (now, Instant::now());
            }
            let stalled = moved.elapsed() > PATIENCE / 2;
            if (stalled || now >= goal && moved.elapsed() > Duration::from_millis(1200)) && passes(stalled) {
                break;
            }
            sleep(Duration::from_millis(25));
        }
        let end = samples.last().unwrap().0;
        let last = samples.iter().position(|sample| sample.0 >= goal.max(end - SLACK)).expect("the goal was reached");
        // A little longer for CPU, as tidemark writes Redis after it commits.
        self.cost(samples[(last + 4).min(samples.len() - 1)].2, samples[last].1)
    }
}

/// Starts the contender on a job whose whole input is waiting, and returns once its output has passed the checker.
pub fn work_off(bench: &Bench, contender: &Contender, job: &Job, workload: &Workload) -> (Running, Cost) {
    let written = written(&job.kafka, &job.topic("ledger"));
    // Connects now, not in the measurement.
    assert_eq!(written(), 0, "the ledger is not new");
    let running = contender.start(bench, job);
    let meter = Meter::from_its_start(bench, job, &running, contender.side);
    let revisions: u64 = (0..workload.groups).map(|group| workload.revisions(group)).sum();
    let cost = meter.until(revisions as i64, written, |last_chance| job.passes(workload, last_chance));
    (running, cost)
}
