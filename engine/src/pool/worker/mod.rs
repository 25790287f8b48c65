//! Processes that hold a pool's VMs, as the pool sees them.
//!
//! KVM has each VM in a process told of every change to that process's page tables, so a thousand
//! VMs in one make each copy-on-write fault fifty times slower.

mod protocol;
mod remote;
mod serve;

use std::io::{self, ErrorKind};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::io::retry_on_intr;
use rustix::net::{AddressFamily, SendFlags, SocketFlags, SocketType};

use self::protocol::{Notice, Start, send_notice};
use self::remote::Remote;
pub use self::serve::serve_pool;
use crate::vm::Seed;
use crate::{Error, Result};

/// All that a worker learns of its owner's environment, which may hold secrets.
const INHERITED: [&str; 5] =
    ["PATH", "LD_LIBRARY_PATH", "RUST_BACKTRACE", "THAWBOX_JAIL", "THAWBOX_TRACE"];

/// A running worker. Dropping it ends the process, and so does the end of this one.
pub struct Worker {
    notices: Arc<OwnedFd>,
    process: Child,
    next_vm: AtomicU64,
    /// One of its VMs has stopped answering, so it is given no more work.
    is_suspect: AtomicBool,
}

impl Worker {
    pub fn spawn(program: &Path) -> Result<Self> {
        let (family, kind, flags) =
            (AddressFamily::UNIX, SocketType::SEQPACKET, SocketFlags::CLOEXEC);
        let (ours, theirs) = rustix::net::socketpair(family, kind, flags, None)
            .map_err(Error::system("connect to a worker"))?;
        // In a group of its own, it is spared the Ctrl-C that is meant for its owner.
        let spawned = Command::new(program)
            .arg("worker")
            .env_clear()
            .envs(INHERITED.iter().filter_map(|name| Some((name, std::env::var_os(name)?))))
            .stdin(theirs)
            .stdout(Stdio::null())
            .process_group(0)
            .spawn();
        let process = spawned.map_err(|cause| {
            Error::Worker(format!("cannot start {}: {cause}", program.display()))
        })?;
        Ok(Self { notices: Arc::new(ours), process, next_vm: 0.into(), is_suspect: false.into() })
    }

    pub fn is_alive(&self) -> bool {
        // A worker sends no notices, so only its end makes the socket readable.
        let mut watched = [PollFd::new(&self.notices, PollFlags::IN)];
        let ended = retry_on_intr(|| rustix::event::poll(&mut watched, Some(&Timespec::default())));
        ended == Ok(0) && !self.is_suspect.load(Ordering::Relaxed)
    }

    /// The error for a failure to talk to it.
    fn lost(&self, cause: io::Error) -> Error {
        self.is_suspect.store(true, Ordering::Relaxed);
        Error::Worker(match cause.kind() {
            ErrorKind::TimedOut | ErrorKind::WouldBlock => "it has stopped answering".into(),
            ErrorKind::UnexpectedEof | ErrorKind::BrokenPipe | ErrorKind::ConnectionReset => {
                "it has ended, or is not the `thawbox` command of this release; the next run \
                 gets a new one"
                    .into()
            }
            _ => cause.to_string(),
        })
    }

    /// `is_warm` names the seed, which the worker maps only once.
    pub fn start(self: Arc<Self>, seed: &Seed, is_warm: bool, limit: u64) -> Result<Remote> {
        let (ours, theirs) = UnixStream::pair().map_err(Error::system("connect to a worker"))?;
        let vm = self.next_vm.fetch_add(1, Ordering::Relaxed);
        let (snapshot_len, state) = (seed.flat.len(), seed.state.encode());
        let (release, shapes) = (protocol::release(), seed.image.shapes.clone());
        let start = Start { release, vm, is_warm, shapes, snapshot_len, state, limit };
        let mut descriptors = vec![theirs.as_fd(), seed.flat.as_fd()];
        descriptors.extend(seed.image.files.iter().map(AsFd::as_fd));
        send_notice(&self.notices, &Notice::Start(start), &descriptors, SendFlags::empty())
            .map_err(|cause| self.lost(cause))?;
        drop(theirs);
        Remote::connect(self, vm, ours)
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        // It holds nothing worth saving. Either call fails only if it is gone already.
        let _ = self.process.kill().and_then(|()| self.process.wait());
    }
}
