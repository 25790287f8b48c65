//! What happens when RAM runs out: those who fill it are killed, and the host is told.

use abi::message::{Notice, Status};
use frame::memory::OutOfMemory;

use super::Memory;
use crate::channel;
use crate::prelude::*;
use crate::process::{self, Process, State};
use crate::vfs::cache::evict;

/// This many processes of one program are killed together, if they are what fills RAM. Killed one
/// at a time, a fork bomb would breed as fast, and run until its time was up.
const FORK_BOMB_SIZE: usize = 64;

/// How many of those who are killed together the host is told of.
const MOST_REPORTED: usize = 8;

/// The ends of the scale of `oom_score_adj`, in thousandths of RAM.
pub const MOST_ADJUSTMENT: i16 = 1000;

/// How much larger than it is a process is taken to be, when one must be killed.
#[derive(Clone, Copy, Default)]
pub struct Adjustment {
    pub value: i16,
    /// The last value that was set with privilege. Without it, none can be lower.
    floor: i16,
}

impl Adjustment {
    pub fn changed_to(self, value: i16, is_privileged: bool) -> Result<Self> {
        ensure((-MOST_ADJUSTMENT..=MOST_ADJUSTMENT).contains(&value), EINVAL)?;
        ensure(is_privileged || value >= self.floor, EACCES)?;
        Ok(Self { value, floor: if is_privileged { value } else { self.floor } })
    }
}

frame::global! {
    static KILLS: Cell<u64> = Cell::new(0);
    static DEFERRED: Cell<Option<Rc<Memory>>> = Cell::new(None);
}

/// Keeps the address space of a job that has ended. Most guests are never used again, so it is not
/// taken apart until there is another request, or RAM runs out.
pub fn free_later(memory: Option<Rc<Memory>>) {
    DEFERRED.set(memory);
}

/// Frees that address space, and says whether there was one.
pub fn free_deferred() -> bool {
    DEFERRED.take().is_some()
}

/// The most RAM that this would free, in bytes.
pub fn deferred_bytes() -> usize {
    let memory = DEFERRED.take();
    let bytes = memory.as_ref().map_or(0, |memory| memory.footprint().in_ram);
    DEFERRED.set(memory);
    bytes
}

/// Kills the largest process for the host's sake, if it holds `least` bytes.
pub fn kill_for_host(least: usize) {
    if let Some(suspect) = largest(least) {
        channel::notify(0, &Notice::Shedding);
        kill_culprit(&suspect);
        while reap_victim() {}
    }
}

/// Frees some RAM, if need be by killing the process that holds the most, or a fork bomb. Returns
/// whether the running process is still alive to try again. No address space may be borrowed.
pub fn make_room() -> bool {
    free_deferred()
        || release_spare()
        || reap_victim()
        || largest(0).is_some_and(|suspect| kill_culprit(&suspect))
}

/// Frees the RAM that is held only for speed, and says whether there may have been any.
pub fn release_spare() -> bool {
    super::recycle::release() || evict::reclaim() || super::huge::release_unused()
}

/// Repeats `allocate`, making room each time that it fails.
pub fn retry<T>(mut allocate: impl FnMut() -> Result<T, OutOfMemory>) -> Result<T> {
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
    retry(|| fits().then_some(()).ok_or(OutOfMemory))
}

/// As [`make_room`], for a file that needs a page. Nobody is killed for one that the host copies in.
pub fn make_room_for_writer() -> bool {
    if process::current().is_some() { make_room() } else { free_deferred() || release_spare() }
}

/// Called between system calls. If the kernel's own structures have eaten into its reserve, makes
/// room; if no process is large enough to be the cause, kills the one that is running.
pub fn guard_reserve(running: &Rc<Process>) {
    const SIGNIFICANT: usize = 4 << 20;
    if frame::memory::is_low() && !running.is_exiting() && !release_spare() {
        kill_culprit(largest(SIGNIFICANT).as_ref().unwrap_or(running));
    }
}

/// How many processes have been killed for lack of RAM.
pub fn kill_count() -> u64 {
    KILLS.get()
}

