//! What a topology file means, and what is said of one that is wrong.

use serde::Deserialize;
use serde_json::{Value, json};

use super::description::Graph;
use super::*;
use crate::api::{Router, Setup};
use crate::engine::{Start, Target};
use crate::record::Event;
use crate::trust::Mode;

const BASE: &str = "\
application: app
dead_letter: dead
sources:
  in: {topic: events}
processors:
  groups: {type: groups, inputs: [in]}
sinks:
  out: {topic: ledger, inputs: [groups.ledger]}
";

const KEYS: &str = "keys:\n  file: tests/data/scenarios/keys.json\n";

/// A type whose author did not think of unknown keys.
#[derive(Deserialize)]
struct Careless {
    size: u8,
}

impl Router for Careless {
    type Options = Self;

    fn new(options: Self, _: &Setup) -> Result<Self, String> {
        if options.size == 0 { Err("size must be above 0".into()) } else { Ok(options) }
    }

    fn ports(&self) -> Vec<String> {
        (0..self.size).map(|port| format!("p{port}")).collect()
    }

    fn route(&self, _: &Event) -> Option<usize> {
        Some(0)
    }
}

fn check(text: &str) -> Result<Topology, String> {
    let known = BTreeMap::from([("N", "7"), ("EMPTY", ""), ("SLY", "x}\ntrust: none"), ("AGAIN", "${N}")]);
    let variables = |name: &str| known.get(name).map(|value| (*value).to_owned());
    let registry = Registry::default().router::<Careless>("careless");
    parse(text, Path::new("t.yaml"), &registry, Environment { variables: &variables, ..Environment::REAL })
}

#[track_caller]
fn plan(text: &str) -> std::sync::Arc<Plan> {
    check(text).unwrap_or_else(|why| panic!("{why}")).plan
}

#[track_caller]
fn refused(text: &str, line: usize, words: &str) {
    let why = check(text).err().unwrap_or_else(|| panic!("accepted:\n{text}"));
    let place = format!("t.yaml:{line}: ");
    assert!(why.lines().any(|it| it.starts_with(&place) && it.contains(words)), "no {place}…{words} in:\n{why}");
}

#[track_caller]
fn with(old: &str, new: &str) -> String {
    assert!(BASE.contains(old));
    BASE.replacen(old, new, 1)
}

/// The base topology with more processors, from line 7.
fn with_processors(more: &str) -> String {
    with("sinks:", &format!("{more}\nsinks:"))
}

#[test]
fn defaults_are_those_of_the_manual() {
    let bare = plan(BASE);
    assert_eq!(
        (bare.partitions, bare.sources[0].start, bare.sources[0].policy.mode),
        (12, Start::Earliest, Mode::None)
    );
    assert_eq!(bare.sources[0].stream.targets, [Target::Processor(0)]);
    assert_eq!(bare.processors[0].ports[0].targets, [Target::Sink("ledger".into())]);
    assert_eq!(plan(&format!("{BASE}{KEYS}")).sources[0].policy.mode, Mode::Require);
}

#[test]
fn a_sources_options_reach_the_plan() {
    let source = "{topic: events, trust: prefer, start: latest, types: [a.v1], unsigned_before: {0: 12, '3': 9}}";
    let source = &plan(&(with("{topic: events}", source) + KEYS)).sources[0];
    assert_eq!((source.policy.mode, source.start), (Mode::Prefer, Start::Latest));
    assert_eq!(source.types.as_deref().unwrap(), ["a.v1"]);
    assert_eq!(source.policy.unsigned_before, [(0, 12), (3, 9)].into());
}

#[test]
fn an_unknown_key_is_refused_wherever_it_is() {
    refused(&with("sinks", "snks"), 7, "unknown key \"snks\"; did you mean sinks?");
    refused(
        &with("{topic: events}", "{topic: events, colour: red}"),
        4,
        "use one of: topic, topics, format, key_format",
    );
    refused(&with("[in]}", "[in], retension: 1d}"), 6, "processors.groups: unknown key \"retension\"");
    refused(&with_processors("  c:\n    type: careless\n    inputs: [in]\n    size: 1\n    sise: 2"), 11, "sise");
}

