//! Directories: the lower layer's entries, and the changes made over them.

use alloc::collections::btree_map::Entry;

use super::file::TmpfsFile;
use super::lower::{Lower, Nothing};
use super::{Tmpfs, overlay};
use crate::prelude::*;
use crate::vfs::{
    Change, Directory, DirectoryEntry, Inode, InodeOps, Location, Metadata, NewInode, Origin, PAGE,
    Pages, Symlink, usage,
};

pub struct TmpfsDirectory<L> {
    lower: L,
    /// The names that have been looked up or changed.
    slots: RefCell<BTreeMap<Rc<[u8]>, Slot>>,
    /// The names that the lower layer lacks, by position.
    added: RefCell<BTreeMap<u64, Added>>,
    ever_added: Cell<u64>,
}

type Added = (Rc<[u8]>, Rc<Inode>);

struct Slot {
    /// None hides a name of the lower layer.
    inode: Option<Rc<Inode>>,
    origin: Origin,
}

impl Slot {
    fn replace(&mut self, inode: Option<Rc<Inode>>) {
        self.inode = inode;
        if self.origin == Origin::Image {
            self.origin = Origin::Replaced;
        }
    }
}

impl<L: Lower> TmpfsDirectory<L> {
    pub fn over(lower: L) -> Self {
        let (slots, added, ever_added) = Default::default();
        Self { lower, slots, added, ever_added }
    }
}

impl<L: Lower> InodeOps for TmpfsDirectory<L> {
    fn as_directory(&self) -> Option<&dyn Directory> {
        Some(self)
    }

    fn size(&self) -> u64 {
        PAGE
    }
}

impl<L: Lower> Directory for TmpfsDirectory<L> {
    fn lookup(&self, directory: &Rc<Inode>, name: &[u8]) -> Result<Rc<Inode>> {
        let mut slots = self.slots.borrow_mut();
        if let Some((name, slot)) = slots.get_key_value(name) {
            let inode = slot.inode.clone().ok_or(ENOENT)?;
            inode.set_place(directory, name);
            return Ok(inode);
        }
        let inode = overlay(&directory.superblock, self.lower.lookup(name)?)?;
        let name: Rc<[u8]> = name.into();
        inode.set_place(directory, &name);
        slots.insert(name, Slot { inode: Some(inode.clone()), origin: Origin::Image });
        Ok(inode)
    }

    fn list(&self, _: &Inode, from: u64, visit: &mut dyn FnMut(&DirectoryEntry) -> bool) -> Result {
        let (slots, added) = (self.slots.borrow(), self.added.borrow());
        for mut entry in self.lower.entries(from) {
            match slots.get(entry.name).map(|slot| &slot.inode) {
                Some(Some(inode)) => entry = DirectoryEntry::of(inode, entry.name, entry.next - 1),
                Some(None) => continue,
                None => {}
            }
            if !visit(&entry) {
                return Ok(());
            }
        }
        for (&position, (name, inode)) in added.range(from..) {
            if !visit(&DirectoryEntry::of(inode, name, position)) {
                break;
            }
        }
        Ok(())
    }

    fn changes(&self) -> Option<Vec<Change>> {
        let change = |(name, slot): (&Rc<[u8]>, &Slot)| Change {
            name: name.clone(),
            origin: slot.origin,
            inode: slot.inode.clone(),
        };
        Some(self.slots.borrow().iter().map(change).collect())
    }

    fn is_writable(&self) -> bool {
        true
    }

    fn create(&self, at: &Location, metadata: Metadata, new: NewInode) -> Result<Rc<Inode>> {
        let inode = make(&at.parent, metadata, new)?;
        self.link(at, &inode).map(|()| inode)
    }

    fn create_unnamed(&self, directory: &Inode, metadata: Metadata) -> Result<Rc<Inode>> {
        make(directory, metadata, NewInode::File(Pages::default()))
    }

    fn link(&self, at: &Location, inode: &Rc<Inode>) -> Result {
        // A file counts for as long as it has a name.
        if inode.metadata().links == 0 {
            let limits = inode.superblock.downcast::<Tmpfs>().and_then(|it| it.limits.as_deref());
            limits.map_or(Ok(()), |limits| limits.admit(0))?;
        }
        let name: Rc<[u8]> = at.name.as_slice().into();
        inode.set_place(&at.parent, &name);
        match self.slots.borrow_mut().entry(name) {
            Entry::Occupied(mut slot) => {
                if let Origin::Added(position) = slot.get().origin {
                    self.added.borrow_mut().insert(position, (slot.key().clone(), inode.clone()));
                }
                slot.get_mut().replace(Some(inode.clone()));
            }
            Entry::Vacant(slot) => {
                let position = self.lower.end_position() + self.ever_added.get();
                self.ever_added.update(|count| count + 1);
                self.added.borrow_mut().insert(position, (slot.key().clone(), inode.clone()));
                usage::NAMES.update(|count| count + 1);
                slot.insert(Slot { inode: Some(inode.clone()), origin: Origin::Added(position) });
            }
        }
        Ok(())
    }

    fn unlink(&self, at: &Location) -> Result {
        let mut slots = self.slots.borrow_mut();
        let slot = slots.get_mut(&*at.name).ok_or(ENOENT)?;
        if let Origin::Added(position) = slot.origin {
            self.added.borrow_mut().remove(&position);
            slots.remove(&*at.name);
            usage::NAMES.update(|count| count - 1);
        } else {
            slot.replace(None);
        }
        Ok(())
    }

    fn rename(
        &self,
        from: &Location,
        to: &Location,
        moved: &Rc<Inode>,
        exchanged: Option<&Rc<Inode>>,
    ) -> Result {
        let destination = to.parent.directory()?;
        self.unlink(from)?;
        destination.link(to, moved)?;
        exchanged.map_or(Ok(()), |inode| self.link(from, inode))
    }
}

fn make(directory: &Inode, metadata: Metadata, new: NewInode) -> Result<Rc<Inode>> {
    let tmpfs = directory.superblock.downcast::<Tmpfs>();
    let limits = tmpfs.and_then(|it| it.limits.as_deref());
    if let Some(limits) = limits.filter(|_| metadata.links > 0) {
        limits.admit(if let NewInode::File(pages) = &new { pages.count() } else { 0 })?;
    }
    let ops: Box<dyn InodeOps> = match new {
        NewInode::File(mut pages) => {
            if pages.count() == 0 && tmpfs.is_some_and(|it| it.is_in_ram) {
                pages = Pages::pinned();
            }
            pages.charge_to(limits.map(|limits| limits.pages.clone()));
            Box::new(TmpfsFile::new(pages))
        }
        NewInode::Directory => Box::new(TmpfsDirectory::over(Nothing)),
        NewInode::Symlink(target) => Box::new(Symlink(target)),
        NewInode::Special(ops) => ops,
    };
    Ok(Inode::new(&directory.superblock, Inode::new_number(), metadata, ops))
}
