//! A checked topology, in the form that the engine runs.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::Arc;

use super::{AnyProcessor, Binding, Meaning, SourceTopics, Stage, Stateless};
use crate::api::{FlagWords, Incoming, Profile, Shape};
use crate::record::{Formats, Period, Record, Time, Unfit};
use crate::text::{advice, quote};
use crate::trust::{Keys, Policy, SigningRules};

/// Where a record goes next.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Target {
    /// A sink's topic.
    Sink(Arc<str>),
    /// An index into `Plan::processors`.
    Processor(usize),
    /// An index into `Plan::stateless`.
    Stateless(usize),
}

/// Something that can be listed under `inputs`: a source or a port.
#[derive(Clone, Debug, Default)]
pub(crate) struct Stream {
    /// As it is listed: `orders`, or `totals.out`.
    pub name: String,
    pub shape: Shape,
    pub targets: Vec<Target>,
}

/// Where a new application begins to read a source.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Start {
    #[default]
    Earliest,
    Latest,
    /// At each partition's first record with this timestamp or a later one.
    At(Time),
}

/// A source. No two name the same topic.
#[derive(Clone)]
pub(crate) struct Source {
    pub stream: Stream,
    pub topics: SourceTopics,
    pub formats: Formats,
    pub time: Option<Arc<TimeOf>>,
    pub policy: Policy,
    pub types: Option<Vec<String>>,
    pub start: Start,
}

/// Gives a record's time, and whether that comes only from what a signature covers.
pub(crate) type TimeOf = dyn Fn(&Incoming) -> Result<(Time, bool), Unfit> + Send + Sync;

/// Where the Schema Registry is, and how to be let in.
#[derive(Clone)]
pub(crate) struct RegistryAccess {
    pub url: url::Url,
    /// With it the secret is a password, and without it a bearer token.
    pub username: Option<String>,
    pub secret: Option<String>,
    pub secret_file: Option<PathBuf>,
    pub ca_file: Option<PathBuf>,
    /// A client certificate and its key.
    pub identity_files: Option<(PathBuf, PathBuf)>,
}

/// A node of the graph between its sources and its sinks.
pub(crate) struct Step<L: ?Sized> {
    pub name: String,
    /// Its `type` in the topology.
    pub kind: String,
    pub logic: Arc<L>,
    /// In the order of the logic's own ports.
    pub ports: Vec<Stream>,
    /// It gets the unsigned frames of a source that requires signatures.
    pub frames: bool,
    pub profile: Profile,
    pub gate: Option<Gate>,
    /// The name in the file of the step that it is, or is a stage of.
    pub part_of: String,
    /// The name that it takes its state over from.
    pub was: Option<String>,
    pub meaning: Meaning,
    pub binding: Binding,
}

impl<L: ?Sized> Clone for Step<L> {
    fn clone(&self) -> Self {
        let Self { name, kind, logic, ports, frames, profile, gate, part_of, was, meaning, binding } = self;
        let (name, kind, logic, ports) = (name.clone(), kind.clone(), logic.clone(), ports.clone());
        let (part_of, was, meaning, binding) = (part_of.clone(), was.clone(), meaning.clone(), binding.clone());
        Self {
            name,
            kind,
            logic,
            ports,
            frames: *frames,
            profile: profile.clone(),
            gate: *gate,
            part_of,
            was,
            meaning,
            binding,
        }
    }
}

/// Makes a step the waiting room of a processor, whose logic it shares. It takes that one's facts of a stream, and passes
/// them on unchanged once the processor's other inputs, a table, have been read far enough. So they wait in Kafka.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Gate {
    pub processor: usize,
    /// A fact need not wait for a partition of the table whose stream time has passed its own time by more than this.
    pub grace: Option<Period>,
}

impl Step<dyn AnyProcessor> {
    pub fn uses_event_time(&self) -> bool {
        self.gate.is_none() && self.logic.uses_event_time()
    }

