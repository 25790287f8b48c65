//! Directories: the lower layer's entries, and the changes made over them.

use super::file::TmpfsFile;
use super::lower::{Lower, Nothing};
use super::overlay;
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
    added: RefCell<BTreeMap<u64, Rc<[u8]>>>,
    ever_added: Cell<u64>,
}

struct Slot {
    /// None hides a name of the lower layer.
    inode: Option<Rc<Inode>>,
    origin: Origin,
}

impl<L: Lower> TmpfsDirectory<L> {
    pub fn over(lower: L) -> Self {
        let (slots, added, ever_added) = Default::default();
        Self { lower, slots, added, ever_added }
    }

    /// Makes `name` stand for `inode`, or for nothing. The name has been looked up before.
    fn set(&self, name: Rc<[u8]>, inode: Option<Rc<Inode>>) {
        let mut slots = self.slots.borrow_mut();
        let origin = match (slots.get(&name).map(|slot| slot.origin), &inode) {
            (Some(Origin::Image | Origin::Replaced), _) => Origin::Replaced,
            (Some(added), Some(_)) => added,
            (Some(Origin::Added(position)), None) => {
                self.added.borrow_mut().remove(&position);
                slots.remove(&name);
                usage::NAMES.update(|count| count - 1);
                return;
            }
            (None, None) => return,
            (None, Some(_)) => {
                let position =
                    self.lower.end_position() + self.ever_added.replace(self.ever_added.get() + 1);
                self.added.borrow_mut().insert(position, name.clone());
                usage::NAMES.update(|count| count + 1);
                Origin::Added(position)
            }
        };
        slots.insert(name, Slot { inode, origin });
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
        if let Some(slot) = slots.get(name) {
            return slot.inode.clone().ok_or(ENOENT);
        }
        let inode = overlay(&directory.superblock, self.lower.lookup(name)?)?;
        // The inode shares the name, which saves it a copy.
        let name: Rc<[u8]> = name.into();
        inode.set_place(directory, name.clone());
        slots.insert(name, Slot { inode: Some(inode.clone()), origin: Origin::Image });
        Ok(inode)
    }

    fn list(&self, _: &Inode, from: u64, visit: &mut dyn FnMut(DirectoryEntry) -> bool) -> Result {
        let (slots, added) = (self.slots.borrow(), self.added.borrow());
        let lower = self.lower.entries(from).filter_map(|entry| match slots.get(entry.name) {
            None => Some(entry),
            Some(slot) => {
                Some(DirectoryEntry::of(slot.inode.as_ref()?, entry.name, entry.next - 1))
            }
        });
        let upper = added.range(from..).filter_map(|(&position, name)| {
            Some(DirectoryEntry::of(slots.get(name)?.inode.as_ref()?, name, position))
        });
        lower.chain(upper).all(visit);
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
        let inode = make(&at.parent, metadata, new);
        self.link(at, &inode).map(|()| inode)
    }

    fn create_unnamed(&self, directory: &Inode, metadata: Metadata) -> Result<Rc<Inode>> {
        Ok(make(directory, metadata, NewInode::File(Pages::default())))
    }

    fn link(&self, at: &Location, inode: &Rc<Inode>) -> Result {
        let name: Rc<[u8]> = at.name.as_slice().into();
        inode.set_place(&at.parent, name.clone());
        self.set(name, Some(inode.clone()));
        Ok(())
    }

    fn unlink(&self, at: &Location) -> Result {
        self.set(at.name.as_slice().into(), None);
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

fn make(directory: &Inode, metadata: Metadata, new: NewInode) -> Rc<Inode> {
    let ops: Box<dyn InodeOps> = match new {
        NewInode::File(pages) => Box::new(TmpfsFile::new(pages)),
        NewInode::Directory => Box::new(TmpfsDirectory::over(Nothing)),
        NewInode::Symlink(target) => Box::new(Symlink(target)),
        NewInode::Special(ops) => ops,
    };
    Inode::new(&directory.superblock, Inode::new_number(), metadata, ops)
}
