//! The policy file's syntax, from which each kind of tool reads its own keys.

mod arguments;
mod table;

use std::path::PathBuf;

pub use self::arguments::declared;
pub use self::table::{Document, Field, Table};

/// A mistake in a policy file, or a failure to read it. It never quotes a value.
#[derive(Debug, thiserror::Error)]
#[error("{}{}: {message}", path.display(), line.map_or(String::new(), |it| format!(", line {it}")))]
#[non_exhaustive]
pub struct Error {
    /// The file.
    pub path: PathBuf,
    /// The line, from 1.
    pub line: Option<usize>,
    /// The key, and what is wrong with it.
    pub message: String,
}

pub type Result<T> = std::result::Result<T, Error>;

impl From<Error> for thawbox::Error {
    fn from(error: Error) -> Self {
        Self::Other(error.into())
    }
}
