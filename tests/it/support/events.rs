//! Events as their producers write them, with a signer that shares no code with the product's.

use std::collections::{BTreeMap, HashMap};
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU64, Ordering};

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD as BASE64;
use ed25519_zebra::SigningKey;
use serde_json::{Map, Value, json};
use sha2::{Digest, Sha256};

const SIGNED: &str = "agent causationid correlationid datacontenttype depth final groupid id mode phase sequence \
    sessionuuid source specversion subject submitter submitteriss time type userkey";

#[derive(Clone, Debug)]
pub struct Event {
    pub key: String,
    pub attributes: BTreeMap<&'static str, String>,
    pub data: String,
}

impl Event {
    /// An event of the present time, with an id of its own.
    pub fn new(kind: &str, key: &str, mut data: Value) -> Self {
        static IDS: AtomicU64 = AtomicU64::new(1);
        data.sort_all_objects();
        Self { key: key.into(), attributes: BTreeMap::new(), data: data.to_string() }
            .with("specversion", "1.0")
            .with("type", kind)
            .with("source", "example://agents")
            .with("id", format!("t-{}", IDS.fetch_add(1, Ordering::Relaxed)))
            .with("time", format!("{:.3}", jiff::Timestamp::now()))
            .with("datacontenttype", "application/json")
    }

    /// `data` has any of `expected`, `min_success`, `deadline_utc` and `label`. The key `bridge-1` may sign it.
    pub fn started(group: &str, data: Value) -> Self {
        Self::new("dev.rossoctl.agent.group.started.v1", group, data).with("groupid", group)
    }

    /// The keys `runner-1` and `runner-2` may sign it.
    pub fn terminal(group: &str, member: &str, succeeded: bool) -> Self {
        Self::response(group, member, if succeeded { "result" } else { "error" }, true)
    }

    pub fn frame(group: &str, member: &str) -> Self {
        Self::response(group, member, "stdout", false)
    }

    fn response(group: &str, member: &str, phase: &str, last: bool) -> Self {
        Self::new("dev.rossoctl.agent.response.v1", member, json!({"text": "done", "type": phase}))
            .with("groupid", group)
            .with("correlationid", member)
            .with("sequence", "1")
            .with("phase", phase)
            .with("final", last.to_string())
    }

    pub fn with(mut self, attribute: &'static str, value: impl Into<String>) -> Self {
        self.attributes.insert(attribute, value.into());
        self
    }

    /// Signs with the test key whose seed is the SHA-256 of `kid`. The data is hashed as it stands, which is right
    /// for what `new` makes of ASCII text and integers.
    pub fn signed(self, kid: &str) -> Self {
        fn derive(kid: &str) -> SigningKey {
            SigningKey::from(<[u8; 32]>::from(Sha256::digest(kid)))
        }
        static USUAL: LazyLock<HashMap<&str, SigningKey>> =
            LazyLock::new(|| ["runner-1", "runner-2", "bridge-1"].map(|kid| (kid, derive(kid))).into());

        let field = |name: &str, value: &str| format!("{}:{name}={}:{value}", name.len(), value.chars().count());
        let present =
            |name| self.attributes.get(name).filter(|value| !value.is_empty()).map(|value| field(name, value));
        let mut fields: Vec<_> = SIGNED.split(' ').filter_map(present).collect();
        fields.push(field("datadigest", &format!("sha256:{}", hex::encode(Sha256::digest(&self.data)))));

        let protected = BASE64.encode(format!(r#"{{"alg":"EdDSA","kid":"{kid}","typ":"ce+jws"}}"#));
        let message = format!("{protected}.{}", BASE64.encode(fields.join("\n")));
        let signature = match USUAL.get(kid) {
            Some(key) => key.sign(message.as_bytes()),
            None => derive(kid).sign(message.as_bytes()),
        };
        self.with("signature", format!("{protected}..{}", BASE64.encode(signature.to_bytes())))
    }

    pub fn headers(&self) -> impl Iterator<Item = (String, &str)> {
        self.attributes.iter().map(|(name, value)| (["ce_", name].concat(), value.as_str()))
    }

    /// As a record line.
    pub fn line(&self, topic: &str) -> Value {
        let headers: Map<_, _> = self.headers().map(|(name, value)| (name, value.into())).collect();
        json!({"topic": topic, "key": self.key, "headers": headers, "payload": self.data})
    }
}
