//! Sends spans to an OTLP collector, from a bounded queue on a thread of its own.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use opentelemetry::KeyValue;
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::error::{OTelSdkError, OTelSdkResult};
use opentelemetry_sdk::resource::TelemetryResourceDetector;
use opentelemetry_sdk::trace::{Sampler, SdkTracerProvider, SpanData, SpanExporter};
use tokio::runtime::Runtime;

use super::collector::Endpoint;
use super::sampling::Sampling;
use super::{Metrics, Variables};
use crate::text;

/// Who is speaking. The environment's attributes win over the defaults, and `OTEL_SERVICE_NAME` over both.
pub(super) fn resource(variable: Variables, application: &str, instance: &str) -> Resource {
    let listed = variable("OTEL_RESOURCE_ATTRIBUTES").unwrap_or_default();
    let decoded = |part: &str| crate::text::percent_decode(part.trim()).unwrap_or_else(|| part.trim().to_owned());
    let listed = listed.split(',').filter_map(|pair| pair.split_once('='));
    Resource::builder_empty()
        .with_detector(Box::new(TelemetryResourceDetector))
        .with_attributes([
            KeyValue::new("service.name", "tidemark"),
            KeyValue::new("service.version", env!("CARGO_PKG_VERSION")),
            KeyValue::new("service.instance.id", text::plain(instance).into_owned()),
            KeyValue::new("tidemark.application", application.to_owned()),
        ])
        .with_attributes(listed.map(|(name, value)| KeyValue::new(decoded(name), decoded(value))))
        .with_attributes(variable("OTEL_SERVICE_NAME").map(|name| KeyValue::new("service.name", name)))
        .build()
}

/// Starts the exporter. It reads its headers, timeout and queue sizes from the environment itself.
pub(super) fn provider(
    endpoint: &Endpoint,
    resource: Resource,
    sampling: Sampling,
    metrics: Arc<Metrics>,
) -> Result<SdkTracerProvider, String> {
    let (otlp, runtime) = endpoint.exporter()?;
    let exporter = Reporting { otlp, runtime, endpoint: endpoint.clone(), metrics, failing: AtomicBool::new(false) };
    Ok(recording(sampling).with_resource(resource).with_batch_exporter(exporter).build())
}

/// A provider that records every span it is given, since sampling has been decided by then.
pub(super) fn recording(sampling: Sampling) -> opentelemetry_sdk::trace::TracerProviderBuilder {
    SdkTracerProvider::builder().with_sampler(Sampler::AlwaysOn).with_id_generator(sampling)
}

/// Counts what is sent, and says once when the collector goes away and once when it is back.
struct Reporting {
    otlp: opentelemetry_otlp::SpanExporter,
    /// gRPC runs on it, and on the queue's thread.
    runtime: Option<Runtime>,
    endpoint: Endpoint,
    metrics: Arc<Metrics>,
    failing: AtomicBool,
}

impl fmt::Debug for Reporting {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "OTLP to {}", self.endpoint)
    }
}

impl SpanExporter for Reporting {
    async fn export(&self, batch: Vec<SpanData>) -> OTelSdkResult {
        let count = batch.len() as u64;
        let result = match &self.runtime {
            Some(runtime) => runtime.block_on(self.otlp.export(batch)),
            None => self.otlp.export(batch).await,
        };
        self.metrics.exported(count, result.is_ok());
        match (&result, self.failing.swap(result.is_err(), Ordering::Relaxed)) {
            (Err(why), false) => {
                let why = if let OTelSdkError::InternalFailure(why) = why { why.clone() } else { why.to_string() };
                tracing::warn!("spans are dropped until the collector at {} takes them: {why}", self.endpoint);
            }
            (Ok(()), true) => tracing::info!("the collector at {} takes spans again", self.endpoint),
            _ => {}
        }
        result
    }

    fn shutdown_with_timeout(&self, timeout: Duration) -> OTelSdkResult {
        self.otlp.shutdown_with_timeout(timeout)
    }

    fn set_resource(&mut self, resource: &Resource) {
        self.otlp.set_resource(resource);
    }
}
