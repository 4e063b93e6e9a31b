//! A simulated job whose topology is rolled among the faults: a processor is added, another renamed, the first removed.

use std::collections::BTreeMap;

use super::counter::Chain;
use super::link::Model;
use super::world::{Job, Sent};
use crate::engine::{Plan, RepartitionRecord};
use crate::record::Time;
use crate::runtime::changelog::{self, Logged};
use crate::runtime::{Edge, TaskId};
use crate::topology::layout::Layout;
use crate::topology::rollouts::{Choice, Rank};

/// The time in which one layout is the current one.
pub struct Period {
    has_extra: bool,
    /// Where the claims ended when it was recorded.
    claims_end: i64,
    /// Where the source's partitions ended when its first instance was ready.
    ready_at: Option<[i64; 2]>,
}

impl Model {
    /// What an instance does before it joins. `None` if it stands by.
    pub fn enter(&mut self, plan: &Plan, is_alone: bool) -> Option<Layout> {
        if self.rollouts.rank(&plan.fingerprint()) == Rank::Replaced && !is_alone {
            self.count("stood by");
            return None;
        }
        let change = self.rollouts.change(plan, 0);
        assert_eq!(change.refusals, [""; 0]);
        if !self.rollouts.allow(&change.layout) {
            change.notes.iter().for_each(|note| self.tell(note));
            let (has_extra, claims_end) =
                (change.layout.store_of("extra").is_some(), self.broker.offset(&claims(), Edge::End));
            self.periods.push(Period { has_extra, claims_end, ready_at: None });
            assert!(self.rollouts.add(change.layout));
        }
        self.rollouts.current.clone()
    }

    pub fn choose(&mut self, plan: &Plan) {
        self.rollouts.chosen = Some(Choice { fingerprint: plan.fingerprint(), accepted: Vec::new() });
    }

    pub fn note_ready(&mut self, serial: u64) {
        let ends = [0, 1].map(|partition| self.broker.offset(&TaskId { topic: "in".into(), partition }, Edge::End));
        self.periods[serial as usize].ready_at.get_or_insert(ends);
    }
}

#[derive(Default)]
pub struct Rolled(Chain);

impl Job for Rolled {
    const TOPOLOGY: &str = "
{application: sim, partitions: 2, dead_letter: dead, sources: {in: {topic: in}},
 processors: {tally: {type: counter, inputs: [in], was: count}, follow: {type: follower, inputs: [tally.out]},
              extra: {type: counter, inputs: [in]}},
 sinks: {out: {topic: out, inputs: [tally.out]}, followed: {topic: followed, inputs: [follow.out]}}}
";

    const EARLIER: &[&str] = &[
        Chain::TOPOLOGY,
        "
{application: sim, partitions: 2, dead_letter: dead, sources: {in: {topic: in}},
 processors: {count: {type: counter, inputs: [in]}, follow: {type: follower, inputs: [count.out]},
              extra: {type: counter, inputs: [in]}},
 sinks: {out: {topic: out, inputs: [count.out]}, followed: {topic: followed, inputs: [follow.out]}}}
",
        "
{application: sim, partitions: 2, dead_letter: dead, sources: {in: {topic: in}},
 processors: {tally: {type: counter, inputs: [in], was: count}, follow: {type: follower, inputs: [tally.out]}},
 sinks: {out: {topic: out, inputs: [tally.out]}, followed: {topic: followed, inputs: [follow.out]}}}
",
    ];

    /// A poisoned input would be a dead letter once for each counter that gets it.
    fn next(&mut self, now: Time, random: &mut fastrand::Rng) -> Sent {
        self.0.next_with(now, false, random)
    }

    fn outputs(&self) -> usize {
        self.0.outputs()
    }

    /// The chain counts each input once under either name. And an input that came after a layout was ready went to `extra`
    /// or not as that layout has it, or as one has it that was recorded before the input was read.
    fn check(&self, model: &Model) -> Result<(), String> {
        self.0.check(model)?;
        let mut facts = BTreeMap::<(i32, i64), usize>::new();
        let inputs = model.broker.history.iter().filter(|(id, _)| &*id.topic == "sim-extra-input");
        for record in inputs.flat_map(|(_, records)| records.values()) {
            RepartitionRecord::open(record.value().unwrap(), |fact| {
                *facts.entry((fact.origin.partition, fact.origin.offset)).or_default() += 1
            })?;
        }
        for partition in 0..2 {
            for offset in 0..model.broker.offset(&TaskId { topic: "in".into(), partition }, Edge::End) {
                let is_later = |period: &Period| period.ready_at.is_some_and(|ends| offset >= ends[partition as usize]);
                let from = &model.periods[model.periods.iter().rposition(is_later).unwrap_or(0)..];
                let read_at = read_at(model, partition, offset);
                let mut possible = from.iter().filter(|period| period.claims_end <= read_at);
                let count = facts.get(&(partition, offset)).copied().unwrap_or(0);
                if !possible.any(|period| usize::from(period.has_extra) == count) {
                    return Err(format!("extra got in/{partition}@{offset} {count} times"));
                }
            }
        }
        Ok(())
    }
}

/// The offset of the checkpoint with which a source's record was first committed.
fn read_at(model: &Model, partition: i32, offset: i64) -> i64 {
    let passes = |record| matches!(changelog::read(record), Ok(Logged::Checkpoint(task, it)) if task == format!("in/{partition}") && it.offset > offset);
    model.broker.history[&claims()].iter().find(|(_, record)| passes(record)).map_or(i64::MAX, |(at, _)| *at)
}

fn claims() -> TaskId {
    TaskId { topic: "sim-claims".into(), partition: 0 }
}
