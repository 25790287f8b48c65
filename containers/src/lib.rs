//! Templates from container images, tars and folders.
//!
//! A [`Source`] is read into a tree in memory, whose files' content stays in the archives, or in a
//! nameless file if those are compressed. No name in an archive is ever used on the host.
//!
//! ```no_run
//! use thawbox::{Command, Sandbox, Store};
//! use thawbox_containers::Source;
//!
//! let source = Source::parse("docker://python:3.13-slim")?;
//! let template = source.open(&Store::from_env()?, &mut |_| {})?;
//! let report = Sandbox::start(&template)?.run(&Command::code("print(1 + 1)"))?;
//! # Ok::<(), thawbox::Error>(())
//! ```
//!
//! Reaching a registry makes `ring` the process's provider for `rustls`, unless it has one. The
//! calls block, and cannot be made on a thread of an async runtime.

#![forbid(unsafe_code)]

mod archive;
mod cache;
mod credentials;
mod digest;
mod error;
mod folder;
mod gzip;
mod layer;
mod layout;
mod limits;
mod manifest;
mod oci;
mod pax;
mod reader;
mod reference;
mod registry;
mod settings;
mod source;
mod stream;
#[cfg(test)]
mod tests;
mod unpack;

pub use cache::clear_cache;
pub use error::{Error, Result};
pub use limits::Limits;
pub use oci::Config;
pub use settings::{Account, add_runtime_files, export_path, keep_path, settings_of};
pub use source::{Contents, Source};
pub use unpack::{Unpacking, without_dots};
