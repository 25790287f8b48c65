//! Removing a tree that guests have made.
//!
//! It can be of any depth, and `std::fs::remove_dir_all` takes stack and a descriptor for each level.
//! So each folder is moved to the top before it is emptied. No link is followed.

use std::ffi::{CStr, CString};
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::Path;

use rustix::fs::{self, AtFlags, CWD, Dir, Mode, OFlags};
use rustix::io::Errno;

pub fn remove_tree(path: &Path) -> io::Result<()> {
    let top = open_folder(CWD, path)?;
    // Each starts with a word that no guest can have known.
    let word = crate::random::name().map_err(io::Error::other)?;
    let mut new_names = (0_u64..).map(|number| format!("{word}-{number}"));
    let mut empty = |folder: BorrowedFd, moved: &mut Vec<String>| -> io::Result<()> {
        for name in names_in(folder)? {
            match fs::unlinkat(folder, &name, AtFlags::empty()) {
                Err(Errno::ISDIR) => {
                    let new_name = new_names.next().unwrap_or_default();
                    fs::renameat(folder, &name, &top, &new_name)?;
                    moved.push(new_name);
                }
                outcome => outcome?,
            }
        }
        Ok(())
    };
    let mut moved = Vec::new();
    empty(top.as_fd(), &mut moved)?;
    while let Some(name) = moved.pop() {
        empty(open_folder(top.as_fd(), name.as_ref())?.as_fd(), &mut moved)?;
        fs::unlinkat(&top, &name, AtFlags::REMOVEDIR)?;
    }
    std::fs::remove_dir(path)
}

fn open_folder(base: BorrowedFd, path: &Path) -> io::Result<OwnedFd> {
    let flags = OFlags::RDONLY | OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    Ok(fs::openat(base, path, flags, Mode::empty())?)
}

fn names_in(folder: BorrowedFd) -> io::Result<Vec<CString>> {
    let is_dot = |name: &CStr| name == c"." || name == c"..";
    let names = Dir::read_from(folder)?.map(|entry| Ok(entry?.file_name().to_owned()));
    names.filter(|name: &io::Result<CString>| !name.as_ref().is_ok_and(|it| is_dot(it))).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_tree_too_deep_for_a_path_goes_and_what_its_links_lead_to_stays() {
        let scratch = tempfile::tempdir().unwrap();
        let (tree, outside) = (scratch.path().join("tree"), scratch.path().join("outside"));
        [&tree, &outside.join("kept")].iter().for_each(|it| std::fs::create_dir_all(it).unwrap());
        let mut folder = open_folder(CWD, &tree).unwrap();
        for _ in 0..3000 {
            fs::symlinkat(&outside, &folder, "link").unwrap();
            fs::mkdirat(&folder, "deeper", Mode::RWXU).unwrap();
            folder = open_folder(folder.as_fd(), "deeper".as_ref()).unwrap();
        }
        drop(folder);
        remove_tree(&tree).unwrap();
        assert!(!tree.exists() && outside.join("kept").exists());
    }
}
