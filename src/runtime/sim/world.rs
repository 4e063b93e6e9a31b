//! One seed's run: instances, a load, faults, and then calm until all is done.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use actix::{Addr, Arbiter};
use tokio::sync::oneshot;
use tokio::time::{Instant, sleep, timeout};

use super::check::{check_epochs, check_purged, check_redis, has_moved_back};
use super::counter::{Counter, Follower};
use super::group::poll_loop;
use super::link::{Link, Model, clock};
use super::wire::{IN_DOUBT, Wire};
use crate::engine::{Engine, Plan, Resets};
use crate::record::{Record, Time};
use crate::runtime::{
    BatchReport, Changelog, Config, Coordinator, Drain, Instance, Lineage, Listener, Outcome, Services, StatusBoard,
    TaskId, TaskState, TopicMetadata, lock,
};
use crate::topology::{self, Registry};

const ROUNDS: u64 = 40;
const TOMBSTONES_LAST: Duration = Duration::from_secs(14);

/// In seconds. A slow cluster commits one batch at a time, and time passes a chain of steps in many of those.
const CALM_PATIENCE: u32 = 900;

/// A source's topic, one of its two partitions, and a record.
pub type Sent = (&'static str, i32, Record<'static>);

/// A topology with its load and its checker.
pub trait Job: Default {
    const TOPOLOGY: &str;

    /// The topologies that are rolled in and out among the faults. The run begins with the first, and ends with `TOPOLOGY`.
    const EARLIER: &[&str] = &[];

    /// How many inputs are there before the first instance, and the most that come in each round.
    const INPUTS: (usize, u8) = (0, 2);

    /// How many instances start together, and the most that there are.
    fn instances(_seed: u64) -> (usize, usize) {
        (1, 3)
    }

    /// Makes the next input.
    fn next(&mut self, now: Time, random: &mut fastrand::Rng) -> Sent;

    /// Makes the last inputs.
    fn end(&mut self) -> Vec<Sent> {
        Vec::new()
    }

    /// How many records the inputs so far give, dead letters included.
    fn outputs(&self) -> usize;

    fn check(&self, model: &Model) -> Result<(), String>;
}

/// What a run did and found.
#[derive(Default)]
pub struct Story {
    pub log: Vec<String>,
    pub counts: BTreeMap<&'static str, u64>,
    /// The rules that did not hold.
    pub broken: Vec<String>,
}

impl Listener for Link {
    fn transaction(&self, outcome: Outcome, _: Duration, _: &[BatchReport]) {
        match outcome {
            Outcome::Committed => self.model().count("committed"),
            Outcome::Aborted => self.model().count("aborted"),
            Outcome::Unknown => self.model().count("unknown"),
        }
    }

    fn admitted(&self, task: &TaskId, _: &str, epoch: i64, restored: u64, _: Duration) {
        self.model().tell(format_args!("{} runs {task} at epoch {epoch}, having restored {restored}", self.name));
    }

