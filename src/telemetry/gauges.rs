//! The metrics that are read at each scrape, so that a task's series leave with the task.

use std::collections::BTreeSet;
use std::fmt;
use std::sync::Arc;

use prometheus_client::collector::Collector;
use prometheus_client::encoding::DescriptorEncoder;
use prometheus_client::metrics::MetricType;

use crate::api::FlagWords;
use crate::engine::Plan;
use crate::record::Time;
use crate::runtime::{Dependency, Pending, Phase, StatusBoard, TaskState, TaskStatus};

const STATES: [(TaskState, &str); 7] = [
    (TaskState::Claiming, "claiming"),
    (TaskState::Refused, "refused"),
    (TaskState::Restoring, "restoring"),
    (TaskState::Running, "running"),
    (TaskState::Stalled, "stalled"),
    (TaskState::Waiting, "waiting"),
    (TaskState::Failed, "failed"),
];

/// One series: its labels and its value.
type Sample = (Vec<(&'static str, String)>, f64);

/// Reads the board and the process.
pub(super) struct Gauges {
    board: Arc<StatusBoard>,
    source_topics: Vec<String>,
    processors: Vec<String>,
    /// Those of them that say what is pending.
    with_pending: Vec<String>,
    words: FlagWords,
    started: Time,
}

impl Gauges {
    pub fn new(plan: &Plan, board: Arc<StatusBoard>) -> Self {
        let source_topics = plan.named_topics().map(ToString::to_string).collect();
        let processors = plan.processors.iter().map(|node| node.name.clone()).collect();
        let with_pending = plan.processors.iter().filter(|node| node.profile.has_pending);
        let with_pending = with_pending.map(|node| node.name.clone()).collect();
        Self { board, source_topics, processors, with_pending, words: plan.flag_words, started: Time::now() }
    }

    /// One series of each for a processor, however many keys it has.
    fn pending(&self, out: &mut DescriptorEncoder, tasks: &[TaskStatus]) -> fmt::Result {
        if self.with_pending.is_empty() {
            return Ok(());
        }
        let mut by_stage = |name: &str, help: &str, read: &dyn Fn(Pending) -> f64, merge: fn(f64, f64) -> f64| {
            let own = |stage: &str| {
                tasks.iter().filter(|task| task.stage == stage).map(|task| read(task.pending)).fold(0.0, merge)
            };
            gauge(out, name, help, self.with_pending.iter().map(|stage| (vec![("stage", stage.clone())], own(stage))))
        };
        let (FlagWords { keys: [_, keys], things: [_, things] }, now) = (self.words, Time::now().millis());
        let (count, holders) = (format!("tidemark_pending_{things}"), format!("tidemark_pending_{keys}"));
        by_stage(&count, &format!("How many {things} are pending."), &|it| it.count as f64, |a, b| a + b)?;
        by_stage(&holders, &format!("How many {keys} have any."), &|it| it.keys as f64, |a, b| a + b)?;
        let age = |it: Pending| it.since.map_or(0.0, |since| (now - since.millis()) as f64 / 1e3);
        by_stage("tidemark_pending_oldest_age_seconds", "The age of what has been pending longest.", &age, f64::max)
    }

    fn instance(&self, out: &mut DescriptorEncoder) -> fmt::Result {
        let flag = |on: bool| f64::from(u8::from(on));
        let version = (vec![("version", env!("CARGO_PKG_VERSION").to_owned())], 1.0);
        gauge(out, "tidemark_build_info", "The version of the binary.", [version])?;
        let ready = (vec![], flag(self.board.unready().is_empty()));
        gauge(out, "tidemark_ready", "1 while /readyz passes.", [ready])?;
        let standing_by = (vec![], flag(self.board.phase() == Phase::StandingBy));
        gauge(out, "tidemark_standing_by", "1 while the instance's topology is not the current one.", [standing_by])?;
        let missing = [
            (Dependency::Kafka, "kafka"),
            (Dependency::Redis, "redis"),
            (Dependency::RedisMemory, "redis_memory"),
            (Dependency::SchemaRegistry, "schema_registry"),
            (Dependency::Group, "membership"),
        ];
        let missing = missing
            .map(|(dependency, name)| (vec![("for", name.to_owned())], flag(self.board.is_missing(&dependency))));
        gauge(out, "tidemark_waiting", "1 while the instance lacks a server or a place in the group.", missing)?;
        let missing = |topic: &String| flag(self.board.is_missing(&Dependency::Topic(topic.clone())));
        let topics = self.source_topics.iter().map(|topic| (vec![("topic", topic.clone())], missing(topic)));
        gauge(out, "tidemark_source_missing", "1 while a source topic does not exist.", topics)
    }

    fn process(&self, out: &mut DescriptorEncoder) -> fmt::Result {
        let started = (vec![], self.started.millis() as f64 / 1e3);
        gauge(out, "process_start_time_seconds", "When the process started, in seconds since 1970.", [started])?;
        if let Some(bytes) = resident_bytes() {
            gauge(out, "process_resident_memory_bytes", "Resident memory.", [(vec![], bytes)])?;
        }
        let Some(seconds) = cpu_seconds() else { return Ok(()) };
        out.encode_descriptor("process_cpu_seconds", "User and system CPU time.", None, MetricType::Counter)?
            .encode_counter::<[(&str, &str); 0], _, u64>(&seconds, None)
    }
}

impl Collector for Gauges {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        let (out, tasks) = (&mut encoder, self.board.tasks());
        let count = |state| tasks.iter().filter(|task| task.state == state).count() as f64;
        let states = STATES.map(|(state, name)| (vec![("state", name.to_owned())], count(state)));
        gauge(out, "tidemark_tasks", "This instance's tasks.", states)?;

        let mut by_task = |name, help, read: fn(&TaskStatus) -> Option<f64>| {
            let labels = |task: &TaskStatus| {
                let partition = task.partition.to_string();
                vec![("stage", task.stage.clone()), ("topic", task.topic.clone()), ("partition", partition)]
            };
            gauge(out, name, help, tasks.iter().filter_map(|task| Some((labels(task), read(task)?))))
        };
        by_task("tidemark_lag_records", "Offsets that a task has yet to commit.", |task| Some(task.lag? as f64))?;
        by_task("tidemark_epoch", "The epoch of a task.", |task| Some(task.epoch? as f64))?;
        by_task("tidemark_stalled_seconds", "How long a stalled task has had input and committed none.", |task| {
            task.stall.as_ref().map(|stall| stall.lasted.as_secs_f64())
        })?;
        by_task("tidemark_restore_progress_ratio", "How far a restore has come, from 0 to 1.", |task| {
            task.restore.map(|restore| (restore.done as f64 / restore.total.max(1) as f64).clamp(0.0, 1.0))
        })?;

        by_task(
            "tidemark_event_time_seconds",
            "A source partition's stream time, or a step's time in a task.",
            |task| task.time.map(|time| time.millis() as f64 / 1e3),
        )?;
        let paused = |task: &TaskStatus| {
            (task.time.is_some() || task.paused_for.is_some()).then(|| f64::from(u8::from(task.paused_for.is_some())))
        };
        by_task("tidemark_paused", "1 while a task takes no input, as it is far ahead or waits for a table.", paused)?;
        let holders = BTreeSet::from_iter(tasks.iter().filter_map(|task| Some((&task.stage, task.held_by.as_ref()?))));
        let holders = holders.into_iter().map(|(stage, by)| (vec![("stage", stage.clone()), ("by", by.clone())], 1.0));
        gauge(out, "tidemark_time_held", "1 for the partition that holds a step's time back.", holders)?;

        let now = Time::now().millis();
        let age = |task: &TaskStatus| {
            task.flagged.oldest.first().map_or(0.0, |(_, flag)| now.saturating_sub(flag.since.millis()) as f64 / 1e3)
        };
        let mut by_stage = |name: &str, help: &str, read: &dyn Fn(&TaskStatus) -> f64, merge: fn(f64, f64) -> f64| {
            let value = |stage| tasks.iter().filter(|task| task.stage == stage).map(read).fold(0.0, merge);
            let samples = self.processors.iter().map(|stage| (vec![("stage", stage.clone())], value(stage.as_str())));
            gauge(out, name, help, samples)
        };
        let sum = |a, b| a + b;
        let FlagWords { keys: [_, keys], things: [_, things] } = self.words;
        let (count, flagged) = (format!("tidemark_held_{things}"), format!("tidemark_held_{keys}"));
        by_stage(&count, &format!("How many {things} are held."), &|task| task.flagged.count as f64, sum)?;
        by_stage(&flagged, &format!("How many {keys} hold {things}."), &|task| task.flagged.keys as f64, sum)?;
        by_stage("tidemark_held_oldest_age_seconds", "The age of what has been held longest.", &age, f64::max)?;
        let wait = |task: &TaskStatus| task.barrier_wait.unwrap_or(0.0);
        by_stage("tidemark_barrier_wait_seconds", "How long a due timer has waited for input.", &wait, f64::max)?;

        self.pending(out, &tasks)?;
        self.instance(out)?;
        self.process(out)
    }
}

impl fmt::Debug for Gauges {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("Gauges")
    }
}

