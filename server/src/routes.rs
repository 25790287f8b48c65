//! Takes each request through its checks to its handler, and logs it.

use std::sync::Arc;
use std::time::Instant;

use axum::Router;
use axum::extract::{MatchedPath, Request, State};
use axum::http::{Method, StatusCode, Uri, header};
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use hyper::service::Service as _;
use hyper_util::service::TowerToHyperService;

use crate::connection::Peer;
use crate::failure::{Failure, Result};
use crate::lasting::Lasting;
use crate::service::Service;
use crate::{auth, domain, e2b, judge, lock, oneshot, ports};

pub struct Routes {
    service: Arc<Service>,
    /// What the API key opens.
    api: Table,
    /// What a sandbox's token opens.
    agent: Table,
    interpreter: Table,
    /// What a volume's token opens, which its routes check.
    volume: Table,
    /// What a build's token opens, which its route checks.
    upload: Table,
}

/// The log's name for a route: one of a fixed set, which no client can add to.
#[derive(Clone)]
struct Name(String);

impl Routes {
    pub fn new(service: Arc<Service>) -> Self {
        let api = e2b::api()
            .merge(oneshot::routes())
            .merge(judge::routes())
            .route("/metrics", get(metrics));
        let api = api.route(ports::tunnel::ROUTE, get(ports::tunnel::open));
        let [api, agent, interpreter, volume, upload] =
            [api, e2b::agent(), e2b::interpreter(), e2b::volume(), e2b::builds::upload_routes()]
                .map(|router| Table::new(router.with_state(service.clone())));
        Self { service, api, agent, interpreter, volume, upload }
    }

    pub async fn answer(&self, request: Request, peer: &Peer) -> Response {
        let (started, method) = (Instant::now(), request.method().clone());
        let response = self.dispatch(request, peer).await.into_response();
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

    async fn dispatch(&self, request: Request, peer: &Peer) -> Result<Response> {
        let (config, path, headers) =
            (&self.service.config, request.uri().path(), request.headers());
        let find = |id| self.service.sandboxes.get(id).map_err(|it| Failure::gone(&it.message));
        let by_name = auth::text(headers, header::HOST.as_str())
            .and_then(|host| domain::parse(config.domain.as_deref(), host))
            .filter(|&(_, port)| {
                port != e2b::AGENT_PORT || !e2b::transfer::is_signed(request.uri())
            });
        let by_headers =
            auth::text(headers, "e2b-sandbox-id").zip(auth::text(headers, "e2b-sandbox-port"));
        // Older clients for Python send those headers with their request to connect, too.
        let by_headers = by_headers.filter(|&(id, port)| {
            port.parse() != Ok(e2b::AGENT_PORT) || path != format!("/sandboxes/{id}/connect")
        });
        if let Some((id, port)) = by_name.filter(|_| by_headers.is_none())
            && ![e2b::AGENT_PORT, e2b::INTERPRETER_PORT].contains(&port)
        {
            let sandbox = find(id)?;
            return match ports::access::check(config, &sandbox, port, &request, peer)? {
                Some(response) => Ok(named("port", response)),
                None => self.enter(sandbox, port, request).await,
            };
        }
        auth::check_origin(config, headers)?;
        if let Some((id, port)) = by_headers {
            let port = port.parse().map_err(|_| Failure::invalid("E2b-Sandbox-Port is no port"))?;
            let sandbox = find(id)?;
            auth::check_token(&sandbox.token, request.headers())?;
            self.enter(sandbox, port, request).await
        } else if let Some((id, port)) = by_name {
            let sandbox = find(id)?;
            // A guest's page in the tenant's browser must not get to run commands.
            auth::check_token(&sandbox.token, headers)?;
            self.enter(sandbox, port, request).await
        } else if path == "/files" {
            let sandbox = e2b::transfer::signer(&self.service, request.method(), request.uri())?;
            self.enter(sandbox, e2b::AGENT_PORT, request).await
        } else if path.starts_with(e2b::volume_files::PREFIX) {
            Ok(self.volume.answer(request).await)
        } else if path.starts_with(e2b::builds::UPLOADS) {
            Ok(self.upload.answer(request).await)
        } else if path == "/health" {
            Ok(named("/health", StatusCode::NO_CONTENT.into_response()))
        } else {
            auth::check_tenant(config, headers, peer)?;
            Ok(self.api.answer(request).await)
        }
    }

    /// Serves a request that has shown its right to `sandbox`.
    async fn enter(
        &self,
        sandbox: Arc<Lasting>,
        port: u16,
        mut request: Request,
    ) -> Result<Response> {
        let guest = self.service.reach(sandbox.clone()).await?;
        let table = match port {
            e2b::AGENT_PORT => &self.agent,
            e2b::INTERPRETER_PORT => &self.interpreter,
            _ => {
                let key = self.service.config.api_key.as_deref();
                let host = lock(&sandbox.record).network.host_for(port);
                if let Some(host) = host.and_then(|host| host.parse().ok()) {
                    request.headers_mut().insert(header::HOST, host);
                }
                return Ok(named(
                    "port",
                    ports::http::forward(&guest, port, key, request).await.into_response(),
                ));
            }
        };
        request.extensions_mut().insert(guest);
        request.extensions_mut().insert(sandbox);
        Ok(table.answer(request).await)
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

async fn metrics(State(service): State<Arc<Service>>) -> Result<Response> {
    let sandboxes = [
        ("running", service.admission.taken()),
        ("paused", service.sandboxes.paused()),
        ("limit", service.config.max_sandboxes),
    ];
    service.metrics.report(&sandboxes, &service.pools.stats(), &service.totals)
}

fn named(name: &str, mut response: Response) -> Response {
    response.extensions_mut().insert(Name(name.into()));
    response
}

/// A message may quote a client or a guest, and neither may flood the log.
fn shorten(text: &str) -> &str {
    &text[..text.floor_char_boundary(500)]
}
