//! How a pool is set up, and how a caller asks it for a sandbox.

use std::num::NonZero;
use std::path::PathBuf;
use std::time::Duration;

use crate::{Handle, Options, Tools};

/// Choices for [`Pool::new`](crate::Pool::new).
#[derive(Clone, Debug)]
pub struct PoolOptions {
    pub(super) size: usize,
    pub(super) max_waiting: usize,
    pub(super) worker: Option<PathBuf>,
    pub(super) tools: Option<Tools>,
}

impl Default for PoolOptions {
    fn default() -> Self {
        let size = std::thread::available_parallelism().map_or(1, NonZero::get);
        Self { size, max_waiting: usize::MAX, worker: None, tools: None }
    }
}

impl PoolOptions {
    /// The most VMs that one process should hold: each slows down the others' page faults.
    pub const VMS_PER_PROCESS: usize = crate::worker::VMS_PER_PROCESS;

    /// The most sandboxes at once. The default is the number of cores.
    #[must_use]
    pub fn size(self, size: usize) -> Self {
        Self { size, ..self }
    }

    /// Refuses a caller with [`Error::Busy`](crate::Error::Busy) while this many others wait. By
    /// default any number may.
    #[must_use]
    pub fn max_waiting(self, max_waiting: usize) -> Self {
        Self { max_waiting, ..self }
    }

    /// Keeps the VMs in jailed [`Workers`](crate::Workers) of `program`, [so many](Self::VMS_PER_PROCESS)
    /// to each. Use it for a pool that is larger than that, too. By default they are where
    /// [the template's](crate::Template::in_workers) are.
    #[must_use]
    pub fn worker(self, program: impl Into<PathBuf>) -> Self {
        Self { worker: Some(program.into()), ..self }
    }

    /// [Grants](crate::Sandbox::grant) these to each sandbox. They run in this process, wherever the
    /// VMs are.
    #[must_use]
    pub fn tools(self, tools: Tools) -> Self {
        Self { tools: Some(tools), ..self }
    }
}

/// A request to [`Pool::start`](crate::Pool::start).
#[derive(Debug)]
pub struct Ticket {
    pub(super) options: Options,
    pub(super) patience: Option<Duration>,
    pub(super) handle: Handle,
    pub(super) tools: Option<Tools>,
}

impl Ticket {
    /// Waits for as long as it takes.
    pub fn new(options: Options) -> Self {
        Self { options, patience: None, handle: Handle::default(), tools: None }
    }

    /// Gives up with [`Error::Busy`](crate::Error::Busy) after this long. With zero it never waits.
    #[must_use]
    pub fn patience(self, patience: Duration) -> Self {
        Self { patience: Some(patience), ..self }
    }

    /// Grants the sandbox these tools in place of the pool's, before any of its programs runs.
    #[must_use]
    pub fn tools(self, tools: Tools) -> Self {
        Self { tools: Some(tools), ..self }
    }

    /// The handle that the sandbox will have. Until then, cancelling it ends the wait with
    /// [`Error::Cancelled`](crate::Error::Cancelled).
    pub fn handle(&self) -> Handle {
        self.handle.clone()
    }
}

impl From<Options> for Ticket {
    fn from(options: Options) -> Self {
        Self::new(options)
    }
}
