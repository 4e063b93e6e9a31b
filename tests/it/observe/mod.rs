//! Traces, metrics, the API and the status page.
