//! Single files in a guest, read and written as a program would: through symbolic links, and with
//! missing folders made for the writer.

use std::ffi::OsStr;
use std::io::{self, ErrorKind, Read};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use thawbox::{Entry, EntryKind, Error, Session, Transfer};

use super::Account;
use crate::failure::{Failure, Result};

/// As many as Linux follows.
const MAX_LINKS: usize = 40;

/// Where `path` leads, and what is there.
pub fn follow(view: &mut Session, path: &Path) -> Result<(PathBuf, Option<Entry>)> {
    let mut place = path.to_owned();
    for _ in 0..MAX_LINKS {
        match find(view, &place, false)? {
            Some(Entry { kind: EntryKind::Symlink { target }, .. }) => {
                place.pop();
                place.push(OsStr::from_bytes(&target));
            }
            entry => return Ok((place, entry)),
        }
    }
    Err(Failure::invalid(format!("{}: too many levels of symbolic links", path.display())))
}

pub fn find(view: &mut Session, path: &Path, follows: bool) -> Result<Option<Entry>> {
    match view.stat(path, follows) {
        Err(Error::GuestFile { cause, .. })
            if matches!(cause.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) =>
        {
            Ok(None)
        }
        entry => Ok(Some(entry?)),
    }
}

/// Where the file at `path` really is.
pub fn locate(view: &mut Session, path: &Path) -> Result<PathBuf> {
    match follow(view, path)? {
        (place, Some(Entry { kind: EntryKind::File { .. }, .. })) => Ok(place),
        (_, Some(_)) => Err(not_a_file(path)),
        (_, None) => Err(missing(path)),
    }
}

/// Up to `most` bytes of a file from `offset` on, and its size.
pub fn read(view: &mut Session, path: &Path, offset: u64, most: u64) -> Result<(Vec<u8>, u64)> {
    let (place, mut found) = (locate(view, path)?, None);
    let outcome = view.export(place, Transfer::default(), |entry, content| {
        let EntryKind::File { size } = entry.kind else {
            return Err(ErrorKind::IsADirectory.into());
        };
        let mut bytes = Vec::new();
        io::copy(&mut content.take(offset), &mut io::sink())?;
        content.take(most).read_to_end(&mut bytes)?;
        found = Some((bytes, size));
        // An error keeps the rest from being sent.
        if size.saturating_sub(offset) > most {
            Err(ErrorKind::FileTooLarge.into())
        } else {
            Ok(())
        }
    });
    found.ok_or_else(|| outcome.map_or_else(Failure::from, |()| missing(path)))
}

/// A file that is there keeps its mode.
pub fn write(
    view: &mut Session,
    path: &Path,
    owner: &Account,
    size: u64,
    content: impl Read,
) -> Result<()> {
    let (place, earlier) = follow(view, path)?;
    // The guest lists a device as a file, and a write puts a new file in the old one's place.
    if ["/dev", "/proc", "/sys"].iter().any(|it| place.starts_with(it))
        && !place.starts_with("/dev/shm")
    {
        return Err(Failure::invalid(format!(
            "{} is the kernel's; write to it with a command",
            path.display()
        )));
    }
    let mode = match earlier {
        Some(Entry { kind: EntryKind::File { .. }, mode, .. }) => mode,
        Some(_) => return Err(not_a_file(path)),
        None => {
            make_folders(view, place.parent().unwrap_or(&place), owner)?;
            0o644
        }
    };
    let entry = new_entry(EntryKind::File { size }, mode, owner);
    Ok(view.import(place, Transfer::default(), |archive| archive.append(&entry, content))?)
}

/// Returns whether any was missing.
pub fn make_folders(view: &mut Session, path: &Path, owner: &Account) -> Result<bool> {
    let mut absent = Vec::new();
    for folder in path.ancestors() {
        match find(view, folder, true)? {
            None => absent.push(folder),
            Some(Entry { kind: EntryKind::Folder, .. }) => break,
            Some(_) => {
                return Err(Failure::invalid(format!("{} is not a folder", folder.display())));
            }
        }
    }
    let entry = new_entry(EntryKind::Folder, 0o755, owner);
    for folder in absent.iter().rev() {
        view.import(folder, Transfer::default(), |archive| archive.append(&entry, io::empty()))?;
    }
    Ok(!absent.is_empty())
}

pub fn missing(path: &Path) -> Failure {
    Failure::not_found(format!("{} does not exist", path.display()))
}

fn not_a_file(path: &Path) -> Failure {
    Failure::invalid(format!("{} is a folder, or something else that is no file", path.display()))
}

fn new_entry(kind: EntryKind, mode: u16, owner: &Account) -> Entry {
    let modified = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos() as i64;
    Entry { path: Vec::new(), kind, mode, uid: owner.uid, gid: owner.gid, modified }
}
