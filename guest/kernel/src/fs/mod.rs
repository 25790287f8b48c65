//! The file system: one tree of inodes in RAM, laid over the read-only image.
//!
//! A name of the image gets an inode when it is first looked up. From then on the inode is the
//! truth, and the image only supplies what has not changed: the entries of a directory, the pages
//! of a file. So nothing is ever copied up whole, and `/dev/shm` is the same thing over nothing.

mod attributes;
mod content;
pub mod dev;
mod directory;
mod erofs;
#[cfg(feature = "fuzzing")]
pub mod fuzzing;
mod inode;
pub mod inotify;
pub mod locks;
mod names;
mod open;
mod path;
mod proc;
pub mod relied;
pub mod synthetic;
mod sys;

pub use content::{Content, stored_bytes};
pub use directory::{Directory, Listing, Origin};
pub use inode::{Body, Inode, Metadata, Volume};
pub use open::closed;
pub use path::{Caller, Follow, Location};

use crate::prelude::*;

frame::global! {
    static ROOT: Rc<Inode> = mount_root();
}

/// The root directory.
pub fn root() -> Rc<Inode> {
    ROOT.clone()
}

/// The RAM that files take, with their names. Killing a process frees none of it.
pub fn footprint() -> u64 {
    stored_bytes() + directory::name_bytes()
}

fn mount_root() -> Rc<Inode> {
    let root =
        erofs::root().and_then(Inode::from_image).expect("the image is an EROFS file system");
    root.mount(b"dev", dev::directory());
    root.mount(b"proc", proc::directory());
    root.mount(b"sys", sys::directory());
    root
}

#[cfg(test)]
mod tests;
