//! Puts a signed event into any of the records that someone without its key can make of it.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use fastrand::Rng;
use serde_json::{Map, Value};
use sha2::{Digest, Sha256};

use super::texts::{self, pick};
use crate::record::Record;
use crate::trust::Signer;

pub struct Signed {
    /// With `signature`.
    attributes: Vec<(String, String)>,
    data: Value,
    /// The data as the signer wrote it.
    text: String,
    /// Its signature covers the text itself: it has a byte order mark, or a content type other than JSON's own.
    is_literal: bool,
    pub original: Record<'static>,
}

fn push(record: &mut Record, name: &str, value: impl Into<Vec<u8>>) {
    record.headers.push((name.as_bytes().to_vec().into(), Some(value.into().into())));
}

fn any_case(rng: &mut Rng, name: &str) -> String {
    let mixed = rng.u8(..8) == 0;
    name.chars().map(|c| if mixed && rng.bool() { c.to_ascii_uppercase() } else { c }).collect()
}

impl Signed {
    pub fn new(rng: &mut Rng, kid: &str, attributes: &[(&str, &str)], data: Value) -> Self {
        let json = "application/json";
        let content_type = pick(rng, &[json, json, json, json, json, "", "", "text/plain", "application/ld+json"]);
        let mark = if rng.u8(..20) == 0 { "\u{feff}" } else { "" };
        let text = loop {
            let text = mark.to_owned() + &texts::spell(rng, &data);
            if text.len() < 1_000 {
                break text;
            }
        };
        let mut attributes = [attributes, &[("specversion", "1.0"), ("source", "\"s\"")]].concat();
        attributes.extend((!content_type.is_empty()).then_some(("datacontenttype", content_type)));
        let mut original = Record { value: Some(text.clone().into_bytes().into()), ..Record::default() };
        attributes.iter().for_each(|(name, value)| push(&mut original, &format!("ce_{name}"), *value));
        Signer::new(Sha256::digest(kid).into(), kid).sign(&mut original).unwrap();
        attributes.push(("signature", str::from_utf8(original.header("ce_signature").unwrap()).unwrap()));
        let attributes = attributes.into_iter().map(|(name, value)| (name.into(), value.into())).collect();
        Self { attributes, data, text, is_literal: !mark.is_empty() || ![json, ""].contains(&content_type), original }
    }

    /// A copy, and whether nothing has been done to it that may keep it from being verified.
    pub fn copy(&self, rng: &mut Rng) -> (Record<'static>, bool) {
        let mut text = match &self.data {
            _ if self.is_literal => self.text.clone(),
            Value::Null if rng.bool() => String::new(),
            data => texts::spell(rng, data),
        };
        let (mut attributes, damage) = (self.attributes.clone(), rng.u8(..40));
        let signature = &mut attributes.last_mut().unwrap().1;
        match damage {
            0 => text.insert(0, '\u{feff}'),
            1 => signature.push_str("=="),
            2 => *signature = signature.replace('-', "+").replace('_', "/"),
            // The last character has four bits to spare.
            3 => _ = signature.pop().map(|last| signature.push(char::from(last as u8 + 1))),
            4 => signature.clear(),
            _ => {}
        }
        let is_too_deep = text.contains(&"[".repeat(1_000));
        let mut record =
            if rng.bool() { binary(rng, attributes, text) } else { self.structured(rng, attributes, text) };
        match damage {
            5 => (0..1_000).for_each(|_| push(&mut record, "h", "")),
            6 => push(&mut record, "ce_extra", *b"\xff"),
            7 => push(&mut record, "large", vec![b'x'; 1_200_000]),
            8..12 => push(&mut record, "traceparent", "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01"),
            _ => {}
        }
        push(
            &mut record,
            pick(rng, &["tracestate", "ce_verified", "ce_partitionkey", "tidemark.reason"]),
            "a=b,".repeat(200),
        );
        record.key = rng.bool().then(|| rng.u64(..).to_be_bytes().to_vec().into());
        record.timestamp = rng.bool().then(|| rng.i64(0..));
        let envelope = String::from_utf8_lossy(record.value.as_deref().unwrap_or_default());
        let is_sound = damage > 6 && !is_too_deep && !envelope.contains(&"[".repeat(1_000));
        (record, is_sound)
    }

    fn structured(&self, rng: &mut Rng, attributes: Vec<(String, String)>, text: String) -> Record<'static> {
        let is_plain = attributes.iter().any(|(_, value)| value == "text/plain");
        let data = match rng.bool() {
            true if is_plain => ("data", texts::string(rng, &text)),
            true if !self.is_literal && !text.is_empty() => ("data", text),
            _ => ("data_base64", texts::string(rng, &STANDARD.encode(text))),
        };
        let mut members = vec![(data.0.to_owned(), data.1)];
        for (name, value) in attributes {
            let is_bare = value == "true" && rng.bool();
            if rng.u8(..20) == 0 {
                members.push((name.to_ascii_uppercase(), "\"other\"".into()));
                members.push((name, texts::string(rng, &value)));
            } else {
                members.push((any_case(rng, &name), if is_bare { value } else { texts::string(rng, &value) }));
            }
        }
        let value = pick(rng, &["", "", "\u{feff}"]).to_owned() + &texts::object(rng, members);
        let mut record = Record { value: Some(value.into_bytes().into()), ..Record::default() };
        match pick(rng, &["", "application/json", "Application/CloudEvents+JSON; charset=utf-8"]) {
            "" => {}
            content_type => push(&mut record, &any_case(rng, "content-type"), content_type),
        }
        record
    }
}

fn binary(rng: &mut Rng, mut attributes: Vec<(String, String)>, text: String) -> Record<'static> {
    let value = Some(text).filter(|text| !text.is_empty() || rng.bool()).map(|text| text.into_bytes().into());
    let (mut record, mut quoted) = (Record { value, ..Record::default() }, Map::new());
    let (by_spring, is_regular) = (rng.u8(..4) == 0, rng.u8(..4) == 0);
    rng.shuffle(&mut attributes);
    for (name, mut value) in attributes {
        let name = if name == "datacontenttype" && rng.bool() { "content-type".into() } else { format!("ce_{name}") };
        if by_spring && rng.bool() {
            value = texts::string(rng, &value);
            quoted.insert(name.clone(), "java.lang.String".into());
        }
        match if is_regular { 0 } else { rng.u8(..20) } {
            1 => [&b"\xff"[..], b"other"][rng.usize(..2)..].iter().for_each(|junk| push(&mut record, &name, *junk)),
            2 => {
                push(&mut record, &name, value);
                push(&mut record, &name.to_ascii_uppercase(), "other");
                continue;
            }
            3..8 => {
                push(&mut record, &name.to_ascii_uppercase(), value);
                continue;
            }
            _ => {}
        }
        push(&mut record, &name, value);
    }
    if by_spring {
        push(&mut record, &any_case(rng, "spring_json_header_types"), Value::from(quoted).to_string());
    }
    record
}
