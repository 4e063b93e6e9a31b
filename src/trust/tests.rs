//! The table of verdicts, the platform's vectors, and key files.

use std::fs;

use base64::Engine;
use base64::engine::general_purpose::{STANDARD, URL_SAFE_NO_PAD};
use ed25519_zebra::SigningKey;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::token::Messages;
use super::*;
use crate::agents::platform::{RESPONSE, STARTED};
use crate::record::lines::Parser;
use crate::record::{Event, Origin, Record};

const VECTORS: &str = include_str!("../../tests/data/vectors/signatures.jsonl");
const KEYSET: &str = include_str!("../../tests/data/vectors/keyset.json");

fn signer(kid: &str) -> Signer {
    Signer::new(Sha256::digest(kid).into(), kid)
}

fn keys() -> Keys {
    let roles = [("runner".into(), vec!["runner-1".into()]), ("bridge".into(), vec!["bridge-1".into()])];
    Keys::from_json(KEYSET, roles.into()).unwrap()
}

fn event(ty: &str, more: &[(&'static str, &str)], data: impl Into<Vec<u8>>) -> Record<'static> {
    let mut record = Record { value: Some(data.into().into()), ..Record::default() };
    let required = [("ce_specversion", "1.0"), ("ce_id", "e"), ("ce_source", "s"), ("ce_type", ty)];
    required.iter().chain(more).for_each(|(name, value)| record.push_header(name, *value));
    record
}

fn terminal() -> Record<'static> {
    event(RESPONSE, &[("ce_final", "TRUE"), ("ce_verified", "true"), ("verified", "true")], "{}")
}

fn signed(mut record: Record<'static>, kid: &str) -> Record<'static> {
    signer(kid).sign(&mut record).unwrap();
    record
}

fn with(mut record: Record<'static>, name: &'static str, value: &str) -> Record<'static> {
    record.push_header(name, value);
    record
}

/// The key of each verified record, else `unverified` or the reason. Record `n` lies at offset `n` of partition 0.
fn verdicts(keys: &Keys, policy: &Policy, records: &[Record]) -> Vec<String> {
    let events: Vec<_> = records.iter().map(|record| Event::decode(record).unwrap()).collect();
    let placed: Vec<_> =
        events.iter().zip(0..).map(|(event, offset)| (event, Origin { topic: "t", partition: 0, offset })).collect();
    let word = |verdict: Result<Verdict, crate::Unfit>| match verdict {
        Ok(verdict) => verdict.kid().unwrap_or("unverified").to_owned(),
        Err(unfit) => unfit.reason.as_str().to_owned(),
    };
    judge(Some(keys), policy, &placed).into_iter().map(word).collect()
}

fn under(mode: Mode) -> Policy {
    Policy { mode, rules: crate::Registry::default().signing_rules, ..Policy::default() }
}

fn required(keys: &Keys, record: Record) -> String {
    verdicts(keys, &under(Mode::Require), &[record]).remove(0)
}

fn vectors() -> impl Iterator<Item = (Value, Record<'static>)> {
    VECTORS
        .lines()
        .map(|line| (serde_json::from_str(line).unwrap(), Parser::new(None).parse(line.as_bytes()).unwrap().record))
}

#[test]
fn every_vector_has_the_platforms_canonical_string_and_verdict() {
    let keys = Keys::from_json(KEYSET, BTreeMap::new()).unwrap();
    let (vectors, records): (Vec<_>, Vec<_>) = vectors().unzip();
    assert_eq!(vectors.len(), 18);
    for (vector, verdict) in vectors.iter().zip(verdicts(&keys, &under(Mode::Prefer), &records)) {
        assert_eq!(keys.has(&verdict), vector["verifies"], "{}: {verdict}", vector["name"]);
    }
    for (vector, record) in vectors.iter().zip(&records) {
        let canonical = Messages::default().canonical(&Event::decode(record).unwrap()).unwrap().to_vec();
        assert_eq!(String::from_utf8(canonical).unwrap(), vector["canonical"], "{}", vector["name"]);
    }
}

#[test]
fn our_signature_is_the_platforms_byte_for_byte() {
    let (_, record) = vectors().find(|(vector, _)| vector["name"] == "final-result-runner-1").unwrap();
    assert_eq!(signed(record.clone(), "runner-1"), record);
}

#[test]
fn each_mode_gives_the_verdicts_of_its_column() {
    let frame = || event(RESPONSE, &[("ce_final", "false")], "");
    let table = [
        (signed(terminal(), "runner-1"), "runner-1", "runner-1"),
        (terminal(), "unverified", "unsigned"),
        (with(terminal(), "ce_signature", ""), "unverified", "unsigned"),
        (event("other", &[], ""), "unverified", "unsigned"),
        (frame(), "unverified", "unverified"),
        (with(signed(terminal(), "runner-1"), "ce_final", "false"), "bad_signature", "bad_signature"),
        (signed(terminal(), "stranger"), "unknown_key", "unknown_key"),
        (signed(terminal(), "bridge-1"), "wrong_role", "wrong_role"),
        (signed(frame(), "runner-2"), "wrong_role", "wrong_role"),
        (signed(event(STARTED, &[], ""), "runner-1"), "wrong_role", "wrong_role"),
        (signed(event("other", &[], ""), "runner-2"), "runner-2", "runner-2"),
        (with(signed(terminal(), "runner-1"), "ce_traceparent", "unsigned"), "runner-1", "runner-1"),
    ];
    let records = table.clone().map(|row| row.0);
    assert_eq!(verdicts(&keys(), &under(Mode::None), &records), ["unverified"; 12]);
    assert_eq!(verdicts(&keys(), &under(Mode::Prefer), &records), table.clone().map(|row| row.1));
    assert_eq!(verdicts(&keys(), &under(Mode::Require), &records), table.map(|row| row.2));
}

#[test]
fn history_may_be_unsigned_but_not_badly_signed() {
    let records = [signed(terminal(), "stranger"), terminal(), terminal()];
    let began = |partition| Policy { unsigned_before: [(partition, 2)].into(), ..under(Mode::Require) };
    assert_eq!(verdicts(&keys(), &began(0), &records), ["unknown_key", "unverified", "unsigned"]);
    assert_eq!(verdicts(&keys(), &began(1), &records), ["unknown_key", "unsigned", "unsigned"]);
}

#[test]
fn every_signed_attribute_is_covered() {
    for name in crate::record::SIGNED.into_iter().filter(|name| *name != "specversion") {
        let mut record = signed(terminal(), "runner-1");
        record.headers.push((format!("ce_{name}").into_bytes().into(), Some(b"2026-01-01T00:00:00Z"[..].into())));
        assert_eq!(required(&keys(), record), "bad_signature", "{name}");
    }
}

#[test]
fn the_digest_follows_the_content_type() {
    for (content_type, value, hashed) in [
        ("text/plain", &b""[..], &b""[..]),
        ("text/plain", b"\xff", b"\xff"),
        ("", b" null ", b""),
        ("", b"{oops", b"{oops"),
        ("application/json; charset=utf-8", b"[1, 2]", b"[1,2]"),
        ("application/jsonl", b"[1, 2]", b"[1,2]"),
        ("Application/JSON", b"[1, 2]", b"\"[1, 2]\""),
        ("text/plain", "é\n".as_bytes(), br#""\u00e9\n""#),
    ] {
        let record = event("t", &[("content-type", content_type)], value);
        let canonical = Messages::default().canonical(&Event::decode(&record).unwrap()).unwrap().to_vec();
        assert!(canonical.ends_with(hex::encode(Sha256::digest(hashed)).as_bytes()), "{content_type} {value:?}");
    }
    let deep = Record { value: Some(vec![b'['; 2_000].into()), ..signed(terminal(), "runner-1") };
    assert_eq!(required(&keys(), deep), "too_large");
}

#[test]
fn one_signature_serves_both_content_modes() {
    let binary = signed(event(RESPONSE, &[("ce_final", "true"), ("ce_sequence", "2")], r#"{"a":1,"b":2}"#), "runner-1");
    let token = str::from_utf8(binary.header("ce_signature").unwrap()).unwrap();
    let bare = |signature: &str| {
        let event = json!({"specversion": "1.0", "id": "e", "source": "s", "type": RESPONSE, "final": true,
            "sequence": 2, "data": {"b": 2, "a": 1}, "signature": signature});
        Parser::new(Some("t")).parse(event.to_string().as_bytes()).unwrap().record
    };
    assert_eq!(required(&keys(), bare(token)), "runner-1");
    assert_eq!(signed(bare("stale"), "runner-1"), bare(token));
}

#[test]
fn the_protected_header_needs_eddsa_and_a_key() {
    let by_header = |header: &str| {
        let (protected, record, mut message) = (URL_SAFE_NO_PAD.encode(header), terminal(), Vec::new());
        Messages::default().append(&protected, &Event::decode(&record).unwrap(), &mut message).unwrap();
        let signature = SigningKey::from(<[u8; 32]>::from(Sha256::digest("runner-1"))).sign(&message).to_bytes();
        with(record, "ce_signature", &format!("{protected}..{}", URL_SAFE_NO_PAD.encode(signature)))
    };
    let only = json!({"only": hex::encode(signer("runner-1").public_key())}).to_string();
    assert_eq!(required(&Keys::from_json(&only, BTreeMap::new()).unwrap(), by_header(r#"{"alg":"EdDSA"}"#)), "only");
    for (header, verdict) in [
        (r#"{"kid":"runner-1","alg":"EdDSA","typ":7}"#, "runner-1"),
        (r#"{"alg":"EdDSA"}"#, "unknown_key"),
        (r#"{"alg":"none","kid":"runner-1"}"#, "bad_signature"),
        (r#"{"alg":"EdDSA","kid":1}"#, "bad_signature"),
        (r#"["EdDSA","runner-1"]"#, "bad_signature"),
    ] {
        assert_eq!(required(&keys(), by_header(header)), verdict, "{header}");
    }
    let good = String::from_utf8(signed(terminal(), "runner-1").header("ce_signature").unwrap().to_vec()).unwrap();
    for token in [
        "..".into(),
        good.replace("..", ".e30."),
        good.clone() + "==",
        good.clone() + "AAAA",
        good[..good.len() - 2].into(),
    ] {
        assert_eq!(required(&keys(), with(terminal(), "ce_signature", &token)), "bad_signature", "{token}");
    }
}

#[test]
fn a_key_may_be_hex_base64_or_base64url() {
    let key = signer("bridge-1").public_key();
    for text in [hex::encode(key), hex::encode_upper(key), STANDARD.encode(key), URL_SAFE_NO_PAD.encode(key)] {
        let keys = Keys::from_json(&json!({"bridge-1": text}).to_string(), BTreeMap::new()).unwrap();
        assert_eq!(required(&keys, signed(terminal(), "bridge-1")), "bridge-1");
    }
}

#[test]
fn a_bad_key_file_names_its_fault_and_quotes_no_secret() {
    let (one, two) = (hex::encode(signer("1").public_key()), hex::encode(signer("2").public_key()));
    for (text, words) in [
        (format!("\"{one}\""), "must be a JSON object"),
        (format!(r#"{{"a":"{one}",}}"#), "not JSON"),
        (format!(r#"{{"a":"{one}00"}}"#), "\"a\" is not 32 bytes"),
        (format!(r#"{{"":"{one}"}}"#), "needs an id"),
        (format!(r#"{{"a":"{one}","a":"{two}"}}"#), "listed twice"),
        (format!(r#"{{"a":"01{}"}}"#, "00".repeat(31)), "small order"),
        (format!(r#"{{"a":"02{}"}}"#, "00".repeat(31)), "not an Ed25519"),
    ] {
        let why = Keys::from_json(&text, BTreeMap::new()).err().unwrap();
        assert!(why.contains(words) && !why.contains(&one), "{why}");
    }
}

#[test]
fn a_reload_takes_a_good_file_and_reports_a_bad_one_once() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let publish =
        |kid: &str| fs::write(&file, json!({kid: hex::encode(signer(kid).public_key())}).to_string()).unwrap();
    publish("old");
    let keys = Keys::load(file.path(), BTreeMap::new()).unwrap();
    let seen = || ["old", "new"].map(|kid| required(&keys, signed(terminal(), kid)));
    assert_eq!(keys.reload(), None);

    fs::write(&file, "{\"new\": ").unwrap();
    assert!(keys.reload().unwrap().unwrap_err().contains("not JSON"));
    assert_eq!(keys.reload(), None);
    assert_eq!(seen(), ["old", "unknown_key"]);

    publish("new");
    assert_eq!(keys.reload(), Some(Ok(1)));
    assert_eq!(seen(), ["unknown_key", "new"]);
}
