//! librdkafka's settings for each kind of client: tidemark's defaults, then the user's, then those that the guarantees rest on.

mod brokers;
mod java;
mod names;
mod properties;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use rdkafka::ClientConfig;
use rdkafka::config::RDKafkaLogLevel;

use self::names::canonical;
use super::distance::Distance;
use super::msk::{self, Signer};
use super::paced::Pace;
use super::token::Tokens;
use super::watchdog::Deadlocks;

const PROTOCOL: &str = "security.protocol";
const MECHANISM: &str = "sasl.mechanisms";

type Pairs = [(&'static str, &'static str)];

const COMMON: &Pairs = &[
    ("client.id", "tidemark"),
    ("allow.auto.create.topics", "false"),
    ("socket.nagle.disable", "true"),
    ("socket.keepalive.enable", "true"),
    ("retry.backoff.ms", "10"),
    // Half of it is the least time between a new client's connections, of which it needs two or three in turn.
    ("reconnect.backoff.ms", "20"),
    ("reconnect.backoff.max.ms", "1000"),
    ("enable.metrics.push", "false"),
    // Only fresh metadata makes a client give up a broker that is gone. Until then it sends a question to the leader or
    // the controller that it knows, and a time-out teaches it nothing.
    ("topic.metadata.refresh.interval.ms", "2000"),
];

/// These grow with the distance. Each partition has a queue of its own, so the two `queued` limits are for one partition.
const READER_SIZES: [(&str, usize); 4] = [
    ("queued.min.messages", 200),
    ("queued.max.messages.kbytes", 96),
    ("max.partition.fetch.bytes", 256 << 10),
    ("fetch.max.bytes", 1 << 20),
];

/// A slow reader whose queue has been full waits long for its next fetch, so that queue takes any usual burst.
const SLOW_READER: &Pairs = &[("queued.min.messages", "1000"), ("queued.max.messages.kbytes", "192")];

const READER: &Pairs = &[
    ("isolation.level", "read_committed"),
    ("auto.offset.reset", "error"),
    ("enable.auto.commit", "false"),
    ("auto.commit.enable", "false"),
    ("enable.auto.offset.store", "false"),
    ("enable.partition.eof", "true"),
    // A partition that is opened or resumed waits for the fetch under way.
    ("fetch.wait.max.ms", "10"),
    ("fetch.queue.backoff.ms", "5"),
    ("fetch.error.backoff.ms", "100"),
];

/// Records reach a source one by one. Were each fetch answered at once, a busy one would take a thousand a second.
const SOURCE_READER: &Pairs = &[("fetch.min.bytes", "131072")];

const MEMBER: &Pairs = &[
    ("partition.assignment.strategy", "cooperative-sticky"),
    ("enable.auto.commit", "false"),
    // Members learn of a rebalance by their heartbeat, which is only as frequent as some timer is.
    ("heartbeat.interval.ms", "200"),
    // The statistics also show a rebalance that does not end.
    ("statistics.interval.ms", "200"),
];

/// Longer than a cluster takes to replace a dead coordinator: 9 s, and up to 15 s if it was the controller too. A member
/// that has not heard from one for this long takes a new id, and the group then waits as long again for its old one.
const SESSION_TIMEOUT: Duration = Duration::from_secs(20);

/// A broker whose machine has died closes no connection. A client keeps asking it for metadata until a request times out.
const SOCKET_TIMEOUT: Duration = Duration::from_secs(6);

const WRITER: &Pairs = &[
    ("enable.idempotence", "true"),
    // As Java clients partition.
    ("partitioner", "murmur2_random"),
    ("batch.size", "524288"),
    ("queue.buffering.max.kbytes", "65536"),
];

/// The largest record that a producer hands to a broker, which leaves it to each topic's own limit.
const LARGEST_RECORD: usize = 64 << 20;

/// How to reach and use the cluster. It may hold secrets, so it has no `Debug`.
#[derive(Clone, Default)]
pub(crate) struct Settings {
    pub brokers: String,
    /// The region of an MSK cluster, if neither its brokers' names nor the environment give it.
    pub msk_region: Option<String>,
    pub(super) tokens: Tokens,
    pub(super) deadlocks: Deadlocks,
    pub(super) distance: Distance,
    /// The user's settings, each under its `canonical` name.
    own: BTreeMap<String, String>,
}

impl Settings {
    /// `token_file` holds an OAUTHBEARER token, and is read again before each use.
    pub fn new(brokers: String, token_file: Option<PathBuf>) -> Self {
        Self { brokers, tokens: token_file.map(Tokens::File).unwrap_or_default(), ..Self::default() }
    }

