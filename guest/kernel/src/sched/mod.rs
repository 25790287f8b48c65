//! The executor. Every thread, and every service of the kernel, is a future that runs here.
//!
//! The kernel runs on one CPU at a time and is never preempted, so a `RefCell` is all the locking that
//! anything needs, provided that no borrow is held across an `await`. Services run first, and then
//! real-time threads by their priority. Among the others, the one that has had the least of its share of
//! the CPU runs next, for at most a slice, unless the last one has woken another that is not far ahead.

mod alarm;
mod cpus;
mod load;
mod policy;
mod queue;
mod wait;

use core::future::poll_fn;
use core::pin::Pin;
use core::task::{Context, Poll, Waker};

pub use alarm::{Alarm, AlarmHandler};
pub use cpus::{CpuPin, SHOWN_COUNT, alone, busy_time, rest, set_aside, show_count, spread};
use frame::clock::monotonic;
use frame::cpus::CpuSet;
pub use load::UNIT_LOAD;
pub use policy::{MAX_PRIORITY, Policy};
pub use queue::QUANTUM;
pub use wait::{Events, WaitQueue, Watcher};

use self::cpus::Others;
use self::load::Load;
use self::policy::FAIR;
use self::queue::{Place, RunQueue};
use crate::prelude::*;

/// How long a thread runs while another waits, in nanoseconds.
pub const SLICE: u64 = 4_000_000;

/// How long a thread runs before one that a timer or the host woke may cut in. Without this, a crowd
/// that polls for a lock would keep its holder from the CPU.
const MIN_GRANULARITY: u64 = 750_000;

/// A future and its place in the executor.
#[derive(Default)]
pub struct Task {
    future: Cell<Option<Pin<Box<dyn Future<Output = ()>>>>>,
    /// Keeps a sleeping task alive: wait queues hold it weakly.
    unfinished: Cell<Option<Rc<Task>>>,
    is_service: bool,
    is_woken: Cell<bool>,
    runtime: Cell<u64>,
    /// The runtime that counts towards fairness. Time asleep earns at most one slice.
    vruntime: Cell<u64>,
    policy: Cell<Policy>,
    /// Where it is in the run queue, or last was.
    place: Cell<Place>,
    /// Its runtime when it last joined the end of the queue. None once it has given up its turn.
    turn_began: Cell<Option<u64>>,
    /// The CPUs that its affinity leaves out.
    avoided: Cell<CpuSet>,
    /// While this is alive, it keeps to the first CPU.
    pin: RefCell<Weak<()>>,
    cpu: Cell<u8>,
}

#[derive(Default)]
struct Executor {
    services: VecDeque<Rc<Task>>,
    threads: RunQueue,
    /// A thread is to cut in, once the running one has had its least turn.
    should_preempt: bool,
    /// The thread that this CPU is polling, and since when.
    thread: Option<(Rc<Task>, u64)>,
    service: Option<Rc<Task>>,
    load: Load,
    others: Others,
    /// The last thread waits for threads that other CPUs may have.
    should_give_way: bool,
}

frame::global! {
    static EXECUTOR: RefCell<Executor> = RefCell::default();
    static INTERRUPT_HANDLER: Cell<fn()> = Cell::new(|| {});
    static START_HANDLER: Cell<fn()> = Cell::new(|| {});
}

/// Has `handler` called when a second CPU has been started, before any program runs.
pub fn set_start_handler(handler: fn()) {
    START_HANDLER.set(handler);
}

/// Has `handler` called whenever the host has interrupted, before any task runs.
pub fn set_interrupt_handler(handler: fn()) {
    INTERRUPT_HANDLER.set(handler);
}

impl Task {
    /// Gives the task its future and makes it runnable.
    pub fn start(self: &Rc<Self>, future: impl Future<Output = ()> + 'static) {
        self.future.set(Some(Box::pin(future)));
        self.unfinished.set(Some(self.clone()));
        self.vruntime.set(EXECUTOR.borrow().threads.min_vruntime);
        self.wake();
    }

    /// Has the task polled again. Tasks expect to be woken for no reason now and then.
    pub fn wake(self: &Rc<Self>) {
        if self.is_woken.replace(true) {
            return;
        }
        let mut executor = EXECUTOR.borrow_mut();
        if self.is_service {
            executor.services.push_back(self.clone());
        } else if executor.running_since(self).is_none() {
            executor.threads.next_buddy = Some(executor.threads.push(self.clone()));
        }
    }

    /// Whether the task has the CPU or waits only for that.
    pub fn is_runnable(&self) -> bool {
        self.is_woken.get() || EXECUTOR.borrow().running_since(self).is_some()
    }

