//! What a process may use.

use super::Process;
use crate::prelude::*;

const USUAL_MAX_OPEN_FILES: u64 = 1 << 20;

frame::global! {
    /// The most descriptors that a process can be allowed, as Linux's `fs.nr_open`.
    pub static MAX_OPEN_FILES: Cell<u64> = Cell::new(USUAL_MAX_OPEN_FILES);
}

/// `RLIMIT_SIGPENDING`, until a program sets it.
pub const USUAL_PENDING_SIGNALS: u64 = 65536;

/// The limits that the kernel enforces. The others are only stored, as in Linux.
#[derive(Clone, Copy)]
pub enum Resource {
    CpuTime = RLIMIT_CPU as isize,
    FileSize = RLIMIT_FSIZE as isize,
    Data = RLIMIT_DATA as isize,
    LockedMemory = RLIMIT_MEMLOCK as isize,
    RealTime = RLIMIT_RTTIME as isize,
    CoreSize = RLIMIT_CORE as isize,
    Stack = RLIMIT_STACK as isize,
    Threads = RLIMIT_NPROC as isize,
    OpenFiles = RLIMIT_NOFILE as isize,
    AddressSpace = RLIMIT_AS as isize,
    PendingSignals = RLIMIT_SIGPENDING as isize,
    QueuedBytes = RLIMIT_MSGQUEUE as isize,
    Niceness = RLIMIT_NICE as isize,
    RealtimePriority = RLIMIT_RTPRIO as isize,
}

/// `struct rlimit`.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Limit {
    pub soft: u64,
    pub hard: u64,
}

impl Limit {
    pub const NONE: u64 = u64::MAX;

    /// The stack that a job starts with.
    pub const DEFAULT_STACK: u64 = 8 << 20;
}

#[derive(Clone)]
pub(super) struct Limits([Limit; RLIM_NLIMITS as usize]);

impl Default for Limits {
    fn default() -> Self {
        Self(core::array::from_fn(|resource| {
            let (soft, hard) = match resource as u32 {
                RLIMIT_STACK => (Limit::DEFAULT_STACK, Limit::NONE),
                RLIMIT_CORE => (0, Limit::NONE),
                RLIMIT_NOFILE => (65536, USUAL_MAX_OPEN_FILES),
                RLIMIT_SIGPENDING => (USUAL_PENDING_SIGNALS, USUAL_PENDING_SIGNALS),
                RLIMIT_NICE | RLIMIT_RTPRIO => (0, 0),
                _ => (Limit::NONE, Limit::NONE),
            };
            Limit { soft, hard }
        }))
    }
}

impl Process {
    /// The soft limit.
    pub fn limit(&self, resource: Resource) -> u64 {
        self.limits.borrow().0[resource as usize].soft
    }

    /// One more than the highest descriptor that can be made.
    pub fn descriptor_limit(&self) -> usize {
        self.limit(Resource::OpenFiles) as usize
    }

    /// Both limits of the resource with this `RLIMIT_` number.
    pub fn limits(&self, resource: u32) -> Result<Limit> {
        self.limits.borrow().0.get(resource as usize).copied().ok_or(EINVAL)
    }

    pub(super) fn raise_soft_limit(&self, resource: Resource, amount: u64) {
        let limit = &mut self.limits.borrow_mut().0[resource as usize];
        limit.soft = limit.soft.saturating_add(amount).min(limit.hard);
    }

    /// Whether its user is within the limit on threads, in which a zombie counts as one.
    pub(super) fn may_add_thread(&self) -> bool {
        let (limit, credentials) = (self.limit(Resource::Threads), self.credentials());
        let is_exempt = || {
            credentials.user.real == 0
                || credentials.can(CAP_SYS_RESOURCE)
                || credentials.can(CAP_SYS_ADMIN)
        };
        limit == Limit::NONE
            || is_exempt()
            || self.sum_for_user(|it| it.threads.borrow().len().max(1)) < limit
    }

    /// How many signals wait for the processes of its user, and for their threads.
    pub fn signals_of_user(&self) -> u64 {
        self.sum_for_user(|process| {
            let threads = process.threads.borrow();
            process.signals.pending.len()
                + threads.values().map(|it| it.signals.pending.len()).sum::<usize>()
        })
    }

    fn sum_for_user(&self, count: fn(&Process) -> usize) -> u64 {
        let user = self.credentials().user.real;
        let all = super::all().into_iter();
        all.filter(|it| it.credentials().user.real == user).map(|it| count(&it) as u64).sum()
    }

    pub fn set_limits(self: &Rc<Self>, resource: u32, new: Limit, is_privileged: bool) -> Result {
        let old = self.limits(resource)?;
        ensure(new.soft <= new.hard, EINVAL)?;
        ensure(is_privileged || new.hard <= old.hard, EPERM)?;
        ensure(resource != RLIMIT_NOFILE || new.hard <= MAX_OPEN_FILES.get(), EPERM)?;
        self.limits.borrow_mut().0[resource as usize] = new;
        match (resource, self.memory()) {
            (RLIMIT_CPU, _) => self.enforce_cpu_limit(),
            (RLIMIT_RTTIME, _) => self.enforce_real_time_limit(),
            (RLIMIT_STACK, Some(memory)) if new.soft < old.soft => memory.shrink_stack(new.soft),
            (RLIMIT_STACK, Some(memory)) => memory.grow_stack(new.soft),
            _ => {}
        }
        Ok(())
    }
}