fn gauge(out: &mut DescriptorEncoder, name: &str, help: &str, all: impl IntoIterator<Item = Sample>) -> fmt::Result {
    let mut metric = out.encode_descriptor(name, help, None, MetricType::Gauge)?;
    all.into_iter().try_for_each(|(labels, value)| match labels.is_empty() {
        true => metric.encode_gauge(&value),
        false => metric.encode_family(&labels)?.encode_gauge(&value),
    })
}

fn resident_bytes() -> Option<f64> {
    let status = std::fs::read_to_string("/proc/self/status").ok()?;
    let kib = status.lines().find_map(|line| line.strip_prefix("VmRSS:"))?.split_whitespace().next()?;
    Some(kib.parse::<f64>().ok()? * 1024.0)
}

fn cpu_seconds() -> Option<f64> {
    /// Linux reports in these, whatever its own clock does.
    const TICKS_A_SECOND: f64 = 100.0;
    let stat = std::fs::read_to_string("/proc/self/stat").ok()?;
    // The program's name, in brackets, may hold spaces. utime and stime are the 12th and 13th fields after it.
    let times = stat.rsplit_once(')')?.1.split_whitespace().skip(11).take(2);
    Some(times.map(|ticks| ticks.parse::<f64>().ok()).sum::<Option<f64>>()? / TICKS_A_SECOND)
}