    fn refused(&self, task: &TaskId, _: &str, rules: &[&'static str]) {
        let mut model = self.model();
        rules.iter().for_each(|rule| model.count(rule));
        model.tell(format_args!("{} refuses {task}: {rules:?}", self.name));
    }

    fn restarted(&self, task: &TaskId, _: &str, cause: &'static str) {
        let mut model = self.model();
        model.count(cause);
        model.tell(format_args!("{} restarts {task}: {cause}", self.name));
        if cause == "failed" {
            model.story.broken.push(format!("{task} failed"));
        }
    }
}

struct Process {
    link: Link,
    board: Arc<StatusBoard>,
    max_tasks: u64,
    coordinator: Addr<Coordinator>,
    leave: oneshot::Sender<()>,
}

struct Run<J> {
    model: Arc<Mutex<Model>>,
    plan: Arc<Plan>,
    /// The job's earlier topologies and then that one, and which an operator last rolled out.
    plans: Vec<Arc<Plan>>,
    rolled_out: usize,
    random: fastrand::Rng,
    instances: Vec<Process>,
    most_instances: usize,
    job: J,
    /// The group's offsets as they were in each round.
    offsets: Vec<BTreeMap<TaskId, (i64, String)>>,
}

impl<J: Job> Run<J> {
    /// Names come again, as a restarted pod's does, even while their last bearer lives.
    fn start(&mut self, max_tasks: u64) {
        // Now and then a pod comes back with a file that it had before.
        let is_old = self.plans.len() > 1 && !lock(&self.model).calm && self.random.u8(..3) == 0;
        let plan = self.plans[if is_old { self.random.usize(..=self.rolled_out) } else { self.rolled_out }].clone();
        let Some(layout) = lock(&self.model).enter(&plan, self.instances.is_empty()) else { return };
        let plan = Arc::new(layout.bind(&plan));
        let name = format!("i{}", self.random.u32(..6));
        let link = Link { name: name.clone(), model: self.model.clone(), health: Arc::default() };
        link.model().tell(format_args!("{name} starts"));
        let (began, board) = (link.model().began, Arc::new(StatusBoard::default()));
        let world = Services {
            schemas: None,
            log: Arc::new(Wire { link: link.clone() }),
            store: Arc::new(link.clone()),
            board: board.clone(),
            listener: Arc::new(link.clone()),
            clock: Arc::new(move || clock(began)),
        };
        let config = Config {
            max_tasks,
            commit_interval: Duration::from_millis(self.random.u64(1..200)),
            transaction_timeout: link.model().transaction_timeout(),
            cache_bytes: [0, 0, 64, 600, 1 << 20][self.random.usize(..5)],
            batch_times: 1,
            backlog_period: Duration::from_millis(200),
            longest_backlog_period: Duration::from_secs(1),
            longest_saving: Duration::from_millis(self.random.u64(..130)),
            spare_cache_bytes: if self.random.bool() { 4_000 } else { 0 },
            batch_bytes: self.random.usize(1..2_000),
            script_changes: self.random.usize(1..12),
            revocation_patience: Duration::from_millis(self.random.u64(..4_000)),
            stall_after: Duration::from_secs(30),
            max_lead: 4,
        };
        let changelog = |processor| Changelog {
            topic: plan.changelog_topic(processor).into(),
            lineage: Lineage { generation: plan.processors[processor].binding.generation, ..Lineage::default() },
            tombstones_last: TOMBSTONES_LAST,
        };
        let in_doubt = TaskId::all(IN_DOUBT, 1);
        let changelogs = (0..plan.processors.len()).map(changelog).collect();
        let metadata = TopicMetadata { changelogs, in_doubt, ..TopicMetadata::default() };
        let instance =
            Instance::new(&name, Engine::new(plan.clone(), Resets::default(), None), world, config, metadata);
        let (coordinator, (leave, left)) =
            (Coordinator::launch(instance, vec![Arbiter::current()]), oneshot::channel());
        actix::spawn(poll_loop(link.clone(), (layout, tasks(&plan)), coordinator.clone(), left));
        self.instances.push(Process { link, board, max_tasks, coordinator, leave });
    }

    fn stop(instance: Process) {
        actix::spawn(async move {
            instance.link.awake().await;
            let _ = timeout(Duration::from_secs(1), instance.coordinator.send(Drain)).await;
            let _ = instance.leave.send(());
            sleep(Duration::from_secs(1)).await;
            lock(&instance.link.health).dead = true;
        });
    }

    fn send(&mut self) {
        let now = lock(&self.model).now();
        let sent = self.job.next(now, &mut self.random);
        self.append(sent);
    }

    fn append(&self, (topic, partition, mut record): Sent) {
        let mut model = lock(&self.model);
        record.stamp(Some(model.now()));
        model.broker.append(&TaskId { topic: topic.into(), partition }, Some(record), None);
    }

