//! Takes a request to its operation, if its caller may go there.

use std::net::TcpListener;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use actix_web::dev::Server;
use actix_web::http::{Method, StatusCode};
use actix_web::{App, HttpRequest, HttpResponse, HttpServer, web};
use serde_json::Value;

use super::access::{Caller, Guard, Need};
use super::document::{Document, Handler, Operation};
use super::page::Page;
use super::routes::{AnyRoutes, Registered, Request};
use super::{Host, Problem, Response, lookups, reply, status};
use crate::api::Query;
use crate::kafka::Cluster;
use crate::redis::Lookup;
use crate::runtime::StatusBoard;
use crate::telemetry::Metrics;
use crate::text::{advice, percent_decode, quote};
use crate::topology::Topology;
use crate::trust::Signer;

const MAX_BODY: usize = 16 << 10;
const BODY_WITHIN: Duration = Duration::from_secs(10);

/// The most unknown parameters that an answer tells of.
const MAX_WARNINGS: usize = 5;

/// What the server answers from.
#[derive(Clone)]
pub(crate) struct Backend {
    pub topology: Topology,
    pub instance: String,
    pub board: Arc<StatusBoard>,
    pub metrics: Arc<Metrics>,
    pub lookup: Lookup,
    pub kafka: Cluster,
    pub guard: Guard,
    pub signer: Option<Arc<Signer>>,
}

/// The server, which runs once it is awaited or spawned, and stops only through its handle.
pub(crate) fn serve(listener: TcpListener, backend: Backend) -> std::io::Result<Server> {
    let answer = |router: web::Data<Router>, request: HttpRequest, body: web::Payload| async move {
        router.answer(&request, body).await.unwrap_or_else(Problem::into_response)
    };
    let app =
        move || App::new().app_data(web::Data::new(Router::new(backend.clone()))).default_service(web::to(answer));
    // A request whose caller has gone must not go on waiting.
    Ok(HttpServer::new(app)
        .h1_allow_half_closed(false)
        .workers(1)
        .disable_signals()
        .shutdown_timeout(1)
        .listen(listener)?
        .run())
}

struct Router {
    host: Host,
    document: Document,
    page: Page,
    added: Vec<Box<dyn AnyRoutes>>,
}

impl Router {
    fn new(backend: Backend) -> Self {
        let (topology, host) = (backend.topology.clone(), Host::new(backend));
        let added = topology.extensions.of::<Registered>().map(|routes| (routes.new)(host.clone())).collect();
        Self { document: Document::of(&topology), page: Page::new(), added, host }
    }

    /// It matches the path as it was sent. A router would decode it first, and lose the difference between `/` and `%2F`.
    async fn answer(&self, request: &HttpRequest, body: web::Payload) -> Result<HttpResponse, Problem> {
        let backend = self.host.backend();
        let (path, caller) = (request.uri().path(), backend.guard.caller(request));
        if !caller.is_known() && !matches!(path, "/" | "/healthz" | "/readyz") {
            return Err(Problem::unauthorized());
        }
        let mut query = parameters(request.query_string())?;
        let (operation, rest) = self.document.find(request.method(), path, query.contains_key("key"))?;
        let key = operation.key(rest, &mut query)?;
        let (own, _) = head(rest);
        let need = operation.need(key.as_deref());
        // The page holds no data. As the body of a refusal, it asks for the token.
        if !matches!(operation.handler, Handler::Page | Handler::Health | Handler::Readiness) {
            caller.may(&need)?;
        }
        let plan = &backend.topology.plan;
        let processor = match operation.handler {
            Handler::Keys | Handler::Table => Some(lookups::named(plan, own, operation.handler == Handler::Table)?),
            _ if let Some(kind) = &operation.kind => Some(lookups::of_type(plan, kind, query.remove("processor"))?),
            Handler::View | Handler::List => Some(lookups::named(plan, own, false)?),
            _ => None,
        };
        let described = self.document.described(operation, processor.map(|index| &*plan.processors[index].kind));
        let warnings = described.map_or(Ok(Vec::new()), |it| unknown(it, operation.is_lenient, &mut query))?;

        let host = &self.host;
        let (processor, key) = (processor.unwrap_or_default(), key.as_deref());
        let json = match operation.handler {
            Handler::Page => return Ok(reply::warned(self.page.response(caller.status()), &warnings)),
            Handler::Health | Handler::Readiness => {
                return Ok(reply::warned(reply::probe(&self.causes(operation.handler, &caller)), &warnings));
            }
            Handler::Metrics => {
                let metrics = reply::with(StatusCode::OK, Metrics::CONTENT_TYPE).body(backend.metrics.render());
                return Ok(reply::warned(metrics, &warnings));
            }
            Handler::Added(index) => {
                let own = Request::new(operation, &plan.processors[processor].name, key, query, request);
                return self.ask(index, own, body, need).await;
            }
            Handler::Document => self.document.json.clone(),
            Handler::Tasks => status::tasks(backend),
            Handler::Instances => status::instances(backend).await,
            Handler::Held => status::held(host, query).await?,
            Handler::Topology => status::topology(plan, &self.document),
            Handler::View => lookups::view(host, processor, key.unwrap_or_default(), &query).await?,
            Handler::List => lookups::list(host, processor, operation.kind.as_deref(), query).await?,
            Handler::Table => lookups::table(host, processor, key, query).await?,
            Handler::Keys => lookups::keys(host, processor, query).await?,
        };
        Ok(reply::warned(reply::json(StatusCode::OK, &with_warnings(json, &warnings)), &warnings))
    }

