//! Finds what needs attention, by the rules of the status page.

use std::collections::BTreeMap;

use crate::engine::Plan;
use crate::kafka::{self, Manifest};
use crate::redis::Redis;
use crate::runtime::{InstanceStatus, Phase, TaskState, TaskStatus};
use crate::text::{Tone, count};
use crate::topology::layout::Standing;
use crate::topology::rollouts::Rank;

/// An instance describes itself every second. After this long, what it said of its tasks is not believed.
pub(super) const SILENT_MILLIS: i64 = 3_000;

/// A timer always waits a moment for earlier stages. This many seconds, it is stuck behind them.
const LONG_BARRIER: f64 = 30.0;

type Problem = (Tone, String);

#[derive(Default)]
pub(super) struct Cluster {
    pub instances: Vec<InstanceStatus>,
    pub expected_tasks: Option<usize>,
    members: usize,
    /// What the servers themselves show.
    problems: Vec<Problem>,
}

pub(super) struct Health {
    pub word: String,
    pub tone: Tone,
    /// The worst first.
    pub problems: Vec<Problem>,
}

impl Cluster {
    pub async fn ask(plan: &Plan, kafka: &kafka::Cluster, redis: &Redis) -> Self {
        let mut cluster = Self::default();
        if let Err(why) = cluster.ask_kafka(plan, kafka) {
            cluster.problems.push((Tone::Bad, format!("Kafka is away, at least from here: {why}")));
        }
        match redis.instances().await {
            Ok(instances) => cluster.instances = instances,
            Err(_) if plan.processors.is_empty() => {}
            Err(why) => cluster.problems.push((Tone::Bad, format!("No instance is shown: {why}"))),
        }
        cluster
    }

    fn ask_kafka(&mut self, plan: &Plan, kafka: &kafka::Cluster) -> Result<(), kafka::Error> {
        let manifest = Manifest::read(kafka, plan)?;
        self.problems.extend(manifest.obstacle().map(|why| (Tone::Bad, why)));
        match kafka.members(&plan.application) {
            Ok(members) => self.members = members,
            Err(why) => self.problems.push((Tone::Bad, format!("The group's members cannot be counted: {why}"))),
        }
        let layout = manifest.layout(plan).unwrap_or_default();
        if !layout.fingerprint.is_empty() && manifest.rollouts.rank(&plan.fingerprint()) != Rank::Current {
            self.problems.push((
                Tone::Notable,
                "This file is not the current topology; `tidemark plan` says how it differs.".into(),
            ));
            return Ok(());
        }
        let sources = kafka.client.topics(&kafka.source_topics(plan)?)?.into_values().map(|topic| topic.partitions);
        self.expected_tasks =
            Some(sources.chain(plan.processors.iter().map(|_| plan.partitions)).sum::<i32>() as usize);
        for store in layout.with(Standing::Unused).filter(|store| store.name == store.part_of) {
            self.problems
                .push((Tone::Faint, format!("The state of {0} is unused, until `tidemark drop {0}`.", store.name)));
        }
        Ok(())
    }

    /// Each task once, with its latest owner, unless that one has gone silent.
    pub fn tasks(&self) -> impl Iterator<Item = (&str, &TaskStatus)> {
        let heard = self.instances.iter().filter(|instance| instance.silence <= SILENT_MILLIS);
        let mut all = Vec::from_iter(heard.flat_map(|it| it.tasks.iter().map(|task| (&*it.instance, task))));
        all.sort_by_key(|(_, task)| task.epoch);
        BTreeMap::from_iter(all.into_iter().map(|it @ (_, task)| ((&task.topic, task.partition), it))).into_values()
    }

    pub fn running(&self) -> usize {
        self.tasks().filter(|(_, task)| task.state == TaskState::Running).count()
    }

    pub fn health(&self, plan: &Plan, is_any_held: bool) -> Health {
        let (mut problems, reported) = (self.problems.clone(), self.tasks().count());
        let is_unseen = plan.processors.is_empty() && self.members > 0;
        let missing = self.expected_tasks.unwrap_or(0).saturating_sub(reported);
        if is_unseen {
            let members = count(self.members, "member");
            problems.push((
                Tone::Faint,
                format!("The group has {members}. With no state they tell Redis nothing, so ask each at /v1/tasks."),
            ));
        } else if self.instances.is_empty() && problems.iter().all(|(tone, _)| *tone != Tone::Bad) {
            problems.push((Tone::Bad, "No instance is running.".into()));
        } else if !self.instances.is_empty() && self.instances.iter().all(|it| it.phase == Phase::StandingBy) {
            let way_on = "Start one with the current topology, or run `tidemark plan --apply` with theirs.";
            problems.push((Tone::Bad, format!("Every instance stands by, so nothing is processed. {way_on}")));
        } else if missing > 0 {
            let (all, why) = (
                count(reported + missing, "task"),
                "That is brief in a hand-off, and lasts about 20 s when an instance dies.",
            );
            problems.push((Tone::Notable, format!("No instance reports {missing} of the {all}. {why}")));
        }
        for InstanceStatus { instance, waiting, phase, .. } in &self.instances {
            let standing_by = (*phase == Phase::StandingBy).then_some("it stands by, since its topology was replaced");
            problems.extend(
                waiting
                    .iter()
                    .map(String::as_str)
                    .chain(standing_by)
                    .map(|why| (Tone::Notable, format!("{instance}: {why}"))),
            );
        }
        for (owner, task) in self.tasks() {
            let name = format!("{}/{} on {owner}", task.topic, task.partition);
            if is_stuck(task) {
                problems.push((Tone::Bad, format!("{name} {}: {}", state(task), remark(task))));
            } else if task.barrier_wait.is_some_and(|seconds| seconds > LONG_BARRIER) {
                problems.push((Tone::Notable, format!("{name}: {}", remark(task))));
            }
        }
        problems.sort_by_key(|(tone, _)| [Tone::Bad, Tone::Notable].iter().position(|it| it == tone).unwrap_or(2));
        let (word, tone) = match problems.first() {
            Some((tone @ (Tone::Bad | Tone::Notable), _)) => ("needs attention".into(), *tone),
            _ if is_any_held => (format!("{} held", plan.flag_words.things[1]), Tone::Notable),
            _ if is_unseen || self.running() == reported => ("running".into(), Tone::Good),
            _ => ("settling".into(), Tone::Notable),
        };
        Health { word, tone, problems }
    }
}

pub(super) fn is_stuck(task: &TaskStatus) -> bool {
    matches!(task.state, TaskState::Failed | TaskState::Refused | TaskState::Stalled)
}

pub(super) fn state(task: &TaskStatus) -> String {
    format!("{:?}", task.state).to_lowercase()
}

pub(super) fn remark(task: &TaskStatus) -> String {
    let restore = task.restore.map(|it| format!("{} of {}", it.done, it.total));
    let paused = task.paused_for.as_ref().map(|other| format!("paused for {other}"));
    let barrier = task.barrier_wait.map(|seconds| format!("a timer has waited {seconds:.0} s for earlier stages"));
    task.detail.clone().or(restore).or(paused).or(barrier).unwrap_or_default()
}
