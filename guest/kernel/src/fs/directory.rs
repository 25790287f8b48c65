//! Directories: the image's entries, and the changes made over them.
//!
//! Every entry has a position that it keeps until it is removed, so a program can delete what it
//! lists, as `rm -r` does, without skipping or repeating anything.

use super::{Body, Inode, erofs};
use crate::prelude::*;

/// The positions of `.` and `..` come before all others.
const DOTS: u64 = 2;

/// Roughly what a name and its inode take of the kernel's heap.
const NAME_COST: u64 = 512;

frame::global! {
    static ADDED_NAMES: Cell<u64> = Cell::new(0);
}

/// The RAM that the names which the image lacks take.
pub(super) fn name_bytes() -> u64 {
    ADDED_NAMES.get() * NAME_COST
}

/// A directory whose entries are made when asked for.
pub trait Listing {
    fn find(&self, name: &[u8]) -> Option<Rc<Inode>>;

    /// The names, each with a position that rises and that it keeps while it exists.
    fn names(&self) -> Vec<(u64, Vec<u8>)>;
}

/// One line of a directory's listing.
pub struct DirectoryEntry<'a> {
    pub name: &'a [u8],
    pub number: u64,
    /// A `DT_` value.
    pub kind: u8,
    /// Where the listing goes on after this entry.
    pub next: u64,
}

/// How a name relates to the image.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Origin {
    /// It stands for what it does in the image.
    Image,
    /// The image has the name, for something that is gone.
    Replaced,
    /// The image lacks the name, which has this position.
    Added(u64),
}

/// A name that may differ from the image, and what it stands for unless it was removed.
type Touched = (Rc<[u8]>, Origin, Option<Rc<Inode>>);

struct Slot {
    /// None hides a name of the image.
    inode: Option<Rc<Inode>>,
    origin: Origin,
}

/// The entries of a directory that can change.
#[derive(Default)]
pub struct Directory {
    image: erofs::Data,
    /// The names that have been looked up or changed.
    slots: RefCell<BTreeMap<Rc<[u8]>, Slot>>,
    added: RefCell<BTreeMap<u64, Rc<[u8]>>>,
    ever_added: Cell<u64>,
}

impl Directory {
    pub(super) fn over(image: erofs::Data) -> Self {
        Self { image, ..Self::default() }
    }

    /// The names that may differ from the image, in order.
    pub fn touched(&self) -> Vec<Touched> {
        self.slots
            .borrow()
            .iter()
            .map(|(name, slot)| (name.clone(), slot.origin, slot.inode.clone()))
            .collect()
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
                ADDED_NAMES.update(|count| count - 1);
                return;
            }
            (None, None) => return,
            (None, Some(_)) => {
                let position =
                    self.image.end_position() + self.ever_added.replace(self.ever_added.get() + 1);
                self.added.borrow_mut().insert(position, name.clone());
                ADDED_NAMES.update(|count| count + 1);
                Origin::Added(position)
            }
        };
        slots.insert(name, Slot { inode, origin });
    }

    fn list(&self, from: u64, visit: &mut dyn FnMut(DirectoryEntry) -> bool) -> Option<()> {
        let slots = self.slots.borrow();
        let mut go_on = |entry| visit(entry).then_some(());
        for erofs::Entry { name, id, kind, position } in self.image.entries(from) {
            match slots.get(name).map(|slot| &slot.inode) {
                None => go_on(DirectoryEntry {
                    name,
                    number: Inode::number_in_image(id),
                    kind,
                    next: position + DOTS + 1,
                })?,
                Some(Some(inode)) => go_on(inode.entry(name, position + DOTS))?,
                Some(None) => {}
            }
        }
        let added = self.added.borrow();
        for (position, name) in added.range(from..) {
            visit(slots.get(name)?.inode.as_ref()?.entry(name, position + DOTS)).then_some(())?;
        }
        Some(())
    }
}

impl Inode {
    /// What `name`, which is neither `.` nor `..`, stands for in this directory.
    pub fn child(self: &Rc<Self>, name: &[u8]) -> Result<Rc<Inode>> {
        ensure(name.len() <= NAME_MAX as usize, ENAMETOOLONG)?;
        let directory = match &self.body {
            Body::Directory(directory) => directory,
            Body::Listing(listing) => {
                return listing
                    .find(name)
                    .ok_or(ENOENT)
                    .inspect(|inode| inode.set_place(self, name.into()));
            }
            _ => return Err(ENOTDIR),
        };
        let mut slots = directory.slots.borrow_mut();
        if let Some((name, slot)) = slots.get_key_value(name) {
            let inode = slot.inode.clone().ok_or(ENOENT)?;
            inode.set_place(self, name.clone());
            return Ok(inode);
        }
        let inode = Inode::load(directory.image.find(name).ok_or(ENOENT)?.id)?;
        let name: Rc<[u8]> = name.into();
        inode.set_place(self, name.clone());
        slots.insert(name, Slot { inode: Some(inode.clone()), origin: Origin::Image });
        Ok(inode)
    }

    /// Puts `inode` under `name` with no checks, in place of anything there.
    pub fn mount(self: &Rc<Self>, name: &[u8], inode: Rc<Inode>) {
        let _ = self.child(name);
        self.set_entry(name, Some(inode));
    }

    /// Changes an entry that has just been looked up, leaving link counts and times to the caller.
    pub(super) fn set_entry(self: &Rc<Self>, name: &[u8], inode: Option<Rc<Inode>>) {
        let (Body::Directory(directory), name) = (&self.body, Rc::<[u8]>::from(name)) else {
            return;
        };
        inode.iter().for_each(|inode| inode.set_place(self, name.clone()));
        directory.set(name, inode);
    }

    /// Shows `visit` the entries from `position` on, until it returns false.
    pub fn list(&self, position: u64, mut visit: impl FnMut(DirectoryEntry) -> bool) -> Result {
        ensure(self.is_directory(), ENOTDIR)?;
        let parent = self.ancestors().next();
        let dots = [self.entry(b".", 0), parent.as_deref().unwrap_or(self).entry(b"..", 1)];
        if !dots.into_iter().skip(position as usize).all(&mut visit) {
            return Ok(());
        }
        let from = position.saturating_sub(DOTS);
        match &self.body {
            Body::Directory(directory) => drop(directory.list(from, &mut visit)),
            Body::Listing(listing) => {
                for (position, name) in
                    listing.names().iter().filter(|&&(position, _)| position >= from)
                {
                    if listing
                        .find(name)
                        .is_some_and(|inode| !visit(inode.entry(name, position + DOTS)))
                    {
                        break;
                    }
                }
            }
            _ => {}
        }
        Ok(())
    }

    /// The names in this directory, without `.` and `..`.
    pub fn names(&self) -> Result<Vec<Vec<u8>>> {
        let mut names = Vec::new();
        self.list(DOTS, |entry| {
            names.push(entry.name.to_vec());
            true
        })?;
        Ok(names)
    }

    pub(super) fn ensure_empty(&self) -> Result {
        let mut is_empty = true;
        self.list(DOTS, |_| {
            is_empty = false;
            false
        })?;
        ensure(is_empty, ENOTEMPTY)
    }

    fn entry<'a>(&self, name: &'a [u8], position: u64) -> DirectoryEntry<'a> {
        // The `DT_` values are the `S_IFMT` ones, shifted.
        DirectoryEntry {
            name,
            number: self.number,
            kind: (self.kind() >> 12) as u8,
            next: position + 1,
        }
    }
}
