//! The topology file as it is written. The doc comments here are the descriptions in its JSON Schema.

use std::collections::BTreeMap;
use std::fmt;
use std::marker::PhantomData;

use schemars::JsonSchema;
use serde::Deserialize;
use serde::de::{Deserializer, MapAccess, Visitor};

use crate::engine;
use crate::expr::Template;
use crate::record::Period;
use crate::text::{nearest, quote};

pub(super) const DEFAULT_PARTITIONS: u32 = 12;
pub(super) const MAX_PARTITIONS: u32 = 10_000;

/// A tidemark topology: where events come from, what processes them, and where the results go.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(title = "tidemark topology")]
pub(super) struct Spec {
    /// The consumer group, and the prefix of internal topics and Redis keys.
    pub application: String,
    /// The partitions of each topic that tidemark creates. Default 12.
    #[schemars(range(min = 1, max = MAX_PARTITIONS))]
    pub partitions: Option<u32>,
    /// The topic for records that cannot be used.
    pub dead_letter: String,
    /// After how long with no record a partition holds no window back: a period, or off. Default 1m.
    #[schemars(with = "Option<String>")]
    pub idle: Option<Idle>,
    /// The public keys that verify events.
    pub keys: Option<Keys>,
    /// The Schema Registry. With it, records that have a schema are in its framing.
    pub registry: Option<SchemaRegistry>,
    /// The topics to read, by name.
    #[schemars(with = "BTreeMap<String, Source>")]
    pub sources: Named<Source>,
    /// The processors, by name.
    #[serde(default)]
    #[schemars(with = "BTreeMap<String, Processor>")]
    pub processors: Named<Processor>,
    /// The topics to write, by name.
    #[serde(default)]
    #[schemars(with = "BTreeMap<String, Sink>")]
    pub sinks: Named<Sink>,
    /// How tidemark creates the topics that it writes. It leaves those that exist as they are.
    #[serde(default)]
    pub topics: Topics,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Keys {
    /// A JSON object from key id to Ed25519 public key. The path is relative to this file.
    pub file: String,
    /// The key ids of each role. Only they may sign the events that the role covers.
    #[serde(default)]
    pub roles: BTreeMap<String, Vec<String>>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct SchemaRegistry {
    /// Its address, with http or https.
    pub url: String,
    /// The user, for basic authentication.
    pub username: Option<String>,
    /// That user's password. Write it as a variable.
    pub password: Option<String>,
    /// A file that holds the password. It is read for each request.
    pub password_file: Option<String>,
    /// A bearer token. Write it as a variable.
    pub token: Option<String>,
    /// A file that holds the token. It is read for each request.
    pub token_file: Option<String>,
    /// The PEM certificates that vouch for the registry, in place of the system's.
    pub ca_file: Option<String>,
    /// A PEM client certificate.
    pub cert_file: Option<String>,
    /// The PEM key of that certificate, in PKCS #8.
    pub key_file: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Source {
    /// The Kafka topic.
    pub topic: Option<String>,
    /// In place of topic: a list of topics, or a regular expression for their whole names.
    pub topics: Option<SourceTopics>,
    /// What the records hold. Default cloudevents, which alone can have signatures and types.
    pub format: Option<Format>,
    /// The format of the keys. Default string.
    pub key_format: Option<Format>,
    /// The schema file of the values: .avsc, .proto or a JSON Schema. The path is relative to this file.
    pub schema: Option<String>,
    /// Which message of a .proto file the values are. Default the only one.
    pub message: Option<String>,
    /// The schema file of the keys.
    pub key_schema: Option<String>,
    /// Which message the keys are.
    pub key_message: Option<String>,
    /// Whether it is a table: the latest value of each key, where a null value deletes.
    #[serde(default)]
    pub table: bool,
    /// An expression for a record's time. Default an event's time, else the record's timestamp.
    pub time: Option<Template>,
    /// What is demanded of signatures. Default require with keys, else none.
    pub trust: Option<Trust>,
    /// For each partition, the offset at which signing began.
    #[serde(default)]
    pub unsigned_before: BTreeMap<u32, u64>,
    /// The event types allowed. Any other is a dead letter. Default all.
    pub types: Option<Vec<String>>,
    /// Where the application first reads it: earliest, latest, or a time such as 2026-12-01T09:00:00Z. Default earliest.
    #[schemars(with = "Option<String>")]
    pub start: Option<Start>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(untagged, expecting = "write a list of topics, or a regular expression such as responses-.+")]
pub(super) enum SourceTopics {
    List(Vec<String>),
    Pattern(String),
}

#[derive(Clone, Copy, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub(super) enum Format {
    CloudEvents,
    Json,
    String,
    Bytes,
    Int,
    Long,
    Avro,
    Protobuf,
}

#[derive(Clone, Copy, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub(super) enum Trust {
    None,
    Prefer,
    Require,
}

#[derive(Clone, Copy, Deserialize)]
#[serde(try_from = "String")]
pub(super) struct Start(pub engine::Start);

impl TryFrom<String> for Start {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        const WORDS: [&str; 2] = ["earliest", "latest"];
        // A day begins at midnight in UTC.
        let time = || text.parse().or_else(|_| format!("{}T00:00:00Z", text.trim()).parse());
        match (text.as_str(), nearest(&text, &WORDS)) {
            ("earliest", _) => Ok(Self(engine::Start::Earliest)),
            ("latest", _) => Ok(Self(engine::Start::Latest)),
            (_, Some(word)) => Err(format!("unknown value {}; did you mean {word}?", quote(&text))),
            (_, None) => time().map(|time| Self(engine::Start::At(time))).map_err(|_: String| {
                let forms =
                    "earliest, latest, a day such as 2026-12-01, or a time with a zone such as 2026-12-01T09:00:00Z";
                format!("unknown value {}; write {forms}", quote(&text))
            }),
        }
    }
}

