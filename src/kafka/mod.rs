//! Kafka, through librdkafka. All of the crate's unsafe code is here.
//!
//! The hot paths and the admin calls use librdkafka's own functions. The safe wrapper has no batched
//! reads, no topic ids and no offset on its end-of-partition event, and it panics on a header name that is not UTF-8.

mod admin;
mod client;
mod ffi;
mod reader;
mod sender;
mod settings;
mod tools;

pub(crate) use admin::TopicInfo;
pub(crate) use client::Client;
pub(crate) use sender::Sender;
pub(crate) use settings::Settings;
pub(crate) use tools::{Tail, Tools};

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

impl From<Error> for crate::runtime::Fault {
    fn from(error: Error) -> Self {
        Self::Away(format!("Kafka: {error}"))
    }
}
