//! Who is calling, and what they may do.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use actix_web::HttpRequest;
use actix_web::http::StatusCode;
use actix_web::http::header::AUTHORIZATION;
use sha2::{Digest, Sha256};

use super::Problem;
use super::document::Document;
use super::tokens::{Grant, Tokens};
use crate::topology::Topology;

/// Knows the hash of the token for the status and every look-up, and the tokens that each reach some keys.
#[derive(Clone)]
pub(crate) struct Guard {
    general: Option<[u8; 32]>,
    tokens: Option<Arc<Tokens>>,
}

pub(super) struct Caller {
    /// It may read everything.
    is_general: bool,
    grant: Option<Arc<Grant>>,
}

/// What an operation asks of its caller.
pub(super) struct Need {
    /// The permission, the type of processor and the key by which a token for some keys may do it.
    pub scoped: Option<(String, (String, String))>,
    /// Only such a token may.
    pub writes: bool,
}

impl Guard {
    pub fn new(token: Option<&str>, tokens: Option<PathBuf>, topology: &Topology) -> Result<Self, String> {
        let tokens = tokens.map(|file| Tokens::load(file, &Document::of(topology))).transpose()?.map(Arc::new);
        Ok(Self { general: token.map(|token| Sha256::digest(token.trim_ascii()).into()), tokens })
    }

    /// Reads the file of tokens again whenever it has changed.
    pub async fn reload(self) {
        while let Some(tokens) = self.tokens.clone() {
            tokio::time::sleep(Duration::from_secs(1)).await;
            match tokio::task::spawn_blocking(move || tokens.reload()).await {
                Ok(Some(Ok(count))) => tracing::info!("the file of tokens changed, and has {count}"),
                Ok(Some(Err(why))) => tracing::warn!("the file of tokens is bad, so the old ones stay: {why}"),
                Ok(None) | Err(_) => {}
            }
        }
    }

    /// It compares only hashes, so the time taken tells nothing of a token or its length.
    pub(super) fn caller(&self, request: &HttpRequest) -> Caller {
        let header = request.headers().get(AUTHORIZATION).map_or(&[][..], |value| value.as_bytes());
        let parts = header.split_at_checked("Bearer ".len()).map(|(scheme, token)| (scheme, token.trim_ascii()));
        let token = parts.filter(|(scheme, token)| scheme.eq_ignore_ascii_case(b"Bearer ") && !token.is_empty());
        let hash = token.map(|(_, token)| <[u8; 32]>::from(Sha256::digest(token)));
        Caller {
            is_general: self.general.map_or(self.tokens.is_none(), |general| hash == Some(general)),
            grant: self.tokens.as_ref().zip(hash).and_then(|(tokens, hash)| tokens.grant(&hash)),
        }
    }
}

impl Caller {
    pub fn is_known(&self) -> bool {
        self.is_general || self.grant.is_some()
    }

    /// That of the status page, for this caller.
    pub fn status(&self) -> StatusCode {
        match self {
            Self { is_general: true, .. } => StatusCode::OK,
            Self { grant: Some(_), .. } => StatusCode::FORBIDDEN,
            Self { grant: None, .. } => StatusCode::UNAUTHORIZED,
        }
    }

    pub fn may(&self, Need { scoped, writes }: &Need) -> Result<(), Problem> {
        let forbidden = |why: String| Err(Problem::new(403, why));
        match (&self.grant, scoped) {
            _ if self.is_general && !writes => Ok(()),
            _ if !self.is_known() => Err(Problem::unauthorized()),
            (Some(grant), Some((_, (kind, key)))) if !grant.reaches(kind, key) => {
                forbidden(format!("{key:?} is not among the {kind} of token {:?}", grant.name))
            }
            (Some(grant), Some((permission, _))) if !grant.can.contains(permission) => {
                forbidden(format!("token {:?} cannot {permission}", grant.name))
            }
            (Some(_), Some(_)) => Ok(()),
            (Some(grant), None) => forbidden(format!("token {:?} reaches only its own keys", grant.name)),
            (None, scoped) => {
                let permission = scoped.as_ref().map_or("do this", |(permission, _)| permission);
                forbidden(format!("only a token of `run --tokens` can {permission}"))
            }
        }
    }
}
