//! Which of a registry's failures are worth another try, and how the rest are put.

use std::time::Duration;

use oci_client::errors::{OciDistributionError, OciErrorCode};
use thawbox::printable;

use super::Session;
use crate::Error;
use crate::credentials::Credentials;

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

impl Failure {
    /// The innermost cause is the one that says what happened.
    pub fn broken(error: &(dyn std::error::Error + 'static)) -> Self {
        let causes = std::iter::successors(Some(error), |error| error.source());
        match causes.last().unwrap_or(error).to_string() {
            reason if reason.contains("certificate") => Self::Tls(reason),
            reason if reason.contains("corrupt message") => Self::Tls(NOT_TLS.into()),
            reason => Self::Passing(reason),
        }
    }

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

    pub fn explain(self, session: &Session) -> Error {
        let registry = session.reference.registry().into();
        match self {
            Self::Refused => {
                let how = match &session.credentials {
                    Credentials::None => "a pull without credentials".into(),
                    Credentials::Password { user, .. } => format!("the credentials of {user:?}"),
                    Credentials::Token(_) | Credentials::RefreshToken(_) => {
                        "the token in Docker's credentials".into()
                    }
                };
                Error::Refused { registry, how }
            }
            Self::Unknown => Error::UnknownImage(session.reference.whole()),
            Self::Final(error) => error,
            other => Error::Registry { registry, reason: other.reason() },
        }
    }
}

const NOT_TLS: &str = "it does not speak TLS; if you trust the network, use --plain-http";

impl From<OciDistributionError> for Failure {
    fn from(error: OciDistributionError) -> Self {
        use OciDistributionError as Cause;
        use OciErrorCode as Code;
        match &error {
            Cause::AuthenticationFailure(_) | Cause::UnauthorizedError { .. } => Self::Refused,
            Cause::ServerError { code, .. } => match code {
                403 => Self::Refused,
                404 => Self::Unknown,
                408 | 429 | 500.. => Self::Passing(format!("it answers with status {code}")),
                _ => Self::Other(format!("it answers with status {code}")),
            },
            Cause::RegistryError { envelope, .. } => match envelope.errors.first() {
                Some(first) => match first.code {
                    Code::Unauthorized | Code::Denied => Self::Refused,
                    Code::ManifestUnknown
                    | Code::NameUnknown
                    | Code::BlobUnknown
                    | Code::NotFound => Self::Unknown,
                    Code::Toomanyrequests => Self::Passing(first.message.clone()),
                    _ => Self::Other(first.message.clone()),
                },
                None => Self::Other(error.to_string()),
            },
            Cause::RequestError(cause) => Self::broken(cause),
            Cause::DigestError(cause) => {
                Self::Other(format!("the manifest has the wrong digest ({cause})"))
            }
            _ => Self::Other(error.to_string()),
        }
    }
}
