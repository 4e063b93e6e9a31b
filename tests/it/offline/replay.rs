//! `tidemark replay`.

use std::io::{BufRead, BufReader, Write};
use std::process::Stdio;
use std::sync::mpsc;
use std::{fs, thread};

use serde_json::{Value, json};

use super::{assert_says, json_lines, run_in, write};
use crate::support::{Event, Output, PATIENCE, data, scenario, scratch, tidemark, wait_for_some};

#[track_caller]
fn replay(args: &[&str], stdin: &str) -> Output {
    run_in(&data("scenarios"), &[&["replay", "-t", "require.yaml"], args].concat(), stdin)
}

#[track_caller]
fn records(args: &[&str], stdin: &str) -> Vec<Value> {
    json_lines(&replay(&[args, &["--format", "json"]].concat(), stdin).ok())
}

fn on<'a>(records: &'a [Value], topic: &str) -> Vec<&'a Value> {
    records.iter().filter(|record| record["topic"] == topic).collect()
}

#[track_caller]
fn assert_last(records: &[Value], topic: &str, wanted: Value) {
    let last = &on(records, topic).pop().expect(topic)["payload"];
    for (field, value) in wanted.as_object().unwrap() {
        assert_eq!(&last[field], value, "{field} of {last}");
    }
}

fn lines(events: impl IntoIterator<Item = Event>, topic: &str) -> String {
    events.into_iter().map(|event| format!("{}\n", event.line(topic))).collect()
}

#[test]
fn a_forged_terminal_is_a_dead_letter_and_the_verified_one_stands() {
    let out = records(&["forged-terminal.jsonl"], "");
    assert_last(&out, "ledger", json!({"reason": "all", "succeeded": 2, "failed": 0, "verified": 2, "rejected": 1}));
    let [letter] = on(&out, "dead-letters")[..] else { panic!("{out:?}") };
    assert_eq!(letter["headers"]["tidemark.reason"], "unsigned");
    assert_eq!(letter["payload"], scenario("forged-terminal")[2]["payload"]);
}

#[test]
fn a_raw_ack_stops_before_a_held_entry() {
    let out = records(&["held-entry.jsonl"], "");
    assert_last(&out, "watermarks", json!({"consumed_seq": 67, "blocked_by": {"seq": 68, "reason": "held"}}));
    assert_last(&out, "digests", json!({"ack": {"upto": 67, "command": null}}));
    let digest = &on(&out, "digests").pop().unwrap()["payload"];
    assert_eq!((&digest["entries"][0]["seq"], &digest["held"][0]["seq"]), (&json!(69), &json!(68)));
}

#[test]
fn an_ack_does_not_step_over_a_held_entry() {
    let out = records(&["step-over.jsonl"], "");
    assert_last(&out, "watermarks", json!({"requested": 66, "consumed_seq": 62}));
    let consumed = on(&out, "watermarks").into_iter().flat_map(|it| it["payload"]["consumed"].as_array().unwrap());
    assert_eq!(consumed.map(|entry| entry["seq"].as_u64().unwrap()).collect::<Vec<_>>(), Vec::from_iter(1..=62));
}

#[test]
fn every_signature_vector_gets_its_verdict() {
    let dir = scratch();
    let keys = json!({"file": data("vectors/keyset.json")});
    let topology = json!({"application": "a", "dead_letter": "dead", "keys": keys,
        "sources": {"in": {"topic": "responses"}}, "sinks": {"out": {"topic": "accepted", "inputs": ["in"]}}});
    write(dir.path(), "t.json", &topology.to_string());
    let text = fs::read_to_string(data("vectors/signatures.jsonl")).unwrap();
    let out = json_lines(&run_in(dir.path(), &["replay", "-t", "t.json", "--format", "json"], &text).ok());
    let vectors = json_lines(&text);
    assert_eq!((vectors.len(), out.len()), (18, 18));
    for (vector, record) in vectors.iter().zip(&out) {
        let reason = match vector["name"].as_str().unwrap() {
            _ if vector["verifies"] == true => None,
            // A frame needs no signature.
            "unsigned-stdout-frame" => None,
            "unknown-kid" => Some("unknown_key"),
            _ => Some("bad_signature"),
        };
        assert_eq!(record["headers"]["tidemark.reason"].as_str(), reason, "{}", vector["name"]);
        assert_eq!(record["topic"], if reason.is_none() { "accepted" } else { "dead" });
    }
    let summary = run_in(dir.path(), &["replay", "-t", "t.json"], &text).ok();
    assert_says(&summary, &["10 verified, 1 unverified"]);
}

