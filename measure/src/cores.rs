//! Keeping a benchmark to some of the cores.

use std::{fs, io};

use rustix::io::Errno;
use rustix::thread::{CpuSet, Pid, sched_getaffinity, sched_setaffinity};

/// Keeps this whole process to its first `count` cores during `work`, so that nothing which a subject
/// leaves to another thread runs for free.
pub fn on_cores<T>(count: usize, work: impl FnOnce() -> T) -> io::Result<T> {
    let (all, mut some) = (sched_getaffinity(None)?, CpuSet::new());
    let allowed = (0..CpuSet::MAX_CPU).filter(|&core| all.is_set(core));
    allowed.take(count).for_each(|core| some.set(core));
    let done = confine(&some).map(|()| work());
    confine(&all).and(done)
}

fn confine(cores: &CpuSet) -> io::Result<()> {
    for thread in fs::read_dir("/proc/self/task")? {
        let id = thread?.file_name().to_str().and_then(|id| Pid::from_raw(id.parse().ok()?));
        match sched_setaffinity(id, cores) {
            // It has ended, or is one of the kernel's, such as io_uring's.
            Ok(()) | Err(Errno::SRCH | Errno::INVAL) => {}
            Err(cause) => return Err(cause.into()),
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::thread;

    use super::*;

    #[test]
    fn threads_old_and_new_keep_to_the_cores_and_then_have_all_again() {
        let cores = || sched_getaffinity(None).unwrap().count();
        let (all, turns) = (cores(), std::sync::Barrier::new(2));
        let seen = thread::scope(|scope| {
            let old = scope.spawn(|| (turns.wait(), cores(), turns.wait()).1);
            let new = on_cores(1, || {
                turns.wait();
                turns.wait();
                thread::spawn(cores).join().unwrap()
            });
            [old.join().unwrap(), new.unwrap(), cores()]
        });
        assert_eq!(seen, [1, 1, all]);
    }
}
