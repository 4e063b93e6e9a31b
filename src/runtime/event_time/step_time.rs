//! Works out each step's time from the checkpoints of the tasks that feed it.

use std::collections::BTreeMap;

use crate::engine::{Engine, Stage};
use crate::record::Time;
use crate::runtime::TaskId;
use crate::runtime::changelog::Times;

/// While all is idle, time goes on in steps of this many milliseconds, since each may cost a commit.
const IDLE_STEP: i64 = 1_000;

/// A task, as one survey has found it.
pub(super) struct Seen {
    pub task: TaskId,
    pub times: Times,
    pub end: i64,
    /// It has processed its input up to `end`.
    pub is_read: bool,
    pub has_backlog: bool,
}

pub(super) type Stages = BTreeMap<Stage, Vec<Seen>>;

#[derive(Debug, PartialEq)]
pub(super) struct Found {
    pub time: Option<Time>,
    pub held_by: Option<String>,
    /// Every partition that feeds it is idle.
    pub is_idle: bool,
    /// If so, the least time that an earlier step's timers may still bring.
    timers: Option<Hold>,
}

/// A time that a step cannot pass, with the partition to look at for that.
type Hold = (Option<Time>, Option<String>);

/// What a step's feeders say, taken together.
#[derive(Default)]
struct Feeders {
    holds: Vec<Hold>,
    is_any_active: bool,
    /// Of the idle source partitions: the greatest stream time, and when the last became idle.
    greatest: Option<Time>,
    idle_since: Option<Time>,
    /// Of each idle step: its own time, and the one that it passes on.
    idle_steps: Vec<(Option<Time>, Option<Time>)>,
}

pub(super) fn of_all(engine: &Engine, stages: &Stages, now: Time) -> BTreeMap<usize, Found> {
    let mut found = BTreeMap::new();
    for &processor in engine.timing.order.iter().filter(|index| engine.timing.keeps_time(Stage::Processor(**index))) {
        let mut feeders = Feeders::default();
        for stage in engine.timing.time_feeders(processor) {
            match stage {
                Stage::Source(source) => feeders.add_source(engine, source, &stages[&stage], now),
                Stage::Processor(index) => feeders.add_step(engine, index, &stages[&stage], &found[&index]),
            }
        }
        found.insert(processor, feeders.conclude(now));
    }
    found
}

impl Feeders {
    fn hold(&mut self, time: Option<Time>, by: Option<String>) {
        self.holds.push((time, by));
        self.is_any_active = true;
    }

    fn add_source(&mut self, engine: &Engine, source: usize, tasks: &[Seen], now: Time) {
        if tasks.is_empty() {
            self.hold(None, Some(engine.plan.sources[source].topics.to_string()));
        }
        for Seen { task, times, is_read, .. } in tasks {
            match times.active.zip(engine.plan.idle).map(|(active, idle)| active + idle) {
                Some(since) if *is_read && since <= now => {
                    (self.greatest, self.idle_since) =
                        (self.greatest.max(times.time), self.idle_since.max(Some(since)));
                }
                _ => self.hold(times.time, Some(task.to_string())),
            }
        }
    }

    /// An idle step holds back only as far as its timers, or those of the steps before it, may still write.
    fn add_step(&mut self, engine: &Engine, processor: usize, tasks: &[Seen], own: &Found) {
        if !(own.is_idle && tasks.iter().all(|seen| seen.is_read)) {
            let to_blame =
                |seen: &Seen| if seen.has_backlog { Some(seen.task.to_string()) } else { own.held_by.clone() };
            return tasks.iter().for_each(|seen| self.hold(seen.times.passes, to_blame(seen)));
        }
        let step = &engine.plan.processors[processor];
        for Seen { task, times, .. } in tasks {
            let result = times.event_timer.and_then(|at| step.logic.earliest_timer_result(at));
            let earlier = own.timers.iter().map(|(time, by)| (step.passes_on(*time, None), by.clone()));
            let holds = result.map(|time| (Some(time), Some(task.to_string()))).into_iter().chain(earlier);
            self.holds.extend(holds.map(|(time, by)| (time.max(times.passes), by)));
        }
        let least = |of: fn(&Seen) -> Option<Time>| tasks.iter().map(of).min().flatten();
        self.idle_steps.push((least(|seen| seen.times.time), least(|seen| seen.times.passes)));
    }

