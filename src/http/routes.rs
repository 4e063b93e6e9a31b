//! What a program's own routes are written against.

use actix_web::HttpRequest;
use actix_web::http::header::{Accept, Header};
use futures_util::FutureExt;
use futures_util::future::LocalBoxFuture;
use serde_json::Value;

use super::document::Operation;
use super::{Host, Problem, Response};
use crate::api::Query;
use crate::topology::{Extension, Registry};

/// Routes of the form `/v1/TYPE/{key}/ACTION`, for types whose [profile](crate::Profile::route) has a route.
///
/// They all run on one thread, and must not block it.
pub trait Routes: Sized + 'static {
    /// Their part of the OpenAPI document, as YAML or JSON, and the schemas that it refers to by name. A request reaches only
    /// a `get` or a `post` that is there, and only with its parameters.
    ///
    /// An operation's `x-permission` is the word in a token's `can` that lets it in. Only such a token reaches a `post`.
    /// The document may also describe `/v1/TYPE` and `/v1/TYPE/{key}`, which the processor's list and view answer.
    fn document() -> (&'static str, serde_json::Map<String, Value>);

    /// Makes them when the server starts.
    fn new(host: Host) -> Self;

    /// Answers a request.
    fn answer(&self, request: Request) -> impl Future<Output = Result<Response, Problem>>;
}

/// A request whose caller may make it.
#[non_exhaustive]
pub struct Request {
    /// The `operationId`.
    pub operation: String,
    /// The name of the processor.
    pub processor: String,
    /// The key in the path, decoded.
    pub key: String,
    /// The other parameters.
    pub query: Query,
    /// A `post`'s body, of at most 16 KiB.
    pub body: Vec<u8>,
    pub(super) raw: HttpRequest,
}

impl Request {
    pub(super) fn new(
        operation: &Operation,
        processor: &str,
        key: Option<&str>,
        query: Query,
        raw: &HttpRequest,
    ) -> Self {
        let (operation, processor, key) = (operation.id.clone(), processor.into(), key.unwrap_or_default().into());
        Self { operation, processor, key, query, body: Vec::new(), raw: raw.clone() }
    }

    /// A header's value, if it is ASCII.
    pub fn header(&self, name: &str) -> Option<&str> {
        self.raw.headers().get(name)?.to_str().ok()
    }

    /// Which of these media types `Accept` likes best. If it names none of them, the first.
    pub fn preferred(&self, offered: &[&'static str]) -> &'static str {
        let accepted = Accept::parse(&self.raw).map(|accept| accept.ranked()).unwrap_or_default();
        let fitting = |wanted: &str| {
            let start = wanted.trim_end_matches(['*', '/']);
            offered.iter().find(|own| **own == wanted || wanted.ends_with('*') && own.starts_with(start))
        };
        accepted.iter().find_map(|wanted| fitting(wanted.essence_str())).unwrap_or(&offered[0])
    }
}

/// [`Routes`], without their type.
pub(super) trait AnyRoutes {
    fn answer(&self, request: Request) -> LocalBoxFuture<'_, Result<Response, Problem>>;
}

impl<R: Routes> AnyRoutes for R {
    fn answer(&self, request: Request) -> LocalBoxFuture<'_, Result<Response, Problem>> {
        Routes::answer(self, request).boxed_local()
    }
}

pub(super) struct Registered {
    pub document: fn() -> (&'static str, serde_json::Map<String, Value>),
    pub new: fn(Host) -> Box<dyn AnyRoutes>,
}

impl Extension for Registered {}

impl Registry {
    /// Adds routes to the server of each topology that is made with this registry.
    #[must_use]
    pub fn routes<R: Routes>(self) -> Self {
        self.extend(Registered { document: R::document, new: |host| Box::new(R::new(host)) })
    }
}
