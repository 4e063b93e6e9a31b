use serde_json::{Value, json};

use super::rows::{self, Row};
use super::sweep::{Files, Sweep};
use crate::agents::lanes::events::Seq;
use crate::agents::lanes::tests::{Rig, seqs};

fn rows_of(rows: impl IntoIterator<Item = (u64, impl Into<Value>)>) -> Vec<Row> {
    let line = |(seq, id): (u64, Value)| json!({"observed_seq": seq, "kind": "k", "id": id, "observed_hash": format!("h{seq}")});
    let lines: Vec<_> = rows.into_iter().map(|(seq, id)| line((seq, id.into())).to_string()).collect();
    rows::parse("f", &lines.join("\n")).unwrap()
}

fn legacy() -> Sweep {
    let read =
        |name| rows::read(name, &std::fs::read(format!("tests/data/scenarios/legacy/{name}.jsonl")).unwrap()).unwrap();
    let files = Files { consumed: read("consumed-hashes"), dead_letter: read("dead-letter"), pending: read("pending") };
    Sweep::of(Seq(67), &files).unwrap()
}

fn parts(sweep: &Sweep) -> Vec<Value> {
    sweep.parts("ops").iter().map(|part| json!(part)).collect()
}

#[test]
fn an_import_keeps_the_seqs_and_only_true_records() {
    let mut rig = Rig::new("");
    rig.operator("import", parts(&legacy()).remove(0));
    let view = rig.view(&[]);
    assert_eq!((seqs(&view["entries"]), seqs(&view["held"])), (vec![69], vec![68, 70, 71]));
    assert_eq!((seqs(&view["consumed"]), &view["consumed_seq"]), (vec![62, 67], &json!(67)));
    assert_eq!(rig.last("alarms")["seqs"], json!([68, 70, 71]));

    rig.wake(json!({"kind": "pr", "id": "62", "hash": "h62"}));
    assert_eq!(rig.view(&[])["observed_seq"], 71);
    rig.wake(json!({"kind": "claim", "id": "backup", "hash": "h12"}));
    assert_eq!(rig.view(&[])["observed_seq"], 72);
}

#[test]
fn an_import_needs_an_operator_and_an_empty_lane() {
    let part = parts(&legacy()).remove(0);
    let mut rig = Rig::new("");
    rig.send("import", part.clone(), Some("runner-1"));
    assert_eq!((rig.alarm_kinds(), rig.all("digests").len()), (vec!["refused".to_owned()], 0));
    rig.sound(1);
    rig.operator("import", part);
    assert!(rig.last("alarms")["detail"].as_str().unwrap().contains("empty lane"));
    assert_eq!(rig.view(&[])["consumed_seq"], 0);
}

#[test]
fn only_a_later_true_row_supersedes() {
    let files = Files {
        consumed: rows_of([(1, "a"), (2, "a"), (4, "b"), (5, "b"), (9, "c")]),
        dead_letter: rows_of([(2, "a"), (4, "b"), (5, "b"), (6, "c")]),
        pending: rows_of([(3, "d")]),
    };
    let sweep = Sweep::of(Seq(7), &files).unwrap();
    let report = json!(sweep);
    let new_seqs: Vec<_> = report["swept"].as_array().unwrap().iter().map(|swept| &swept["new_seq"]).collect();
    assert_eq!(new_seqs, [10, 11, 12, 13]);
    assert_eq!([&report["missing"], &report["unconsumed"], &report["passed"]], [&json!([8]), &json!([9]), &json!([3])]);
    assert_eq!(sweep.consumed.iter().map(|row| row.seq).collect::<Vec<_>>(), [Seq(1)]);
}

#[test]
fn a_seq_that_no_file_has_is_held() {
    let mut pending = rows_of([(11, "a"), (13, "b")]);
    pending.iter_mut().for_each(|row| row.rest.class = Some("digest".into()));
    let sweep = Sweep::of(Seq(10), &Files { consumed: vec![], dead_letter: vec![], pending }).unwrap();
    let mut rig = Rig::new("");
    rig.operator("import", parts(&sweep).remove(0));
    assert_eq!(rig.ack(json!({"upto": 13}))["blocked_by"], json!({"seq": 12, "reason": "held"}));
}

#[test]
fn wakes_between_parts_take_later_seqs_and_no_ack_passes_a_part_that_has_not_come() {
    let mut pending = rows_of((1201..=2400).map(|seq| (seq, seq)));
    pending.iter_mut().for_each(|row| row.rest.class = Some("digest".into()));
    let files = Files { consumed: rows_of((1..=1200).map(|seq| (seq, seq))), dead_letter: vec![], pending };
    let parts = parts(&Sweep::of(Seq(1200), &files).unwrap());
    let mut rig = Rig::new("page: 2");
    rig.operator("import", parts[0].clone());
    rig.sound(1);
    assert_eq!(seqs(&rig.last("digests")["entries"]), [2401]);
    assert_eq!(rig.ack(json!({"upto": 2401}))["blocked_by"], json!({"seq": 1201, "reason": "undisclosed"}));

    rig.operator("import", parts[2].clone());
    assert_eq!((rig.alarm_kinds().len(), &rig.view(&[])["import"]["part"]), (1, &json!(1)));
    parts[1..].iter().for_each(|part| rig.operator("import", part.clone()));
    let view = rig.view(&[("consumed_after", "1198")]);
    assert_eq!((seqs(&view["entries"]), &view["more"]), (vec![1201, 1202], &json!(1199)));
    assert_eq!((seqs(&view["consumed"]), &view["import"]["part"]), (vec![1199, 1200], &json!(3)));
}

#[test]
fn rows_read_alike_however_they_were_saved() {
    for text in [
        "{\"observed_seq\":12,\"kind\":\"pr\",\"id\":\"7\"}\r\n\r\n",
        "\n\u{feff}{\"observed_seq\":\"12\",\"kind\":\"pr\",\"id\":7,\"observed_hash\":null}",
        "[\n  {\n    \"observed_seq\": 12.0, \"kind\": \"pr\", \"id\": \"7\"\n  }\n]",
    ] {
        let rows = rows::parse("f", text).unwrap();
        assert_eq!((rows.len(), rows[0].seq, &*rows[0].id), (1, Seq(12), "7"), "{text}");
    }
}

#[test]
fn a_bad_row_fails_the_file_and_is_named_by_its_line() {
    let text =
        "\n{\"observed_seq\":0,\"kind\":\"a\",\"id\":\"b\"}\n{\"observed_seq\":2,\"id\":\"b\"}\n\n{\"observed_seq\":";
    let problems = rows::parse("f", text).unwrap_err();
    let starts = ["f:2: observed_seq must", "f:3: kind is missing", "f:5: it is not JSON"];
    assert!(problems.lines().zip(starts).filter(|(line, start)| line.starts_with(start)).count() == 3, "{problems}");

    for (text, cause) in [("```json\n", "fence"), ("# rows\n", "comment"), (r#"{"observed_seq": NaN}"#, "NaN")] {
        assert!(rows::parse("f", text).unwrap_err().contains(cause), "{text}");
    }

    let files = Files { consumed: vec![], dead_letter: rows_of([(2, "a")]), pending: rows_of([(2, "b")]) };
    assert!(Sweep::of(Seq(1), &files).unwrap_err().contains("seq 2 has another kind or id"));
    let files = Files { consumed: vec![], dead_letter: vec![], pending: rows_of([(1 << 50, "b")]) };
    assert!(Sweep::of(Seq(1), &files).unwrap_err().contains("check --consumed-seq"));
}
