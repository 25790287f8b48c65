//! Serves the memory of Firecracker VMs that are restored from one snapshot.
//!
//! The first VM's faults are recorded, and later VMs have those pages loaded ahead. Each VM has a
//! thread of its own. `docs/page-server.md` describes the protocol and what happens on a failure.
//!
//! ```no_run
//! use std::os::fd::AsFd;
//! use thawbox_snapshotter::page_server::{Options, PageServer};
//!
//! let (stop, _stopper) = std::io::pipe()?;
//! let server = PageServer::bind("pages.sock", "guest.mem", Options::default())?;
//! server.serve(stop.as_fd(), |event| println!("{event}"))?;
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

#[cfg(feature = "fuzzing")]
pub mod fuzzing;
mod handshake;
mod layout;
mod peer;
mod recorder;
mod socket;
mod vm;

use std::fmt;
use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::FileExt;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::thread;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec, poll};

use self::handshake::Handshake;
use self::peer::Peer;
use self::recorder::Recorder;
use self::socket::Socket;
use self::vm::Vm;
use crate::{Error, PAGE_SIZE, Result};

/// The pause after a failure to accept, which would otherwise repeat at once.
const BACK_OFF: Duration = Duration::from_millis(100);

/// Choices for a [`PageServer`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Options {
    /// The socket's permissions: `0o600`. Whoever can connect can read the whole memory.
    pub socket_mode: u32,
    /// A [list of pages](crate::read_page_list) that keeps the working set across restarts: none.
    /// It is read if it exists, and otherwise written once the working set has been recorded.
    pub working_set: Option<PathBuf>,
    /// How long the first VM's faults are recorded, unless it exits sooner: 10 seconds.
    pub record_for: Duration,
}

impl Default for Options {
    fn default() -> Self {
        Self { socket_mode: 0o600, working_set: None, record_for: Duration::from_secs(10) }
    }
}

/// What was done for one VM. Pages are counted in units of [`PAGE_SIZE`].
#[derive(Clone, Copy, Debug, Default, Eq, PartialEq)]
#[non_exhaustive]
pub struct Counts {
    /// Faults served.
    pub faults: u64,
    /// Pages of the working set that were loaded ahead.
    pub pages_prefetched: u64,
    /// Pages that the VM gave back, as its balloon does.
    pub pages_removed: u64,
}

/// Something that a [`PageServer`] has done, displayed as one line.
#[derive(Debug)]
#[non_exhaustive]
pub enum Event {
    /// A VM has exited, or has been given all of its memory because the server is stopping.
    Served {
        /// Its process, or 0 if that is in another namespace.
        pid: i32,
        /// What was done for it.
        counts: Counts,
    },
    /// A working set of this many pages has been recorded.
    Recorded(usize),
    /// A client could not be served.
    Failed {
        /// Its process, or 0 if that is in another namespace.
        pid: i32,
        /// Why not.
        error: Error,
        /// Whether it was killed, as it would otherwise wait for ever.
        was_killed: bool,
    },
    /// Something went wrong that harms no running VM.
    Warning(Error),
}

impl fmt::Display for Event {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Served { pid, counts: Counts { faults, pages_prefetched, pages_removed } } => {
                write!(f, "pid={pid} faults={faults} ")?;
                write!(f, "pages_prefetched={pages_prefetched} pages_removed={pages_removed}")
            }
            Self::Recorded(pages) => write!(f, "recorded a working set of {pages} pages"),
            Self::Failed { pid, error, was_killed: true } => {
                write!(f, "killed process {pid}: {error}")
            }
            Self::Failed { pid, error, .. } => write!(f, "cannot serve process {pid}: {error}"),
            Self::Warning(error) => error.fmt(f),
        }
    }
}

/// A listening socket, which is removed on drop, and the memory that it offers.
pub struct PageServer {
    socket: Socket,
    memory: MemoryFile,
    recorder: Recorder,
}

/// What the thread of each VM is lent.
#[derive(Clone, Copy)]
struct Context<'a> {
    memory: &'a MemoryFile,
    recorder: &'a Recorder,
    stop: BorrowedFd<'a>,
    report: &'a (dyn Fn(Event) + Sync),
}

