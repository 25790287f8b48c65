//! A new Firecracker for each run, which restores a snapshot until its guest has printed.

use std::io::{self, PipeWriter};
use std::os::fd::AsFd;
use std::path::PathBuf;
use std::sync::mpsc;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use tempfile::TempDir;
use thawbox_snapshotter::page_server::{Event, Options, PageServer};

use super::{Backend, Firecracker, save_printing_guest};
use crate::error::Attempt;
use crate::job::Expect;
use crate::subject::{Held, Setup, Subject, Timing};
use crate::{Failure, FirecrackerSnapshot, Phase};

pub struct Restorer {
    program: PathBuf,
    snapshot: FirecrackerSnapshot,
    timeout: Duration,
    server: Option<Server>,
    folder: TempDir,
}

impl Restorer {
    /// One for a guest that only prints.
    pub fn floor(setup: Setup) -> Attempt<Self> {
        Self::new(setup, |program, folder| save_printing_guest(program, folder.path(), "ok"))
    }

    /// One for the user's snapshot, whose memory file Firecracker maps.
    pub fn mapping(setup: Setup) -> Attempt<Self> {
        let snapshot = setup.plan.firecracker_snapshot.clone();
        Self::new(setup, |_, _| snapshot.ok_or(Failure::new("it needs --firecracker-snapshot")))
    }

    /// One for the user's snapshot, whose working set the page server has recorded.
    pub fn served(setup: Setup) -> Attempt<Self> {
        let mut restorer = Self::mapping(setup)?;
        let socket = restorer.folder.path().join("pages");
        let server = PageServer::bind(&socket, &restorer.snapshot.memory, Options::default());
        let (server, (stop, stopper)) = (server.map_err(Failure::new)?, io::pipe()?);
        let (recorded, has_recorded) = mpsc::channel();
        let thread = thread::Builder::new().spawn(move || {
            // If it fails, so does the next restore.
            let _ = server.serve(stop.as_fd(), |event| {
                if matches!(event, Event::Recorded(_)) {
                    let _ = recorded.send(());
                }
            });
        })?;
        restorer.server = Some(Server { socket, running: Some((stopper, thread)) });
        restorer.run()?;
        let waited = has_recorded.recv_timeout(restorer.timeout);
        waited.map(|()| restorer).map_err(|_| Failure::new("no working set was recorded"))
    }

    fn new(
        setup: Setup,
        snapshot: impl FnOnce(&PathBuf, &TempDir) -> Attempt<FirecrackerSnapshot>,
    ) -> Attempt<Self> {
        let program = setup.plan.firecracker.clone();
        let program = program.ok_or(Failure::new("$FIRECRACKER does not name its binary"))?;
        let folder = setup.folder()?;
        let snapshot = snapshot(&program, &folder)?;
        Ok(Self { program, snapshot, timeout: setup.job.timeout, server: None, folder })
    }

    fn live(
        &self,
        end: fn(&mut Firecracker) -> Attempt<Instant>,
    ) -> Attempt<(Timing, Firecracker)> {
        let served = self.server.as_ref().map(|server| Backend::Uffd(&server.socket));
        let started = Instant::now();
        let mut vm = Firecracker::start(&self.program, self.folder.path(), self.timeout)?;
        vm.restore(&self.snapshot.state, served.unwrap_or(Backend::File(&self.snapshot.memory)))?;
        let restored = Instant::now();
        let console = vm.await_text(&self.snapshot.expect)?;
        let printed = Instant::now();
        let ends =
            [(Phase::Start, restored), (Phase::Run, printed), (Phase::Teardown, end(&mut vm)?)];
        Ok((Timing::new(started, &ends, console), vm))
    }
}

impl Subject for Restorer {
    fn run(&self) -> Attempt<Timing> {
        Ok(self.live(Firecracker::kill)?.0)
    }

    fn hold(&self) -> Attempt<(Timing, Held)> {
        let (timing, vm) = self.live(|vm| vm.pause().map(|()| Instant::now()))?;
        Ok((timing, Box::new(vm)))
    }

    fn snapshots(&self) -> Vec<PathBuf> {
        vec![self.snapshot.state.clone(), self.snapshot.memory.clone()]
    }

    fn own_answer(&self) -> Option<Expect> {
        Some(Expect::Containing(self.snapshot.expect.clone()))
    }
}

/// What `thawbox page-server` runs, on a thread of this process.
struct Server {
    socket: PathBuf,
    /// It stops when the pipe closes.
    running: Option<(PipeWriter, JoinHandle<()>)>,
}

impl Drop for Server {
    fn drop(&mut self) {
        if let Some((stopper, thread)) = self.running.take() {
            drop(stopper);
            let _ = thread.join();
        }
    }
}