#[test]
fn the_same_input_gives_the_same_bytes_from_files_or_a_pipe() {
    let names = ["endings.jsonl", "forced.jsonl", "forged-terminal.jsonl"];
    let joined = names.map(|name| fs::read_to_string(data("scenarios").join(name)).unwrap()).concat();
    let first = replay(&[&names[..], &["--format", "json"]].concat(), "").ok();
    assert!(first.lines().count() > 100);
    assert_eq!(first, replay(&["--format", "json"], &joined).ok());
    assert_eq!(
        first,
        replay(&["--format", "json", "-"], &format!("\u{feff}{}", joined.replace('\n', "\r\n\r\n"))).ok()
    );
    assert_eq!(replay(&names, "").ok(), replay(&names, "").ok());
}

#[test]
fn a_bad_line_is_named_and_the_rest_still_run() {
    let sound = scenario("forged-terminal").iter().map(|line| format!("{line}\n")).collect::<String>();
    let input = format!("not json\n{{\"topic\":\"respones\",\"payload\":null}}\n{sound}");
    let done = replay(&["--format", "json"], &input);
    assert_eq!(done.code, 1);
    assert_says(&done.stderr, &["stdin:1: not a record", "stdin:2: the topology does not read", "mean responses?"]);
    assert_last(&json_lines(&done.stdout), "ledger", json!({"status": "completed"}));
}

