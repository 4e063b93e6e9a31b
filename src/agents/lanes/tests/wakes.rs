//! How wakes become entries, and what digests say of them.

use super::*;

#[test]
fn the_gate_takes_each_hard_form_and_no_soft_one() {
    let hard = json!([
        {"url": "https://example.com/a"}, {"url": "HTTP://example.com"}, {"repo": "a/b", "issue": 1},
        {"sha": "a".repeat(40)}, {"sha": "F".repeat(64)}, {"path": "x"}, {"group": "g"}, {"url": "no", "path": "x"},
    ]);
    let soft = json!([
        null, {}, "see the thread", ["x"], {"url": "ftp://example.com"}, {"url": "https://"}, {"url": "http:x"},
        {"url": "https://a b"}, {"issue": 1}, {"repo": "a/b", "issue": 0}, {"repo": "a/b", "issue": "1"},
        {"repo": "a/b", "issue": 1.5}, {"repo": " ", "issue": 1}, {"sha": "a".repeat(41)}, {"sha": "g".repeat(40)},
        {"path": " \t"}, {"path": 7}, {"group": ""},
    ]);
    for (locators, list) in [(hard, "entries"), (soft, "held")] {
        for locator in locators.as_array().unwrap() {
            let mut rig = Rig::new("");
            rig.wake(json!({"locator": locator}));
            assert_eq!(seqs(&rig.last("digests")[list]), [1], "{locator}");
        }
    }
}

#[test]
fn holding_writes_a_dead_letter_an_alarm_and_a_flag() {
    let mut rig = Rig::new("gate: [url]");
    rig.wake(json!({"id": "disk", "extra": [1]}));
    rig.wake(json!({"class": "digest", "locator": null}));
    let digest = rig.last("digests");
    assert_eq!(digest["held"], json!([{"seq": 1, "kind": "pr", "id": "disk", "reason": "no_locator"}]));
    assert_eq!((seqs(&digest["entries"]), &digest["ack"]), (vec![2], &json!({"upto": 0, "command": null})));
    assert_eq!((rig.dead(), &rig.last("alarms")["seqs"]), (vec!["held"], &json!([1])));
    assert_eq!(rig.driver.flag(0, "ops").map(|flag| (flag.count, flag.since)), Some((1, rig.now)));
    let held = &rig.view(&[])["held_wakes"][0];
    assert_eq!(held["wake"]["extra"], json!([1]));
    assert_eq!(held["detail"], "its locator has the form path, and the gate takes url");
}

#[test]
fn a_malformed_wake_that_names_its_lane_is_held_and_can_be_mended() {
    let deep = (0..40).fold(json!(1), |inner, _| json!({"path": "p", "in": inner}));
    let bad = [("kind", json!(7)), ("id", json!(" ")), ("summary", Value::Null), ("class", json!("urgent"))];
    let large = [("summary", json!("s".repeat(500_000))), ("hash", json!("\u{1}".repeat(40))), ("locator", deep)];
    for (field, value) in bad.into_iter().chain(large) {
        let mut rig = Rig::new("");
        rig.wake(json!({field: value}));
        assert_eq!(rig.last("digests")["held"][0]["reason"], "malformed", "{field}");
        assert!(rig.view(&[])["held_wakes"][0]["detail"].as_str().unwrap().starts_with(field));
        rig.operator("release", json!({"seq": 1}));
        assert_eq!(rig.alarm_kinds(), ["held", "refused"], "{field}");
        rig.operator(
            "release",
            json!({"seq": 1, field: if field == "locator" { json!({"path": "p"}) } else { json!("digest") }}),
        );
        assert_eq!(seqs(&rig.last("digests")["entries"]), [1], "{field}");
    }
}

