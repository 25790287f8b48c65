//! The names in a folder that are the sandbox's own, and that hide the host's.
//!
//! In an overlay those are all that have changed. In other volumes they are mount points, and what
//! the host will not make: pipes, sockets, devices, and links that lead out.

use crate::prelude::*;
use crate::vfs::{Change, DirectoryEntry, Inode, Origin, usage};

/// Their positions come after the host's, some of which are hashes of 63 bits.
pub const FIRST_POSITION: u64 = (1 << 63) - (1 << 32);

#[derive(Default)]
pub struct OwnNames(RefCell<State>);

#[derive(Default)]
struct State {
    slots: BTreeMap<Rc<[u8]>, Slot>,
    by_position: BTreeMap<u64, Rc<[u8]>>,
    ever_added: u64,
}

#[derive(Clone)]
pub struct Slot {
    /// None if the name has been removed.
    pub inode: Option<Rc<Inode>>,
    /// How it relates to the host's folder.
    pub origin: Origin,
    position: u64,
    /// It is there only to be mounted on.
    is_stand_in: bool,
}

impl OwnNames {
    pub fn is_empty(&self) -> bool {
        self.0.borrow().slots.is_empty()
    }

    pub fn get(&self, name: &[u8]) -> Option<Slot> {
        self.0.borrow().slots.get(name).cloned()
    }

    /// Keeps a name of the host's as it is now.
    pub fn pin(&self, name: &[u8], inode: &Rc<Inode>) {
        if self.get(name).is_none() {
            self.insert(name, Some(inode.clone()), Origin::Image, false);
        }
    }

    /// Gives `name` to `inode`, or takes it away. `hides` says whether the host has it, if that is not
    /// known here yet.
    pub fn set(&self, name: &[u8], inode: Option<&Rc<Inode>>, hides: bool) {
        let hides = self.get(name).map_or(hides, |it| !matches!(it.origin, Origin::Added(_)));
        match inode {
            _ if hides => self.insert(name, inode.cloned(), Origin::Replaced, false),
            Some(inode) => self.insert(name, Some(inode.clone()), Origin::Added(0), false),
            None => self.remove(name),
        }
    }

    pub fn add_stand_in(&self, name: &[u8], inode: &Rc<Inode>) {
        self.insert(name, Some(inode.clone()), Origin::Added(0), true);
    }

    pub fn remove_stand_in(&self, name: &[u8]) {
        if self.get(name).is_some_and(|slot| slot.is_stand_in) {
            self.remove(name);
        }
    }

    pub fn remove(&self, name: &[u8]) {
        let mut state = self.0.borrow_mut();
        if let Some(slot) = state.slots.remove(name) {
            state.by_position.remove(&slot.position);
            usage::NAMES.update(|count| count - 1);
        }
    }

    /// Shows `visit` the entries from position `from` on that are `wanted`, until it returns false.
    pub fn list(
        &self,
        from: u64,
        wanted: impl Fn(&[u8], Origin) -> bool,
        visit: &mut dyn FnMut(&DirectoryEntry) -> bool,
    ) {
        let state = self.0.borrow();
        for (&position, name) in state.by_position.range(from..) {
            if let Some(Slot { inode: Some(inode), origin, .. }) = state.slots.get(name)
                && wanted(name, *origin)
                && !visit(&DirectoryEntry::of(inode, name, position))
            {
                break;
            }
        }
    }

    pub fn changes(&self) -> Vec<Change> {
        let change = |(name, slot): (&Rc<[u8]>, &Slot)| Change {
            name: name.clone(),
            origin: slot.origin,
            inode: slot.inode.clone(),
        };
        self.0.borrow().slots.iter().map(change).collect()
    }

    fn insert(&self, name: &[u8], inode: Option<Rc<Inode>>, origin: Origin, is_stand_in: bool) {
        let State { slots, by_position, ever_added } = &mut *self.0.borrow_mut();
        if let Some(slot) = slots.get_mut(name) {
            *slot = Slot { inode, origin, position: slot.position, is_stand_in };
            return;
        }
        let (name, position) = (Rc::<[u8]>::from(name), FIRST_POSITION + *ever_added);
        *ever_added += 1;
        by_position.insert(position, name.clone());
        slots.insert(name, Slot { inode, origin, position, is_stand_in });
        usage::NAMES.update(|count| count + 1);
    }
}

impl Drop for OwnNames {
    fn drop(&mut self) {
        usage::NAMES.update(|count| count - self.0.get_mut().slots.len() as u64);
    }
}
