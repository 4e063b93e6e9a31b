//! The settings of an instance that a program starts itself.

use std::net::TcpListener;
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use super::Service;
use crate::http::Guard;
use crate::kafka::{self, Cluster};
use crate::redis::{Address, Redis, Secrets};
use crate::runtime::{Config, StatusBoard};
use crate::topology::Topology;
use crate::trust::Signer;

/// Where an [`Application`](super::Application) finds its servers, and how it runs. The defaults are those of `run`.
/// Nothing is read from the environment.
#[must_use]
pub struct Settings {
    instance: String,
    brokers: String,
    kafka: Vec<(String, String)>,
    redis: String,
    secrets: Secrets,
    listener: Option<TcpListener>,
    token: Option<String>,
    tokens: Option<PathBuf>,
    signing_key: Option<(PathBuf, String)>,
    threads: usize,
    grace: Duration,
    commit_interval: Option<Duration>,
    cache_bytes: Option<usize>,
}

impl Settings {
    /// `instance` should outlast a restart, and no other may have it. `brokers` and `redis` are as `run` takes them.
    pub fn new(instance: &str, brokers: &str, redis: &str) -> Self {
        Self {
            instance: instance.into(),
            brokers: brokers.into(),
            kafka: Vec::new(),
            redis: redis.into(),
            secrets: Secrets::default(),
            listener: None,
            token: None,
            tokens: None,
            signing_key: None,
            threads: default_threads(),
            grace: Duration::from_secs(10),
            commit_interval: None,
            cache_bytes: None,
        }
    }

    /// Adds a librdkafka setting.
    pub fn kafka(mut self, key: &str, value: &str) -> Self {
        self.kafka.push((key.into(), value.into()));
        self
    }

    /// Sets the PEM certificates that vouch for Redis, in place of the system's.
    pub fn redis_ca(mut self, pem: impl Into<Vec<u8>>) -> Self {
        self.secrets.ca = Some(pem.into());
        self
    }

    /// Sets a PEM client certificate for Redis, and its key.
    pub fn redis_identity(mut self, certificate: impl Into<Vec<u8>>, key: impl Into<Vec<u8>>) -> Self {
        self.secrets.identity = Some((certificate.into(), key.into()));
        self
    }

    /// Serves the probes, the metrics, the API and the status page here. A token guards all but the probes.
    pub fn listen(self, listener: TcpListener, token: Option<&str>) -> Self {
        Self { listener: Some(listener), token: token.map(str::to_owned), ..self }
    }

    /// Names a file of tokens that each reach some keys, as `run --tokens` does.
    pub fn tokens(self, file: impl Into<PathBuf>) -> Self {
        Self { tokens: Some(file.into()), ..self }
    }

    /// Names the key to sign with, as `run --key` and `--kid` do.
    pub fn signing_key(self, file: impl Into<PathBuf>, kid: &str) -> Self {
        Self { signing_key: Some((file.into(), kid.to_owned())), ..self }
    }

    /// Sets how many threads the tasks run on, from 1 to 256.
    pub fn threads(self, threads: usize) -> Self {
        Self { threads, ..self }
    }

    /// Sets the longest that stopping takes.
    pub fn grace(self, grace: Duration) -> Self {
        Self { grace, ..self }
    }

    /// Sets the least pause between transactions. By default that is 5 ms, and about 130 under a light load.
    pub fn commit_interval(self, interval: Duration) -> Self {
        Self { commit_interval: Some(interval), ..self }
    }

    /// Sets how much state each stateful task caches. By default that is 1 MiB, and a share of 96 more if it needs that.
    pub fn cache_bytes(self, bytes: usize) -> Self {
        Self { cache_bytes: Some(bytes), ..self }
    }

    pub(super) fn into_service(self, topology: &Topology) -> Result<(Service, Option<TcpListener>), String> {
        const HOUR: Duration = Duration::from_secs(3_600);
        let instance = instance_name(&self.instance).map_err(|why| format!("the instance's name: {why}"))?;
        if !(1..=256).contains(&self.threads) {
            return Err("threads must be from 1 to 256".into());
        }
        if self.token.as_deref() == Some("") {
            return Err("the token is empty".into());
        }
        let mut settings = kafka::Settings::new(self.brokers, None);
        let kafka = (self.kafka.iter().try_for_each(|(key, value)| settings.set(key, value)))
            .and_then(|()| settings.finish())
            .and_then(|settings| Cluster::new(settings).map_err(|why| why.message))
            .map_err(|why| format!("the Kafka settings: {why}"))?;
        let address = Address::parse(&self.redis, self.secrets).map_err(|why| format!("the Redis URL: {why}"))?;
        let config = Config::new(kafka.transaction_timeout()).with_cache(self.cache_bytes);
        let config = config.with_commit_interval(self.commit_interval.map(|interval| interval.min(HOUR)));
        let (redis, grace) = (Redis::new(address, topology.application()), self.grace.min(HOUR));
        let signer = self.signing_key.map(|(file, kid)| Signer::load(&file, &kid)).transpose()?.map(Arc::new);
        topology.check_signer(signer.as_deref())?.inspect(|warning| tracing::warn!("{warning}"));
        let guard = Guard::new(self.token.as_deref(), self.tokens, topology)?;
        let (topology, threads, board) =
            (topology.clone(), self.threads, StatusBoard::new(topology.plan.fingerprint()).into());
        Ok((Service { topology, kafka, redis, instance, config, threads, grace, guard, signer, board }, self.listener))
    }
}

/// One a core, up to 8.
pub(crate) fn default_threads() -> usize {
    std::thread::available_parallelism().map_or(1, NonZeroUsize::get).min(8)
}

pub(crate) fn instance_name(text: &str) -> Result<String, String> {
    let fits = (1..=200).contains(&text.len())
        && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-:".contains(&byte));
    if fits { Ok(text.to_owned()) } else { Err("use 1 to 200 letters, digits, and . _ - :".into()) }
}