#[test]
fn json_that_few_parsers_take_is_held_without_spoiling_the_digest() {
    let mut rig = Rig::new("");
    let abyss = format!(r#""s","locator":{}1{}"#, "[".repeat(900), "]".repeat(900));
    for summary in [r#""\ud800""#, &abyss, r#""s","locator":{"path":"p","n":1e999}"#] {
        rig.send_text("wake", &format!(r#"{{"lane":"ops","kind":"k","id":"i","summary":{summary}}}"#), None);
    }
    assert_eq!(seqs(&rig.last("digests")["held"]), [1, 2, 3]);
    assert!(rig.view(&[])["held_wakes"].as_array().unwrap().iter().all(|held| held["wake"].is_string()));
}

#[test]
fn an_event_that_names_no_lane_is_a_dead_letter() {
    let mut rig = Rig::new("");
    for text in ["", "[]", "{", "{}", r#"{"lane":""}"#, r#"{"lane":1}"#] {
        rig.send_text("wake", text, None);
    }
    rig.wake(json!({"lane": "l".repeat(1025)}));
    assert_eq!(rig.dead(), [["malformed"; 6].as_slice(), &["too_large"]].concat());
    assert_eq!(rig.driver.stored(0), 0);
}

#[test]
fn a_name_that_the_parser_reserves_is_given_as_the_cause() {
    let mut rig = Rig::new("");
    rig.wake(json!({"extra": {"$serde_json::private::RawValue": "1"}}));
    rig.send_text("wake", "[]", None);
    let details = rig.written.iter().filter_map(|written| written.record.header("tidemark.detail"));
    let causes: Vec<_> = details.map(|detail| str::from_utf8(detail).unwrap().split(':').next().unwrap()).collect();
    assert_eq!(causes, ["data has a name that the JSON parser reserves", "data is not a JSON object"]);
}

#[test]
fn a_repeat_is_dropped_only_with_the_same_input_and_verdict() {
    let mut rig = Rig::new("");
    let wake = event("wake", "same", rig.now, r#"{"lane":"ops","kind":"k","id":"i","summary":"","class":"digest"}"#);
    let sent = [(0, None), (0, None), (1, None), (0, Some("runner-1")), (0, Some("runner-1")), (0, Some("runner-2"))];
    let observed = sent.map(|(source, kid)| {
        rig.feed(source, wake.clone(), kid);
        rig.last("digests")["observed_seq"].as_u64().unwrap()
    });
    assert_eq!(observed, [1, 1, 2, 3, 3, 4]);
    assert_eq!(rig.last("digests")["entries"][2]["trust"], "verified");

    for (days, observed) in [(6, 4), (2, 5)] {
        rig.wait(Period::days(days));
        rig.feed(0, wake.clone(), None);
        assert_eq!(rig.last("digests")["observed_seq"], observed);
    }
}

#[test]
fn only_the_last_consumed_hash_suppresses_and_only_while_nothing_is_pending() {
    let mut rig = Rig::new("");
    let mut step = |hash: Option<&str>, ack: bool| {
        rig.wake(json!({"id": "x", "hash": hash}));
        if ack {
            rig.ack(json!({"upto": 99}));
        }
        rig.last("digests")["observed_seq"].as_u64().unwrap()
    };
    assert_eq!([step(Some("a"), true), step(Some("a"), true)], [1, 1]);
    assert_eq!([step(Some("b"), false), step(Some("a"), false), step(Some("b"), true)], [2, 3, 4]);
    assert_eq!([step(Some("b"), true), step(Some("a"), true), step(None, true), step(Some("a"), true)], [4, 5, 6, 7]);
    assert_eq!(seqs(&rig.view(&[])["consumed"]), [7]);
}

#[test]
fn retention_frees_all_but_the_head() {
    let mut rig = Rig::new("page: 1");
    for n in 1..=1100 {
        rig.wake(json!({"id": n.to_string(), "hash": "h"}));
        rig.ack(json!({"upto": n}));
    }
    rig.wait(Period::days(89));
    rig.wake(json!({"id": "1100", "hash": "h"}));
    rig.wake(json!({"id": "young", "hash": "h"}));
    assert_eq!(rig.ack(json!({"upto": 9999}))["consumed_seq"], 1101);
    let page = rig.view(&[("limit", "2"), ("consumed_after", "255")]);
    assert_eq!((seqs(&page["consumed"]), &page["consumed_next"]), (vec![256, 257], &json!(257)));

    rig.wait(Period::days(3));
    assert_eq!(seqs(&rig.view(&[])["consumed"]), [1101]);
    rig.wait(Period::days(92));
    assert_eq!(rig.driver.stored(0), 1);
    rig.wake(json!({"id": "1100", "hash": "h"}));
    assert_eq!(rig.last("digests")["observed_seq"], 1102);
}

#[test]
fn a_digest_lists_the_lowest_page_of_each_sort() {
    let mut rig = Rig::new("page: 2");
    rig.sound(3);
    (0..3).for_each(|_| rig.soft());
    rig.sound(2);
    let view = rig.view(&[]);
    assert_eq!((seqs(&view["entries"]), &view["more"], &view["observed_seq"]), (vec![1, 2], &json!(3), &json!(8)));
    assert_eq!((seqs(&view["held"]), &view["held_total"]), (vec![4, 5], &json!(3)));
    assert_eq!(view["ack"], json!({"upto": 2, "command": "tidemark ack --lane ops --upto 2 --digest 7"}));
}

#[test]
fn a_wake_over_the_limit_is_a_dead_letter_that_can_be_sent_again() {
    let mut rig = Rig::new("max_pending: 2");
    rig.sound(2);
    let wake = event("wake", "third", rig.now, r#"{"lane":"ops","kind":"k","id":"i","summary":"","class":"digest"}"#);
    rig.feed(0, wake.clone(), None);
    assert_eq!((rig.dead(), rig.alarm_kinds()), (vec!["limit"], vec!["refused".to_owned()]));
    rig.ack(json!({"upto": 1}));
    rig.feed(0, wake, None);
    assert_eq!(seqs(&rig.last("digests")["entries"]), [2, 3]);
}

#[test]
fn a_changed_gate_meets_every_held_entry_at_the_start() {
    let mut rig = Rig::new("gate: [url], page: 2");
    rig.soft();
    rig.sound(1100);
    let digests = rig.all("digests").len();
    rig.restart("gate: [url, sha], page: 2");
    assert_eq!(rig.all("digests").len(), digests);
    rig.restart("page: 2");
    let digest = rig.last("digests");
    assert_eq!((seqs(&digest["entries"]), &digest["more"], seqs(&digest["held"])), (vec![2, 3], &json!(1098), vec![1]));
    assert_eq!(rig.driver.flag(0, "ops").unwrap().count, 1);
}

#[test]
fn options_out_of_range_are_refused() {
    for options in ["page: 0", "page: 5001", "max_pending: 0", "gate: [link]", "pages: 1", "hash_retention: 90"] {
        assert!(plan(options).is_err(), "{options}");
    }
}

#[test]
fn a_number_that_json_lacks_spoils_only_the_field_that_has_it() {
    let mut rig = Rig::new("");
    for more in [r#""score":NaN"#, r#""hash":NaN"#, r#""locator":{"path":"p","n":-Infinity}"#] {
        let text = format!(r#"{{"lane":"ops","kind":"k","id":"i","summary":"s","class":"digest",{more}}}"#);
        rig.send_text("wake", &text, None);
    }
    let digest = rig.last("digests");
    assert_eq!((seqs(&digest["entries"]), seqs(&digest["held"])), (vec![1], vec![2, 3]));
}

#[test]
fn a_copy_of_an_imports_part_that_comes_too_early_does_not_make_the_part_a_repeat() {
    let mut rig = Rig::new("");
    for part in [3, 1, 3, 2, 1, 3, 3] {
        let entry = json!({"kind": "k", "id": "i", "summary": "s", "class": "digest"});
        let data = json!({"lane": "ops", "import": "i", "part": part, "parts": 3, "consumed_seq": 0, "observed_seq": 3,
            "consumed": [], "entries": [entry]});
        rig.feed(0, event("import", &format!("part-{part}"), rig.now, &data.to_string()), Some("operator-1"));
    }
    assert_eq!(seqs(&rig.last("digests")["entries"]), [1, 2, 3]);
    assert_eq!(rig.alarm_kinds(), ["refused", "refused"]);
}
