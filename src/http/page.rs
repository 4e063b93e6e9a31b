//! The status page: one document, whose policy lets only its own style and script run.

use actix_web::HttpResponse;
use actix_web::http::{StatusCode, header};
use actix_web::web::Bytes;
use base64::prelude::{BASE64_STANDARD, Engine};
use sha2::{Digest, Sha256};

use super::reply;

const HTML: &str = include_str!("page/index.html");
const STYLE: &str = include_str!("page/style.css");
const SCRIPT: &str = concat!(
    include_str!("page/dom.js"),
    include_str!("page/graph.js"),
    include_str!("page/view.js"),
    include_str!("page/lookup.js"),
    include_str!("page/status.js"),
);

pub(super) struct Page {
    html: Bytes,
    policy: String,
}

impl Page {
    /// The style and script are inlined, so that the token can guard every other path.
    pub fn new() -> Self {
        // A browser hashes them with its own line endings, whatever the checkout had.
        let (style, script) = (STYLE.replace("\r\n", "\n"), SCRIPT.replace("\r\n", "\n"));
        let hash = |source: &str| BASE64_STANDARD.encode(Sha256::digest(source));
        let policy = format!(
            "{}; style-src 'sha256-{}'; script-src 'sha256-{}'; connect-src 'self'; img-src data:; \
             require-trusted-types-for 'script'",
            reply::POLICY,
            hash(&style),
            hash(&script),
        );
        let html = HTML.replacen("<style></style>", &format!("<style>{style}</style>"), 1).replacen(
            "<script></script>",
            &format!("<script>{script}</script>"),
            1,
        );
        Self { html: html.into(), policy }
    }

    pub fn response(&self, status: StatusCode) -> HttpResponse {
        reply::with(status, "text/html; charset=utf-8")
            .insert_header((header::CONTENT_SECURITY_POLICY, self.policy.as_str()))
            .body(self.html.clone())
    }
}
