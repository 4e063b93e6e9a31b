//! Where OAUTHBEARER tokens come from.

use std::path::{Path, PathBuf};

use base64::Engine as _;
use rdkafka::client::OAuthToken;

use super::msk::Signer;
use crate::record::Time;
use crate::text::file;

/// How soon a client asks for a token again, at the latest.
const TOKEN_LASTS_MILLIS: i64 = 300_000;

#[derive(Clone, Default)]
pub(super) enum Tokens {
    #[default]
    None,
    File(PathBuf),
    Msk(Signer),
}

impl Tokens {
    /// A token to sign in with now. It blocks.
    pub fn next(&self) -> Result<OAuthToken, String> {
        let token = match self {
            Self::None => Err("give --kafka-token-file, or set sasl.oauthbearer.method=oidc".to_owned()),
            Self::File(file) => from_file(file),
            Self::Msk(signer) => signer.token(),
        }?;
        Ok(OAuthToken { lifetime_ms: token.lifetime_ms.min(Time::now().millis() + TOKEN_LASTS_MILLIS), ..token })
    }
}

fn from_file(file: &Path) -> Result<OAuthToken, String> {
    let token = file::read(file).map_err(|why| format!("{}: {why}", file.display()))?.trim().to_owned();
    let claims = token.split('.').nth(1).and_then(|part| base64::prelude::BASE64_URL_SAFE_NO_PAD.decode(part).ok());
    let claims: serde_json::Value = claims.and_then(|json| serde_json::from_slice(&json).ok()).unwrap_or_default();
    let lifetime_ms = claims["exp"].as_f64().map_or(i64::MAX, |seconds| (seconds * 1e3) as i64);
    let principal_name = claims["sub"].as_str().unwrap_or("tidemark").to_owned();
    Ok(OAuthToken { token, principal_name, lifetime_ms })
}
