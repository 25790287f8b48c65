//! `--remote`: runs on a `thawbox serve`, through its one-shot route. Host paths are the client's.

mod events;
mod run;

use std::thread;
use std::time::{Duration, Instant};

use reqwest::StatusCode;
use reqwest::blocking::Response;
use reqwest::header::RETRY_AFTER;
use thawbox::{Error, Result, Settings};
use thawbox_jobs::{Archive, Job, Request};

pub use self::run::run;
use crate::client::Client;
use crate::sandbox::SandboxOptions;

/// How long a server that is full is asked again.
const PATIENCE: Duration = Duration::from_secs(600);

/// A request is built in memory, and no server takes one near this size.
const MAX_COPIED: u64 = 1 << 30;

/// A server, and what each request to it starts from.
pub struct Remote {
    client: Client,
    base: Request,
}

impl Remote {
    pub fn new(url: &str, options: &SandboxOptions) -> Result<Self> {
        let client = Client::new(Some(url))?;
        let copies = options.plan_copy_in(&Settings { memory: MAX_COPIED, ..Settings::default() })?;
        let copy_in = copies.items().iter().map(Archive::read).collect::<Result<_>>()?;
        let env = options.env.iter().map(|(name, value)| match name.to_str() {
            Some(name) => Ok((name.into(), value.into())),
            None => Err(Error::InvalidInput(format!("with --remote, {name:?} must be UTF-8"))),
        });
        let (env, timeout) = (env.collect::<Result<_>>()?, Some(options.timeout));
        let base = Request {
            job: Job { env, timeout, memory: options.memory, ..Job::default() },
            template: Some(options.template.clone()),
            workdir: Some(options.workdir().into()),
            cpu_time: Some(options.cpu_time),
            max_output: options.max_output,
            exclude: options.exclude.clone(),
            copy_in,
            ..Request::default()
        };
        Ok(Self { client, base })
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
            let response = self.client.try_send(self.client.post("/v1/run").json(request))?;
            if response.status() != StatusCode::TOO_MANY_REQUESTS || started.elapsed() > PATIENCE {
                return self.client.check(response);
            }
            let delay = response.headers().get(RETRY_AFTER).and_then(|it| it.to_str().ok()?.parse().ok());
            thread::sleep(Duration::from_secs(delay.unwrap_or(1).clamp(1, 30)));
        }
    }
}
