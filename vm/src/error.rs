//! What can go wrong with a VM.

use std::io;

/// The result of this crate's operations.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A failure of the host, or of its guest.
#[derive(Debug, thiserror::Error)]
#[expect(missing_docs, reason = "each message describes its variant and fields")]
pub enum Error {
    #[error("{reason}; {remedy}")]
    NoKvm { reason: String, remedy: &'static str },

    #[error("a limit on tasks keeps KVM from starting its helper")]
    NoTasks,

    #[error("cannot {action}: {cause}")]
    System { action: &'static str, cause: io::Error },

    #[error(transparent)]
    Snapshot(#[from] thawbox_snapshotter::Error),

    /// The guest's kernel failed or broke the protocol. A backtrace may follow, on further lines.
    #[error("{0}")]
    Crashed(String),
}

impl Error {
    pub(crate) fn system<E: Into<io::Error>>(action: &'static str) -> impl FnOnce(E) -> Self {
        move |cause| Self::System { action, cause: cause.into() }
    }

    /// The guest did what no sound kernel does.
    pub fn protocol(what: &str) -> Self {
        Self::Crashed(format!("the guest {what}"))
    }
}

/// A stranger's text as one line, which can neither steer a terminal nor reorder what is around it.
///
/// ```
/// assert_eq!(thawbox_vm::printable("a\x1b[2J\nb\u{202e}c"), "a [2J b c");
/// ```
pub fn printable(text: impl AsRef<[u8]>) -> String {
    let is_active = |letter: char| {
        letter.is_control() || matches!(letter, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
    };
    String::from_utf8_lossy(text.as_ref()).replace(is_active, " ")
}
