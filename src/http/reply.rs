//! Responses, each with the headers that keep a browser from acting on its body.

use std::convert::Infallible;

use actix_web::http::{StatusCode, header};
use actix_web::web::Bytes;
use actix_web::{HttpResponse, HttpResponseBuilder};
use futures_util::stream::{self, LocalBoxStream, StreamExt};
use serde_json::{Value, json};

use crate::redis::LookupError;
use crate::text::plain;

/// What holds for every response. The page adds to it.
pub(super) const POLICY: &str = "default-src 'none'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'";

const JSON: &str = "application/json";

/// Why a request gets no answer. It is sent as `{"error": WHY}`.
#[derive(Clone, Debug)]
pub struct Problem {
    pub(super) status: StatusCode,
    pub(super) why: String,
}

impl Problem {
    /// One with any status.
    pub fn new(status: u16, why: impl Into<String>) -> Self {
        Self { status: code(status), why: why.into() }
    }

    /// 400.
    pub fn bad_request(why: impl Into<String>) -> Self {
        Self::new(400, why)
    }

    /// 404.
    pub fn not_found(why: impl Into<String>) -> Self {
        Self::new(404, why)
    }

    /// 503: ask again.
    pub fn unavailable(why: impl Into<String>) -> Self {
        Self::new(503, why)
    }

    pub(super) fn unauthorized() -> Self {
        Self::new(401, "send the token as `Authorization: Bearer TOKEN`")
    }

    pub(super) fn is_passing(&self) -> bool {
        self.status == StatusCode::SERVICE_UNAVAILABLE
    }

    pub(super) fn into_response(self) -> HttpResponse {
        json(self.status, &json!({"error": self.why}))
    }
}

impl From<LookupError> for Problem {
    fn from(why: LookupError) -> Self {
        match why {
            LookupError::Unavailable(why) => Self::unavailable(why),
            LookupError::Query(why) => Self::bad_request(why),
            LookupError::Failed(why) => Self::new(500, why),
        }
    }
}

/// The answer of an added route.
pub struct Response {
    status: StatusCode,
    content_type: &'static str,
    body: Body,
}

enum Body {
    Whole(String),
    Parts(LocalBoxStream<'static, String>),
}

impl Response {
    /// One with this body.
    pub fn new(status: u16, content_type: &'static str, body: String) -> Self {
        Self { status: code(status), content_type, body: Body::Whole(body) }
    }

    /// One with a line of JSON.
    pub fn json(status: u16, body: &Value) -> Self {
        Self::new(status, JSON, format!("{body}\n"))
    }

    /// One that sends a part each time that `next` gives one, until it gives none or the caller has gone. That is noticed
    /// only when a part is sent.
    pub fn parts<S: 'static, F: Future<Output = Option<(String, S)>> + 'static>(
        content_type: &'static str,
        start: S,
        next: impl FnMut(S) -> F + 'static,
    ) -> Self {
        Self { status: StatusCode::OK, content_type, body: Body::Parts(stream::unfold(start, next).boxed_local()) }
    }

    pub(super) fn into_response(self, may_go_on: impl Fn() -> bool + 'static) -> HttpResponse {
        let mut response = with(self.status, self.content_type);
        match self.body {
            Body::Whole(body) => response.body(body),
            Body::Parts(parts) => {
                let parts = parts.take_while(move |_| std::future::ready(may_go_on()));
                // It asks nginx not to gather them.
                response.insert_header(("x-accel-buffering", "no"));
                response.streaming(parts.map(|part| Ok::<_, Infallible>(Bytes::from(part))))
            }
        }
    }
}

fn code(status: u16) -> StatusCode {
    StatusCode::from_u16(status).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR)
}

/// Adds a `Warning` header for each, in the characters that one can have.
pub(super) fn warned(mut response: HttpResponse, warnings: &[String]) -> HttpResponse {
    for warning in warnings {
        let text = warning.replace(['"', '\\'], "'").replace(|c: char| c != ' ' && !c.is_ascii_graphic(), "?");
        let value = format!("299 tidemark \"{text}\"").try_into().expect("it is visible ASCII");
        response.headers_mut().append(header::WARNING, value);
    }
    response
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
    with(status, JSON).body(format!("{body}\n"))
}

/// `ok`, or a line for each cause of failure.
pub(super) fn probe(causes: &[String]) -> HttpResponse {
    const TEXT: &str = "text/plain; charset=utf-8";
    if causes.is_empty() {
        return with(StatusCode::OK, TEXT).body("ok\n");
    }
    with(StatusCode::SERVICE_UNAVAILABLE, TEXT).body(causes.iter().map(|why| plain(why) + "\n").collect::<String>())
}
