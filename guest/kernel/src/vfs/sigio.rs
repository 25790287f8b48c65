//! Signal-driven I/O: who owns an open file, and the signals that tell them of its news.

use super::{File, dnotify};
use crate::prelude::*;
use crate::process::{self, Credentials, Process, Thread};
use crate::sched::{Events, Watcher};
use crate::signal::Info;

/// Who gets a file's signals. One that has ended is not taken for a later one with its id.
#[derive(Clone)]
enum Owner {
    Thread(Weak<Thread>),
    Process(Weak<Process>),
    Group(u32),
}

/// What a file keeps once a program has asked it for signals of any kind.
pub struct Sigio {
    file: Weak<File>,
    /// With the rights of whoever named the owner, since the signals are sent on their behalf.
    owner: RefCell<Option<(Owner, Rc<Credentials>)>>,
    /// What `F_SETSIG` was given. Zero is a plain `SIGIO`.
    pub signal: Cell<u32>,
    /// Set while the file has `O_ASYNC`.
    subscription: Cell<Option<Rc<Subscription>>>,
    pub(super) directory_watch: RefCell<Option<Rc<dnotify::Watch>>>,
}

/// Watches a file's queue, for the descriptor that has asked.
struct Subscription {
    file: Weak<File>,
    fd: i32,
}

impl Watcher for Subscription {
    fn notice(self: Rc<Self>, events: Events) {
        if let Some(file) = self.file.upgrade()
            && let Some(reason) = file.ops().signal_reason(events)
        {
            file.sigio().send(self.fd, reason);
        }
    }
}

impl Sigio {
    pub(super) fn new(file: &Rc<File>) -> Box<Self> {
        let (owner, signal, subscription, directory_watch) = Default::default();
        Box::new(Self { file: Rc::downgrade(file), owner, signal, subscription, directory_watch })
    }

    /// Names the owner by an `F_OWNER_` kind and an id. Zero is nobody.
    pub fn set_owner(&self, setter: &Process, kind: u32, id: u32) -> Result {
        let owner = match kind {
            F_OWNER_TID => process::find_thread(id).map(|it| Owner::Thread(Rc::downgrade(&it))),
            F_OWNER_PID => process::find(id).map(|it| Owner::Process(Rc::downgrade(&it))),
            F_OWNER_PGRP => (process::find(id).is_some() || !process::group_members(id).is_empty())
                .then_some(Owner::Group(id)),
            _ => return Err(EINVAL),
        };
        ensure(owner.is_some() || id == 0, ESRCH)?;
        self.owner.replace(owner.filter(|_| id != 0).map(|owner| (owner, setter.credentials())));
        Ok(())
    }

    /// The same for one number, which names a group if it is negative.
    pub fn set_signed_owner(&self, setter: &Process, id: i32) -> Result {
        ensure(id != i32::MIN, EINVAL)?;
        self.set_owner(
            setter,
            if id < 0 { F_OWNER_PGRP } else { F_OWNER_PID },
            setter.pid_meant(id.unsigned_abs()),
        )
    }

    /// Makes `process` the owner, or else `group`, unless there is one.
    pub fn default_to(&self, process: &Process, group: Option<u32>) -> Result {
        match group {
            _ if self.owner.borrow().is_some() => Ok(()),
            Some(group) => self.set_owner(process, F_OWNER_PGRP, group),
            None => self.set_owner(process, F_OWNER_PID, process.pid),
        }
    }

    /// The owner's kind, and its id as the running process knows it.
    pub fn owner(&self) -> [u32; 2] {
        let [kind, id] = match self.owner.borrow().as_ref().map(|(owner, _)| owner) {
            None => [F_OWNER_TID, 0],
            Some(Owner::Thread(it)) => [F_OWNER_TID, it.upgrade().map_or(0, |it| it.tid())],
            Some(Owner::Process(it)) => [F_OWNER_PID, it.upgrade().map_or(0, |it| it.pid)],
            Some(&Owner::Group(id)) => {
                [F_OWNER_PGRP, if process::group_members(id).is_empty() { 0 } else { id }]
            }
        };
        [kind, process::pid_shown(id)]
    }

    pub fn signed_owner(&self) -> i32 {
        let [kind, id] = self.owner();
        if kind == F_OWNER_PGRP { -(id as i32) } else { id as i32 }
    }

    /// Starts or stops the signals of `O_ASYNC`. Fails with `ENOTTY` if the file has none to give.
    pub fn set_async(&self, process: &Process, fd: i32, is_on: bool) -> Result {
        let Some(file) = self.file.upgrade().filter(|it| it.has_flag(FASYNC) != is_on) else {
            return Ok(());
        };
        let queue = file.ops().signal_queue().ok_or(ENOTTY)?;
        let subscription = is_on.then(|| Rc::new(Subscription { file: self.file.clone(), fd }));
        if let Some(subscription) = &subscription {
            queue.watch(Rc::<Subscription>::downgrade(subscription));
            if let Some(end) = file.downcast::<crate::tty::End>() {
                self.default_to(process, end.terminal.foreground())?;
            }
        }
        self.subscription.set(subscription);
        file.flags.update(|flags| flags ^ FASYNC);
        Ok(())
    }

    /// Tells the owner that `fd` has news, with one of the `POLL_` codes.
    pub(super) fn send(&self, fd: i32, reason: u32) {
        if self.signal.get() == 0 {
            return self.deliver(Info::from_kernel(SIGIO));
        }
        let band = match reason {
            POLL_IN => Events::READABLE.bits(),
            POLL_OUT => Events::WRITABLE.bits() | POLLWRBAND,
            POLL_MSG => Events::READABLE.bits() | POLLMSG,
            POLL_ERR => POLLERR,
            _ => POLLHUP | POLLERR,
        };
        let mut info = Info::from_kernel(self.signal.get());
        // These give the same codes another meaning.
        let has_codes = [SIGILL, SIGFPE, SIGSEGV, SIGBUS, SIGTRAP, SIGCHLD, SIGSYS];
        info.code = if has_codes.contains(&info.signal) { SI_SIGIO } else { reason as i32 };
        info.details = [band.into(), fd as u64, 0, 0];
        self.deliver(info);
    }

    /// Sends any signal to the owner.
    pub fn deliver(&self, info: Info) {
        let Some((owner, setter)) = self.owner.borrow().clone() else { return };
        let is_allowed = |process: &Process| setter.may_signal(&process.credentials());
        let processes = match owner {
            Owner::Thread(thread) => {
                let thread = thread.upgrade().filter(|thread| is_allowed(&thread.process));
                return thread.into_iter().for_each(|thread| thread.signal(info));
            }
            Owner::Process(process) => Vec::from_iter(process.upgrade()),
            Owner::Group(id) => process::group_members(id),
        };
        processes.iter().filter(|it| is_allowed(it)).for_each(|process| process.signal(info));
    }
}
