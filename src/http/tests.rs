//! The rules of the HTTP server that need no servers.

use actix_web::http::Method;
use actix_web::test::TestRequest;
use serde_json::json;
use sha2::{Digest, Sha256};

use super::document::Document;
use super::server::{head, parameters, unknown};
use super::status::Held;
use super::*;
use crate::api::Flag;
use crate::record::Time;
use crate::runtime::{Flagged, InstanceStatus, TaskStatus};
use crate::telemetry::tests::topology;

/// The processor, key and query that a URL asks for, or the status of its refusal.
fn wanted(url: &str) -> Result<String, u16> {
    let (topology, (path, query)) = (topology(), url.split_once('?').unwrap_or((url, "")));
    let (plan, document) = (&topology.plan, Document::of(&topology));
    let read = || {
        let mut query = parameters(query)?;
        let (operation, rest) = document.find(&Method::GET, path, query.contains_key("key"))?;
        let key = operation.key(rest, &mut query)?.unwrap_or_default();
        let processor = match &operation.kind {
            Some(kind) => lookups::of_type(plan, kind, query.remove("processor"))?,
            None => lookups::named(plan, head(rest).0, false)?,
        };
        unknown(
            document.described(operation, Some(&plan.processors[processor].kind)).unwrap(),
            operation.is_lenient,
            &mut query,
        )?;
        Ok(format!("{} [{key}] {query:?}", plan.processors[processor].name))
    };
    read().map_err(|why: Problem| why.status.as_u16())
}

/// The status that a guard gives a request, with this general token and this file of tokens.
fn status(general: Option<&str>, tokens: Option<&str>, header: &str, request: &str) -> u16 {
    let (topology, file) = (topology(), tempfile::NamedTempFile::new().unwrap());
    std::fs::write(&file, tokens.unwrap_or_default()).unwrap();
    let guard = Guard::new(general, tokens.map(|_| file.path().into()), &topology).unwrap();
    let ((method, path), document) = (request.split_once(' ').unwrap(), Document::of(&topology));
    let (operation, rest) = document.find(&method.parse().unwrap(), path, false).unwrap();
    let need = operation.need(operation.key(rest, &mut Default::default()).unwrap().as_deref());
    let caller = guard.caller(&TestRequest::default().insert_header(("authorization", header)).to_http_request());
    caller.may(&need).map_or_else(|problem| problem.status.as_u16(), |()| 200)
}