    /// Chooses a topology, and starts its first instance.
    fn roll_out(&mut self, which: usize) {
        self.rolled_out = which;
        lock(&self.model).choose(&self.plans[which]);
        self.start(u64::MAX);
    }

    fn fault(&mut self) {
        if self.plans.len() > 1 && self.random.u8(..4) == 0 {
            let which = self.random.usize(..self.plans.len());
            return self.roll_out(which);
        }
        if self.instances.is_empty() || (self.instances.len() < self.most_instances && self.random.u8(..4) == 0) {
            let max_tasks = if self.random.u8(..8) == 0 { 1 } else { u64::MAX };
            return self.start(max_tasks);
        }
        let (which, shared) = (self.random.usize(..self.instances.len()), self.model.clone());
        let (link, mut model) = (self.instances[which].link.clone(), lock(&shared));
        let until = Some(Instant::now() + Duration::from_millis(self.random.u64(100..6_000)));
        let what = match self.random.u8(..20) {
            0 => {
                self.instances.remove(which);
                lock(&link.health).dead = true;
                "is killed"
            }
            1 => {
                Self::stop(self.instances.remove(which));
                "is stopped"
            }
            2..=4 => {
                lock(&link.health).frozen_until = until;
                "freezes"
            }
            server @ (5 | 6) => {
                lock(&link.health).cut_until[usize::from(server - 5)] = until;
                if server == 5 { "loses Kafka" } else { "loses Redis" }
            }
            7 => {
                model.redis.shards.clear();
                "sees Redis flushed"
            }
            8..=10 => {
                // Mostly a failover that loses the last writes, sometimes an old backup.
                let snapshots = &model.redis.snapshots;
                let back = if self.random.u8(..4) == 0 {
                    self.random.usize(..snapshots.len())
                } else {
                    self.random.usize(..snapshots.len().min(3))
                };
                model.redis.shards = snapshots[snapshots.len() - 1 - back].clone();
                "sees Redis go back"
            }
            11 => {
                model.broker.offsets.clear();
                "sees the group's offsets expire"
            }
            12 => {
                model.panic = true;
                "or another will panic"
            }
            13 | 14 => {
                // As a coordinator does that answers before it has loaded its log.
                let broker = &mut model.broker;
                broker.offsets = self.random.choice(&self.offsets).unwrap().clone();
                broker.pending_from = broker.transactions.len();
                broker.phantoms = broker.group.tasks.iter().filter(|_| self.random.u8(..6) == 0).cloned().collect();
                "sees the group's offsets go back"
            }
            _ => {
                let homes = (0..self.plan.processors.len())
                    .flat_map(|processor| TaskId::all(&self.plan.changelog_topic(processor), 2))
                    .chain(TaskId::all(&self.plan.claims_topic(), 1));
                homes.for_each(|checkpoint_log| model.broker.compact(&checkpoint_log, TOMBSTONES_LAST));
                "sees the logs compacted"
            }
        };
        model.tell(format_args!("{} {what}", link.name));
    }

    /// Lets time pass, and the broker notice who has gone.
    async fn pass(&mut self, millis: u64) {
        sleep(Duration::from_millis(millis)).await;
        self.instances.retain(|instance| !lock(&instance.link.health).stands_by);
        let mut model = lock(&self.model);
        model.broker.group.evict_silent();
        model.broker.time_out();
        let tasks = self.instances.iter().flat_map(|instance| instance.board.tasks());
        for task in tasks.filter(|task| task.paused_for.is_some()) {
            model.count(if task.stage.ends_with("-wait") { "waited for a table" } else { "paused" });
        }
        for Process { link, board, max_tasks, .. } in
            self.instances.iter().filter(|instance| instance.max_tasks < u64::MAX)
        {
            if board.tasks().iter().filter(|task| task.state == TaskState::Running).count() as u64 > *max_tasks {
                model.story.broken.push(format!("{} runs more than {max_tasks} tasks", link.name));
            }
        }
    }

