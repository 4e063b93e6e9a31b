//! Who stands, and when a group completes.

use super::*;

fn until(second: i64, mut data: Value) -> Sent {
    data["deadline_utc"] = time(second).to_string().into();
    started(data)
}

/// The trust of each entry that the group's wakes made.
fn wake_trust(job: &Job) -> Vec<Value> {
    let digest = job.events("digests").pop().unwrap();
    digest["entries"].as_array().unwrap().iter().map(|entry| entry["trust"].clone()).collect()
}

#[test]
fn a_ledger_event_has_exactly_the_published_fields() {
    let mut job = Job::new("require");
    job.feed([started(json!({"label": "nightly", "expected": 1})).signed(), success("m").by("runner-2")]);
    let expected = json!({"group": "g", "revision": 2, "status": "completed", "reason": "all", "label": "nightly",
        "expected": 1, "requested": 0, "running": 0, "succeeded": 1, "failed": 0, "verified": 1, "rejected": 0,
        "conflicts": 0, "member": {"id": "m", "status": "succeeded", "trust": "verified", "kid": "runner-2"}});
    assert_eq!(job.events("ledger")[1], expected);
    let wake = json!({"lane": "default", "kind": "group", "id": "g", "class": "digest", "locator": {"group": "g"},
        "summary": "Group nightly completed (all): 1 succeeded, 0 failed"});
    assert_eq!(job.events("wakes"), [wake]);
}

#[test]
fn a_verified_terminal_replaces_an_unverified_one_and_then_never_changes() {
    let mut job = Job::new("prefer");
    job.feed([failure("m"), success("m")]).shows(json!({"failed": 1, "succeeded": 0, "conflicts": 1}));
    job.feed([success("m").signed()]).shows(json!({"failed": 0, "succeeded": 1, "verified": 1, "conflicts": 2}));
    job.feed([failure("m").by("runner-2"), failure("m")]).shows(json!({"succeeded": 1, "conflicts": 4,
        "member": {"id": "m", "status": "succeeded", "trust": "verified", "kid": "runner-1"}}));
}

#[test]
fn an_input_that_changes_nothing_writes_nothing() {
    let once = [started(json!({"expected": 5})).signed(), frame("m"), success("m").signed()];
    let mut job = Job::new("prefer");
    job.feed(once.clone()).feed(once).feed([success("m"), started(json!({"expected": 1})).signed()]);
    job.feed([completed("all", 1).signed(), completed("deadline", 1).signed(), success("x").with("ce_groupid", "")]);
    assert_eq!(job.column("ledger", "running"), json!([0, 1, 0]));
    assert!(job.dead_letters().is_empty());
}

#[test]
fn rejected_terminals_and_group_events_are_counted_and_rejected_frames_are_not() {
    let mut job = Job::new("require");
    job.feed([frame("m").by("stranger")]);
    assert_eq!(job.view("g", &[]), None);
    job.feed([started(json!({})), completed("cancelled", 0), failure("m")]);
    job.shows(json!({"revision": 3, "status": "open", "rejected": 3, "failed": 0, "member": null}));
    job.feed([frame("m"), failure("m")]).shows(json!({"rejected": 4, "conflicts": 0,
        "member": {"id": "m", "status": "running", "trust": "unverified", "kid": null}}));
}

#[test]
fn quorum_comes_before_all_and_later_events_change_only_counts() {
    let mut job = Job::new("none");
    job.feed([success("a"), failure("b"), started(json!({"expected": 2, "min_success": 1}))]);
    job.feed([completed("cancelled", 0), success("c")])
        .shows(json!({"reason": "quorum", "succeeded": 2, "revision": 4}));
    let mut job = Job::new("none");
    job.feed([started(json!({"expected": 2.0, "min_success": 2})), success("a"), failure("b")]);
    job.shows(json!({"reason": "all"}));
}

#[test]
fn zero_and_null_leave_a_number_unset() {
    for data in [json!({"expected": 0, "min_success": 0, "deadline_utc": ""}), json!({"expected": null}), Value::Null] {
        Job::new("none").feed([started(data), success("m")]).shows(json!({"status": "open", "expected": null}));
    }
}

#[test]
fn a_late_terminal_completes_nothing_whether_it_comes_before_or_after_started() {
    let events = [until(60, json!({"expected": 2, "min_success": 2})), success("a").at(60), success("b").at(61)];
    for order in [[0, 1, 2], [2, 1, 0], [2, 0, 1]] {
        let mut job = Job::new("none");
        job.feed(order.map(|at| events[at].clone())).advance(59).shows(json!({"status": "open", "succeeded": 2}));
        job.advance(60).shows(json!({"reason": "deadline", "revision": 4, "member": null}));
    }
}

#[test]
fn a_verified_terminal_brings_its_own_time() {
    let mut job = Job::new("prefer");
    job.feed([until(60, json!({"expected": 2})).signed(), success("a").at(99), success("b").at(1)]);
    job.feed([success("b").at(99).signed(), success("a").at(1).signed()]).shows(json!({"status": "open"}));
    job.feed([success("c").at(2)]).shows(json!({"reason": "all"}));
}

#[test]
fn a_verified_started_replaces_the_terms_and_the_deadline_of_an_unverified_one() {
    let forged = || [until(10, json!({"expected": 9, "label": "forged"})), success("a").at(20).signed()];
    let mut job = Job::new("prefer");
    job.feed(forged())
        .feed([until(30, json!({"expected": 1})).signed()])
        .shows(json!({"reason": "all", "label": null}));
    let mut job = Job::new("prefer");
    job.feed(forged()).feed([started(json!({"expected": 2})).signed()]).advance(100).shows(json!({"status": "open"}));
}

