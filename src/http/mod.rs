//! The probes, the metrics, the read-only API and the status page.

mod percent;

pub(crate) use percent::percent_decode;
