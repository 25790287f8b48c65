//! A folder or file that is granted, and the only way to what is beneath it.
//!
//! A path is walked from the root's descriptor one name at a time, never through a link and never
//! upwards. `openat2` would do that in one call, but has its flags in memory, where a seccomp filter
//! cannot see them.

use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::path::Path;
use std::thread;
use std::time::{Duration, Instant};

use abi::volume::{Attributes, FileId, MAX_PATH, Mode};
use rustix::fs::{self, CWD, FileType, FlockOperation, OFlags};
use rustix::io::Errno;

use crate::attributes::{self, kind};
use crate::{Result, completes_repository, ensure, is_bare_repository, is_repository};

/// Holds a name without opening what it stands for.
const HOLD: OFlags = OFlags::PATH.union(OFlags::NOFOLLOW);

/// The `f_type`s of proc, sysfs, debugfs, tracefs, securityfs and both kinds of cgroup. Their regular
/// files are the kernel's controls, and the memory and environment of processes.
const KERNELS_OWN: [fs::FsWord; 7] =
    [0x9fa0, 0x6265_6572, 0x6462_6720, 0x7472_6163, 0x7363_6673, 0x27_e0eb, 0x6367_7270];

/// How long a change waits for its [turn](Root::take_turn). Any program of the host can hold it up.
const PATIENCE: Duration = Duration::from_secs(2);

/// An open folder or regular file of the host, and what guests may do with it.
#[derive(Debug)]
pub struct Root {
    fd: OwnedFd,
    mode: Mode,
    is_folder: bool,
    /// The user has granted a repository for writing, and so trusts the guest with all of it.
    is_repository: bool,
    pub(crate) device: u64,
    number: u64,
}

/// The last name of a path, and the folder that has it.
pub(crate) struct Place<'a> {
    root: &'a Root,
    /// None is the root.
    folder: Option<OwnedFd>,
    pub name: &'a [u8],
}

impl Root {
    /// The path is the user's own, so links in it are followed.
    pub fn open(path: &Path, mode: Mode) -> io::Result<Self> {
        let held = Self::from_fd(open(CWD, path, OFlags::PATH)?, mode)?;
        if held.is_folder {
            // So that one which cannot be read is refused now.
            open(&held, ".", OFlags::DIRECTORY)?;
            return Ok(held);
        }
        let access = access(mode == Mode::ReadWrite);
        Self::from_fd(reopen(&held.fd, access, || open(CWD, path, access))?, mode)
    }

    /// Takes the descriptor of a root that another process has opened.
    pub fn from_fd(fd: OwnedFd, mode: Mode) -> io::Result<Self> {
        let status = fs::fstat(&fd)?;
        let is_folder = match FileType::from_raw_mode(status.st_mode) {
            FileType::Directory => true,
            FileType::RegularFile => false,
            _ => return Err(io::Error::other("it is not a regular file or a folder")),
        };
        if is_kernels_own(&fd)? {
            return Err(io::Error::other("it shows the host's kernel and processes"));
        }
        let is_repository = mode == Mode::ReadWrite && is_bare_repository(&fd);
        Ok(Self {
            fd,
            mode,
            is_folder,
            is_repository,
            device: status.st_dev,
            number: status.st_ino,
        })
    }

    /// What becomes of a guest's writes.
    pub fn mode(&self) -> Mode {
        self.mode
    }

    /// If not, it is one file, and serving it opens nothing.
    pub fn is_folder(&self) -> bool {
        self.is_folder
    }

    /// Fails unless the guest may change what is at `path`.
    pub(crate) fn ensure_changeable(&self, path: &[u8]) -> Result {
        let is_guarded = || path.split(|&byte| byte == b'/').any(is_repository);
        ensure(self.mode == Mode::ReadWrite && !is_guarded(), Errno::ROFS)
    }

    /// Keeps other guests from making links, moving names and completing a repository, until the result
    /// is dropped. Each of those is judged by what the others change.
    pub(crate) fn take_turn(&self) -> Result<OwnedFd> {
        let (folder, start) = (self.open_folder(b"")?, Instant::now());
        loop {
            match fs::flock(&folder, FlockOperation::NonBlockingLockExclusive) {
                Err(Errno::WOULDBLOCK) => ensure(start.elapsed() < PATIENCE, Errno::BUSY)?,
                locked => return locked.and(Ok(folder)),
            }
            thread::sleep(Duration::from_micros(50));
        }
    }

    /// Walks all of `path` but its last name, which it must have.
    pub(crate) fn locate<'a>(&'a self, path: &'a [u8]) -> Result<Place<'a>> {
        self.walk(path, false)
    }

