//! Standard output and error, in a form that a stalled terminal cannot block.
//!
//! A terminal that polls as writable promises no amount of room, so only `O_NONBLOCK` keeps a write
//! from waiting. The inherited descriptor shares that flag with the shell, and a new one does not.

use std::io::{self, IsTerminal, Stderr, Stdout};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};

use rustix::fs::{Mode, OFlags, fcntl_getfl, fstat, major, minor};
use thawbox::Output;

/// The device numbers of `/dev/tty`, which is the controlling terminal of whoever opens it.
const CONTROLLING: (u32, u32) = (5, 0);

/// Those of a pseudo-terminal's master, where each opening makes a new terminal.
const MASTER: (u32, u32) = (5, 2);

pub struct Streams {
    pub stdout: Stream<Stdout>,
    pub stderr: Stream<Stderr>,
}

pub struct Stream<T> {
    inherited: T,
    reopened: Option<OwnedFd>,
}

impl Streams {
    /// Must come before the jail, in which nothing can be opened.
    pub fn open() -> Self {
        Self { stdout: Stream::new(io::stdout()), stderr: Stream::new(io::stderr()) }
    }
}

impl<T: AsFd> Stream<T> {
    fn new(inherited: T) -> Self {
        Self { reopened: reopen_terminal(inherited.as_fd()), inherited }
    }

    pub fn output(&self) -> Output<'_> {
        Output::Fd(self.reopened.as_ref().map_or(self.inherited.as_fd(), AsFd::as_fd))
    }
}

fn reopen_terminal(fd: BorrowedFd) -> Option<OwnedFd> {
    if !fd.is_terminal() || !fcntl_getfl(fd).ok()?.intersects(OFlags::WRONLY | OFlags::RDWR) {
        return None;
    }
    let flags = OFlags::WRONLY | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
    let open = |path: &str| rustix::fs::open(path, flags, Mode::empty()).ok();
    // After `su` the terminal is another user's, and only this name opens it.
    let controlling = || rustix::termios::tcgetsid(fd).ok().and_then(|_| open("/dev/tty"));
    let device = fstat(fd).ok()?.st_rdev;
    match (major(device), minor(device)) {
        MASTER => None,
        CONTROLLING => controlling(),
        _ => open(&format!("/proc/self/fd/{}", fd.as_raw_fd())).or_else(controlling),
    }
}
