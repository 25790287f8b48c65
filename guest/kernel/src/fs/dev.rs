//! `/dev`, and the simple devices in it.

use super::{Body, Inode, Volume};
use crate::io::{Object, Sink, Source, pour};
use crate::prelude::*;
use crate::tty::devices as terminals;

/// A device's number, as `st_rdev` has it.
pub const fn number(major: u32, minor: u32) -> u32 {
    minor & 0xff | major << 8 | (minor & !0xff) << 12
}

/// The major and minor parts of a device's number.
pub const fn parts(number: u32) -> (u32, u32) {
    (number >> 8 & 0xfff, number & 0xff | number >> 12 & !0xff)
}

const NULL: u32 = number(1, 3);
/// The device that maps as anonymous memory.
pub const ZERO: u32 = number(1, 5);
const FULL: u32 = number(1, 7);
const RANDOM: u32 = number(1, 8);
const URANDOM: u32 = number(1, 9);
/// Among the numbers that Linux keeps for local use.
const TOOLS: u32 = number(10, 240);

/// Makes `/dev`.
pub(super) fn directory() -> Rc<Inode> {
    let dev = Inode::directory(Volume::Devices, 0o755);
    let add = |name: &str, mode, body| {
        dev.mount(name.as_bytes(), Inode::new(Volume::Devices, mode, body))
    };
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
        add(name, S_IFCHR | 0o666, Body::Device(number));
    }
    for (name, rest) in [("fd", ""), ("stdin", "/0"), ("stdout", "/1"), ("stderr", "/2")] {
        add(name, S_IFLNK | 0o777, Body::Symlink(format!("/proc/self/fd{rest}").as_bytes().into()));
    }
    dev.mount(b"pts", terminals::directory());
    dev.mount(b"shm", Inode::directory(Volume::SharedMemory, 0o1777));
    dev
}

/// Opens a character device.
pub(super) fn open(inode: &Inode, number: u32, flags: u32) -> Result<Box<dyn Object>> {
    match number {
        NULL | ZERO | FULL | RANDOM | URANDOM => Ok(Box::new(Endless(number))),
        TOOLS => Ok(Box::new(crate::host::ToolCall::default())),
        _ => Ok(Box::new(terminals::open(inode, number, flags)?)),
    }
}

/// Fills `sink` with random bytes.
pub fn read_random(sink: &mut dyn Sink) -> Result<usize> {
    pour(sink.room(), |_| {
        let mut chunk = [0; 256];
        let length = sink.room().min(chunk.len());
        crate::random::fill(&mut chunk[..length]);
        sink.put_some(&chunk)
    })
}

/// A device that never waits and keeps nothing.
struct Endless(u32);

impl Object for Endless {
    fn read(&self, _: u64, sink: &mut dyn Sink) -> Result<usize> {
        match self.0 {
            NULL => Ok(0),
            RANDOM | URANDOM => read_random(sink),
            _ => pour(sink.room(), |_| sink.put_some(&[0; PAGE_SIZE])),
        }
    }

    fn write(&self, _: u64, source: &mut dyn Source) -> Result<usize> {
        ensure(self.0 != FULL, ENOSPC).map(|()| source.remaining())
    }

    fn is_seekable(&self) -> bool {
        true
    }
}
