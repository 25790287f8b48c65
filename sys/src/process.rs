//! What Linux tells of this thread, and of the process at the other end of a socket.
#![allow(unsafe_code, reason = "rustix lacks getrusage and SO_PEERPIDFD, and refuses a pid of 0")]

use std::ffi::c_int;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::time::Duration;

/// Since Linux 6.5.
const SO_PEERPIDFD: c_int = 77;

/// The CPU time that the calling thread has spent in the kernel. Its guests' is not in that.
pub fn thread_system_time() -> Duration {
    // SAFETY: zeros are a valid `rusage`, and the call writes to nothing else.
    let time = unsafe {
        let mut usage: libc::rusage = std::mem::zeroed();
        libc::getrusage(libc::RUSAGE_THREAD, &raw mut usage);
        usage.ru_stime
    };
    Duration::from_secs(time.tv_sec as u64) + Duration::from_micros(time.tv_usec as u64)
}

/// The id of the process that connected. It is 0 in a namespace that this one cannot see.
pub fn peer_pid(stream: &UnixStream) -> Option<i32> {
    socket_option(stream, libc::SO_PEERCRED).map(|[pid, _user, _group]| pid)
}

/// A descriptor of the process that connected.
pub fn peer_pidfd(stream: &UnixStream) -> Option<OwnedFd> {
    // SAFETY: the option gives a new descriptor.
    socket_option(stream, SO_PEERPIDFD).map(|[fd]| unsafe { OwnedFd::from_raw_fd(fd) })
}

fn socket_option<const N: usize>(stream: &UnixStream, name: c_int) -> Option<[c_int; N]> {
    let mut value = [0; N];
    let (place, mut len) = (value.as_mut_ptr().cast(), size_of_val(&value) as libc::socklen_t);
    // SAFETY: the kernel writes at most `len` bytes, and any bytes are valid integers.
    let result = unsafe {
        libc::getsockopt(stream.as_raw_fd(), libc::SOL_SOCKET, name, place, &raw mut len)
    };
    (result == 0).then_some(value)
}
