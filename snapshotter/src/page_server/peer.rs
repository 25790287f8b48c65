//! The process at the other end of a connection.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;

use rustix::process::{Pid, PidfdFlags, Signal, pidfd_open, pidfd_send_signal};
use thawbox_sys::process::{peer_pid, peer_pidfd};

pub struct Peer<'a> {
    /// 0 if it is in a namespace that this process cannot see.
    pub pid: i32,
    process: Option<OwnedFd>,
    stream: &'a UnixStream,
}

impl<'a> Peer<'a> {
    pub fn of(stream: &'a UnixStream) -> Self {
        let pid = peer_pid(stream).unwrap_or(0);
        let process = peer_pidfd(stream)
            .or_else(|| pidfd_open(Pid::from_raw(pid)?, PidfdFlags::empty()).ok());
        Self { pid, process, stream }
    }

    /// Becomes readable when it exits. The connection is only the last resort, since a client may
    /// close it after the handshake and run on.
    pub fn exit(&self) -> BorrowedFd<'_> {
        self.process.as_ref().map_or(self.stream.as_fd(), AsFd::as_fd)
    }

    /// Says whether it could.
    pub fn kill(&self) -> bool {
        self.process.as_ref().is_some_and(|it| pidfd_send_signal(it, Signal::KILL).is_ok())
    }
}
