//! What a Thawbox host and its guest agree on.
//!
//! The host trusts nothing that it reads through these definitions: the guest, its kernel
//! included, may write anything.

#![no_std]

extern crate alloc;

pub mod archive;
pub mod control;
pub mod disk;
pub mod doorbell;
pub mod layout;
pub mod message;
pub mod packet;
pub mod ring;
pub mod volume;
pub mod watch;
pub mod window;

/// The version of everything in this crate. A snapshot records the one that its kernel speaks.
pub const VERSION: u32 = 1;
