//! The host's cores: how busy they are, and getting a helper thread onto another than the one it helps.
//!
//! Linux often queues a thread behind the one that has started or woken it, though another core is
//! idle, and corrects that only after some milliseconds. By then a short piece of work is over. So:
//!
//! 1. The first thread notes its [`Core`], starts or wakes the helper, and [makes way](make_way).
//! 2. The helper begins by [leaving](Core::leave) that core, if it finds itself there.
//!
//! The helper moves itself, since a jail can allow that without allowing it to move other processes.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::sync::LazyLock;

use rustix::thread::{sched_getaffinity, sched_getcpu, sched_setaffinity};

static LOAD: LazyLock<Option<File>> = LazyLock::new(|| File::open("/proc/loadavg").ok());

/// How many cores the calling thread may run on.
pub fn allowed() -> u32 {
    sched_getaffinity(None).map_or(1, |cores| cores.count())
}

/// Opens the host's count of running threads now, for a process that is about to forbid itself all files.
pub fn keep_load_open() {
    LazyLock::force(&LOAD);
}

/// Whether fewer than `count` of the whole host's threads have a core or want one just now, the caller
/// included. Without `/proc`, the answer is yes.
pub fn are_fewer_wanted_than(count: u32) -> bool {
    // Those that have just handed work to the caller and gone to sleep are counted until it makes way.
    const HANDED_OVER: u32 = 2;
    let mut found = wanted();
    if found.is_some_and(|found| (count..count + HANDED_OVER).contains(&found)) {
        make_way();
        found = wanted();
    }
    found.is_none_or(|found| found < count)
}

fn wanted() -> Option<u32> {
    let mut line = [0; 128];
    let len = LOAD.as_ref()?.read_at(&mut line, 0).ok()?;
    str::from_utf8(&line[..len]).ok()?.split([' ', '/']).nth(3)?.parse().ok()
}

/// One of the host's cores.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Core(usize);

impl Core {
    /// The calling thread's.
    pub fn current() -> Self {
        Self(sched_getcpu())
    }

    /// Moves the calling thread off this core, if it may run on another. It is free to come back.
    pub fn leave(self) {
        if self != Self::current() {
            return;
        }
        let Ok(allowed) = sched_getaffinity(None) else { return };
        let mut others = allowed;
        others.unset(self.0);
        if sched_setaffinity(None, &others).is_ok() {
            let _ = sched_setaffinity(None, &allowed);
        }
    }
}

/// Lets a helper that is queued behind the calling thread take its first step.
pub fn make_way() {
    std::thread::yield_now();
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_caller_counts_as_wanting_a_core() {
        assert!(!are_fewer_wanted_than(1) && are_fewer_wanted_than(1 << 30));
    }

    #[test]
    fn a_thread_that_has_left_a_core_may_use_all_that_it_could() {
        let before = sched_getaffinity(None).unwrap();
        Core::current().leave();
        assert_eq!(sched_getaffinity(None).unwrap(), before);
    }
}
