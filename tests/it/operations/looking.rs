//! `status` and `dead-letters`.

use serde_json::{Value, json};

use super::{LANES, app, held_wake, refusal, report};
use crate::offline::assert_says;
use crate::support::{Event, Process, wait_for};

#[test]
fn status_says_what_runs_what_is_held_and_when_nothing_runs() {
    let app = app(LANES);
    assert_says(&refusal(&app, &["status"]), &["needs attention", "No instance is running"]);
    let instance = app.run(&["--instance", "only"]);
    wait_for("the all-clear", || app.cli(&["status", "--format", "json"]).json()["health"] == "running");
    app.send("wakes", [held_wake("ops\u{202e}", "a"), held_wake("ops", "b")]);
    wait_for("the hold", || report(&app, &["status"])["held"]["held_total"] != 0);
    let status = app.cli(&["status", "--tasks"]).ok();
    assert_says(&status, &["entries held", "1 instance, 6 of 6 tasks running", "only running", "lanes-input/1 only"]);
    assert!(!status.contains('\u{202e}'));
    let expected = instance.get("/v1/instances").json()["expected_tasks"].clone();
    assert_eq!(report(&app, &["status"])["expected_tasks"], expected);
}

#[test]
fn dead_letters_are_listed_counted_shown_and_followed() {
    let app = app(LANES);
    let _instance = app.run(&[]);
    let broken = Event { data: "{\u{1b}[2J".into(), ..held_wake("ops", "a") };
    app.send("wakes", [broken, held_wake("ops", "b"), held_wake("ops", "c")]);
    wait_for("three letters", || app.read("dead").len() == 3);
    assert_eq!(report(&app, &["dead-letters", "--count"])["by_reason"], json!({"held": 2, "malformed": 1}));
    assert_says(&app.cli(&["dead-letters", "--limit", "2"]).ok(), &["3 dead letters", "The newest 2 are listed"]);

    let malformed = report(&app, &["dead-letters", "--reason", "malformed"])["letters"][0].clone();
    let place = malformed["letter"].as_str().unwrap();
    assert_eq!(report(&app, &["dead-letters", "--show", place])["payload"], "{\u{1b}[2J");
    let shown = app.cli(&["dead-letters", "--show", place]).ok();
    assert!(shown.contains("ce_type: dev.tidemark.wake.v1") && !shown.contains('\u{1b}'), "{shown}");
    assert_says(&refusal(&app, &["dead-letters", "--show", "0@99"]), &["has no dead letter at 0@99"]);

    let follower = Process::spawn("follower", app.command(&["dead-letters", "--follow", "--format", "json"]));
    follower.wait_for_log("following");
    app.send("wakes", [held_wake("dev", "d")]);
    let followed: Value = serde_json::from_str(&follower.wait_for_log("\"reason\"")).unwrap();
    assert_eq!([&followed["key"], &followed["reason"]], ["dev", "held"]);
}
