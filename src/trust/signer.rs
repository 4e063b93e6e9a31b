//! Signs events.

use std::path::Path;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use ed25519_zebra::{SigningKey, VerificationKey};

use super::keys::decode_key;
use super::token::Messages;
use crate::record::Unfit;
use crate::record::{self, Event, Record};
use crate::text::file;

/// A private key and its id.
pub struct Signer {
    key: SigningKey,
    kid: String,
    protected: String,
}

impl Signer {
    pub(crate) fn new(seed: [u8; 32], kid: &str) -> Self {
        let header = serde_json::json!({"alg": "EdDSA", "kid": kid, "typ": "ce+jws"});
        Self { key: seed.into(), kid: kid.to_owned(), protected: URL_SAFE_NO_PAD.encode(header.to_string()) }
    }

    /// Reads a file that holds a 32-byte seed, in hex or base64. No error quotes the file.
    pub(crate) fn load(file: &Path, kid: &str) -> Result<Self, String> {
        let seed = file::read(file).and_then(|text| match text.trim_start().chars().next() {
            Some('{') => Err("it is JSON, like a file of public keys; give the seed that keygen wrote".into()),
            _ if text.contains("-----BEGIN") => Err("it is PEM; give the 32-byte seed in hex or base64".into()),
            _ => decode_key(&text).ok_or_else(|| "it does not hold a 32-byte seed in hex or base64".into()),
        });
        Ok(Self::new(seed.map_err(|why| format!("signing key {}: {why}", file.display()))?, kid))
    }

    pub(crate) fn kid(&self) -> &str {
        &self.kid
    }

    pub(crate) fn public_key(&self) -> [u8; 32] {
        VerificationKey::from(&self.key).into()
    }

    /// Signs the event in a record, in either content mode, in place of any signature that it has.
    pub fn sign(&self, record: &mut Record) -> Result<(), Unfit> {
        let event = Event::decode(record)?;
        let mut message = Vec::with_capacity(1024);
        Messages::default().append(&self.protected, &event, &mut message)?;
        let token = format!("{}..{}", self.protected, URL_SAFE_NO_PAD.encode(self.key.sign(&message).to_bytes()));
        if event.is_structured() {
            let mut value = b"{".to_vec();
            let members = record::members(record)?;
            for (name, member) in members.iter().filter(|(name, _)| !name.eq_ignore_ascii_case(b"signature")) {
                record::json::quote(&String::from_utf8_lossy(name), &mut value);
                value.extend([b":", member.raw(), b","].concat());
            }
            value.extend(format!("\"signature\":\"{token}\"}}").bytes());
            record.value = Some(value.into());
        } else {
            record.headers.retain(|(name, _)| !name.eq_ignore_ascii_case(b"ce_signature"));
            record.push_header("ce_signature", token);
        }
        Ok(())
    }
}
