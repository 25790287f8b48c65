//! Names whose files come only once a program asks for them.
//!
//! Until then such a name is in no directory. A system call that looks it up, even to create it, fails
//! with [`EPROMISED`] before it has changed anything. It [waits](wait) for the file, and starts again.

use alloc::rc::Weak;

use super::{Inode, Location};
use crate::prelude::*;
use crate::process::{self, Thread};
use crate::sched::WaitQueue;

frame::global! {
    static ALL: RefCell<Vec<Weak<Promise>>> = RefCell::default();
    /// The one that was last looked up.
    static LAST: RefCell<Weak<Promise>> = RefCell::default();
    /// A promise is wanted, has failed or has ended.
    static CHANGES: WaitQueue = WaitQueue::default();
    static ARE_HIDDEN: Cell<bool> = Cell::new(false);
}

/// It ends when it is dropped, whether its file has been made or not.
pub struct Promise {
    directory: Rc<Inode>,
    name: Vec<u8>,
    state: Cell<State>,
}

#[derive(Clone, Copy, PartialEq)]
enum State {
    Unwanted,
    Wanted,
    /// The next lookup wants it again.
    Failed(Errno),
}

impl Promise {
    /// None, if the name has been promised already.
    pub fn new(at: Location) -> Option<Rc<Self>> {
        if find(&at.parent, &at.name).is_some() {
            return None;
        }
        let state = State::Unwanted.into();
        let promise = Rc::new(Self { directory: at.parent.inode, name: at.name, state });
        ALL.borrow_mut().push(Rc::downgrade(&promise));
        Some(promise)
    }

    /// Returns once a program has looked the name up.
    pub async fn wanted(&self) {
        while self.state.get() != State::Wanted {
            CHANGES.wait().await;
        }
    }

    /// Fails the calls that wait for it.
    pub fn fail(&self, errno: Errno) {
        self.change(State::Failed(errno));
    }

    fn change(&self, state: State) {
        self.state.set(state);
        CHANGES.wake();
    }
}

impl Drop for Promise {
    fn drop(&mut self) {
        ALL.borrow_mut().retain(|it| it.strong_count() > 0);
        CHANGES.wake();
    }
}

/// Does `work` with no name promised, though it may have interrupted a thread.
pub fn hidden_from(work: impl FnOnce()) {
    let before = ARE_HIDDEN.replace(true);
    work();
    ARE_HIDDEN.set(before);
}

/// The error for a lookup that has failed with `errno`. For the kernel itself, nothing is promised.
#[cold]
pub(super) fn explain(directory: &Inode, name: &[u8], errno: Errno) -> Errno {
    match find(directory, name) {
        Some(promise) if errno == ENOENT && process::current().is_some() && !ARE_HIDDEN.get() => {
            promise.change(State::Wanted);
            LAST.replace(Rc::downgrade(&promise));
            EPROMISED
        }
        _ => errno,
    }
}

/// For a call that has just failed with [`EPROMISED`]. Returns the error that it ends with.
pub async fn wait(thread: &Thread) -> Errno {
    let promise = LAST.take();
    let look = || match promise.upgrade().map(|it| it.state.get()) {
        Some(State::Wanted) => Err(EAGAIN),
        Some(State::Failed(errno)) => Ok(errno),
        Some(State::Unwanted) | None => Ok(ERESTART_ALWAYS),
    };
    thread.block(&CHANGES, None, look).await.unwrap_or(ERESTART_ALWAYS)
}

fn find(directory: &Inode, name: &[u8]) -> Option<Rc<Promise>> {
    let is_it = |it: &Rc<Promise>| it.name == name && it.directory.id() == directory.id();
    ALL.borrow().iter().filter_map(Weak::upgrade).find(is_it)
}
