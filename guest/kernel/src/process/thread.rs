//! A thread, as its system calls see it: its memory, its descriptors, and how it waits.

use frame::cpu::UserContext;

use super::ptrace::ThreadTracing;
use super::usage::Counts;
use super::{Count, Hints, Process, State, table};
use crate::mm::{Memory, UserBuffer};
use crate::prelude::*;
use crate::sched::{self, Alarm, Task, WaitQueue};
use crate::signal::ThreadSignals;
use crate::vfs::{Caller, File};

/// One flow of control in a process.
pub struct Thread {
    pub(super) tid: Cell<u32>,
    pub process: Rc<Process>,
    pub context: RefCell<UserContext>,
    pub(super) memory: RefCell<Rc<Memory>>,
    pub task: Rc<Task>,
    pub signals: ThreadSignals,
    pub name: RefCell<Vec<u8>>,
    /// A word to clear, and a futex to wake, when the thread ends.
    pub clear_on_exit: Cell<usize>,
    /// The head of the list of robust futexes that it holds.
    pub robust_list: Cell<usize>,
    /// Set once the thread is never to return to its program.
    pub(super) is_dying: Cell<bool>,
    pub(super) user_time: Cell<u64>,
    /// Since when its program has run, while other CPUs have the kernel. Its registers and its
    /// `user_time` are still as they were then.
    pub(super) away_since: Cell<Option<u64>>,
    /// The most pages that its address space has had in place while it ran.
    pub(super) peak_pages: Cell<usize>,
    pub(super) counts: Counts,
    pub tracing: ThreadTracing,
    pub hints: Cell<Hints>,
    pub(super) filter: RefCell<Option<Rc<super::seccomp::Filter>>>,
    /// When its present wait ends by itself, on the monotonic clock.
    pub wakes_at: Cell<Option<u64>>,
    /// Set through `/proc/thawbox/feign_fork`.
    pub feigns_fork: Cell<bool>,
}

impl Thread {
    /// Adds a thread to `process`. It does not run until it is [started](Self::start).
    pub(super) fn new(
        process: &Rc<Process>,
        tid: u32,
        memory: Rc<Memory>,
        context: UserContext,
    ) -> Rc<Self> {
        let thread = Rc::new(Self {
            tid: Cell::new(tid),
            process: process.clone(),
            context: RefCell::new(context),
            memory: RefCell::new(memory),
            task: Rc::default(),
            signals: ThreadSignals::default(),
            name: process.name.clone(),
            clear_on_exit: Cell::new(0),
            robust_list: Cell::new(0),
            is_dying: Cell::new(false),
            user_time: Cell::new(0),
            away_since: Cell::new(None),
            peak_pages: Cell::new(0),
            counts: Counts::default(),
            tracing: ThreadTracing::default(),
            hints: Cell::default(),
            filter: RefCell::new(None),
            wakes_at: Cell::new(None),
            feigns_fork: Cell::new(false),
        });
        thread.register();
        thread
    }

    pub(super) fn register(self: &Rc<Self>) {
        self.process.threads.borrow_mut().insert(self.tid(), self.clone());
        table::THREADS.borrow_mut().insert(self.tid(), self.clone());
    }

    pub fn tid(&self) -> u32 {
        self.tid.get()
    }

    /// Its id as it knows it.
    pub fn own_tid(&self) -> u32 {
        self.process.pid_shown(self.tid())
    }

    pub fn is_dying(&self) -> bool {
        self.is_dying.get()
    }

    /// Gives the thread a new name, and its process too if it is the main one.
    pub fn rename(&self, name: Vec<u8>) {
        if self.tid() == self.process.pid {
            self.process.name.replace(name.clone());
        }
        self.name.replace(name);
    }

    pub fn memory(&self) -> Rc<Memory> {
        self.memory.borrow().clone()
    }

    pub fn shares_memory_with(&self, other: &Self) -> bool {
        Rc::ptr_eq(&self.memory.borrow(), &other.memory.borrow())
    }

    /// Copies a value out of the program's memory.
    pub fn read<T: FromBytes + IntoBytes>(&self, address: usize) -> Result<T> {
        let mut value = T::new_zeroed();
        self.memory.borrow().read_bytes(address, value.as_mut_bytes()).map(|()| value)
    }

