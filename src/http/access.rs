//! The bearer token.

use actix_web::HttpRequest;
use actix_web::http::header::AUTHORIZATION;
use sha2::{Digest, Sha256};

/// Knows the token's hash, if there is a token.
pub(super) struct Guard(Option<[u8; 32]>);

impl Guard {
    pub fn new(token: Option<&str>) -> Self {
        Self(token.map(|token| Sha256::digest(token.trim_ascii()).into()))
    }

    /// Compares hashes, and every byte of them, so the time taken tells nothing of the token or its length.
    pub fn admits(&self, request: &HttpRequest) -> bool {
        let Some(expected) = &self.0 else { return true };
        let header = request.headers().get(AUTHORIZATION).map_or(&[][..], |value| value.as_bytes());
        let Some((scheme, token)) = header.split_at_checked("Bearer ".len()) else { return false };
        let token = token.trim_ascii();
        let difference = Sha256::digest(token).iter().zip(expected).fold(0, |bits, (a, b)| bits | (a ^ b));
        scheme.eq_ignore_ascii_case(b"Bearer ") && !token.is_empty() && std::hint::black_box(difference) == 0
    }
}
