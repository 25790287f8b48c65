//! Describes a guest's files as E2B's `EntryInfo`.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use serde_json::{Value, json};
use thawbox::image::Attributes;
use thawbox::{Entry, EntryKind, Session};

use super::connect::timestamp;
use super::metadata;
use crate::failure::{Failure, Result};
use crate::guest::Accounts;

/// As many as Linux follows.
const MAX_LINKS: u32 = 40;

/// The most names that are looked up on the way from one link, and that are remembered.
const MAX_STEPS: u32 = 1000;
const MAX_REMEMBERED: usize = 4096;

/// What `stat` says of a folder in the guest.
const FOLDER_SIZE: u64 = 4096;

/// For the entries of one answer.
pub struct Describer<'a> {
    view: &'a mut Session,
    accounts: &'a Accounts,
    /// What is at the paths that links have led through. Those in one folder share most.
    known: HashMap<PathBuf, Option<EntryKind>>,
}

impl<'a> Describer<'a> {
    pub fn new(view: &'a mut Session, accounts: &'a Accounts) -> Self {
        Self { view, accounts, known: HashMap::new() }
    }

    pub fn at(&mut self, path: &Path) -> Result<Value> {
        let found = self.view.try_stat_with_attributes(path, false)?;
        let (entry, attributes) = found.ok_or_else(|| Failure::missing(path))?;
        Ok(self.describe(path, &entry, &attributes))
    }

    /// A link has the type and the whole path of what it leads to. If that is nothing, it has its text.
    pub fn describe(&mut self, path: &Path, entry: &Entry, attributes: &Attributes) -> Value {
        let (letter, size, target, is_folder) = match &entry.kind {
            EntryKind::Folder => ('d', FOLDER_SIZE, None, true),
            EntryKind::File { size } => ('-', *size, None, false),
            EntryKind::Symlink { target } => {
                let as_written = || (OsStr::from_bytes(target).into(), false);
                let (real, is_folder) = self.resolve(path).unwrap_or_else(as_written);
                ('L', target.len() as u64, Some(real), is_folder)
            }
            _ => ('p', 0, None, false),
        };
        let bit = |(index, letter): (usize, char)| {
            if entry.mode & (0o400 >> index) != 0 { letter } else { '-' }
        };
        let permissions =
            String::from_iter([letter].into_iter().chain("rwxrwxrwx".char_indices().map(bit)));
        let modified = SystemTime::UNIX_EPOCH + Duration::from_nanos(entry.modified.max(0) as u64);
        json!({
            "name": path.file_name().unwrap_or(path.as_os_str()).to_string_lossy(),
            "path": path.to_string_lossy(),
            "type": if is_folder { "FILE_TYPE_DIRECTORY" } else { "FILE_TYPE_FILE" },
            "size": size.to_string(),
            "mode": entry.mode & 0o777,
            "permissions": permissions,
            "owner": self.accounts.user_name(entry.uid),
            "group": self.accounts.group_name(entry.gid),
            "modifiedTime": timestamp(modified),
            "symlinkTarget": target.as_deref().map(Path::to_string_lossy),
            "metadata": metadata::from_attributes(attributes),
        })
    }

    /// The same place with no link in its path, and whether it is a folder.
    fn resolve(&mut self, path: &Path) -> Option<(PathBuf, bool)> {
        let backwards = |path: &Path| Vec::from_iter(path.iter().rev().map(OsStr::to_owned));
        let (mut found, mut rest, mut is_folder) = (PathBuf::new(), backwards(path), true);
        let (mut links, mut steps) = (0..MAX_LINKS, 0..MAX_STEPS);
        while let Some(name) = rest.pop() {
            steps.next().filter(|_| is_folder)?;
            if name == ".." {
                found.pop();
            } else if name != "." {
                found.push(name);
                match self.kind_at(&found)? {
                    EntryKind::Symlink { target } => {
                        links.next()?;
                        rest.extend(backwards(OsStr::from_bytes(&target).as_ref()));
                        found.pop();
                    }
                    kind => is_folder = kind == EntryKind::Folder,
                }
            }
        }
        Some((found, is_folder))
    }

    fn kind_at(&mut self, path: &Path) -> Option<EntryKind> {
        if self.known.len() >= MAX_REMEMBERED {
            self.known.clear();
        }
        let look = || self.view.stat(path, false).ok().map(|entry| entry.kind);
        self.known.entry(path.into()).or_insert_with(look).clone()
    }
}
