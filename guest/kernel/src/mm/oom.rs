//! What happens when RAM runs out: a process is killed, and the host is told.

use abi::message::Status;
use frame::memory::OutOfMemory;

use crate::prelude::*;
use crate::process::{self, Process};

/// Kills the process that holds the most RAM, and takes its pages at once. Returns whether the
/// running process is still alive to try again. No address space may be borrowed.
pub fn make_room() -> bool {
    crate::host::clear_remains() || largest().is_some_and(|(_, victim)| kill(&victim))
}

/// Repeats `allocate`, making room each time that it fails.
pub fn insist<T>(mut allocate: impl FnMut() -> Result<T, OutOfMemory>) -> Result<T> {
    loop {
        match allocate() {
            Ok(value) => return Ok(value),
            Err(OutOfMemory) => ensure(make_room(), ENOMEM)?,
        }
    }
}

/// Makes sure that the heap can grow by `bytes`, where a program chose the number: the kernel's
/// reserve covers only small allocations.
pub fn make_room_in_heap(bytes: usize) -> Result {
    const SMALL: usize = 256 << 10;
    const LEFT_OVER: u64 = 2 << 20;
    let fits = || {
        let usage = frame::memory::usage();
        bytes <= SMALL || usage.used + bytes as u64 + LEFT_OVER <= usage.limit
    };
    insist(|| fits().then_some(()).ok_or(OutOfMemory))
}

/// The bytes by which files may still grow. They stop short of the limit, since no kill frees
/// them: what is left lets a shell start `rm`.
pub fn room_for_files() -> u64 {
    let usage = frame::memory::usage();
    let kept = (usage.limit / 4).min(32 << 20);
    usage.limit.saturating_sub(usage.used + kept)
}

/// Makes sure that a file may grow by a page. If files are what fills RAM, the writer is killed.
pub fn make_room_for_file() -> Result {
    while room_for_files() < PAGE_SIZE as u64 {
        let writer = process::current().ok_or(ENOSPC)?.process.clone();
        let hog = largest().filter(|&(bytes, _)| bytes as u64 > crate::fs::footprint());
        ensure(!writer.is_exiting() && kill(&hog.map_or(writer, |(_, hog)| hog)), ENOSPC)?;
    }
    Ok(())
}

/// Called between system calls. If the kernel's own structures have eaten into its reserve, makes
/// room; if no process is large enough to be the cause, kills the one that is running.
pub fn guard_reserve(running: &Rc<Process>) {
    const SIGNIFICANT: usize = 4 << 20;
    if frame::memory::is_low() && !running.is_exiting() {
        let hog = largest().filter(|&(bytes, _)| bytes >= SIGNIFICANT);
        kill(hog.as_ref().map_or(running, |(_, hog)| hog));
    }
}

fn largest() -> Option<(usize, Rc<Process>)> {
    let living = process::all().into_iter().filter(|process| !process.is_exiting());
    let sized = living.filter_map(|process| Some((process.memory()?.footprint().in_ram, process)));
    sized.max_by_key(|&(bytes, _)| bytes)
}

fn kill(victim: &Rc<Process>) -> bool {
    let Some(memory) = victim.memory() else { return false };
    // A child of `vfork` runs in its parent's memory, and cannot outlive it.
    let shares =
        |process: &Rc<Process>| process.memory().is_some_and(|it| Rc::ptr_eq(&it, &memory));
    for process in process::all().into_iter().filter(shares) {
        crate::host::report_out_of_memory(&process);
        process.exit(Status::OutOfMemory);
    }
    memory.clear();
    process::current().is_none_or(|thread| !thread.process.is_exiting())
}
