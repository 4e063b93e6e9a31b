//! Lists, answers, forgetting, and digests that come later or again.

use super::*;
use crate::support::{repository, tidemark, wait_for};

const OPERATOR: &str = "--key operator-1 --kid operator-1";

#[test]
fn a_burst_of_wakes_writes_few_digests_and_replay_ends_with_the_owed_one() {
    let lines = Vec::from_iter(
        (1..=500).map(|id| wake("ops", id, true).with("time", "2026-12-01T09:00:00Z").line("wakes").to_string()),
    );
    let topology = repository().join("topologies/try.yaml").display().to_string();
    for now in [&[][..], &["--now", "2026-12-01T09:00:00Z"]] {
        let replayed =
            output(tidemark(&[&["replay", "-t", &topology, "--format", "json"], now].concat()), lines.join("\n")).ok();
        let observed =
            crate::offline::json_lines(&replayed).into_iter().map(|line| line["payload"]["observed_seq"].clone());
        assert_eq!(Vec::from_iter(observed), [1, 500]);
    }
}

#[test]
fn an_owed_digest_outlives_its_owner_and_waits_for_no_other_source() {
    let mut app = app();
    app.edit(|topology| topology["processors"]["lanes"]["debounce"] = "3s".into());
    // It holds every barrier up.
    let open = app.kafka.open_transaction(&app.topic("responses"));
    let first = run(&app);
    app.send("wakes", (1..=3).map(|id| wake("ops", id, true)));
    wait_for("the wakes", || curl(&first, "general", "/v1/lanes/ops", &[]).1["observed_seq"] == 3);
    first.terminate();
    let _second = run(&app);
    assert_eq!(app.wait_for("digests", "the owed digest", |digest| digest["observed_seq"] == 3)["revision"], 2);
    drop(open);
}

#[test]
fn a_changed_page_writes_new_digests_to_a_topic_that_keeps_each_lanes_latest() {
    let mut app = app();
    app.edit(|topology| topology["processors"]["lanes"]["page"] = 1.into());
    let first = run(&app);
    app.send("wakes", (0..600).flat_map(|lane| [1, 2].map(|id| wake(&format!("lane-{lane}"), id, true))));
    wait_for("every digest", || app.read("digests").len() == 1_200);
    first.terminate();
    app.edit(|topology| topology["processors"]["lanes"]["page"] = 2.into());
    let second = run(&app);
    wait_for("a new digest of each lane", || app.read("digests").len() == 1_800);
    let metrics = || curl(&second, "general", "/metrics", &[]).1.as_str().unwrap().to_owned();
    let has = |name: &str, value: &str| metrics().lines().any(|line| line.starts_with(name) && line.ends_with(value));
    wait_for("the metrics", || has("tidemark_pending_entries{", " 1200.0") && has("tidemark_pending_lanes{", " 600.0"));
    assert!(!metrics().contains("lane-1") && !has("tidemark_pending_oldest_age_seconds{", " 0.0"));
    let settings =
        ["cleanup.policy", "min.compaction.lag.ms"].map(|key| app.kafka.topic_setting(&app.topic("digests"), key));
    assert_eq!(settings, ["compact", "604800000"]);
}

#[test]
fn groups_and_lanes_are_listed_read_and_forgotten_whatever_the_callers_partitions() {
    let mut app = app();
    let instance = run(&app);
    let start = |group: &str, expected| Event::started(group, json!({"expected": expected})).signed("bridge-1");
    let done = (0..5)
        .flat_map(|n| [start(&format!("g{n}"), 1), Event::terminal(&format!("g{n}"), "m", n != 3).signed("runner-1")]);
    app.send("responses", done.chain([start("open", 2), Event::frame("open", "m")]));
    app.send("wakes", [wake("ops", 1, true), wake("ops", 2, false)]);
    let get = |path: &str| curl(&instance, "general", path, &[]).1;
    wait_for("all of it", || get("/v1/lanes/default")["observed_seq"] == 5 && get("/v1/groups/open")["running"] == 1);
    wait_for("the held entry", || get("/v1/lanes/ops")["held_total"] == 1);

    app.edit(|topology| topology["partitions"] = 7.into());
    for (path, line, names) in [
        ("groups?status=open", "groups --status open", &["open"][..]),
        ("groups?failed=true", "groups --failed", &["g3"]),
        ("groups?limit=2&after=g1", "groups --limit 2 --after g1", &["g2", "g3"]),
        ("lanes", "lanes", &["default", "ops"]),
        ("lanes?held=true", "lanes --held", &["ops"]),
    ] {
        let (page, of) = (get(&format!("/v1/{path}")), line.split(' ').next().unwrap());
        assert_eq!(Vec::from_iter(page[of].as_array().unwrap().iter().map(|it| &it[of.trim_end_matches('s')])), names);
        assert_eq!(cli(&app, &format!("{line} --format json")).json(), page);
        assert!(cli(&app, line).ok().contains(names[0]));
    }
    // As if the first release had claimed them.
    for shard in ["groups:0", "groups:1"] {
        app.redis.command::<()>(&["HDEL", &format!("{}:{{{shard}}}:meta", app.name), "partitions"]);
    }
    (0..5).for_each(|n| assert!(cli(&app, &format!("group g{n} --member m")).ok().contains("\"text\": \"done\"")));
    assert!(cli(&app, "group open --member m").stderr.contains("has not answered: it is running"));
    let keys = app.dir.path().join("keys.json");
    let listed = fs::read_to_string(&keys).unwrap();
    fs::write(&keys, listed.replace("runner-1", "revoked")).unwrap();
    assert!(cli(&app, "group g0 --member m").stderr.contains("is rejected now: unknown_key"));
    fs::write(&keys, listed).unwrap();

    for (line, why) in [
        ("forget --group open".to_owned(), "is open"),
        ("forget --group g0".to_owned(), "unsigned"),
        (format!("forget --lane ops {OPERATOR}"), "2 pending seqs"),
        ("forget --lane ops --force --reason r".to_owned(), "needs a verified operator key"),
    ] {
        let refused = cli(&app, &line);
        assert!(refused.code == 1 && refused.stderr.contains(why), "{line}: {refused:?}");
    }
    cli(&app, &format!("forget --group g0 {OPERATOR}")).ok();
    assert!(
        cli(&app, &format!("forget --lane ops --force --reason retired {OPERATOR}"))
            .ok()
            .contains("FORCED: skipped seq 1 to 2")
    );
    assert_eq!(
        (&get("/v1/groups")["groups"][0]["group"], get("/v1/lanes")["lanes"].as_array().unwrap().len()),
        (&json!("g1"), 1)
    );
    app.send("wakes", [wake("ops", 1, true)]);
    assert_eq!(app.wait_for("digests", "the next", |it| it["lane"] == "ops" && it["observed_seq"] == 3)["revision"], 4);
    assert!(cli(&app, "audit").ok().contains("forced: lane ops, seq 1: skipped by forget"));
}