#[test]
fn a_key_is_decoded_exactly_once() {
    assert_eq!(wanted("/v1/groups/a%2Fb/c+%252F%C3%A9").unwrap(), "groups [a/b/c+%2Fé] {}");
    assert_eq!(wanted("/v1/groups?key=..+%2B%26&limit=2").unwrap(), r#"groups [.. +&] {"limit": "2"}"#);
    assert_eq!(wanted("/v1/processors/urgent//x/").unwrap(), "urgent [/x/] {}");
}

#[test]
fn a_key_that_cannot_exist_is_a_bad_request() {
    let long = format!("/v1/groups/{}", "x".repeat(1025));
    for url in ["/v1/groups/100%", "/v1/groups/%+1", "/v1/groups/%FF", "/v1/groups?key=%", "/v1/groups/", &long] {
        assert_eq!(wanted(url), Err(400), "{url}");
    }
    assert!(wanted(&long[..long.len() - 1]).is_ok());
}

#[test]
fn one_of_several_processors_must_be_named() {
    assert_eq!(wanted("/v1/lanes/ops"), Err(400));
    assert_eq!(wanted("/v1/lanes/ops?processor=urgent").unwrap(), "urgent [ops] {}");
    for url in ["/v1/lanes/ops?processor=groups", "/v1/processors/nobody/x", "/v1/processors", "/v2/lanes/ops"] {
        assert_eq!(wanted(url), Err(404), "{url}");
    }
}

#[test]
fn only_the_whole_token_is_admitted() {
    let admits = |token, header: &str| status(token, None, header, "GET /v1/tasks") == 200;
    assert!(admits(Some("s3cret\r\n"), "Bearer s3cret") && admits(Some("s3cret"), "bearer  s3cret"));
    for header in ["", "Bearer ", "Bearer s3cre", "Bearer s3crett", "Bearer S3CRET", "Basic  s3cret", "s3cret"] {
        assert!(!admits(Some("s3cret"), header), "{header}");
        assert!(admits(None, header));
    }
    assert!(!admits(Some(""), "Bearer "));
}

#[test]
fn a_misspelt_parameter_is_refused_or_else_dropped() {
    assert_eq!([wanted("/v1/groups?stauts=open"), wanted("/v1/processors/urgent?wait=1")], [Err(400), Err(400)]);
    assert_eq!(wanted("/v1/processors/urgent/ops?written_after=1").unwrap(), "urgent [ops] {}");
}

#[test]
fn a_lane_token_reaches_its_lanes_and_nothing_else() {
    let hash = hex::encode(Sha256::digest("r"));
    let file = format!(
        "a: {{token: 123, lanes: [ops, team/*], can: [read, ack]}}\nb: {{sha256: {hash}, lanes: ['*'], can: [read]}}"
    );
    for (request, expected) in [
        ("GET /v1/lanes/ops", [200, 200, 200]),
        ("GET /v1/lanes/team%2Fx/digest", [200, 200, 200]),
        ("POST /v1/lanes/ops/acks", [200, 403, 403]),
        ("GET /v1/lanes/ops2/digest", [403, 200, 200]),
        ("POST /v1/lanes/ops/../dev/acks", [403, 403, 403]),
        ("GET /v1/lanes", [403, 403, 200]),
        ("GET /v1/groups/ops", [403, 403, 200]),
        ("GET /v1/processors/urgent/ops", [403, 403, 200]),
        ("GET /v1/held", [403, 403, 200]),
        ("GET /metrics", [403, 403, 200]),
    ] {
        let statuses =
            ["123", "r", "all"].map(|token| status(Some("all"), Some(&file), &format!("Bearer {token}"), request));
        assert_eq!((statuses, status(None, Some(&file), "", request)), (expected, 401), "{request}");
    }
    assert_eq!(status(None, None, "", "POST /v1/lanes/ops/acks"), 403, "with no tokens, nobody can ack");
}

#[test]
fn a_mistake_in_the_tokens_is_named_and_no_token_is_shown() {
    for (text, why) in [
        ("a: s3cret", ":1: a: write {token: TEXT, lanes: [KEY or PREFIX*], can: [ack, read]}"),
        ("a:\n  token: s3cret\n  lane: [x]", ":3: a: it has an unknown key; did you mean lanes?"),
        ("a: {token: s3cret, lanes: x, can: [read]}", "a.lanes: write a list"),
        ("a: {token: x, lanes: [x], can: [s3cret]}", "a.can: it has an unknown word"),
        ("a: {sha256: s3cret, lanes: [x], can: []}", "64 hex digits"),
        ("a: {token: '', lanes: [x], can: []}", "a.token: write it as text"),
        (
            "a: {token: s3cret, lanes: [], can: []}\nb: {token: s3cret, lanes: [], can: []}",
            ":2: it has the same token as",
        ),
        ("a: {token: \"s3cret", "not YAML or JSON"),
    ] {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, text).unwrap();
        let refusal = Guard::new(None, Some(file.path().into()), &topology()).err().unwrap();
        assert!(refusal.contains(why) && !refusal.contains("s3cret"), "{refusal}");
    }
}

#[test]
fn a_task_that_two_instances_list_counts_by_its_newer_epoch() {
    let instance = |partition, epoch, key: &str, count, since| {
        let oldest = vec![(key.into(), Flag { count, since: Time::from_millis(since) })];
        let flagged = Flagged { keys: 2, count: count + 1, oldest };
        let task = TaskStatus { stage: "lanes".into(), partition, epoch: Some(epoch), flagged, ..Default::default() };
        InstanceStatus { tasks: vec![task], ..InstanceStatus::default() }
    };
    let held =
        Held::reported(&[instance(0, 1, "stale", 9, 0), instance(0, 2, "ops", 1, 2_000), instance(1, 1, "ci", 3, 0)]);
    let keys = json!([
        {"processor": "lanes", "key": "ci", "held": 3, "since": "1970-01-01T00:00:00.000Z"},
        {"processor": "lanes", "key": "ops", "held": 1, "since": "1970-01-01T00:00:02.000Z"},
    ]);
    let expected = json!({"held_total": 6, "keys": keys, "more": 2, "incomplete": null, "keys_total": 4, "next": null});
    assert_eq!(held.page(None, None, None), expected);
}
