//! Removing, moving and marking files for the host, which may have no program to ask.

use abi::archive::Attribute;
use abi::message::Reply;

use super::file_failure;
use super::import::below;
use crate::prelude::*;
use crate::vfs::{Caller, Follow};

/// Removes `root` and all below it. It stays on one mount, and follows no link.
pub fn remove(root: &[u8]) -> Reply {
    // A stack, so that a deep tree needs no deep recursion.
    let (caller, mut paths) = (Caller::kernel(), vec![root.to_vec()]);
    while let Some(path) = paths.pop() {
        let rest = remove_or_list(&caller, &path).map_err(|errno| file_failure(&path, errno))?;
        if !rest.is_empty() {
            paths.push(path.clone());
            paths.extend(rest.iter().map(|name| below(&path, name)));
        }
    }
    Ok(())
}

/// Removes `path`, or else returns the names that must go first.
fn remove_or_list(caller: &Caller, path: &[u8]) -> Result<Vec<Vec<u8>>> {
    let (at, inode) = (caller.locate(path)?, caller.reach(path, Follow::No)?);
    ensure(at.is_ordinary() && !inode.is_mount_root(), EBUSY)?;
    match caller.remove(&at, inode.is_directory()) {
        Err(ENOTEMPTY) => inode.names(),
        outcome => outcome.map(|()| Vec::new()),
    }
}

pub fn rename(from: &[u8], to: &[u8]) -> Reply {
    let caller = Caller::kernel();
    let locate = |path| caller.locate(path).map_err(|errno| file_failure(path, errno));
    caller.rename(&locate(from)?, &locate(to)?, 0).map_err(|errno| file_failure(from, errno))
}

pub fn replace_attributes(path: &[u8], prefix: &[u8], attributes: Vec<Attribute>) -> Reply {
    let replace = || {
        let (file, root) = (Caller::kernel().reach(path, Follow::Yes)?, Default::default());
        file.mount.ensure_writable()?;
        for (name, _) in file.attributes().iter().filter(|it| it.0.starts_with(prefix)) {
            file.set_attribute(&root, name, None, 0)?;
        }
        let mut new = attributes.into_iter();
        new.try_for_each(|(name, value)| file.set_attribute(&root, &name, Some(value), 0))
    };
    replace().map_err(|errno| file_failure(path, errno))
}
