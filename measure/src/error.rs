//! What ends a whole benchmark, and what only takes one subject out of it.

use std::io;
use std::path::{Path, PathBuf};

/// The result of this crate's operations.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A failure. Its message names the cause and, where there is one, the remedy.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[expect(missing_docs, reason = "each message describes its variant and fields")]
pub enum Error {
    #[error(transparent)]
    Engine(#[from] thawbox::Error),

    #[error("cannot {action} {}: {cause}", path.display())]
    File { action: &'static str, path: PathBuf, cause: io::Error },

    /// A plan, or a file of peers or of results, that cannot be used.
    #[error("{0}")]
    InvalidInput(String),

    #[error("the work cannot be measured: {0}")]
    Work(Failure),
}

impl Error {
    /// Wraps the failure of `action` on `path`.
    pub fn file(action: &'static str, path: &Path) -> impl FnOnce(io::Error) -> Self {
        move |cause| Self::File { action, path: path.into(), cause }
    }
}

/// Why one subject could not be measured.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{0}")]
pub struct Failure(pub(crate) String);

pub type Attempt<T> = Result<T, Failure>;

impl Failure {
    pub(crate) fn new(reason: impl ToString) -> Self {
        Self(reason.to_string())
    }

    /// A run that `ended` badly, with the last that it said.
    pub(crate) fn of_run(ended: &str, stderr: &[u8]) -> Self {
        match String::from_utf8_lossy(stderr).lines().rfind(|line| !line.trim().is_empty()) {
            Some(line) => Self(format!("it {ended}: {}", excerpt(line.trim()))),
            None => Self(format!("it {ended}")),
        }
    }
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        Self::new(error)
    }
}

impl From<thawbox::Error> for Failure {
    fn from(error: thawbox::Error) -> Self {
        Self::new(error)
    }
}

/// The start of a text that may be long.
pub fn excerpt(text: &str) -> String {
    match text.char_indices().nth(200) {
        Some((end, _)) => format!("{}...", &text[..end]),
        None => text.into(),
    }
}
