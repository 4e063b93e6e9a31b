//! Compares what this build writes with what the release wrote, allowing added fields.

use serde_json::{Value, json};

/// Where `found` lacks or changes something of `pinned`. Objects may gain fields at any depth; lists keep their length.
pub fn difference(pinned: &Value, found: &Value) -> Option<String> {
    match (pinned, found) {
        (Value::Object(pinned), Value::Object(found)) => {
            let is_group_wake = pinned.get("kind").is_some_and(|kind| kind == "group");
            pinned.iter().find_map(|(name, value)| match found.get(name) {
                Some(other) if is_group_wake && name == "summary" => difference(&outcome(value), &outcome(other)),
                Some(other) => difference(value, other).map(|rest| format!(".{name}{rest}")),
                None => Some(format!(".{name} is gone")),
            })
        }
        (Value::Array(pinned), Value::Array(found)) if pinned.len() == found.len() => (pinned.iter().zip(found))
            .enumerate()
            .find_map(|(at, (value, other))| difference(value, other).map(|rest| format!("[{at}]{rest}"))),
        _ => (pinned != found).then(|| format!(" was {pinned}, and is {found}")),
    }
}

/// A group's summary without the members that it names, and without those that have no terminal. The release counted
/// running ones as not heard from.
fn outcome(summary: &Value) -> Value {
    let whole = summary.as_str().unwrap_or_default();
    let names = [". Failed: ", ". Still running: ", ". Never answered: "].iter().filter_map(|it| whole.find(it)).min();
    let parts = whole[..names.unwrap_or(whole.len())].split([',', ';']);
    parts.filter(|part| !part.ends_with(" still running") && !part.ends_with(" not heard from")).collect()
}

/// The same for two record lines.
///
/// The id of one of tidemark's events is a hash of its data. So it must stay while the data stays, and it must
/// change when the data gains a field, or one id would name two contents.
fn record_difference(pinned: &Value, found: &Value) -> Option<String> {
    let is_own = pinned["headers"]["ce_source"].as_str().is_some_and(|source| source.starts_with("tidemark://"));
    if !is_own || pinned["payload"] == found["payload"] {
        return difference(pinned, found);
    }
    let mut rest = pinned.clone();
    let id = rest["headers"].as_object_mut().unwrap().remove("ce_id").unwrap_or_default();
    let new_id = &found["headers"]["ce_id"];
    difference(&rest, found)
        .or_else(|| (*new_id == id || !new_id.is_string()).then(|| format!(" has new data under the id {new_id}")))
}

#[track_caller]
pub fn assert_same_records(what: &str, pinned: &[Value], found: &[Value]) {
    for (at, (pinned, found)) in pinned.iter().zip(found).enumerate() {
        if let Some(difference) = record_difference(pinned, found) {
            panic!("{what}: record {at}{difference}\nthe release: {pinned}\nthis build:  {found}");
        }
    }
    assert_eq!(found.len(), pinned.len(), "{what}: the number of records");
}

#[test]
fn a_field_may_be_added_but_not_changed_or_removed() {
    let pinned = json!({"a": null, "rows": [{"n": 1}]});
    assert_eq!(difference(&pinned, &json!({"a": null, "b": 2, "rows": [{"n": 1, "m": 2}]})), None);
    for (found, words) in [
        (json!({"rows": [{"n": 1}]}), ".a is gone"),
        (json!({"a": null, "rows": [{"n": 2}]}), ".rows[0].n was 1"),
        (json!({"a": null, "rows": [{"n": 1}, {"n": 1}]}), ".rows was"),
    ] {
        assert!(difference(&pinned, &found).unwrap().starts_with(words), "{found}");
    }
}

#[test]
fn an_id_changes_if_and_only_if_its_data_does() {
    let line = |id: &str, data: Value| json!({"headers": {"ce_source": "tidemark://a", "ce_id": id}, "payload": data});
    let passes = |id, data| record_difference(&line("old", json!({"n": 1})), &line(id, data)).is_none();
    assert!(passes("old", json!({"n": 1})) && passes("new", json!({"n": 1, "m": 2})));
    assert!(!passes("new", json!({"n": 1})) && !passes("old", json!({"n": 1, "m": 2})));
    assert!(!passes("new", json!({"n": 2})));
}
