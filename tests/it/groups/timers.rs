//! Deadlines and retention on a real broker.

use jiff::{SignedDuration, Timestamp};

use super::*;

fn from_now(seconds: i64) -> Timestamp {
    Timestamp::now() + SignedDuration::from_secs(seconds)
}

fn due(group: &str, expected: usize, deadline: Timestamp) -> Event {
    Event::started(group, json!({"expected": expected, "deadline_utc": deadline.to_string()})).signed("bridge-1")
}

#[test]
fn a_deadline_fires_on_idle_input_and_not_before_its_time() {
    let app = App::new("require");
    let _instance = app.run(&[]);
    let deadline = from_now(3);
    app.send("responses", [due("g", 2, deadline), success("g", "m")]);
    reaches(&app, &json!({"reason": "deadline", "succeeded": 1}));
    let events = app.read("ledger");
    let completion = events.iter().find(|event| event.header("ce_type") == Some(COMPLETED)).unwrap();
    assert!(completion.timestamp >= deadline.as_millisecond());
    eprintln!("the deadline fired after {} ms", completion.timestamp - deadline.as_millisecond());
    app.wait_for("digests", "an actionable wake", |digest| digest["entries"][0]["class"] == "actionable");
}

#[test]
fn a_deadline_survives_a_hand_off_into_an_empty_redis() {
    let app = App::new("require");
    let first = app.run(&[]);
    let groups: Vec<_> = (0..8).map(|n| format!("g{n}")).collect();
    let deadline = from_now(10);
    app.send("responses", groups.iter().map(|group| due(group, 1, deadline)));
    groups.iter().for_each(|group| _ = reaches(&app, &json!({"group": group})));
    first.kill();
    app.redis.flush();
    let _second = app.run(&[]);
    groups.iter().for_each(|group| _ = reaches(&app, &json!({"group": group, "reason": "deadline", "revision": 2})));
    assert_eq!(ledger(&app).len(), groups.len());
}

#[test]
fn a_new_application_on_day_old_history_times_out_only_what_was_late() {
    const GROUPS: usize = 200;
    let app = App::new("require");
    let (ended, deadline) = (from_now(-86_400).to_string(), from_now(-86_340));
    let groups = || (0..GROUPS).map(|n| format!("g{n}"));
    // Every deadline is known, and long past, thousands of records before its group's terminals are read.
    app.send("responses", groups().map(|group| due(&group, 3, deadline)).chain([due("unfinished", 1, deadline)]));
    app.send("responses", (0..30_000).map(|n| Event::frame("", &format!("outside-{n}"))));
    let terminal = |group: &str, n| Event::terminal(group, &format!("{group}-{n}"), true).with("time", &*ended);
    app.send("responses", groups().flat_map(|group| [0, 1, 2].map(|n| terminal(&group, n).signed("runner-1"))));

    let _instance = app.run(&[]);
    reaches(&app, &json!({"group": "unfinished", "reason": "deadline"}));
    wait_for("every terminal", || app.read("ledger").len() >= 4 * GROUPS + 2);
    let ledger = ledger(&app);
    groups().for_each(|group| assert_shows(&ledger[&group], &json!({"reason": "all", "succeeded": 3})));
}

#[test]
fn retention_expires_an_open_group_and_then_frees_redis_and_the_changelog() {
    let mut app = App::new("require");
    app.edit(|topology| topology["processors"]["groups"]["retention"] = "3s".into());
    let events = [started("gone-done", 1), success("gone-done", "m"), Event::terminal("gone-done", "m", false)];
    app.send("responses", events.into_iter().chain([started("gone-open", 1), Event::frame("gone-stub", "m")]));
    let _instance = app.run(&[]);
    reaches(&app, &json!({"group": "gone-open", "reason": "expired"}));

    let changelog = format!("{}-groups-changelog", app.name);
    wait_for("a tombstone for all that the groups stored", || {
        let last: BTreeMap<_, _> = app.kafka.read(&changelog).into_iter().map(|one| (one.key, one.payload)).collect();
        let own: Vec<_> = last.iter().filter(|(key, _)| String::from_utf8_lossy(key).contains("gone-")).collect();
        own.len() >= 8 && own.iter().all(|(_, value)| value.is_none())
    });
    let keys =
        |pattern: &str| app.redis.command::<Vec<String>>(&["KEYS", &format!("{}:{{groups*}}:{pattern}", app.name)]);
    wait_for("Redis to hold only each shard's own record", || keys("*").len() == 4);
    assert_eq!(keys("*gone-*"), [""; 0]);
    let gone = app.cli(&["group", "gone-done"]);
    assert!(gone.code == 1 && gone.stderr.contains("retention"), "{}", gone.stderr);
}