impl PageServer {
    /// Opens Firecracker's `memory` file and listens at `socket`, in place of a dead server's.
    pub fn bind(
        socket: impl AsRef<Path>,
        memory: impl AsRef<Path>,
        options: Options,
    ) -> Result<Self> {
        let memory = MemoryFile::open(memory.as_ref())?;
        let recorder = Recorder::new(&options, memory.pages)?;
        Ok(Self { socket: Socket::bind(socket.as_ref(), options.socket_mode)?, memory, recorder })
    }

    /// Serves VMs until `stop` is readable. It then removes the socket, and gives each running VM
    /// the rest of its memory, so that it goes on without a server.
    pub fn serve(self, stop: BorrowedFd, report: impl Fn(Event) + Sync) -> Result<()> {
        let Self { socket, memory, recorder } = self;
        let context = Context { memory: &memory, recorder: &recorder, stop, report: &report };
        thread::scope(move |scope| {
            loop {
                let [is_stopping, _] = readable([stop, socket.listener.as_fd()], None)?;
                let started = socket.listener.accept().and_then(|(stream, _)| {
                    let thread = thread::Builder::new().name("thawbox-vm".into());
                    thread.spawn_scoped(scope, move || attend(&stream, context))
                });
                match started {
                    Ok(_) => {}
                    Err(cause) => {
                        if cause.kind() != ErrorKind::WouldBlock {
                            (context.report)(Event::Warning(Error::system("accept a VM")(cause)));
                            thread::sleep(BACK_OFF);
                        }
                        // Only now, since a VM that has connected cannot turn to anybody else.
                        if is_stopping {
                            return Ok(());
                        }
                    }
                }
            }
        })
    }
}

impl fmt::Debug for PageServer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PageServer").field("memory", &self.memory.path).finish_non_exhaustive()
    }
}

/// Sees one client through, from its handshake to its end.
fn attend(stream: &UnixStream, context: Context) {
    let (peer, mut handshake) = (Peer::of(stream), Handshake::default());
    let served = match handshake.receive(stream, context) {
        Ok(Some((uffd, regions))) => Vm::new(uffd, regions, context).serve(peer.exit()),
        Ok(None) => return,
        Err(error) => Err(error),
    };
    match served {
        Ok(counts) => (context.report)(Event::Served { pid: peer.pid, counts }),
        Err(error) => {
            let is_vm = handshake.has_userfaultfd();
            let was_killed = is_vm && peer.kill();
            (context.report)(Event::Failed { pid: peer.pid, error, was_killed });
            // If ours is the last copy of the descriptor, closing it turns absent pages into zeros.
            if was_killed {
                let _ = readable([peer.exit()], None);
            } else if is_vm {
                let _ = readable([peer.exit(), context.stop], None);
            }
        }
    }
}

struct MemoryFile {
    file: File,
    path: PathBuf,
    pages: u32,
}

impl MemoryFile {
    fn open(path: &Path) -> Result<Self> {
        let status = path.metadata().map_err(Error::file("open", path))?;
        let len = status.len();
        let is_whole = status.is_file() && len > 0 && len.is_multiple_of(PAGE_SIZE as u64);
        let Some(pages) = u32::try_from(len / PAGE_SIZE as u64).ok().filter(|_| is_whole) else {
            return Err(Error::InvalidInput(format!(
                "{} is not a file of whole pages; give the snapshot's `mem_file_path`",
                path.display()
            )));
        };
        let file = File::open(path).map_err(Error::file("open", path))?;
        Ok(Self { file, path: path.into(), pages })
    }

    fn read(&self, first: u32, into: &mut [u8]) -> Result<()> {
        self.file.read_exact_at(into, crate::bytes(first) as u64).map_err(|cause| {
            let has_shrunk = cause.kind() == ErrorKind::UnexpectedEof;
            let cause = if has_shrunk { io::Error::other("it has been truncated") } else { cause };
            Error::file("read", &self.path)(cause)
        })
    }
}

/// Waits until one of `descriptors` can be read or has hung up, and says which.
fn readable<const N: usize>(
    descriptors: [BorrowedFd; N],
    most: Option<Duration>,
) -> Result<[bool; N]> {
    let mut polled = descriptors.map(|it| PollFd::from_borrowed_fd(it, PollFlags::IN));
    let most = most.and_then(|most| Timespec::try_from(most).ok());
    rustix::io::retry_on_intr(|| poll(&mut polled, most.as_ref()))
        .map_err(Error::system("wait for a VM"))?;
    Ok(polled.map(|it| !it.revents().is_empty()))
}
