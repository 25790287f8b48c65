//! Mounts: how file systems are joined into one tree.

use super::{Inode, Superblock};
use crate::prelude::*;

frame::global! {
    pub static VFS: Vfs = Vfs::default();
}

/// The tree of mounts, which is the same for every process.
#[derive(Default)]
pub struct Vfs {
    /// Oldest first, so the root's is the first.
    mounts: RefCell<Vec<Mount>>,
}

/// A file system at its place in the tree.
#[derive(Clone)]
pub struct Mount {
    pub root: Rc<Inode>,
    /// What it hides. The first mount has none.
    pub mount_point: Option<Rc<Inode>>,
}

impl Vfs {
    /// Makes the first mount.
    pub fn mount_root(&self, superblock: &Rc<Superblock>) -> Result {
        ensure(self.mounts.borrow().is_empty(), EBUSY)?;
        let root = superblock.file_system.root(superblock)?;
        self.mounts.borrow_mut().push(Mount { root, mount_point: None });
        Ok(())
    }

    /// Has paths that lead to `mount_point` go on in this file system.
    pub fn mount(&self, mount_point: Rc<Inode>, superblock: &Rc<Superblock>) -> Result {
        let (parent, name) = mount_point.place().ok_or(EBUSY)?;
        // No path would come back to an inode that is made anew at every lookup.
        ensure(Rc::ptr_eq(&parent.child(&name)?, &mount_point), EINVAL)?;
        let root = superblock.file_system.root(superblock)?;
        let mismatch = if root.is_directory() { ENOTDIR } else { EISDIR };
        ensure(root.is_directory() == mount_point.is_directory(), mismatch)?;
        root.set_place(&parent, &name);
        mount_point.note_change();
        mount_point.is_mount_point.set(true);
        self.mounts.borrow_mut().push(Mount { root, mount_point: Some(mount_point) });
        Ok(())
    }

    /// Takes the mount with this root out of the tree. Those who are in it can go on there.
    pub fn unmount(&self, root: &Rc<Inode>) {
        let mut mounts = self.mounts.borrow_mut();
        for mount in mounts.extract_if(.., |mount| Rc::ptr_eq(&mount.root, root)) {
            mount.mount_point.inspect(|it| it.is_mount_point.set(false));
        }
    }

    /// The root directory.
    pub fn root(&self) -> Rc<Inode> {
        self.mounts.borrow().first().expect("the root is mounted at boot").root.clone()
    }

    pub fn mounts(&self) -> Vec<Mount> {
        self.mounts.borrow().clone()
    }

    fn root_over(&self, inode: &Rc<Inode>) -> Option<Rc<Inode>> {
        let hides = |it: &&Mount| it.mount_point.as_ref().is_some_and(|it| Rc::ptr_eq(it, inode));
        self.mounts.borrow().iter().find(hides).map(|mount| mount.root.clone())
    }
}

impl Inode {
    /// The root of what was last mounted on this inode, or else the inode itself.
    #[inline]
    pub fn cross_mounts(mut self: Rc<Self>) -> Rc<Self> {
        while self.is_mount_point.get()
            && let Some(root) = VFS.root_over(&self)
        {
            self = root;
        }
        self
    }

    pub fn shares_file_system_with(&self, other: &Inode) -> bool {
        Rc::ptr_eq(&self.superblock, &other.superblock)
    }
}
