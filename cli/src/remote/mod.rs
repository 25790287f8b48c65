//! Runs on a `thawbox serve`, through its one-shot routes. Host paths are the client's.

mod events;
mod run;
mod upload;

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::thread;
use std::time::{Duration, Instant};

use reqwest::blocking::{RequestBuilder, Response};
use reqwest::header::RETRY_AFTER;
use reqwest::{Method, StatusCode};
use thawbox::copy::CopyIn;
use thawbox::{Error, Result};
use thawbox_jobs::{Bytes, Job, Request};

pub use self::run::{Plan, run};
use self::upload::Upload;
use crate::client::{self, Client};
use crate::sandbox::SandboxOptions;

/// How long a server that is full is asked again.
const PATIENCE: Duration = Duration::from_secs(600);

/// A server, and what each request to it starts from.
pub struct Remote {
    client: Client,
    /// The lasting sandbox to run in, if not a fresh one.
    sandbox: Option<String>,
    base: Request,
    upload: Option<Upload>,
}

impl Remote {
    pub fn fresh(url: &str, options: &SandboxOptions) -> Result<Self> {
        let client = Client::new(Some(url))?;
        let (env, timeout) = (variables(&options.env)?, Some(options.timeout));
        let base = Request {
            job: Job { env, timeout, memory: options.memory, ..Job::default() },
            template: Some(options.template.clone()),
            workdir: Some(options.workdir().into()),
            cpu_time: Some(options.cpu_time),
            max_output: options.max_output,
            exclude: options.exclude.clone(),
            ..Request::default()
        };
        let remote = Self { client, sandbox: None, base, upload: None };
        if options.copy_in.is_empty() {
            return Ok(remote);
        }
        remote.with_copies(|inward| options.add_copies(inward))
    }

    pub fn lasting(client: Client, id: &str, base: Request) -> Self {
        Self { client, sandbox: Some(id.into()), base, upload: None }
    }

    /// Has every request bring the files that `add` names.
    pub fn with_copies(self, add: impl FnOnce(&mut CopyIn) -> Result<()>) -> Result<Self> {
        let limits = self.route(Method::GET, "limits");
        let limits = limits.query(&[("template", &self.base.template)]);
        let limits = limits.query(&[("memory", self.base.job.memory)]);
        Ok(Self { upload: Some(Upload::plan(&self.client, limits, add)?), ..self })
    }

    /// What the job sets itself outranks the options.
    pub fn request(&self, job: Job) -> Request {
        let Job { env, timeout, memory, .. } = self.base.job.clone();
        let (timeout, memory) = (job.timeout.or(timeout), job.memory.or(memory));
        let env = env.into_iter().chain(job.env).collect();
        Request { job: Job { env, timeout, memory, ..job }, ..self.base.clone() }
    }

    /// Waits for as long as the server asks, since a request that it has put off has not run.
    pub fn send(&self, request: &Request) -> Result<Response> {
        let started = Instant::now();
        loop {
            let (tried, post) = (Instant::now(), self.route(Method::POST, "run"));
            let response = match &self.upload {
                Some(upload) => upload.send(&self.client, post, request)?,
                None => self.client.send_unchecked(post.json(request))?,
            };
            if response.status() != StatusCode::TOO_MANY_REQUESTS || started.elapsed() > PATIENCE {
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

pub fn variables(pairs: &[(OsString, OsString)]) -> Result<BTreeMap<String, Bytes>> {
    let pair = |(name, value): &(OsString, OsString)| match name.to_str() {
        Some(name) => Ok((name.into(), value.into())),
        None => Err(Error::InvalidInput(format!("for a server, the name {name:?} must be UTF-8"))),
    };
    pairs.iter().map(pair).collect()
}
