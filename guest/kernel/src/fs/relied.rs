//! The files that the standby runtime looked at as it started. Once one of them has changed, what it
//! has loaded is out of date.

use super::{Caller, Follow, Inode};
use crate::prelude::*;

frame::global! {
    static IS_NOTING: Cell<bool> = Cell::new(false);
    /// The first needed file to change.
    static CHANGED: RefCell<Option<Vec<u8>>> = RefCell::new(None);
    /// Each is a folder, and the ending of names that the runtime did not find in it.
    static ABSENT: RefCell<Vec<(Vec<u8>, Vec<u8>)>> = RefCell::default();
    static HAS_HELD_CHANGED: Cell<bool> = Cell::new(false);
}

/// What a change to a file means for the standby.
#[derive(Clone, Copy)]
pub enum Reliance {
    None,
    /// It can no longer be used.
    Needed,
    /// It must load one of the modules that it holds ready again.
    Held,
}

pub fn start_noting() {
    IS_NOTING.set(true);
}

/// What the runtime has changed by itself does not count.
pub fn stop_noting() {
    IS_NOTING.set(false);
    CHANGED.take();
}

/// Has a change to this file only be [told](has_held_changed) to the runtime.
pub fn leave_to_runtime(path: &[u8]) {
    if let Ok(inode) = Caller::kernel().resolve(path, Follow::Yes) {
        inode.reliance.set(Reliance::Held);
    }
}

/// Counts it as a change if the folder of `path` gets a name that ends as `path` does.
pub fn rely_on_absence(path: &[u8]) {
    if let Some(slash) = path.iter().rposition(|&byte| byte == b'/') {
        ABSENT.borrow_mut().push((path[..slash].into(), path[slash + 1..].into()));
    }
}

/// The path of a needed file that has changed.
pub fn changed() -> Option<Vec<u8>> {
    CHANGED.borrow().clone()
}

pub fn has_held_changed() -> bool {
    HAS_HELD_CHANGED.get()
}

impl Inode {
    /// A program has opened the file, or has asked for its size and times.
    pub fn note_look(&self) {
        if IS_NOTING.get() && self.is_pristine() && self.content().is_some() {
            self.reliance.set(Reliance::Needed);
        }
    }

    /// The directory has a new entry.
    pub(super) fn note_entry(&self, name: &[u8]) {
        for (folder, ending) in &*ABSENT.borrow() {
            if name.ends_with(ending) && self.path() == *folder {
                CHANGED.borrow_mut().get_or_insert_with(|| [folder, name].join(&b'/'));
            }
        }
    }

    /// The file has new content, or is losing a name.
    pub(super) fn note_change(&self) {
        match self.reliance.get() {
            Reliance::None => {}
            Reliance::Needed => _ = CHANGED.borrow_mut().get_or_insert_with(|| self.path()),
            Reliance::Held => HAS_HELD_CHANGED.set(true),
        }
    }
}
