//! Watching a folder by comparing its listings, for a sandbox that was stored with a kernel that notes
//! no changes. It misses what comes and goes between two looks, and takes a rename for a removal.

use std::collections::BTreeMap;

use thawbox::{ChangeKind, Entry, EntryKind, FileChange};

use crate::failure::{Failure, Result};

/// They are kept on the host.
const MAX_NAMES: usize = 100_000;

#[derive(Default)]
pub struct Comparison {
    seen: BTreeMap<Vec<u8>, Entry>,
}

impl Comparison {
    /// Takes a new listing, and gives what has changed since the last.
    pub fn update(&mut self, entries: Vec<Entry>) -> Result<Vec<FileChange>> {
        if entries.len() > MAX_NAMES {
            return Err(Failure::invalid(format!("a watched folder can hold {MAX_NAMES} names")));
        }
        let now = entries.into_iter().map(|mut it| (std::mem::take(&mut it.path), it)).collect();
        let (mut before, mut changes) = (std::mem::replace(&mut self.seen, now), Vec::new());
        for (path, entry) in &self.seen {
            let earlier = before.remove(path);
            let is_written = match (&earlier, &entry.kind) {
                (None, EntryKind::File { size }) => *size > 0,
                (Some(it), EntryKind::File { .. }) => {
                    (it.modified, &it.kind) != (entry.modified, &entry.kind)
                }
                _ => false,
            };
            let kinds = [
                earlier.is_none().then_some(ChangeKind::Created),
                is_written.then_some(ChangeKind::Written),
                earlier.is_some_and(|it| it.mode != entry.mode).then_some(ChangeKind::Attributes),
            ];
            let change = |kind| FileChange { kind, path: path.clone() };
            changes.extend(kinds.into_iter().flatten().map(change));
        }
        changes
            .extend(before.into_keys().map(|path| FileChange { kind: ChangeKind::Removed, path }));
        Ok(changes)
    }
}
