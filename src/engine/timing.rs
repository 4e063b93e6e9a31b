//! How event time flows through a plan: who keeps it, who waits for whom, and who may be paused for whom.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::{Plan, Stream, Target};

/// What has tasks: a source or a processor, by its index.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Stage {
    Source(usize),
    Processor(usize),
}

type Stages = BTreeSet<Stage>;

/// Each list has an entry for each processor.
#[derive(Debug, Default)]
pub(crate) struct Timing {
    /// The processors, each after all that feed it.
    pub order: Vec<usize>,
    feeders: Vec<Stages>,
    /// All that a record may have passed before.
    ancestors: Vec<Stages>,
    /// The feeders whose times make the step's. Beside a gate, no other does.
    time_feeders: Vec<Stages>,
    /// Of a gate, all that its table comes through.
    table_sides: Vec<Stages>,
    /// The stages that have a time, since a step that uses event time needs it.
    timed: Stages,
    /// The sources of which it takes no record from the future.
    heeded: Vec<Stages>,
    /// For each step that uses event time: the stages that hold its time back, and those that fill its state.
    contests: Vec<(Stages, Stages)>,
    /// The sinks that get results with times of their own, which may lie ahead of the clock.
    ahead: BTreeSet<Arc<str>>,
}

impl Timing {
    pub fn of(plan: &Plan) -> Self {
        let count = plan.processors.len();
        let mut timing = Self { feeders: vec![Stages::new(); count], ..Self::default() };
        let sources = plan.sources.iter().enumerate().map(|(index, source)| (Stage::Source(index), &source.stream));
        let ports = plan.processors.iter().enumerate();
        let ports = ports.flat_map(|(index, step)| step.ports.iter().map(move |port| (Stage::Processor(index), port)));
        let mut sinks = Vec::new();
        for (stage, stream) in sources.chain(ports) {
            visit(plan, stream, &mut |target| match target {
                Target::Processor(index) => _ = timing.feeders[*index].insert(stage),
                Target::Sink(topic) => sinks.push((stage, topic.clone())),
                Target::Stateless(_) => {}
            });
        }
        let is_gate =
            |stage: &&Stage| matches!(stage, Stage::Processor(index) if plan.processors[*index].gate.is_some());
        let of_time = |all: &Stages| all.iter().find(is_gate).map_or_else(|| all.clone(), |gate| [*gate].into());
        timing.time_feeders = timing.feeders.iter().map(of_time).collect();
        timing.ancestors = timing.feeders.iter().map(|own| closure(own.clone(), &timing.feeders)).collect();
        timing.order = (0..count).collect();
        timing.order.sort_by_key(|index| timing.ancestors[*index].len());
        let table_side = |index: usize| {
            let gate = plan.processors[index].gate?;
            Some(closure(&timing.feeders[gate.processor] - &timing.time_feeders[gate.processor], &timing.feeders))
        };
        timing.table_sides = (0..count).map(|index| table_side(index).unwrap_or_default()).collect();
        timing.find_contests(plan);

        let times_its_results =
            |stage: &Stage| matches!(stage, Stage::Processor(index) if plan.processors[*index].times_its_results());
        sinks.retain(|(stage, _)| closure([*stage].into(), &timing.time_feeders).iter().any(times_its_results));
        timing.ahead = sinks.into_iter().map(|(_, topic)| topic).collect();
        timing
    }

    fn find_contests(&mut self, plan: &Plan) {
        self.heeded = vec![Stages::new(); plan.processors.len()];
        for index in (0..plan.processors.len()).filter(|index| plan.processors[*index].uses_event_time()) {
            let holders = closure(self.time_feeders[index].clone(), &self.time_feeders);
            let table = plan.gate_of(index).map(|gate| self.table_sides[gate].clone()).unwrap_or_default();
            let fillers = &holders | &table;
            self.heeded[index].extend(&self.feeders[index]);
            for stage in &fillers {
                if let Stage::Processor(earlier) = *stage {
                    self.heeded[earlier].extend(&self.time_feeders[earlier]);
                }
            }
            self.timed.extend(table.iter().filter(|stage| matches!(stage, Stage::Source(_))));
            self.timed.extend(holders.iter().chain([&Stage::Processor(index)]));
            self.contests.push((holders, fillers));
        }
    }

    /// True if any step uses event time.
    pub fn is_used(&self) -> bool {
        !self.timed.is_empty()
    }

    /// True if the stage's tasks keep a time.
    pub fn keeps_time(&self, stage: Stage) -> bool {
        self.timed.contains(&stage)
    }

    pub fn time_feeders(&self, processor: usize) -> impl Iterator<Item = Stage> {
        self.time_feeders[processor].iter().copied()
    }

    /// True if a record may pass `earlier` on its way to `stage`.
    pub fn precedes(&self, earlier: Stage, stage: Stage) -> bool {
        matches!(stage, Stage::Processor(index) if self.ancestors[index].contains(&earlier))
    }

    /// All that a gate's table comes through: the sources, and then each processor after those that feed it.
    pub fn table_side(&self, gate: usize) -> impl Iterator<Item = Stage> {
        let side = &self.table_sides[gate];
        let sources = side.iter().copied().filter(|stage| matches!(stage, Stage::Source(_)));
        sources.chain(self.order.iter().map(|index| Stage::Processor(*index)).filter(|stage| side.contains(stage)))
    }

    /// True if other tasks wait to hear how far this processor's times and event timers have come.
    pub fn is_awaited(&self, processor: usize) -> bool {
        let stage = Stage::Processor(processor);
        self.contests.iter().map(|(holders, _)| holders).chain(&self.table_sides).any(|all| all.contains(&stage))
    }

    /// True if a processor's gate, or else its timers, may wait for a stage.
    pub fn may_wait_for(&self, processor: usize, stage: Stage) -> bool {
        let side = &self.table_sides[processor];
        let by_timers = || stage == Stage::Processor(processor) || self.ancestors[processor].contains(&stage);
        if side.is_empty() { by_timers() } else { side.contains(&stage) }
    }

    /// The stages whose backlog makes state pile up while this one runs ahead of them.
    pub fn rivals(&self, stage: Stage) -> Stages {
        let contests = self.contests.iter().filter(|(_, fillers)| fillers.contains(&stage));
        let holders = contests.flat_map(|(holders, _)| holders).copied();
        holders.filter(|other| !self.precedes(*other, stage) && !self.precedes(stage, *other)).collect()
    }

    pub(super) fn refuses_future(&self, processor: usize, source: usize) -> bool {
        self.heeded[processor].contains(&Stage::Source(source))
    }

    pub(super) fn may_be_ahead(&self, topic: &str) -> bool {
        self.ahead.contains(topic)
    }
}

/// Gives each target that a stream reaches with no topic in between.
fn visit(plan: &Plan, stream: &Stream, reach: &mut dyn FnMut(&Target)) {
    for target in &stream.targets {
        match target {
            Target::Stateless(index) => plan.stateless[*index].ports.iter().for_each(|port| visit(plan, port, reach)),
            _ => reach(target),
        }
    }
}

/// Some stages, with their feeders, and those of these, and so on.
fn closure(mut found: Stages, feeders: &[Stages]) -> Stages {
    let mut left = Vec::from_iter(found.iter().copied());
    while let Some(stage) = left.pop() {
        if let Stage::Processor(index) = stage {
            left.extend(feeders[index].iter().filter(|feeder| found.insert(**feeder)));
        }
    }
    found
}