    /// Has an added route answer. A token that is withdrawn while it waits or streams gets nothing more.
    async fn ask(
        &self,
        index: usize,
        mut own: Request,
        body: web::Payload,
        need: Need,
    ) -> Result<HttpResponse, Problem> {
        let (guard, request) = (self.host.backend().guard.clone(), own.raw.clone());
        let is_post = request.method() == Method::POST;
        if is_post {
            let late = |_| Problem::new(408, "the body did not come in time");
            let body = tokio::time::timeout(BODY_WITHIN, body.to_bytes_limited(MAX_BODY)).await.map_err(late)?;
            let body = body.map_err(|_| Problem::new(413, format!("the body is over {MAX_BODY} bytes")))?;
            own.body = body.map_err(|why| Problem::bad_request(format!("the body cannot be read: {why}")))?.into();
        }
        let response: Response = self.added[index].answer(own).await?;
        let still_may = Rc::new(move || guard.caller(&request).may(&need));
        if !is_post {
            still_may()?;
        }
        Ok(response.into_response(move || still_may().is_ok()))
    }

    /// The causes name servers and topics, so only those who may see the status get them.
    fn causes(&self, probe: Handler, caller: &Caller) -> Vec<String> {
        let board = &self.host.backend().board;
        if probe == Handler::Health {
            return Vec::from_iter((!board.is_live()).then(|| "the poll loop has stopped turning".into()));
        }
        let causes = board.unready();
        if causes.is_empty() || caller.status() == StatusCode::OK { causes } else { vec!["not ready".into()] }
    }
}

pub(super) fn head(path: &str) -> (&str, &str) {
    path.split_once('/').unwrap_or((path, ""))
}

pub(super) fn decode(part: &str) -> Result<String, Problem> {
    percent_decode(part).ok_or_else(|| Problem::bad_request("the URL is not percent-encoded UTF-8: % is %25"))
}

pub(super) fn parameters(query: &str) -> Result<Query, Problem> {
    let pairs = query.split('&').filter(|pair| !pair.is_empty()).map(|pair| pair.replace('+', " "));
    let pairs = pairs.map(|pair| {
        let (name, value) = pair.split_once('=').unwrap_or((&pair, ""));
        Ok((decode(name)?, decode(value)?))
    });
    pairs.collect()
}

/// Refuses the parameters that an operation does not have. One that `is_lenient` drops them, and gives a warning of each.
pub(super) fn unknown(operation: &Operation, is_lenient: bool, query: &mut Query) -> Result<Vec<String>, Problem> {
    let known = Vec::from_iter(operation.parameters.iter().map(|(name, _)| name.as_str()));
    let unknown = Vec::from_iter(query.extract_if(.., |name, _| !known.contains(&name.as_str())));
    let hint = |name: &str| if known.is_empty() { "this route takes none".into() } else { advice(name, &known) };
    let warn = |(name, _): &(String, _)| format!("unknown parameter {}; {}", quote(name), hint(name));
    let warnings = Vec::from_iter(unknown.iter().take(MAX_WARNINGS).map(warn));
    if is_lenient || warnings.is_empty() { Ok(warnings) } else { Err(Problem::bad_request(&warnings[0])) }
}

fn with_warnings(mut json: Value, warnings: &[String]) -> Value {
    if let Some(fields) = json.as_object_mut().filter(|_| !warnings.is_empty()) {
        fields.entry("warnings").or_insert(warnings.into());
    }
    json
}
