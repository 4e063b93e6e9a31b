//! A wake as it came, and what the gate makes of it.

use std::collections::BTreeMap;

use compact_str::CompactString;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use serde_json::value::RawValue;

use super::events::{Class, HoldReason, Wake};
use super::gate::Gate;
use super::limits::{self, json_len};
use super::seen::Fingerprint;

/// A wake up to this size is kept whole.
const WHOLE: usize = 32 * 1024;
/// A larger one has each field cut to this, which is over every field's limit: cutting never mends a wake.
const CUT: usize = 2 * limits::SUMMARY;
/// The fields that a release may replace.
const REPLACEABLE: [&str; 6] = ["kind", "id", "summary", "class", "locator", "hash"];

/// A JSON object whose values are read one by one, so that a bad one spoils no other. Of a repeated key the last
/// counts, as it does for the signature.
#[derive(Default, Deserialize)]
#[serde(transparent)]
pub(super) struct Fields<'a>(#[serde(borrow)] BTreeMap<CompactString, &'a RawValue>);

impl Fields<'_> {
    /// A field that may be absent or null. The error says that it must be `what`, and quotes nothing.
    pub fn optional<T: DeserializeOwned>(&self, name: &str, what: &str) -> Result<Option<T>, String> {
        let Some(raw) = self.0.get(name) else { return Ok(None) };
        serde_json::from_str(raw.get()).map_err(|_| format!("{name} must be {what}"))
    }

    pub fn has(&self, name: &str) -> bool {
        self.0.contains_key(name)
    }

    pub fn required<T: DeserializeOwned>(&self, name: &str, what: &str) -> Result<T, String> {
        self.optional(name, what)?.ok_or_else(|| format!("{name} is missing"))
    }

    /// A string that is not blank.
    fn name(&self, name: &str, max: usize) -> Result<String, String> {
        let text: String = self.required(name, "a string")?;
        if text.trim().is_empty() { Err(format!("{name} is blank")) } else { within(name, text, max) }
    }

    fn locator(&self) -> Result<Option<Value>, String> {
        let locator: Option<Value> = self.optional("locator", "well-formed JSON of modest depth")?;
        match &locator {
            Some(locator) if depth(locator) > limits::LOCATOR_DEPTH => {
                Err(format!("locator is nested more than {} deep", limits::LOCATOR_DEPTH))
            }
            Some(locator) if locator.to_string().len() > limits::LOCATOR => Err(too_long("locator", limits::LOCATOR)),
            _ => Ok(locator),
        }
    }

    fn wake(&self) -> Result<Wake, String> {
        Ok(Wake {
            lane: self.optional("lane", "a string")?.unwrap_or_default(),
            kind: self.name("kind", limits::KIND)?,
            id: self.name("id", limits::ID)?,
            summary: within("summary", self.required("summary", "a string")?, limits::SUMMARY)?,
            class: match self.optional::<String>("class", "a string")?.as_deref() {
                None => None,
                Some("actionable") => Some(Class::Actionable),
                Some("digest") => Some(Class::Digest),
                Some(_) => return Err("class must be actionable or digest".into()),
            },
            locator: self.locator()?,
            hash: self.optional("hash", "a string")?.map(|hash| within("hash", hash, limits::HASH)).transpose()?,
        })
    }
}

fn within(name: &str, text: String, max: usize) -> Result<String, String> {
    if json_len(&text) > max { Err(too_long(name, max)) } else { Ok(text) }
}

fn too_long(name: &str, max: usize) -> String {
    format!("{name} is longer than {max} bytes")
}

fn depth(value: &Value) -> usize {
    match value {
        Value::Array(items) => 1 + items.iter().map(depth).max().unwrap_or(0),
        Value::Object(fields) => 1 + fields.values().map(depth).max().unwrap_or(0),
        _ => 0,
    }
}

/// The text of a JSON object that is meant to be a wake.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Draft(String);

impl Draft {
    /// Keeps `text`, whose parsed form is `fields`. Of a very large one it keeps the start of each known field.
    pub(super) fn new(text: &str, fields: &Fields) -> Self {
        if text.len() <= WHOLE {
            return Self(text.to_owned());
        }
        let mut kept = String::from("{");
        for name in ["lane"].into_iter().chain(REPLACEABLE) {
            let Some(raw) = fields.0.get(name) else { continue };
            let json = serde_json::from_str::<Value>(raw.get()).map_or_else(|_| raw.get().into(), |v| v.to_string());
            let json =
                if json.len() > CUT { Value::from(&json[..json.floor_char_boundary(CUT)]).to_string() } else { json };
            kept += &format!("\"{name}\":{json},");
        }
        Self(kept + "\"cut\":true}")
    }

    fn fields(&self) -> Fields<'_> {
        serde_json::from_str(&self.0).unwrap_or_default()
    }

    /// This wake, with the wake fields that `other` has in place of its own.
    pub(super) fn amended(&self, other: &Self) -> Self {
        let mut fields = self.fields();
        fields.0.extend(other.fields().0.into_iter().filter(|(name, _)| REPLACEABLE.contains(&name.as_str())));
        Self(serde_json::to_string(&fields.0).unwrap_or_default())
    }

    /// The wake for people to read: an object, or its text if other parsers might choke on it.
    pub(super) fn to_value(&self) -> Value {
        let parsed = serde_json::from_str(&self.0).ok().filter(|value| depth(value) <= 2 * limits::LOCATOR_DEPTH);
        parsed.unwrap_or_else(|| self.0.as_str().into())
    }

    pub(super) fn read(&self) -> Arrival<'_> {
        Arrival::new(self, &self.fields())
    }
}

/// A wake that has been read, sound or not.
pub(super) struct Arrival<'a> {
    pub draft: &'a Draft,
    wake: Result<Wake, Malformed>,
}

struct Malformed {
    kind: String,
    id: String,
    problem: String,
}

/// Why a wake does not pass.
pub(super) struct Hold {
    pub reason: HoldReason,
    pub detail: String,
}

impl<'a> Arrival<'a> {
    /// `fields` is the parsed form of the text that `draft` was made from.
    pub fn new(draft: &'a Draft, fields: &Fields) -> Self {
        let wake = fields.wake().map_err(|problem| Malformed {
            kind: fields.name("kind", limits::KIND).unwrap_or_default(),
            id: fields.name("id", limits::ID).unwrap_or_default(),
            problem,
        });
        Self { draft, wake }
    }

    /// The `kind` and `id`; empty where the wake has no usable one.
    pub fn names(&self) -> (&str, &str) {
        match &self.wake {
            Ok(Wake { kind, id, .. }) | Err(Malformed { kind, id, .. }) => (kind, id),
        }
    }

    pub fn pair(&self) -> Fingerprint {
        let (kind, id) = self.names();
        super::hashes::pair(kind, id)
    }

    /// The hash of a sound wake. A malformed one is never suppressed.
    pub fn hash(&self) -> Option<&str> {
        self.wake.as_ref().ok()?.hash.as_deref()
    }

    pub fn class(&self) -> Class {
        self.wake.as_ref().ok().and_then(|wake| wake.class).unwrap_or_default()
    }

    pub fn meet(&self, gate: Gate) -> Result<&Wake, Hold> {
        let wake = self.wake.as_ref();
        let wake = wake.map_err(|bad| Hold { reason: HoldReason::Malformed, detail: bad.problem.clone() })?;
        if wake.class != Some(Class::Digest) {
            gate.admit(wake.locator.as_ref()).map_err(|detail| Hold { reason: HoldReason::NoLocator, detail })?;
        }
        Ok(wake)
    }
}
