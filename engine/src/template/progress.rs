//! What a build reports as it goes.

/// What a slow operation on the store is doing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Progress<'a> {
    /// Another process is building the same template.
    Waiting,
    /// Finding the host's programs for the default template.
    Collecting,
    /// What was found, in a few words.
    Collected(&'a str),
    /// Downloading a container image.
    Fetching {
        /// The bytes received.
        done: u64,
        /// The size of the layers that are not cached.
        total: u64,
    },
    /// Reading a container image's layers, or an archive.
    Unpacking {
        /// The bytes read.
        done: u64,
        /// Their size as stored.
        total: u64,
    },
    /// Something that the user should know of, though the work goes on.
    Note(&'a str),
    /// Adding something from the host, for a [`Recipe`](crate::Recipe).
    Adding(&'a str),
    /// Running one of a recipe's commands.
    Running(&'a str),
    /// Writing the image.
    Image {
        /// The bytes written.
        done: u64,
        /// The image's size.
        total: u64,
    },
    /// Booting the kernel and starting the runtime, for the snapshots.
    Snapshot,
}
