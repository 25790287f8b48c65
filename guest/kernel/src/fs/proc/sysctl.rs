//! `/proc/sys`: the kernel's settings.
//!
//! A setting is writable only if the kernel obeys it. Its value stays in the module that does, and
//! its line here is a [`Tunable`](Leaf::Tunable) or a [`Variable`](Leaf::Variable).

use super::ipc;
use crate::fs::pipe::capacity;
use crate::prelude::*;
use crate::process::{ID_LIMIT, MAX_OPEN_FILES, PID_MAX, core_dump};
use crate::system::{Names, RELEASE, VERSION};
use crate::vfs::synthetic::Leaf::{self, Line, Number, Table, Text, Tunable, Variable};
use crate::vfs::synthetic::{line, parse_number};
use crate::vfs::{aio, inotify, leases};
use crate::{mm, net, random};

pub const LEAVES: &[(&str, Leaf)] = &[
    ("fs/aio-max-nr", Tunable(|| &aio::MAX_EVENTS, 0, 1 << 20)),
    ("fs/aio-nr", Text(|| format!("{}\n", aio::EVENTS.get()).into())),
    ("fs/file-max", Number(i64::MAX as u64)),
    ("fs/inotify/max_queued_events", Tunable(|| &inotify::MAX_QUEUED, 0, 1 << 16)),
    ("fs/inotify/max_user_instances", Number(i32::MAX as u64)),
    ("fs/inotify/max_user_watches", Number(i32::MAX as u64)),
    ("fs/lease-break-time", Tunable(|| &leases::BREAK_TIME, 0, i32::MAX as u64)),
    ("fs/mqueue", Table(ipc::MQUEUE)),
    ("fs/nr_open", Tunable(|| &MAX_OPEN_FILES, 64, 1 << 20)),
    ("fs/pipe-max-size", Tunable(|| &capacity::MAX_SIZE, PAGE_SIZE as u64, 1 << 31)),
    ("fs/pipe-user-pages-soft", Number(capacity::USER_PAGES as u64)),
    ("kernel/cap_last_cap", Number(CAP_CHECKPOINT_RESTORE as u64)),
    ("kernel/core_pattern", Variable(|| line(&core_dump::PATTERN.borrow()), set_core_pattern)),
    ("kernel/core_uses_pid", Tunable(|| &core_dump::USES_PID, 0, 1)),
    (
        "kernel/domainname",
        Variable(
            || line(&machine_names().domain.borrow()),
            |it| rename(&machine_names().domain, it),
        ),
    ),
    (
        "kernel/hostname",
        Variable(|| line(&machine_names().host.borrow()), |it| rename(&machine_names().host, it)),
    ),
    ("kernel/msg_next_id", ipc::MSG_NEXT_ID),
    ("kernel/msgmax", ipc::MSGMAX),
    ("kernel/msgmnb", ipc::MSGMNB),
    ("kernel/msgmni", ipc::MSGMNI),
    ("kernel/ngroups_max", Number(NGROUPS_MAX as u64)),
    ("kernel/ns_last_pid", Leaf::Variable(last_pid, set_last_pid)),
    ("kernel/osrelease", Line(RELEASE)),
    ("kernel/ostype", Line("Linux")),
    ("kernel/overflowgid", Number(65534)),
    ("kernel/overflowuid", Number(65534)),
    ("kernel/pid_max", Tunable(|| &PID_MAX, 301, ID_LIMIT as u64)),
    ("kernel/printk", Leaf::Variable(console_levels, set_console_level)),
    ("kernel/pty/max", Number(crate::tty::devices::LIMIT as u64)),
    ("kernel/random/boot_id", Text(|| uuid(random::fill_with_boot_id))),
    ("kernel/random/entropy_avail", Number(256)),
    ("kernel/random/poolsize", Number(256)),
    ("kernel/random/uuid", Text(|| uuid(random::fill))),
    (
        "kernel/randomize_va_space",
        Variable(|| line(b"0"), |it| ensure(parse_number(it) == Ok(0), EINVAL)),
    ),
    ("kernel/sched_rr_timeslice_ms", Number(crate::sched::QUANTUM / crate::time::MILLISECOND)),
    ("kernel/sem", ipc::SEM),
    ("kernel/sem_next_id", ipc::SEM_NEXT_ID),
    ("kernel/shm_next_id", ipc::SHM_NEXT_ID),
    ("kernel/shmall", ipc::SHMALL),
    ("kernel/shmmax", ipc::SHMMAX),
    ("kernel/shmmni", ipc::SHMMNI),
    ("kernel/tainted", Number(0)),
    ("kernel/threads-max", Number(ID_LIMIT as u64)),
    ("kernel/version", Line(VERSION)),
    ("net/core/somaxconn", Number(net::MAX_BACKLOG as u64)),
    ("net/ipv4/conf/default/tag", Number(0)),
    (
        "net/ipv4/conf/lo/tag",
        Variable(
            || format!("{}\n", net::Network::current().tag()).into(),
            |it| parse_number(it).map(|tag| net::Network::current().set_tag(tag)),
        ),
    ),
    ("net/ipv4/ip_local_port_range", Text(port_range)),
    ("net/ipv4/ip_unprivileged_port_start", Tunable(|| &net::FIRST_UNPRIVILEGED, 0, 32_768)),
    ("net/ipv6/bindv6only", Number(0)),
    ("user/max_user_namespaces", super::namespaces::MAX_USER_NAMESPACES),
    ("vm/drop_caches", Variable(|| line(b"0"), drop_caches)),
    ("vm/max_map_count", Tunable(|| &mm::MAX_AREAS, 0, i32::MAX as u64)),
    ("vm/mmap_min_addr", Number(mm::LOWEST_ADDRESS as u64)),
    ("vm/nr_hugepages", Number(0)),
    ("vm/overcommit_memory", Tunable(|| &mm::OVERCOMMITS, 0, 1)),
    ("vm/swappiness", Tunable(|| &SWAPPINESS, 0, 200)),
];