    fn conclude(mut self, now: Time) -> Found {
        let timers = self.holds.iter().min().filter(|_| !self.is_any_active).cloned();
        if !self.is_any_active {
            let lasted = self.idle_since.map_or(0, |since| (now.millis() - since.millis()) / IDLE_STEP * IDLE_STEP);
            let own = self.greatest.map(|time| Time::from_millis(time.millis() + lasted));
            // A step may pass on a time far ahead of its own, when its next result is not due until then.
            let furthest = self.idle_steps.iter().map(|(time, passes)| *time.min(passes)).fold(own, Option::max);
            let least = self.idle_steps.iter().map(|(_, passes)| *passes).chain(self.idle_since.map(|_| own)).min();
            self.holds.push((furthest.max(least.flatten()), None));
        }
        let (time, held_by) = self.holds.into_iter().min_by_key(|(time, _)| *time).unwrap_or_default();
        Found { time, held_by, is_idle: !self.is_any_active, timers }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::engine::Resets;
    use crate::topology::{self, Registry};

    /// A partition's stream time, the second of its last record, and whether it is read to its end.
    type Partition = (Option<i64>, i64, bool);

    /// The seconds of the time of a window over `a` and, through a step with state, over `b`, when the clock shows 1,000.
    fn time(idle: &str, a: &[Partition], b: Partition) -> (Option<i64>, Option<String>) {
        let yaml = format!(
            "{{application: x, dead_letter: d, idle: {idle}, sources: {{a: {{topic: a}}, b: {{topic: b}}}}, processors: {{
              once: {{type: dedupe, inputs: [b], for: 1s}},
              w: {{type: aggregate, inputs: [a, once], window: {{tumbling: 1s}}, grace: 0s, fields: {{n: count}}}}}}}}"
        );
        let engine =
            Engine::new(topology::from_text(&yaml, &Registry::default()).unwrap().into(), Resets::default(), None);
        let at = |seconds: i64| Time::from_millis(seconds * 1_000);
        let seen = |topic: &str, partition, (time, active, is_read): Partition| Seen {
            task: TaskId { topic: topic.into(), partition },
            times: Times { time: time.map(at), passes: time.map(at), active: Some(at(active)), ..Times::default() },
            end: 0,
            is_read,
            has_backlog: false,
        };
        let stages = Stages::from([
            (Stage::Source(0), (0..).zip(a).map(|(partition, it)| seen("a", partition, *it)).collect()),
            (Stage::Source(1), vec![seen("b", 0, b)]),
            (Stage::Processor(0), vec![seen("x-once-input", 0, b)]),
        ]);
        let Found { time, held_by, .. } = of_all(&engine, &stages, at(1_000)).remove(&1).unwrap();
        (time.map(|time| time.millis() / 1_000), held_by)
    }

    const LIVE: Partition = (Some(500), 999, true);

    #[test]
    fn a_steps_time_is_the_least_of_its_partitions_and_names_that_one() {
        assert_eq!(time("1m", &[LIVE, (Some(20), 999, true)], LIVE), (Some(20), Some("a/1".into())));
        assert_eq!(time("1m", &[LIVE], (Some(20), 999, true)), (Some(20), Some("b/0".into())));
        assert_eq!(time("1m", &[LIVE, (None, 999, true)], LIVE), (None, Some("a/1".into())));
        assert_eq!(time("1m", &[], LIVE), (None, Some("a".into())), "a topic that is missing");
    }

    #[test]
    fn a_partition_holds_nothing_back_once_it_is_both_read_and_quiet() {
        assert_eq!(time("1m", &[LIVE, (Some(20), 940, true)], (Some(10), 940, true)).0, Some(500));
        assert_eq!(time("1m", &[LIVE, (Some(20), 941, true)], LIVE).0, Some(20));
        assert_eq!(time("1m", &[LIVE, (Some(20), 0, false)], LIVE).0, Some(20));
        assert_eq!(time("off", &[LIVE, (Some(20), 0, true)], LIVE).0, Some(20));
    }

    #[test]
    fn an_open_window_of_an_idle_step_holds_back_every_later_step_and_is_named() {
        let window = "type: aggregate, window: {tumbling: 100s}, grace: 0s, emit: final, fields: {n: count}";
        let yaml = format!(
            "{{application: x, dead_letter: d, sources: {{a: {{topic: a}}, b: {{topic: b}}}}, processors: {{
              first: {{inputs: [b], {window}}}, once: {{type: dedupe, inputs: [first], for: 1s}},
              last: {{inputs: [a, once], {window}}}}}}}"
        );
        let plan = topology::from_text(&yaml, &Registry::default()).unwrap();
        let (engine, at) = (Engine::new(plan.into(), Resets::default(), None), |it| Some(Time::from_millis(it)));
        let seen = |topic: &str, times| {
            let task = TaskId { topic: topic.into(), partition: 0 };
            vec![Seen { task, times, end: 0, is_read: true, has_backlog: false }]
        };
        let open = Times { time: at(20_000), passes: at(99_999), ..Times::default() };
        let stages = Stages::from([
            (Stage::Source(0), seen("a", Times { time: at(500_000), active: at(999_000), ..Times::default() })),
            (Stage::Source(1), seen("b", Times { time: at(20_000), active: at(939_000), ..Times::default() })),
            (Stage::Processor(0), seen("x-first-input", Times { event_timer: at(100_000), ..open })),
            (Stage::Processor(1), seen("x-once-input", Times { time: at(99_999), ..open })),
        ]);
        let Found { time, held_by, .. } = of_all(&engine, &stages, Time::from_millis(1_000_000)).remove(&2).unwrap();
        assert_eq!((time, held_by.as_deref()), (at(99_999), Some("x-first-input/0")));
    }

    #[test]
    fn when_all_are_idle_time_goes_on_from_the_greatest_at_the_clocks_pace() {
        assert_eq!(time("1m", &[(Some(70), 0, true), (Some(20), 910, true)], (Some(10), 0, true)), (Some(100), None));
    }
}
