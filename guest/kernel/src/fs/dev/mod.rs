//! `/dev`, and the simple devices in it.

pub mod tools;

use super::tmpfs;
use crate::io::{Sink, Source, copy_in_steps};
use crate::mm::UserFaults;
use crate::prelude::*;
use crate::process::Thread;
use crate::tty::devices as terminals;
use crate::vfs::device::number;
use crate::vfs::{FileOps, Inode, InodeOps, Superblock, Symlink};

/// The device that is always at its end.
pub const NULL: u32 = number(1, 3);
/// The device that maps as anonymous memory.
pub const ZERO: u32 = number(1, 5);
const FULL: u32 = number(1, 7);
const RANDOM: u32 = number(1, 8);
const URANDOM: u32 = number(1, 9);
/// Among the numbers that Linux keeps for local use.
const TOOLS: u32 = number(10, 240);
const USER_FAULTS: u32 = number(10, 126);

/// Makes `/dev`.
pub(super) fn root(superblock: &Rc<Superblock>) -> Result<Rc<Inode>> {
    let root = tmpfs::directory(superblock, 0o755);
    let add = |name: &str, inode| tmpfs::add(&root, name.as_bytes(), &inode);
    for (name, number) in [
        ("null", NULL),
        ("zero", ZERO),
        ("full", FULL),
        ("random", RANDOM),
        ("urandom", URANDOM),
        ("tools", TOOLS),
        ("tty", terminals::CONTROLLING),
        ("ptmx", terminals::MULTIPLEXER),
    ] {
        add(name, Inode::fresh(superblock, S_IFCHR | 0o666, Device(number)))?;
    }
    add("userfaultfd", Inode::fresh(superblock, S_IFCHR | 0o600, Device(USER_FAULTS)))?;
    for (name, rest) in [("fd", ""), ("stdin", "/0"), ("stdout", "/1"), ("stderr", "/2")] {
        let link = Symlink(format!("/proc/self/fd{rest}").as_bytes().into());
        add(name, Inode::fresh(superblock, S_IFLNK | 0o777, link))?;
    }
    for name in ["pts", "shm"] {
        add(name, tmpfs::directory(superblock, 0o755))?;
    }
    Ok(root)
}

/// A device's inode, by its number. No block device has a driver.
pub struct Device(pub u32);

impl InodeOps for Device {
    fn open(&self, inode: &Inode, flags: u32) -> Result<Box<dyn FileOps>> {
        ensure(inode.kind() == S_IFCHR, ENXIO)?;
        match self.0 {
            NULL | ZERO | FULL | RANDOM | URANDOM => Ok(Box::new(Endless(self.0))),
            TOOLS => Ok(Box::new(tools::Call::default())),
            USER_FAULTS => Ok(Box::new(UserFaultsDevice)),
            number => Ok(Box::new(terminals::open(inode, number, flags)?)),
        }
    }

    fn device(&self) -> u32 {
        self.0
    }
}

/// Does by a request what the call `userfaultfd` does.
struct UserFaultsDevice;

impl FileOps for UserFaultsDevice {
    fn ioctl(&self, thread: &Thread, request: u32, flags: usize) -> Result<usize> {
        const NEW: u32 = 0xaa00;
        ensure(request == NEW, EINVAL)?;
        UserFaults::open(thread, flags as u32).map(|fd| fd as usize)
    }
}

/// Fills `sink` with random bytes.
pub fn read_random(sink: &mut dyn Sink) -> Result<usize> {
    copy_in_steps(sink.room(), |_| {
        let mut chunk = [0; 256];
        let length = sink.room().min(chunk.len());
        crate::random::fill(&mut chunk[..length]);
        sink.put_some(&chunk)
    })
}

/// A device that never waits and keeps nothing.
struct Endless(u32);

impl FileOps for Endless {
    fn read(&self, _: u64, sink: &mut dyn Sink) -> Result<usize> {
        match self.0 {
            NULL => Ok(0),
            RANDOM | URANDOM => read_random(sink),
            _ => copy_in_steps(sink.room(), |_| sink.put_some(&[0; PAGE_SIZE])),
        }
    }

    fn write(&self, _: u64, source: &mut dyn Source) -> Result<usize> {
        ensure(self.0 != FULL, ENOSPC).map(|()| source.remaining())
    }

    fn is_seekable(&self) -> bool {
        true
    }
}