    fn verdict(&self) -> Result<(), String> {
        let model = lock(&self.model);
        self.job.check(&model)?;
        check_redis(&model)?;
        check_purged(&model)
    }
}

fn read(text: &str) -> Arc<Plan> {
    let registry = Registry::default().processor::<Counter>("counter").processor::<Follower>("follower");
    Arc::new(topology::from_text(text, &registry).unwrap())
}

pub fn plan<J: Job>() -> Arc<Plan> {
    read(J::TOPOLOGY)
}

fn tasks(plan: &Plan) -> Vec<TaskId> {
    let inputs = (0..plan.processors.len()).map(|processor| plan.input_topic(processor));
    plan.named_topics().map(ToString::to_string).chain(inputs).flat_map(|topic| TaskId::all(&topic, 2)).collect()
}

pub async fn simulate<J: Job>(plan: Arc<Plan>, seed: u64) -> Story {
    let mut random = fastrand::Rng::with_seed(seed);
    let mut model = Model {
        random: random.fork(),
        broker: <_>::default(),
        redis: <_>::default(),
        rollouts: <_>::default(),
        periods: Vec::new(),
        story: Story::default(),
        began: Instant::now(),
        calm: false,
        panic: false,
        slow: seed % 8 == 7,
    };
    model.broker.group.tasks = tasks(&plan);
    let (at_first, most_instances) = J::instances(seed);
    let mut run = Run {
        model: Arc::new(Mutex::new(model)),
        plans: J::EARLIER.iter().map(|text| read(text)).chain([plan.clone()]).collect(),
        rolled_out: 0,
        plan,
        random,
        instances: Vec::new(),
        most_instances,
        job: J::default(),
        offsets: Vec::new(),
    };

    (0..J::INPUTS.0).for_each(|_| run.send());
    (0..at_first).for_each(|_| run.start(u64::MAX));
    for _ in 0..ROUNDS {
        (0..run.random.u8(..=J::INPUTS.1)).for_each(|_| run.send());
        {
            let Model { redis, broker, .. } = &mut *lock(&run.model);
            run.offsets.push(broker.offsets.clone());
            redis.snapshots.push(redis.shards.clone());
        }
        let pause = run.random.u64(1..600);
        run.pass(pause).await;
        if run.random.u8(..3) == 0 {
            run.fault();
        }
        let pause = run.random.u64(1..600);
        run.pass(pause).await;
    }

    run.job.end().into_iter().for_each(|sent| run.append(sent));
    lock(&run.model).calm = true;
    run.instances.extract_if(.., |instance| instance.max_tasks < u64::MAX).for_each(Run::<J>::stop);
    if run.instances.is_empty() || run.plans.len() > 1 {
        run.roll_out(run.plans.len() - 1);
    }
    // A frozen owner may still wake, so being done counts only once it has lasted.
    let mut done_for = 0;
    for _ in 0..CALM_PATIENCE {
        run.pass(1_000).await;
        let count = {
            let history = &lock(&run.model).broker.history;
            let count =
                |topic: &str| history.get(&TaskId { topic: topic.into(), partition: 0 }).map_or(0, BTreeMap::len);
            run.plan.output_topics().iter().map(|topic| count(topic)).sum::<usize>()
        };
        done_for = if count >= run.job.outputs() { done_for + 1 } else { 0 };
        if done_for > 6 && run.verdict().is_ok() {
            break;
        }
    }
    let verdict = run.verdict();
    let mut model = lock(&run.model);
    let broken = check_epochs(&model).and(verdict).err();
    model.story.broken.extend(broken);
    if model.broker.history.keys().any(|id| &*id.topic == "followed") {
        model.count("fired");
    }
    if has_moved_back(&model) {
        model.count("moved back");
    }
    std::mem::take(&mut model.story)
}
