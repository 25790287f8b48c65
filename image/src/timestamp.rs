//! A file's time.

use std::fs;
use std::os::unix::fs::MetadataExt;

/// A time since 1970.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Timestamp {
    /// Whole seconds.
    pub seconds: i64,
    /// The rest, below a billion.
    pub nanoseconds: u32,
}

impl Timestamp {
    /// The time of files that have none of their own: the start of 2020. It is fixed so that images
    /// repeat, and is not zero because ZIP archives cannot hold a time before 1980.
    pub const FIXED: Self = Self { seconds: 1_577_836_800, nanoseconds: 0 };

    /// The time that is `nanoseconds` after the start of 1970.
    pub fn from_nanoseconds(nanoseconds: i64) -> Self {
        const BILLION: i64 = 1_000_000_000;
        Self {
            seconds: nanoseconds.div_euclid(BILLION),
            nanoseconds: nanoseconds.rem_euclid(BILLION) as u32,
        }
    }

    /// When a file of the host's was last modified.
    pub fn modified(status: &fs::Metadata) -> Self {
        Self { seconds: status.mtime(), nanoseconds: status.mtime_nsec() as u32 }
    }
}
