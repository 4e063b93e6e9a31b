//! Kafka, through librdkafka.
//!
//! The hot paths and the admin calls use librdkafka's own functions. The safe wrapper has no batched
//! reads, no topic ids and no offset on its end-of-partition event, and it panics on a header name that is not UTF-8.

mod admin;
mod client;
mod cluster;
mod coordinator;
mod creation;
mod distance;
mod durability;
mod ffi;
mod follower;
mod internal;
mod loader;
mod log;
mod main_thread;
mod manifest;
mod member;
mod msk;
mod paced;
mod pool;
mod poster;
mod reader;
mod rules;
mod sender;
mod settings;
mod token;
mod topics;
mod transactions;
mod watchdog;

pub(crate) use admin::TopicInfo;
pub(crate) use client::Client;
pub(crate) use cluster::{Cluster, Tail};
pub(crate) use ffi::exit_now;
pub(crate) use follower::{Follower, Heard};
pub(crate) use internal::Internal;
pub(crate) use loader::Loader;
pub(crate) use log::KafkaLog;
pub(crate) use manifest::{Entry, Known, Manifest, Rebuild, Rebuilt, Work};
pub(crate) use member::{Member, Rebalances, Subscription};
pub(crate) use poster::Poster;
pub(crate) use sender::Sender;
pub(crate) use settings::Settings;
pub(crate) use topics::{Obstacle, Topics, output_settings};

use rdkafka::types::RDKafkaErrorCode;

/// A failed call to Kafka.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub(crate) struct Error {
    pub code: RDKafkaErrorCode,
    pub message: String,
}

impl Error {
    fn new(code: impl Into<RDKafkaErrorCode>, message: impl Into<String>) -> Self {
        Self { code: code.into(), message: message.into() }
    }

    /// True for what a broker says of a topic that is only just created.
    pub fn is_new_topic(&self) -> bool {
        use RDKafkaErrorCode::{LeaderNotAvailable, NotLeaderForPartition, UnknownTopicOrPartition};
        matches!(self.code, LeaderNotAvailable | NotLeaderForPartition | UnknownTopicOrPartition)
    }

    /// True if an ACL is missing.
    pub fn is_denial(&self) -> bool {
        matches!(self.code, RDKafkaErrorCode::TopicAuthorizationFailed | RDKafkaErrorCode::ClusterAuthorizationFailed)
    }

    /// The same error, saying what was being done.
    fn during(self, what: impl std::fmt::Display) -> Self {
        Self { code: self.code, message: format!("{what}: {}", self.message) }
    }
}

impl From<rdkafka::error::KafkaError> for Error {
    fn from(error: rdkafka::error::KafkaError) -> Self {
        Self::new(error.rdkafka_error_code().unwrap_or(RDKafkaErrorCode::Fail), error.to_string())
    }
}

impl From<tokio::task::JoinError> for Error {
    fn from(why: tokio::task::JoinError) -> Self {
        Self::new(RDKafkaErrorCode::Fail, format!("a call did not finish: {why}"))
    }
}

impl From<Error> for crate::runtime::Fault {
    fn from(error: Error) -> Self {
        Self::Away(format!("Kafka: {error}"))
    }
}

/// Starts a named thread.
fn spawn(name: &str, work: impl FnOnce() + Send + 'static) -> Result<(), Error> {
    let spawned = std::thread::Builder::new().name(name.into()).spawn(work);
    spawned.map(drop).map_err(|why| Error::new(RDKafkaErrorCode::Fail, format!("cannot start a thread: {why}")))
}
