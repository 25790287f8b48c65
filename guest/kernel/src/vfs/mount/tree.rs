//! Trees of mounts: the one that the host and its jobs see, and copies of it.

use core::cell::OnceCell;

use super::propagation::Kinship;
use super::{Instance, Maker, Mount, make_room};
use crate::prelude::*;
use crate::vfs::{Inode, Path, Superblock};

frame::global! {
    pub static VFS: Vfs = Vfs::default();
}

/// All the trees of mounts.
#[derive(Default)]
pub struct Vfs {
    first: OnceCell<Rc<Tree>>,
    copies: RefCell<Vec<Weak<Tree>>>,
}

/// The mounts of one namespace.
pub struct Tree {
    pub(super) root: RefCell<Rc<Mount>>,
    /// How many user namespaces deep its owner is.
    pub(super) depth: u32,
}

impl Vfs {
    /// Makes the first mount.
    pub fn mount_root(&self, superblock: &Rc<Superblock>) -> Result {
        let root = Mount::of_kernel(superblock, Maker::Host)?;
        self.first.set(Tree::new(root, 0)).map_err(|_| EBUSY)
    }

    /// Has paths that lead to `at` go on in this file system.
    pub fn mount(&self, at: Path, superblock: &Rc<Superblock>) -> Result {
        self.attach(&Mount::of_kernel(superblock, Maker::Kernel)?, at)
    }

    /// Puts a mount of the kernel's or of the host's at `at`. Other trees do not get it.
    pub fn attach(&self, mount: &Rc<Mount>, at: Path) -> Result {
        let mismatch = if mount.root.is_directory() { ENOTDIR } else { EISDIR };
        ensure(mount.root.is_directory() == at.is_directory(), mismatch)?;
        ensure(!at.is(&self.root()), EBUSY)?;
        self.detach(mount);
        mount.attach(&at.topmost());
        Ok(())
    }

    /// Takes such a mount out of the tree, with what is on it, so that it can be attached again.
    /// Those who are in it can go on there.
    pub fn detach(&self, mount: &Rc<Mount>) {
        mount.unlink();
        mount.family().iter().for_each(|mount| _ = mount.tree.take());
    }

    /// The tree that the host and its jobs see.
    pub fn tree(&self) -> Rc<Tree> {
        self.first.get().expect("the root is mounted at boot").clone()
    }

    /// Its root directory.
    pub fn root(&self) -> Path {
        self.tree().root()
    }

    /// The mounts of every tree.
    pub fn mounts(&self) -> Vec<Rc<Mount>> {
        let copies = self.copies.borrow();
        let trees =
            self.first.get().cloned().into_iter().chain(copies.iter().flat_map(Weak::upgrade));
        trees.flat_map(|tree| tree.root.borrow().family()).collect()
    }

    /// The mounts of any tree that are on `inode`.
    pub(in crate::vfs) fn mounts_on(&self, inode: &Inode) -> Vec<Rc<Mount>> {
        let mut mounts = if inode.was_mounted_on.get() { self.mounts() } else { Vec::new() };
        mounts.retain(|mount| mount.covers(inode));
        mounts
    }
}

impl Tree {
    fn new(root: Rc<Mount>, depth: u32) -> Rc<Self> {
        let tree = Rc::new(Self { root: RefCell::new(root.clone()), depth });
        root.family().iter().for_each(|mount| _ = mount.tree.replace(Rc::downgrade(&tree)));
        tree
    }

    pub fn root(&self) -> Path {
        self.root.borrow().top()
    }

    /// Its mounts, oldest first.
    pub fn mounts(&self) -> Vec<Rc<Mount>> {
        let mut sorted = Vec::<Rc<Mount>>::new();
        for mount in self.root.borrow().family() {
            sorted.insert(sorted.partition_point(|it| it.id < mount.id), mount);
        }
        sorted
    }

    /// A copy for a new namespace, whose owner is `depth` user namespaces deep. `paths` move to it.
    pub fn copy(&self, depth: u32, paths: [&mut Path; 2]) -> Result<Rc<Self>> {
        let (root, is_weaker) = (self.root(), depth != self.depth);
        let originals = root.mount.family();
        make_room(originals.len())?;
        let kinship = if is_weaker { Kinship::Slave } else { Kinship::Peer };
        let copy = root.copy(kinship, &|_| true);
        let copies = copy.family();
        for path in paths {
            let index = originals.iter().position(|it| Rc::ptr_eq(it, &path.mount));
            if let Some(mount) = index.and_then(|index| copies.get(index)) {
                path.mount = mount.clone();
            }
        }
        if is_weaker {
            copy.lock();
        }
        let tree = Self::new(copy, depth);
        let mut all = VFS.copies.borrow_mut();
        all.retain(|tree| tree.strong_count() > 0);
        all.push(Rc::downgrade(&tree));
        Ok(tree)
    }
}

impl Drop for Tree {
    fn drop(&mut self) {
        self.root.borrow().clone().dismantle();
    }
}

impl Mount {
    /// A mount that is named after its kind of file system.
    fn of_kernel(superblock: &Rc<Superblock>, maker: Maker) -> Result<Rc<Self>> {
        let instance = Instance::new(superblock, superblock.file_system.name().as_bytes())?;
        Ok(Self::new(instance, MS_RELATIME, maker))
    }

    /// Keeps a less privileged namespace from lifting the flags of this mount and of those on it, and
    /// from taking them apart.
    pub(super) fn lock(self: &Rc<Self>) {
        const RESTRICTIONS: u32 = MS_RDONLY | MS_NOSUID | MS_NODEV | MS_NOEXEC;
        for mount in self.family() {
            let held = mount.flags.get() & RESTRICTIONS | super::ACCESS_TIME_FLAGS;
            mount.locked_flags.update(|locked| locked | held);
            mount.is_locked.set(!Rc::ptr_eq(&mount, self));
        }
    }

    /// Takes it and all that is on it out of their tree for good. Locked mounts stay on their parents,
    /// since a program may still be in one of those.
    pub(in crate::vfs) fn dismantle(self: &Rc<Self>) {
        for mount in self.family().iter().rev() {
            if Rc::ptr_eq(mount, self) || !mount.is_locked.get() {
                mount.unlink();
            }
            mount.tree.take();
            mount.set_propagation(MS_PRIVATE);
        }
    }
}

impl Path {
    /// A new mount of this place, with copies of the mounts below it that are `wanted`, in their order.
    pub(super) fn copy(&self, kinship: Kinship, wanted: &dyn Fn(&Mount) -> bool) -> Rc<Mount> {
        let copy = |mount: &Mount, root: &Rc<Inode>| {
            let (instance, flags) = (mount.instance.clone(), mount.flags.get());
            let copy = Mount::showing(root.clone(), instance, flags, Maker::Program);
            copy.locked_flags.set(mount.locked_flags.get());
            copy.propagation.set(mount.propagation.get().for_copy(kinship));
            copy
        };
        let top = copy(&self.mount, &self.inode);
        let mut pending = VecDeque::from([(self.mount.clone(), top.clone())]);
        while let Some((original, parent)) = pending.pop_front() {
            for child in original.children.borrow().iter().filter(|it| wanted(it)) {
                if let Some(point) = child.point.borrow().clone()
                    && (parent.is_same(&parent.root, &original.root) || parent.shows(&point.inode))
                {
                    let new = copy(child, &child.root);
                    new.is_locked.set(child.is_locked.get());
                    new.link(&parent, &point.inode, point.name);
                    pending.push_back((child.clone(), new));
                }
            }
        }
        top
    }
}