fn machine_names() -> Rc<Names> {
    let current = crate::process::current().map(|thread| thread.process.clone());
    current.unwrap_or_else(crate::process::init).machine_names()
}

frame::global! {
    /// There is no swap, so every value comes to the same, as on any Linux without.
    static SWAPPINESS: Cell<u64> = Cell::new(0);
}

/// The lowest bit is for files' pages, and the next for the kernel's own caches.
fn drop_caches(value: &[u8]) -> Result {
    let kinds: u32 = parse_number(value).ok().filter(|it| (1..=4).contains(it)).ok_or(EINVAL)?;
    if kinds & 1 != 0 {
        crate::vfs::cache::evict::drop_unmapped();
    }
    if kinds & 2 != 0 {
        mm::recycle::release();
    }
    Ok(())
}

/// No core is piped to a program.
fn set_core_pattern(pattern: &[u8]) -> Result {
    ensure(!pattern.starts_with(b"|"), EINVAL)
        .map(|()| *core_dump::PATTERN.borrow_mut() = pattern.into())
}

/// As in Linux, a name that is too long is cut.
fn rename(name: &RefCell<Vec<u8>>, new: &[u8]) -> Result {
    const LONGEST: usize = 64;
    name.replace(new[..new.len().min(LONGEST)].into());
    Ok(())
}

fn port_range() -> Vec<u8> {
    format!("{}\t{}\n", net::EPHEMERAL.start(), net::EPHEMERAL.end()).into()
}

/// A version 4 UUID.
fn uuid(fill: fn(&mut [u8])) -> Vec<u8> {
    let mut bytes = [0; 16];
    fill(&mut bytes);
    (bytes[6], bytes[8]) = (bytes[6] & 0x0f | 0x40, bytes[8] & 0x3f | 0x80);
    let mut text = Vec::new();
    for (index, byte) in bytes.iter().enumerate() {
        text.extend(matches!(index, 4 | 6 | 8 | 10).then_some(b'-'));
        text.extend(format!("{byte:02x}").bytes());
    }
    line(&text)
}

fn console_levels() -> Vec<u8> {
    format!("{}\t4\t1\t7\n", crate::system::log::CONSOLE_LEVEL.get()).into()
}

fn set_console_level(levels: &[u8]) -> Result {
    let first = levels.split(u8::is_ascii_whitespace).next().unwrap_or_default();
    crate::vfs::synthetic::parse_number(first).map(|it| crate::system::log::CONSOLE_LEVEL.set(it))
}

fn last_pid() -> Vec<u8> {
    format!("{}\n", crate::process::last_id()).into()
}

/// Only the first PID namespace's can be set.
fn set_last_pid(text: &[u8]) -> Result {
    use crate::process::{self, namespaces::Kind};
    ensure(process::current().is_some_and(|it| it.process.namespace(Kind::Pid).is_first()), EPERM)?;
    crate::vfs::synthetic::parse_number(text).and_then(process::set_last_id)
}
