//! Word count, in YAML and in Rust, and the walk through docs/streams.md.

use std::fs;
use std::process::Command;

use serde_json::json;

use crate::offline::assert_says;
use crate::support::{Instance, Kafka, Redis, example, output, repository, scratch, tidemark};

fn beside_the_example(mut command: Command, args: &[&str]) -> String {
    command.current_dir(repository().join("examples/word_count")).args(args);
    output(command, "").ok()
}

#[test]
fn word_count_is_short_and_counts_alike_in_yaml_and_in_rust() {
    for file in ["topology.yaml", "main.rs"] {
        assert!(fs::read_to_string(repository().join("examples/word_count").join(file)).unwrap().lines().count() < 20);
    }
    let yaml = beside_the_example(tidemark(&[]), &["replay", "-t", "topology.yaml", "lines.jsonl"]);
    assert_says(&yaml, &["a table of 8 rows, after 10 changes", r#"be {"count":2} is {"count":1}"#]);
    assert_says(&beside_the_example(tidemark(&[]), &["test", "topology.test.yaml"]), &["1 passed"]);
    let rust = beside_the_example(example("word_count"), &["replay", "lines.jsonl"]);
    assert_says(&rust, &["a table of 8 rows, after 10 changes", "be 2 is 1"]);
    assert_says(&beside_the_example(example("word_count"), &["describe"]), &["word-count-counts-changelog"]);
}

#[test]
fn word_count_in_rust_runs_on_a_broker_with_no_file() {
    let ((brokers, kafka), redis) = ((Kafka::shared().brokers(), Kafka::shared().client()), Redis::start(&[]));
    let on_servers = || {
        let mut command = example("word_count");
        command.env("TIDEMARK_BROKERS", &brokers).env("TIDEMARK_REDIS", redis.url());
        command
    };
    beside_the_example(on_servers(), &["send", "lines.jsonl"]);
    let mut run = on_servers();
    run.args(["run", "--listen", "127.0.0.1:0"]);
    let instance = Instance::spawn("word_count run", run);
    kafka.reader("counts").find("the second be", |count| count.key == b"be" && count.json() == json!(2));
    instance.wait_until("the row", || (instance.get("/v1/tables/counts/be").json()["value"] == 2).then_some(()));
    assert_says(&beside_the_example(on_servers(), &["table", "counts", "--prefix", "b"]), &["be", " 2"]);
}

/// Saves each block that follows a line which ends with a file's name, and runs each command of a `console` block.
#[test]
fn the_guides_commands_print_what_it_shows() {
    let (guide, dir) = (fs::read_to_string(repository().join("docs/streams.md")).unwrap(), scratch());
    let (parts, mut commands) = (Vec::from_iter(guide.split("```")), 0);
    for [before, block] in parts.as_chunks().0 {
        let (language, text) = block.split_once('\n').unwrap();
        if let Some((_, file)) = before.trim_end().strip_suffix("`:").and_then(|line| line.rsplit_once('`')) {
            fs::write(dir.path().join(file), text).unwrap();
        }
        for run in text.split("$ tidemark ").skip(1).filter(|_| language == "console") {
            let (words, shown) = run.split_once('\n').unwrap();
            let printed = crate::offline::run_in(dir.path(), &Vec::from_iter(words.split(' ')), "");
            let lines = Vec::from_iter(shown.lines().map(|line| Vec::from_iter(line.split_whitespace()).join(" ")));
            assert_says(&(printed.stdout + &printed.stderr), &Vec::from_iter(lines.iter().map(String::as_str)));
            commands += 1;
        }
    }
    assert!(commands >= 4);
}
