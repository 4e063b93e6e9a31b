//! The commands that act on a live lane.

use std::process::Command;

use super::*;
use crate::support::{Process, wait_for};

const OPERATOR: &str = "operator-1";

fn words(line: &str) -> Vec<&str> {
    line.split(' ').collect()
}

fn url() -> Value {
    json!({"url": "https://example.com/1"})
}

/// Runs a line in a shell that has the binary on its path, and the application in its environment.
fn shell(app: &App, line: &str) -> Output {
    let ours = app.command(&[]);
    let folder = std::path::Path::new(ours.get_program()).parent().unwrap();
    let mut shell = Command::new("/bin/sh");
    shell.args(["-c", line]).current_dir(&app.dir).env_clear().env("PATH", folder);
    shell.envs(ours.get_envs().filter_map(|(name, value)| Some((name, value?))));
    output(shell, "")
}

#[test]
fn a_corrected_gate_shows_the_entry_and_only_the_new_digests_line_passes_it() {
    let mut app = App::new("require");
    app.edit(|topology| topology["processors"]["lanes"]["gate"] = json!(["url"]));
    let narrow = app.run(&[]);
    app.send("wakes", (1..=69).map(|n| wake("ops", n, if n == 68 { json!({"path": "disk.md"}) } else { url() })));
    digest(&app, "ops", |digest| digest["observed_seq"] == 69);
    let clamped = app.cli(&words("ack --lane ops --upto 69"));
    assert!(clamped.code == 1 && clamped.stdout.contains("seq 68 stopped it (held)"), "{clamped:?}");
    assert!(clamped.stdout.contains("tidemark release --lane ops --seq 68"));
    narrow.terminate();

    app.edit(|topology| topology["processors"]["lanes"]["gate"] = json!(["url", "path"]));
    let _corrected = app.run(&[]);
    digest(&app, "ops", |digest| digest["consumed_seq"] == 67 && digest["held_total"] == 0);
    let page = app.cli(&words("digest --lane ops")).ok();
    assert!(page.contains("CLAIM@68"), "{page}");
    let raw = app.cli(&words("ack --lane ops --upto 69 --format json"));
    assert_eq!(
        json!([raw.code, raw.json()["consumed_seq"], raw.json()["blocked_by"]["reason"]]),
        json!([1, 67, "undisclosed"])
    );
    let acked = shell(&app, page.lines().last().unwrap()).ok();
    assert!(acked.contains("the watermark is at 69. This ack consumed 68 to 69."), "{acked}");
    assert!(app.cli(&["audit"]).ok().starts_with("Passed. Lanes: 1,"));
}

#[test]
fn timers_finish_a_long_change_of_gate_and_expire_hashes() {
    let mut app = App::new("require");
    let lanes =
        |gate| json!({"type": "lanes", "inputs": ["wakes", "acks"], "page": 1, "gate": [gate], "hash_retention": "1s"});
    app.edit(|topology| topology["processors"]["lanes"] = lanes("path"));
    let narrow = app.run(&[]);
    let data = |n: u64| json!({"lane": "ops", "kind": "pr", "id": n.to_string(), "summary": "", "hash": "h", "locator": url()});
    app.send("wakes", (1..=2100).map(|n| Event::new("dev.tidemark.wake.v1", "ops", data(n))));
    digest(&app, "ops", |digest| digest["held_total"] == 2100);
    narrow.terminate();

    app.edit(|topology| topology["processors"]["lanes"] = lanes("url"));
    let instance = app.run(&[]);
    let latest = digest(&app, "ops", |digest| digest["held_total"] == 0);
    assert_eq!(latest["more"], 2099);
    let watermark = shell(&app, &format!("{} --format json", latest["ack"]["command"].as_str().unwrap())).json();
    assert_eq!(watermark["consumed"][0]["hash"], "h");
    let expired = |lane: Value| lane["consumed_seq"] == 1 && lane["consumed"] == json!([]);
    wait_for("the hash to expire", || expired(instance.get("/v1/lanes/ops").json()));
}

