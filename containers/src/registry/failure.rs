//! Which of a registry's failures are worth another try, and how the rest are put.

use std::time::Duration;

use reqwest::{RequestBuilder, Response};
use serde_json::Value;
use thawbox::printable;

use crate::Error;
use crate::credentials::Credentials;
use crate::manifest::MAX_DOCUMENT;
use crate::reference::Reference;

/// The waits before the second try and the later ones.
const PAUSES: [Duration; 3] =
    [Duration::from_millis(200), Duration::from_millis(600), Duration::from_millis(1800)];

pub enum Failure {
    /// The network's, or an overloaded server's.
    Passing(String),
    Tls(String),
    Refused,
    Unknown,
    Other(String),
    Final(Error),
}

pub async fn retry<T>(mut attempt: impl AsyncFnMut() -> Result<T, Failure>) -> Result<T, Failure> {
    for pause in PAUSES {
        match attempt().await {
            Err(Failure::Passing(_)) => tokio::time::sleep(pause).await,
            settled => return settled,
        }
    }
    attempt().await
}

/// Sends a request to the registry. Any status but success is a failure.
pub async fn send(request: RequestBuilder) -> Result<Response, Failure> {
    let response = super::redirect::follow(request).await?;
    let status = response.status().as_u16();
    match status {
        200 | 206 => return Ok(response),
        401 | 403 => return Err(Failure::Refused),
        404 => return Err(Failure::Unknown),
        _ => {}
    }
    let body: Value = serde_json::from_slice(&read(response).await?).unwrap_or_default();
    let field = |name| body["errors"][0][name].as_str();
    let reason = field("message").map_or(format!("it answers with status {status}"), String::from);
    Err(match (status, field("code").unwrap_or_default()) {
        (408 | 429 | 500.., _) | (_, "TOOMANYREQUESTS") => Failure::Passing(reason),
        (_, "UNAUTHORIZED" | "DENIED") => Failure::Refused,
        (_, "MANIFEST_UNKNOWN" | "NAME_UNKNOWN" | "BLOB_UNKNOWN" | "NOT_FOUND") => Failure::Unknown,
        _ => Failure::Other(reason),
    })
}

/// A response's body. Of one that is too long for a document, only enough to show that.
pub async fn read(mut response: Response) -> Result<Vec<u8>, Failure> {
    let mut body = Vec::new();
    while body.len() <= MAX_DOCUMENT
        && let Some(chunk) = response.chunk().await?
    {
        body.extend(chunk);
    }
    Ok(body)
}

impl Failure {
    /// Whether the server may be one for plain HTTP.
    pub fn is_not_tls(&self) -> bool {
        matches!(self, Self::Passing(_)) || matches!(self, Self::Tls(reason) if reason == NOT_TLS)
    }

    pub fn reason(self) -> String {
        match self {
            Self::Passing(reason) | Self::Tls(reason) | Self::Other(reason) => {
                format!("{:.300}", printable(reason))
            }
            Self::Refused => "it refuses".into(),
            Self::Unknown => "it lacks the image".into(),
            Self::Final(error) => error.to_string(),
        }
    }

    pub fn explain(self, reference: &Reference, credentials: &Credentials) -> Error {
        let registry = reference.registry.clone();
        match self {
            Self::Refused => {
                let how = match credentials {
                    Credentials::None => "a pull without credentials".into(),
                    Credentials::Password { user, .. } => format!("the credentials of {user:?}"),
                    Credentials::Token(_) | Credentials::RefreshToken(_) => {
                        "the token in Docker's credentials".into()
                    }
                };
                Error::Refused { registry, how }
            }
            Self::Unknown => Error::UnknownImage(reference.to_string()),
            Self::Final(error) => error,
            other => Error::Registry { registry, reason: other.reason() },
        }
    }
}

const NOT_TLS: &str = "it does not speak TLS; if you trust the network, use --plain-http";

impl From<reqwest::Error> for Failure {
    fn from(error: reqwest::Error) -> Self {
        match thawbox_tls::root_cause(&error) {
            reason if reason.contains("certificate") => Self::Tls(reason),
            reason if reason.contains("corrupt message") => Self::Tls(NOT_TLS.into()),
            reason => Self::Passing(reason),
        }
    }
}
