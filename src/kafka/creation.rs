//! Creates a topic with three replicas, and with as many of tidemark's preferences as the cluster allows.

use rdkafka::types::RDKafkaErrorCode as Code;

use super::admin::TopicConfig;
use super::{Client, Error};
use crate::engine::{Plan, TopicSettings};

pub(super) const REPLICAS: i32 = 3;

/// Kafka's default `retention.ms`.
const WEEK: &str = "604800000";

/// A setting that a topic can do without.
#[derive(Clone)]
pub(super) struct Preference {
    key: &'static str,
    /// The best first.
    values: Vec<String>,
}

impl Preference {
    pub fn new(key: &'static str, values: impl IntoIterator<Item = impl ToString>) -> Self {
        Self { key, values: values.into_iter().map(|value| value.to_string()).collect() }
    }
}

pub(super) struct NewTopic {
    pub name: String,
    partitions: i32,
    /// The user's settings and those that the guarantees rest on. None is ever left out.
    required: TopicSettings,
    preferences: Vec<Preference>,
}

/// True if the cluster does not allow a topic's settings.
pub(super) fn is_refusal(error: &Error) -> bool {
    matches!(error.code, Code::PolicyViolation | Code::InvalidConfig | Code::InvalidRequest)
}

fn with(config: &TopicConfig, key: &str, value: &str) -> TopicConfig {
    config.clone().into_iter().chain([(key.to_owned(), value.to_owned())]).collect()
}

fn with_all(config: &TopicConfig, preferences: &[Preference]) -> TopicConfig {
    preferences.iter().fold(config.clone(), |config, Preference { key, values }| with(&config, key, &values[0]))
}

impl NewTopic {
    pub fn new(name: &str, partitions: i32, required: TopicSettings) -> Self {
        Self { name: name.to_owned(), partitions, required, preferences: Vec::new() }
    }

    /// A sink's topic, or the dead-letter topic. One that is compacted by default keeps all its records for as long as it
    /// otherwise would, and each key's latest for good.
    pub fn of_output(plan: &Plan, name: &str) -> Self {
        let settings = plan.settings_of(name);
        let lag = Preference::new("min.compaction.lag.ms", [settings.config.get("retention.ms").map_or(WEEK, |it| it)]);
        let compaction = Self::compacts(plan, name).then(|| [lag, Preference::new("cleanup.policy", ["compact"])]);
        Self::new(name, plan.partitions, settings).preferring(compaction.into_iter().flatten())
    }

    /// True if an output topic is compacted by default, and the topology does not say otherwise.
    pub fn compacts(plan: &Plan, name: &str) -> bool {
        let config = plan.settings_of(name).config;
        let is_kept = config.get("retention.ms").is_some_and(|it| it.starts_with('-'));
        plan.keeps_latest(name) && !config.contains_key("cleanup.policy") && !is_kept
    }

    pub fn preferring(mut self, preferences: impl IntoIterator<Item = Preference>) -> Self {
        self.preferences.extend(preferences);
        self
    }

    /// The settings if nothing is refused, without those that depend on the number of brokers.
    pub fn ideal(&self) -> TopicSettings {
        TopicSettings { config: with_all(&self.required.config, &self.preferences_at(1)), ..self.required.clone() }
    }

    /// Creates the topic unless it exists, and says what the cluster refused, if anything.
    pub fn create(&self, client: &Client) -> Result<Option<String>, Error> {
        // Metadata leaves out a broker that is down. The controller counts it and gives it replicas, so it is the judge.
        let mut replicas = self.required.replication.unwrap_or(REPLICAS);
        loop {
            match self.create_at(client, replicas) {
                Err(error)
                    if error.code == Code::InvalidReplicationFactor
                        && self.required.replication.is_none()
                        && replicas > 1 =>
                {
                    replicas -= 1;
                }
                result => return result.map_err(|error| error.during(format_args!("creating topic {}", self.name))),
            }
        }
    }

    fn preferences_at(&self, replicas: i32) -> Vec<Preference> {
        // With more replicas than three, the cluster's own minimum may well be higher.
        let in_sync = (replicas == REPLICAS).then(|| Preference::new("min.insync.replicas", [2]));
        let clean = (replicas > 1).then(|| Preference::new("unclean.leader.election.enable", [false]));
        let all = in_sync.into_iter().chain(clean).chain(self.preferences.iter().cloned());
        all.filter(|preference| !self.required.config.contains_key(preference.key)).collect()
    }

    fn create_at(&self, client: &Client, replicas: i32) -> Result<Option<String>, Error> {
        let ask =
            |config: &TopicConfig, dry_run| client.create_topic(&self.name, self.partitions, replicas, config, dry_run);
        let preferences = self.preferences_at(replicas);
        let refusal = match ask(&with_all(&self.required.config, &preferences), false) {
            Err(error) if is_refusal(&error) => error,
            result => return result.map(|()| None),
        };
        let config = most_allowed(&self.required.config, &preferences, |config| ask(config, true))
            .map_err(|error| if is_refusal(&error) { self.explain(replicas, error) } else { error })?;
        ask(&config, false)?;
        let lost = preferences.iter().filter(|one| config.get(one.key) != one.values.first()).map(|one| {
            let instead = config.get(one.key).map_or("the cluster's default", String::as_str);
            format!("{}={} (it has {instead})", one.key, one.values[0])
        });
        let lost = lost.collect::<Vec<_>>().join(", ");
        Ok((!lost.is_empty()).then(|| format!("topic {} was created without {lost}: Kafka said: {refusal}", self.name)))
    }

    fn explain(&self, replicas: i32, refusal: Error) -> Error {
        let (Self { partitions, required, .. }, mut asked) = (self, String::new());
        asked.extend(required.config.iter().map(|(key, value)| format!(", {key}={value}")));
        let message = format!(
            "Kafka refuses what the topology or the guarantees require ({partitions} partitions, {replicas} \
            replicas{asked}). Change the topology's `topics`, or create the topic as `tidemark describe` shows it. \
            Kafka said: {refusal}"
        );
        Error::new(refusal.code, message)
    }
}

/// `required` with each preference that `allows` takes. Every vendor words its refusals differently, so none is parsed.
fn most_allowed(
    required: &TopicConfig,
    preferences: &[Preference],
    allows: impl Fn(&TopicConfig) -> Result<(), Error>,
) -> Result<TopicConfig, Error> {
    let mut config = required.clone();
    // A policy may also demand a preference, such as min.insync.replicas, so this refusal is not yet the last word.
    let mut verdict = allows(&config);
    if verdict.as_ref().is_err_and(|error| !is_refusal(error)) {
        return verdict.map(|()| config);
    }
    for Preference { key, values } in preferences {
        for value in values {
            let more = with(&config, key, value);
            match allows(&more) {
                Ok(()) => {
                    (config, verdict) = (more, Ok(()));
                    break;
                }
                Err(error) if is_refusal(&error) => {}
                Err(error) => return Err(error),
            }
        }
    }
    verdict.map(|()| config)
}