#[derive(Deserialize, JsonSchema)]
pub(super) struct Processor {
    /// A type that this build registers.
    #[serde(rename = "type")]
    pub kind: String,
    /// Sources, and ports as PROCESSOR.PORT. A name alone also means the port out.
    pub inputs: Vec<String>,
    /// The other keys are options, which the type itself reads and checks.
    #[serde(flatten)]
    #[schemars(skip)]
    _options: BTreeMap<String, serde::de::IgnoredAny>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Sink {
    /// The Kafka topic.
    pub topic: String,
    /// Sources, and ports as PROCESSOR.PORT. A name alone also means the port out.
    pub inputs: Vec<String>,
    /// What the values are written as. By default an event stays one, and any other record is written as it comes.
    pub format: Option<Format>,
    /// The format of the keys. Default string.
    pub key_format: Option<Format>,
    /// The schema file of the values: .avsc, .proto or a JSON Schema. The path is relative to this file.
    pub schema: Option<String>,
    /// Which message of a .proto file the values are. Default the only one.
    pub message: Option<String>,
    /// The schema file of the keys.
    pub key_schema: Option<String>,
    /// Which message the keys are.
    pub key_message: Option<String>,
    /// The timestamp of a record that is passed on: its own, or the time of writing. Default record.
    pub timestamp: Option<Timestamp>,
    /// Adds each result's window to its key. A compacted topic of windows needs that.
    #[serde(default)]
    pub window_key: bool,
    /// Signs each event with the --key of run or replay.
    #[serde(default)]
    pub sign: bool,
}

#[derive(Clone, Copy, Deserialize)]
#[serde(try_from = "serde_json::Value")]
pub(super) struct Idle(pub Option<Period>);

impl TryFrom<serde_json::Value> for Idle {
    type Error = String;

    fn try_from(written: serde_json::Value) -> Result<Self, String> {
        match written.as_str().map_or_else(|| written.to_string(), str::to_owned).as_str() {
            // Some YAML tools rewrite off as false.
            "off" | "false" => Ok(Self(None)),
            text => text.parse().map(|period| Self(Some(period))).map_err(|why| format!("{why}, or off")),
        }
    }
}

#[derive(Clone, Copy, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub(super) enum Timestamp {
    Record,
    Now,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Topics {
    /// The replication factor. Default 3, or as many as there are brokers.
    pub replication: Option<u16>,
    /// Kafka topic settings, such as min.insync.replicas. Internal topics keep their own cleanup and retention.
    #[serde(default)]
    #[schemars(with = "BTreeMap<String, serde_json::Value>")]
    pub config: BTreeMap<String, String>,
    /// Settings for single topics, over those above.
    #[serde(default)]
    pub overrides: BTreeMap<String, Topic>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Topic {
    /// The replication factor.
    pub replication: Option<u16>,
    /// Kafka topic settings, such as retention.ms.
    #[serde(default)]
    #[schemars(with = "BTreeMap<String, serde_json::Value>")]
    pub config: BTreeMap<String, String>,
}

/// A mapping, in the order of the file.
pub(super) struct Named<T>(pub Vec<(String, T)>);

impl<T> Default for Named<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<'de, T: Deserialize<'de>> Deserialize<'de> for Named<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct InOrder<T>(PhantomData<T>);

        impl<'de, T: Deserialize<'de>> Visitor<'de> for InOrder<T> {
            type Value = Named<T>;

            fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
                f.write_str("a mapping by name")
            }

            fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Named<T>, A::Error> {
                std::iter::from_fn(|| map.next_entry().transpose()).collect::<Result<_, _>>().map(Named)
            }
        }

        deserializer.deserialize_map(InOrder(PhantomData))
    }
}
