//! `RLIMIT_RTTIME`: how long a real-time thread may run without ever waiting.

use super::{Count, Limit, Process, Resource, Thread};
use crate::prelude::*;
use crate::signal::Info;
use crate::time::{Clock, SECOND, Setting, TICK, Timer, Timespec};

const MICROSECOND: u64 = 1000;

/// When a thread was first seen after its latest wait.
#[derive(Clone, Copy)]
struct Spell {
    tid: u32,
    waits: u64,
    runtime: u64,
}

impl Process {
    /// Looks at the threads after each tick of CPU time, for as long as there is a limit.
    pub(super) fn enforce_real_time_limit(self: &Rc<Self>) {
        let timer = (self.limit(Resource::RealTime) != Limit::NONE).then(|| {
            let (process, spells) = (Rc::downgrade(self), RefCell::new(Vec::new()));
            Timer::new(Clock::Process(process.clone()), move |_| {
                let Some(process) = process.upgrade() else { return };
                let (old, mut threads) = (spells.take(), process.threads());
                threads.retain(|thread| thread.task.policy().priority > 0);
                spells.replace(threads.iter().map(|thread| review(thread, &old)).collect());
            })
        });
        let tick = Timespec::from_nanoseconds(TICK);
        let setting = Setting { interval: tick, value: tick };
        self.real_time_watch.replace(timer.filter(|timer| timer.set(setting, false).is_ok()));
    }
}

/// Raises `SIGXCPU` each second from the soft limit on, and kills at the hard one.
fn review(thread: &Thread, spells: &[Spell]) -> Spell {
    let (process, runtime) = (&thread.process, thread.task.runtime());
    let now = Spell { tid: thread.tid(), waits: thread.counted(Count::Waits), runtime };
    let spell =
        *spells.iter().find(|it| (it.tid, it.waits) == (now.tid, now.waits)).unwrap_or(&now);
    let length = (runtime - spell.runtime) / MICROSECOND;
    match process.limits(RLIMIT_RTTIME) {
        Ok(Limit { hard, .. }) if length > hard => process.signal(Info::from_kernel(SIGKILL)),
        Ok(Limit { soft, .. }) if length > soft => {
            process.raise_soft_limit(Resource::RealTime, SECOND / MICROSECOND);
            process.signal(Info::from_kernel(SIGXCPU));
        }
        _ => {}
    }
    spell
}