#[test]
fn an_operator_releases_or_forces_a_held_entry_and_force_is_loud() {
    let app = App::new("require");
    let instance = app.run(&[]);
    let follower = Process::spawn("tidemark digest", app.command(&words("digest --lane ops --follow")));
    follower.wait_for_log("no digest yet");
    app.send("wakes", [wake("ops", 1, Value::Null), wake("ops", 2, Value::Null), wake("ops", 3, url())]);
    digest(&app, "ops", |digest| digest["observed_seq"] == 3);
    let held = instance.get("/v1/lanes/ops?limit=1").json();
    assert_eq!(json!([held["held_wakes"][0]["wake"]["summary"], held["held_next"]]), json!(["Review", 1]));

    let release = words(r#"release --lane ops --seq 2 --locator {"path":"disk.md"}"#);
    for (refused, cause) in [
        (app.cli(&release), "operator key"),
        (signed(&app, "stranger", &release), "unknown_key"),
        (signed(&app, OPERATOR, &words("release --lane ops --seq 2")), "fails the gate again"),
        (signed(&app, OPERATOR, &words("release --lane ops --seq 3")), "not held"),
    ] {
        assert!(refused.code == 1 && refused.stderr.contains(cause), "{refused:?}");
    }
    assert!(signed(&app, OPERATOR, &release).ok().contains("seq 2 is released"));

    let force = words("ack --lane ops --upto 1 --force --reason retired");
    assert_eq!(app.cli(&force).code, 1);
    let forced = signed(&app, OPERATOR, &force).ok();
    assert!(forced.contains("consumed no entry") && forced.contains("FORCED: skipped held seq 1"), "{forced}");
    assert_eq!(app.read("acks").last().unwrap().json()["digest"], 4);
    assert!(instance.wait_for_log("skipped by force").contains("WARN"));
    let counts = |line: &str| line.contains("forced") && !line.starts_with('#') && line.ends_with(" 1");
    wait_for("the force to be counted", || instance.get("/metrics").body.lines().any(counts));

    follower.wait_for_log("tidemark ack --lane ops --upto 3 --digest 5");
    assert_eq!(follower.log().matches("Lane ops, digest").count(), 5);
    assert!(app.cli(&["audit", "--live"]).ok().contains("key operator-1: retired"));
}

#[test]
fn a_digests_line_acks_its_own_lane_whatever_that_is_called() {
    let mut app = App::new("require");
    app.edit(|topology| topology["processors"]["second"] = json!({"type": "lanes", "inputs": ["groups.wakes"]}));
    let _instance = app.run(&[]);
    let lanes = ["--force", "it's $(>pwned) `>pwned`; é", "a\n>pwned\0"];
    app.send("wakes", lanes.map(|lane| wake(lane, 1, url())));
    for lane in lanes {
        let digest = app.wait_for("digests", "the lane's digest", |digest| digest["lane"] == lane);
        let watermark = shell(&app, &format!("{} --format json", digest["ack"]["command"].as_str().unwrap())).json();
        assert_eq!(json!([watermark["lane"], watermark["consumed_seq"]]), json!([lane, 1]));
    }
    assert!(!app.dir.path().join("pwned").exists());
}

#[test]
fn an_import_fills_an_empty_lane_once() {
    let app = App::new("require");
    let instance = app.run(&[]);
    let args = import_args();
    let args: Vec<_> = args.iter().map(String::as_str).chain(["--apply"]).collect();
    let unsigned = app.cli(&args);
    assert!(unsigned.code == 1 && unsigned.stderr.contains("operator key"), "{unsigned:?}");
    assert_eq!(app.cli(&words("digest --lane ops")).code, 1);

    assert_eq!(signed(&app, OPERATOR, &args).json()["applied"], true);
    let lane = instance.get("/v1/lanes/ops").json();
    assert_eq!(
        [&lane["entries"], &lane["held"], &lane["consumed"]].map(seqs),
        [vec![69], vec![68, 70, 71], vec![62, 67]]
    );
    let again = signed(&app, OPERATOR, &args);
    assert!(again.code == 1 && again.stderr.contains("not empty"), "{again:?}");
    assert_eq!(app.cli(&words("ack --lane ops --upto 71 --format json")).json()["consumed_seq"], 67);
    app.cli(&["audit", "--live"]).ok();
}

#[test]
fn an_import_larger_than_a_message_arrives_whole() {
    let app = App::new("require");
    let _instance = app.run(&[]);
    let row = |seq| json!({"observed_seq": seq, "kind": "pr", "id": seq, "summary": "s".repeat(900), "locator": url()});
    fs::write(app.dir.path().join("rows"), (11..=1510).map(|seq| format!("{}\n", row(seq))).collect::<String>())
        .unwrap();
    let import =
        "import --lane ops --consumed-seq 10 --consumed /dev/null --dead-letter /dev/null --pending rows --apply";
    signed(&app, OPERATOR, &words(import)).ok();
    let digest = app.cli(&words("digest --lane ops --format json")).json();
    assert_eq!(json!([digest["ack"]["upto"], digest["more"], digest["observed_seq"]]), json!([110, 1400, 1510]));
}

#[test]
fn an_ack_that_nobody_reads_says_so() {
    let app = App::new("require");
    let ack = words("ack --lane ops --upto 1 --timeout 2s");
    let never_run = app.cli(&ack);
    assert!(
        never_run.code == 1 && never_run.stderr.contains("`tidemark run`") && app.read("acks").is_empty(),
        "{never_run:?}"
    );
    app.kafka.create_topics(&[app.topic("watermarks")], 1);
    let unanswered = app.cli(&ack);
    assert!(unanswered.code == 1 && unanswered.stderr.contains("no answer within 2s"), "{unanswered:?}");
}
