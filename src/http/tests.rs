//! The rules of the HTTP server that need no servers.

use actix_web::test::TestRequest;
use serde_json::json;

use super::api::{Wanted, held};
use super::*;
use crate::api::Flag;
use crate::record::Time;
use crate::runtime::{Flagged, InstanceStatus, TaskStatus};
use crate::telemetry::tests::plan;

/// The processor, key and query that a URL asks for, or the status of its refusal.
fn wanted(url: &str) -> Result<String, u16> {
    let (plan, (path, query)) = (plan(), url.split_once('?').unwrap_or((url, "")));
    let Wanted { processor, key, query } = Wanted::parse(&plan, path, query).map_err(|why| why.status.as_u16())?;
    Ok(format!("{} [{key}] {query:?}", plan.processors[processor].name))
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
    let admits = |token, header: &str| {
        Guard::new(token).admits(&TestRequest::default().insert_header(("authorization", header)).to_http_request())
    };
    assert!(admits(Some("s3cret\r\n"), "Bearer s3cret") && admits(Some("s3cret"), "bearer  s3cret"));
    for header in ["", "Bearer ", "Bearer s3cre", "Bearer s3crett", "Bearer S3CRET", "Basic  s3cret", "s3cret"] {
        assert!(!admits(Some("s3cret"), header), "{header}");
        assert!(admits(None, header));
    }
    assert!(!admits(Some(""), "Bearer "));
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
        held(&[instance(0, 1, "stale", 9, 0), instance(0, 2, "ops", 1, 2_000), instance(1, 1, "ci", 3, 0)], None);
    let keys = json!([
        {"processor": "lanes", "key": "ci", "held": 3, "since": "1970-01-01T00:00:00.000Z"},
        {"processor": "lanes", "key": "ops", "held": 1, "since": "1970-01-01T00:00:02.000Z"},
    ]);
    assert_eq!(held, json!({"held_total": 6, "keys": keys, "more": 2, "incomplete": null}));
}
