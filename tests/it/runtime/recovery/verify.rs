//! `verify` finds what differs from the changelog and nothing else, and has it rebuilt.

use std::fs;

use serde_json::{Value, json};

use super::{assert_verifies, send_half, under_load, verified, wait_for_progress, wait_stored};
use crate::runtime::{MEMBERS, assert_exactly_once, running};
use crate::support::{App, Event, repository, wait_for};

/// An application whose groups all lie in one shard.
fn one_shard() -> App {
    let mut app = App::new("prefer");
    app.edit(|topology| topology["partitions"] = 1.into());
    app
}

fn key(app: &App, suffix: &str) -> String {
    format!("{}:{{groups:0}}:{suffix}", app.name)
}

fn statuses((code, shards): (i32, Vec<Value>)) -> Value {
    json!([code, shards.iter().map(|shard| &shard["status"]).collect::<Vec<_>>()])
}

#[test]
fn each_kind_of_difference_is_named_and_rebuilt_beside_a_live_owner() {
    let app = one_shard();
    let instance = app.run(&[]);
    send_half(&app, false);
    wait_stored(&instance, MEMBERS / 2);
    assert_verifies(&app);
    let epochs = running(&instance);

    let timer = app.redis.command::<Vec<String>>(&["ZRANGE", &key(&app, "timers"), "0", "0"]).remove(0);
    app.redis.command::<()>(&["ZINCRBY", &key(&app, "timers"), "1", &timer]);
    app.redis.command::<()>(&["HDEL", &key(&app, "k:g-1"), "mm-3"]);
    app.redis.command::<()>(&["HSET", &key(&app, "k:g-2"), "mm-4", "other"]);
    app.redis.command::<()>(&["HSET", &key(&app, "k:\u{1b}[2J"), "new\nline", "value"]);
    app.redis.command::<()>(&["SET", &key(&app, "k:not a hash"), "value"]);

    let (code, shards) = verified(&app, &[]);
    let counts = ["missing", "extra", "wrong"].map(|count| shards[0][count].as_u64().unwrap());
    assert_eq!((code, counts, &shards[1]["status"]), (1, [1, 3, 2], &json!("same")), "{shards:#?}");
    let missing = json!({"key": "g-1", "name": "mm-3", "timer": false, "is": "missing"});
    assert!(shards[0]["examples"].as_array().unwrap().contains(&missing), "{shards:#?}");
    let text = app.cli(&["verify"]);
    assert!(text.code == 1 && text.stdout.contains(r#"key "\u{1b}[2J", field "new\nline""#), "{text:#?}");
    assert!(text.stdout.contains(r#"key "\u{1b}[2J", in its type or an index"#), "{text:#?}");
    assert!(text.stdout.contains("Nothing was changed") && text.stderr.contains("groups:0 (1 of 2)"), "{text:#?}");
    assert_eq!(statuses(verified(&app, &["--processor", "lanes", "--partition", "0"])), json!([0, ["same"]]));
    assert_eq!(running(&instance), epochs);

    assert_eq!(statuses(verified(&app, &["--apply"])), json!([0, ["rebuilt", "same"]]));
    assert_eq!(app.redis.command::<u64>(&["EXISTS", &key(&app, "k:not a hash")]), 0);
    send_half(&app, true);
    assert_exactly_once(&app, 8);
    assert_verifies(&app);
}

#[test]
fn a_stopped_application_rebuilds_a_discarded_shard_when_it_runs() {
    let app = one_shard();
    let never = app.cli(&["verify"]);
    assert!(never.code == 1 && never.stderr.contains("has not run"), "{never:#?}");
    let instance = app.run(&[]);
    send_half(&app, false);
    wait_stored(&instance, MEMBERS / 2);
    assert!(instance.terminate().success());

    app.redis.command::<()>(&["DEL", &key(&app, "k:g-1")]);
    assert_eq!(statuses(verified(&app, &["--apply"])), json!([0, ["discarded", "same"]]));
    assert_eq!(statuses(verified(&app, &[])), json!([0, ["unbuilt", "same"]]));
    // No look-up believes it meanwhile.
    assert!(app.cli(&["group", "g-1"]).stderr.contains("is being restored"));
    wait_stored(&app.run(&[]), MEMBERS / 2);
    assert_verifies(&app);

    for bad in [["--processor", "nobody"], ["--partition", "1"]] {
        assert_eq!(app.cli(&[&["verify"][..], &bad].concat()).code, 2);
    }
    app.redis.command::<()>(&["HSET", &key(&app, "meta"), "lineage", "0/elsewhere"]);
    assert_eq!(statuses(verified(&app, &["--apply"])), json!([1, ["failed", "same"]]));
    app.redis.kill();
    assert!(app.cli(&["verify"]).stderr.contains("cannot reach Redis"));
}

#[test]
fn a_user_that_may_only_read_can_verify_and_look_up_on_a_full_redis() {
    let mut app = one_shard();
    let instance = app.run(&[]);
    send_half(&app, false);
    wait_stored(&instance, MEMBERS / 2);

    let manual = fs::read_to_string(repository().join("docs/security.md")).unwrap();
    let rules = manual.lines().find(|line| line.starts_with("ACL SETUSER") && line.contains("~agents:*")).unwrap();
    let rules = rules.replace("~agents:*", &format!("%R~{}:*", app.name));
    app.redis.command::<()>(&rules.split(' ').collect::<Vec<_>>());
    app.redis_url = format!("redis://tidemark:PASSWORD@127.0.0.1:{}", app.redis.port);
    app.redis.make_full();
    assert_verifies(&app);
    app.cli(&["group", "g-0"]).ok();
    assert_eq!(app.redis.command::<Vec<redis::Value>>(&["ACL", "LOG"]), []);
}

#[test]
fn load_and_restores_raise_no_alarm() {
    let app = one_shard();
    let instance = app.run(&[]);
    let sent = under_load(&app, || {
        wait_for_progress(&instance);
        for round in 0..12 {
            if round % 4 == 3 {
                app.redis.flush();
            }
            let (code, shards) = verified(&app, &["--apply"]);
            let is_sound = |shard: &Value| shard["status"] == "same" || shard["status"] == "unbuilt";
            assert!(code == 0 && shards.iter().all(is_sound), "{shards:#?}");
        }
    });
    assert_exactly_once(&app, sent);
    let last = format!("/v1/groups/g-{}", sent - 1);
    wait_for("Redis has it all", || {
        instance.get(&last).json()["status"] == "completed"
            && verified(&app, &[]).1[0]["fields"].as_u64() >= Some((sent * (MEMBERS + 2)) as u64)
    });
}

#[test]
fn a_shard_that_is_behind_a_compacted_changelog_raises_no_alarm() {
    let mut app = one_shard();
    app.edit(|topology| topology["topics"] = json!({"config": {"segment.ms": 200, "min.cleanable.dirty.ratio": 0}}));
    let instance = app.run(&[]);
    send_half(&app, false);
    wait_stored(&instance, MEMBERS / 2);
    let position = || app.redis.command::<i64>(&["HGET", &key(&app, "meta"), "position"]);
    let saved = instance.wait_until("the shard stands still across a snapshot", || {
        let before = position();
        app.redis.command::<()>(&["SAVE"]);
        (position() == before).then_some(before)
    });

    send_half(&app, true);
    let (changelog, mut more) = (format!("{}-groups-changelog", app.name), 0);
    wait_for("the heads that the snapshot has are compacted away", || {
        more += 1;
        app.send("responses", [Event::terminal("rolls-the-segment", &more.to_string(), true)]);
        !app.kafka.read(&changelog).iter().any(|record| record.offset < saved && record.key.ends_with(b"h"))
    });
    assert!(instance.terminate().success());
    app.redis.restart();

    let (code, shards) = verified(&app, &["--processor", "groups"]);
    assert_eq!((code, &shards[0]["position"]), (0, &json!(saved)), "{shards:#?}");
    // What has not changed since is still compared.
    app.redis.command::<()>(&["HDEL", &key(&app, "k:g-1"), "mm-3"]);
    assert_eq!(verified(&app, &["--processor", "groups"]).1[0]["missing"], 1);
}
