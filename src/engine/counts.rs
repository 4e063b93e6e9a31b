//! What a run of records amounted to, for metrics and logs.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::Plan;
use crate::record::Reason;
use crate::record::Trace;
use crate::state::Note;

/// The most record spans that one batch's span links to.
const MAX_LINKS: usize = 128;

/// Something that is done as the topology says, and that its author may not expect.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Caution {
    /// Unsigned frames were kept from the step of this name.
    FramesWithheld(String),
    /// Records were passed on to this topic with timestamps that are past its retention.
    PastRetention(Arc<str>),
    CompactedDeadLetters,
}

impl Caution {
    /// What it is counted as, among the notes.
    pub fn kind(&self) -> &'static str {
        match self {
            Self::FramesWithheld(_) => "frame_withheld",
            Self::PastRetention(_) => "past_retention",
            Self::CompactedDeadLetters => "compacted_dead_letter",
        }
    }

    /// What happened, and what to do about it.
    pub fn explain(&self, plan: &Plan) -> String {
        match self {
            Self::FramesWithheld(processor) => format!(
                "unsigned frames are withheld from processor {processor}, as their source requires signatures; anyone can write \
                 one, so add frames: true to the processor only if it need not believe them"
            ),
            Self::PastRetention(topic) => format!(
                "records are passed on to {topic} with timestamps past its retention, so Kafka may delete them at once; \
                 add timestamp: now to the sink to keep them"
            ),
            Self::CompactedDeadLetters => format!(
                "the dead-letter topic {} is compacted, so Kafka keeps only each key's last letter; set its \
                 cleanup.policy to delete",
                plan.dead_letter
            ),
        }
    }
}

/// Counts for one batch of one task.
#[derive(Clone, Debug, Default)]
pub(crate) struct Counts {
    /// Source records read, or facts processed.
    pub events: u64,
    pub verified: u64,
    pub unverified: u64,
    /// Sound events that nothing had a use for.
    pub dropped: u64,
    /// Records written to sinks.
    pub outputs: u64,
    pub timers: u64,
    /// Steps that found their state in the cache, and steps that had to wait for Redis.
    pub cache_hits: u64,
    pub cache_misses: u64,
    pub dead_letters: BTreeMap<Reason, u64>,
    /// Processors' notes by kind.
    pub notes: BTreeMap<&'static str, u64>,
    pub cautions: BTreeMap<Caution, u64>,
    /// The notes to log, each with its key and the trace of its record.
    pub warnings: Vec<(String, Note, Option<Trace>)>,
    /// The spans of sampled records.
    pub links: Vec<Trace>,
    /// By the index of each stateless step, as far as any had a record.
    pub steps: Vec<StepCounts>,
}

/// The records that a stateless step got, sent on, and failed on.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct StepCounts {
    pub received: u64,
    pub sent: u64,
    pub failed: u64,
}

impl Counts {
    /// Adds another's counts.
    pub(super) fn add(&mut self, other: &Self) {
        self.events += other.events;
        self.verified += other.verified;
        self.unverified += other.unverified;
        self.dropped += other.dropped;
        self.outputs += other.outputs;
        self.timers += other.timers;
        other.dead_letters.iter().for_each(|(reason, count)| *self.dead_letters.entry(*reason).or_default() += count);
        other.notes.iter().for_each(|(kind, count)| *self.notes.entry(kind).or_default() += count);
    }

    /// Counts a record of a stateless step, which `sent` so many on unless it failed.
    pub(super) fn step(&mut self, index: usize, sent: Option<usize>) {
        self.steps.resize(self.steps.len().max(index + 1), StepCounts::default());
        let step = &mut self.steps[index];
        step.received += 1;
        step.sent += sent.unwrap_or(0) as u64;
        step.failed += u64::from(sent.is_none());
    }

    pub(super) fn link(&mut self, trace: &Trace) {
        if self.links.len() < MAX_LINKS {
            self.links.push(trace.clone());
        }
    }
}