/// `oom_score`, from 0 to 1333.
pub fn score(process: &Process) -> i64 {
    let thousandths = adjusted_bytes(process) * 1000 / frame::memory::usage().limit as i64;
    let is_exempt = process.oom_adjustment.get().value == -MOST_ADJUSTMENT;
    if is_exempt || process.memory().is_none() { 0 } else { (1000 + thousandths) * 2 / 3 }
}

fn adjusted_bytes(process: &Process) -> i64 {
    let thousandth = frame::memory::usage().limit as i64 / 1000;
    resident_bytes(process) as i64 + i64::from(process.oom_adjustment.get().value) * thousandth
}

/// The largest process by its adjusted size, of those that hold `least` bytes. So one that has asked
/// never to be killed goes when there is no other.
fn largest(least: usize) -> Option<Rc<Process>> {
    living().filter(|it| resident_bytes(it) >= least).max_by_key(|it| adjusted_bytes(it))
}

fn living() -> impl Iterator<Item = Rc<Process>> {
    process::all().into_iter().filter(|process| !process.is_exiting() && process.memory().is_some())
}

/// The RAM that a process has mapped, shared or not.
fn resident_bytes(process: &Process) -> usize {
    process.memory().map_or(0, |memory| memory.footprint().in_ram)
}

/// Kills `suspect`, or else a fork bomb that is more to blame.
fn kill_culprit(suspect: &Rc<Process>) -> bool {
    let used = frame::memory::usage().used as usize;
    let is_slight = || suspect.memory().is_some_and(|memory| memory.exclusive_bytes() < used / 16);
    let is_heavy = |fork_bomb: &[Rc<Process>]| {
        fork_bomb.iter().map(|it| resident_bytes(it)).sum::<usize>() > used / 4
    };
    match fork_bomb().filter(|fork_bomb| is_heavy(fork_bomb) && is_slight()) {
        Some(fork_bomb) => kill_all(&fork_bomb),
        None => kill(suspect),
    }
}

/// The processes that run the most common program, if there are [`FORK_BOMB_SIZE`] of them.
fn fork_bomb() -> Option<Vec<Rc<Process>>> {
    let mut counts = BTreeMap::<_, usize>::new();
    let program = |process: &Process| process.executable.borrow().as_ref().map(|it| it.key());
    living().for_each(|process| *counts.entry(program(&process)).or_default() += 1);
    let (commonest, count) = counts.into_iter().max_by_key(|&(_, count)| count)?;
    (count >= FORK_BOMB_SIZE)
        .then(|| living().filter(|process| program(process) == commonest).collect())
}

fn kill(victim: &Rc<Process>) -> bool {
    let Some(memory) = victim.memory() else { return false };
    // A child of `vfork` runs in its parent's memory, and cannot outlive it.
    let shares =
        |process: &Rc<Process>| process.memory().is_some_and(|it| Rc::ptr_eq(&it, &memory));
    kill_all(&Vec::from_iter(process::all().into_iter().filter(shares)))
}

/// Whoever shares a victim's memory must be a victim too. Only the last one's pages are taken at
/// once, so that a fork bomb's end is reported without waiting for all of them.
fn kill_all(victims: &[Rc<Process>]) -> bool {
    let report = |it: &Process| {
        let name = it.name.borrow().clone();
        crate::system::log::warn(format_args!(
            "Out of memory: Killed process {} ({})",
            it.pid,
            name.escape_ascii()
        ));
        channel::report_out_of_memory(it.pid, name);
    };
    victims.iter().take(MOST_REPORTED).for_each(|it| report(it));
    KILLS.update(|count| count + victims.len() as u64);
    victims.iter().for_each(|victim| victim.exit(Status::OutOfMemory));
    victims.last().and_then(|victim| victim.memory()).inspect(|memory| memory.clear());
    process::current().is_none_or(|thread| !thread.process.is_exiting())
}

/// Takes the pages of one process that was killed and has not had its turn to end yet.
fn reap_victim() -> bool {
    let is_victim = |it: &Rc<Process>| it.state.get() == State::Exiting(Status::OutOfMemory);
    let mut memories = process::all().into_iter().filter(is_victim).filter_map(|it| it.memory());
    memories.rfind(|memory| memory.mapped_bytes() > 0).inspect(|memory| memory.clear()).is_some()
}