    /// True if its results have times of their own, and are never late.
    pub fn times_its_results(&self) -> bool {
        self.gate.is_none() && self.logic.earliest_result(Time::default()).is_some()
    }

    /// The least stream time, or time of a result that is never late, of all that one of its tasks can still write.
    pub fn passes_on(&self, time: Option<Time>, earliest_timer: Option<Time>) -> Option<Time> {
        let of_facts =
            time.map(|time| self.logic.earliest_result(time).filter(|_| self.gate.is_none()).unwrap_or(time));
        let of_timers = earliest_timer.and_then(|at| self.logic.earliest_timer_result(at));
        of_facts.map(|time| of_timers.map_or(time, |other| time.min(other)))
    }

    /// True if its rows or its open windows can be looked up.
    pub fn has_rows(&self) -> bool {
        self.gives_table() || self.has_windows()
    }

    /// True if it makes windows, so that a key's view is a list of those.
    pub fn has_windows(&self) -> bool {
        self.times_its_results() && self.ports.iter().any(|port| port.shape.is_windowed)
    }
}

impl<L: ?Sized> Step<L> {
    pub fn gives_table(&self) -> bool {
        self.ports.iter().any(|port| port.shape.is_table)
    }
}

/// How tidemark creates a topic.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct TopicSettings {
    /// Three if unset, or as many as there are brokers.
    pub replication: Option<i32>,
    pub config: BTreeMap<String, String>,
}

/// The topics of a processor's state.
pub(crate) struct StoreTopics {
    pub input: String,
    pub changelog: String,
}

/// The whole graph. It has no cycle.
#[derive(Clone)]
pub(crate) struct Plan {
    pub application: String,
    pub partitions: i32,
    /// After how long with no record a partition holds no time back; `None` for never.
    pub idle: Option<Period>,
    pub dead_letter: Arc<str>,
    pub keys: Option<Arc<Keys>>,
    pub signing_rules: SigningRules,
    pub registry: Option<RegistryAccess>,
    pub sources: Vec<Source>,
    pub processors: Vec<Step<dyn AnyProcessor>>,
    pub stateless: Vec<Step<Stateless>>,
    /// Each sink's name and topic.
    pub sinks: Vec<(String, Arc<str>)>,
    /// Of each topic whose sinks name any.
    pub sink_formats: BTreeMap<Arc<str>, Formats>,
    /// The topics of the sinks with `timestamp: now`.
    pub stamped_now: BTreeSet<Arc<str>>,
    /// The topics of the sinks with `window_key: true`.
    pub window_keyed: BTreeSet<Arc<str>>,
    /// The topics of the sinks with `sign: true`.
    pub signed: BTreeSet<Arc<str>>,
    /// For every topic that tidemark creates. Internal topics keep their own cleanup, retention and size settings.
    pub topic_defaults: TopicSettings,
    /// For single topics, over the defaults.
    pub topic_settings: BTreeMap<String, TopicSettings>,
    /// The registered types that have a route of their own, whether or not the plan uses them.
    pub routes: Vec<String>,
    pub flag_words: FlagWords,
    /// A hash of each part of the file that decides what becomes of records, by its path.
    pub outline: BTreeMap<String, String>,
}

impl Plan {
    /// The topic that carries facts to a processor.
    pub fn input_topic(&self, processor: usize) -> String {
        self.store_topics(&self.processors[processor].binding.store).input
    }

    /// The compacted topic that holds a processor's state.
    pub fn changelog_topic(&self, processor: usize) -> String {
        self.store_topics(&self.processors[processor].binding.store).changelog
    }

    /// Those two topics of any store, also one that no processor has.
    pub fn store_topics(&self, store: &str) -> StoreTopics {
        let [input, changelog] = ["input", "changelog"].map(|role| format!("{}-{store}-{role}", self.application));
        StoreTopics { input, changelog }
    }

