//! The examples of streams, and the walks through their guides.

use std::fs;
use std::process::Command;

use serde_json::json;

use crate::offline::assert_says;
use crate::support::{App, Instance, Kafka, Redis, example, output, repository, scratch, tidemark};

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

#[test]
fn the_alerts_pass_their_tests() {
    for example in ["failure_rate", "unanswered"] {
        let dir = repository().join("examples").join(example);
        assert_says(&crate::offline::run_in(&dir, &["test", "topology.test.yaml"], "").ok(), &["3 passed"]);
    }
}

#[test]
fn each_alert_wakes_its_lane_on_a_broker() {
    for (example, lines, summary) in
        [("failure_rate", "runs", "2 of 3 runs failed"), ("unanswered", "requests", "r-2 has had no")]
    {
        let read = |file: &str| fs::read_to_string(repository().join("examples").join(example).join(file)).unwrap();
        let mut app = App::from_yaml(Kafka::shared(), &read("topology.yaml"));
        app.edit(|topology| (topology["partitions"], topology["idle"]) = (2.into(), "1s".into()));
        app.create_sources(2);
        // A later record of no team, and an answer to nothing, spare the wait for the clock.
        let later = json!({"team": "none", "finished_at": "2026-12-01T10:00:00Z", "at": "2026-12-01T10:00:00Z"});
        let later = json!({"topic": if lines == "runs" { "runs" } else { "answers" }, "key": "none", "payload": later});
        super::send(&app, crate::offline::json_lines(&read(&format!("{lines}.jsonl"))).into_iter().chain([later]));
        let _instance = app.run(&[]);
        app.wait_for("digests", summary, |digest| digest.to_string().contains(summary));
    }
}

#[test]
fn the_guides_commands_print_what_they_show() {
    for (page, commands) in [("docs/streams.md", 4), ("docs/time.md", 2), ("docs/joins.md", 1)] {
        let dir = scratch();
        let run = |command: &str, shown: &[&str]| {
            let printed = crate::offline::run_in(dir.path(), &Vec::from_iter(command.split(' ').skip(1)), "");
            assert_says(&(printed.stdout + &printed.stderr), shown);
        };
        assert!(crate::support::guide(page, dir.path(), run) >= commands, "{page}");
    }
}
