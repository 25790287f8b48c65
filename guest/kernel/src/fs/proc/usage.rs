//! What the machine has used: of its CPU, its memory and its disk.

use frame::clock::{monotonic, realtime};
use frame::cpus;

use super::maps::in_kilobytes;
use crate::mm::{self, oom};
use crate::prelude::*;
use crate::process::{self, Count};
use crate::sched::{self, UNIT_LOAD};
use crate::time::{MILLISECOND, SECOND, TICK};
use crate::vfs::disk::{self, Traffic};
use crate::vfs::usage::{cached_bytes, pinned_bytes};

const PAGE: u64 = PAGE_SIZE as u64;
const SECTOR: u64 = 512;

/// A number with two decimals.
fn hundredths(count: u64) -> String {
    format!("{}.{:02}", count / 100, count % 100)
}

pub fn loadavg() -> Vec<u8> {
    let [one, five, fifteen] =
        sched::load_averages().map(|load| hundredths((load * 100 + UNIT_LOAD / 2) / UNIT_LOAD));
    let (running, all) = (sched::runnable_threads(), process::thread_count());
    format!("{one} {five} {fifteen} {running}/{all} {}\n", process::last_id()).into()
}

/// The nanoseconds for which all CPUs together have not been idle.
fn busy_time() -> u64 {
    (0..cpus::count()).map(sched::busy_time).sum()
}

fn idle_time() -> u64 {
    (monotonic() * u64::from(cpus::count())).saturating_sub(busy_time())
}

pub fn uptime() -> Vec<u8> {
    format!("{} {}\n", hundredths(monotonic() / TICK), hundredths(idle_time() / TICK)).into()
}

pub fn stat() -> Vec<u8> {
    let (usage, all_busy) = (process::machine_usage(), busy_time());
    // Which CPU has spent how much in programs is not kept, so each is given the same share.
    let line = |name: &str, busy: u64, idle: u64| {
        let share = u128::from(usage.user.min(all_busy)) * u128::from(busy);
        let user = (share / u128::from(all_busy.max(1))) as u64;
        let [user, system, idle] = [user, busy - user, idle].map(|time| time / TICK);
        format!("cpu{name} {user} 0 {system} {idle} 0 0 0 0 0 0\n")
    };
    let mut times = line(" ", all_busy, idle_time());
    for (cpu, busy) in (0..cpus::count()).map(sched::busy_time).enumerate() {
        times += &line(&format!("{cpu}"), busy, monotonic().saturating_sub(busy));
    }
    let switches = usage[Count::Waits] + usage[Count::Preemptions];
    let boot = realtime().saturating_sub(monotonic()) / SECOND;
    let (made, running) = (process::last_id(), sched::runnable_threads());
    format!(
        "{times}intr 0\nctxt {switches}\nbtime {boot}\nprocesses {made}\n\
         procs_running {running}\nprocs_blocked 0\nsoftirq 0 0 0 0 0 0 0 0 0 0 0\n"
    )
    .into()
}

/// What RAM holds, in bytes.
struct Ram {
    total: u64,
    free: u64,
    /// Files' pages that can go to the disk, and those that cannot.
    cached: u64,
    shared: u64,
    /// Processes' own pages, and the kernel.
    anonymous: u64,
    page_tables: u64,
    locked: u64,
}

impl Ram {
    fn now() -> Self {
        let (usage, cached, shared) = (mm::usage_to_report(), cached_bytes(), pinned_bytes());
        let (mut page_tables, mut locked) = (0, 0);
        for memory in mm::all_memories() {
            page_tables += memory.space.borrow().tables() as u64 * PAGE;
            locked += memory.totals().locked as u64;
        }
        let (total, free) = (usage.limit, usage.limit.saturating_sub(usage.used));
        let anonymous = usage.used.saturating_sub(cached + shared + page_tables);
        Self { total, free, cached, shared, anonymous, page_tables, locked }
    }
}

pub fn meminfo() -> Vec<u8> {
    let Ram { total, free, cached, shared, anonymous, page_tables, locked } = Ram::now();
    let amounts = [
        ("MemTotal:", total),
        ("MemFree:", free),
        ("MemAvailable:", free + cached),
        ("Buffers:", 0),
        ("Cached:", cached + shared),
        ("SwapCached:", 0),
        ("Active:", anonymous + shared + cached),
        ("Inactive:", 0),
        ("Active(anon):", anonymous + shared),
        ("Inactive(anon):", 0),
        ("Active(file):", cached),
        ("Inactive(file):", 0),
        ("Unevictable:", locked),
        ("Mlocked:", locked),
        ("SwapTotal:", 0),
        ("SwapFree:", 0),
        ("Dirty:", 0),
        ("Writeback:", 0),
        ("AnonPages:", anonymous),
        ("Shmem:", shared),
        ("Slab:", 0),
        ("SReclaimable:", 0),
        ("SUnreclaim:", 0),
        ("PageTables:", page_tables),
        ("CommitLimit:", total),
        ("Committed_AS:", total - free),
    ];
    in_kilobytes(&amounts).into()
}

pub fn vmstat() -> Vec<u8> {
    let (ram, usage, [reads, writes, _]) = (Ram::now(), process::machine_usage(), disk::traffic());
    let counts = [
        ("nr_free_pages", ram.free / PAGE),
        ("nr_active_anon", (ram.anonymous + ram.shared) / PAGE),
        ("nr_active_file", ram.cached / PAGE),
        ("nr_mlock", ram.locked / PAGE),
        ("nr_anon_pages", ram.anonymous / PAGE),
        ("nr_file_pages", (ram.cached + ram.shared) / PAGE),
        ("nr_shmem", ram.shared / PAGE),
        ("nr_page_table_pages", ram.page_tables / PAGE),
        ("pgpgin", reads.bytes / 1024),
        ("pgpgout", writes.bytes / 1024),
        ("pswpin", 0),
        ("pswpout", 0),
        ("pgfault", usage[Count::Faults]),
        ("pgmajfault", usage[Count::DiskFaults]),
        ("oom_kill", oom::kill_count()),
    ];
    counts.iter().flat_map(|(name, count)| format!("{name} {count}\n").into_bytes()).collect()
}

/// The sandbox's disk, under the name that a virtual machine's first has. It has no device file.
pub fn diskstats() -> Vec<u8> {
    [b" 254       0 vda ", &disk_counts()[..]].concat()
}

/// Each request is served alone and at once, so none is merged and none is ever under way.
pub fn disk_counts() -> Vec<u8> {
    let busy = disk::traffic().iter().map(|it| it.nanoseconds).sum::<u64>() / MILLISECOND;
    let [reads, writes, discards] =
        disk::traffic().map(|Traffic { requests, bytes, nanoseconds }| {
            format!("{requests} 0 {} {}", bytes / SECTOR, nanoseconds / MILLISECOND)
        });
    format!("{reads} {writes} 0 {busy} {busy} {discards} 0 0\n").into()
}
