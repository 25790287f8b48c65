//! The Rust library: sandboxes, pools, snapshots and forks.

mod branches;
mod disk;
mod diversion;
mod embedding;
mod granted_files;
mod guest;
mod pool;
mod ports;
mod sharing;
#[path = "../support/mod.rs"]
mod support;