#[test]
fn a_bad_event_is_a_dead_letter_and_no_failure() {
    let out =
        records(&[], r#"{"topic": "wakes", "headers": {"ce_source": "tidemark://agents/lanes"}, "payload": "{oops"}"#);
    assert_eq!((&out[0]["headers"]["tidemark.reason"], &out[0]["payload"]), (&json!("malformed"), &json!("{oops")));
}

#[test]
fn bad_usage_exits_2_before_anything_runs() {
    for (args, cause) in [
        (["forged-terminal.jsonl", "absent.jsonl"], "absent.jsonl"),
        (["--now", "tomorrow"], "RFC 3339"),
        (["--topic", "ledger"], "does not read"),
    ] {
        let done = replay(&args, "");
        assert_eq!((done.code, &*done.stdout), (2, ""));
        assert_says(&done.stderr, &[cause]);
    }
}

#[test]
fn timers_fire_after_the_last_line_at_the_clock_given() {
    let started = Event::started("g", json!({"expected": 2, "deadline_utc": "2026-12-01T10:00:00Z"}));
    let input = lines([started.with("time", "2026-12-01T09:00:00Z").signed("bridge-1")], "responses");
    assert_last(&records(&[], &input), "ledger", json!({"status": "open"}));
    assert_last(&records(&["--now", "2026-12-01T10:00:01Z"], &input), "ledger", json!({"reason": "deadline"}));
    let forged = lines([Event::terminal("g", "m", false).with("time", "2026-12-02T00:00:00Z")], "responses");
    assert_last(&records(&[], &(input + &forged)), "ledger", json!({"status": "open", "rejected": 1}));
}

#[test]
fn a_bare_event_is_read_from_the_topic_given() {
    let wake = json!({"specversion": "1.0", "id": "1", "source": "s", "type": "dev.tidemark.wake.v1",
        "data": {"lane": "ops", "kind": "k", "id": "i", "summary": "s", "class": "digest"}});
    assert_last(&records(&["--topic", "wakes"], &wake.to_string()), "digests", json!({"observed_seq": 1}));
}

#[test]
fn a_slow_pipe_is_answered_line_by_line_and_a_closed_one_ends_it_quietly() {
    let mut command = tidemark(&["replay", "-t", "require.yaml", "--format", "json"]);
    command.current_dir(data("scenarios")).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut child = command.spawn().unwrap();
    let (mut stdin, stdout) = (child.stdin.take().unwrap(), child.stdout.take().unwrap());
    let (sender, answers) = mpsc::channel();
    let reader = thread::spawn(move || BufReader::new(stdout).lines().take(2).try_for_each(|line| sender.send(line)));
    let input = scenario("forged-terminal");
    for (line, revision) in input.iter().zip(1..=2) {
        writeln!(stdin, "{line}").unwrap();
        assert_eq!(json_lines(&answers.recv_timeout(PATIENCE).unwrap().unwrap())[0]["payload"]["revision"], revision);
    }
    reader.join().unwrap().unwrap();
    wait_for_some("replay to end with its input still open", || {
        let _ = writeln!(stdin, "{}", input[2]);
        child.try_wait().unwrap()
    });
    let done = child.wait_with_output().unwrap();
    assert_eq!((done.status.code(), &*done.stderr), (Some(0), &b""[..]));
}

#[test]
fn the_text_form_tells_what_was_rejected_or_clamped_and_why() {
    let text = replay(&["forged-terminal.jsonl", "held-entry.jsonl"], "").ok();
    let phrases = [
        "g completed (all) 2 of 2 0 2 1 nightly",
        "HELD@68",
        "lane ops: an ack up to 69 stopped at 67: 68 is held",
        "forged-terminal.jsonl:3 m-1 unsigned",
        "held-entry.jsonl:69 ops held",
        "Replayed 76 records",
    ];
    assert_says(&text, &phrases);
}

#[test]
fn the_text_form_of_a_long_input_is_short_and_starts_with_what_went_wrong() {
    let events = (0..1_500).flat_map(|n| {
        let group = format!("g-{n:04}");
        let started = Event::started(&group, json!({"expected": 1})).with("userkey", &group);
        [started, Event::terminal(&group, "m", n != 1_400)]
    });
    let args = ["replay", "-t", "prefer.yaml", "--show", "3"];
    let text = run_in(&data("scenarios"), &args, &lines(events, "responses")).ok();
    assert!(text.lines().count() < 50, "{text}");
    assert!(text.lines().nth(2).unwrap().contains("g-1400"), "{text}");
    assert_says(&text, &["1,500 completed", "and 1,497 more", "Replayed 3,000 records"]);
}

#[test]
fn nothing_in_the_input_acts_on_the_terminal_or_forges_a_line() {
    let sly = "x\u{1b}[2J\nForged";
    let started = Event::started(sly, json!({"label": sly, "expected": 1})).with("userkey", sly);
    let responses = [started, Event::terminal(sly, sly, true), Event::terminal(sly, sly, false)];
    let wakes = [Event::new(sly, sly, json!({})), Event::new("dev.tidemark.wake.v1", sly, json!({"lane": sly}))];
    let input =
        lines(responses, "responses") + &lines(wakes, "wakes") + &json!({"topic": sly, "payload": ""}).to_string();
    let done = run_in(&data("scenarios"), &["replay", "-t", "prefer.yaml"], &input);
    let all = done.stdout + &done.stderr;
    assert!(all.contains("Forged") && !all.contains('\u{1b}') && !all.contains("\nForged"), "{all}");
}

#[test]
fn a_ledger_event_that_only_passes_through_is_not_shown_as_an_outcome() {
    let dir = scratch();
    let topology =
        "{application: a, dead_letter: d, sources: {i: {topic: ledger}}, sinks: {o: {topic: o, inputs: [i]}}}";
    write(dir.path(), "t.yaml", topology);
    let ledger = on(&records(&["forged-terminal.jsonl"], ""), "ledger").pop().unwrap().to_string();
    let text = run_in(dir.path(), &["replay", "-t", "t.yaml"], &ledger).ok();
    assert!(text.starts_with("Topic o: 1 record"), "{text}");
}
