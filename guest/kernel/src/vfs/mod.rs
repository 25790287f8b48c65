//! The virtual file system: what all file systems have in common.
//!
//! This layer walks paths, checks permissions, counts links, keeps times, and does locks and
//! inotify. A kind of file system, in [`fs`](crate::fs), only stores and finds things:
//!
//! ```text
//! Tree ─ Mount ── Inode ─┬─ Superblock ── dyn FileSystem
//!                   │    └─ dyn InodeOps ─┬─ dyn Directory    names
//! Descriptors ──── File                   └─ dyn Content      bytes and pages
//!                   └────── dyn FileOps
//! ```
//!
//! There is no cache of names. An inode remembers the directory in which it was last found, and
//! that gives `..` within its file system. A [`Path`] is an inode with the mount that led to it.

mod acl;
pub mod aio;
mod attributes;
pub mod cache;
mod content;
pub mod dependencies;
mod descriptors;
pub mod device;
mod directory;
pub mod disk;
pub mod dnotify;
pub mod fanotify;
mod file;
mod inode;
pub mod inotify;
pub mod leases;
mod link;
pub mod locks;
mod metadata;
pub mod mount;
mod names;
mod open;
mod pages;
mod path;
mod place;
pub mod promises;
pub mod pseudo;
mod sigio;
mod superblock;
pub mod synthetic;
pub mod tree_watch;
pub mod usage;
mod walk;
mod xattr;

pub use content::Content;
pub use descriptors::Descriptors;
pub use directory::{Change, Directory, DirectoryEntry, NewInode, Origin};
pub use file::{Direction, File, FileOps, ReadTiming};
pub use inode::{FileKey, Inode, InodeId, InodeOps};
pub use link::{Link, MagicLink, Symlink};
pub use metadata::{Metadata, Ownership};
pub use mount::{Mount, VFS};
pub use open::OPEN_FLAGS;
pub use pages::{PAGE, Pages, Quota, span};
pub use path::Path;
pub use superblock::{Capacity, FileSystem, Superblock};
pub use walk::{Caller, Follow, Location};
