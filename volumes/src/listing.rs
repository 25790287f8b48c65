//! Listing folders.

use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;

use abi::volume::{Answer, Entry, MAX_DATA};
use rustix::fs::{self, FileType, RawDir, SeekFrom};
use rustix::io::Errno;

use crate::{Result, Root, attributes, ensure};

/// No more entries than this fit in an answer.
const MAX_ENTRIES: usize = MAX_DATA / 64;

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
