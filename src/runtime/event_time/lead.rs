//! Pauses a task that has run far ahead of one with a backlog, so that the state that waits for both stays bounded.
//!
//! "Far" is counted in records, not in time, so that it suits sparse topics and dense ones alike. The task with the least
//! time is never paused, nor is one that something waits for, so some task always goes on.

use std::collections::VecDeque;

use tokio::sync::watch;

use super::Survey;
use crate::engine::Stage;
use crate::record::Time;
use crate::runtime::{Instance, TaskId};

pub(in crate::runtime) struct Lead {
    stage: Stage,
    task: TaskId,
    /// `None` if it has no rivals.
    max: Option<u64>,
    survey: watch::Receiver<Survey>,
    read: u64,
    /// Its time after so many records. Only the first may be `max` or more behind.
    times: VecDeque<(u64, Time)>,
}

impl Lead {
    pub fn new(instance: &Instance, stage: Stage, task: &TaskId) -> Self {
        let max = (!instance.engine.timing.rivals(stage).is_empty()).then_some(instance.config.max_lead);
        Self {
            stage,
            task: task.clone(),
            max,
            survey: instance.event_time.subscribe(),
            read: 0,
            times: VecDeque::new(),
        }
    }

    /// Notes that it has read more records, and its time after those.
    pub fn read(&mut self, records: usize, time: Option<Time>) {
        let Some(max) = self.max else { return };
        self.read += records as u64;
        if let Some(time) = time.filter(|time| self.times.back().is_none_or(|(_, last)| last < time)) {
            self.times.push_back((self.read, time));
        }
        while self.times.get(1).is_some_and(|(read, _)| read + max <= self.read) {
            self.times.pop_front();
        }
    }

    /// The partition that it must wait for, if any.
    pub fn paused_for(&mut self) -> Option<String> {
        let (&(read, earlier), &(_, latest)) = self.times.front().zip(self.times.back())?;
        if read + self.max? > self.read {
            return None;
        }
        let survey = self.survey.borrow_and_update();
        let Some(contest) = survey.contests.get(&self.stage) else { return Some("the first survey of times".into()) };
        if contest.awaited.is_some_and(|awaited| latest <= awaited || matches!(self.stage, Stage::Processor(_))) {
            // With a whole lead again, or the next record would have to wait for the next survey too.
            self.times.clear();
            return None;
        }
        let (time, laggard) = contest.laggards.iter().find(|(_, laggard)| *laggard != self.task)?;
        (Some(earlier) > *time).then(|| laggard.to_string())
    }

    /// Waits until `paused_for` may have changed.
    pub async fn news(&mut self) {
        // The instance has the sender, and outlives its tasks.
        let _ = self.survey.changed().await;
    }
}

#[cfg(test)]
mod tests {
    use super::super::Contest;
    use super::*;

    #[test]
    fn a_task_is_paused_only_when_far_ahead_of_another_and_not_awaited() {
        let [own, other] = [0, 1].map(|partition| TaskId { topic: "in".into(), partition });
        let (stage, at) = (Stage::Source(0), |millis| Some(Time::from_millis(millis)));
        let is_paused = |records, laggards: &[(Option<Time>, &TaskId)], awaited| {
            let laggards = laggards.iter().map(|(time, task)| (*time, (*task).clone())).collect();
            let contests = [(stage, Contest { laggards, awaited })].into();
            let (_sender, survey) = watch::channel(Survey { contests, ..Survey::default() });
            let mut lead = Lead { stage, task: own.clone(), max: Some(10), survey, read: 0, times: VecDeque::new() };
            (1..=records).for_each(|millis| lead.read(1, at(millis)));
            lead.paused_for().is_some()
        };
        assert_eq!([15, 16].map(|records| is_paused(records, &[(at(5), &other)], None)), [false, true]);
        assert!(is_paused(11, &[(None, &other)], None), "one that has no time yet is behind all");
        assert!(!is_paused(99, &[(at(1), &own)], None) && !is_paused(99, &[], None));
        assert_eq!([98, 99].map(|awaited| is_paused(99, &[(at(5), &other)], at(awaited))), [true, false]);
    }
}
