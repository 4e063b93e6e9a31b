//! Logs, metrics and traces: what `run` tells the people who operate it.

mod collector;
mod export;
mod gauges;
mod logs;
mod metrics;
mod sampling;
mod spans;
#[cfg(test)]
pub(crate) mod tests;

use std::io::IsTerminal;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context as _;
use opentelemetry_sdk::trace::SdkTracerProvider;
use tracing_subscriber::prelude::*;

pub(crate) use logs::LogFormat;
pub(crate) use metrics::Metrics;

use self::logs::{Cautions, Lines};
use self::sampling::Sampling;
use self::spans::Spans;
use crate::engine::{Plan, Tracer};
use crate::runtime::{BatchReport, Listener, Outcome, StatusBoard, TaskId};

/// The process's logs, metrics and traces.
pub(crate) struct Telemetry {
    observer: Arc<Observer>,
    provider: Option<SdkTracerProvider>,
}

impl Telemetry {
    /// Starts logging to stderr, and tracing if the environment names a collector. A process can do so once.
    pub fn start(format: LogFormat, plan: &Arc<Plan>, instance: &str, board: Arc<StatusBoard>) -> anyhow::Result<Self> {
        let metrics = Arc::new(Metrics::new(plan, board));
        // Trouble with these settings is logged, and stops no work.
        let mut trouble = Vec::new();
        let tracing = collector::endpoint(&variable).and_then(|endpoint| {
            let Some(endpoint) = endpoint else { return Ok(None) };
            let sampling = Sampling::read(&variable, &mut trouble);
            let resource = export::resource(&variable, &plan.application, instance);
            let provider = export::provider(&endpoint, resource, sampling, metrics.clone())?;
            Ok(Some((provider, sampling, endpoint)))
        });
        let tracing = tracing.unwrap_or_else(|why| {
            trouble.push(format!("tracing is off: {why}"));
            None
        });

        let colour = std::io::stderr().is_terminal() && variable("NO_COLOR").is_none();
        let lines = Lines::new(format, colour, &plan.application, instance, std::io::stderr);
        tracing_subscriber::registry()
            .with(lines.with_filter(logs::filter(variable("RUST_LOG").as_deref(), &mut trouble)))
            .with(tracing.as_ref().map(|(provider, ..)| spans::layer(provider)))
            .try_init()
            .context("cannot start logging")?;
        for why in trouble {
            tracing::warn!("{why}");
        }

        let spans = tracing.as_ref().map(|(_, sampling, endpoint)| {
            tracing::info!("sending traces to {endpoint}, sampling {sampling}");
            Arc::new(Spans::new(*sampling, &plan.application))
        });
        let observer = Arc::new(Observer { metrics, spans, cautions: Cautions::new(plan.clone()) });
        Ok(Self { observer, provider: tracing.map(|(provider, ..)| provider) })
    }

    /// Metrics alone, for a program that has a `tracing` subscriber of its own.
    pub fn without_traces(plan: &Arc<Plan>, board: Arc<StatusBoard>) -> Self {
        let (metrics, cautions) = (Arc::new(Metrics::new(plan, board)), Cautions::new(plan.clone()));
        Self { observer: Arc::new(Observer { metrics, spans: None, cautions }), provider: None }
    }

    /// What starts the records' spans, if tracing is on.
    pub fn tracer(&self) -> Option<Arc<dyn Tracer>> {
        Some(self.observer.spans.clone()?)
    }

    /// What the runtime reports to.
    pub fn listener(&self) -> Arc<dyn Listener> {
        self.observer.clone()
    }

    /// What `/metrics` serves.
    pub fn metrics(&self) -> Arc<Metrics> {
        self.observer.metrics.clone()
    }

    /// Sends the spans that are still queued. It blocks, for no longer than `within`.
    pub fn shutdown(&self, within: Duration) {
        if self.provider.as_ref().is_some_and(|provider| provider.shutdown_with_timeout(within).is_err()) {
            tracing::warn!("the last spans did not reach the collector");
        }
    }
}

/// A way to read the environment.
type Variables<'a> = &'a dyn Fn(&str) -> Option<String>;

/// An environment variable. As OpenTelemetry asks, an empty one counts as unset.
fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().map(|value| value.trim().to_owned()).filter(|value| !value.is_empty())
}

/// Turns each of the runtime's reports into counts, spans and log lines.
struct Observer {
    metrics: Arc<Metrics>,
    spans: Option<Arc<Spans>>,
    cautions: Cautions,
}

impl Listener for Observer {
    fn transaction(&self, outcome: Outcome, took: Duration, batches: &[BatchReport]) {
        self.metrics.transaction(outcome, took, batches);
        if let Some(spans) = &self.spans {
            spans.transaction(outcome, took, batches);
        }
        if outcome == Outcome::Committed {
            batches.iter().for_each(logs::warnings);
            batches.iter().for_each(|batch| self.cautions.log(batch));
        }
    }

    fn admitted(&self, task: &TaskId, stage: &str, epoch: i64, restored: u64, took: Duration) {
        self.metrics.admitted(task, stage, epoch, restored, took);
        if let Some(spans) = &self.spans {
            spans.admitted(task, stage, epoch, restored, took);
        }
    }

    fn refused(&self, task: &TaskId, stage: &str, rules: &[&'static str]) {
        self.metrics.refused(task, stage, rules);
        if let Some(spans) = &self.spans {
            spans.refused(task, stage, rules);
        }
    }

    fn restarted(&self, task: &TaskId, stage: &str, cause: &'static str) {
        self.metrics.restarted(task, stage, cause);
    }

    fn revoked(&self, task: &TaskId) {
        self.metrics.revoked(task);
        if let Some(spans) = &self.spans {
            spans.revoked(task);
        }
    }

    fn keys_reloaded(&self, ok: bool) {
        self.metrics.keys_reloaded(ok);
    }
}

fn outcome_name(outcome: Outcome) -> &'static str {
    match outcome {
        Outcome::Committed => "committed",
        Outcome::Aborted => "aborted",
        Outcome::Unknown => "unknown",
    }
}
