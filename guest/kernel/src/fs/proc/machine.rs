//! The files of `/proc` that are about the whole machine.

use frame::clock::{cpu_time, monotonic, realtime};

use super::{mounts, sysctl, thawbox};
use crate::prelude::*;
use crate::process;
use crate::system::{RELEASE, VERSION};
use crate::time::{SECOND, TICK};
use crate::vfs::synthetic::Leaf::{self, Line, Setting, Symlink, Table, Text};
use crate::{arch, sched};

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
    ("sys", Table(sysctl::LEAVES)),
    ("sysvipc", Table(super::ipc::LISTS)),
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
