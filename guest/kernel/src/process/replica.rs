//! Copying a process with all of its threads, for a runtime that cannot fork.

use super::{CloneRequest, Process, Thread, table};
use crate::arch::SyscallContext;
use crate::mm::{Area, Memory};
use crate::prelude::*;
use crate::signal::Interruption;
use crate::vfs::Descriptors;

/// The calls that have done nothing for as long as they wait, so that a copy can make them anew.
const REPEATABLE: [u32; 8] = [
    __NR_futex,
    __NR_read,
    __NR_poll,
    __NR_ppoll,
    __NR_epoll_wait,
    __NR_epoll_pwait,
    __NR_nanosleep,
    __NR_clock_nanosleep,
];

impl Process {
    /// Whether every thread waits in a system call that it could as well start again.
    pub fn is_at_rest(&self) -> bool {
        self.pick_thread(|it| it.task.is_runnable() || !REPEATABLE.contains(&(it.call() as u32)))
            .is_none()
    }

    /// Makes a child with these descriptors, and a copy of this process's memory and threads,
    /// and has `start` run those. The process must be [at rest](Self::is_at_rest).
    pub fn replicate(
        self: &Rc<Self>,
        descriptors: Rc<Descriptors>,
        start: fn(Rc<Thread>),
    ) -> Result<Rc<Self>> {
        let mut threads = self.threads();
        threads.sort_by_key(|thread| thread.tid() != self.pid);
        // glibc keeps a thread's id in the word that is cleared at its end. Another library's copy
        // of it could not be found, and would lead signals to the original.
        let shows_id = |it: &Rc<Thread>| it.read(it.clear_on_exit.get()) == Ok(it.tid());
        ensure(threads.iter().all(shows_id), ENOSYS)?;
        let memory = self.memory().ok_or(ESRCH)?;
        let is_common = |area: &Area| area.is_shared && area.may_write;
        ensure(!memory.areas().iter().any(is_common), ENOSYS)?;
        let memory = copy_whole(&memory)?;

        let pid = table::new_id();
        let ids =
            Vec::from_iter([pid].into_iter().chain(threads[1..].iter().map(|_| table::new_id())));
        for (thread, id) in threads.iter().zip(&ids) {
            memory.write_bytes(thread.clear_on_exit.get(), id.as_bytes())?;
        }
        let child = self.fork(
            pid,
            &CloneRequest { exit_signal: SIGCHLD, ..Default::default() },
            self.membership(),
        );
        child.descriptors.replace(descriptors);
        for (thread, id) in threads.iter().zip(ids) {
            let context = thread.context.borrow_mut().duplicate();
            let copy = Thread::new(&child, id, memory.clone(), context);
            copy.signals.inherit(&thread.signals, true);
            copy.name.replace(thread.name.borrow().clone());
            copy.inherit_scheduling(thread);
            copy.filter.replace(thread.filter.borrow().clone());
            copy.clear_on_exit.set(thread.clear_on_exit.get());
            copy.robust_list.set(thread.robust_list.get());
            copy.run_handlers(Some(Interruption { number: thread.call(), restarts_always: true }));
            start(copy);
        }
        Ok(child)
    }
}

impl Thread {
    /// The number of the system call that it is in, if it is in one.
    fn call(&self) -> u64 {
        self.context.borrow().syscall_number()
    }
}

/// Like a fork's copy, but with the areas that are marked to be left out of one, as V8's heap is.
fn copy_whole(memory: &Memory) -> Result<Rc<Memory>> {
    let mut left_out = memory.areas();
    left_out.retain(|area| area.fork_advice == Some(MADV_DONTFORK));
    let advise = |memory: &Memory, advice| {
        let mut ranges = left_out.iter().map(|area| area.range.clone());
        ranges.try_for_each(|range| memory.alter(range, |area| area.fork_advice = advice))
    };
    let copy = advise(memory, None).and_then(|()| memory.fork());
    advise(memory, Some(MADV_DONTFORK))?;
    copy.and_then(|copy| advise(&copy, Some(MADV_DONTFORK)).map(|()| copy))
}