    /// The same, unless `address` is null.
    pub fn read_optional<T: FromBytes + IntoBytes>(&self, address: usize) -> Result<Option<T>> {
        (address != 0).then(|| self.read(address)).transpose()
    }

    /// Copies a value into the program's memory.
    pub fn write<T: IntoBytes + Immutable + ?Sized>(&self, address: usize, value: &T) -> Result {
        self.memory.borrow().write_bytes(address, value.as_bytes())
    }

    /// The same, unless `address` is null.
    pub fn write_optional<T: IntoBytes + Immutable + ?Sized>(
        &self,
        address: usize,
        value: &T,
    ) -> Result {
        if address == 0 { Ok(()) } else { self.write(address, value) }
    }

    pub fn read_path(&self, address: usize) -> Result<Vec<u8>> {
        let path = self.memory.borrow().read_string(address, PATH_MAX as usize)?;
        ensure(path.len() < PATH_MAX as usize, ENAMETOOLONG).map(|()| path)
    }

    pub fn buffer(&self, address: usize, length: usize) -> Result<UserBuffer> {
        UserBuffer::new(self.memory(), address, length)
    }

    /// The file that `fd` names, which must be open for more than its name.
    pub fn file(&self, fd: i32) -> Result<Rc<File>> {
        let file = self.process.descriptors.borrow().get(fd)?;
        ensure(!file.has_flag(O_PATH), EBADF).map(|()| file)
    }

    /// Gives `file` the lowest free descriptor, which closes on exec if `flags` has `O_CLOEXEC`.
    pub fn install(&self, file: Rc<File>, flags: u32) -> Result<i32> {
        let limit = self.process.descriptor_limit();
        self.process.descriptors.borrow().insert(file, flags & O_CLOEXEC != 0, 0..limit)
    }

    /// Installs two files and stores their descriptors at `address`, or does neither.
    pub fn install_pair(&self, files: (Rc<File>, Rc<File>), flags: u32, address: usize) -> Result {
        let undo = |fd| self.process.descriptors().close(fd).unwrap_or(());
        let first = self.install(files.0, flags)?;
        let second = self.install(files.1, flags).inspect_err(|_| undo(first))?;
        self.write(address, &[first, second])
            .inspect_err(|_| [first, second].into_iter().for_each(undo))
    }

    /// The thread as a user of the file system.
    pub fn caller(&self) -> Caller {
        self.process.caller.borrow().clone()
    }

    /// Repeats `attempt` each time that `queue` is notified, for as long as it fails with `EAGAIN`.
    /// Fails as [`pause`](Self::pause) does.
    pub async fn block<T>(
        &self,
        queue: &WaitQueue,
        deadline: Option<u64>,
        mut attempt: impl FnMut() -> Result<T>,
    ) -> Result<T> {
        loop {
            match attempt() {
                Err(EAGAIN) => queue.add_waiter(),
                outcome => return outcome,
            }
            self.pause(deadline).await?;
        }
    }

    /// Sleeps until the thread is woken, after which the caller looks again at what it waits for.
    /// Fails with `ERESTART_IF_ASKED` if a handler is to run, a tracer waits or the thread is dying,
    /// and with `ETIMEDOUT` if the monotonic `deadline` has passed.
    ///
    /// A stop and a continue pass inside this call, so no system call is restarted for them.
    pub async fn pause(&self, deadline: Option<u64>) -> Result {
        if self.is_interrupted() {
            self.trace_deadline(deadline);
            return Err(ERESTART_IF_ASKED);
        }
        ensure(deadline.is_none_or(|deadline| frame::clock::monotonic() < deadline), ETIMEDOUT)?;
        let task = Rc::downgrade(&self.task);
        let _alarm = deadline.map(|deadline| Alarm::set(deadline, task));
        self.wakes_at.set(deadline);
        self.count(Count::Waits, 1);
        sched::park().await;
        self.wakes_at.set(None);
        self.wait_while_stopped().await;
        ensure(!self.is_dying(), ERESTART_IF_ASKED)
    }

    /// Returns once the process is not stopped. A traced thread stops for its tracer instead.
    pub async fn wait_while_stopped(&self) {
        while self.process.state.get() == State::Stopped && !self.is_dying() && !self.is_traced() {
            self.process.queue.wait().await;
        }
    }
}