    /// The same for a name that is to go, or whose file is to change.
    pub(crate) fn locate_to_change<'a>(&'a self, path: &'a [u8]) -> Result<Place<'a>> {
        self.ensure_changeable(path).and_then(|()| self.walk(path, true))
    }

    /// The same for a name that is to be made.
    pub(crate) fn locate_to_add<'a>(&'a self, path: &'a [u8]) -> Result<Place<'a>> {
        let place = self.locate_to_change(path)?;
        ensure(self.is_repository || !completes_repository(&place, place.name), Errno::ROFS)?;
        Ok(place)
    }

    fn walk<'a>(&'a self, path: &'a [u8], changes: bool) -> Result<Place<'a>> {
        ensure(path.len() <= MAX_PATH, Errno::NAMETOOLONG)?;
        let mut names = path.split(|&byte| byte == b'/');
        ensure(!names.clone().any(|name| matches!(name, b"" | b"." | b"..")), Errno::INVAL)?;
        let mut place = Place { root: self, folder: None, name: names.next_back().unwrap_or(path) };
        for name in names {
            place.folder = Some(match open(&place, name, HOLD | OFlags::DIRECTORY) {
                Err(Errno::NOTDIR | Errno::LOOP) => Err(Errno::NOENT),
                opened => opened,
            }?);
            ensure(!changes || self.is_repository || !is_bare_repository(&place), Errno::ROFS)?;
        }
        Ok(place)
    }

    pub(crate) fn describe_path(&self, path: &[u8]) -> Result<Attributes> {
        if path.is_empty() { self.describe(self) } else { self.locate(path)?.describe() }
    }

    pub(crate) fn describe(&self, file: impl AsFd) -> Result<Attributes> {
        attributes::of(file, b"", self.device)
    }

    pub(crate) fn open_folder(&self, path: &[u8]) -> Result<OwnedFd> {
        let flags = OFlags::DIRECTORY | OFlags::NOFOLLOW;
        if path.is_empty() {
            return open(self, ".", flags);
        }
        let place = self.locate(path)?;
        open(&place, place.name, flags)
    }

    /// Opens the regular file at `path`, if it is still the one with this `id`.
    pub(crate) fn open_file(&self, path: &[u8], id: FileId, writes: bool) -> Result<OwnedFd> {
        let checked = |file: OwnedFd| {
            let found = self.describe(&file)?;
            ensure(found.id == id, Errno::STALE)?;
            ensure(kind(&found) == FileType::RegularFile, Errno::NXIO)?;
            ensure(!is_kernels_own(&file)?, Errno::ACCESS).and(Ok(file))
        };
        if path.is_empty() {
            return checked(rustix::io::fcntl_dupfd_cloexec(self, 0)?);
        }
        let stale = |errno| if errno == Errno::NOENT { Errno::STALE } else { errno };
        let place = self.walk(path, writes).map_err(stale)?;
        // Opening a pipe or a device has effects, so the file is looked at first.
        let held = checked(open(&place, place.name, HOLD).map_err(stale)?)?;
        let by_name = || checked(open(&place, place.name, access(writes) | OFlags::NOFOLLOW)?);
        reopen(&held, access(writes), by_name)
    }
}

/// Whether they are the same folder or file, in the same mode.
impl PartialEq for Root {
    fn eq(&self, other: &Self) -> bool {
        (self.device, self.number, self.mode) == (other.device, other.number, other.mode)
    }
}

impl AsFd for Root {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.fd.as_fd()
    }
}

impl Place<'_> {
    pub fn describe(&self) -> Result<Attributes> {
        attributes::of(self, self.name, self.root.device)
    }
}

/// The folder.
impl AsFd for Place<'_> {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.folder.as_ref().unwrap_or(&self.root.fd).as_fd()
    }
}

fn open(folder: impl AsFd, name: impl rustix::path::Arg, flags: OFlags) -> Result<OwnedFd> {
    fs::openat(folder, name, flags | OFlags::CLOEXEC, fs::Mode::empty())
}

/// It does not wait for another process to give up a lease.
fn access(writes: bool) -> OFlags {
    OFlags::NONBLOCK | OFlags::NOCTTY | if writes { OFlags::RDWR } else { OFlags::RDONLY }
}

/// Opens the very file that is `held`. Without `/proc` there is only its name to go by.
fn reopen(
    held: &OwnedFd,
    access: OFlags,
    by_name: impl FnOnce() -> Result<OwnedFd>,
) -> Result<OwnedFd> {
    match open(CWD, format!("/proc/self/fd/{}", held.as_raw_fd()), access) {
        Err(Errno::NOENT) => by_name(),
        opened => opened,
    }
}

fn is_kernels_own(file: impl AsFd) -> Result<bool> {
    Ok(KERNELS_OWN.contains(&fs::fstatfs(file)?.f_type))
}
