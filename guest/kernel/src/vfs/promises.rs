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
    /// A promise is wanted, or has ended.
    static CHANGES: WaitQueue = WaitQueue::default();
}

/// It ends when it is dropped, whether its file has been made or not.
pub struct Promise {
    directory: Rc<Inode>,
    name: Vec<u8>,
    is_wanted: Cell<bool>,
}

impl Promise {
    /// None, if the name has been promised already.
    pub fn new(at: Location) -> Option<Rc<Self>> {
        if find(|it| it.is_for(&at.parent, &at.name)).is_some() {
            return None;
        }
        let promise =
            Rc::new(Self { directory: at.parent.inode, name: at.name, is_wanted: false.into() });
        ALL.borrow_mut().push(Rc::downgrade(&promise));
        Some(promise)
    }

    /// Returns once a program has looked the name up.
    pub async fn wanted(&self) {
        while !self.is_wanted.get() {
            CHANGES.wait().await;
        }
    }

    fn is_for(&self, directory: &Inode, name: &[u8]) -> bool {
        self.name == name && self.directory.id() == directory.id()
    }
}

impl Drop for Promise {
    fn drop(&mut self) {
        ALL.borrow_mut().retain(|it| it.strong_count() > 0);
        CHANGES.wake();
    }
}

/// The error for a lookup that has failed with `errno`. For the kernel itself, nothing is promised.
#[cold]
pub(super) fn explain(directory: &Inode, name: &[u8], errno: Errno) -> Errno {
    match find(|it| it.is_for(directory, name)) {
        Some(promise) if errno == ENOENT && process::current().is_some() => {
            promise.is_wanted.set(true);
            CHANGES.wake();
            EPROMISED
        }
        _ => errno,
    }
}

/// Returns once no promise is wanted, or `thread` has a signal to see to.
pub async fn wait(thread: &Thread) {
    let is_over = || ensure(find(|it| it.is_wanted.get()).is_none(), EAGAIN);
    let _ = thread.block(&CHANGES, None, is_over).await;
}

fn find(suits: impl Fn(&Promise) -> bool) -> Option<Rc<Promise>> {
    ALL.borrow().iter().filter_map(Weak::upgrade).find(|it| suits(it))
}
