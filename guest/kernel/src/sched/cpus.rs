//! Which CPU a thread runs on.
//!
//! All CPUs share one queue. A thread that is woken waits there until its waker goes back to its
//! program, since the waker may well be about to sleep. Only then is a resting CPU woken for it.
//! Starting a CPU takes far longer, so that waits until threads have had to queue for a while.
//!
//! A CPU cannot start while there is no RAM for its stack. A thread that may run on no other then runs
//! on any, as on Linux when its CPUs go offline, and the start is tried again now and then.

use frame::clock::monotonic;
use frame::cpus::{self, CpuSet};

use super::{EXECUTOR, Executor, MIN_GRANULARITY, SLICE, Task};
use crate::prelude::*;

/// For how many nanoseconds a thread waits before a CPU is started for it.
const PATIENCE: u64 = 1_000_000;

/// For how many nanoseconds no CPU is started, after one could not be.
const RETRY: u64 = 10_000_000;

/// How many waiting threads are looked at, for one that a free CPU may run.
const MOST_LOOKED_AT: usize = 128;

frame::global! {
    /// The number of CPUs that a program has last been told of.
    pub static SHOWN_COUNT: Cell<Option<u32>> = Cell::new(None);
}

/// Notes that a program learns how many CPUs there are, which it may remember past a restore.
pub fn show_count() {
    SHOWN_COUNT.set(Some(cpus::count()));
}

/// What the executor knows of the CPUs that do not hold the kernel.
#[derive(Default)]
pub(super) struct Others {
    /// The thread that each is running, and since when.
    pub running: Vec<(u32, Rc<Task>, u64)>,
    /// Since when some thread has always been waiting.
    queued_since: Option<u64>,
    /// The CPUs that there was no RAM to start, and when to try again.
    offline: Option<(CpuSet, u64)>,
    /// Only the first CPU may run threads.
    are_retiring: bool,
    /// The nanoseconds for which each CPU has run threads, while there were several.
    busy: Vec<u64>,
}

/// Keeps tasks on the first CPU, whatever their affinity, until it is released or dropped.
#[derive(Default)]
pub struct CpuPin(RefCell<Rc<()>>);

impl CpuPin {
    pub fn add(&self, task: &Task) {
        task.pin.replace(Rc::downgrade(&self.0.borrow()));
        task.recall();
    }

    pub fn release(&self) {
        if Rc::weak_count(&self.0.borrow()) > 0 {
            self.0.take();
        }
    }
}

impl Task {
    /// The CPUs that it may run on. Those that it has chosen may be gone after a restore.
    pub fn affinity(&self) -> CpuSet {
        let all = cpus::all();
        Some(all & !self.avoided.get()).filter(|&set| set != 0).unwrap_or(all)
    }

    /// It has left any other CPU by the time that it next runs its program.
    pub fn set_affinity(&self, set: CpuSet) {
        // One that has every CPU also gets those that a restore adds.
        self.avoided.set(if cpus::all() & !set == 0 { 0 } else { !set });
        self.recall();
    }

    /// Frees it of any [`CpuPin`].
    pub fn unpin(&self) {
        self.pin.take();
    }

    /// Gives a new task the CPUs of its parent. Only one that `shares_memory` is pinned with it.
    pub fn inherit_cpus(&self, parent: &Self, shares_memory: bool) {
        self.avoided.set(parent.avoided.get());
        if shares_memory {
            self.pin.replace(parent.pin.borrow().clone());
        }
    }

    /// The CPU that it runs on, or last did.
    pub fn cpu(&self) -> u32 {
        self.cpu.get().into()
    }

    /// Stops its program, if another CPU is running that, so that it sees what has changed before
    /// it goes on.
    pub fn recall(&self) {
        if cpus::are_several() && EXECUTOR.borrow().running_since(self).is_some() {
            cpus::recall(self.cpu());
        }
    }
}

impl Others {
    /// The CPUs that may run `task` now.
    pub fn allowed(&self, task: &Task) -> CpuSet {
        if self.are_retiring || task.pin.borrow().strong_count() > 0 {
            return 1;
        }
        let online = cpus::all() & !self.offline.map_or(0, |(set, _)| set);
        Some(task.affinity() & online).filter(|&set| set != 0).unwrap_or(online)
    }

    pub fn add_busy_time(&mut self, nanoseconds: u64) {
        let cpu = cpus::current() as usize;
        self.busy.resize(self.busy.len().max(cpu + 1), 0);
        self.busy[cpu] += nanoseconds;
    }
}

impl Executor {
    /// Whether a thread is waiting that `cpu` may run.
    fn has_work_for(&self, cpu: u32) -> bool {
        self.threads.first_where(&|task| self.others.allowed(task) >> cpu & 1 != 0).is_some()
    }

    /// When another CPU's thread has had its slice, or a CPU is to be started.
    pub(super) fn deadline_for_others(&self) -> Option<u64> {
        let contested = self.others.running.iter().filter(|(cpu, ..)| self.has_work_for(*cpu));
        let start = self.others.queued_since.filter(|_| cpus::unstarted() != 0);
        let start = start.map(|since| since + PATIENCE).filter(|&time| time > monotonic());
        // One that is past its slice has been interrupted, and is on its way.
        let soonest = || monotonic() + MIN_GRANULARITY;
        contested.map(|(.., since)| (since + SLICE).max(soonest())).chain(start).min()
    }
}

