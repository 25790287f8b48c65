//! Git's repositories, whose hooks and settings git would run on the host.
//!
//! Git knows one in two ways: by the name `.git`, and by the names in a folder of any name.

use std::os::fd::AsFd;

use rustix::fs::{self, AtFlags};

/// A folder that has all the names of one row is a bare repository, or a worktree's part of one.
const SHAPES: [&[&str]; 2] = [&["HEAD", "objects", "refs"], &["HEAD", "commondir"]];

/// Whether some file system takes `name` for `.git`. FAT and NTFS also know it by a short name.
pub fn is_repository(name: &[u8]) -> bool {
    is_taken_for(name, ".git") || is_taken_for(name, "git~1")
}

/// Whether git would take `folder` for a repository, whatever it is called.
pub fn is_bare_repository(folder: impl AsFd) -> bool {
    SHAPES.iter().any(|shape| shape.iter().all(|mark| has(&folder, mark)))
}

/// Whether adding `name` would make `folder` [such a one](is_bare_repository).
pub fn completes_repository(folder: impl AsFd, name: &[u8]) -> bool {
    let mut shapes = SHAPES.iter().filter(|shape| shape.iter().any(|it| is_taken_for(name, it)));
    shapes.any(|shape| shape.iter().all(|mark| is_taken_for(name, mark) || has(&folder, mark)))
}

/// Whether `name` is one of those by which git knows a bare repository.
pub(crate) fn is_mark(name: &[u8]) -> bool {
    SHAPES.iter().copied().flatten().any(|mark| is_taken_for(name, mark))
}

fn has(folder: impl AsFd, name: &str) -> bool {
    fs::statat(folder, name, AtFlags::SYMLINK_NOFOLLOW).is_ok()
}

/// Many file systems ignore case, and with it the invisible characters. FAT and NTFS also drop final
/// dots and spaces.
fn is_taken_for(name: &[u8], other: &str) -> bool {
    let is_invisible = |letter| matches!(letter, '\u{ad}' | '\u{200b}'..='\u{200f}' | '\u{202a}'..='\u{202e}' | '\u{2060}'..='\u{206f}' | '\u{feff}');
    let name = String::from_utf8_lossy(name);
    // On NTFS, what follows a colon names a part of the same file.
    let name = name.split(':').next().unwrap_or_default();
    let name = name.trim_end_matches(|letter| matches!(letter, '.' | ' ') || is_invisible(letter));
    let letters = name.chars().filter(|&letter| !is_invisible(letter));
    // Upper case, since that is how the long s becomes an `S`.
    letters.flat_map(char::to_uppercase).eq(other.chars().map(|it| it.to_ascii_uppercase()))
}
