//! The client that reads partitions and asks the cluster questions, and the callbacks that all clients share.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use rdkafka::client::OAuthToken;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::consumer::{BaseConsumer, Consumer, ConsumerContext};
use rdkafka::error::KafkaError;
use rdkafka::metadata::Metadata;
use rdkafka::types::{RDKafka, RDKafkaErrorCode};
use rdkafka::{ClientConfig, ClientContext};
use serde::Deserialize;

use super::distance::Distance;
use super::paced::Pace;
use super::token::Tokens;
use super::watchdog::{STATISTICS_EVERY, Watchdog};
use super::{Error, Settings};
use crate::runtime::{TaskId, lock};

/// How long a connection error explains a time-out.
const TROUBLE_LASTS: Duration = Duration::from_secs(30);

/// Logs, tokens, and the last word on why the cluster cannot be reached.
pub(super) struct Hooks {
    tokens: Tokens,
    trouble: Mutex<Option<(Instant, Error)>>,
    /// Set for good once the client has lost every broker, or its user has found it spoilt in another way.
    ///
    /// With no broker it starts over from the bootstrap servers, but keeps the dead broker in its cache of group
    /// coordinators, and each request about a group's offsets times out. Such a client is replaced.
    pub lost_all: Arc<AtomicBool>,
    /// For a group's member: when the statistics first showed the present rebalance, and when they last did.
    pub rebalancing: Mutex<Option<(Instant, Instant)>>,
    /// Set whenever statistics come.
    is_heard: AtomicBool,
}

impl Hooks {
    pub fn new(settings: &Settings) -> Self {
        // Every client is made with hooks, so this comes before librdkafka starts OpenSSL. Started this way it has no exit
        // handler, which would free its state under the threads that are still in a handshake.
        openssl_sys::init();
        Self {
            tokens: settings.tokens.clone(),
            trouble: Mutex::default(),
            lost_all: Arc::default(),
            rebalancing: Mutex::default(),
            is_heard: AtomicBool::default(),
        }
    }

    pub fn trouble(&self) -> Option<Error> {
        lock(&self.trouble).as_ref().filter(|(when, _)| when.elapsed() < TROUBLE_LASTS).map(|(_, error)| error.clone())
    }
}

impl ClientContext for Hooks {
    const ENABLE_REFRESH_OAUTH_TOKEN: bool = true;

    fn log(&self, level: RDKafkaLogLevel, facility: &str, message: &str) {
        match level {
            // Only `--kafka debug=…` lets these through.
            RDKafkaLogLevel::Debug => tracing::info!(target: "librdkafka", "{facility}: {message}"),
            _ => tracing::debug!(target: "librdkafka", "{facility}: {message}"),
        }
    }

    fn stats_raw(&self, json: &[u8]) {
        #[derive(Deserialize)]
        struct Statistics<'a> {
            #[serde(borrow)]
            cgrp: Group<'a>,
        }
        #[derive(Deserialize)]
        struct Group<'a> {
            join_state: &'a str,
        }
        self.is_heard.store(true, Ordering::Relaxed);
        if let Ok(Statistics { cgrp }) = serde_json::from_slice(json) {
            let (mut seen, now) = (lock(&self.rebalancing), Instant::now());
            *seen = (cgrp.join_state != "steady").then(|| (seen.map_or(now, |(first, _)| first), now));
        }
    }

    fn error(&self, error: KafkaError, reason: &str) {
        tracing::debug!(target: "librdkafka", "{reason}");
        let code = error.rdkafka_error_code().unwrap_or(RDKafkaErrorCode::Fail);
        self.lost_all.fetch_or(code == RDKafkaErrorCode::AllBrokersDown, Ordering::Relaxed);
        // "All brokers are down" follows every more telling error.
        if code != RDKafkaErrorCode::AllBrokersDown || self.trouble().is_none() {
            let reason = reason.split_once(" (after ").map_or(reason, |(cause, _)| cause);
            *lock(&self.trouble) = Some((Instant::now(), Error::new(code, reason)));
        }
    }

    fn generate_oauth_token(&self, _: Option<&str>) -> Result<OAuthToken, Box<dyn std::error::Error>> {
        Ok(self.tokens.next()?)
    }
}

