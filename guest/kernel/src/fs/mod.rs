//! The kinds of file system, and the table of what is mounted where.
//!
//! A new kind is a module here that implements [`FileSystem`](crate::vfs::FileSystem), and a line
//! in [`mount_all`]. `example.rs` is the smallest one that works.

pub mod dev;
mod erofs;
#[cfg(test)]
mod example;
#[cfg(feature = "fuzzing")]
pub mod fuzzing;
pub mod pipe;
mod proc;
mod special;
mod sys;
pub mod tmpfs;
pub mod volume;

pub use special::special;

use self::tmpfs::Tmpfs;
use crate::prelude::*;
use crate::tty::devices::DEVPTS;
use crate::vfs::{Caller, Inode, Superblock, VFS, pseudo};

/// Mounts every file system, at boot.
pub fn mount_all() -> Result {
    VFS.mount_root(&root_file_system())?;
    for (path, superblock) in [
        ("/dev", Superblock::new(Tmpfs::in_ram(dev::root))),
        ("/dev/shm", tmpfs::SHARED_MEMORY.clone()),
        ("/dev/pts", DEVPTS.clone()),
        ("/proc", Superblock::new(proc::Procfs)),
        ("/sys", Superblock::new(sys::Sysfs)),
    ] {
        VFS.mount(mount_point(path)?, &superblock)?;
    }
    // These are made on first use, which is now so that every snapshot has them.
    let _ = &*pseudo::SUPERBLOCKS;
    Ok(())
}

/// The image, with what is written kept over it.
fn root_file_system() -> Rc<Superblock> {
    Superblock::new(Tmpfs::new(|superblock| tmpfs::overlay(superblock, erofs::root()?)))
}

/// The directory at `path`. An image need not have one there.
fn mount_point(path: &str) -> Result<Rc<Inode>> {
    let caller = Caller::kernel();
    let at = caller.locate(path.as_bytes())?;
    caller.find(&at).and_then(|it| ensure(it.is_directory(), ENOTDIR).map(|()| it)).or_else(|_| {
        let directory = tmpfs::directory(&at.parent.superblock, 0o755);
        tmpfs::add(&at.parent, &at.name, &directory).map(|()| directory)
    })
}

#[cfg(test)]
mod tests;
