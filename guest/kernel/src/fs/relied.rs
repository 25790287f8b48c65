//! The files that the standby runtime looked at as it started. Once one of them has changed, what it
//! has loaded is out of date.

use super::Inode;
use crate::prelude::*;

frame::global! {
    static IS_NOTING: Cell<bool> = Cell::new(false);
    static HAS_CHANGED: Cell<bool> = Cell::new(false);
}

pub fn start_noting() {
    IS_NOTING.set(true);
}

/// What the runtime has changed by itself does not count.
pub fn stop_noting() {
    IS_NOTING.set(false);
    HAS_CHANGED.set(false);
}

pub fn has_changed() -> bool {
    HAS_CHANGED.get()
}

impl Inode {
    /// A program has opened the file, or has asked for its size and times.
    pub fn note_look(&self) {
        if IS_NOTING.get() && self.is_pristine() && self.content().is_some() {
            self.is_relied_on.set(true);
        }
    }

    /// The file has new content, or has lost a name.
    pub(super) fn note_change(&self) {
        if self.is_relied_on.get() {
            HAS_CHANGED.set(true);
        }
    }
}
