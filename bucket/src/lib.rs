//! Templates in object storage: S3, or a folder.
//!
//! A template's [export](thawbox::Store::export) is cut into chunks at places that its content
//! chooses, so that two templates with most files in common have most chunks in common. Chunks are
//! named by their hashes, and a small index lists them. The index is written last, so a template is
//! there in full or not at all.
//!
//! ```no_run
//! use thawbox::Store;
//! use thawbox_bucket::{Existing, Place};
//!
//! let (store, place) = (Store::from_env()?, Place::parse("s3://builds/templates/data")?);
//! place.push(&store, "data", Existing::Keep, &mut |_| {})?;
//! place.pull(&store, Some("data-again"), Existing::Keep, &mut |_| {})?;
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

#![forbid(unsafe_code)]

mod chunk;
mod error;
mod index;
mod place;
mod pull;
mod push;

pub use error::{Error, Result};
pub use place::Place;

/// How many chunks travel at once.
const AT_ONCE: usize = 8;

/// What becomes of that which is there already.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Existing {
    /// A push trusts the chunks that it finds, and a pull refuses to replace a template.
    Keep,
    /// A push sends every chunk again, and a pull replaces the template of that name.
    Replace,
}

/// How far a push or a pull has got.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Moved {
    /// The bytes of the template that have been dealt with.
    pub done: u64,
    /// About how many there are.
    pub total: u64,
    /// The bytes that have really travelled, after compression.
    pub sent: u64,
}
