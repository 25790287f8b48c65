//! The owner's side of the workers' protocol, with no process on the other.

use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::time::Duration;

use thawbox_snapshotter::Snapshot;

use crate::options::Limits;
use crate::session::{OwnedSession, Profile};
use crate::worker::{Launch, Remote, Source, Worker};
use crate::{Handle, Options, Result, Session, Settings, WorkerGroup};

/// The owner of one worker.
pub struct Owner(Arc<Worker>);

/// A VM that the worker claims to hold.
pub struct Owned(OwnedSession);

impl Owner {
    /// The worker is whatever holds the other end of `notices`. Its answers may be late by `slack`.
    pub fn new(notices: OwnedFd, group: &WorkerGroup, slack: Duration) -> Self {
        Self(Arc::new(Worker::mock(notices, group, slack)))
    }

    /// Asks for a VM.
    pub fn start(&self, settings: &Settings, handle: Handle) -> Result<Owned> {
        let limits @ Limits { memory, disk, .. } = Limits::of(settings, Options::default());
        let launch =
            Launch { shapes: Vec::new(), source: Source::Boot, memory, disk, disk_files: 0 };
        let vm = Remote::start(self.0.clone(), &launch, &[])?;
        Ok(Owned(OwnedSession::new(
            vm.into(),
            Profile::new("mock", settings.clone().into(), limits),
            handle,
        )))
    }
}

impl Owned {
    /// For commands and copies.
    pub fn session(&mut self) -> &mut Session {
        &mut self.0
    }

    /// Saves its memory and its disk, as a fork does.
    pub fn save(&mut self) -> Result<[Snapshot; 2]> {
        let mut frozen = self.0.freeze()?;
        let saved =
            [frozen.draft(None).finish_unnamed()?, frozen.disk_draft(None).finish_unnamed()?];
        self.0.thaw();
        self.0.vm().track_changes().map(|()| saved)
    }

    /// Rewinds it, as a pool does.
    pub fn rewind(&mut self) -> Result<bool> {
        self.0.vm().rewind()
    }

    /// As [`Sandbox::faults`](crate::Sandbox::faults).
    pub fn faults(&mut self) -> Result<thawbox_snapshotter::FaultTrace> {
        Ok(self.0.vm().usage()?.faults.into_iter().collect())
    }

    /// The bytes of RAM and of files that it is said to use.
    pub fn sizes(&mut self) -> [u64; 2] {
        [self.0.vm().memory_used(), self.0.vm().files_size()]
    }
}