    /// The store whose changelog a topic would be.
    pub fn store_of<'t>(&self, changelog: &'t str) -> Option<&'t str> {
        changelog.strip_prefix(&self.application)?.strip_prefix('-')?.strip_suffix("-changelog")
    }

    /// The topic that holds all state while the others are made again with another number of partitions.
    pub fn staging_topic(&self) -> String {
        format!("{}-staging", self.application)
    }

    /// The compacted topic in which ingest tasks claim their partitions.
    pub fn claims_topic(&self) -> String {
        format!("{}-claims", self.application)
    }

    /// The topic that records resets, and the identity of the other topics.
    pub fn manifest_topic(&self) -> String {
        format!("{}-manifest", self.application)
    }

    /// The compacted topic that says where the records of unconfirmed transactions went.
    pub fn in_doubt_topic(&self) -> String {
        format!("{}-in-doubt", self.application)
    }

    /// The sinks' topics and the dead-letter topic, each once.
    pub fn output_topics(&self) -> Vec<Arc<str>> {
        let mut topics: Vec<_> = self.sinks.iter().map(|(_, topic)| topic.clone()).collect();
        topics.push(self.dead_letter.clone());
        topics.sort();
        topics.dedup();
        topics
    }

    /// The topology's settings for a topic that tidemark creates.
    pub fn settings_of(&self, topic: &str) -> TopicSettings {
        let mut settings = self.topic_defaults.clone();
        if let Some(own) = self.topic_settings.get(topic) {
            settings.replication = own.replication.or(settings.replication);
            settings.config.extend(own.config.clone());
        }
        settings
    }

    /// Every source and port.
    pub fn streams(&self) -> impl Iterator<Item = &Stream> {
        let ports = self
            .processors
            .iter()
            .flat_map(|step| &step.ports)
            .chain(self.stateless.iter().flat_map(|step| &step.ports));
        self.sources.iter().map(|source| &source.stream).chain(ports)
    }

    /// The index of the source that reads a topic: the one that names it, or else the first whose pattern it fits.
    pub fn source_of(&self, topic: &str) -> Option<usize> {
        let named = self.sources.iter().position(|source| source.topics.names.iter().any(|name| **name == *topic));
        named.or_else(|| self.sources.iter().position(|source| source.topics.matches(topic) && !self.is_own(topic)))
    }

    /// True for Kafka's topics, and those that this application writes or may have written. No pattern takes them.
    fn is_own(&self, topic: &str) -> bool {
        let is_internal = |rest: &str| {
            ["claims", "manifest", "in-doubt", "staging"].contains(&rest)
                || rest.ends_with("-input")
                || rest.ends_with("-changelog")
        };
        topic.starts_with("__")
            || *self.dead_letter == *topic
            || self.sinks.iter().any(|(_, own)| **own == *topic)
            || topic.strip_prefix(&self.application).and_then(|rest| rest.strip_prefix('-')).is_some_and(is_internal)
    }

    /// The topics that the sources name.
    pub fn named_topics(&self) -> impl Iterator<Item = &Arc<str>> {
        self.sources.iter().flat_map(|source| &source.topics.names)
    }

    pub fn has_patterns(&self) -> bool {
        self.sources.iter().any(|source| source.topics.pattern().is_some())
    }

    /// The index of the processor of this name.
    pub fn processor(&self, name: &str) -> Option<usize> {
        self.processors.iter().position(|node| node.name == name)
    }

    /// The index of the processor of this name, if it keeps a table.
    pub fn table(&self, name: &str) -> Result<usize, String> {
        let tables: Vec<&str> = self.processors.iter().filter(|step| step.has_rows()).map(|step| &*step.name).collect();
        let unknown = || format!("no step named {} keeps a table; {}", quote(name), advice(name, &tables));
        self.processor(name).filter(|_| tables.contains(&name)).ok_or_else(unknown)
    }

    /// True if a stream's records wait for a table.
    pub fn has_gate(&self) -> bool {
        self.processors.iter().any(|step| step.gate.is_some())
    }

    /// The index of the gate in front of a processor.
    pub fn gate_of(&self, processor: usize) -> Option<usize> {
        self.processors.iter().position(|step| step.gate.is_some_and(|gate| gate.processor == processor))
    }

    /// The step of this name.
    pub fn step(&self, name: &str) -> Option<Target> {
        let stateless = || self.stateless.iter().position(|step| step.name == name).map(Target::Stateless);
        self.processor(name).map(Target::Processor).or_else(stateless)
    }

    /// A sink's record with its key and its value as JSON, if either is in a binary format.
    pub fn decoded(&self, topic: &str, record: &Record) -> Option<Record<'static>> {
        let formats = self.sink_formats.get(topic).filter(|formats| formats.is_binary())?;
        formats.read(record, None).ok().map(|(record, _)| record.to_static())
    }

    /// True if a stream feeds a processor, directly or through stateless steps.
    pub fn feeds(&self, stream: &Stream, processor: usize) -> bool {
        stream.targets.iter().any(|target| match target {
            Target::Sink(_) => false,
            Target::Processor(index) => *index == processor,
            Target::Stateless(index) => self.stateless[*index].ports.iter().any(|port| self.feeds(port, processor)),
        })
    }

    /// True if each record of a sink's topic replaces its key's last, so that compaction suits it.
    pub fn keeps_latest(&self, topic: &str) -> bool {
        let is_latest = |stream: &Stream| {
            let name = |step: &Step<_>| Some(format!("{}.{}", step.name, step.profile.latest_port?));
            self.processors.iter().filter_map(name).any(|name| name == stream.name)
        };
        let mut inputs = self.streams().filter(|stream| stream.targets.contains(&Target::Sink(topic.into())));
        *self.dead_letter != *topic && inputs.all(is_latest)
    }

    /// Why a topic cannot be compacted, if it cannot.
    pub fn refuses_compaction(&self, topic: &str) -> Option<String> {
        let gets_windows =
            || self.streams().any(|it| it.shape.is_windowed && it.targets.contains(&Target::Sink(topic.into())));
        (!self.window_keyed.contains(topic) && gets_windows()).then(|| {
            format!("{topic} is compacted, and would keep one window of each key; add window_key: true to its sink")
        })
    }

    /// The step that a target is, if it is a router.
    pub fn router(&self, target: &Target) -> Option<&Step<Stateless>> {
        let Target::Stateless(index) = target else { return None };
        Some(&self.stateless[*index]).filter(|step| matches!(*step.logic, Stateless::Router(_)))
    }

    /// True if a stream feeds a transform, directly or through routers.
    pub fn feeds_a_transform(&self, stream: &Stream) -> bool {
        stream.targets.iter().any(|target| match self.router(target) {
            Some(router) => router.ports.iter().any(|port| self.feeds_a_transform(port)),
            None => matches!(target, Target::Stateless(_)),
        })
    }

    /// True if another processor reads what this one writes.
    pub fn feeds_a_processor(&self, processor: usize) -> bool {
        let ports = &self.processors[processor].ports;
        (0..self.processors.len()).any(|other| ports.iter().any(|port| self.feeds(port, other)))
    }

    /// The stages that an event may pass before a processor, each after all that feed it.
    pub fn upstream(&self, processor: usize) -> Vec<Stage> {
        let mut stages = Vec::new();
        for (index, node) in self.processors.iter().enumerate() {
            if node.ports.iter().any(|port| self.feeds(port, processor)) {
                stages.extend(self.upstream(index));
                stages.push(Stage::Processor(index));
            }
        }
        let sources = (0..self.sources.len()).filter(|index| self.feeds(&self.sources[*index].stream, processor));
        stages.extend(sources.map(Stage::Source));
        let mut seen = BTreeSet::new();
        stages.retain(|stage| seen.insert(*stage));
        stages
    }
}
