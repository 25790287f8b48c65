//! Processes and threads: their making, their life and their end.
//!
//! The threads of a process always share its descriptors, working directory and credentials.
//! Process 1 has no thread: it is the parent of the host's jobs, and reaps whatever it is left.

pub mod capabilities;
mod clone;
pub mod core_dump;
pub mod counters;
mod credentials;
mod exit;
pub mod futex;
mod hints;
pub mod keys;
mod limits;
pub mod namespaces;
mod personality;
mod pidfd;
mod program;
pub mod ptrace;
mod real_time;
mod replica;
mod run;
pub mod seccomp;
mod session;
mod sharers;
mod table;
mod thread;
mod timers;
mod tracer;
mod usage;
mod wait;

use abi::message::Status;
pub use capabilities::{Capabilities, Grant};
pub use clone::CloneRequest;
pub use credentials::{Credentials, Ids};
pub use hints::Hints;
pub use limits::{Limit, MAX_OPEN_FILES, Resource, USUAL_PENDING_SIGNALS};
pub use namespaces::{IdKind, Namespace, pid_shown};
pub use personality::Quirk;
pub use pidfd::PidFd;
pub use program::{MAX_NAME, Program};
pub use run::{current, keep_current};
pub use session::{Session, group_members, is_orphaned, signal_group};
pub use table::{
    ID_LIMIT, PID_MAX, all, find, find_thread, init, last_id, set_last_id, thread_count,
};
pub use thread::Thread;
pub use timers::Notification;
pub use tracer::Tracer;
pub use usage::{Count, Usage, machine_usage};
pub use wait::{Collected, Report, Selector};

use crate::mm::{Memory, oom};
use crate::prelude::*;
use crate::sched::WaitQueue;
use crate::signal::ProcessSignals;
use crate::vfs::{Caller, Descriptors, Inode, Path};

/// Where a process is in its life.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum State {
    Running,
    Stopped,
    /// Its threads have been told to end.
    Exiting(Status),
    /// Only its status is left, for its parent to collect.
    Zombie(Status),
}

/// A process: what its threads share.
pub struct Process {
    pub pid: u32,
    pub pid_namespace: Namespace,
    pub state: Cell<State>,
    /// Notified when the process changes state or execs, and when a child has something to report.
    pub queue: WaitQueue,
    threads: RefCell<BTreeMap<u32, Rc<Thread>>>,

    parent: RefCell<Weak<Process>>,
    children: RefCell<BTreeMap<u32, Rc<Process>>>,
    /// The children that have a report, so that `wait` need not look at the others.
    reporting: RefCell<BTreeSet<u32>>,
    report: Cell<Option<Report>>,
    /// What the parent is sent when the process ends, or zero.
    exit_signal: Cell<u32>,
    /// What the process is sent when its parent ends, or zero.
    pub parent_death_signal: Cell<u32>,
    /// Whether orphans among its descendants become its children.
    pub is_subreaper: Cell<bool>,
    pub group: Cell<u32>,
    pub session: RefCell<Rc<Session>>,

    descriptors: RefCell<Rc<Descriptors>>,
    /// The root, the working directory, the credentials and the umask.
    pub caller: RefCell<Caller>,
    /// Those with which it shares its root, working directory and umask, and its signal handlers.
    pub directory_sharers: sharers::Sharers,
    pub handler_sharers: sharers::Sharers,
    namespaces: RefCell<namespaces::Namespaces>,
    pub signals: ProcessSignals,
    pub timers: timers::Timers,
    limits: RefCell<limits::Limits>,
    real_time_watch: RefCell<Option<Rc<crate::time::Timer>>>,
    /// What its finished threads have used.
    spent: Cell<Usage>,
    /// What the children that it has waited for have used.
    pub spent_by_children: Cell<Usage>,