#[test]
fn a_wrong_or_missing_value_is_named_with_its_line() {
    refused(&with("dead_letter: dead\n", ""), 1, "dead_letter is missing");
    refused(&with("{topic: events}", "{}"), 4, "sources.in: the key topic is missing");
    refused(&with("[in]", "in"), 6, "expected a list");
    refused(&with("type: groups", "type: group"), 6, "did you mean groups?");
    refused(&with("events}", "events, trust: requre}"), 4, "did you mean require?");
    refused(&with("events}", "events, types: []}"), 4, "at least one type");
    refused(&with("[in]}", "[in], retention: 30}"), 6, "such as 30d");
    refused(&format!("{BASE}partitions: 0"), 9, "from 1 to");
    refused(&format!("{BASE}partitions: many"), 9, "expected a whole number");
    refused(&with_processors("  c:\n    type: careless\n    inputs: [in]\n    size: 0"), 10, "size must be above 0");
}

#[test]
fn every_error_of_one_kind_is_listed_at_once() {
    let why = check(&with("[in]", "[nowhere]").replace("groups.ledger", "groups.leger")).err().unwrap();
    assert_eq!(why.lines().map(|line| &line[..9]).collect::<Vec<_>>(), ["t.yaml:6:", "t.yaml:8:"]);
}

#[test]
fn a_dangling_or_repeated_input_is_refused() {
    refused(&with("[in]", "[ni]"), 6, "neither a source nor a port");
    refused(&with("[groups.ledger]", "[groups]"), 8, "use one of: groups.ledger, groups.wakes");
    refused(&with("[groups.ledger]", "[]"), 8, "at least one");
    refused(&with("[in]", "[in, in]"), 6, "twice");
    refused(&format!("{BASE}  again: {{topic: ledger, inputs: [groups.ledger]}}"), 9, "twice");
}

#[test]
fn a_cycle_is_refused_also_through_topics() {
    refused(&with("[in]", "[in, groups.wakes]"), 6, "groups -> groups is a cycle");
    let ring = "  a: {type: lanes, inputs: [c.p0]}\n  b: {type: groups, inputs: [a.alarms]}\n  \
                c: {type: careless, size: 1, inputs: [in, b.wakes]}";
    refused(&with_processors(ring), 7, "a -> b -> c -> a is a cycle");
    refused(&with("topic: ledger", "topic: events"), 8, "cycle");
    refused(&with("dead_letter: dead", "dead_letter: events"), 2, "cycle");
}

#[test]
fn no_topic_serves_two_purposes() {
    refused(&with("processors:", "  again: {topic: events}\nprocessors:"), 5, "already read by the source in");
    refused(&with("topic: ledger", "topic: dead"), 8, "dead-letter topic");
    for internal in ["app-groups-input", "app-groups-changelog", "app-claims", "app-manifest", "app-in-doubt"] {
        refused(&with("topic: ledger", &format!("topic: {internal}")), 8, "internal topic");
        refused(&with("topic: events", &format!("topic: {internal}")), 4, "internal topic");
    }
    refused(&with("topic: ledger", "topic: a.b").replace("topic: events", "topic: a_b"), 8, "collides");
    assert_eq!(plan(&format!("{BASE}  too: {{topic: ledger, inputs: [groups.wakes]}}")).output_topics().len(), 2);
}

#[test]
fn a_name_that_kafka_or_redis_would_misread_is_refused() {
    for name in ["'a:b'", "'a*'", "'{a}'", "a b", "''", "é", "-a", &"a".repeat(101)] {
        refused(&with("application: app", &format!("application: {name}")), 1, "cannot be a name");
    }
    refused(&with_processors("  a.b: {type: lanes, inputs: [in]}"), 7, "cannot be a name");
    for topic in ["..", "a/b", "''", &"a".repeat(250)] {
        refused(&with("topic: events", &format!("topic: {topic}")), 4, "cannot be a topic");
    }
    refused(&with("topic: events", "topic: __consumer_offsets"), 4, "Kafka's own");
}

#[test]
fn a_message_carries_no_terminal_escape() {
    let why = check(&with("  in:", "  \"\\e[2J\\nerror\":")).err().unwrap();
    assert!(!why.contains('\u{1b}') && why.lines().all(|line| line.starts_with("t.yaml:")), "{why}");
}

#[test]
fn trust_needs_keys() {
    refused(&with("events}", "events, trust: prefer}"), 4, "without keys");
    refused(&format!("{BASE}keys:\n  file: absent.json"), 10, "absent.json");
}

