//! A folder's entries as the host has listed them. They stay encoded, which takes a third of the room.

use abi::volume::{Action, Attributes, Entry};
use frame::clock::monotonic;
use frame::window::{self, Slot};

use super::{Charge, DATA, Node};
use crate::mm::oom;
use crate::prelude::*;

/// All of a folder's entries, or as many from one position on as there is room for.
pub struct Listing {
    pub fetched: u64,
    from: u64,
    /// The position at which the host has more.
    pub rest: Option<u64>,
    bytes: Vec<u8>,
    /// In the order of their names.
    index: Vec<Indexed>,
    /// A position at which a reader has stopped, and the offset of the entry there.
    bookmark: Cell<(u64, usize)>,
    _charge: Charge,
}

/// Where an entry and its name are among the bytes.
struct Indexed {
    entry: u32,
    name: Range<u32>,
}

impl Indexed {
    fn name<'a>(&self, bytes: &'a [u8]) -> &'a [u8] {
        &bytes[self.name.start as usize..self.name.end as usize]
    }
}

impl Listing {
    /// It fails with `E2BIG` or stops short, if there are more than `most` entries.
    pub fn fetch(folder: &Node, from: u64, most: u32) -> Result<Self> {
        let (mut bytes, mut index, mut rest) = (Vec::new(), Vec::new(), Some(from));
        while let Some(from) = rest
            && index.len() <= most as usize
            && bytes.len() < Charge::budget() / 2
        {
            let answer = folder.call(Action::List { from, most }, DATA)?;
            folder.confirm(answer.attributes, monotonic());
            let start = bytes.len();
            oom::make_room_in_heap(2 * (start + answer.len as usize))?;
            bytes.resize(start + answer.len as usize, 0);
            window::read(Slot::MESSAGE, DATA, &mut bytes[start..]);
            rest = extend_index(&mut index, &bytes, start).filter(|_| answer.has_more);
        }
        Ok(Self::new(from, rest, bytes, index))
    }

    /// Of all a folder's entries, which have just come.
    pub fn whole(bytes: Vec<u8>) -> Self {
        let mut index = Vec::new();
        extend_index(&mut index, &bytes, 0);
        Self::new(0, None, bytes, index)
    }

    fn new(from: u64, rest: Option<u64>, bytes: Vec<u8>, mut index: Vec<Indexed>) -> Self {
        index.sort_unstable_by_key(|it| it.name(&bytes));
        let charge = Charge::new(bytes.capacity() + size_of_val(&index[..]) + size_of::<Self>());
        let bookmark = Cell::new((from, 0));
        Self { fetched: monotonic(), from, rest, bytes, index, bookmark, _charge: charge }
    }

    pub fn count(&self) -> usize {
        self.index.len()
    }

    pub fn is_whole(&self) -> bool {
        self.from == 0 && self.rest.is_none()
    }

    pub fn find(&self, name: &[u8]) -> Option<Attributes> {
        self.starting_at(name).next().filter(|it| it.name == name).map(|it| it.attributes)
    }

    /// The entries in the order of their names, from `name` on.
    pub fn starting_at(&self, name: &[u8]) -> impl Iterator<Item = Entry<'_>> {
        let first = self.index.partition_point(|it| it.name(&self.bytes) < name);
        self.index[first..].iter().filter_map(|it| Some(self.entries(it.entry as usize).next()?.1))
    }

    /// The entries from an offset on, each with its own.
    pub fn entries(&self, offset: usize) -> impl Iterator<Item = (usize, Entry<'_>)> {
        Entry::read_all(&self.bytes, offset)
    }

    /// The offset of the entry at `position`, if this listing has that.
    pub fn seek(&self, position: u64) -> Option<usize> {
        match self.bookmark.get() {
            _ if position == self.from => Some(0),
            _ if Some(position) == self.rest => None,
            (marked, offset) if marked == position => Some(offset),
            _ => {
                let mut entries = self.entries(0);
                entries.find(|(_, entry)| entry.next == position)?;
                Some(entries.next().map_or(self.bytes.len(), |(offset, _)| offset))
            }
        }
    }

    pub fn mark(&self, position: u64, offset: usize) {
        self.bookmark.set((position, offset));
    }
}

/// Adds the entries from the offset `start` on, and returns the position after the last.
fn extend_index(index: &mut Vec<Indexed>, bytes: &[u8], start: usize) -> Option<u64> {
    let mut position = None;
    for (offset, Entry { name, next, .. }) in Entry::read_all(bytes, start) {
        let first = (name.as_ptr().addr() - bytes.as_ptr().addr()) as u32;
        index.push(Indexed { entry: offset as u32, name: first..first + name.len() as u32 });
        position = Some(next);
    }
    position
}
