//! What can go wrong with a container image.

use std::io;
use std::path::{Path, PathBuf};

/// The result of this crate's operations.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A failure. Its message names the cause and, where there is one, the remedy.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[expect(missing_docs, reason = "each message describes its variant and fields")]
pub enum Error {
    #[error("there is no file or folder {0:?}; for an image in a registry, write docker://{0}")]
    NoSource(String),

    #[error("{text:?} does not name an image ({reason}); write docker://[REGISTRY/]NAME[:TAG]")]
    Reference { text: String, reason: String },

    #[error("cannot {action} {}: {cause}", path.display())]
    File { action: &'static str, path: PathBuf, cause: io::Error },

    #[error("{what} is damaged: {reason}")]
    Damaged { what: String, reason: String },

    #[error("{what} has the wrong digest: it should be {expected}, and is {actual}")]
    Digest { what: String, expected: String, actual: String },

    #[error("{0}")]
    Unsupported(String),

    #[error("the image is for {0}, and a sandbox's architecture is linux/amd64; use such a build")]
    Platform(String),

    #[error("the source has no tag {tag:?}; its tags are: {known}")]
    UnknownTag { tag: String, known: String },

    #[error("the source holds several images; choose one with PATH:TAG, from: {0}")]
    Ambiguous(String),

    #[error("the registry has no image {0}; check its name and its tag")]
    UnknownImage(String),

    #[error("{registry} refuses {how}; run `docker login {registry}`, or check the image's name")]
    Refused { registry: String, how: String },

    #[error("cannot pull from {registry}: {reason}")]
    Registry { registry: String, reason: String },

    #[error("cannot get the registry's credentials from {place}: {reason}")]
    Credentials { place: String, reason: String },

    #[error("the image holds more than {0} bytes; to allow more, use --max-image-size")]
    TooLarge(u64),

    #[error("the image holds more than {0} files; to allow more, use --max-image-files")]
    TooManyFiles(u64),

    #[error("the image's /etc/passwd or /etc/group lacks the user {0:?}")]
    UnknownUser(String),

    #[error(transparent)]
    Engine(#[from] thawbox::Error),
}

impl Error {
    pub(crate) fn file(action: &'static str, path: &Path) -> impl FnOnce(io::Error) -> Self {
        move |cause| Self::File { action, path: path.into(), cause }
    }

    pub(crate) fn damaged(what: &str, reason: impl ToString) -> Self {
        Self::Damaged { what: what.into(), reason: thawbox::printable(reason.to_string()) }
    }

    /// An error in reading `what`, unless it only carries one of these through a reader.
    pub(crate) fn reading(what: &str) -> impl Fn(io::Error) -> Self + Copy {
        move |cause| match cause.downcast::<Self>() {
            Ok(carried) => carried,
            Err(cause) if cause.kind() == io::ErrorKind::UnexpectedEof => Self::truncated(what),
            Err(cause) => Self::damaged(what, cause),
        }
    }

    pub(crate) fn truncated(what: &str) -> Self {
        Self::damaged(what, "it is truncated")
    }
}

impl From<thawbox::image::Error> for Error {
    fn from(error: thawbox::image::Error) -> Self {
        Self::Engine(error.into())
    }
}

impl From<Error> for thawbox::Error {
    fn from(error: Error) -> Self {
        match error {
            Error::Engine(error) => error,
            other => Self::Other(other.into()),
        }
    }
}
