//! How much an image may hold.

use std::cell::Cell;
use std::path::Path;

use thawbox::image::Attributes;

use crate::{Error, Result};

/// Names, links' targets and extended attributes are kept in memory. This is their allowance, on average, for each file
/// that is allowed.
const TEXT_PER_FILE: u64 = 256;

/// Bounds on all of an image's layers together, whether or not a later one removes their files.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Limits {
    /// The size, uncompressed: 16 GiB.
    pub bytes: u64,
    /// The files, folders and links: a million.
    pub files: u64,
}

impl Default for Limits {
    fn default() -> Self {
        Self { bytes: 16 << 30, files: 1_000_000 }
    }
}

/// Counts what has been read against the limits.
pub struct Quota {
    pub limits: Limits,
    bytes: Cell<u64>,
    files: Cell<u64>,
    text: Cell<u64>,
}

impl Quota {
    pub fn new(limits: Limits) -> Self {
        Self { limits, bytes: 0.into(), files: 0.into(), text: 0.into() }
    }

    pub fn add_bytes(&self, bytes: u64) -> Result<()> {
        let fits = add(&self.bytes, bytes) <= self.limits.bytes;
        fits.then_some(()).ok_or(Error::TooLarge(self.limits.bytes))
    }

    pub fn add_file(&self) -> Result<()> {
        let fits = add(&self.files, 1) <= self.limits.files;
        fits.then_some(()).ok_or(Error::TooManyFiles(self.limits.files))
    }

    pub fn add_text(&self, text: &Path) -> Result<()> {
        self.add_to_memory(text.as_os_str().len())
    }

    pub fn add_attributes(&self, attributes: &Attributes) -> Result<()> {
        /// What the tree takes for one, beyond its bytes.
        const OVERHEAD: usize = 128;
        self.add_to_memory(
            attributes.iter().map(|(name, value)| OVERHEAD + name.len() + value.len()).sum(),
        )
    }

    fn add_to_memory(&self, bytes: usize) -> Result<()> {
        let most = self.limits.files.saturating_mul(TEXT_PER_FILE).max(1 << 20);
        (add(&self.text, bytes as u64) <= most).then_some(()).ok_or_else(|| {
            Error::Unsupported(format!(
                "the image's names take more than {most} bytes; to allow more, use --max-image-files"
            ))
        })
    }
}

fn add(sum: &Cell<u64>, amount: u64) -> u64 {
    sum.update(|sum| sum.saturating_add(amount));
    sum.get()
}
