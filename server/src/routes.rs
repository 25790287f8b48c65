//! Takes each request past the gate to its handler, and logs it.

use std::sync::Arc;
use std::time::Instant;

use axum::Router;
use axum::extract::{MatchedPath, Request};
use axum::http::{Method, StatusCode, Uri};
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use hyper::service::Service as _;
use hyper_util::service::TowerToHyperService;

use crate::failure::{Failure, Result};
use crate::service::Service;
use crate::{gate, metrics};

pub struct Routes {
    service: Arc<Service>,
    /// What the API key opens.
    api: Table,
}

/// The log's name for a route: one of a fixed set, which no client can add to.
#[derive(Clone)]
struct Name(String);

impl Routes {
    pub fn new(service: Arc<Service>) -> Self {
        let api = Router::new().route("/metrics", get(metrics::report));
        Self { api: Table::new(api.with_state(service.clone())), service }
    }

    pub async fn answer(&self, request: Request) -> Response {
        let (started, method) = (Instant::now(), request.method().clone());
        let response = self.dispatch(request).await.into_response();
        let (status, elapsed) = (response.status(), started.elapsed());
        let route = response.extensions().get::<Name>().map_or("other", |name| &name.0);
        self.service.metrics.count_request(route, status, elapsed);
        let error = response.extensions().get::<Failure>().map(|it| shorten(&it.message));
        let (method, status, micros) =
            (method.as_str(), status.as_u16(), elapsed.as_micros() as u64);
        match status {
            500 => tracing::error!(method, route, status, micros, error, "request"),
            _ => tracing::info!(method, route, status, micros, error, "request"),
        }
        response
    }

    async fn dispatch(&self, request: Request) -> Result<Response> {
        gate::check_origin(&self.service.config, request.headers())?;
        if request.uri().path() == "/health" {
            return Ok(named("/health", StatusCode::NO_CONTENT.into_response()));
        }
        gate::check_key(&self.service.config, request.headers())?;
        Ok(self.api.answer(request).await)
    }
}

struct Table(TowerToHyperService<Router>);

impl Table {
    fn new(router: Router) -> Self {
        let wrong_method = async |method: Method| {
            Failure::new(StatusCode::METHOD_NOT_ALLOWED, format!("this route takes no {method}"))
        };
        let unknown = async |method: Method, uri: Uri| {
            Failure::unsupported(&format!("{method} {}", uri.path()), "see docs/server.md")
        };
        let name = async |path: MatchedPath, request: Request, next: Next| {
            named(path.as_str(), next.run(request).await)
        };
        let router = router.method_not_allowed_fallback(wrong_method);
        let router = router.route_layer(middleware::from_fn(name)).fallback(unknown);
        Self(TowerToHyperService::new(router.with_state(())))
    }

    async fn answer(&self, request: Request) -> Response {
        let Ok(response) = self.0.call(request).await;
        response
    }
}

fn named(name: &str, mut response: Response) -> Response {
    response.extensions_mut().insert(Name(name.into()));
    response
}

/// A message may quote a client or a guest, and neither may flood the log.
fn shorten(text: &str) -> &str {
    &text[..text.floor_char_boundary(500)]
}
