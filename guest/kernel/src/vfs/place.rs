//! Where an inode is: its directory and its name.

use super::Inode;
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

    /// Records that the inode is called `name` in `directory`.
    #[inline]
    pub fn set_place(&self, directory: &Rc<Inode>, name: &Rc<[u8]>) {
        // Most lookups find it where it was, and then this writes nothing.
        if !self.is_at(directory, |own| Rc::ptr_eq(own, name)) {
            self.place
                .replace(Some(Place::Entry { parent: directory.clone(), name: name.clone() }));
        }
    }

    /// Whether the inode was last found in `directory`, under a name that `matches`.
    pub fn is_at(&self, directory: &Rc<Inode>, matches: impl Fn(&Rc<[u8]>) -> bool) -> bool {
        let Some(Place::Entry { parent, name }) = &*self.place.borrow() else { return false };
        Rc::ptr_eq(parent, directory) && matches(name)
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

    /// What it is called, if it is in no directory.
    pub fn label(&self) -> Option<Vec<u8>> {
        let Some(Place::Label(label)) = &*self.place.borrow() else { return None };
        Some(label.to_vec())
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
