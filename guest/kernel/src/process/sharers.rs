//! What `clone` can have separate processes share, though few programs ask for it.
//!
//! Each process keeps a copy of its own, which is quick to reach, and a change is made to all.

use super::{Process, table};
use crate::prelude::*;
use crate::vfs::Caller;

/// The same in all the processes that share something.
#[derive(Default)]
pub struct Sharers(RefCell<Option<Rc<()>>>);

impl Sharers {
    /// For a child, which may be one of them.
    pub(super) fn for_child(&self, joins: bool) -> Self {
        Self(RefCell::new(joins.then(|| self.0.borrow_mut().get_or_insert_default().clone())))
    }

    #[inline]
    pub fn has_others(&self) -> bool {
        self.0.borrow().as_ref().is_some_and(|token| Rc::strong_count(token) > 1)
    }

    /// A number that only they have in common.
    pub fn id(&self) -> usize {
        self.0
            .borrow()
            .as_ref()
            .map_or(core::ptr::from_ref(self).addr(), |it| Rc::as_ptr(it).addr())
    }

    pub fn leave(&self) {
        self.0.take();
    }
}

impl Process {
    /// Makes a change to this process, and to all that share with it what `sharers` stands for.
    pub fn change_shared(&self, sharers: fn(&Process) -> &Sharers, change: &dyn Fn(&Process)) {
        if !sharers(self).has_others() {
            return change(self);
        }
        table::all()
            .iter()
            .filter(|it| sharers(it).id() == sharers(self).id())
            .for_each(|it| change(it));
    }

    /// Changes the root, the working directory or the umask.
    pub fn change_directories(&self, change: &dyn Fn(&mut Caller)) {
        self.change_shared(|it| &it.directory_sharers, &|it| change(&mut it.caller.borrow_mut()));
    }
}
