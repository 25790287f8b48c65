//! Serves folders of the host to a guest, by the protocol of [`abi::volume`].
//!
//! The guest is hostile, and the folders may change at any moment. Whatever either does:
//!
//! - Only what is beneath a [`Root`] is reached, and no link is followed.
//! - Only regular files and folders are opened, and only those and links are made. None is made
//!   setuid or setgid, and no owner is changed.
//! - Nothing changes in a volume that is not for writing, nor in a [repository](is_repository),
//!   and no folder becomes [one](is_bare_repository).
//! - No link that the guest makes or moves [leads out](stays_inside).
//! - A volume grows by no more than its limit, nor than any [`Allowance`] that it shares.
//! - A [`Server`] holds a bounded number of descriptors.

#![forbid(unsafe_code)]

mod allowance;
mod attributes;
mod content;
mod links;
mod listing;
mod names;
mod open_files;
mod quota;
mod repository;
mod root;
mod server;
#[cfg(test)]
mod tests;

pub use self::allowance::Allowance;
pub use self::links::stays_inside;
pub use self::repository::{completes_repository, is_bare_repository, is_repository};
pub use self::root::Root;
pub use self::server::Server;

type Result<T = ()> = rustix::io::Result<T>;

fn ensure(condition: bool, errno: rustix::io::Errno) -> Result {
    if condition { Ok(()) } else { Err(errno) }
}
