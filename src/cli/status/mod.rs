//! `status`: how the application is, from what its instances tell Redis and from Kafka.

mod health;

use std::collections::BTreeMap;
use std::io::Write;
use std::process::ExitCode;

use indicatif::HumanCount;
use serde_json::{Value, json};

use self::health::{Cluster, Health, SILENT_MILLIS};
use super::common::{Format, TopologyArg};
use super::servers::{Servers, block_on};
use crate::engine::Plan;
use crate::http::status::{Held, describe};
use crate::record::Time;
use crate::runtime::{InstanceStatus, MAX_FLAGGED, Phase, TaskState, TaskStatus};
use crate::text::{Page, Tone, clip, count, plain};
use crate::topology::Registry;

const MAX_PROBLEMS: usize = 20;

#[derive(clap::Args)]
pub(super) struct Args {
    #[command(flatten)]
    topology: TopologyArg,
    /// List every task too
    #[arg(long)]
    tasks: bool,
    /// How to print it
    #[arg(long, value_enum, default_value_t = Format::Text)]
    format: Format,
    #[command(flatten)]
    servers: Servers,
}

pub(super) fn run(args: &Args, registry: &Registry) -> anyhow::Result<ExitCode> {
    let plan = args.topology.load(registry)?.plan;
    let cluster = block_on(Cluster::ask(&plan, &args.servers.cluster()?, &args.servers.redis(&plan)?))?;
    let held = Held::reported(&cluster.instances).page(None, Some(MAX_FLAGGED), None);
    let (health, mut page) = (cluster.health(&plan, held["held_total"] != 0), Page::default());
    if args.format == Format::Json {
        let json = json!({
            "application": plan.application, "health": health.word, "problems": Value::from_iter(health.problems.iter().map(|it| &*it.1)),
            "expected_tasks": cluster.expected_tasks, "running_tasks": cluster.running(),
            "instances": Value::from_iter(cluster.instances.iter().map(describe)), "held": held,
        });
        page.line(Tone::Plain, &json.to_string());
    } else {
        summary(&plan, &cluster, &health, &held, &mut page);
        tables(&cluster, args.tasks, &mut page);
    }
    let written = std::io::stdout().write_all(page.text.as_bytes());
    Ok(if health.tone == Tone::Bad { ExitCode::FAILURE } else { written.map(|()| ExitCode::SUCCESS)? })
}

fn lag<'a>(tasks: impl IntoIterator<Item = &'a TaskStatus>) -> String {
    HumanCount(tasks.into_iter().filter_map(|task| task.lag).sum::<i64>().unsigned_abs()).to_string()
}

fn summary(plan: &Plan, cluster: &Cluster, health: &Health, held: &Value, page: &mut Page) {
    page.line(health.tone, &format!("Application {}: {}", plan.application, health.word));
    health.problems.iter().take(MAX_PROBLEMS).for_each(|(tone, text)| page.line(*tone, &format!("  {}", plain(text))));
    if health.problems.len() > MAX_PROBLEMS {
        page.line(Tone::Notable, &format!("  and {} more", health.problems.len() - MAX_PROBLEMS));
    }
    if cluster.instances.is_empty() {
        return;
    }
    let (tasks, [keys, things]) =
        (Vec::from_iter(cluster.tasks().map(|(_, task)| task)), [plan.flag_words.keys[1], plan.flag_words.things[1]]);
    let (running, expected) = (cluster.running(), cluster.expected_tasks.unwrap_or(0).max(tasks.len()));
    let instances = count(cluster.instances.len(), "instance");
    let lag = if tasks.is_empty() { "unknown".into() } else { lag(tasks.iter().copied()) };
    page.line(Tone::Plain, &format!("{instances}, {running} of {expected} tasks running, lag {lag}."));
    if plan.processors.iter().any(|step| step.profile.has_pending) {
        let oldest =
            tasks.iter().filter_map(|task| task.pending.since).min().map(|since| format!(", the oldest since {since}"));
        let pending = HumanCount(tasks.iter().map(|task| task.pending.count).sum());
        page.line(Tone::Plain, &format!("Pending {things}: {pending}{}.", oldest.unwrap_or_default()));
    }
    if let Some(listed) = held["keys"].as_array().filter(|listed| !listed.is_empty()) {
        page.heading(&format!("Held {things}: {}, in {} of the {keys}", held["held_total"], held["keys_total"]));
        let cell = |value: &Value| {
            plain(&clip(&value.as_str().map_or_else(|| value.to_string(), str::to_owned), 80)).into_owned()
        };
        let rows =
            listed.iter().map(|it| (Tone::Notable, ["key", "processor", "held", "since"].map(|name| cell(&it[name]))));
        page.table([plan.flag_words.keys[0], "processor", "held", "since"], rows.collect());
    }
}

fn tables(cluster: &Cluster, with_tasks: bool, page: &mut Page) {
    if cluster.instances.is_empty() {
        return;
    }
    let text = |text: &str| plain(text).into_owned();
    let instance = |InstanceStatus { instance, version, tasks, waiting, phase, silence, .. }: &InstanceStatus| {
        let (tone, state) = match phase {
            _ if *silence > SILENT_MILLIS => (Tone::Bad, "silent"),
            _ if tasks.iter().any(health::is_stuck) => (Tone::Bad, "stuck"),
            Phase::StandingBy => (Tone::Notable, "standing by"),
            Phase::Working if waiting.is_empty() && tasks.iter().all(|task| task.state == TaskState::Running) => {
                (Tone::Plain, "running")
            }
            _ => (Tone::Notable, "waiting"),
        };
        (tone, [text(instance), state.into(), text(version), tasks.len().to_string(), lag(tasks)])
    };
    page.heading("Instances");
    page.table(["instance", "state", "version", "tasks", "lag"], cluster.instances.iter().map(instance).collect());

    let mut topics = BTreeMap::<_, Vec<&TaskStatus>>::new();
    cluster.tasks().for_each(|(_, task)| topics.entry((&task.stage, &task.topic)).or_default().push(task));
    let stage = |((stage, topic), tasks): (&(&String, &String), &Vec<&TaskStatus>)| {
        let running = tasks.iter().filter(|task| task.state == TaskState::Running).count();
        let time = tasks.iter().map(|task| task.time).min().flatten().as_ref().map(Time::to_string);
        let held_by = tasks.iter().find_map(|task| task.held_by.as_deref()).unwrap_or_default();
        let counts = format!("{running} of {}", tasks.len());
        (
            Tone::Plain,
            [text(stage), text(topic), counts, lag(tasks.iter().copied()), time.unwrap_or_default(), text(held_by)],
        )
    };
    page.heading("Stages");
    page.table(["stage", "topic", "running", "lag", "event time", "held back by"], topics.iter().map(stage).collect());

    if with_tasks {
        let task = |(owner, task): (&str, &TaskStatus)| {
            let [epoch, offset, lag] =
                [task.epoch, task.offset, task.lag].map(|number| number.map(|it| it.to_string()).unwrap_or_default());
            let (name, tone) = (
                format!("{}/{}", task.topic, task.partition),
                if health::is_stuck(task) { Tone::Bad } else { Tone::Plain },
            );
            (tone, [text(&name), text(owner), health::state(task), epoch, offset, lag, text(&health::remark(task))])
        };
        page.heading("Tasks");
        page.table(["task", "owner", "state", "epoch", "offset", "lag", "remark"], cluster.tasks().map(task).collect());
    }
}
