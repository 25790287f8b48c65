//! One module for each fuzzer.

pub mod archive;
pub mod dockerfile;
pub mod guest_elf;
pub mod guest_erofs;
pub mod handshake;
pub mod host_files;
pub mod messages;
pub mod snapshot;
pub mod tree;
pub mod volume;
pub mod worker;
