//! The process at the other end of a connection.
#![allow(unsafe_code, reason = "rustix lacks SO_PEERPIDFD, and cannot report a peer's pid of 0")]

use std::ffi::c_int;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd};
use std::os::unix::net::UnixStream;

use rustix::process::{Pid, PidfdFlags, Signal, pidfd_open, pidfd_send_signal};

/// Since Linux 6.5.
const SO_PEERPIDFD: c_int = 77;

pub struct Peer<'a> {
    /// 0 if it is in a namespace that this process cannot see.
    pub pid: i32,
    process: Option<OwnedFd>,
    stream: &'a UnixStream,
}

impl<'a> Peer<'a> {
    pub fn of(stream: &'a UnixStream) -> Self {
        let pid = option(stream, libc::SO_PEERCRED).map_or(0, |[pid, _user, _group]| pid);
        // SAFETY: the option gives a new descriptor.
        let adopt = |[descriptor]: [c_int; 1]| unsafe { OwnedFd::from_raw_fd(descriptor) };
        let process = (option(stream, SO_PEERPIDFD).map(adopt))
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

fn option<const N: usize>(stream: &UnixStream, name: c_int) -> Option<[c_int; N]> {
    let mut value = [0; N];
    let (place, mut len) = (value.as_mut_ptr().cast(), size_of_val(&value) as libc::socklen_t);
    // SAFETY: the kernel writes at most `len` bytes, and any bytes are valid integers.
    let result = unsafe {
        libc::getsockopt(stream.as_raw_fd(), libc::SOL_SOCKET, name, place, &raw mut len)
    };
    (result == 0).then_some(value)
}