#[test]
fn the_platforms_count_stands_in_for_expected_in_any_order() {
    let events = [started(json!({})).signed(), completed("all", 1).signed(), success("m").signed()];
    for order in [[0, 1, 2], [0, 2, 1], [1, 0, 2], [1, 2, 0], [2, 0, 1], [2, 1, 0]] {
        Job::new("require").feed(order.map(|at| events[at].clone())).shows(json!({"reason": "all", "expected": 1}));
    }
    let mut job = Job::new("prefer");
    job.feed([started(json!({"expected": 9}))]).feed([1, 2, 0].map(|at| events[at].clone()));
    job.shows(json!({"reason": "all", "expected": 1}));
}

#[test]
fn an_unverified_completed_has_no_say_beside_a_verified_started() {
    let mut job = Job::new("prefer");
    job.feed([completed("all", 1), started(json!({})).signed(), completed("all", 1), completed("cancelled", 0)]);
    job.feed([success("m").signed()]).shows(json!({"status": "open", "expected": null, "revision": 3}));
}

#[test]
fn a_wake_is_repeated_only_when_its_class_or_lane_changes() {
    let mut job = Job::with_options("prefer", "lane: ops");
    job.feed([started(json!({"expected": 1})), failure("a"), success("b").signed(), success("a").signed()]);
    job.feed([started(json!({"expected": 1})).with("ce_userkey", "tenant").signed(), failure("c"), failure("d")]);
    assert_eq!(job.column("wakes", "class"), json!(["actionable", "digest", "digest", "actionable"]));
    assert_eq!(job.column("wakes", "lane"), json!(["ops", "ops", "tenant", "tenant"]));
}

#[test]
fn a_wake_is_verified_only_if_all_that_it_rests_on_is() {
    let trust = |events: &[Sent]| wake_trust(Job::new("prefer").feed(events.to_vec())).pop().unwrap();
    let (start, terminal) = (started(json!({"expected": 1})), success("m"));
    let (signed_start, signed_terminal) = (start.clone().signed(), terminal.clone().signed());
    assert_eq!(trust(&[signed_start.clone(), frame("m"), signed_terminal.clone()]), "verified");
    assert_eq!(trust(&[signed_start.clone(), completed("cancelled", 0).signed()]), "verified");
    assert_eq!(trust(&[signed_start, terminal]), "unverified");
    assert_eq!(trust(&[start.clone(), signed_terminal.clone()]), "unverified");
    assert_eq!(trust(&[completed("cancelled", 0).signed()]), "unverified");
    let moved = start.with("ce_userkey", "tenant").signed();
    assert_eq!(trust(&[completed("cancelled", 0).signed(), moved.clone()]), "verified");
    assert_eq!(trust(&[completed("cancelled", 0), moved.clone()]), "unverified");
    assert_eq!(trust(&[completed("all", 1), signed_terminal, moved]), "unverified");
}

#[test]
fn nothing_unverified_uses_up_the_room_of_a_verified_terminal() {
    let mut job = Job::with_options("prefer", "max_members: 2");
    job.feed(["a", "b", "c"].map(frame)).feed(["d", "e", "f"].map(failure));
    job.feed(["x", "y", "z"].map(|member| failure(member).by("stranger")));
    job.feed(["m", "n", "o"].map(|member| success(member).signed()));
    job.shows(json!({"running": 2, "failed": 2, "verified": 2, "succeeded": 2}));
    assert_eq!(job.dead_letters().iter().filter(|reason| **reason == "limit").count(), 3);
}

#[test]
fn a_bad_event_is_a_dead_letter_and_makes_no_group() {
    let mut job = Job::new("none");
    let data = [json!({"expected": "2"}), json!({"expected": -1}), json!({"deadline_utc": "soon"}), json!([1])];
    job.feed(data.map(started)).feed([success(""), started(json!({})).with("ce_groupid", "")]);
    job.feed([success(&"m".repeat(513))]);
    assert_eq!(job.dead_letters(), [&["malformed"; 6][..], &["too_large"]].concat());
    assert!(job.events("ledger").is_empty());
}

#[test]
fn a_deadline_without_a_zone_is_utc() {
    let mut job = Job::new("none");
    job.feed([started(json!({"deadline_utc": "2030-01-01T09:00:00"}))]);
    assert_eq!(job.view("g", &[]).unwrap()["deadline"], "2030-01-01T09:00:00.000Z");
}

#[test]
fn the_view_pages_through_members_and_lists_the_latest_rejections() {
    let mut job = Job::new("require");
    job.feed([success("c").signed(), frame("a"), failure("b").by("runner-2")]);
    job.feed((0..105).map(|n| failure("c").with("ce_id", &n.to_string())));
    let page = |query: &[(&str, &str)]| {
        let view = job.view("g", query).unwrap();
        let ids: Vec<_> = view["members"].as_array().unwrap().iter().map(|row| row["id"].clone()).collect();
        json!([ids, view["next"]])
    };
    assert_eq!(page(&[("limit", "2")]), json!([["a", "b"], "b"]));
    assert_eq!(page(&[("limit", "1"), ("after", "b")]), json!([["c"], null]));
    assert_eq!(page(&[("status", "failed")]), json!([["b"], null]));
    let view = job.view("g", &[]).unwrap();
    assert_eq!((&view["members"][1]["kid"], &view["rejected"]), (&json!("runner-2"), &json!(105)));
    let oldest =
        json!({"reason": "unsigned", "claimed": "failed", "member": "c", "event_id": "5", "time": time(0).to_string()});
    assert_eq!((&view["rejections"][0], &view["rejections"][99]["event_id"]), (&oldest, &json!("104")));
}
