//! Where a regular file's bytes come from. They are not read until the image is written.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::{Error, Result, Timestamp};

/// The content of a regular file. Clones are cheap.
#[derive(Clone, Debug)]
pub struct Content {
    source: Source,
    len: u64,
}

#[derive(Clone, Debug)]
enum Source {
    Bytes(Arc<[u8]>),
    Host { path: PathBuf, modified: Timestamp },
    Range { file: Arc<File>, offset: u64 },
}

impl Content {
    /// The host's file at `path`. Writing the image fails if the file has changed by then.
    pub fn host(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let status = fs::metadata(path).map_err(Error::host(path))?;
        if !status.is_file() {
            return Err(Error::host(path)(io::Error::other("it is not a regular file")));
        }
        Ok(Self::host_with_status(path, &status))
    }

    pub(crate) fn host_with_status(path: &Path, status: &fs::Metadata) -> Self {
        let source = Source::Host { path: path.to_owned(), modified: Timestamp::modified(status) };
        Self { source, len: status.len() }
    }

    /// The `len` bytes at `offset` in an open file.
    pub fn range(file: Arc<File>, offset: u64, len: u64) -> Self {
        Self { source: Source::Range { file, offset }, len }
    }

    /// An open file that holds it, and its offset there. Bytes that are in memory have none.
    pub fn open(&self) -> Result<Option<(Arc<File>, u64)>> {
        Ok(match &self.source {
            Source::Bytes(_) => None,
            Source::Host { path, .. } => {
                Some((File::open(path).map_err(Error::host(path))?.into(), 0))
            }
            Source::Range { file, offset } => Some((file.clone(), *offset)),
        })
    }

    /// The length in bytes.
    pub fn len(&self) -> u64 {
        self.len
    }

    /// Whether there are no bytes.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// Reads the content, up to `limit` bytes of it.
    pub fn read(&self, limit: usize) -> Result<Vec<u8>> {
        let mut bytes = vec![0; self.len.min(limit as u64) as usize];
        match &self.source {
            Source::Bytes(all) => bytes.copy_from_slice(&all[..all.len().min(limit)]),
            Source::Host { path, .. } => File::open(path)
                .and_then(|file| file.read_exact_at(&mut bytes, 0))
                .map_err(Error::host(path))?,
            Source::Range { file, offset } => file
                .read_exact_at(&mut bytes, *offset)
                .map_err(Error::io("read a file of the image"))?,
        }
        Ok(bytes)
    }

    /// The open file that holds it and its offset there, if it is a [range](Self::range) of bytes.
    pub(crate) fn place(&self) -> Option<(&Arc<File>, u64)> {
        match &self.source {
            Source::Range { file, offset } if self.len > 0 => Some((file, *offset)),
            _ => None,
        }
    }

    /// Writes the content into `target` at `position`.
    pub(crate) fn write_at(&self, target: &File, position: u64) -> Result<()> {
        let written = match &self.source {
            Source::Bytes(bytes) => target.write_all_at(bytes, position),
            Source::Range { file, offset } => copy(file, *offset, target, position, self.len),
            Source::Host { path, modified } => {
                let file = File::open(path).map_err(Error::host(path))?;
                let copied = copy(&file, 0, target, position, self.len);
                let status = file.metadata().map_err(Error::host(path))?;
                if status.len() != self.len || Timestamp::modified(&status) != *modified {
                    return Err(Error::Changed { path: path.clone() });
                }
                copied
            }
        };
        written.map_err(Error::io("write the image"))
    }
}

impl From<Vec<u8>> for Content {
    fn from(bytes: Vec<u8>) -> Self {
        Self { len: bytes.len() as u64, source: Source::Bytes(bytes.into()) }
    }
}

impl From<&str> for Content {
    fn from(text: &str) -> Self {
        text.as_bytes().to_vec().into()
    }
}

/// Copies inside the kernel where it can, and moves neither file's cursor.
fn copy(source: &File, mut from: u64, target: &File, mut to: u64, len: u64) -> io::Result<()> {
    let end = to + len;
    while to < end {
        let rest = (end - to) as usize;
        let copied =
            rustix::fs::copy_file_range(source, Some(&mut from), target, Some(&mut to), rest);
        // File systems refuse with many different errors. A real fault comes back below.
        if !matches!(copied, Ok(1..)) {
            break;
        }
    }
    let mut buffer = vec![0; (end - to).min(1 << 18) as usize];
    while to < end {
        buffer.truncate((end - to) as usize);
        source.read_exact_at(&mut buffer, from)?;
        target.write_all_at(&buffer, to)?;
        from += buffer.len() as u64;
        to += buffer.len() as u64;
    }
    Ok(())
}
