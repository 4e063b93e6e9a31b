//! Takes records through a plan. It is pure: `run`, `replay`, `test` and the simulation all drive it.

mod buffer;
mod call;
mod counts;
mod dead_letter;
mod erased;
mod forward;
mod memory;
mod migration;
mod out;
mod outputs;
mod panics;
mod plan;
mod repartition;
mod rules;
mod runner;
mod signing;
mod source;
mod stream_time;
#[cfg(test)]
mod tests;
mod timing;
mod tracer;

use std::collections::BTreeMap;
use std::sync::{Arc, RwLock};

#[cfg(test)]
pub(crate) use buffer::Outgoing;
pub(crate) use buffer::RecordBuffer;
pub(crate) use call::{Call, Halt, view};
pub(crate) use counts::{Caution, Counts};
pub(crate) use erased::{AnyProcessor, Look, Stateless};
pub(crate) use memory::{Input, MemoryDriver};
pub(crate) use migration::migrate;
pub(crate) use out::{BatchOutput, Written};
pub(crate) use plan::{Gate, Plan, RegistryAccess, Source, Start, Step, Stream, Target, TimeOf, TopicSettings};
pub(crate) use repartition::{Envelope, RepartitionRecord, partition_of};
pub(crate) use rules::TopicRules;
pub(crate) use runner::{Flags, StepRunner};
pub(crate) use source::Decoded;
pub(crate) use stream_time::StreamTime;
pub(crate) use timing::{Stage, Timing};
pub(crate) use tracer::{OpenSpan, SpanInfo, Tracer};

use crate::record::{Origin, Trace};
use crate::trust::Signer;

/// Kafka's default `max.message.bytes`.
pub(crate) const DEFAULT_MESSAGE_LIMIT: usize = 1_048_588;

/// What the engine must know of the cluster that it runs on.
#[derive(Clone, Debug, Default)]
pub(crate) struct Resets {
    /// How many times the application has been reset.
    pub generation: u32,
    /// For each source topic, its partitions' end offsets at the last reset.
    pub reset_at: BTreeMap<String, Vec<i64>>,
}

/// A plan, ready to run.
pub(crate) struct Engine {
    pub plan: Arc<Plan>,
    pub timing: Timing,
    resets: Resets,
    tracer: Option<Arc<dyn Tracer>>,
    signer: Option<Arc<Signer>>,
    /// For each processor, the `source` of its events.
    sources: Vec<String>,
    input_topics: Vec<String>,
    /// The sinks that must not be compacted, and why.
    uncompactable: BTreeMap<Arc<str>, String>,
    /// Of the output topics. They can change while the engine runs.
    rules: RwLock<BTreeMap<String, TopicRules>>,
}

impl Engine {
    pub fn new(plan: Arc<Plan>, resets: Resets, tracer: Option<Arc<dyn Tracer>>) -> Self {
        let after = if resets.generation == 0 { String::new() } else { format!("?reset={}", resets.generation) };
        let sources =
            plan.processors.iter().map(|node| format!("tidemark://{}/{}{after}", plan.application, node.name));
        let input_topics = (0..plan.processors.len()).map(|processor| plan.input_topic(processor)).collect();
        let (sources, timing) = (sources.collect(), Timing::of(&plan));
        let uncompactable =
            plan.output_topics().into_iter().filter_map(|it| Some((it.clone(), plan.refuses_compaction(&it)?)));
        let uncompactable = uncompactable.collect();
        Self {
            sources,
            timing,
            input_topics,
            uncompactable,
            rules: RwLock::default(),
            plan,
            resets,
            tracer,
            signer: None,
        }
    }

    pub fn generation(&self) -> u32 {
        self.resets.generation
    }

    fn before_reset(&self, origin: Origin) -> bool {
        let ends = self.resets.reset_at.get(origin.topic);
        ends.and_then(|ends| ends.get(usize::try_from(origin.partition).ok()?)).is_some_and(|end| origin.offset < *end)
    }

    /// A span for a record or a call if it is sampled, and the context that its outputs then carry.
    fn start_span(&self, info: &SpanInfo, out: &mut BatchOutput) -> (Option<Box<dyn OpenSpan>>, Option<Trace>) {
        let span = self.tracer.as_ref().and_then(|tracer| tracer.start(info));
        let trace = span.as_ref().map(|span| span.trace());
        trace.iter().for_each(|trace| out.counts.link(trace));
        (span, trace)
    }
}
