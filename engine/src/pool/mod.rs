//! A bounded set of VMs that are used again and again, each time as fresh as a new one.

mod options;
mod queue;
mod supply;

use std::sync::{Arc, Mutex};
use std::thread::{self, ThreadId};
use std::time::Instant;
use std::{fmt, iter};

pub use self::options::{PoolOptions, Ticket};
use self::queue::Queue;
use self::supply::Supply;
use crate::any_vm::AnyVm;
use crate::thread_pool::ThreadPool;
use crate::{
    Command, Error, Options, Report, Result, Sandbox, Task, Template, Tools, Workers, lock,
};

/// Lends out sandboxes of one template, at most so many at once. Clones share the pool.
///
/// When a sandbox is dropped its VM is rewound, on that thread: memory and vCPU are put back as the
/// snapshot has them, and the next sandbox gets new entropy and the time. A VM that crashed, whose
/// command was killed, or that has changed very much is destroyed instead, in the background.
///
/// ```no_run
/// use std::time::Duration;
/// use thawbox::{Command, Error, Options, Pool, PoolOptions, Template, Ticket};
///
/// let pool = Pool::new(&Template::open("default")?, PoolOptions::default().size(4))?;
/// assert_eq!(pool.run(&Command::code("print(6 * 7)"))?.stdout, b"42\n");
///
/// match pool.start(Ticket::new(Options::default()).patience(Duration::ZERO)) {
///     Ok(mut sandbox) => drop(sandbox.run(&Command::new("date"))?),
///     Err(Error::Busy) => println!("all four are in use"),
///     Err(error) => return Err(error),
/// }
/// # Ok::<(), Error>(())
/// ```
#[derive(Clone)]
pub struct Pool(Arc<Shared>);

struct Shared {
    template: Template,
    size: usize,
    tools: Option<Tools>,
    queue: Queue,
    /// The threads of [tasks](Task).
    threads: ThreadPool,
    max_waiting: usize,
    /// The VMs that are ready, the last used last.
    ready: Mutex<Vec<Ready>>,
    stats: Mutex<PoolStats>,
    supply: Supply,
}

struct Ready {
    vm: AnyVm,
    options: Options,
    /// Before Linux 6.13, a vCPU that moves to another thread waits milliseconds for RCU.
    thread: ThreadId,
}

/// What a [`Pool`] holds and has done.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct PoolStats {
    /// The sandboxes that are lent out.
    pub busy: usize,
    /// The VMs that are ready for a sandbox.
    pub ready: usize,
    /// The callers and tasks that are waiting.
    pub waiting: usize,
    /// The worker processes.
    pub workers: usize,
    /// The VMs started so far.
    pub started: u64,
    /// The rewinds so far.
    pub rewound: u64,
}

impl Pool {
    /// A pool with no VMs yet: each is started when it is first needed.
    pub fn new(template: &Template, options: PoolOptions) -> Result<Self> {
        let PoolOptions { size, max_waiting, worker, tools } = options;
        if size == 0 {
            return Err(Error::InvalidInput("a pool needs room for at least one sandbox".into()));
        }
        Ok(Self(Arc::new(Shared {
            template: worker
                .map_or_else(|| template.clone(), |it| template.in_workers(&Workers::new(it))),
            size,
            tools,
            queue: Queue::new(size, max_waiting),
            threads: ThreadPool::new(size),
            max_waiting,
            ready: Mutex::default(),
            stats: Mutex::default(),
            supply: Supply::new(size)?,
        })))
    }

    /// Runs a command in a sandbox of its own, waiting for one if need be, and captures its output.
    pub fn run(&self, command: &Command) -> Result<Report> {
        self.start(Options::default().warm(command.is_code()))?.run(command)
    }

    /// [`run`](Self::run) as a future, for tokio or any other runtime. Dropping it cancels the run.
    pub fn run_async(&self, command: &Command) -> Task<Report> {
        let command = command.clone();
        self.spawn(Options::default().warm(command.is_code()), move |sandbox| sandbox.run(&command))
    }

