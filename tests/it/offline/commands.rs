//! `demo`, `validate`, `describe` and `completions`, and the reference of all commands.

use std::collections::BTreeSet;
use std::fs;

use serde_json::json;

use super::{assert_says, run, run_in, write};
use crate::support::{repository, scratch};

const TRY: &str = "topologies/try.yaml";

#[test]
fn the_demo_needs_no_files_and_saves_ones_that_replay_alike() {
    let dir = scratch();
    let demo = run_in(dir.path(), &["demo"], "").ok();
    assert_says(
        &demo,
        &["completed (all) 3 of 3 0 3 1", "succeeded stands", "bad_signature", "stopped at 1: 2 is held"],
    );
    run_in(dir.path(), &["demo", "--save", "."], "").ok();
    let replayed = run_in(dir.path(), &["replay", "-t", "try.yaml", "demo.jsonl"], "").ok();
    assert!(replayed.contains("nightly-42") && demo.contains(&replayed), "{replayed}");

    write(dir.path(), "demo.jsonl", "mine");
    assert_eq!(run_in(dir.path(), &["demo", "--save", "."], "").code, 1);
    assert_eq!(fs::read_to_string(dir.path().join("demo.jsonl")).unwrap(), "mine");
}

#[test]
fn a_bad_topology_exits_2_with_its_file_and_line() {
    let dir = scratch();
    write(dir.path(), "t.yaml", "application: a\ndead_letter: d\nsources:\n  in: {topic: t, trsut: none}\n");
    for command in ["validate", "describe", "replay"] {
        let done = run_in(dir.path(), &[command, "-t", "t.yaml"], "");
        assert_eq!((done.code, &*done.stdout), (2, ""));
        assert_says(&done.stderr, &["t.yaml:4: sources.in: unknown key \"trsut\"; did you mean trust?"]);
        assert_eq!(run_in(dir.path(), &[command, "-t", "absent.yaml"], "").code, 2);
    }
    let done = run_in(dir.path(), &["validate", "-t", "t.yaml", "--format", "json"], "");
    assert_eq!((done.code, &done.json()["valid"]), (2, &json!(false)));
}

#[test]
fn a_warning_fails_only_a_strict_check() {
    let dir = scratch();
    write(dir.path(), "t.yaml", "application: a\ndead_letter: d\nsources:\n  in: {topic: t}\n");
    let done = run_in(dir.path(), &["validate", "-t", "t.yaml"], "");
    assert_says(&done.stderr, &["warning: t.yaml:4:"]);
    assert_says(&done.ok(), &["t.yaml is valid"]);
    assert_eq!(run_in(dir.path(), &["validate", "-t", "t.yaml", "--strict"], "").code, 2);
    run(&["validate", "-t", TRY, "--strict"]).ok();
}

#[test]
fn the_topologies_for_real_use_come_with_no_keys() {
    for file in ["topologies/migrate.yaml", "topologies/production.yaml"] {
        let done = run(&["validate", "-t", file]);
        assert_eq!(done.code, 2);
        assert_says(&done.stderr, &["PUBLIC_KEYS is not set"]);
    }
}

#[test]
fn describe_gives_each_topic_its_settings_and_the_least_rights() {
    let description = run(&["describe", "-t", TRY, "--format", "json"]).json();
    let acl = |name: &str| description["acls"].as_array().unwrap().iter().find(|acl| acl["name"] == name).unwrap();
    assert_eq!((&acl("acks")["operations"], &acl("acks")["if_missing"]), (&json!(["Read", "Describe"]), &json!([])));
    assert_eq!(acl("ledger")["operations"], json!(["Read", "Write", "Describe", "DescribeConfigs"]));
    assert_eq!(acl("try-in-doubt")["operations"], json!(["Read", "Write", "Describe", "DescribeConfigs"]));
    let deletes = |name| acl(name)["operations"].as_array().unwrap().contains(&json!("Delete"));
    assert!(deletes("try-lanes-input") && !deletes("try-lanes-changelog"));
    assert_eq!((&acl("try-")["pattern"], &description["redis_keys"]), (&json!("prefixed"), &json!("try:*")));
    let topic = |name: &str| description["topics"].as_array().unwrap().iter().find(|it| it["name"] == name).unwrap();
    assert_eq!((&topic("ledger")["partitions"], &topic("try-claims")["partitions"]), (&json!(4), &json!(1)));
    assert_eq!(topic("try-lanes-changelog")["config"]["cleanup.policy"], "compact");

    let text = run(&["describe", "-t", TRY]).ok();
    assert_says(&text, &["type lanes wakes, acks, groups.wakes", "try-claims internal", "group try Read"]);
    let chart = run(&["describe", "-t", TRY, "--format", "mermaid"]).ok();
    assert_says(&chart, &["flowchart LR", "n3[\"groups<br/>type groups\"]", "n3 -->|\"wakes\"| n4"]);
}

#[test]
fn bash_completes_a_command() {
    let script = run(&["completions", "bash"]).ok();
    let ask = "COMP_WORDS=(tidemark repl); COMP_CWORD=1; _tidemark tidemark repl tidemark; echo \"${COMPREPLY[*]}\"";
    assert_eq!(crate::support::output(std::process::Command::new("bash"), format!("{script}\n{ask}")).ok(), "replay\n");
}

fn flags(text: &str) -> BTreeSet<&str> {
    let words = text.split(|c: char| !c.is_ascii_alphanumeric() && c != '-');
    words.filter(|word| word.strip_prefix("--").is_some_and(|name| name.starts_with(char::is_alphabetic))).collect()
}

#[test]
fn the_reference_has_every_command_and_only_real_flags() {
    let reference = fs::read_to_string(repository().join("docs/commands.md")).unwrap();
    let mut helps = run(&["--help"]).ok();
    let listed = helps.lines().skip_while(|line| *line != "Commands:").skip(1).take_while(|line| !line.is_empty());
    let commands: Vec<_> = listed.filter_map(|line| Some(line.split_whitespace().next()?.to_owned())).collect();
    assert!(commands.len() > 10);
    for command in commands.iter().filter(|command| *command != "help") {
        assert!(reference.contains(&format!("`{command}")), "docs/commands.md lacks the command {command}");
        helps += &run(&[command, "--help"]).ok();
    }
    let (real, written) = (flags(&helps), flags(&reference));
    let unreal: Vec<_> = written.difference(&real).collect();
    assert!(unreal.is_empty(), "docs/commands.md has {unreal:?}, which no command takes");
}
