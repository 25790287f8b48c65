//! Decides what becomes of each entry that a guest offers for a [`CopyOut`].

use std::io::{self, Read};
use std::path::Path;

use thawbox_image::{Attributes, is_plain_attribute};

use super::target::Target;
use super::{Copied, CopyOut, Reason, Skipped, is_repository, place_file};
use crate::error::remedy_for;
use crate::printable;
use crate::{Entry, EntryKind};

/// How many of the entries that were left out are named.
const MAX_NAMED: usize = 100;

/// The most bytes of paths that are kept for [`Receiver::orphan_links`].
const MAX_ORPHAN_TEXT: usize = 32 << 20;

pub struct Receiver<'a> {
    copy: &'a CopyOut,
    /// The folder being filled, once the root has proved to be one.
    target: Option<Target>,
    bytes: u64,
    entries: u64,
    has_root: bool,
    /// The last entry that was begun.
    latest: Vec<u8>,
    is_latest_done: bool,
    /// Hard links whose content came under a name that was left out. Each must be asked for again.
    pub orphan_links: Vec<Vec<u8>>,
    orphan_text: usize,
    pub copied: Copied,
}

impl<'a> Receiver<'a> {
    pub fn new(copy: &'a CopyOut) -> Self {
        Self {
            copy,
            target: None,
            bytes: 0,
            entries: 0,
            has_root: false,
            latest: Vec::new(),
            is_latest_done: false,
            orphan_links: Vec::new(),
            orphan_text: 0,
            copied: Copied::default(),
        }
    }

    pub fn take(
        &mut self,
        entry: &Entry,
        attributes: &Attributes,
        content: &mut dyn Read,
    ) -> io::Result<()> {
        if self.copy.exclude.covers(&entry.path) {
            return Ok(());
        }
        let mut shown = self.copy.host.join(printable(&entry.path));
        let mut names = entry.path.split(|&byte| byte == b'/');
        if names.any(is_repository) {
            if names.next().is_none() {
                self.skip(&shown, Reason::Repository);
            }
            return Ok(());
        }
        self.latest.clone_from(&entry.path);
        self.is_latest_done = false;
        let is_kept = |name: &[u8]| self.copy.keeps_attributes && is_plain_attribute(name);
        let kept = attributes
            .iter()
            .filter(|it| is_kept(it.0))
            .map(|(name, value)| (name.clone(), value.clone()));
        let attributes = &Attributes::from_iter(kept);
        let noted = attributes.iter().map(|(name, value)| (name.len() + value.len()) as u64);
        self.bytes = self.bytes.saturating_add(noted.sum());
        self.count(entry)?;

        let is_root = !std::mem::replace(&mut self.has_root, true);
        let written = match (&mut self.target, &entry.kind) {
            (Some(target), _) if !entry.path.is_empty() => {
                target.write(&entry.path, entry, (attributes, content))
            }
            (None, EntryKind::Folder) if is_root && entry.path.is_empty() => {
                let CopyOut { guest, host, overwrite, .. } = self.copy;
                let is_named = [guest, host]
                    .iter()
                    .filter_map(|path| path.file_name())
                    .any(|name| name.as_encoded_bytes().to_ascii_lowercase().ends_with(b".git"));
                self.target = Some(Target::open(host, *overwrite, is_named)?);
                Ok(None)
            }
            (None, EntryKind::File { .. }) if is_root && entry.path.is_empty() => {
                // A link that the user names is followed, not replaced.
                let host = &self.copy.host;
                let host = if host.is_file() { host.canonicalize()? } else { host.clone() };
                shown = place_file(&self.copy.guest, &host, host.is_dir());
                let name = shown.file_name().ok_or(io::ErrorKind::IsADirectory)?;
                let mut target =
                    Target::open(shown.parent().unwrap_or(&shown), self.copy.overwrite, true)?;
                target.write(name.as_encoded_bytes(), entry, (attributes, content))
            }
            _ => return Err(io::Error::other("it is not one regular file or folder")),
        };
        match written {
            Ok(Some(Reason::LeadsOutside)) if matches!(entry.kind, EntryKind::HardLink { .. }) => {
                self.orphan_text += entry.path.len();
                if self.orphan_text > MAX_ORPHAN_TEXT {
                    return Err(io::Error::other("too many hard links lead to what is left out"));
                }
                self.orphan_links.push(entry.path.clone());
            }
            Ok(Some(reason)) => self.skip(&shown, reason),
            Ok(None) => self.copied.files += u64::from(entry.kind != EntryKind::Folder),
            Err(cause) if !is_root && concerns_one_entry(&cause) => {
                self.skip(&shown, Reason::Refused);
            }
            Err(cause) => {
                let (path, remedy) = (shown.display(), remedy_for(&cause));
                return Err(io::Error::other(format!("{path}: {cause}{remedy}")));
            }
        }
        self.is_latest_done = true;
        Ok(())
    }

    /// The end of an error's message: how much of a folder is there, and what is not.
    pub fn shortfall(&self) -> String {
        if self.latest.is_empty() {
            return String::new();
        }
        let (Copied { files, skipped_count, .. }, latest) = (&self.copied, printable(&self.latest));
        let from = if self.is_latest_done { "after" } else { "from" };
        format!(" ({files} copied, {skipped_count} left out, and all is missing {from} {latest:?})")
    }

    fn count(&mut self, entry: &Entry) -> io::Result<()> {
        let CopyOut { max_bytes, max_entries, .. } = *self.copy;
        if let EntryKind::File { size } = entry.kind {
            self.bytes = self.bytes.saturating_add(size);
        }
        self.entries += 1;
        let excess = if self.bytes > max_bytes {
            format!("{max_bytes} bytes; raise the limit (--max-copy-size)")
        } else if self.entries > max_entries {
            format!("{max_entries} files; raise the limit (--max-copy-files)")
        } else {
            return Ok(());
        };
        Err(io::Error::other(format!("it has more than {excess}, or leave files out (--exclude)")))
    }

    pub fn skip(&mut self, path: &Path, reason: Reason) {
        self.copied.skipped_count += 1;
        self.copied.conflicts += u64::from(matches!(reason, Reason::Exists | Reason::InTheWay));
        self.copied.in_the_way += u64::from(reason == Reason::InTheWay);
        self.copied.refused += u64::from(reason == Reason::Refused);
        if self.copied.skipped.len() < MAX_NAMED {
            self.copied.skipped.push(Skipped { path: path.display().to_string(), reason });
        }
    }
}

/// Whether the next entry may well succeed, as it would not on a full disk.
fn concerns_one_entry(cause: &io::Error) -> bool {
    use libc::{EACCES, EFBIG, EILSEQ, EINVAL, ENAMETOOLONG, EPERM};
    matches!(cause.raw_os_error(), Some(EACCES | EFBIG | EILSEQ | EINVAL | ENAMETOOLONG | EPERM))
}