    /// The nanoseconds for which the task has had the CPU.
    pub fn runtime(&self) -> u64 {
        let current = EXECUTOR.borrow().running_since(self).map(|since| monotonic() - since);
        self.runtime.get() + current.unwrap_or(0)
    }

    pub fn policy(&self) -> Policy {
        self.policy.get()
    }

    pub fn set_policy(&self, policy: Policy) {
        if self.policy.replace(policy).rank() != policy.rank() {
            EXECUTOR.borrow_mut().threads.reorder(self);
        }
    }

    fn poll(&self) {
        self.is_woken.set(false);
        let Some(mut future) = self.future.take() else { return };
        match future.as_mut().poll(&mut Context::from_waker(Waker::noop())) {
            Poll::Pending => self.future.set(Some(future)),
            Poll::Ready(()) => self.unfinished.set(None),
        }
    }
}

impl Executor {
    fn running_since(&self, task: &Task) -> Option<u64> {
        let is_it = |running: &Rc<Task>| core::ptr::eq(&**running, task);
        let here = self.thread.as_ref().filter(|it| is_it(&it.0)).map(|it| it.1);
        here.or_else(|| self.others.running.iter().find(|it| is_it(&it.1)).map(|it| it.2))
    }

    fn may_run_here(&self, task: &Task) -> bool {
        frame::cpus::count() == 1 || self.others.allowed(task) >> frame::cpus::current() & 1 != 0
    }

    /// The first of the waiting threads that this CPU may run.
    #[inline]
    fn rival(&self) -> Option<Place> {
        let first = self.threads.first()?;
        match frame::cpus::count() {
            1 => Some(first),
            _ => self.threads.first_where(&|task| self.may_run_here(task)),
        }
    }

    fn pick(&mut self) -> Option<Rc<Task>> {
        let Self { threads, others, .. } = self;
        match (frame::cpus::count(), frame::cpus::current()) {
            (1, _) => threads.pick(),
            (_, cpu) => threads.pick_where(&|task| others.allowed(task) >> cpu & 1 != 0),
        }
    }
}

/// Starts a service: a task of the kernel's own, which runs whenever it can.
pub fn spawn_service(future: impl Future<Output = ()> + 'static) {
    Rc::new(Task { is_service: true, ..Task::default() }).start(future);
}

/// The task that is being polled.
pub fn current() -> Rc<Task> {
    let executor = EXECUTOR.borrow();
    let thread = executor.thread.as_ref().map(|(task, _)| task);
    executor.service.as_ref().or(thread).expect("only tasks wait").clone()
}

/// Whether a service is being polled, which may be in the midst of a thread's [`checkpoint`].
pub fn is_serving() -> bool {
    EXECUTOR.borrow().service.is_some()
}

/// Suspends the current task until something wakes it.
pub fn park() -> impl Future<Output = ()> {
    let mut parked = false;
    poll_fn(
        move |_| {
            if core::mem::replace(&mut parked, true) { Poll::Ready(()) } else { Poll::Pending }
        },
    )
}

/// Lets the threads that have had less of the CPU run first.
pub async fn yield_now() {
    current().wake();
    park().await;
}

/// Lets every runnable thread run first, but for those of a lower real-time priority.
pub fn yield_to_all() -> impl Future<Output = ()> {
    EXECUTOR.borrow_mut().should_give_way = true;
    give_up_turn(u64::MAX)
}

/// The same for those whose turn is near. A nice thread can be seconds from its own, and the others
/// would have the CPU for all that time.
pub fn yield_to_peers() -> impl Future<Output = ()> {
    give_up_turn(2 * SLICE)
}

async fn give_up_turn(reach: u64) {
    let task = current();
    EXECUTOR.borrow_mut().threads.give_up_turn(&task, reach);
    yield_now().await;
}

/// Does the work that cannot wait for a slice to end, and says whether the running thread must now
/// [take turns](yield_now). Threads call it before each return to their program.
pub fn checkpoint() -> bool {
    let has_woken = run_interrupts_and_services();
    let executor = &mut *EXECUTOR.borrow_mut();
    let Some((task, since)) = &executor.thread else { return false };
    if !executor.may_run_here(task) {
        return true;
    }
    let Some(next) = executor.rival() else { return false };
    let (elapsed, rank) = (monotonic() - since, task.policy().rank());
    if next.order.min(rank) < FAIR {
        return next.order < rank || elapsed >= SLICE;
    }
    // A thread that the running one woke waits its turn, since a switch is costly. One that a timer
    // or the host woke may cut in.
    executor.should_preempt |= has_woken && next.order - FAIR < task.vruntime.get() + elapsed;
    elapsed >= if executor.should_preempt { MIN_GRANULARITY } else { SLICE }
}

