//! Changes to names that stay in the sandbox.

use abi::volume::Attributes;

use crate::fs::tmpfs;
use crate::fs::volume::Node;
use crate::fs::volume::file::VolumeFile;
use crate::fs::volume::folder::Folder;
use crate::fs::volume::leaf::Leaf;
use crate::prelude::*;
use crate::time::Timespec;
use crate::vfs::{Directory, Inode, InodeOps, Location, Metadata, NewInode, Symlink};

/// Keeps the numbers of the sandbox's own inodes apart from the host's.
const OWN_NUMBERS: u64 = 1 << 62;

impl Folder {
    /// An inode of the sandbox's own, with no name yet.
    pub fn make_own(&self, folder: &Inode, metadata: Metadata, new: NewInode) -> Rc<Inode> {
        let ops: Box<dyn InodeOps> = match new {
            NewInode::File(pages) => tmpfs::file(pages),
            NewInode::Symlink(target) => Box::new(Symlink(target)),
            NewInode::Special(ops) => ops,
            NewInode::Directory => {
                let node = Node::new(&self.node.volume, Attributes::default(), 0);
                node.has_own_metadata.set(true);
                node.is_pinned.set(true);
                Box::new(Self::new(node, false))
            }
        };
        let number = OWN_NUMBERS | Inode::new_number();
        Node::enrol(Inode::new(&folder.superblock, number, metadata, ops))
    }

    pub fn create_own(&self, at: &Location, metadata: Metadata, new: NewInode) -> Rc<Inode> {
        let inode = self.make_own(&at.parent, metadata, new);
        self.set_own(at, Some(&inode));
        inode
    }

    /// Something to mount on, or a folder on the way there. The host's folder stays as it is.
    pub fn stand_in(&self, at: &Location, mode: u32, new: NewInode, is_last: bool) -> Rc<Inode> {
        if let Some(inode) = self.own.get(&at.name).and_then(|slot| slot.inode) {
            return inode;
        }
        let inode = self.make_own(&at.parent, Metadata::new(mode & !0o022, Timespec::now()), new);
        inode.set_place(&at.parent, &at.name.as_slice().into());
        match is_last && self.own.get(&at.name).is_none() {
            true => self.own.add_stand_in(&at.name, &inode),
            false => self.own.set(&at.name, Some(&inode), false),
        }
        self.hold();
        inode
    }

    pub fn remove_stand_in(&self, name: &[u8]) {
        self.own.remove_stand_in(name);
    }

    pub fn link_own(&self, at: &Location, inode: &Rc<Inode>) -> Result {
        detach(inode).map(|()| self.set_own(at, Some(inode)))
    }

    pub fn rename_own(
        &self,
        from: &Location,
        (destination, to): (&Self, &Location),
        moved: &Rc<Inode>,
        exchanged: Option<&Rc<Inode>>,
    ) -> Result {
        if !self.is_overlay() && destination.own.get(&to.name).is_none() {
            ensure(exchanged.is_none() && !moved.is_directory(), EXDEV)?;
            // The host would lose its file, and get nothing in its place.
            ensure(!destination.has_on_host(&to.name), EPERM)?;
        }
        [Some(moved), exchanged].into_iter().flatten().try_for_each(uproot)?;
        destination.set_own(to, Some(moved));
        self.set_own(from, exchanged);
        Ok(())
    }

    /// Gives a name to `inode` here, or takes it away.
    pub fn set_own(&self, at: &Location, inode: Option<&Rc<Inode>>) {
        let loser = self.is_overlay().then(|| self.lookup(&at.parent, &at.name).ok()).flatten();
        if let Some(loser) = loser.filter(|it| !it.is_directory() && it.metadata().links > 1)
            && let Some(node) = Node::of(&loser)
        {
            // Its other names must go on showing its changes, and one link fewer.
            node.has_own_metadata.set(true);
            node.volume.linked.borrow_mut().insert(node.serial, loser.clone());
        }
        let is_known = self.own.get(&at.name).is_some();
        let hides = self.is_overlay() && !is_known && self.has_on_host(&at.name);
        self.own.set(&at.name, inode, hides);
        self.node.has_own_metadata.update(|has| has || self.is_overlay());
        self.hold();
    }

    pub fn has_on_host(&self, name: &[u8]) -> bool {
        self.is_on_host && matches!(self.names.find(&self.node, name), Ok((Some(_), _)))
    }

    /// It has names of its own, which would go with its inode.
    fn hold(&self) {
        if self.is_overlay() { self.node.pin() } else { self.node.keep() }
    }
}

/// Makes something of the host's the sandbox's own, whatever the host then does to it.
pub(super) fn detach(inode: &Inode) -> Result {
    if let Some(file) = inode.downcast::<VolumeFile>() {
        file.copy_up(inode, u64::MAX)?;
    } else if let Some(link) = inode.downcast::<Leaf>().filter(|_| inode.kind() == S_IFLNK) {
        link.target()?;
    }
    Node::of(inode).inspect(|node| node.make_own());
    Ok(())
}

/// The same, for something that is about to move. A folder goes on showing the host's at its old path.
fn uproot(inode: &Rc<Inode>) -> Result {
    if let Some(Folder { node, is_on_host: true, .. }) = inode.downcast() {
        let path = node.path()?;
        node.origin.get_or_init(|| path);
    }
    detach(inode)
}
