//! Listing folders.

use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;

use abi::volume::{Answer, Entry, MAX_DATA, MAX_FOLDERS};
use rustix::fs::{self, FileType, RawDir, SeekFrom};
use rustix::io::Errno;

use crate::{Result, Root, attributes, ensure};

/// Few entries take fewer bytes than this.
const LEAST_ENTRY: usize = 56;

/// The most entries in an answer.
const MAX_ENTRIES: usize = MAX_DATA / LEAST_ENTRY;

/// A name as its folder has it.
pub struct Name {
    pub name: Vec<u8>,
    /// Not every file system tells.
    pub kind: FileType,
    next: u64,
}

/// Up to `most` of the next names of an open folder, without `.` and `..`.
pub fn read_names(folder: &OwnedFd, most: usize) -> Result<Vec<Name>> {
    let (mut buffer, mut names) = ([MaybeUninit::uninit(); 16 << 10], Vec::new());
    let mut entries = RawDir::new(folder, &mut buffer);
    while names.len() < most
        && let Some(entry) = entries.next().transpose()?
    {
        let name = entry.file_name().to_bytes();
        if !matches!(name, b"." | b"..") {
            let (kind, next) = (entry.file_type(), entry.next_entry_cookie());
            names.push(Name { name: name.into(), kind, next });
        }
    }
    Ok(names)
}

/// It stops at the first that cannot be listed whole.
pub fn list_each(
    root: &Root,
    path: &[u8],
    names: &[Vec<u8>],
    most: usize,
    into: &mut [u8],
) -> Answer {
    let (mut len, mut left) = (0, most.min(MAX_ENTRIES));
    for name in names.iter().take(MAX_FOLDERS) {
        let path = if path.is_empty() { name.clone() } else { [path, name].join(&b'/') };
        let listed = list(root, &path, 0, left, &mut into[len..]).ok().filter(|it| !it.has_more);
        let Some(Answer { attributes, len: added, .. }) = listed else { break };
        let end = len + added as usize;
        let Some(last) = (Entry { name: b"", next: 0, attributes }).write(&mut into[end..]) else {
            break;
        };
        left = left.saturating_sub(added as usize / LEAST_ENTRY);
        len = end + last;
    }
    Answer { len: len as u32, ..Answer::default() }
}

/// The names are counted before any is looked at, which is what takes time.
pub fn list(root: &Root, path: &[u8], from: u64, most: usize, into: &mut [u8]) -> Result<Answer> {
    let folder = root.open_folder(path)?;
    let mut answer = Answer { attributes: root.describe(&folder)?, ..Answer::default() };
    if from != 0 {
        fs::seek(&folder, SeekFrom::Start(from))?;
    }
    let names = read_names(&folder, most.min(MAX_ENTRIES) + 1)?;
    ensure(names.len() <= most, Errno::TOOBIG)?;
    answer.has_more = names.len() > MAX_ENTRIES;
    for Name { name, next, .. } in &names {
        let attributes = match attributes::of(&folder, name, root.device) {
            Err(Errno::NOENT) => continue,
            found => found?,
        };
        match (Entry { name, next: *next, attributes }).write(&mut into[answer.len as usize..]) {
            Some(len) => answer.len += len as u32,
            None => return Ok(Answer { has_more: true, ..answer }),
        }
    }
    Ok(answer)
}