    /// Adds one of the user's settings, over any earlier one of the same meaning, or says why it cannot be.
    pub fn set(&mut self, key: &str, value: &str) -> Result<(), String> {
        java::translate(key, value)?.into_iter().try_for_each(|(key, value)| {
            match names::admit(key, &value)? {
                Some("metadata.broker.list") => self.brokers = value,
                Some(name) => _ = self.own.insert(name.to_owned(), value),
                None => {}
            }
            Ok(())
        })
    }

    /// Settles what follows from the settings together, once all are set.
    pub fn finish(mut self) -> Result<Self, String> {
        let (hosts, scheme) = brokers::parse(&self.brokers)?;
        self.brokers = hosts;
        if let Some(scheme) = scheme {
            let protocol = self.own.entry(PROTOCOL.into()).or_insert_with(|| scheme.into());
            if !protocol.eq_ignore_ascii_case(scheme) {
                return Err(format!(
                    "the brokers begin with {scheme}://, but {PROTOCOL} is {protocol}; remove the one that is wrong"
                ));
            }
        }
        if self.own.get(MECHANISM).is_some_and(|name| name == msk::MECHANISM) {
            self.use_msk_iam()?;
        }
        let has_sasl = self.own.get(PROTOCOL).is_some_and(|name| name.to_ascii_uppercase().starts_with("SASL"));
        if has_sasl && self.own.get(MECHANISM).is_none_or(|name| name == "GSSAPI") {
            return Err("SASL needs sasl.mechanism: PLAIN, SCRAM-SHA-256, SCRAM-SHA-512, OAUTHBEARER or AWS_MSK_IAM. \
                Kerberos (GSSAPI), which is Kafka's default, is not built in"
                .into());
        }
        Ok(self)
    }

    /// MSK takes a signed request as an OAUTHBEARER token.
    fn use_msk_iam(&mut self) -> Result<(), String> {
        let protocol = self.own.entry(PROTOCOL.into()).or_insert_with(|| "SASL_SSL".into());
        if !protocol.eq_ignore_ascii_case("SASL_SSL") {
            return Err(format!("signing in with IAM needs {PROTOCOL}=SASL_SSL, and it is {protocol}"));
        }
        let is_oidc = self.own.get("sasl.oauthbearer.method").is_some_and(|how| how.eq_ignore_ascii_case("oidc"));
        if is_oidc || matches!(self.tokens, Tokens::File(_)) {
            return Err("IAM makes its own tokens; remove --kafka-token-file and sasl.oauthbearer.method".into());
        }
        self.tokens = Tokens::Msk(Signer::new(self.msk_region.as_deref(), &self.brokers)?);
        self.own.insert(MECHANISM.into(), "OAUTHBEARER".into());
        Ok(())
    }

    pub fn transaction_timeout(&self) -> Duration {
        self.period("transaction.timeout.ms").unwrap_or(Duration::from_secs(10))
    }

    /// How long a rebalance waits for a member. Nothing holds the poll loop up for long, so it can be short.
    pub(super) fn rebalance_timeout(&self) -> Duration {
        self.period("max.poll.interval.ms").unwrap_or(self.session_timeout().max(Duration::from_secs(15)))
    }

    pub(super) fn session_timeout(&self) -> Duration {
        // librdkafka refuses a session that is longer than the poll interval.
        let longest = self.period("max.poll.interval.ms").unwrap_or(Duration::MAX);
        self.period("session.timeout.ms").unwrap_or(SESSION_TIMEOUT.min(longest))
    }

    fn period(&self, key: &str) -> Option<Duration> {
        self.own.get(canonical(key))?.parse().ok().map(Duration::from_millis)
    }

    pub(super) fn reader(&self) -> ClientConfig {
        self.reader_with(&[])
    }

    fn reader_with(&self, more: &Pairs) -> ClientConfig {
        let sizes = READER_SIZES.map(|(key, size)| (key, (size * self.distance.buffer_times()).to_string()));
        let sizes = sizes.each_ref().map(|(key, size)| (*key, size.as_str()));
        self.config(&[READER, &sizes, more].concat())
    }

    pub(super) fn paced_reader(&self, pace: Pace, is_source: bool) -> ClientConfig {
        match pace {
            Pace::Quick if is_source => self.reader_with(SOURCE_READER),
            // Larger batches come more seldom. A record ends the wait at once.
            Pace::Quick if self.distance.batch_times() > 1 => self.reader_with(&[("fetch.wait.max.ms", "40")]),
            Pace::Quick => self.reader(),
            Pace::Steady => self.reader_with(&[SOURCE_READER, SLOW_READER, &[("fetch.wait.max.ms", "50")]].concat()),
            Pace::Quiet => self.reader_with(&[SLOW_READER, &[("fetch.wait.max.ms", "1000")]].concat()),
        }
    }

