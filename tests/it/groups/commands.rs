//! `keygen`, `send`, `redrive` and `group`.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use super::*;
use crate::support::{Kafka, data, output, scratch, tidemark, tool};

#[test]
fn keygen_keeps_the_seed_private_and_overwrites_nothing() {
    let dir = scratch();
    let keygen = |args: &[&str]| {
        let mut command = tidemark(&[&["keygen", "--add-to", "keys.json"], args].concat());
        command.current_dir(&dir);
        output(command, "")
    };
    let read = |file: &str| fs::read_to_string(dir.path().join(file)).unwrap();
    let printed = keygen(&["--kid", "a"]).ok();
    let seed = read("a.key");
    assert_eq!((printed.contains(seed.trim()), &printed), (false, &read("keys.json")));
    assert_eq!(dir.path().join("a.key").metadata().unwrap().permissions().mode() & 0o777, 0o600);

    assert_eq!(keygen(&["--kid", "b", "--key", "a.key"]).code, 2);
    assert_eq!(keygen(&["--kid", "a", "--key", "other.key"]).code, 2);
    assert_eq!((read("a.key"), read("keys.json"), fs::read_dir(&dir).unwrap().count()), (seed, printed, 2));

    let second = keygen(&["--kid", "../b", "--format", "json"]).json();
    assert_eq!(second["key"], ".._b.key");
    let keys: Value = serde_json::from_str(&read("keys.json")).unwrap();
    assert!(keys["../b"] == second["public_key"] && keys["a"].is_string() && keys["a"] != keys["../b"]);
}

#[test]
fn a_result_rejected_for_a_late_key_counts_after_a_reload_and_a_redrive() {
    let mut app = App::new("require");
    app.edit(|topology| topology["keys"]["roles"]["runner"] = json!(["runner-1", "late"]));
    let keys = app.dir.path().join("keys.json");
    fs::copy(&keys, app.dir.path().join("next.json")).unwrap();
    app.cli(&["keygen", "--kid", "late", "--add-to", "next.json"]).ok();
    let instance = app.run(&[]);

    let line = Event::terminal("g", "m-1", true).line(&app.topic("responses"));
    output(app.command(&["send", "--key", "late.key", "--kid", "late"]), format!("{line}\n{line}\n")).ok();
    app.send("responses", [started("g", 2), Event::terminal("g", "m-1", false).signed("forger")]);
    reaches(&app, &json!({"rejected": 3, "expected": 2}));

    fs::write(&keys, "{\"half\": ").unwrap();
    instance.wait_for_log("not JSON");
    app.send("responses", [success("g", "m-2")]);
    reaches(&app, &json!({"verified": 1}));

    let reloads = || instance.log().matches("key file").count();
    let before = reloads();
    fs::rename(app.dir.path().join("next.json"), &keys).unwrap();
    wait_for("the new keys", || reloads() > before);
    let dry = app.cli(&["redrive", "--format", "json"]).json();
    assert_shows(&dry, &json!({"applied": false, "read": 3, "redriven": 1, "skipped": 2}));
    assert_eq!(app.cli(&["redrive", "--group", "other", "--apply", "--format", "json"]).json()["redriven"], 0);
    assert_eq!(app.read("responses").len(), 5);

    let applied = app.cli(&["redrive", "--apply"]).ok();
    assert!(applied.contains("Sent 1 back") && applied.contains("still unknown_key"), "{applied}");
    let done = reaches(&app, &json!({"reason": "all"}));
    assert_shows(&done, &json!({"verified": 2, "failed": 0, "rejected": 3}));
    assert!(app.read("responses").iter().all(|record| record.header("tidemark.reason").is_none()));
    assert_eq!(reasons(&app.read("dead-letters")), ["unknown_key"; 3]);

    wait_for_view(&app, "g", &json!({"reason": "all"}));
    let text = app.cli(&["group", "g"]).ok();
    for words in ["completed, all", "2 succeeded, 0 failed", "verified, key late", "unknown_key"] {
        assert!(text.contains(words), "{words} is not in {text}");
    }
}

#[test]
fn redrive_writes_only_whole_records_and_only_to_sources() {
    let app = App::new("prefer");
    let letter = |topic: String, cut: bool| {
        let mut line = Event::terminal("g", "m", true).line(&app.topic("dead-letters"));
        let added =
            [("reason", "unknown_key"), ("topic", &topic), ("partition", "0"), ("offset", "0"), ("cut", "true")];
        for (name, value) in &added[..4 + usize::from(cut)] {
            line["headers"][format!("tidemark.{name}")] = (*value).into();
        }
        format!("{line}\n")
    };
    let letters = letter(format!("{}-groups-input", app.name), false) + &letter(app.topic("responses"), true);
    output(app.command(&["send"]), letters).ok();
    let report = app.cli(&["redrive", "--unchecked", "--apply", "--format", "json"]).json();
    assert_shows(&report, &json!({"redriven": 0, "skipped": 2}));
    assert!(app.read("responses").is_empty());
}

#[test]
fn send_creates_a_topic_goes_on_after_a_bad_line_and_keeps_every_byte() {
    let app = App::from_yaml(Kafka::shared(), &fs::read_to_string(data("scenarios/require.yaml")).unwrap());
    let (first, copy) = (app.topic("responses"), app.topic("copy"));
    let wake = json!({"specversion": "1.0", "id": "w", "source": "s", "type": "dev.tidemark.wake.v1"});
    let binary = json!({"topic": first, "partition": 2, "ts": 1_790_000_000_000u64, "key": "k",
        "headers": ["a", "1", "a", null], "payload": null, "payload_base64": "AP8KgCI="});
    let lines = format!("oops\n{binary}\n{}\n{wake}\n", json!({"topic": first, "partition": 4, "payload": ""}));
    let sent = output(app.command(&["send", "--format", "json"]), lines);
    assert!(sent.stderr.contains("stdin:1: ") && sent.stderr.contains("stdin:3: topic"), "{}", sent.stderr);
    let report: Value = serde_json::from_str(&sent.stdout).unwrap();
    assert_shows(&report, &json!({"sent": 2, "bad_lines": 2, "created": [first, app.topic("wakes")]}));
    assert_eq!(sent.code, 1);

    // What kcat prints, with its raw bytes, is sent again to another topic and must print the same.
    let dump = |topic: &str| {
        let printed =
            tool("kcat").args(["-C", "-J", "-e", "-q", "-b", &app.brokers, "-t", topic]).output().unwrap().stdout;
        printed.strip_prefix(format!("{{\"topic\":\"{topic}\",").as_bytes()).unwrap().to_vec()
    };
    let printed = dump(&first);
    assert!(printed.contains(&0xff));
    output(app.command(&["send", "--topic", &copy]), [b"{", &printed[..]].concat()).ok();
    assert_eq!(dump(&copy), printed);
    assert_eq!(app.read("copy")[0].payload.as_deref(), Some(&b"\0\xff\n\x80\""[..]));
}
