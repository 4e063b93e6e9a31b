//! The lane scenarios, in `replay` and on a broker.

use super::*;
use crate::support::{Spread, scenario};

/// The payloads of a run's outputs, and the reasons of its dead letters.
#[derive(Debug, PartialEq)]
struct Outcome {
    digests: Vec<Value>,
    watermarks: Vec<Value>,
    alarms: Vec<Value>,
    dead: Vec<String>,
}

fn replayed(name: &str) -> Outcome {
    let lines: Vec<Value> = replay(name).lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    let on =
        |topic: &str| lines.iter().filter(|line| line["topic"] == topic).map(|line| line["payload"].clone()).collect();
    let dead = lines.iter().filter_map(|line| line["headers"]["tidemark.reason"].as_str()).map(str::to_owned).collect();
    Outcome { digests: on("digests"), watermarks: on("watermarks"), alarms: on("alarms"), dead }
}

/// Produces a scenario with kcat. Topics have no order between them, so before each change of topic it waits until
/// the lane has read everything so far, as a consumer would.
fn produced(name: &str) -> Outcome {
    let app = App::new("require");
    let _instance = app.run(&[]);
    let lines = scenario(name);
    for run in lines.chunk_by(|a, b| a["topic"] == b["topic"]) {
        app.produce(run, Spread::ByKey);
        let last = &run[run.len() - 1];
        if last["topic"] == "acks" {
            app.wait_for("watermarks", "the ack's answer", |watermark| watermark["ack"] == last["headers"]["ce_id"]);
        } else {
            let id = &serde_json::from_str::<Value>(last["payload"].as_str().unwrap()).unwrap()["id"];
            let lists = |digest: &Value| digest["entries"].as_array().unwrap().iter().any(|entry| entry["id"] == *id);
            app.wait_for("digests", "the wake's digest", lists);
        }
    }
    let audit = app.cli(&["audit", "--live", "--format", "json"]);
    let on = |topic| app.read(topic).iter().map(|message| message.json()).collect::<Vec<_>>();
    let dead = app.read("dead-letters").iter().map(|letter| letter.header("tidemark.reason").unwrap().into()).collect();
    let outcome = Outcome { digests: on("digests"), watermarks: on("watermarks"), alarms: on("alarms"), dead };
    assert_eq!((audit.code, &audit.json()["watermarks"]), (0, &json!(outcome.watermarks.len())), "{audit:?}");
    outcome
}

/// A scenario's outcome, which is the same on a broker as in `replay`.
fn outcome(name: &str) -> Outcome {
    let outcome = replayed(name);
    assert_eq!(produced(name), outcome);
    outcome
}

#[test]
fn a_held_entry_stops_a_raw_ack() {
    let Outcome { digests, watermarks, dead, .. } = outcome("held-entry");
    let (digest, watermark) = (digests.last().unwrap(), watermarks.last().unwrap());
    assert_eq!(
        (&watermark["consumed_seq"], &watermark["blocked_by"]),
        (&json!(67), &json!({"seq": 68, "reason": "held"}))
    );
    assert_eq!((seqs(&digest["entries"]), seqs(&digest["held"])), (vec![69], vec![68]));
    assert_eq!((&digest["ack"], dead), (&json!({"upto": 67, "command": null}), vec!["held".to_owned()]));
}

#[test]
fn a_released_entry_passes_only_an_ack_that_cites_its_digest() {
    let Outcome { watermarks, .. } = outcome("released");
    let [.., raw, cited] = &watermarks[..] else { panic!("{watermarks:?}") };
    assert_eq!(raw["blocked_by"], json!({"seq": 68, "reason": "undisclosed"}));
    assert_eq!((&cited["consumed_seq"], seqs(&cited["consumed"])), (&json!(69), vec![68, 69]));
}

#[test]
fn no_ack_steps_over_a_held_entry() {
    let Outcome { watermarks, .. } = outcome("step-over");
    assert_eq!(watermarks.last().unwrap()["consumed_seq"], 62);
    assert_eq!(watermarks.iter().flat_map(|watermark| seqs(&watermark["consumed"])).max(), Some(62));
}

#[test]
fn only_the_operator_forces_and_what_was_skipped_was_never_consumed() {
    let Outcome { digests, watermarks, alarms, .. } = outcome("forced");
    assert_eq!(alarms.iter().map(|alarm| &alarm["kind"]).collect::<Vec<_>>(), ["held", "refused", "forced"]);
    let (digest, watermark) = (digests.last().unwrap(), watermarks.last().unwrap());
    assert_eq!((&watermark["consumed_seq"], &watermark["skipped"]), (&json!(66), &json!([63])));
    assert_eq!((seqs(&digest["entries"]), &digest["entries"][0]["id"]), (vec![67], &json!("heartbeat")));
}
