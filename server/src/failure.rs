//! Why a request was not served, in E2B's form: `{"code": 404, "message": "..."}`.

use std::io::ErrorKind;
use std::path::Path;

use axum::Json;
use axum::http::{HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};
use serde_json::{Value, json};
use thawbox::Error;

pub type Result<T, E = Failure> = std::result::Result<T, E>;

#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct Failure {
    pub status: StatusCode,
    pub message: String,
}

impl Failure {
    pub fn new(status: StatusCode, message: impl Into<String>) -> Self {
        Self { status, message: message.into() }
    }

    pub fn invalid(message: impl Into<String>) -> Self {
        Self::new(StatusCode::BAD_REQUEST, message)
    }

    pub fn not_found(message: impl Into<String>) -> Self {
        Self::new(StatusCode::NOT_FOUND, message)
    }

    /// For a path in a guest.
    pub fn missing(path: &Path) -> Self {
        Self::not_found(format!("{} does not exist", path.display()))
    }

    pub fn conflict(message: impl Into<String>) -> Self {
        Self::new(StatusCode::CONFLICT, message)
    }

    /// The client is told to try again in a second.
    pub fn busy(message: impl Into<String>) -> Self {
        Self::new(StatusCode::TOO_MANY_REQUESTS, message)
    }

    pub fn internal(message: impl Into<String>) -> Self {
        Self::new(StatusCode::INTERNAL_SERVER_ERROR, message)
    }

    pub fn no_thread(cause: std::io::Error) -> Self {
        Self::busy(format!("the server cannot start a thread: {cause}"))
    }

    pub fn unsupported(what: &str, instead: &str) -> Self {
        Self::new(
            StatusCode::NOT_IMPLEMENTED,
            format!("Thawbox does not support {what}; {instead}"),
        )
    }

    /// For a request to a sandbox that does not run. E2B's clients look for the words "was not found".
    pub fn gone(why: &str) -> Self {
        Self::new(StatusCode::BAD_GATEWAY, format!("the sandbox was not found: {why}"))
    }

    pub fn to_json(&self) -> Value {
        json!({"code": self.status.as_u16(), "message": self.message})
    }

    /// A response with this status and any body. The failure goes along, for the log.
    pub fn respond_with(self, body: Value) -> Response {
        let mut response = (self.status, Json(body)).into_response();
        if let StatusCode::TOO_MANY_REQUESTS | StatusCode::SERVICE_UNAVAILABLE = self.status {
            response.headers_mut().insert(header::RETRY_AFTER, HeaderValue::from(1));
        }
        response.extensions_mut().insert(self);
        response
    }
}

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        let body = self.to_json();
        self.respond_with(body)
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        let status = match &error {
            // In the words that E2B's clients have for it.
            Error::Ended => {
                return Self::gone(
                    "the sandbox was killed or reached its end of life, or is paused",
                );
            }
            Error::Crashed(reason) => {
                let reason = reason.lines().next().unwrap_or_default();
                return Self::gone(&format!("it has crashed: {reason}"));
            }
            // E2B's clients look for these words too.
            Error::GuestPort { port, cause } => {
                let message =
                    format!("the sandbox runs, but its port is not open: {port}: {cause}");
                return Self::new(StatusCode::BAD_GATEWAY, message);
            }
            Error::GuestFile { path, cause } => match cause.kind() {
                ErrorKind::NotFound => return Self::missing(path.as_ref()),
                ErrorKind::StorageFull | ErrorKind::OutOfMemory | ErrorKind::QuotaExceeded => {
                    StatusCode::INSUFFICIENT_STORAGE
                }
                _ => StatusCode::BAD_REQUEST,
            },
            Error::UnknownTemplate(_) => StatusCode::NOT_FOUND,
            Error::InvalidName(_)
            | Error::InvalidInput(_)
            | Error::Volume(_)
            | Error::ProgramNotFound { .. }
            | Error::ProgramNotRunnable { .. } => StatusCode::BAD_REQUEST,
            Error::Busy => StatusCode::TOO_MANY_REQUESTS,
            Error::TimedOut(_) => StatusCode::GATEWAY_TIMEOUT,
            _ => StatusCode::INTERNAL_SERVER_ERROR,
        };
        Self::new(status, error.to_string())
    }
}
