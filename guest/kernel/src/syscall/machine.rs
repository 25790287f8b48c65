//! Calls about the machine as a whole.

use crate::arch;
use crate::fs::{MOUNTABLE, dev};
use crate::prelude::*;
use crate::process::namespaces::Kind;
use crate::process::{self, Quirk, Thread};
use crate::system::log::{self, LOG};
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

pub async fn syslog(thread: &Thread, action: u32, address: usize, length: i32) -> Result<usize> {
    const READ: u32 = 2;
    const READ_ALL: u32 = 3;
    const READ_AND_CLEAR: u32 = 4;
    const CLEAR: u32 = 5;
    const SET_CONSOLE_LEVEL: u32 = 8;
    const SIZE_UNREAD: u32 = 9;
    const SIZE: u32 = 10;
    ensure(
        matches!(action, READ_ALL | SIZE) || thread.process.credentials().can(CAP_SYSLOG),
        EPERM,
    )?;
    ensure(!matches!(action, READ..=READ_AND_CLEAR) || address != 0 && length >= 0, EINVAL)?;
    let (room, mut count) = (length as usize, 0);
    match action {
        READ if room > 0 => {
            thread.block(&LOG.queue, None, || ensure(LOG.unread.get() > 0, EAGAIN)).await?;
            let lines = LOG.lines.borrow().clone();
            count = room.min(LOG.unread.get());
            thread.write(address, &lines[lines.len() - LOG.unread.get()..][..count])?;
            LOG.unread.update(|unread| unread - count);
        }
        READ_ALL | READ_AND_CLEAR => {
            let lines = LOG.lines.borrow().clone();
            count = room.min(lines.len());
            thread.write(address, &lines[lines.len() - count..])?;
        }
        SET_CONSOLE_LEVEL => ensure((1..=8).contains(&length), EINVAL)
            .map(|()| log::CONSOLE_LEVEL.set(length as u32))?,
        SIZE_UNREAD => count = LOG.unread.get(),
        SIZE => count = log::CAPACITY,
        // The log needs no opening or closing, and there is no console to switch.
        ..SET_CONSOLE_LEVEL => {}
        _ => return Err(EINVAL),
    }
    if matches!(action, READ_AND_CLEAR | CLEAR) {
        LOG.lines.take();
        LOG.unread.set(0);
    }
    Ok(count)
}

/// Only the host ends a sandbox. There is no keyboard, so what Ctrl-Alt-Del does can be chosen freely.
pub fn reboot(thread: &Thread, magic: u32, more_magic: u32, command: u32) -> Result {
    const MAGIC: (u32, [u32; 4]) =
        (0xfee1_dead, [0x2812_1969, 0x0512_1996, 0x1604_1998, 0x2011_2000]);
    const CTRL_ALT_DEL: [u32; 2] = [0, 0x89ab_cdef];
    const ENDINGS: [u32; 4] = [0x0123_4567, 0xcdef_0123, 0x4321_fedc, 0xa1b2_c3d4];
    ensure(thread.process.credentials().can(CAP_SYS_BOOT), EPERM)?;
    ensure(magic == MAGIC.0 && MAGIC.1.contains(&more_magic), EINVAL)?;
    ensure(!ENDINGS.contains(&command), EPERM)?;
    ensure(CTRL_ALT_DEL.contains(&command), EINVAL)
}

pub fn vhangup(thread: &Thread) -> Result {
    ensure(thread.process.credentials().can(CAP_SYS_TTY_CONFIG), EPERM)?;
    let terminal = thread.process.session.borrow().terminal();
    terminal.iter().for_each(|terminal| terminal.hang_up());
    Ok(())
}

/// The forerunner of `/proc/filesystems`.
pub fn sysfs(thread: &Thread, option: u32, first: usize, second: usize) -> Result<usize> {
    match option {
        1 => {
            let name = thread.read_path(first)?;
            MOUNTABLE.iter().position(|kind| kind.0.as_bytes() == name).ok_or(EINVAL)
        }
        2 => {
            let (name, _) = MOUNTABLE.get(first as u32 as usize).ok_or(EINVAL)?;
            thread.write(second, format!("{name}\0").as_bytes()).map(|()| 0)
        }
        3 => Ok(MOUNTABLE.len()),
        _ => Err(EINVAL),
    }
}

/// The forerunner of `statfs`.
pub fn ustat(thread: &Thread, device: u32, address: usize) -> Result {
    let mounts = thread.process.mounts().mounts();
    let superblock =
        mounts.iter().map(|mount| &mount.root.superblock).find(|it| it.device == device);
    let free = superblock.ok_or(EINVAL)?.file_system.capacity().free / PAGE_SIZE as u64;
    thread.write(address, &[free.min(i32::MAX as u64), free, 0, 0])
}

/// The kernel has no modules, so none has that name.
pub fn delete_module(thread: &Thread, name: usize) -> Result {
    ensure(thread.process.credentials().can(CAP_SYS_MODULE), EPERM)?;
    thread.read_path(name).and(Err(ENOENT))
}
