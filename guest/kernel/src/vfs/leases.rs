//! File leases: the holder is told, and given time, before anybody else opens its file.
//!
//! Few programs take one. So inodes do not count their open files, and taking a lease looks for them.

use super::{Direction, File, Inode};
use crate::prelude::*;
use crate::process::{self, Process, Thread};
use crate::sched::WaitQueue;
use crate::time::{self, SECOND};

frame::global! {
    static LEASES: RefCell<Vec<Lease>> = RefCell::default();
    /// Notified when a lease is given up, or made weaker.
    static YIELDS: WaitQueue = WaitQueue::default();
    /// How many seconds a holder has to give way.
    pub static BREAK_TIME: Cell<u64> = Cell::new(45);
}

struct Lease {
    file: Weak<File>,
    inode: Rc<Inode>,
    fd: i32,
    /// `F_RDLCK` or `F_WRLCK`.
    kind: u32,
    /// What it has been asked to become, and when it does so unasked.
    breaking: Option<(u32, u64)>,
}

impl Lease {
    fn is_of(&self, file: &File) -> bool {
        core::ptr::eq(self.file.as_ptr(), file)
    }

    /// What it is, or is about to be.
    fn target(&self) -> u32 {
        self.breaking.map_or(self.kind, |(target, _)| target)
    }
}

/// The answer to `F_GETLEASE`.
pub fn get(file: &File) -> u32 {
    expire();
    LEASES.borrow().iter().find(|lease| lease.is_of(file)).map_or(F_UNLCK, Lease::target)
}

/// Takes, changes or gives up the lease of `file`.
pub fn set(process: &Process, fd: i32, file: &Rc<File>, kind: u32) -> Result {
    let (inode, credentials) = (&file.inode, process.credentials());
    let is_own = credentials.user.effective == inode.metadata().uid;
    ensure(is_own || credentials.can(CAP_LEASE), EACCES)?;
    ensure(inode.kind() == S_IFREG && matches!(kind, F_RDLCK | F_WRLCK | F_UNLCK), EINVAL)?;
    expire();
    if kind == F_UNLCK {
        return ensure(release(file), EAGAIN);
    }
    // Whoever waits for a lease to break has as good as opened the file.
    let is_awaited = |lease: &Lease| {
        let wanted = lease.breaking.map(|(target, _)| target);
        Rc::ptr_eq(&lease.inode, inode) && wanted.is_some_and(|target| target != kind)
    };
    ensure(!LEASES.borrow().iter().any(is_awaited) && !is_in_use(file, kind), EAGAIN)?;
    file.sigio().default_to(process, None)?;
    release(file);
    let (file, inode) = (Rc::downgrade(file), inode.clone());
    LEASES.borrow_mut().push(Lease { file, inode, fd, kind, breaking: None });
    Ok(())
}

/// Whether the file is open in a way that a lease of this `kind` rules out.
fn is_in_use(file: &Rc<File>, kind: u32) -> bool {
    let conflicts = |other: Rc<File>| {
        let is_another = !Rc::ptr_eq(&other, file) && !other.has_flag(O_PATH);
        Rc::ptr_eq(&other.inode, &file.inode)
            && if kind == F_RDLCK { other.allows(Direction::Write) } else { is_another }
    };
    let holds_one =
        |process: &Rc<Process>| process.descriptors().files().into_iter().any(conflicts);
    process::all().iter().any(holds_one)
        || kind == F_RDLCK && crate::mm::is_mapped_for_writing(file.inode.key())
}

/// Ends the lease of `file`, and says whether it had one.
pub(super) fn release(file: &File) -> bool {
    let position = LEASES.borrow().iter().position(|lease| lease.is_of(file));
    let released = position.map(|position| LEASES.borrow_mut().swap_remove(position));
    released.inspect(|_| YIELDS.wake()).is_some()
}

/// Asks those whose leases are in the way of opening `inode` to give way, and fails with `EAGAIN`
/// until they have.
pub fn break_for(inode: &Rc<Inode>, writes: bool) -> Result {
    if LEASES.borrow().is_empty() {
        return Ok(());
    }
    expire();
    let (target, mut outcome) = (if writes { F_UNLCK } else { F_RDLCK }, Ok(()));
    for lease in LEASES.borrow_mut().iter_mut() {
        if !Rc::ptr_eq(&lease.inode, inode) || lease.kind == target {
            continue;
        }
        outcome = Err(EAGAIN);
        if ![target, F_UNLCK].contains(&lease.target()) {
            let patience = Some(BREAK_TIME.get() * SECOND).filter(|&it| it > 0);
            lease.breaking = Some((target, patience.map_or(u64::MAX, time::after)));
            lease.file.upgrade().inspect(|file| file.sigio().send(lease.fd, POLL_MSG));
        }
    }
    outcome
}

/// Repeats `attempt` for as long as a lease is in its way.
pub async fn outwait<T>(thread: &Thread, mut attempt: impl FnMut() -> Result<T>) -> Result<T> {
    loop {
        let outcome = attempt();
        let Some(deadline) = matches!(outcome, Err(EAGAIN)).then(next_expiry).flatten() else {
            return outcome;
        };
        YIELDS.add_waiter();
        match thread.pause(Some(deadline).filter(|&it| it != u64::MAX)).await {
            Ok(()) | Err(ETIMEDOUT) => {}
            Err(errno) => return Err(errno),
        }
    }
}

fn next_expiry() -> Option<u64> {
    LEASES.borrow().iter().filter_map(|lease| Some(lease.breaking?.1)).min()
}

/// Takes from holders what they have not given up in time.
fn expire() {
    LEASES.borrow_mut().retain_mut(|lease| {
        if let Some((target, _)) = lease.breaking.take_if(|(_, at)| time::until(*at) == 0) {
            lease.kind = target;
            YIELDS.wake();
        }
        lease.kind != F_UNLCK
    });
}
