//! Reads the parts of a request, and fails in E2B's form where axum would fail in its own.

use std::io::Read;
use std::sync::Arc;
use std::time::Duration;

use axum::body::Bytes;
use axum::extract::{FromRequest, FromRequestParts, Request, State};
use axum::http::request::Parts;
use axum::http::{HeaderMap, StatusCode, header};
use futures_util::StreamExt;
use serde::de::DeserializeOwned;

use crate::auth;
use crate::failure::{Failure, Result};
use crate::service::Service;
use crate::spool::Spool;

/// The longest that a client may pause in the middle of a body, or leave a download unread.
pub const STALL_TIMEOUT: Duration = Duration::from_secs(120);

/// A larger body is parsed on a thread that may block.
pub const SMALL: u64 = 64 << 10;

pub type App = State<Arc<Service>>;

/// What a handler gives when its answer is JSON.
pub type Reply = Result<axum::Json<serde_json::Value>>;

/// A body of at most `LIMIT` bytes of JSON, whatever its stated type. An empty one is `{}`.
pub struct Json<T, const LIMIT: usize = { 1 << 20 }>(pub T);

impl<T: DeserializeOwned, const LIMIT: usize> FromRequest<Arc<Service>> for Json<T, LIMIT> {
    type Rejection = Failure;

    async fn from_request(request: Request, service: &Arc<Service>) -> Result<Self> {
        parse(&read(service, request, LIMIT).await?).map(Self)
    }
}

pub struct Query<T>(pub T);

impl<S: Sync, T: DeserializeOwned> FromRequestParts<S> for Query<T> {
    type Rejection = Failure;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self> {
        let query = axum::extract::Query::try_from_uri(&parts.uri);
        query.map(|query| Self(query.0)).map_err(|error| Failure::invalid(error.body_text()))
    }
}

/// The one variable part of a route's path.
pub struct Id(pub String);

impl<S: Send + Sync> FromRequestParts<S> for Id {
    type Rejection = Failure;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self> {
        let id = axum::extract::Path::from_request_parts(parts, state).await;
        id.map(|id| Self(id.0)).map_err(|error| Failure::invalid(error.body_text()))
    }
}

pub fn parse<T: DeserializeOwned>(json: &[u8]) -> Result<T> {
    serde_json::from_slice(if json.is_empty() { b"{}" } else { json })
        .map_err(|error| Failure::invalid(format!("the request's JSON is not valid: {error}")))
}

/// The JSON in a body that has been received, and may be large.
pub async fn parse_spooled<T: DeserializeOwned + Send + 'static>(body: Spool) -> Result<T> {
    let is_small = body.len() < SMALL;
    let work = move || parse(&bytes_of(body)?);
    if is_small { work() } else { crate::blocking(work).await }
}

/// A whole body, of at most `limit` bytes.
pub async fn read(service: &Service, request: Request, limit: usize) -> Result<Vec<u8>> {
    bytes_of(receive(service, request, limit as u64).await?)
}

fn bytes_of(mut body: Spool) -> Result<Vec<u8>> {
    let mut bytes = vec![0; body.len() as usize];
    body.read_exact(&mut bytes).map_err(unreadable).and(Ok(bytes))
}

/// The same, without holding much memory, however many bodies are half sent.
pub async fn receive(service: &Service, request: Request, limit: u64) -> Result<Spool> {
    if length(request.headers()).is_some_and(|len| len > limit) {
        return Err(too_large(limit));
    }
    let (mut pieces, mut body) = (request.into_body().into_data_stream(), service.requests.open());
    while let Some(piece) = next_piece(pieces.next()).await? {
        if body.len() + piece.len() as u64 > limit {
            return Err(too_large(limit));
        }
        body.accept(&piece)?;
    }
    Ok(body)
}

/// What a request says that its body has.
pub fn length(headers: &HeaderMap) -> Option<u64> {
    auth::text(headers, header::CONTENT_LENGTH.as_str())?.parse().ok()
}

pub fn unreadable(cause: std::io::Error) -> Failure {
    Failure::internal(format!("cannot read the request back from the server's disk: {cause}"))
}

/// Waits for the next piece of a body, with [`STALL_TIMEOUT`].
pub async fn next_piece<E: ToString>(
    next: impl Future<Output = Option<Result<Bytes, E>>>,
) -> Result<Option<Bytes>> {
    let piece = tokio::time::timeout(STALL_TIMEOUT, next).await.map_err(|_| stalled())?;
    piece.transpose().map_err(|error| {
        Failure::invalid(format!("cannot read the request's body: {}", error.to_string()))
    })
}

pub fn stalled() -> Failure {
    Failure::new(StatusCode::REQUEST_TIMEOUT, "the request's body has stopped coming")
}

pub fn too_large(limit: u64) -> Failure {
    let message = format!("the request is larger than the {limit} bytes that this route takes");
    Failure::new(StatusCode::PAYLOAD_TOO_LARGE, message)
}
