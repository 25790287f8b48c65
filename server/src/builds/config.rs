//! What clients' builds may take, and where they may pull from.

use std::str::FromStr;
use std::time::Duration;

use axum::http::StatusCode;
use thawbox_containers::Source;

use crate::failure::{Failure, Result};

/// The limits on the templates that clients build.
#[derive(Clone, Debug)]
pub struct BuildConfig {
    /// The most that run at once. With none, builds are refused.
    pub max_running: usize,
    /// The longest that one may run.
    pub timeout: Duration,
    /// The most that a template's files may come to, in bytes.
    pub max_size: u64,
    /// The only registries that images are pulled from.
    pub registries: Vec<AllowedRegistry>,
    /// The text of the server's policy. Cached steps hold only for the one that they ran under.
    pub policy: Vec<u8>,
}

/// `HOST[:PORT]`, or `HOST[:PORT]=OTHER[:PORT]` to have another registry serve its images.
#[derive(Clone, Debug)]
pub struct AllowedRegistry {
    name: String,
    served_by: String,
}

impl FromStr for AllowedRegistry {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let host = |text: &str| {
            let image = Source::parse(format!("docker://{text}/any")).ok();
            let host =
                image.and_then(|it| Some(it.registry().filter(|it| *it == text)?.to_owned()));
            host.ok_or("write HOST[:PORT], such as docker.io or localhost:5000, or HOST=OTHER")
        };
        let (name, served_by) = text.split_once('=').unwrap_or((text, text));
        Ok(Self { name: host(name)?, served_by: host(served_by)? })
    }
}

impl BuildConfig {
    /// The image that a client has named. That is never a path, and the server's own user's
    /// credentials are never shown for it.
    pub(super) fn source(&self, image: &str, login: Option<(String, String)>) -> Result<Source> {
        let source = Source::parse(format!("docker://{image}"));
        let source = source.map_err(|error| Failure::invalid(error.to_string()))?;
        let registry = source.registry().unwrap_or_default();
        match self.registries.iter().find(|it| it.name == registry) {
            Some(allowed) => Ok(source.in_registry(&allowed.served_by).login(login)),
            None => Err(Failure::new(
                StatusCode::FORBIDDEN,
                format!(
                    "this server pulls nothing from {registry}; start it with --allow-registry {registry}"
                ),
            )),
        }
    }
}