/// When the kernel next needs the CPU back. There is no tick while only one thread can run.
pub fn deadline() -> Option<u64> {
    let executor = EXECUTOR.borrow();
    if executor.threads.len() == 0 {
        return alarm::earliest();
    }
    let own = match executor.thread.as_ref().filter(|_| executor.rival().is_some()) {
        Some((_, since)) => {
            let wanted = if executor.should_preempt { Some(0) } else { alarm::earliest() };
            Some(wanted.unwrap_or(u64::MAX).clamp(since + MIN_GRANULARITY, since + SLICE))
        }
        None => alarm::earliest(),
    };
    match frame::cpus::count() {
        1 => own,
        _ => own.into_iter().chain(executor.deadline_for_others()).min(),
    }
}

/// The number of threads that have the CPU or wait for it.
pub fn runnable_threads() -> usize {
    let executor = EXECUTOR.borrow();
    executor.threads.len() + usize::from(executor.thread.is_some()) + executor.others.running.len()
}

/// The load averages over 1, 5 and 15 minutes, in units of [`UNIT_LOAD`].
pub fn load_averages() -> [u64; 3] {
    let (executor, now) = (EXECUTOR.borrow(), monotonic());
    let mut load = executor.load;
    load.add(executor.thread.as_ref().map_or(now, |&(_, since)| since), now, runnable_threads());
    load.averages
}

/// Runs one thread until it waits or takes turns. Returns false if there was nothing to do.
pub fn step() -> bool {
    run_interrupts_and_services();
    let mut executor = EXECUTOR.borrow_mut();
    let Some(task) = executor.pick() else { return false };
    task.cpu.set(frame::cpus::current() as u8);
    let since = monotonic();
    (executor.thread, executor.should_preempt) = (Some((task.clone(), since)), false);
    // Each CPU counts its share of those that wait.
    let rivals = executor.threads.len() / (1 + executor.others.running.len());
    drop(executor);

    task.poll();

    let elapsed = monotonic() - since;
    task.runtime.update(|runtime| runtime + elapsed);
    task.vruntime.update(|vruntime| vruntime + task.policy().charge(elapsed));
    let mut executor = EXECUTOR.borrow_mut();
    executor.thread = None;
    executor.load.add(since, since + elapsed, 1 + rivals);
    if task.is_woken.get() {
        executor.threads.put_back(task);
    }
    if frame::cpus::are_several() {
        frame::cpus::save_registers();
        executor.others.add_busy_time(elapsed);
        if core::mem::take(&mut executor.should_give_way) {
            drop(executor);
            frame::cpus::give_way();
        }
    }
    true
}

/// Hears the host, rings due alarms and runs services. Returns whether the host had called, and
/// a thread has woken.
fn run_interrupts_and_services() -> bool {
    let was_interrupted = frame::host::take_attention();
    let arrivals = EXECUTOR.borrow().threads.arrivals;
    if was_interrupted {
        // The host may be asking for a snapshot.
        frame::host::wipe_stack_ahead();
        INTERRUPT_HANDLER.get()();
        let next_buddy = EXECUTOR.borrow().threads.next_buddy;
        alarm::ring_due();
        EXECUTOR.borrow_mut().threads.next_buddy = next_buddy;
        cpus::preempt_others();
    }
    run_services();
    was_interrupted && EXECUTOR.borrow().threads.arrivals != arrivals
}

/// Runs services until all of them wait.
pub fn run_services() {
    loop {
        let mut executor = EXECUTOR.borrow_mut();
        executor.service = executor.services.pop_front();
        let Some(service) = executor.service.clone() else { return };
        drop(executor);
        service.poll();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn services_run_before_threads_and_a_parked_task_waits_for_its_queue() {
        let (log, queue) = (Rc::new(RefCell::new(Vec::new())), Rc::new(WaitQueue::default()));
        let (thread_log, service_log, awaited) = (log.clone(), log.clone(), queue.clone());
        Rc::new(Task::default()).start(async move {
            thread_log.borrow_mut().push("thread");
            awaited.wait().await;
            thread_log.borrow_mut().push("woken");
        });
        spawn_service(async move { service_log.borrow_mut().push("service") });

        while step() {}
        assert_eq!(*log.borrow(), ["service", "thread"]);
        queue.wake();
        while step() {}
        assert_eq!(*log.borrow(), ["service", "thread", "woken"]);
    }
}
