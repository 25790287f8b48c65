//! Runs on a `thawbox serve`, through its one-shot routes. Host paths are the client's.

mod events;
mod run;
mod upload;

use std::thread;
use std::time::{Duration, Instant};

use reqwest::blocking::{RequestBuilder, Response};
use reqwest::header::{CONTENT_TYPE, RETRY_AFTER};
use reqwest::{Method, StatusCode};
use thawbox::copy::CopyIn;
use thawbox::{Error, Result};
use thawbox_jobs::Request;

pub use self::run::{Plan, run};
use self::upload::Upload;
use crate::client::{self, Client};
use crate::sandbox::SandboxOptions;

/// How long a server that is full is asked again.
const RETRY_FOR: Duration = Duration::from_secs(600);

/// A server, and the files that go with each request to it.
pub struct Remote {
    client: Client,
    /// The lasting sandbox to run in, if not a fresh one.
    sandbox: Option<String>,
    upload: Option<Upload>,
}

impl Remote {
    pub fn fresh(url: &str, options: &SandboxOptions) -> Result<Self> {
        let remote = Self { client: Client::new(Some(url))?, sandbox: None, upload: None };
        if options.copy_in.is_empty() {
            return Ok(remote);
        }
        let limits = remote.route(Method::GET, "limits").query(&[("template", &options.template)]);
        let limits = limits.query(&[("memory", options.memory), ("disk", options.disk)]);
        let upload = Upload::plan(&remote.client, limits, |inward| options.add_copies(inward))?;
        Ok(Self { upload: Some(upload), ..remote })
    }

    pub fn lasting(client: Client, id: &str) -> Self {
        Self { client, sandbox: Some(id.into()), upload: None }
    }

    /// Has every request to a lasting sandbox bring the files that `add` names.
    pub fn with_copies(self, add: impl FnOnce(&mut CopyIn) -> Result<()>) -> Result<Self> {
        let upload = Upload::plan(&self.client, self.route(Method::GET, "limits"), add)?;
        Ok(Self { upload: Some(upload), ..self })
    }

    /// Waits for as long as the server asks, since a request that it has put off has not run.
    pub fn send(&self, request: &Request) -> Result<Response> {
        let unfit = |cause| Error::InvalidInput(format!("for a server, {cause}"));
        let (json, started) = (serde_json::to_string(request).map_err(unfit)?, Instant::now());
        loop {
            let (tried, post) = (Instant::now(), self.route(Method::POST, "run"));
            let response = match &self.upload {
                Some(upload) => upload.send(&self.client, post, &json)?,
                None => {
                    let post = post.header(CONTENT_TYPE, "application/json").body(json.clone());
                    self.client.send_unchecked(post)?
                }
            };
            if response.status() != StatusCode::TOO_MANY_REQUESTS || started.elapsed() > RETRY_FOR {
                return client::check(response);
            }
            let delay =
                response.headers().get(RETRY_AFTER).and_then(|it| it.to_str().ok()?.parse().ok());
            // A large upload must not keep a full server busy.
            thread::sleep(
                Duration::from_secs(delay.unwrap_or(1).clamp(1, 30)).max(tried.elapsed()),
            );
        }
    }

    fn route(&self, method: Method, name: &str) -> RequestBuilder {
        match &self.sandbox {
            Some(id) => self.client.request(method, &["v1", "sandboxes", id, name]),
            None => self.client.request(method, &["v1", name]),
        }
    }
}