/// Wakes or starts a CPU for each waiting thread, as far as there are any. It is called before this
/// CPU lets go of the kernel. Returns false if one could not start, so that this CPU may have more to do.
pub fn spread() -> bool {
    let wanted = wanted_cpus();
    if wanted == 0 {
        return true;
    }
    let was_alone = !cpus::are_several();
    (0..cpus::count()).filter(|cpu| wanted >> cpu & 1 != 0).for_each(cpus::wake);
    if was_alone && cpus::are_several() {
        super::START_HANDLER.get()();
    }
    let has_failed = wanted & cpus::unstarted() != 0;
    if has_failed {
        EXECUTOR.borrow_mut().others.offline = Some((cpus::unstarted(), monotonic() + RETRY));
        // Those that rest may now run the threads that wanted it.
        (0..cpus::count()).filter(|cpu| cpus::resting() >> cpu & 1 != 0).for_each(cpus::wake);
    }
    !has_failed
}

/// A CPU that rests or has not been started for each waiting thread, as far as there are any.
fn wanted_cpus() -> CpuSet {
    let mut executor = EXECUTOR.borrow_mut();
    executor.others.offline.take_if(|(_, until)| *until <= monotonic());
    if executor.threads.len() == 0 {
        executor.others.queued_since = None;
        return 0;
    }
    let (mut coming, mut resting, mut unstarted) =
        (cpus::waking(), cpus::resting(), cpus::unstarted());
    if resting | unstarted == 0 {
        return 0;
    }
    let now = monotonic();
    let is_patient = now - *executor.others.queued_since.get_or_insert(now) < PATIENCE;
    let (started, mut wanted) = (cpus::all() & !unstarted, 0);
    for task in executor.threads.iter().take(MOST_LOOKED_AT) {
        let allowed = executor.others.allowed(task);
        let take = |set: &mut CpuSet| {
            let lowest = *set & allowed & (*set & allowed).wrapping_neg();
            *set &= !lowest;
            Some(lowest).filter(|&bit| bit != 0)
        };
        if take(&mut coming).is_none() {
            let may_start = !is_patient || allowed & started == 0;
            wanted |= take(&mut resting)
                .or_else(|| may_start.then(|| take(&mut unstarted))?)
                .unwrap_or(0);
        }
    }
    wanted
}

/// Interrupts the CPUs whose threads have had their slice while others wait.
pub(super) fn preempt_others() {
    let (executor, now) = (EXECUTOR.borrow(), monotonic());
    for &(cpu, _, since) in &executor.others.running {
        if now - since >= SLICE && executor.has_work_for(cpu) {
            cpus::interrupt(cpu);
        }
    }
}

/// Has the executor know this CPU's thread as another's while `work` lets go of the kernel.
pub fn set_aside<T>(work: impl FnOnce() -> T) -> T {
    let (cpu, mut executor) = (cpus::current(), EXECUTOR.borrow_mut());
    let should_preempt = core::mem::take(&mut executor.should_preempt);
    if let Some((task, since)) = executor.thread.take() {
        executor.others.running.push((cpu, task, since));
    }
    drop(executor);

    let outcome = work();

    let executor = &mut *EXECUTOR.borrow_mut();
    let own = executor.others.running.iter().position(|it| it.0 == cpu);
    let own = own.map(|index| executor.others.running.swap_remove(index));
    (executor.thread, executor.should_preempt) = (own.map(|it| (it.1, it.2)), should_preempt);
    outcome
}

/// Lets this CPU rest until there may be work for it. The last to do so wakes the first, since only
/// that one can tell the host that the guest is idle.
pub fn rest() {
    frame::host::prepare_to_run(super::deadline());
    if cpus::is_alone() {
        cpus::wake(0);
    }
    cpus::rest();
}

/// Has the other CPUs give up their threads and rest, for the length of `work`, which is on the first.
pub fn alone(work: impl FnOnce()) {
    if !cpus::are_several() {
        return work();
    }
    EXECUTOR.borrow_mut().others.are_retiring = true;
    while !cpus::is_alone() {
        cpus::recall_all();
        set_aside(cpus::give_way);
    }
    work();
    EXECUTOR.borrow_mut().others.are_retiring = false;
}

/// The nanoseconds for which `cpu` has not been idle.
pub fn busy_time(cpu: u32) -> u64 {
    let executor = EXECUTOR.borrow();
    let Others { running, busy, .. } = &executor.others;
    let own = executor.thread.as_ref().filter(|_| cpu == cpus::current()).map(|it| it.1);
    let since = own.or_else(|| running.iter().find(|it| it.0 == cpu).map(|it| it.2));
    match (cpu, busy.get(cpu as usize)) {
        (0, _) => frame::clock::cpu_time(),
        (_, before) => before.unwrap_or(&0) + since.map_or(0, |since| monotonic() - since),
    }
}