#[test]
fn a_misspelt_role_is_an_error_and_a_key_still_to_come_a_warning() {
    refused(&format!("{BASE}{KEYS}  roles: {{runners: [runner-1]}}"), 11, "did you mean runner?");
    let warnings = check(&format!("{BASE}{KEYS}  roles: {{runner: [runner-1, runner-9]}}")).unwrap().warnings;
    assert!(matches!(&warnings[..], [it] if it.starts_with("t.yaml:11: ") && it.contains("runner-9")), "{warnings:?}");
}

#[test]
fn digests_that_go_nowhere_are_warned_of() {
    let warnings = check(&with_processors("  l: {type: lanes, inputs: [groups.wakes]}")).unwrap().warnings;
    assert!(warnings[0].contains("l.digests"), "{warnings:?}");
    assert!(check(BASE).unwrap().warnings.is_empty());
}

#[test]
fn variables_give_text_or_numbers_as_wanted() {
    for (written, partitions) in [("${N}", 7), ("'${N}'", 7), ("1${N:-0}", 17), ("${UNSET:-3}", 3), ("${EMPTY:-4}", 4)]
    {
        assert_eq!(plan(&format!("{BASE}partitions: {written}")).partitions, partitions, "{written}");
    }
    assert_eq!(
        &*plan(&with("{topic: events}", "{topic: ${N}, trust: ${UNSET:-none}}")).sources[0].topics.names[0],
        "7"
    );
    let types = plan(&with("events}", "events, types: [$${N}, ${AGAIN}, ${UNSET:-a,b}, $N]}")).sources[0].types.clone();
    assert_eq!(types.unwrap(), ["${N}", "${N}", "a,b", "$N"]);
}

#[test]
fn a_variable_is_one_value_and_never_a_key() {
    refused(&with("topic: events", "topic: ${SLY}"), 4, "cannot be a topic");
    refused(&with("  out:", "  ${N}:"), 8, "\"${N}\" cannot be a name");
    refused(&with("topic: events", "topic: ${UNSET}"), 4, "UNSET is not set");
    refused(&with("topic: events", "topic: '${N'"), 4, "not closed");
    refused(&with("topic: events", "topic: '${A:-${N}}'"), 4, "not nested");
    plan(&format!("{BASE}# ${{UNSET}}"));
}

#[test]
fn topic_settings_are_for_topics_that_tidemark_creates() {
    let topics =
        "topics:\n  replication: 3\n  config: {min.insync.replicas: 2}\n  overrides:\n    ledger: {replication: 5}";
    let plan = plan(&format!("{BASE}{topics}"));
    assert_eq!(plan.topic_defaults.config["min.insync.replicas"], "2");
    assert_eq!((plan.topic_defaults.replication, plan.topic_settings["ledger"].replication), (Some(3), Some(5)));
    refused(&format!("{BASE}{}", topics.replace("ledger", "events")), 13, "does not create");
    refused(&format!("{BASE}topics: {{replication: 0}}"), 9, "from 1");
}

#[test]
fn broken_yaml_is_named_with_its_line() {
    refused("# nothing\n", 1, "empty");
    refused(&with("  in:", "\tin:"), 4, "not YAML");
    refused(&with("application: ", "application:\u{a0}"), 1, "no-break space");
    refused(&format!("```yaml\n{BASE}```"), 1, "Markdown fence");
    refused(&format!("{BASE}application: again"), 9, "already set on line 1");
    refused(&format!("{BASE}---\n{BASE}"), 10, "second YAML document");
    refused(&with("app\n", "!secret app\n"), 1, "tag");
    refused("- a\n- b", 1, "expected a mapping");
}

#[test]
fn a_byte_order_mark_crlf_and_merged_keys_change_nothing() {
    let text = with("in: {topic: events}", "in: &in {topic: events, start: latest}\n  more: {topic: more, <<: *in}");
    let plan = plan(&format!("\u{feff}---\n{text}...\n").replace('\n', "\r\n"));
    assert_eq!((&*plan.sources[1].topics.names[0], plan.sources[1].start), ("more", Start::Latest));
}

#[test]
fn nesting_aliases_and_paths_have_limits() {
    refused(&format!("a: {}{}", "[".repeat(100), "]".repeat(100)), 1, "limit of 64");
    assert!(check(&"[".repeat(100_000)).is_err());
    let chain = |item: &str| {
        (1..99).map(|n| format!("a{n}: &a{n} [{}]\n", item.replace('N', &(n - 1).to_string()))).collect::<String>()
    };
    refused(&format!("a0: &a0 x\n{}", chain("*aN")), 65, "limit of 64");
    assert!(check(&format!("a0: &a0 x\n{}", chain("*aN, *aN, *aN"))).err().unwrap().contains("aliases written out"));
    let forks = (1..40).map(|n| format!("  r{n}: {{type: careless, size: 2, inputs: [r{0}.p0, r{0}.p1]}}\n", n - 1));
    let first = "  r0: {type: careless, size: 2, inputs: [in]}\n".to_owned();
    refused(&with_processors(&(first + &forks.collect::<String>())), 24, "paths lead here");
}

