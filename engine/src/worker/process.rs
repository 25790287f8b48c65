//! One worker process, as its owner sees it.

use std::io::{self, ErrorKind};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::io::retry_on_intr;
use rustix::net::sockopt::{self, Timeout};
use rustix::net::{AddressFamily, SendFlags, SocketFlags, SocketType};
use thawbox_snapshotter::{Draft, PAGE_SIZE};

use super::WorkerGroup;
use super::protocol::{self, Notice, send_notice};
use super::reach::Reach;
use crate::error::remedy_for_call;
use crate::{Error, Result};

/// All that a worker learns of its owner's environment, which may hold secrets.
const INHERITED: [&str; 5] =
    ["PATH", "LD_LIBRARY_PATH", "RUST_BACKTRACE", "THAWBOX_JAIL", "THAWBOX_TRACE"];

/// Room for the largest usual answer, a batch of a snapshot's pages.
const ANSWER_BUFFER: usize = Draft::MAX_BATCH * PAGE_SIZE;

/// How late a worker's answer may be before the worker counts as stuck.
const SLACK: Duration = Duration::from_secs(30);

/// A running worker. Dropping it ends the process, and so does the end of this one.
pub struct Worker {
    pub notices: Arc<OwnedFd>,
    pub reach: Reach,
    pub group: Option<WorkerGroup>,
    /// [`SLACK`], which a fuzzer cannot wait for.
    pub slack: Duration,
    /// A fuzzer's mock has none, and is a thread of this process.
    process: Option<Child>,
    next_vm: AtomicU64,
    /// One of its VMs has stopped answering, so it is given no more work.
    is_suspect: AtomicBool,
}

impl Worker {
    pub fn spawn(program: &Path, reach: Reach, group: Option<WorkerGroup>) -> Result<Self> {
        let (family, kind, flags) =
            (AddressFamily::UNIX, SocketType::SEQPACKET, SocketFlags::CLOEXEC);
        let (ours, theirs) = rustix::net::socketpair(family, kind, flags, None)
            .map_err(Error::system("connect to a worker"))?;
        let mut command = Command::new(program);
        let inherited = INHERITED.iter().filter_map(|name| Some((name, std::env::var_os(name)?)));
        reach.pass_to(command.arg("worker").env_clear().envs(inherited));
        // In a group of its own, it is spared the Ctrl-C that is meant for its owner.
        let spawned = command.stdin(theirs).stdout(Stdio::null()).process_group(0).spawn();
        let process = spawned.map_err(|cause| {
            Error::Worker(format!(
                "cannot start {}: {cause}{}",
                program.display(),
                remedy_for_call(&cause)
            ))
        })?;
        group.iter().for_each(|group| group.add_process(process.id()));
        // If it has ended already, its first VM's start says so.
        let _ = reach.send_volumes(&ours);
        Ok(Self::new(ours, Some(process), reach, group, SLACK))
    }

    /// One that is whatever holds the other end of `notices`.
    #[cfg(feature = "fuzzing")]
    pub fn mock(notices: OwnedFd, group: &WorkerGroup, slack: Duration) -> Self {
        Self::new(notices, None, Reach::default(), Some(group.clone()), slack)
    }

    fn new(
        notices: OwnedFd,
        process: Option<Child>,
        reach: Reach,
        group: Option<WorkerGroup>,
        slack: Duration,
    ) -> Self {
        // One that takes no notices must not hold up a start for good. Any socket allows this.
        let _ = sockopt::set_socket_timeout(&notices, Timeout::Send, Some(slack));
        let (next_vm, is_suspect) = Default::default();
        Self { notices: Arc::new(notices), reach, group, slack, process, next_vm, is_suspect }
    }

    pub fn id(&self) -> u32 {
        self.process.as_ref().map_or_else(std::process::id, Child::id)
    }

    pub fn is_alive(&self) -> bool {
        // A worker sends no notices, so only its end makes the socket readable.
        let mut watched = [PollFd::new(&self.notices, PollFlags::IN)];
        let ended = retry_on_intr(|| rustix::event::poll(&mut watched, Some(&Timespec::default())));
        ended == Ok(0) && !self.is_suspect.load(Ordering::Relaxed)
    }

    /// The error for a failure to talk to it.
    pub fn lost(&self, cause: io::Error) -> Error {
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

    /// Hands over the files for a new VM. Returns its number and its socket.
    pub fn add_vm(&self, files: &[BorrowedFd]) -> Result<(u64, UnixStream)> {
        let (ours, theirs) = UnixStream::pair().map_err(Error::system("connect to a worker"))?;
        // Each time that it fills, both ends wait for a CPU. The host may allow less.
        let _ = sockopt::set_socket_send_buffer_size(&theirs, ANSWER_BUFFER);
        let vm = self.next_vm.fetch_add(1, Ordering::Relaxed);
        let notice = Notice::Start { release: protocol::release(), vm, files: files.len() };
        send_notice(
            &self.notices,
            &notice,
            &[&[theirs.as_fd()], files].concat(),
            SendFlags::empty(),
        )
        .map_err(|cause| self.lost(cause))?;
        Ok((vm, ours))
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        // It holds nothing worth saving. Either call fails only if it is gone already.
        let _ = self.process.as_mut().map(|process| process.kill().and_then(|()| process.wait()));
        self.group.iter().for_each(|group| group.remove_process(self.id()));
    }
}