    /// Calls `work` with a sandbox, on one of the pool's threads. Once the future is dropped, every
    /// command and copy of `work` is cancelled. The sandbox is given back after the future is ready.
    ///
    /// Tasks wait in order for a thread, of which there is one for each sandbox. A ticket's patience
    /// counts from then, so bound them by [`max_waiting`](PoolOptions::max_waiting) or a timeout.
    pub fn spawn<T: Send + 'static>(
        &self,
        ticket: impl Into<Ticket>,
        work: impl FnOnce(&mut Sandbox) -> Result<T> + Send + 'static,
    ) -> Task<T> {
        let (pool, ticket) = (self.clone(), ticket.into());
        let (task, run) = Task::new(ticket.handle(), move || match pool.start(ticket) {
            Ok(mut sandbox) => (work(&mut sandbox), Some(sandbox)),
            Err(error) => (Err(error), None),
        });
        self.0.threads.assign(run, self.0.max_waiting).map_or_else(Task::failed, |()| task)
    }

    /// Lends a sandbox. While all are in use, callers wait, and are served in order.
    ///
    /// A VM serves again only for the same options. One whose [`RestoreMode`](crate::RestoreMode)
    /// is not `Auto` is really restored that way each time, and never rewound.
    pub fn start(&self, ticket: impl Into<Ticket>) -> Result<Sandbox> {
        let (Ticket { options, patience, handle, tools }, pool) = (ticket.into(), &self.0);
        let options = pool.template.settle(options)?;
        pool.queue.enter(patience, &handle)?;
        let started = Instant::now();
        let place = Place(pool.clone());
        let vm = match iter::from_fn(|| pool.take_ready(options)).find(AnyVm::is_alive) {
            Some(vm) => vm,
            None => {
                let vm = pool.supply.start(&pool.template, options)?;
                lock(&pool.stats).started += 1;
                vm
            }
        };
        let lender = Box::new(move |vm, is_reusable| place.take_back(vm, options, is_reusable));
        let mut sandbox = Sandbox::new(vm, &pool.template, options, handle, started, Some(lender));
        let tools = tools.as_ref().or(pool.tools.as_ref());
        tools.into_iter().try_for_each(|tools| sandbox.grant(tools))?;
        Ok(sandbox)
    }

    /// Destroys the VMs that are ready, to free their memory. Later sandboxes get new ones.
    pub fn release_ready(&self) {
        let ready = std::mem::take(&mut *lock(&self.0.ready));
        ready.into_iter().for_each(|ready| self.0.supply.destroy(ready.vm));
    }

    /// The pool's template.
    pub fn template(&self) -> &Template {
        &self.0.template
    }

    /// The counts now.
    pub fn stats(&self) -> PoolStats {
        let Shared { queue, threads, ready, stats, template, .. } = &*self.0;
        let ((busy, callers), ready) = (queue.counts(), lock(ready).len());
        let waiting = callers + threads.waiting();
        let workers = template.workers().map_or(0, Workers::count);
        PoolStats { busy, ready, waiting, workers, ..*lock(stats) }
    }
}

impl fmt::Debug for Pool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Pool").field("template", &self.0.template.name()).finish_non_exhaustive()
    }
}

impl Shared {
    /// A VM that was started with `options`. If there is none, makes room for a new one.
    fn take_ready(&self, options: Options) -> Option<AnyVm> {
        let (mut ready, thread) = (lock(&self.ready), thread::current().id());
        let fitting = || ready.iter().enumerate().rev().filter(|(_, it)| it.options == options);
        match fitting().find(|(_, it)| it.thread == thread).or_else(|| fitting().next()) {
            Some((index, _)) => return Some(ready.remove(index).vm),
            None if ready.is_empty() || ready.len() + self.queue.counts().0 <= self.size => {}
            None => {
                let oldest = ready.remove(0);
                drop(ready);
                self.supply.destroy(oldest.vm);
            }
        }
        None
    }
}

/// A place among the pool's busy sandboxes. Dropping it lets the next caller in.
struct Place(Arc<Shared>);

impl Place {
    fn take_back(self, mut vm: AnyVm, options: Options, is_reusable: bool) {
        // A failure costs only this VM: if its cause lasts, the next start reports it.
        if is_reusable && matches!(vm.rewind(), Ok(true)) {
            lock(&self.0.ready).push(Ready { vm, options, thread: thread::current().id() });
            lock(&self.0.stats).rewound += 1;
        } else {
            self.0.supply.destroy(vm);
        }
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        self.0.queue.leave();
    }
}
