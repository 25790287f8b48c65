//! A request and its answer, for a thread that blocks. Both end soon after their guest has gone.

use std::io::{self, Read};
use std::pin::pin;
use std::time::Duration;

use bytes::Bytes;
use reqwest::{RequestBuilder, Response};
use thawbox::tools::Refusal;
use thawbox_tls::root_cause;
use tokio::runtime::{Builder, Runtime};

/// How often a wait looks whether it is still wanted.
const POLL_INTERVAL: Duration = Duration::from_millis(100);

/// Says that nobody waits for the answer any more.
pub type IsOver<'a> = &'a dyn Fn() -> bool;

/// The thread that attends to a client's connections.
pub struct Reactor(Option<Runtime>);

impl Reactor {
    pub fn start() -> io::Result<Self> {
        Builder::new_multi_thread().worker_threads(1).enable_all().build().map(Some).map(Self)
    }

    pub fn send<'a>(
        &'a self,
        request: RequestBuilder,
        is_over: IsOver<'a>,
    ) -> Result<Answer<'a>, Refusal> {
        let response = self.wait(async { request.send().await }, is_over)?;
        Ok(Answer { response, piece: Bytes::new(), reactor: self, is_over })
    }

    fn wait<T>(
        &self,
        work: impl Future<Output = reqwest::Result<T>>,
        is_over: IsOver,
    ) -> Result<T, Refusal> {
        let mut work = pin!(work);
        while let Some(runtime) = self.0.as_ref().filter(|_| !is_over()) {
            if let Ok(done) =
                runtime.block_on(async { tokio::time::timeout(POLL_INTERVAL, &mut work).await })
            {
                return done.map_err(|error| explain(&error));
            }
        }
        Err(Refusal::timeout())
    }
}

impl Drop for Reactor {
    /// Unlike a plain drop, this is allowed in an embedder's async code.
    fn drop(&mut self) {
        self.0.take().into_iter().for_each(Runtime::shutdown_background);
    }
}

/// Reading it gives the body.
pub struct Answer<'a> {
    pub response: Response,
    piece: Bytes,
    reactor: &'a Reactor,
    is_over: IsOver<'a>,
}

impl Read for Answer<'_> {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        while self.piece.is_empty() {
            match self
                .reactor
                .wait(self.response.chunk(), self.is_over)
                .map_err(io::Error::other)?
            {
                Some(piece) => self.piece = piece,
                None => return Ok(0),
            }
        }
        (&self.piece.split_to(into.len().min(self.piece.len()))[..]).read(into)
    }
}

pub fn explain(error: &(dyn std::error::Error + 'static)) -> Refusal {
    let mut causes = std::iter::successors(Some(error), |error| error.source());
    causes.find_map(|cause| cause.downcast_ref().cloned()).unwrap_or_else(|| {
        match root_cause(error) {
            reason if reason.contains("timed out") => Refusal::timeout(),
            reason => Refusal::failed(format!("the request failed: {reason}")),
        }
    })
}
