//! The engine's seam for per-record spans.

use crate::record::{Event, Origin, Record, Trace};

/// One record's passage through one stage.
pub(crate) struct SpanInfo<'a> {
    /// The source or the step.
    pub stage: &'a str,
    /// The record on the topic that this stage reads. `None` for a timer, and for a step without state.
    pub origin: Option<Origin<'a>>,
    /// The record, at a source that could decode it.
    pub record: Option<&'a Record<'a>>,
    /// Its event, if it has one.
    pub event: Option<&'a Event<'a>>,
    /// The key, at a processor.
    pub key: Option<&'a str>,
    pub parent: Option<&'a Trace>,
}

/// Starts spans. It is asked about every record, so saying no must be cheap.
pub(crate) trait Tracer: Send + Sync {
    /// A span, or `None` if the record is not sampled. Its `parent` is then passed on as it is.
    fn start(&self, info: &SpanInfo) -> Option<Box<dyn OpenSpan>>;
}

/// A span, which ends when it is dropped.
pub(crate) trait OpenSpan {
    /// The context for what the stage writes.
    fn trace(&self) -> Trace;

    /// Shows a dead letter, whose `kind` is its reason, or a processor's note.
    fn note(&mut self, kind: &'static str, detail: &str);
}
