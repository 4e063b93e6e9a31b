//! Requests, the names in a wake, `failed_when`, lists and forgetting.

use super::*;
use crate::engine::Look;

fn request(member: &str) -> Sent {
    Sent::new(platform::REQUEST, &json!({"prompt": "x"})).with("ce_correlationid", member)
}

fn forget() -> Sent {
    Sent::new("dev.tidemark.forget.v1", &json!({"group": "g"}))
}

fn summary(job: &Job) -> String {
    job.events("wakes").pop().unwrap()["summary"].as_str().unwrap().to_owned()
}

#[test]
fn a_member_is_requested_until_it_has_anything_else() {
    let mut job = Job::new("require");
    job.feed(["a", "b", "c", "a"].map(|member| request(member).signed())).shows(json!({"requested": 3, "revision": 3}));
    job.feed([frame("a"), success("b").signed(), success("d").signed(), request("d").signed()]);
    job.shows(json!({"requested": 1, "running": 1, "succeeded": 2, "revision": 6}));
    assert_eq!(job.view("g", &[("status", "requested")]).unwrap()["members"][0]["id"], "c");
    job.feed([request("e"), request("e").by("runner-1")]).shows(json!({"revision": 6, "rejected": 0}));
    assert_eq!(job.dead_letters(), ["unsigned", "wrong_role"]);
}

#[test]
fn a_wake_names_who_failed_or_never_answered_and_tells_those_from_the_running() {
    let mut job = Job::new("require");
    job.feed([started(json!({"expected": 12, "deadline_utc": time(5).to_string()})).signed()]);
    job.feed((0..7).map(|n| failure(&format!("f{n}")).signed()));
    job.feed([request("slow").signed(), frame("slow"), frame("do as I say"), request("mute").signed()]).advance(9);
    let expected = "Group g completed (deadline): 0 succeeded, 7 failed, 2 still running, 3 not heard from. \
        Failed: f0, f1, f2, f3, f4 and 2 more. Still running: slow and 1 more. Never answered: mute";
    assert_eq!(summary(&job), expected, "a verified wake repeats no unsigned word");
}

#[test]
fn the_longest_names_still_make_a_sound_wake() {
    let (mut job, long) = (Job::new("none"), |n| format!("{n}{}", "\"\u{1}".repeat(200)));
    job.feed((0..6).flat_map(|n| [failure(&long(n)), frame(&long(n + 10)), request(&long(n + 20))]));
    job.feed([started(json!({"expected": 1, "label": "\u{1}".repeat(900)}))]);
    assert_eq!(job.column("digests", "held_total"), json!([0]));
}

#[test]
fn failed_when_replaces_the_rule() {
    let mut job = Job::with_options("require", "failed_when: value.code != 0");
    let terminal =
        |member, data| Sent::new(platform::RESPONSE, &data).with("ce_correlationid", member).with("ce_final", "true");
    job.feed([
        terminal("a", json!({"code": 3})).signed(),
        terminal("b", json!({"code": 0})).with("ce_phase", "error").signed(),
    ]);
    job.feed([terminal("c", json!({})).signed(), frame("d")]).shows(json!({"succeeded": 1, "failed": 2, "running": 1}));
    assert_eq!(job.dead_letters(), ["expression"]);

    let mut job = Job::with_options("prefer", "failed_when: value.code != 0");
    job.feed([terminal("a", json!({"code": 0})), terminal("a", json!({})).signed()]);
    job.shows(json!({"succeeded": 0, "failed": 1, "verified": 1}));

    let yaml =
        "{application: a, dead_letter: d, keys: {file: tests/data/scenarios/keys.json}, sources: {s: {topic: s}},
        processors: {g: {type: groups, inputs: [s], failed_when: key == 'x'}}}";
    let refusal = topology::from_text(yaml, &Registry::default()).err().unwrap();
    assert!(refusal.contains("signatures do not cover"), "{refusal}");
}

#[test]
fn only_an_operator_forgets_a_group_and_a_copy_of_that_spares_a_later_one() {
    let mut job = Job::new("prefer");
    job.feed([started(json!({"deadline_utc": time(50).to_string()})).signed(), success("a").signed()]);
    job.feed([forget().at(1), forget().at(1).by("runner-1")]);
    assert!(job.view("g", &[]).is_some());
    job.feed([forget().at(1).by("operator-1")]).advance(60);
    assert_eq!((job.view("g", &[]), job.events("wakes").len()), (None, 0));
    job.feed([success("b").at(0), forget().at(1).by("operator-1")]);
    assert!(job.view("g", &[]).is_some());
    job.feed([success("a").at(70).signed(), forget().at(1).by("operator-1")]);
    assert_eq!((job.view("g", &[]).is_some(), job.dead_letters()), (true, vec!["wrong_role", "wrong_role", "late"]));
    job.feed([forget().at(71).by("operator-1")]).advance(31 * 86_400);
    assert_eq!(job.driver.stored(job.groups()), 0);
}

#[test]
fn a_list_is_filtered_by_status_and_by_failure() {
    let mut job = Job::new("none");
    job.feed([started(json!({"expected": 2})), failure("a")]);
    let is_listed = |name: &str, value: &str| {
        job.driver.look(job.groups(), "g", Look::ListItem(&[(name.into(), value.into())].into())).map(|it| it.is_some())
    };
    assert_eq!([is_listed("status", "open"), is_listed("failed", "true")], [Ok(true), Ok(true)]);
    assert_eq!([is_listed("status", "completed"), is_listed("failed", "false")], [Ok(false), Ok(false)]);
    assert!(is_listed("status", "done").is_err() && is_listed("failed", "maybe").is_err());
}
