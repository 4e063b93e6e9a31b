//! Deployment: the chart, secured clusters, and the forms that Redis takes.

mod api_server;
mod chart;
mod chart_jobs;
mod chart_platforms;
mod harness;
mod helm;
mod job;
mod kafka_settings;
mod kubelet;
mod managed_kafka;
mod msk_iam;
pub mod pki;
mod redis_forms;
mod secured_broker;
mod secured_kafka;
mod three_brokers;
