//! The attribute `signature`, a detached JWS, and the message that it signs.

use std::sync::LazyLock;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use sha2::{Digest, Sha256};

use crate::record::json::{self, Canonical, SyntaxError};
use crate::record::{Event, Reason, Unfit};

/// The longest protected header that is read, in its base64url form.
const MAX_PROTECTED: usize = 16 << 10;

/// `URL_SAFE_NO_PAD`, with the processor's vector instructions where the crate knows them.
#[cfg(any(target_arch = "x86_64", all(target_arch = "aarch64", target_feature = "neon")))]
static BASE64: LazyLock<base64::engine::Simd> =
    LazyLock::new(|| base64::engine::Simd::url_safe(base64::engine::general_purpose::NO_PAD));
#[cfg(not(any(target_arch = "x86_64", all(target_arch = "aarch64", target_feature = "neon"))))]
static BASE64: LazyLock<base64::engine::GeneralPurpose> = LazyLock::new(|| URL_SAFE_NO_PAD);

/// `PROTECTED..SIGNATURE`.
pub(super) struct Token<'a> {
    pub protected: &'a str,
    pub signature: [u8; 64],
}

impl<'a> Token<'a> {
    pub fn parse(text: &'a str) -> Result<Self, Unfit> {
        let parts = text.split_once('.').and_then(|(protected, rest)| Some((protected, rest.strip_prefix('.')?)));
        let (protected, encoded) = parts.ok_or_else(|| bad("the signature is not of the form PROTECTED..SIGNATURE"))?;
        let mut signature = [0; 64];
        match URL_SAFE_NO_PAD.decode_slice(encoded, &mut signature) {
            Ok(64) => Ok(Self { protected, signature }),
            _ => Err(bad("the signature is not 64 bytes in base64url without padding")),
        }
    }

    /// The key that the protected header names, if it names one.
    pub fn kid(&self) -> Result<Option<String>, Unfit> {
        if self.protected.len() > MAX_PROTECTED {
            return Err(bad("the protected header is longer than 16 KiB"));
        }
        let json = URL_SAFE_NO_PAD.decode(self.protected).ok();
        let header: Option<serde_json::Map<_, _>> = json.and_then(|json| serde_json::from_slice(&json).ok());
        let mut header = header.ok_or_else(|| bad("the protected header is not a JSON object in base64url"))?;
        if header.get("alg").is_none_or(|alg| alg != "EdDSA") {
            return Err(bad("the protected header's alg is not EdDSA"));
        }
        serde_json::from_value(header.remove("kid").unwrap_or_default())
            .map_err(|_| bad("the protected header's kid is not a string"))
    }
}

fn bad(detail: &str) -> Unfit {
    Unfit::new(Reason::BadSignature, detail)
}

/// Builds signed messages. It keeps its buffers from one event to the next.
#[derive(Default)]
pub(super) struct Messages {
    json: Canonical,
    canonical: Vec<u8>,
}

impl Messages {
    /// Appends the message that an event's signature covers. It fails only for data that nests too deep.
    pub fn append(&mut self, protected: &str, event: &Event, out: &mut Vec<u8>) -> Result<(), Unfit> {
        let canonical = self.canonical(event)?;
        out.extend_from_slice(protected.as_bytes());
        out.push(b'.');
        let start = out.len();
        out.resize(start + (canonical.len() * 4).div_ceil(3), 0);
        BASE64.encode_slice(canonical, &mut out[start..]).expect("room was made for the encoding");
        Ok(())
    }

    /// The canonical string.
    pub fn canonical(&mut self, event: &Event) -> Result<&[u8], Unfit> {
        let mut digest = [0; 64];
        hex::encode_to_slice(self.digest(event)?, &mut digest).expect("32 bytes make 64 digits");
        let out = &mut self.canonical;
        out.clear();
        for (name, value) in event.signed_attributes() {
            counted(name, out);
            out.push(b'=');
            counted(value, out);
            out.push(b'\n');
        }
        out.extend_from_slice(b"10:datadigest=71:sha256:");
        out.extend_from_slice(&digest);
        Ok(out)
    }

    fn digest(&mut self, event: &Event) -> Result<[u8; 32], Unfit> {
        let is_json = event.attribute("datacontenttype").is_none_or(|ty| ty.starts_with("application/json"));
        let hashed = match str::from_utf8(event.data()) {
            Ok("") | Err(_) => event.data(),
            Ok(text) if is_json => match self.json.of(text) {
                Ok(b"null") => b"",
                Ok(canonical) => canonical,
                Err(SyntaxError::TooDeep) => return Err(SyntaxError::TooDeep.unfit("data")),
                Err(SyntaxError::Unexpected(_) | SyntaxError::CutShort) => event.data(),
            },
            Ok(text) => {
                self.canonical.clear();
                json::quote(text, &mut self.canonical);
                &self.canonical
            }
        };
        Ok(Sha256::digest(hashed).into())
    }
}

/// Writes `LENGTH:text`, the length in code points.
#[inline]
fn counted(text: &str, out: &mut Vec<u8>) {
    match if text.is_ascii() { text.len() } else { text.chars().count() } {
        len @ ..10 => out.extend_from_slice(&[b'0' + len as u8, b':']),
        len @ ..100 => out.extend_from_slice(&[b'0' + len as u8 / 10, b'0' + len as u8 % 10, b':']),
        len => out.extend(itoa::Buffer::new().format(len).bytes().chain([b':'])),
    }
    out.extend_from_slice(text.as_bytes());
}
