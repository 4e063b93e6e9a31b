//! Responses, each with the headers that keep a browser from acting on its body.

use actix_web::http::{StatusCode, header};
use actix_web::{HttpResponse, HttpResponseBuilder};
use serde_json::{Value, json};

use crate::text::plain;

/// What holds for every response. The page adds to it.
pub(super) const POLICY: &str = "default-src 'none'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'";

/// Why a request gets no answer.
#[derive(Debug)]
pub(super) struct Problem {
    pub status: StatusCode,
    pub why: String,
}

impl Problem {
    pub fn new(status: StatusCode, why: impl Into<String>) -> Self {
        Self { status, why: why.into() }
    }

    pub fn bad_request(why: impl Into<String>) -> Self {
        Self::new(StatusCode::BAD_REQUEST, why)
    }

    pub fn not_found(why: impl Into<String>) -> Self {
        Self::new(StatusCode::NOT_FOUND, why)
    }

    pub fn unavailable(why: impl Into<String>) -> Self {
        Self::new(StatusCode::SERVICE_UNAVAILABLE, why)
    }

    pub fn into_response(self) -> HttpResponse {
        json(self.status, &json!({"error": self.why}))
    }
}

/// The start of any response.
pub(super) fn with(status: StatusCode, content_type: &'static str) -> HttpResponseBuilder {
    let mut response = HttpResponse::build(status);
    response
        .content_type(content_type)
        .insert_header((header::CACHE_CONTROL, "no-store"))
        .insert_header((header::CONTENT_SECURITY_POLICY, POLICY))
        .insert_header((header::REFERRER_POLICY, "no-referrer"))
        .insert_header((header::X_CONTENT_TYPE_OPTIONS, "nosniff"));
    match status {
        StatusCode::UNAUTHORIZED => response.insert_header((header::WWW_AUTHENTICATE, "Bearer realm=\"tidemark\"")),
        StatusCode::METHOD_NOT_ALLOWED => response.insert_header((header::ALLOW, "GET, HEAD")),
        StatusCode::SERVICE_UNAVAILABLE => response.insert_header((header::RETRY_AFTER, "1")),
        _ => &mut response,
    };
    response
}

pub(super) fn json(status: StatusCode, body: &Value) -> HttpResponse {
    with(status, "application/json").body(format!("{body}\n"))
}

/// `ok`, or a line for each cause of failure.
pub(super) fn probe(causes: &[String]) -> HttpResponse {
    const TEXT: &str = "text/plain; charset=utf-8";
    if causes.is_empty() {
        return with(StatusCode::OK, TEXT).body("ok\n");
    }
    with(StatusCode::SERVICE_UNAVAILABLE, TEXT).body(causes.iter().map(|why| plain(why) + "\n").collect::<String>())
}
