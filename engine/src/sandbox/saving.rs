//! What a template asks of the sandboxes from which it makes its snapshots.

use std::time::{Duration, Instant};

use abi::message::{Notice, Request};

use super::Sandbox;
use super::wire::Event;
use crate::link::{Frozen, Wait};
use crate::{Error, Result};

/// An idle guest ends no wait by itself.
const LOOK_AGAIN: Duration = Duration::from_millis(1);

impl Sandbox {
    /// Has the guest note the image's pages that its next commands use.
    pub(crate) fn observe(&mut self) -> Result<()> {
        self.wire.request(&Request::Observe).map(drop)
    }

    /// Has the guest keep these pages of the image in its RAM.
    pub(crate) fn mirror(&mut self, pages: Vec<u32>) -> Result<()> {
        self.wire.request(&Request::Mirror { pages }).map(drop)
    }

    /// Has the guest close its streams. Returns up to `most` of the pages that it has observed.
    pub(crate) fn quiesce(&mut self, patience: Duration, most: usize) -> Result<Vec<u32>> {
        let (request, mut observed) = (self.wire.request(&Request::Quiesce)?, Vec::new());
        self.run_until(patience, |sandbox| {
            while let Some(event) = sandbox.wire.event()? {
                match event {
                    (id, Event::Reply(Ok(()))) if id == request => return Ok(Some(())),
                    (_, Event::Notice(Notice::Observed { pages })) => observed.extend(pages),
                    _ => {}
                }
                observed.truncate(most);
            }
            Ok(None)
        })?;
        Ok(observed)
    }

    /// Has the guest close its streams and go idle, and saves it.
    pub(crate) fn freeze(&mut self, patience: Duration) -> Result<Frozen> {
        self.quiesce(patience, 0)?;
        self.run_until(patience, |sandbox| {
            while sandbox.wire.event()?.is_some() {}
            sandbox.wire.link.freeze()
        })
    }

    pub(crate) fn working_set(&self) -> Vec<u32> {
        self.wire.link.working_set()
    }

    fn run_until<T>(
        &mut self,
        patience: Duration,
        mut look: impl FnMut(&mut Self) -> Result<Option<T>>,
    ) -> Result<T> {
        let started = Instant::now();
        while started.elapsed() < patience {
            if let Some(found) = look(self)? {
                return Ok(found);
            }
            self.wire.wait(Wait { until: Some(Instant::now() + LOOK_AGAIN), writable: &[] })?;
        }
        Err(Error::TimedOut(patience))
    }
}