impl ConsumerContext for Hooks {}

struct Inner {
    consumer: BaseConsumer<Hooks>,
    brokers: String,
    distance: Distance,
    /// librdkafka reads a partition for one reader at a time.
    turns: Mutex<HashMap<TaskId, Arc<tokio::sync::Mutex<()>>>>,
}

/// A client outside any group. Clones share it. Its calls block.
#[derive(Clone)]
pub(crate) struct Client(Arc<Inner>);

impl Client {
    /// Makes a client. It connects when it is first used.
    pub fn new(settings: &Settings) -> Result<Self, Error> {
        Self::from_config(&settings.reader(), settings)
    }

    /// A client that reads tasks' partitions.
    pub(super) fn of_partitions(settings: &Settings, pace: Pace, is_source: bool) -> Result<Self, Error> {
        Self::from_config(&settings.paced_reader(pace, is_source), settings)
    }

    /// A client that follows a topic.
    pub(super) fn of_follower(settings: &Settings) -> Result<Self, Error> {
        Self::from_config(&settings.follower(), settings)
    }

    /// A client that also reads the records of aborted transactions.
    pub(super) fn of_uncommitted(settings: &Settings) -> Result<Self, Error> {
        Self::from_config(&settings.uncommitted_reader(), settings)
    }

    /// A client that can be asked for a group's offsets, and cannot read. It never joins the group.
    pub(super) fn of_group(settings: &Settings, group: &str) -> Result<Self, Error> {
        // Without a group of its own, librdkafka follows a null pointer when a broker says "not the coordinator".
        Self::from_config(settings.reader().set("group.id", group), settings)
    }

    fn from_config(config: &ClientConfig, settings: &Settings) -> Result<Self, Error> {
        let mut config = config.clone();
        config.set("statistics.interval.ms", STATISTICS_EVERY.as_millis().to_string());
        let consumer = config.create_with_context(Hooks::new(settings))?;
        let (brokers, distance) = (settings.brokers.clone(), settings.distance.clone());
        let inner = Arc::new(Inner { consumer, brokers, distance, turns: Mutex::default() });
        // The last reference is this thread's, so no caller waits for the client to close.
        let (served, mut watchdog) = (inner.clone(), Watchdog::new(settings.deadlocks.clone()));
        let serve = move || {
            while Arc::strong_count(&served) > 1 {
                let began = Instant::now();
                served.consumer.poll(Duration::from_millis(250));
                watchdog.waited(began.elapsed(), served.consumer.context().is_heard.swap(false, Ordering::Relaxed));
            }
        };
        super::spawn("kafka-events", serve)?;
        Ok(Self(inner))
    }

    pub(super) fn native(&self) -> *mut RDKafka {
        self.0.consumer.client().native_ptr()
    }

    /// The brokers that are up, and every topic that this user may describe.
    pub(super) fn metadata(&self, timeout: Duration) -> Result<Metadata, Error> {
        self.0.consumer.fetch_metadata(None, timeout).map_err(|error| self.explain(error.into()))
    }

    pub(super) fn distance(&self) -> &Distance {
        &self.0.distance
    }

    pub(super) fn lost_all(&self) -> &AtomicBool {
        &self.0.consumer.context().lost_all
    }

    pub(super) fn turn(&self, partition: &TaskId) -> Arc<tokio::sync::Mutex<()>> {
        lock(&self.0.turns).entry(partition.clone()).or_default().clone()
    }

    /// Turns a time-out into a sentence that names the cluster and the cause.
    pub(super) fn explain(&self, error: Error) -> Error {
        use RDKafkaErrorCode::{AllBrokersDown, Authentication, BrokerTransportFailure, OperationTimedOut};
        if !matches!(error.code, OperationTimedOut | BrokerTransportFailure | AllBrokersDown) {
            return error;
        }
        let brokers = &self.0.brokers;
        match self.0.consumer.context().trouble() {
            Some(cause) if cause.code == Authentication => cause.during(format_args!(
                "authentication to Kafka at {brokers} failed; check the SASL settings and password"
            )),
            Some(cause) => cause.during(format_args!("cannot reach Kafka at {brokers}")),
            None => Error::new(error.code, format!("cannot reach Kafka at {brokers}: no answer in time")),
        }
    }
}
