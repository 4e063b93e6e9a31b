//! Carries event time across the internal topics, with no record for each pair of partitions.
//!
//! Each task's checkpoint has its time. An instance [surveys](survey) those once for all its tasks, and works out each
//! step's. A task has reached that once it has processed its input as far as that then went. It learns how far from the
//! survey, or from the mark on any record that was written afterwards, so that its time moves within a backlog too.

mod gate;
mod known;
mod lead;
mod step_time;
mod survey;

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use tokio::sync::watch;
use tokio::time::Instant;

pub(super) use self::gate::Gatekeeper;
use self::known::Known;
pub(super) use self::lead::Lead;
pub(super) use self::survey::watch;
use super::TaskId;
use crate::engine::Stage;
use crate::record::Time;

/// What an instance knows of all the application's tasks.
#[derive(Default)]
pub(super) struct EventTime {
    known: Known,
    survey: watch::Sender<Survey>,
    /// When the last survey that has ended began.
    surveyed: Mutex<Option<Instant>>,
}

/// It is empty until the first has ended.
#[derive(Clone, Default, PartialEq)]
pub(super) struct Survey {
    pub steps: BTreeMap<usize, StepTime>,
    contests: BTreeMap<Stage, Contest>,
}

#[derive(Clone, Default, PartialEq)]
pub(super) struct StepTime {
    pub time: Option<Time>,
    /// For each partition, an offset before which lies all that is earlier.
    pub ends: Arc<[i64]>,
    pub held_by: Option<String>,
}

/// What decides whether a stage's tasks are paused.
#[derive(Clone, Default, PartialEq)]
struct Contest {
    /// Of its rivals that have a backlog, the two with the least times.
    laggards: Vec<(Option<Time>, TaskId)>,
    /// A record or a timer waits for it, up to this time.
    awaited: Option<Time>,
}

impl EventTime {
    pub fn step_time(&self, processor: usize) -> Option<Time> {
        self.survey.borrow().steps.get(&processor)?.time
    }

    pub fn subscribe(&self) -> watch::Receiver<Survey> {
        self.survey.subscribe()
    }
}
