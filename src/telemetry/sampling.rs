//! Decides which records are traced, before any span is built.

use std::fmt;

use opentelemetry::trace::{SpanId, TraceId};
use opentelemetry_sdk::trace::{IdGenerator, RandomIdGenerator};

use super::Variables;

/// The samplers of `OTEL_TRACES_SAMPLER`. `always_on` and `always_off` are the ratios 1 and 0.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Sampling {
    pub parent_based: bool,
    pub ratio: f64,
}

impl Sampling {
    /// Reads the environment. For a bad value OpenTelemetry asks for a warning and the default.
    pub fn read(variable: Variables, trouble: &mut Vec<String>) -> Self {
        let name = variable("OTEL_TRACES_SAMPLER").unwrap_or_else(|| "parentbased_always_on".into());
        let lower = name.to_ascii_lowercase();
        let root = lower.strip_prefix("parentbased_");
        let ratio = match root.unwrap_or(&lower) {
            "always_on" => 1.0,
            "always_off" => 0.0,
            "traceidratio" => variable("OTEL_TRACES_SAMPLER_ARG").map_or(1.0, |arg| {
                arg.parse().ok().filter(|ratio| (0.0..=1.0).contains(ratio)).unwrap_or_else(|| {
                    trouble.push(format!("OTEL_TRACES_SAMPLER_ARG is {arg:?}, not a number from 0 to 1: using 1"));
                    1.0
                })
            }),
            _ => {
                trouble.push(format!(
                    "OTEL_TRACES_SAMPLER is {name:?}, not always_on, always_off, traceidratio, or one of those \
                     after parentbased_: using parentbased_always_on"
                ));
                return Self { parent_based: true, ratio: 1.0 };
            }
        };
        Self { parent_based: root.is_some(), ratio }
    }

    /// Whether to start a new trace.
    pub fn starts(self) -> bool {
        self.admits(u128::from_be_bytes(RandomIdGenerator::default().new_trace_id().to_bytes()) as u64)
    }

    /// Whether to go on with the trace of a `traceparent`, or `None` if it names no trace.
    pub fn continues(self, traceparent: &str) -> Option<bool> {
        let (trace, span) = (traceparent.get(3..35)?, traceparent.get(36..52)?);
        let zero = |id: &str| id.bytes().all(|digit| digit == b'0');
        if traceparent.starts_with("ff") || zero(trace) || zero(span) {
            return None;
        }
        Some(match self.parent_based {
            true => u8::from_str_radix(traceparent.get(53..55)?, 16).ok()? & 1 == 1,
            false => self.admits(u64::from_str_radix(trace.get(16..)?, 16).ok()?),
        })
    }

    /// Whether this sampler ever starts a trace.
    pub fn ever_starts(self) -> bool {
        self.ratio > 0.0
    }

    /// The SDK's rule, on the low half of a trace id, so that other services with this ratio agree.
    fn admits(self, low: u64) -> bool {
        low >> 1 < self.bound()
    }

    fn bound(self) -> u64 {
        (self.ratio * (1u64 << 63) as f64) as u64
    }
}

/// A trace is given its id only once it is sampled, so the id must be one that the later stages admit.
impl IdGenerator for Sampling {
    fn new_trace_id(&self) -> TraceId {
        let id = u128::from_be_bytes(RandomIdGenerator::default().new_trace_id().to_bytes());
        let low = (id as u64 as u128).checked_rem(2 * u128::from(self.bound()));
        TraceId::from(low.map_or(id, |low| (id >> 64 << 64) | low))
    }

    fn new_span_id(&self) -> SpanId {
        RandomIdGenerator::default().new_span_id()
    }
}

impl fmt::Display for Sampling {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let of = if self.parent_based { "new traces, and all that arrive sampled" } else { "all traces" };
        write!(f, "{}% of {of}", (self.ratio * 100.0) as f32)
    }
}
