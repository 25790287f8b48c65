//! Where an inode is: its directory, its name and its path.

use super::{Inode, VFS};
use crate::prelude::*;

/// What an inode is called. One with several names goes by the last that was used.
#[derive(Clone)]
pub(super) enum Place {
    Label(Rc<[u8]>),
    Entry { parent: Rc<Inode>, name: Rc<[u8]> },
}

impl Inode {
    /// Names an inode that is in no directory, for `/proc`.
    pub fn set_label(&self, label: &[u8]) {
        self.place.replace(Some(Place::Label(label.into())));
    }

    pub fn set_place(&self, parent: &Rc<Inode>, name: Rc<[u8]>) {
        self.place.replace(Some(Place::Entry { parent: parent.clone(), name }));
    }

    /// The same, but it allocates and writes nothing if the inode is there already.
    pub(super) fn found_at(&self, directory: &Rc<Inode>, found: &[u8]) {
        let is_there = matches!(
            &*self.place.borrow(),
            Some(Place::Entry { parent, name }) if Rc::ptr_eq(parent, directory) && **name == *found
        );
        if !is_there {
            self.set_place(directory, found.into());
        }
    }

    /// The directory that holds the inode, or last did, and its name there.
    pub fn place(&self) -> Option<(Rc<Inode>, Rc<[u8]>)> {
        let Place::Entry { parent, name } = self.place.borrow().clone()? else { return None };
        Some((parent, name))
    }

    /// The directories above the inode, the nearest first.
    pub fn ancestors(&self) -> impl Iterator<Item = Rc<Inode>> + use<> {
        let parent = |inode: &Inode| inode.place().map(|(parent, _)| parent);
        core::iter::successors(parent(self), move |inode| parent(inode))
    }

    /// The path that `/proc` shows.
    pub fn path(&self) -> Vec<u8> {
        let mut path = match &*self.place.borrow() {
            Some(Place::Label(label)) => label.to_vec(),
            _ => self.path_below(&VFS.root()),
        };
        if self.metadata().links == 0 {
            path.extend(b" (deleted)");
        }
        path
    }

    /// The absolute path for a process whose root is `root`.
    pub fn path_below(&self, root: &Inode) -> Vec<u8> {
        let step = |inode: &Inode| inode.place().filter(|_| !core::ptr::eq(inode, root));
        let names: Vec<_> =
            core::iter::successors(step(self), |(parent, _)| step(parent)).collect();
        let parts: Vec<&[u8]> = names.iter().rev().map(|(_, name)| &**name).collect();
        [&b"/"[..], &parts.join(&b'/')].concat()
    }
}

impl Drop for Inode {
    /// An inode can be all that holds a chain of removed directories, too long to drop by recursion.
    fn drop(&mut self) {
        let mut place = self.place.take();
        while let Some(Place::Entry { parent, .. }) = place {
            place = Rc::into_inner(parent).and_then(|parent| parent.place.take());
        }
    }
}
