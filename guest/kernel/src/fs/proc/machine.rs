//! The files of `/proc` that are about the whole machine.

use frame::clock::{cpu_time, monotonic, realtime};

use super::{mounts, thawbox};
use crate::prelude::*;
use crate::process::{self, ID_LIMIT, MAX_OPEN_FILES};
use crate::system::{DOMAIN_NAME, HOST_NAME, RELEASE, VERSION};
use crate::time::{SECOND, TICK};
use crate::vfs::synthetic::Leaf::{self, Line, Number, Setting, Symlink, Text};
use crate::vfs::synthetic::line;
use crate::{arch, net, random, sched};

pub const LEAVES: &[(&str, Leaf)] = &[
    ("cmdline", Line("")),
    ("cpuinfo", Text(arch::cpuinfo)),
    ("diskstats", Text(Vec::new)),
    ("filesystems", Text(mounts::filesystems)),
    ("loadavg", Text(loadavg)),
    ("meminfo", Text(meminfo)),
    ("mounts", Symlink("self/mounts")),
    ("net", Symlink("self/net")),
    ("partitions", Line("major minor  #blocks  name\n")),
    ("stat", Text(stat)),
    ("swaps", Line("Filename\t\t\t\tType\t\tSize\t\tUsed\t\tPriority")),
    ("sys/fs/file-max", Number(i64::MAX as u64)),
    ("sys/fs/nr_open", Number(MAX_OPEN_FILES)),
    ("sys/fs/pipe-max-size", Number(crate::fs::pipe::MAX_CAPACITY as u64)),
    ("sys/kernel/cap_last_cap", Number(CAP_CHECKPOINT_RESTORE as u64)),
    ("sys/kernel/core_pattern", Line("core")),
    ("sys/kernel/domainname", Text(|| line(&DOMAIN_NAME.borrow()))),
    ("sys/kernel/hostname", Text(|| line(&HOST_NAME.borrow()))),
    ("sys/kernel/ngroups_max", Number(NGROUPS_MAX as u64)),
    ("sys/kernel/osrelease", Line(RELEASE)),
    ("sys/kernel/ostype", Line("Linux")),
    ("sys/kernel/overflowgid", Number(65534)),
    ("sys/kernel/overflowuid", Number(65534)),
    ("sys/kernel/pid_max", Number(ID_LIMIT as u64)),
    ("sys/kernel/pty/max", Number(crate::tty::devices::LIMIT as u64)),
    ("sys/kernel/random/boot_id", Text(|| uuid(random::fill_with_boot_id))),
    ("sys/kernel/random/entropy_avail", Number(256)),
    ("sys/kernel/random/poolsize", Number(256)),
    ("sys/kernel/random/uuid", Text(|| uuid(random::fill))),
    ("sys/kernel/randomize_va_space", Number(0)),
    ("sys/kernel/threads-max", Number(ID_LIMIT as u64)),
    ("sys/kernel/version", Line(VERSION)),
    ("sys/net/core/somaxconn", Number(net::MAX_BACKLOG as u64)),
    ("sys/net/ipv4/ip_local_port_range", Text(port_range)),
    ("sys/net/ipv6/bindv6only", Number(0)),
    ("sys/vm/mmap_min_addr", Number(crate::mm::LOWEST_ADDRESS as u64)),
    ("sys/vm/overcommit_memory", Number(1)),
    ("sys/vm/swappiness", Number(0)),
    ("thawbox/co_owner", Setting(thawbox::set_co_owner)),
    ("thawbox/exit", Setting(thawbox::exit)),
    ("thawbox/feign_fork", Setting(thawbox::feign_fork)),
    ("tty/drivers", Line(TERMINAL_DRIVERS)),
    ("uptime", Text(uptime)),
    ("version", Text(|| format!("Linux version {RELEASE} (thawbox) {VERSION}\n").into())),
    ("vmstat", Text(vmstat)),
];

/// `ps` finds the name of a terminal by its number here.
const TERMINAL_DRIVERS: &str = "\
/dev/tty             /dev/tty        5       0 system:/dev/tty
/dev/ptmx            /dev/ptmx       5       2 system
pty_slave            /dev/pts      136 0-1048575 pty:slave";

fn port_range() -> Vec<u8> {
    format!("{}\t{}\n", net::EPHEMERAL.start(), net::EPHEMERAL.end()).into()
}

/// Averages would need a tick, which an idle guest does not have.
fn loadavg() -> Vec<u8> {
    let (running, all) = (sched::runnable_threads(), process::thread_count());
    format!("0.00 0.00 0.00 {running}/{all} {}\n", process::last_id()).into()
}

fn meminfo() -> Vec<u8> {
    let usage = crate::mm::usage_to_report();
    let (cached, shared) = (crate::vfs::usage::cached_bytes(), crate::vfs::usage::pinned_bytes());
    let files = cached + shared;
    let (free, rest) = (usage.limit.saturating_sub(usage.used), usage.used.saturating_sub(files));
    let amounts = [
        ("MemTotal:", usage.limit),
        ("MemFree:", free),
        ("MemAvailable:", free + cached),
        ("Buffers:", 0),
        ("Cached:", files),
        ("SwapCached:", 0),
        ("Active:", usage.used),
        ("Inactive:", 0),
        ("SwapTotal:", 0),
        ("SwapFree:", 0),
        ("Dirty:", 0),
        ("AnonPages:", rest),
        ("Shmem:", shared),
        ("Slab:", 0),
        ("SReclaimable:", 0),
        ("CommitLimit:", usage.limit),
        ("Committed_AS:", usage.used),
    ];
    super::maps::in_kilobytes(&amounts).into()
}

fn vmstat() -> Vec<u8> {
    let usage = crate::mm::usage_to_report();
    let free = usage.limit.saturating_sub(usage.used) / PAGE_SIZE as u64;
    format!(
        "nr_free_pages {free}\npgpgin 0\npgpgout 0\npswpin 0\npswpout 0\npgfault 0\npgmajfault 0\n"
    )
    .into()
}

/// The ticks for which the CPU has worked, and those for which it has idled.
fn ticks() -> (u64, u64) {
    let busy = cpu_time();
    (busy / TICK, monotonic().saturating_sub(busy) / TICK)
}

fn stat() -> Vec<u8> {
    let (busy, idle) = ticks();
    let times = format!("{busy} 0 0 {idle} 0 0 0 0 0 0");
    let boot = realtime().saturating_sub(monotonic()) / SECOND;
    let (made, running) = (process::last_id(), sched::runnable_threads());
    format!(
        "cpu  {times}\ncpu0 {times}\nintr 0\nctxt 0\nbtime {boot}\nprocesses {made}\n\
         procs_running {running}\nprocs_blocked 0\nsoftirq 0 0 0 0 0 0 0 0 0 0 0\n"
    )
    .into()
}

fn uptime() -> Vec<u8> {
    let ((_, idle), up) = (ticks(), monotonic() / TICK);
    format!("{}.{:02} {}.{:02}\n", up / 100, up % 100, idle / 100, idle % 100).into()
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
