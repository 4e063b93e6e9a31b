//! Which terminals failed, and which endings are founded.

use super::*;

fn with_data(terminal: Sent, data: &str) -> Sent {
    Sent(Record { value: Some(data.as_bytes().to_vec().into()), ..terminal.0 })
}

fn until(second: i64, expected: u64) -> Sent {
    started(json!({"expected": expected, "deadline_utc": time(second).to_string()}))
}

/// The class and trust of each entry that the group's wakes made in a lane.
fn entries(job: &Job, lane: &str) -> Value {
    let digest = job.events("digests").into_iter().rfind(|digest| digest["lane"] == lane).unwrap();
    digest["entries"].as_array().unwrap().iter().map(|entry| json!([entry["class"], entry["trust"]])).collect()
}

fn founded(job: &Job) -> Value {
    job.view("g", &[]).unwrap()["founded"].clone()
}

#[test]
fn a_terminal_failed_if_its_phase_is_error_in_any_case_or_its_stats_say_so() {
    let failed = |terminal: Sent| Job::new("none").feed([terminal]).events("ledger")[0]["failed"] == 1;
    assert!(["error", "Error", "ERROR"].into_iter().all(|phase| failed(success("m").with("ce_phase", phase))));
    assert!(["errors", "result", ""].into_iter().all(|phase| !failed(success("m").with("ce_phase", phase))));
    assert!(failed(with_data(failure("m"), r#"{"stats":{"is_error":false}}"#)));
    for data in [
        r#"{"stats":{"is_error":true}}"#,
        "\u{feff} {\"n\": NaN, \"st\\u0061ts\" : {\"is_error\": false, \"is_error\": true}}",
        r#"{"stats":7,"stats":{"is_error":true},"text":"\ud800"}"#,
    ] {
        assert!(failed(with_data(success("m"), data)), "{data}");
    }
    for data in [
        r#"{"stats":{"is_error":"true"}}"#,
        r#"{"stats":{"is_error":true},"stats":null}"#,
        r#"{"is_error":true,"tool":{"stats":{"is_error":true}},"stats":[{"is_error":true}]}"#,
        r#"{"text":"{\"stats\":{\"is_error\":true}}"}"#,
        "true, but not JSON",
        "",
    ] {
        assert!(!failed(with_data(success("m"), data)), "{data}");
    }
}

#[test]
fn a_result_too_deep_to_judge_is_a_dead_letter() {
    let data = format!(r#"{{"a":{}{},"stats":{{"is_error":true}}}}"#, "[".repeat(1_001), "]".repeat(1_001));
    assert_eq!(Job::new("none").feed([with_data(success("m"), &data)]).dead_letters(), ["too_large"]);
}

#[test]
fn an_ending_that_a_forged_started_brought_about_is_unfounded_until_the_terminals_earn_it() {
    let mut job = Job::new("prefer");
    job.feed([started(json!({"expected": 1}))]);
    assert_eq!(founded(&job), Value::Null);
    job.feed([success("a").signed(), started(json!({"expected": 2})).signed()]).shows(json!({"reason": "all"}));
    assert_eq!(founded(&job), false);
    job.feed([success("b").signed()]);
    let wakes = json!([["digest", "unverified"], ["actionable", "unverified"], ["digest", "verified"]]);
    assert_eq!((entries(&job, "default"), founded(&job)), (wakes, json!(true)));
}

#[test]
fn each_reason_must_hold_by_the_genuine_started() {
    let quorum = |min: u64| started(json!({"min_success": min}));
    let (unfounded, holds) = (json!([["actionable", "unverified"]]), |class| json!([[class, "verified"]]));
    for (forged, genuine, wake) in [
        (quorum(1), quorum(2), &unfounded),
        (quorum(1), started(json!({"expected": 1})), &unfounded),
        (quorum(1), quorum(1), &holds("digest")),
        (started(json!({"expected": 1})), started(json!({})), &unfounded),
        (started(json!({"expected": 1})), until(4, 1), &unfounded),
        (until(10, 2), started(json!({"expected": 2})), &unfounded),
        (until(10, 2), until(20, 2), &unfounded),
        (until(10, 2), until(10, 1), &unfounded),
        (until(10, 2), until(10, 2), &holds("actionable")),
        (started(json!({})), started(json!({})), &unfounded),
    ] {
        let mut job = Job::with_options("prefer", "retention: 1h");
        // Only the last group is still open when the first clock is read, and expires.
        let is_open = job.feed([forged, success("a").at(5).signed()]).advance(99).events("wakes").is_empty();
        job.advance(if is_open { 3_605 } else { 99 }).shows(json!({"status": "completed"}));
        job.feed([genuine.with("ce_userkey", "team").signed()]);
        assert_eq!(entries(&job, "team"), *wake, "{}", job.view("g", &[]).unwrap());
    }
}

#[test]
fn an_ending_is_unfounded_once_a_forged_terminal_or_count_gives_way() {
    let mut job = Job::new("prefer");
    job.feed([until(10, 1).signed(), success("a"), success("a").at(11).signed()]);
    assert_eq!(entries(&job, "default"), json!([["digest", "unverified"], ["actionable", "unverified"]]));

    let mut job = Job::new("prefer");
    job.feed([completed("all", 1), success("a").signed(), completed("all", 2).signed(), started(json!({})).signed()]);
    assert_eq!(entries(&job, "default"), json!([["digest", "unverified"], ["actionable", "unverified"]]));
}

#[test]
fn a_copy_with_another_timestamp_does_not_retime_a_terminal_that_has_no_time() {
    let terminal = success("a").with("ce_time", "").signed();
    let stamped = |second| Sent(Record { timestamp: Some(time(second).millis()), ..terminal.0.clone() });
    for (first, copy, reason) in [(61, 59, "deadline"), (59, 61, "all")] {
        for place in 0..3 {
            let mut events = vec![stamped(first), stamped(copy)];
            events.insert(place, until(60, 1).signed());
            Job::new("require").feed(events).advance(99).shows(json!({"reason": reason, "succeeded": 1}));
        }
    }
}

#[test]
fn a_signed_time_never_gives_way_and_nothing_follows_a_deadline_that_has_fired() {
    let mut job = Job::new("require");
    job.feed([until(60, 1).signed(), success("a").at(61).signed(), success("a").at(59).signed()]).advance(99);
    let untimed = Record { timestamp: Some(time(59).millis()), ..success("a").with("ce_time", "").signed().0 };
    job.feed([Sent(untimed)]).shows(json!({"reason": "deadline", "revision": 3}));
}

#[test]
fn a_terminals_fact_keeps_its_bytes() {
    let fact = super::super::fact::Fact::Terminal { member: "m".into(), failed: true };
    assert_eq!(postcard::to_stdvec(&fact).unwrap(), b"\x01\x01m\x01");
}
