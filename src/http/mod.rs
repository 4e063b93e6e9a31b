//! The probes, the metrics, the read-only API and the status page.

mod access;
mod api;
mod page;
mod reply;
#[cfg(test)]
mod tests;

use std::net::TcpListener;
use std::sync::Arc;

use actix_web::dev::Server;
use actix_web::http::{Method, StatusCode};
use actix_web::{App, HttpRequest, HttpResponse, HttpServer, web};

use self::access::Guard;
use self::api::Api;
use self::page::Page;
use self::reply::Problem;
use crate::engine::Plan;
use crate::redis::Lookup;
use crate::runtime::StatusBoard;
use crate::telemetry::Metrics;

/// What the server answers from.
pub(crate) struct Backend {
    pub plan: Arc<Plan>,
    pub instance: String,
    pub board: Arc<StatusBoard>,
    pub metrics: Arc<Metrics>,
    pub lookup: Lookup,
    /// Guards all but the probes.
    pub token: Option<String>,
}

/// The server, which runs once it is awaited or spawned, and stops only through its handle.
pub(crate) fn serve(listener: TcpListener, backend: Backend) -> std::io::Result<Server> {
    let guard = Guard::new(backend.token.as_deref());
    let routes = web::Data::new(Routes { guard, page: Page::new(), api: Api::new(backend) });
    let answer = |routes: web::Data<Routes>, request: HttpRequest| async move {
        routes.answer(&request).await.unwrap_or_else(Problem::into_response)
    };
    let app = move || App::new().app_data(routes.clone()).default_service(web::to(answer));
    Ok(HttpServer::new(app).workers(1).disable_signals().shutdown_timeout(1).listen(listener)?.run())
}

struct Routes {
    guard: Guard,
    page: Page,
    api: Api,
}

impl Routes {
    /// It matches the path as it was sent. A router would decode it first, and lose the difference
    /// between `/` and `%2F`.
    async fn answer(&self, request: &HttpRequest) -> Result<HttpResponse, Problem> {
        let (path, backend) = (request.uri().path(), self.api.backend());
        let admitted = matches!(path, "/healthz" | "/readyz") || self.guard.admits(request);
        if !admitted && path != "/" {
            return Err(Problem::new(StatusCode::UNAUTHORIZED, "send the token as `Authorization: Bearer TOKEN`"));
        }
        if !matches!(*request.method(), Method::GET | Method::HEAD) {
            let why = "HTTP changes nothing here: every write goes through Kafka";
            return Err(Problem::new(StatusCode::METHOD_NOT_ALLOWED, why));
        }
        match path {
            // The page holds no data. As the body of a refusal, it asks for the token.
            "/" => Ok(self.page.response(if admitted { StatusCode::OK } else { StatusCode::UNAUTHORIZED })),
            "/healthz" if backend.board.is_live() => Ok(reply::probe(&[])),
            "/healthz" => Ok(reply::probe(&["the poll loop has stopped turning".into()])),
            "/readyz" => Ok(reply::probe(&self.readiness(request))),
            "/metrics" => Ok(reply::with(StatusCode::OK, Metrics::CONTENT_TYPE).body(backend.metrics.render())),
            _ => Ok(reply::json(StatusCode::OK, &self.api.answer(path, request.query_string()).await?)),
        }
    }

    /// The causes name servers and topics, so only those who may see the status get them.
    fn readiness(&self, request: &HttpRequest) -> Vec<String> {
        let causes = self.api.backend().board.unready();
        if causes.is_empty() || self.guard.admits(request) { causes } else { vec!["not ready".into()] }
    }
}
