//! A place in the tree of mounts, and the text that names it.

use core::ops::Deref;

use super::pseudo::{Opaque, SUPERBLOCKS};
use super::{Inode, Mount, VFS};
use crate::prelude::*;
use crate::process;

frame::global! {
    /// Stands in for the mount of an inode that no path has led to.
    static NOWHERE: Rc<Mount> = Mount::alone(Inode::fresh(&SUPERBLOCKS.anonymous, 0, Opaque));
}

/// An inode, and the mount through which it was reached.
#[derive(Clone)]
pub struct Path {
    pub mount: Rc<Mount>,
    pub inode: Rc<Inode>,
}

impl Deref for Path {
    type Target = Rc<Inode>;

    fn deref(&self) -> &Rc<Inode> {
        &self.inode
    }
}

impl From<Rc<Inode>> for Path {
    fn from(inode: Rc<Inode>) -> Self {
        Self { mount: NOWHERE.clone(), inode }
    }
}

impl Path {
    pub fn is(&self, other: &Path) -> bool {
        self.equals(&other.mount, other)
    }

    fn equals(&self, mount: &Rc<Mount>, inode: &Inode) -> bool {
        Rc::ptr_eq(&self.mount, mount) && mount.is_same(self, inode)
    }

    pub fn is_mount_root(&self) -> bool {
        self.mount.is_same(self, &self.mount.root)
    }

    /// Whether this is the file of a namespace, which is kept by binding it somewhere.
    pub fn is_namespace(&self) -> bool {
        self.superblock.file_system.magic() == NSFS_MAGIC
    }

    /// The root of what was last mounted here, or else this very place.
    #[inline]
    pub fn topmost(mut self) -> Self {
        while let Some(mount) = self.mount.child_at(&self.inode) {
            self = Self { inode: mount.root.clone(), mount };
        }
        self
    }

    /// What `name`, which is neither `.` nor `..`, leads to in this directory.
    pub fn enter(&self, name: &[u8]) -> Result<Self> {
        Ok(Self { inode: self.child(name)?, mount: self.mount.clone() }.topmost())
    }

    /// Where `..` leads, for a process whose root is `root`.
    pub(super) fn up(&self, root: &Path) -> Result<Self> {
        let mut at = self.clone();
        while !at.is(root) {
            if !at.is_mount_root() {
                // A directory that has been moved out of a bind mount must not lead on from there.
                let parent = at.ancestors().next().filter(|it| at.mount.shows(it));
                return Ok(Self { inode: parent.ok_or(ENOENT)?, ..at }.topmost());
            }
            let Some(below) = at.mount.mount_point() else { break };
            at = below;
        }
        Ok(self.clone().topmost())
    }

    /// Whether this is `directory`, or lies below it.
    pub fn is_below(&self, directory: &Path) -> bool {
        self.text_below(directory).is_ok()
    }

    /// The absolute path for a process whose root is `root`. If no path leads from there to here, the
    /// error is the path from the top.
    pub fn text_below(&self, root: &Path) -> Result<Vec<u8>, Vec<u8>> {
        spell(self.mount.clone(), self, root)
    }

    /// The path that `/proc` shows.
    pub fn text(&self) -> Vec<u8> {
        if !self.mount.shows(self) || self.label().is_some() {
            return self.inode.path();
        }
        self.mark_if_deleted(self.text_below(&viewer_root()).unwrap_or_else(|from_top| from_top))
    }
}

impl Inode {
    /// The path that `/proc` shows where the mount is not known: one by which the reader can reach it.
    pub fn path(&self) -> Vec<u8> {
        let by_mount = || {
            let root = viewer_root();
            let mut mounts = root.mount.family().into_iter().filter(|mount| mount.shows(self));
            mounts.find_map(|mount| spell(mount, self, &root).ok())
        };
        let path = self.label().or_else(by_mount);
        self.mark_if_deleted(path.unwrap_or_else(|| self.path_in_file_system()))
    }

    /// Its path from the root of its file system.
    pub fn path_in_file_system(&self) -> Vec<u8> {
        let places = core::iter::successors(self.place(), |(parent, _)| parent.place());
        join(places.map(|(_, name)| name).collect())
    }

    fn mark_if_deleted(&self, mut path: Vec<u8>) -> Vec<u8> {
        if self.metadata().links == 0 {
            path.extend(b" (deleted)");
        }
        path
    }
}

fn viewer_root() -> Path {
    process::current().map_or_else(|| VFS.root(), |it| it.process.caller.borrow().root.clone())
}

fn spell(mut mount: Rc<Mount>, start: &Inode, root: &Path) -> Result<Vec<u8>, Vec<u8>> {
    let (mut names, mut above) = (Vec::new(), None);
    loop {
        let inode = above.as_deref().unwrap_or(start);
        if root.equals(&mount, inode) {
            return Ok(join(names));
        } else if mount.is_same(inode, &mount.root) {
            let Some(point) = mount.mount_point() else { return Err(join(names)) };
            (mount, above) = (point.mount, Some(point.inode));
        } else {
            let Some((parent, name)) = inode.place() else { return Err(join(names)) };
            names.push(name);
            above = Some(parent);
        }
    }
}

/// An absolute path, of its names from last to first.
fn join(names: Vec<Rc<[u8]>>) -> Vec<u8> {
    let parts: Vec<&[u8]> = names.iter().rev().map(|name| &**name).collect();
    [&b"/"[..], &parts.join(&b'/')].concat()
}