#[test]
fn no_damage_to_a_file_causes_a_panic_or_an_error_without_a_line() {
    let sound = include_str!("../../topologies/try.yaml").replace("try.keys", "topologies/try.keys");
    let pieces =
        ["{", "}", "[", "]", ":", ": ", "\n", "  ", "- ", "&a ", "*a ", "${", "$", "'", "\"", "<<: ", "? ", "é"];
    for seed in 0..1_000 {
        let (mut rng, mut text) = (fastrand::Rng::with_seed(seed), sound.clone());
        for _ in 0..rng.usize(1..4) {
            let start = text.floor_char_boundary(rng.usize(..text.len()));
            let end = text.floor_char_boundary(start + rng.usize(..6));
            text.replace_range(start..end, pieces[rng.usize(..pieces.len())]);
        }
        if let Err(why) = check(&text) {
            let line = why.split(':').nth(1).and_then(|line| line.parse::<usize>().ok());
            assert!(line.is_some_and(|line| line > 0), "seed {seed}: {why}");
        }
    }
}

#[test]
fn a_graphs_nodes_rank_above_their_feeders() {
    let graph = Graph::of(&plan(&with("processors:", "processors:\n  l: {type: lanes, inputs: [in, groups.wakes]}")));
    let ranks: Vec<_> = graph.nodes.iter().map(|node| (&*node.id, node.rank)).collect();
    assert_eq!(ranks, [("source:in", 0), ("processor:groups", 1), ("processor:l", 2), ("sink:out", 2)]);
}

#[test]
fn the_published_schema_is_current() {
    let published: Value = serde_json::from_str(include_str!("../../docs/schemas/topology.json")).unwrap();
    assert!(published == schema(&Registry::default()), "run: cargo run -- schema > docs/schemas/topology.json");
}

#[test]
fn the_schema_accepts_the_shipped_topologies_and_refuses_mistakes() {
    let validator = jsonschema::validator_for(&schema(&Registry::default())).unwrap();
    let as_json = |text: &str| yaml::parse(text).unwrap().read::<Value>().unwrap();
    let route = with_processors("  r: {type: route, inputs: [in], routes: [{port: a, when: {final: true}}]}");
    let files = ["topologies/try", "topologies/migrate", "topologies/production", "examples/windowed_count/topology"];
    for text in files.map(|file| std::fs::read_to_string(format!("{file}.yaml")).unwrap()).into_iter().chain([route]) {
        assert_eq!(validator.validate(&as_json(&text)).map_err(|error| error.to_string()), Ok(()));
    }
    let mistakes = [
        ("", "partitions", json!(0)),
        ("", "partitions", json!("many")),
        ("", "snks", json!({})),
        ("/sources/in", "trust", json!("maybe")),
        ("/processors/groups", "page", json!(1)),
    ];
    for (parent, key, value) in mistakes {
        let mut topology = as_json(BASE);
        topology.pointer_mut(parent).unwrap()[key] = value;
        assert!(!validator.is_valid(&topology), "{key}");
    }
}

#[test]
fn a_field_that_the_sinks_schema_lacks_is_warned_of() {
    let warnings = |field: &str| {
        let topology = format!(
            "application: a\ndead_letter: d\nsources: {{in: {{topic: in, format: json}}}}\n\
             processors: {{m: {{type: map, inputs: [in], value: {{{field}: value}}}}}}\n\
             sinks: {{out: {{topic: out, inputs: [m], format: avro, schema: tests/data/schemas/order.avsc}}}}"
        );
        check(&topology).unwrap().warnings.join("\n")
    };
    assert!(warnings("statsu").contains("gives the field \"statsu\", which the schema lacks; did you mean status?"));
    assert_eq!(warnings("status"), "");
}

#[test]
fn a_router_of_events_is_refused_a_source_of_another_format() {
    let topology = "{application: a, dead_letter: d, sources: {in: {topic: in, format: json}},
                     processors: {r: {type: careless, inputs: [in], size: 1}}}";
    refused(topology, 2, "source in has another format");
}
