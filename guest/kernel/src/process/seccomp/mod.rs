//! seccomp: a thread's own filters on its system calls.

pub mod bpf;

use abi::message::Status;
use linux_raw_sys::ptrace::*;

use super::Thread;
use crate::arch::{AUDIT_ARCHITECTURE, SyscallContext};
use crate::prelude::*;
use crate::signal::Info;

/// The most instructions that one call passes through.
const MAX_TOTAL: usize = 1 << 15;

/// What a filter can answer, but for notifying another process.
pub const ACTIONS: [u32; 7] = [
    SECCOMP_RET_KILL_PROCESS,
    SECCOMP_RET_KILL_THREAD,
    SECCOMP_RET_TRAP,
    SECCOMP_RET_ERRNO,
    SECCOMP_RET_TRACE,
    SECCOMP_RET_LOG,
    SECCOMP_RET_ALLOW,
];

/// A thread's newest filter, and through it the older ones.
pub struct Filter {
    /// None in strict mode.
    program: Option<bpf::Program>,
    older: Option<Rc<Filter>>,
}

impl Filter {
    fn chain(&self) -> impl Iterator<Item = &Self> {
        core::iter::successors(Some(self), |filter| filter.older.as_deref())
    }
}

impl Drop for Filter {
    /// A long chain would overflow the stack if each link dropped the next.
    fn drop(&mut self) {
        while let Some(mut older) = self.older.take().and_then(Rc::into_inner) {
            self.older = older.older.take();
        }
    }
}

impl Thread {
    #[inline]
    pub fn is_filtered(&self) -> bool {
        self.filter.borrow().is_some()
    }

    /// Its `SECCOMP_MODE_`, and how many filters it has.
    pub fn seccomp_mode(&self) -> (u32, usize) {
        match &*self.filter.borrow() {
            None => (SECCOMP_MODE_DISABLED, 0),
            Some(filter) if filter.program.is_none() => (SECCOMP_MODE_STRICT, 0),
            Some(filter) => (SECCOMP_MODE_FILTER, filter.chain().count()),
        }
    }

    pub fn enter_strict_mode(&self) -> Result {
        ensure(!self.is_filtered(), EINVAL)?;
        self.filter.replace(Some(Rc::new(Filter { program: None, older: None })));
        Ok(())
    }

    /// Adds a filter, to all of the process's threads if `is_for_all`. If one of those has a filter
    /// that this thread lacks, nothing changes, and its id is returned.
    pub fn add_filter(&self, program: bpf::Program, is_for_all: bool) -> Result<Option<u32>> {
        let credentials = self.process.credentials();
        ensure(credentials.no_new_privileges || credentials.has(CAP_SYS_ADMIN), EACCES)?;
        let new = Rc::new(Filter { program: Some(program), older: self.filter.borrow().clone() });
        let lengths = new.chain().flat_map(|filter| &filter.program).map(|it| it.len() + 4);
        ensure(lengths.sum::<usize>() <= MAX_TOTAL, ENOMEM)?;
        let mut threads = self.process.threads();
        threads.retain(|thread| is_for_all || thread.tid() == self.tid());
        let is_known = |filter: &Rc<Filter>| new.chain().any(|it| core::ptr::eq(it, &**filter));
        if let Some(apart) = threads.iter().find(|it| !it.filter.borrow().iter().all(is_known)) {
            return Ok(Some(apart.own_tid()));
        }
        threads.iter().for_each(|thread| drop(thread.filter.replace(Some(new.clone()))));
        Ok(None)
    }

    /// Puts the call that the thread has just made to its filters. Unless it may go ahead, returns what
    /// it is to give instead.
    pub async fn screen_call(&self) -> Option<Result<u64>> {
        let mut verdict = self.verdict();
        if verdict & SECCOMP_RET_ACTION_FULL == SECCOMP_RET_TRACE {
            if !self.tracee().is_some_and(|tracee| tracee.wants(PTRACE_EVENT_SECCOMP)) {
                return Some(Err(ENOSYS));
            }
            if let Some(instead) = self.report_filtered_call(verdict & SECCOMP_RET_DATA).await {
                return Some(Ok(instead));
            }
            // The tracer may have made it another call.
            verdict = self.verdict();
        }
        let (number, data) = (self.context.borrow().syscall_number(), verdict & SECCOMP_RET_DATA);
        let info = Info::from_filter(
            data,
            self.context.borrow().instruction_pointer(),
            number as u32,
            AUDIT_ARCHITECTURE,
        );
        match verdict & SECCOMP_RET_ACTION_FULL {
            SECCOMP_RET_ALLOW | SECCOMP_RET_LOG | SECCOMP_RET_TRACE => return None,
            SECCOMP_RET_ERRNO => return Some(Ok(u64::from(data.min(4095)).wrapping_neg())),
            SECCOMP_RET_USER_NOTIF => return Some(Err(ENOSYS)),
            SECCOMP_RET_TRAP => self.force(info),
            _ if self.seccomp_mode().0 == SECCOMP_MODE_STRICT => {
                self.process.exit(Status::Signal(SIGKILL as u8))
            }
            SECCOMP_RET_KILL_THREAD if self.process.threads().len() > 1 => self.exit(0),
            _ => self.die_of(info),
        }
        // A handler finds the registers as they were.
        Some(Ok(number))
    }

    /// The harshest answer of any filter. Among equal ones it is the newest's.
    fn verdict(&self) -> u32 {
        const STRICTLY_ALLOWED: [u32; 4] = [__NR_read, __NR_write, __NR_exit, __NR_rt_sigreturn];
        let context = self.context.borrow();
        let number = context.syscall_number() as u32;
        let mut words = [u64::from(number) | u64::from(AUDIT_ARCHITECTURE) << 32; 8];
        words[1] = context.instruction_pointer() as u64;
        words[2..].copy_from_slice(&context.syscall_arguments());
        let input: bpf::Input = zerocopy::transmute!(words);
        let answer = |filter: &Filter| match &filter.program {
            Some(program) => program.run(&input),
            None if STRICTLY_ALLOWED.contains(&number) => SECCOMP_RET_ALLOW,
            None => SECCOMP_RET_KILL_PROCESS,
        };
        let newest = self.filter.borrow();
        let answers = newest.iter().flat_map(|filter| filter.chain()).map(answer);
        answers
            .min_by_key(|answer| (answer & SECCOMP_RET_ACTION_FULL) as i32)
            .unwrap_or(SECCOMP_RET_ALLOW)
    }
}
