//! The windowed count of examples/, which knows only the public API.

#[path = "../../../examples/windowed_count/count.rs"]
mod count;

use std::collections::BTreeMap;

use serde_json::{Value, json};
use tidemark::testing::{Driver, Input};
use tidemark::{Registry, Time};

use super::assert_says;
use crate::observe::browser::Browser;
use crate::support::{App, Event, Kafka, example, output, repository};

const TOPOLOGY: &str = include_str!("../../../examples/windowed_count/topology.yaml");

#[test]
fn a_window_is_written_when_it_ends_corrected_when_late_and_then_forgotten() {
    let registry = Registry::default().processor::<count::WindowedCount>("windowed_count");
    let mut driver = Driver::new(TOPOLOGY, &registry).unwrap();
    let mut counts_after = |views: usize, now: &str| -> Vec<Value> {
        let view = Input::new("view").attribute("subject", "/home").attribute("time", "2026-12-01T09:00:10Z");
        (0..views).for_each(|_| driver.send("views", view.clone()).unwrap());
        driver.advance(now.parse().unwrap()).unwrap();
        driver.take("view-counts").unwrap().iter().map(|record| record.json()["count"].clone()).collect()
    };
    assert!(counts_after(2, "2026-12-01T09:00:59Z").is_empty());
    assert_eq!(counts_after(0, "2026-12-01T09:01:00Z"), [2]);
    assert_eq!(counts_after(1, "2026-12-01T12:00:00Z"), [3]);
    assert!(counts_after(0, "2026-12-03T00:00:00Z").is_empty());
    assert_eq!(counts_after(1, "2026-12-03T00:00:00Z"), [1]);
    assert!(driver.take("view-count").is_err() && driver.send("view", Input::new("view")).is_err());
}

#[test]
fn the_example_is_a_whole_command_line_that_knows_its_type() {
    let run = |args: &[&str]| {
        let mut command = example("windowed_count");
        command.current_dir(repository().join("examples/windowed_count")).args(args);
        output(command, "").ok()
    };
    assert_says(&run(&["test", "topology.test.yaml"]), &["2 passed"]);
    assert_says(&run(&["replay", "-t", "topology.yaml", "views.jsonl"]), &["view-counts: 3 records", "\"count\":3"]);
    assert_says(&super::run(&["validate", "-t", "examples/windowed_count/topology.yaml"]).stderr, &["unknown type"]);
    let help = run(&["--help"]);
    assert!(help.contains("replay") && !help.to_lowercase().contains("lane"), "it leaves the agents out: {help}");
}

#[test]
fn without_the_agents_the_example_has_a_status_page_in_general_words() {
    let app = App::from_yaml(Kafka::shared(), TOPOLOGY);
    app.create_sources(1);
    let (instance, browser) = (app.run_example("windowed_count"), Browser::start());
    browser.open(&format!("http://{}/", instance.address()));
    browser.wait_for_text("#tiles", "all running");
    browser.wait_for_text("#held", "No key holds any item");
    assert!(!browser.wait_for_text("#main", "views").to_lowercase().contains("lane"));
    assert_says(&instance.get("/v1/lanes/ops").body, &["no such route"]);
}

#[test]
fn a_custom_processor_counts_exactly_once_through_a_kill() {
    const PAGES: i64 = 20;
    const WINDOWS: i64 = 5;
    const EACH: i64 = 300;
    let app = App::from_yaml(Kafka::shared(), TOPOLOGY);
    app.create_sources(4);
    let view = |page: i64, minute: i64| {
        let (page, time) = (format!("/{page}"), Time::from_millis(1_700_000_000_000 + minute * 60_000));
        Event::new("com.example.view.v1", &page, json!({})).with("subject", &page).with("time", time.to_string())
    };
    let third = || (0..PAGES * WINDOWS * EACH / 3).map(|n| view(n % PAGES, n / PAGES % WINDOWS));

    let first = app.run_example("windowed_count");
    app.send("views", third());
    app.wait_for("view-counts", "a first count", |_| true);
    // It dies at the last record of this burst, with work in flight.
    app.send(
        "views",
        third().chain(std::iter::from_fn(|| {
            first.kill();
            None
        })),
    );
    let _second = app.run_example("windowed_count");
    app.send("views", third());

    // A page's last window is written after all its others, and only once everything before it has been counted.
    app.send("views", (0..PAGES).map(|page| view(page, WINDOWS)));
    let last_start = Time::from_millis((1_700_000_000_000 / 60_000 + WINDOWS) * 60_000).to_string();
    let (mut counts, mut finished) = (BTreeMap::new(), 0);
    app.wait_for("view-counts", "each page's last window", |data| {
        let count = data["count"].as_i64().unwrap();
        let before =
            counts.insert((data["key"].to_string(), data["start"] == last_start, data["start"].to_string()), count);
        assert!(before < Some(count), "{data} was written after {before:?}");
        finished += i64::from(data["start"] == last_start);
        finished == PAGES
    });
    assert_eq!(counts.len() as i64, PAGES * (WINDOWS + 1));
    for (window @ (_, is_last, _), count) in &counts {
        assert_eq!(*count, if *is_last { 1 } else { EACH }, "{window:?}");
    }
}
