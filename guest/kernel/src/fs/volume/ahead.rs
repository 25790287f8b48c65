//! Listing folders before they are asked for.
//!
//! A program that walks a tree would make a call for each folder. So every name that is used earns the
//! volume some credit, and that is spent on listing the neighbours of the next folder that is wanted.
//! What is listed in vain is then never much more than what is used.

use abi::volume::{Action, Entry, MAX_FOLDERS};
use frame::clock::monotonic;

use super::folder::Folder;
use super::listing::Listing;
use super::{DATA, Node, Volume};
use crate::prelude::*;
use crate::vfs::{Directory, Inode};

/// The most credit that is saved up, in entries.
const MAX_CREDIT: usize = 2048;

/// The entries that a folder is expected to have.
const TYPICAL: usize = 16;

/// How many of the following names are searched for folders.
const MAX_SEARCHED: usize = 256;

/// How many entries may be listed that nobody has asked for.
#[derive(Default)]
pub struct Credit(Cell<usize>);

impl Credit {
    pub fn get(&self) -> usize {
        self.0.get()
    }

    pub fn earn(&self, names_used: usize) {
        self.0.update(|credit| MAX_CREDIT.min(credit + 2 * names_used));
    }

    pub fn spend(&self, entries: usize) {
        self.0.update(|credit| credit.saturating_sub(entries));
    }
}

/// Lists `folder` and the next few beside it in one call, if there is credit and they are small.
pub fn list_with_neighbours(folder: &Node) -> Option<()> {
    let credit = &folder.volume.credit;
    let count = Some(MAX_FOLDERS.min(credit.get() / TYPICAL)).filter(|&count| count > 1)?;
    let (above, name) = folder.inode()?.place()?;
    let parent = above.downcast::<Folder>().filter(|_| folder.origin.get().is_none())?;
    let listing = parent.names.fresh_listing(&parent.node)?;
    let unlisted = |name: &[u8]| {
        let inode = parent.lookup(&above, name).ok()?;
        let Folder { node, names, is_on_host, .. } = inode.downcast()?;
        let is_wanted = *is_on_host && node.origin.get().is_none() && names.is_worth_listing(node);
        is_wanted.then(|| (name.to_vec(), inode.clone()))
    };
    let folders = listing
        .starting_at(&name)
        .take(MAX_SEARCHED)
        .filter(|entry| entry.attributes.kind() == S_IFDIR);
    let (names, inodes): (Vec<_>, Vec<Rc<Inode>>) =
        folders.filter_map(|entry| unlisted(entry.name)).take(count).unzip();
    if names.len() < 2 {
        return None;
    }

    let answer =
        parent.node.call(Action::ListEach { names, most: credit.get() as u32 }, DATA).ok()?;
    let (bytes, now, mut start) = (Volume::data(&answer), monotonic(), 0);
    for Folder { node, names, .. } in inodes.iter().filter_map(|inode| inode.downcast()) {
        let mut entries = Entry::read_all(&bytes, start);
        let Some((end, last)) = entries.find(|(_, entry)| entry.name.is_empty()) else {
            names.note_refusal(node, credit.get());
            break;
        };
        let listing = Listing::whole(bytes[start..end].to_vec());
        credit.spend(listing.count() + 1);
        node.confirm(last.attributes, now);
        names.install(node, listing);
        start = entries.next().map_or(bytes.len(), |(offset, _)| offset);
    }
    Some(())
}