    /// The program that it runs, and the name that `ps` shows.
    pub executable: RefCell<Option<Path>>,
    pub name: RefCell<Vec<u8>>,
    pub has_execed: Cell<bool>,
    /// When it was made, on the monotonic clock.
    pub started: u64,
    /// Whether it may dump core, and be traced by its own user.
    pub is_dumpable: Cell<bool>,
    core: RefCell<core_dump::Core>,
    /// `coredump_filter`.
    pub core_filter: Cell<u32>,
    pub personality: Cell<u32>,
    pub oom_adjustment: Cell<oom::Adjustment>,
    tracing: ptrace::ProcessTracing,
    pub tracer: RefCell<Option<Rc<Tracer>>>,
}

impl Process {
    /// A process with no relations and no threads, leading its own session.
    fn alone(pid: u32, caller: Caller) -> Self {
        Self {
            pid,
            pid_namespace: Namespace::default(),
            state: Cell::new(State::Running),
            queue: WaitQueue::default(),
            threads: RefCell::default(),
            parent: RefCell::default(),
            children: RefCell::default(),
            reporting: RefCell::default(),
            report: Cell::new(None),
            exit_signal: Cell::new(SIGCHLD),
            parent_death_signal: Cell::new(0),
            is_subreaper: Cell::new(false),
            group: Cell::new(pid),
            session: RefCell::new(Session::new(pid)),
            descriptors: RefCell::default(),
            caller: RefCell::new(caller),
            directory_sharers: Default::default(),
            handler_sharers: Default::default(),
            namespaces: RefCell::default(),
            signals: ProcessSignals::default(),
            timers: timers::Timers::default(),
            limits: RefCell::default(),
            real_time_watch: RefCell::default(),
            spent: Cell::default(),
            spent_by_children: Cell::default(),
            executable: RefCell::default(),
            name: RefCell::default(),
            has_execed: Cell::new(false),
            started: frame::clock::monotonic(),
            is_dumpable: Cell::new(true),
            core: RefCell::default(),
            personality: Cell::new(personality::USUAL),
            oom_adjustment: Cell::default(),
            core_filter: Cell::new(core_dump::USUAL_FILTER),
            tracing: ptrace::ProcessTracing::default(),
            tracer: RefCell::default(),
        }
    }

    pub fn parent(&self) -> Option<Rc<Process>> {
        self.parent.borrow().upgrade()
    }

    pub fn children(&self) -> Vec<Rc<Process>> {
        self.children.borrow().values().cloned().collect()
    }

    /// The living threads, by id.
    pub fn threads(&self) -> Vec<Rc<Thread>> {
        self.threads.borrow().values().cloned().collect()
    }

    /// The first thread for which `suits` holds, trying the main one before the others.
    pub fn pick_thread(&self, suits: impl Fn(&Thread) -> bool) -> Option<Rc<Thread>> {
        let threads = self.threads.borrow();
        threads
            .get(&self.pid)
            .into_iter()
            .chain(threads.values())
            .find(|thread| suits(thread))
            .cloned()
    }

    /// The address space, unless the process has ended.
    pub fn memory(&self) -> Option<Rc<Memory>> {
        self.pick_thread(|_| true).map(|thread| thread.memory())
    }

    pub fn descriptors(&self) -> Rc<Descriptors> {
        self.descriptors.borrow().clone()
    }

    /// Stops sharing the descriptor table with other processes.
    pub fn unshare_descriptors(&self) {
        if Rc::strong_count(&self.descriptors.borrow()) > 1 {
            let own = self.descriptors().duplicate();
            self.descriptors.replace(own);
        }
    }

    pub fn credentials(&self) -> Rc<Credentials> {
        self.caller.borrow().credentials.clone()
    }

    /// Whether the process is ending or has ended.
    pub fn is_exiting(&self) -> bool {
        matches!(self.state.get(), State::Exiting(_) | State::Zombie(_))
    }

    /// How the process ended, if it has.
    pub fn status(&self) -> Option<Status> {
        if let State::Zombie(status) = self.state.get() { Some(status) } else { None }
    }

    /// Whether `inode` is the program that the process runs.
    pub fn runs(&self, inode: &Rc<Inode>) -> bool {
        self.executable.borrow().as_ref().is_some_and(|executable| Rc::ptr_eq(executable, inode))
    }
}
