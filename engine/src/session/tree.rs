//! Makes a guest's changes to files part of an image.
//!
//! What the guest reports only ever changes a tree in memory, where no path or link can reach the
//! host.

use std::ffi::OsStr;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use thawbox_image::{Attributes, Content, Kind, Metadata, Node, Spool, Timestamp, Tree};

use super::attributes::memory_of;
use crate::{Entry, EntryKind, Error, Result, Session, Transfer};

/// The disk bounds a sound guest's files, but not its sparse ones, nor a hostile guest's claims.
const MAX_BYTES: u64 = 16 << 30;
const MAX_ENTRIES: u64 = 1_000_000;
/// Names, links' targets and extended attributes are kept in the host's memory.
const MAX_TEXT: usize = 256 << 20;

impl Session {
    /// Does to `tree`, which is that of the guest's image, what has been done to its files. New
    /// content is kept in a nameless file in `scratch`.
    pub(crate) fn apply_changes(&mut self, tree: Tree, scratch: &Path) -> Result<Tree> {
        self.apply_changes_within(tree, scratch, MAX_BYTES)
    }

    /// The same, with a lower limit on that content.
    pub(crate) fn apply_changes_within(
        &mut self,
        mut tree: Tree,
        scratch: &Path,
        max_bytes: u64,
    ) -> Result<Tree> {
        let failed = || Error::file::<io::Error>("write in", scratch);
        let mut spool = Spool::new(tempfile::tempfile_in(scratch).map_err(failed())?);
        let mut tally = Tally::default();
        let options = Transfer::default().changes_only();
        self.export_with_attributes(Path::new("/"), options, &mut |entry, attributes, content| {
            tally.text += memory_of(attributes);
            tally.count(&tree, entry)?;
            if tally.bytes > max_bytes {
                let what = format!("the command left more than {}M of files", max_bytes >> 20);
                return Err(io::Error::other(what));
            }
            let store = || spool.append(content).map_err(failed());
            apply_entry(&mut tree, Path::new("/"), entry, attributes.clone(), store)
                .map_err(io::Error::other)
        })?;
        Ok(tree)
    }
}

/// What a guest has added to a tree so far.
#[derive(Default)]
struct Tally {
    bytes: u64,
    entries: u64,
    text: usize,
}

impl Tally {
    fn count(&mut self, tree: &Tree, entry: &Entry) -> io::Result<()> {
        let path = Path::new(OsStr::from_bytes(&entry.path));
        self.entries += 1;
        self.text += path.file_name().map_or(0, OsStr::len);
        match &entry.kind {
            EntryKind::File { size } => self.bytes = self.bytes.saturating_add(*size),
            EntryKind::Symlink { target } => self.text += target.len(),
            _ => {}
        }
        if self.bytes > MAX_BYTES || self.entries > MAX_ENTRIES || self.text > MAX_TEXT {
            return Err(io::Error::other(format!(
                "the commands left more than {}G, {MAX_ENTRIES} files or {}M of names; \
                 have them remove some",
                MAX_BYTES >> 30,
                MAX_TEXT >> 20
            )));
        }
        // The tree would make the folders on the way, and a path can name two thousand.
        match path.parent().is_none_or(|folder| tree.follow(folder).is_some()) {
            true => Ok(()),
            false => Err(io::Error::other(Error::protocol("sent a file before its folder"))),
        }
    }
}

/// Does to `tree` what one entry of an archive rooted at `root` says.
pub fn apply_entry(
    tree: &mut Tree,
    root: &Path,
    entry: &Entry,
    attributes: Attributes,
    content: impl FnOnce() -> Result<Content>,
) -> Result<()> {
    let path = root.join(OsStr::from_bytes(&entry.path));
    let kind = match &entry.kind {
        EntryKind::Folder => Kind::Folder,
        EntryKind::File { .. } => Kind::File(content()?),
        EntryKind::Symlink { target } => Kind::Symlink(OsStr::from_bytes(target).into()),
        EntryKind::Fifo => Kind::Fifo,
        EntryKind::HardLink { target } => {
            return Ok(tree.hard_link(root.join(OsStr::from_bytes(target)), path)?);
        }
        EntryKind::Removed => {
            tree.remove(path);
            return Ok(());
        }
    };
    let modified = Timestamp::from_nanoseconds(entry.modified);
    let metadata = Metadata { mode: entry.mode & 0o7777, uid: entry.uid, gid: entry.gid, modified };
    Ok(tree.insert(path, Node { kind, metadata, attributes })?)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn entry(path: &str, kind: EntryKind) -> Entry {
        Entry { path: path.into(), kind, mode: 0o755, uid: 0, gid: 0, modified: 0 }
    }

    #[test]
    fn a_guest_cannot_grow_a_tree_without_bound() {
        let link = entry("a", EntryKind::Symlink { target: vec![b'x'; 4000] });
        for (entry, accepted) in [
            (entry("a", EntryKind::File { size: 1 << 30 }), 16),
            (entry("a", EntryKind::Folder), MAX_ENTRIES as usize),
            (link, MAX_TEXT / 4001),
            (entry("a/b/c", EntryKind::Folder), 0),
        ] {
            let (tree, mut tally) = (Tree::new(), Tally::default());
            assert_eq!((0..).take_while(|_| tally.count(&tree, &entry).is_ok()).count(), accepted);
        }
    }
}
