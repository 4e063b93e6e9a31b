//! Deployment: the chart, secured clusters, and the forms that Redis takes.

mod harness;
