//! Lets only about as many VMs start at once as there are cores.
//!
//! Making a VM locks every mapping of the process, and each VM then hears of every change to any of
//! them. So a crowd that starts together takes several times as long as one that takes turns.

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Condvar, Mutex, PoisonError};
use std::time::{Duration, Instant};

use thawbox_sys::{cores, lock};

/// Starts that take longer than this are waiting for a disk, and need hold up no others.
const PATIENCE: Duration = Duration::from_millis(50);

/// Under steady load a core looks free for moments, as while its thread closes a VM.
const LULL: Duration = Duration::from_millis(50);

static STARTS: Mutex<Starts> = Mutex::new(Starts { running: 0, finished: 0, crowded_at: None });
static FINISHED: Condvar = Condvar::new();
static BUSY: AtomicU32 = AtomicU32::new(0);

struct Starts {
    running: u32,
    finished: u64,
    /// When a start last found no core to spare.
    crowded_at: Option<Instant>,
}

/// Leave to start a VM, which ends when this is dropped.
pub struct Permit(());

impl Permit {
    pub fn wait() -> Self {
        let mut starts = lock(&STARTS);
        while starts.running > 0 && starts.running >= cores::allowed() {
            let before = starts.finished;
            let waited = FINISHED.wait_timeout(starts, PATIENCE);
            let (guard, wait) = waited.unwrap_or_else(PoisonError::into_inner);
            starts = guard;
            if wait.timed_out() && starts.finished == before {
                break;
            }
        }
        starts.running += 1;
        Self(())
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        let mut starts = lock(&STARTS);
        starts.running -= 1;
        starts.finished += 1;
        FINISHED.notify_one();
    }
}

/// A thread that is running a guest, until this is dropped.
pub struct Busy(());

impl Busy {
    pub fn new() -> Self {
        BUSY.fetch_add(1, Relaxed);
        Self(())
    }
}

impl Drop for Busy {
    fn drop(&mut self) {
        BUSY.fetch_sub(1, Relaxed);
    }
}

/// Whether a core is free besides the caller's, both of this process's VMs and of other processes.
pub fn has_spare_core() -> bool {
    let cores = cores::allowed();
    has_had_lull(cores) && cores::are_fewer_wanted_than(cores)
}

fn has_had_lull(cores: u32) -> bool {
    let mut starts = lock(&STARTS);
    if starts.running + BUSY.load(Relaxed) + 1 >= cores {
        starts.crowded_at = Some(Instant::now());
    }
    starts.crowded_at.is_none_or(|it| it.elapsed() > LULL)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn starts_that_never_finish_hold_up_no_other() {
        let stuck = Vec::from_iter((0..=cores::allowed()).map(|_| Permit::wait()));
        assert!(lock(&STARTS).running as usize >= stuck.len());
    }
}
