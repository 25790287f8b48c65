//! The kinds of file system, and the table of what is mounted where.
//!
//! A new kind is a module here that implements [`FileSystem`](crate::vfs::FileSystem), and a line
//! in [`mount_all`] or [`MOUNTABLE`]. `example.rs` is the smallest one that works.

mod cpus;
pub mod dev;
mod erofs;
#[cfg(test)]
mod example;
#[cfg(feature = "fuzzing")]
pub mod fuzzing;
mod options;
pub mod pipe;
pub mod proc;
mod special;
mod sys;
pub mod tmpfs;
pub mod volume;

pub use special::special;

use self::tmpfs::Tmpfs;
use crate::prelude::*;
use crate::tty::devices::{DEVPTS, Devpts};
use crate::vfs::{Caller, Path, Superblock, VFS, pseudo};

/// Makes a file system, with the options of `mount`.
type Make = fn(&[u8]) -> Result<Rc<Superblock>>;

/// The kinds that programs can mount.
pub const MOUNTABLE: &[(&str, Make)] = &[
    ("devpts", devpts),
    ("proc", procfs),
    ("sysfs", |text| without_options(text).map(|()| Superblock::new(sys::Sysfs))),
    ("tmpfs", |text| Tmpfs::with_options(text).map(Superblock::new)),
];

/// `hidepid` and its like are refused, since nothing would be hidden.
fn without_options(text: &[u8]) -> Result {
    let is_idle = |it: &(&str, &str)| matches!(it, ("hidepid", "0" | "off"));
    ensure(options::split(text)?.iter().all(is_idle), EINVAL)
}

fn procfs(text: &[u8]) -> Result<Rc<Superblock>> {
    let pids = crate::process::current().ok_or(EPERM)?.process.pid_namespace.clone();
    without_options(text).map(|()| Superblock::new(proc::Procfs(pids)))
}

fn devpts(text: &[u8]) -> Result<Rc<Superblock>> {
    let mut devpts = Devpts { group: None, mode: 0o600, multiplexer_mode: 0, ..Devpts::default() };
    let credentials = crate::process::current().ok_or(EPERM)?.process.credentials();
    for (name, value) in options::split(text)? {
        match name {
            "gid" => {
                devpts.group =
                    Some(credentials.id_meant(
                        crate::process::IdKind::Group,
                        value.parse().map_err(|_| EINVAL)?,
                    )?)
            }
            "mode" => devpts.mode = options::mode(value)?,
            "ptmxmode" => devpts.multiplexer_mode = options::mode(value)?,
            _ => ensure(name == "newinstance", EINVAL)?,
        }
    }
    Ok(Superblock::new(devpts))
}

/// Mounts every file system, at boot.
pub fn mount_all() -> Result {
    VFS.mount_root(&root_file_system())?;
    for (path, superblock) in [
        ("/dev", Superblock::new(Tmpfs::in_ram(dev::root))),
        ("/dev/shm", tmpfs::SHARED_MEMORY.clone()),
        ("/dev/pts", DEVPTS.clone()),
        ("/proc", Superblock::new(proc::Procfs::default())),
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
fn mount_point(path: &str) -> Result<Path> {
    let caller = Caller::kernel();
    let at = caller.locate(path.as_bytes())?;
    if !caller.find(&at).is_ok_and(|it| it.is_directory()) {
        tmpfs::add(&at.parent, &at.name, &tmpfs::directory(&at.parent.superblock, 0o755))?;
    }
    at.parent.enter(&at.name)
}

#[cfg(test)]
mod tests;
