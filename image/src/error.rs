//! What can go wrong while an image is put together.

use std::io;
use std::path::{Path, PathBuf};

/// The result of working on an image.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why an image could not be made or read. Each message is one line.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[expect(missing_docs, reason = "each message describes its variant and fields")]
pub enum Error {
    #[error("cannot read {}: {cause}", path.display())]
    Host { path: PathBuf, cause: io::Error },

    #[error("{} changed while the image was being made; build it again", path.display())]
    Changed { path: PathBuf },

    #[error("cannot put {path:?} in the image: {reason}")]
    Path { path: PathBuf, reason: &'static str },

    #[error("cannot {action}: {cause}")]
    Io { action: &'static str, cause: io::Error },

    #[error("the image would be larger than the format allows; leave some files out")]
    TooLarge,

    #[error("the image is damaged ({0}); build it again")]
    Damaged(&'static str),

    #[error("the program {0:?} is not installed on this host; install it, or give its path")]
    NoProgram(PathBuf),

    #[error("{} is a version manager's shim; give the real program's path", .0.display())]
    Shim(PathBuf),

    #[error("{} needs {needs}, which this host lacks; install it", program.display())]
    Dependency { program: PathBuf, needs: String },

    #[error("{} is not a program for 64-bit x86 Linux; use a build for x86-64", .0.display())]
    ForeignProgram(PathBuf),

    #[error("cannot add the package {name:?}: {reason}")]
    Package { name: String, reason: &'static str },

    #[error("cannot use {} as Python: {reason}", path.display())]
    Python { path: PathBuf, reason: String },

    #[error("cannot install the wheels: {0}")]
    Pip(String),

    #[error("cannot install the wheels: {0}")]
    NoWheel(String),
}

impl Error {
    /// Names the host file that an I/O error is about.
    pub(crate) fn host(path: &Path) -> impl FnOnce(io::Error) -> Self {
        move |cause| Self::Host { path: path.to_owned(), cause }
    }

    /// Names what was being done when an I/O error came.
    pub(crate) fn io(action: &'static str) -> impl Fn(io::Error) -> Self + Copy {
        move |cause| Self::Io { action, cause }
    }
}