    /// The records, and the bytes, at which a slow reader's queue is full.
    pub(super) fn slow_queue(&self) -> [i64; 2] {
        let config = self.paced_reader(Pace::Quiet, false);
        let limit = |key| config.get(key).and_then(|limit| limit.parse().ok()).unwrap_or(0);
        [limit("queued.min.messages"), limit("queued.max.messages.kbytes") * 1_000]
    }

    /// A reader that opens its partitions once, so its fetches can wait at the broker.
    pub(super) fn follower(&self) -> ClientConfig {
        self.reader_with(&[("fetch.wait.max.ms", "1000")])
    }

    pub(super) fn uncommitted_reader(&self) -> ClientConfig {
        let mut config = self.reader();
        config.set("isolation.level", "read_uncommitted");
        config
    }

    pub(super) fn member(&self, group: &str) -> ClientConfig {
        let mut config = self.config(MEMBER);
        config.set("group.id", group).set("max.poll.interval.ms", self.rebalance_timeout().as_millis().to_string());
        self.set_default(&mut config, "session.timeout.ms", &self.session_timeout().as_millis().to_string());
        config
    }

    /// A producer whose batches fit a topic that takes `smallest_limit` bytes.
    pub(super) fn writer(&self, smallest_limit: usize) -> ClientConfig {
        let mut config = self.config(WRITER);
        let size = |key| config.get(key).and_then(|size| size.parse::<usize>().ok());
        let (batch, record) = (size("batch.size").unwrap_or(usize::MAX), size("message.max.bytes").unwrap_or(0));
        // A record that fits its topic is no dead letter, so a producer that refused it would do so for ever.
        config.set("message.max.bytes", record.max(LARGEST_RECORD).to_string());
        config.set("batch.size", batch.min(smallest_limit / 2).max(1).to_string());
        config
    }

    /// As `writer`, for a command that should not wait long for a broker that is away.
    pub(super) fn brief_writer(&self, smallest_limit: usize) -> ClientConfig {
        let mut config = self.writer(smallest_limit);
        self.set_default(&mut config, "message.timeout.ms", "30000");
        config
    }

    /// A producer that waits for no replica. A dead one would hold up a write, and all behind it on that connection.
    pub(super) fn poster(&self) -> ClientConfig {
        let mut config = self.config(&[]);
        config.set("enable.idempotence", "false").set(canonical("acks"), "1").set(canonical("linger.ms"), "1");
        config
    }

    /// As `writer`, for transactions under this id.
    pub(super) fn transactional(&self, id: &str, smallest_limit: usize) -> ClientConfig {
        let (mut config, timeout) = (self.writer(smallest_limit), self.transaction_timeout());
        config.set("transactional.id", id).set("transaction.timeout.ms", timeout.as_millis().to_string());
        // librdkafka refuses one that is longer than a transaction.
        self.set_default(&mut config, "socket.timeout.ms", &SOCKET_TIMEOUT.min(timeout).as_millis().to_string());
        // Starting over from the bootstrap servers would leave `send_offsets_to_transaction` waiting for ever, on a
        // broker handle that is gone. A producer that loses every broker is replaced instead.
        config.set("metadata.recovery.strategy", "none");
        // A transaction ends with a flush, so lingering delays nothing, and each partition takes one request.
        self.set_default(&mut config, "linger.ms", &(timeout / 100).as_millis().to_string());
        config
    }

    /// Sets what the user has not. librdkafka is given settings in no order, so each must have one name.
    fn set_default(&self, config: &mut ClientConfig, key: &str, value: &str) {
        if !self.own.contains_key(canonical(key)) {
            config.set(canonical(key), value);
        }
    }

    fn config(&self, defaults: &[(&str, &str)]) -> ClientConfig {
        let mut config = ClientConfig::new();
        config.set("metadata.broker.list", &self.brokers);
        config.set_log_level(if self.own.contains_key("debug") {
            RDKafkaLogLevel::Debug
        } else {
            RDKafkaLogLevel::Warning
        });
        for (key, value) in COMMON.iter().chain(defaults) {
            self.set_default(&mut config, key, value);
        }
        self.set_default(&mut config, "socket.timeout.ms", &SOCKET_TIMEOUT.as_millis().to_string());
        // librdkafka refuses a `fetch.max.bytes` below this, and raises its own default to match.
        if self.own.contains_key("message.max.bytes") {
            config.remove("fetch.max.bytes");
        }
        for (key, value) in &self.own {
            config.set(key, value);
        }
        config
    }
}
