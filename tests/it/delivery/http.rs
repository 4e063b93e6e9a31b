//! An agent that has only `curl` and a token.

use super::*;
use crate::support::{Process, repository, tools, wait_for};

const DIGEST: &str = "/v1/lanes/ops/digest";
const ACKS: &str = "/v1/lanes/ops/acks";

#[test]
fn curl_waits_reads_and_acks_is_clamped_and_touches_no_other_lane() {
    let app = app();
    let (first, second) = (run(&app), run(&app));
    assert_eq!([DIGEST, &format!("{DIGEST}?wait=50ms")].map(|path| curl(&first, "of-ops", path, &[]).0), [404, 204]);
    let waiting = Process::spawn("curl", curl_command(&first, "of-ops", &format!("{DIGEST}?after=0&wait=100s"), &[]));
    app.send("wakes", [wake("ops", 1, true), wake("ops", 2, false), wake("ops", 3, true), wake("dev", 1, true)]);
    assert!(waiting.wait().success() && waiting.log().contains(r#""lane":"ops""#), "{}", waiting.log());

    let (status, digest) = curl(&second, "of-ops", &format!("{DIGEST}?after=2&wait=100s"), &[]);
    assert_eq!((status, &digest), (200, &app.wait_for("digests", "the third", |it| it["revision"] == 3)));
    for (accept, words) in [("text/plain", "\n  HELD@2 pr 2"), ("text/markdown, */*;q=0.1", "\n- HELD@2 pr 2")] {
        let (_, page) = curl(&first, "of-watcher", DIGEST, &["-H", &format!("Accept: {accept}")]);
        assert!(page.as_str().unwrap().contains(words), "{page}");
    }

    let skip = curl(&first, "of-ops", "/v1/lanes/ops", &[]).1["held_wakes"][0]["advice"]["skip"].to_string();
    assert!(skip.contains("once the watermark is at 1: "), "{skip}");

    let ack = r#"{"upto": 3, "digest": 3}"#;
    for (token, path, body, status) in [
        ("of-watcher", ACKS, ack, 403),
        ("general", ACKS, ack, 403),
        ("a-guess", ACKS, ack, 401),
        ("of-ops", "/v1/lanes/dev/acks", ack, 403),
        ("of-ops", ACKS, r#"{"upto": 1, "digest": 1, "lane": "dev"}"#, 400),
        ("of-ops", ACKS, r#"{"upto": 3, "digest": 3, "force": {"reason": "r"}}"#, 400),
        ("of-ops", ACKS, r#"{"upto": 3}"#, 400),
        ("of-ops", ACKS, "upto=3", 400),
        ("of-ops", ACKS, &" ".repeat(20_000), 413),
    ] {
        assert_eq!(curl(&first, token, path, &["-d", body]).0, status, "{token} {path} {body:.80}");
    }
    for path in ["/v1/lanes/dev/digest", "/v1/lanes/dev", "/v1/lanes?key=dev", "/v1/lanes", "/v1/held", "/metrics", "/"]
    {
        assert_eq!(curl(&first, "of-ops", path, &[]).0, 403, "{path}");
    }
    assert!(app.read("acks").is_empty());

    let (status, watermark) = curl(&second, "of-ops", &format!("{ACKS}?wait=100s"), &["-d", ack]);
    assert_eq!(
        json!([status, watermark["consumed_seq"], watermark["blocked_by"]]),
        json!([200, 1, {"seq": 2, "reason": "held"}])
    );
    assert_eq!(curl(&first, "of-ops", &format!("{ACKS}?wait=0"), &["-d", ack]).0, 202);
    assert!(cli(&app, "audit").ok().starts_with("Passed. Lanes: 2,"));
}

#[test]
fn a_stream_resumes_and_ends_when_its_token_is_withdrawn() {
    let app = app();
    let instance = run(&app);
    app.send("wakes", [wake("team/a", 1, true)]);
    curl(&instance, "of-ops", "/v1/lanes/team%2Fa/digest?wait=100s", &[]);
    let follow = |last: &str| {
        let headers = ["-H", "Accept: text/event-stream", "-H", &format!("Last-Event-ID: {last}")];
        Process::spawn("curl", curl_command(&instance, "of-ops", "/v1/lanes/team%2Fa/digest", &headers))
    };
    let (fresh, resumed) = (follow(""), follow("1"));
    fresh.wait_for_log("id: 1");
    resumed.wait_for_log("retry");
    app.send("wakes", [wake("team/a", 2, true)]);
    [&fresh, &resumed].iter().for_each(|stream| _ = stream.wait_for_log(r#""revision":2"#));
    assert!(!resumed.log().contains("id: 1"));

    fs::write(app.dir.path().join("tokens.yaml"), "ops: [").unwrap();
    instance.wait_for_log("the old ones stay");
    assert_eq!(curl(&instance, "of-ops", "/v1/lanes/team%2Fa", &[]).0, 200);
    fs::write(app.dir.path().join("tokens.yaml"), TOKENS.replace("of-ops", "new")).unwrap();
    wait_for("the new token", || curl(&instance, "new", "/v1/lanes/team%2Fa", &[]).0 == 200);
    app.send("wakes", [wake("team/a", 3, true)]);
    assert!(fresh.wait().success() && !fresh.log().contains("id: 3"));
    assert!(!instance.log().contains("of-ops"));
}

#[test]
fn a_waiting_request_asks_redis_nothing_and_outlasts_a_hand_off() {
    let app = app();
    let (first, second) = (run(&app), run(&app));
    // Nothing else reads a lane that is not there.
    let mut monitor = tool("redis-cli");
    monitor.args(["-p", &app.redis.port.to_string(), "monitor"]);
    let monitor = Process::spawn("redis-cli", monitor);
    monitor.wait_for_log("OK");
    let lanes = ["team%2Fa", "team%2Fb", "team%2Fc", "team%2Fd"];
    let wait = |lane| {
        Process::spawn("curl", curl_command(&first, "of-ops", &format!("/v1/lanes/{lane}/digest?wait=110s"), &[]))
    };
    let (waiting, reads) = (lanes.map(wait), || monitor.log().matches(":k:team/").count());
    wait_for("each to have looked", || lanes.iter().all(|lane| monitor.log().contains(&lane.replace("%2F", "/"))));
    let mut counts = Vec::new();
    for id in 1..=12 {
        app.send("wakes", [wake("ops", id, true)]);
        curl(&second, "of-ops", &format!("{DIGEST}?after={}&wait=100s", id - 1), &[]);
        counts.push(reads());
    }
    assert_eq!(counts[5], counts[11]);
    second.terminate();
    app.send("wakes", lanes.map(|lane| wake(&lane.replace("%2F", "/"), 1, true)));
    assert!(waiting.iter().all(|curl| curl.wait().success() && curl.log().ends_with("200")));
}

#[test]
fn the_python_agent_signs_its_results_and_acks() {
    let (mut app, program) = (app(), repository().join("examples/agent/agent.py"));
    assert!(fs::read_to_string(&program).unwrap().lines().count() < 40);
    app.edit(|topology| topology["sources"]["wakes"]["trust"] = "prefer".into());
    let instance = run(&app);
    let mut python = std::process::Command::new(tools().join("confluent/bin/python"));
    python.arg(program).env("LANE_URL", format!("http://{}/v1/lanes/ops", instance.address())).env("TOKEN", "of-ops");
    python.env("SEED", hex::encode(Sha256::digest("runner-1"))).env("KID", "runner-1").env("NO_PROXY", "127.0.0.1");
    python.env("BROKERS", &app.brokers).env("RESPONSES", app.topic("responses"));
    let agent = Process::spawn("agent.py", python);

    app.send("responses", [Event::started("g", json!({"expected": 2})).with("userkey", "ops").signed("bridge-1")]);
    let task = |id| json!({"lane": "ops", "kind": "task", "id": id, "summary": "größe", "locator": {"group": "g"}});
    let wake = |id| {
        let mut event = Event::new("dev.tidemark.wake.v1", "ops", task(id));
        event.data = event.data.replace("öß", r"\u00f6\u00df");
        event
    };
    app.send("wakes", [wake("forged"), wake("m-1").signed("bridge-1"), wake("m-2").signed("bridge-1")]);
    let lane = || curl(&instance, "of-ops", "/v1/lanes/ops", &[]).1;
    agent.wait_until("it has acked the tasks and its group's wake", || (lane()["consumed_seq"] == 4).then_some(()));
    let answer = cli(&app, "group g --member m-2 --format json").json();
    assert_eq!(json!([answer["kid"], answer["data"]]), json!(["runner-1", {"text": "GRÖSSE"}]));
    assert_eq!(cli(&app, "group g --format json").json()["succeeded"], 2);
}

#[test]
fn a_wait_outlasts_the_start_and_an_ack_that_would_be_rejected_is_not_sent() {
    let app = app();
    let instance = app.spawn(&["--key", "operator-1", "--kid", PROCESSOR, "--tokens", "tokens.yaml"]);
    let waiting = Process::spawn("curl", curl_command(&instance, "of-ops", &format!("{DIGEST}?wait=100s"), &[]));
    app.send("wakes", [wake("ops", 1, true)]);
    assert!(waiting.wait().success() && waiting.log().ends_with("200"), "{}", waiting.log());
    let (status, answer) = curl(&instance, "of-ops", ACKS, &["-d", r#"{"upto": 1, "digest": 1}"#]);
    assert!(status == 501 && answer["error"].as_str().unwrap().contains("--key"), "{answer}");
    assert!(app.read("acks").is_empty());
}
