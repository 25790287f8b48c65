//! Holds the content of files that have no lasting place on the host.

use std::fs::File;
use std::io::{self, Read, Seek};
use std::sync::Arc;

use crate::Content;

/// A file without a name, which is gone once it and the last [`Content`] from it are dropped.
#[derive(Debug)]
pub struct Spool(Arc<File>);

impl Spool {
    /// Spools into `file`, which is empty and open for reading and writing.
    pub fn new(file: File) -> Self {
        Self(Arc::new(file))
    }

    /// Stores all that `reader` gives.
    pub fn append(&mut self, mut reader: impl Read) -> io::Result<Content> {
        let offset = self.0.stream_position()?;
        let len = io::copy(&mut reader, &mut &*self.0)?;
        Ok(Content::range(self.0.clone(), offset, len))
    }
}
