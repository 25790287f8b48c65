//! Runs on a `thawbox serve`, through its one-shot routes. Host paths are the client's.

mod events;
mod run;

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::thread;
use std::time::{Duration, Instant};

use reqwest::blocking::Response;
use reqwest::header::RETRY_AFTER;
use reqwest::{Method, StatusCode};
use thawbox::copy::CopyIn;
use thawbox::{Error, Result, Settings};
use thawbox_jobs::{Archive, Bytes, Job, Request};

pub use self::run::{Plan, run};
use crate::client::{self, Client};
use crate::sandbox::SandboxOptions;

/// How long a server that is full is asked again.
const PATIENCE: Duration = Duration::from_secs(600);

/// A request is built in memory, and a server takes none larger unless it is told to.
const MAX_COPIED: u64 = 1 << 30;

/// A server, and what each request to it starts from.
pub struct Remote {
    client: Client,
    /// The lasting sandbox to run in, if not a fresh one.
    sandbox: Option<String>,
    base: Request,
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
            copy_in: archives(|inward| options.add_copies(inward))?,
            ..Request::default()
        };
        Ok(Self { client, sandbox: None, base })
    }

    pub fn lasting(client: Client, id: &str, base: Request) -> Self {
        Self { client, sandbox: Some(id.into()), base }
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
        let path: &[&str] = match &self.sandbox {
            Some(id) => &["v1", "sandboxes", id, "run"],
            None => &["v1", "run"],
        };
        loop {
            let response = self
                .client
                .send_unchecked(self.client.request(Method::POST, path).json(request))?;
            if response.status() != StatusCode::TOO_MANY_REQUESTS || started.elapsed() > PATIENCE {
                return client::check(response);
            }
            let delay =
                response.headers().get(RETRY_AFTER).and_then(|it| it.to_str().ok()?.parse().ok());
            thread::sleep(Duration::from_secs(delay.unwrap_or(1).clamp(1, 30)));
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

/// Reads the files that `add` names.
pub fn archives(add: impl FnOnce(&mut CopyIn) -> Result<()>) -> Result<Vec<Archive>> {
    let mut inward = CopyIn::new(&Settings::default(), MAX_COPIED);
    add(&mut inward)?;
    inward.items().iter().map(Archive::read).collect()
}
