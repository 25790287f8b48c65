//! Fills a tree with this machine's programs.
//!
//! A host file keeps its path in the image, along with every symbolic link on the way to it, so
//! programs find their libraries and data where they were built to look. It becomes root's, and
//! keeps a setuid or setgid bit only if that user or group was root already.

mod accounts;
mod alternatives;
mod apt;
mod collector;
mod companions;
mod default_set;
mod dpkg;
mod elf;
mod etc;
#[cfg(feature = "fuzzing")]
pub mod fuzzing;
mod libraries;
mod loader_cache;
mod needs;
mod package;
mod program;
mod python;
mod rustup;
mod search;

pub use collector::Collector;
pub use default_set::{Summary, default_tree};
pub use etc::{NSSWITCH_PATH, updated_nsswitch};
pub use program::Program;
pub use python::{Python, SandboxedPip, Wheels};

/// The `PATH` under which an image's programs are found.
pub const SEARCH_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";
