//! Calls about the machine as a whole.

use crate::arch;
use crate::fs::dev;
use crate::prelude::*;
use crate::process::namespaces::Kind;
use crate::process::{self, Quirk, Thread};
use crate::system::{Names, RELEASE, VERSION};
use crate::time::SECOND;

/// The release as Linux would spell it for a program that knows none after 2.6.
const OLD_RELEASE: &str = "2.6.61-thawbox";

const NAME_FIELD: usize = 65;

/// `struct sysinfo`.
#[derive(Default, IntoBytes, Immutable)]
#[repr(C)]
struct Summary {
    uptime: u64,
    loads: [u64; 3],
    total: u64,
    free: u64,
    shared: u64,
    buffers_and_swap: [u64; 3],
    processes: u64,
    high_memory: [u64; 2],
    unit: u64,
}

pub(super) fn padded<const SIZE: usize>(text: &[u8]) -> [u8; SIZE] {
    core::array::from_fn(|index| text.get(index).copied().unwrap_or(0))
}

pub fn uname(thread: &Thread, address: usize) -> Result {
    let names = thread.process.machine_names();
    let (host, domain) = (names.host.borrow().clone(), names.domain.borrow().clone());
    let release = if thread.process.has_quirk(Quirk::OldRelease) { OLD_RELEASE } else { RELEASE };
    let machine =
        if thread.process.poses_as_32_bit() { arch::elf::MACHINE_32 } else { arch::MACHINE };
    thread.write(
        address,
        &[b"Linux", &host[..], release.as_bytes(), VERSION.as_bytes(), machine, &domain]
            .map(padded::<NAME_FIELD>),
    )
}

pub fn set_name(
    thread: &Thread,
    name: fn(&Names) -> &RefCell<Vec<u8>>,
    address: usize,
    length: u32,
) -> Result {
    ensure(thread.process.can_for(Kind::Names, CAP_SYS_ADMIN), EPERM)?;
    ensure((length as usize) < NAME_FIELD, EINVAL)?;
    thread
        .memory()
        .read_array(address, length as usize)
        .map(|new| drop(name(&thread.process.machine_names()).replace(new)))
}

pub fn sysinfo(thread: &Thread, address: usize) -> Result {
    let usage = crate::mm::usage_to_report();
    let summary = Summary {
        uptime: frame::clock::monotonic().div_ceil(SECOND),
        loads: crate::sched::load_averages(),
        total: usage.limit,
        free: usage.limit.saturating_sub(usage.used),
        shared: crate::vfs::usage::pinned_bytes(),
        processes: process::all().len().min(u16::MAX.into()) as u64,
        unit: 1,
        ..Summary::default()
    };
    thread.write(address, &summary)
}

pub fn getrandom(thread: &Thread, address: usize, length: usize, flags: u32) -> Result<usize> {
    only_flags(flags, GRND_NONBLOCK | GRND_RANDOM | GRND_INSECURE)?;
    dev::read_random(&mut thread.buffer(address, length)?)
}
