//! What can go wrong while storing or restoring a snapshot.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::probe::Unavailable;

/// The result of this crate's operations.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A failure, displayed as one line that includes its cause.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The file does not begin as a snapshot does.
    #[error("{path} is not a snapshot; check the path, or make the snapshot again")]
    NotASnapshot {
        /// The file.
        path: PathBuf,
    },
    /// The file uses a format version or a feature that this release does not know.
    #[error("snapshot {path} comes from a newer release ({what}); upgrade, or make it again")]
    Newer {
        /// The file.
        path: PathBuf,
        /// The version or feature.
        what: String,
    },
    /// The file ends early.
    #[error("snapshot {path} is truncated (it ends before byte {needed}); make it again")]
    Truncated {
        /// The file.
        path: PathBuf,
        /// A length that the file should have reached.
        needed: u64,
    },
    /// A checksum does not match, or the manifest contradicts itself.
    #[error("snapshot {path} is damaged ({what}); make it again")]
    Damaged {
        /// The file.
        path: PathBuf,
        /// The part that is wrong.
        what: String,
    },
    /// A file that holds some of the snapshot's pages is not beside it.
    #[error(
        "snapshot {path} needs the layer {layer}, which is missing; put it back, or make the snapshot again"
    )]
    MissingLayer {
        /// The snapshot.
        path: PathBuf,
        /// Where the layer should be.
        layer: PathBuf,
    },
    /// The caller's arguments cannot be honoured.
    #[error("{0}")]
    InvalidInput(String),
    /// The mode needs something that this host denies.
    #[error(transparent)]
    Unavailable(#[from] Unavailable),
    /// A file could not be read or written.
    #[error("cannot {action} {path}: {cause}")]
    File {
        /// What was being done.
        action: &'static str,
        /// The file.
        path: PathBuf,
        /// The system's answer.
        cause: Arc<io::Error>,
    },
    /// The system refused memory, a descriptor or a thread.
    #[error("cannot {action}: {cause}")]
    System {
        /// What was being done.
        action: &'static str,
        /// The system's answer.
        cause: Arc<io::Error>,
    },
}

impl Error {
    pub(crate) fn file<E: Into<io::Error>>(
        action: &'static str,
        path: &Path,
    ) -> impl FnOnce(E) -> Self {
        move |cause| Self::File { action, path: path.into(), cause: Arc::new(cause.into()) }
    }

    pub(crate) fn system<E: Into<io::Error>>(action: &'static str) -> impl FnOnce(E) -> Self {
        move |cause| Self::System { action, cause: Arc::new(cause.into()) }
    }

    pub(crate) fn damaged(path: &Path, what: impl Into<String>) -> Self {
        Self::Damaged { path: path.into(), what: what.into() }
    }
}
