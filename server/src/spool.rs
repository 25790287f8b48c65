//! Bytes that wait for a client, or for the rest of what it sends: a few in memory, more on disk.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, BufWriter, Read, Write};
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use axum::body::Body;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use serde::Serialize;
use thawbox_jobs::Callback;
use tokio::task::block_in_place;

use crate::failure::{Failure, Result};

/// What one spool can always have in memory, and what it can while all have less than `SHARED`.
const ALWAYS: usize = 16 << 10;
const AT_MOST: usize = 1 << 20;
const SHARED: u64 = 8 << 20;

/// The most in one [piece](Spool::next_piece).
const PIECE: u64 = 64 << 10;

pub const JSON: [(header::HeaderName, &str); 1] = [(header::CONTENT_TYPE, "application/json")];

/// Spools that share their limits.
pub struct Spools {
    folder: PathBuf,
    /// What they hold, for a client that is refused.
    content: &'static str,
    max_on_disk: u64,
    in_memory: AtomicU64,
    on_disk: AtomicU64,
}

/// A queue of bytes. Its file has no name, so a crash leaves nothing behind.
pub struct Spool {
    spools: Arc<Spools>,
    /// These come before the file's.
    memory: VecDeque<u8>,
    file: Option<File>,
    read: u64,
    written: u64,
    lacks_disk: bool,
}

impl Spools {
    pub fn new(folder: PathBuf, content: &'static str, max_on_disk: u64) -> Arc<Self> {
        Arc::new(Self { folder, content, max_on_disk, in_memory: 0.into(), on_disk: 0.into() })
    }

    pub fn open(self: &Arc<Self>) -> Spool {
        let (spools, memory) = (self.clone(), VecDeque::new());
        Spool { spools, memory, file: None, read: 0, written: 0, lacks_disk: false }
    }

    pub fn check_room(&self) -> Result<()> {
        (self.on_disk.load(Relaxed) < self.max_on_disk).then_some(()).ok_or_else(|| {
            let (size, content) = (self.max_on_disk >> 30, self.content);
            Failure::busy(format!("the server holds {size} GiB of {content}; try again"))
        })
    }
}

impl Spool {
    pub fn len(&self) -> u64 {
        self.memory.len() as u64 + self.written - self.read
    }

    /// The size of its file, which goes only once all of it has been read.
    pub fn on_disk(&self) -> u64 {
        self.written
    }

    /// Adds a client's bytes, unless they need a disk that has no room.
    pub fn accept(&mut self, bytes: &[u8]) -> Result<()> {
        if !self.fits_in_memory(bytes.len()) {
            self.spools.check_room()?;
        }
        self.write_all(bytes).map_err(|cause| {
            let message = format!("the server cannot keep the request on its disk: {cause}");
            Failure::new(StatusCode::INSUFFICIENT_STORAGE, message)
        })
    }

    /// Adds bytes that cannot be refused. Once the disk fails, the spool is all in memory.
    pub fn keep(&mut self, bytes: &[u8]) -> io::Result<()> {
        if self.lacks_disk && self.file.is_none() {
            self.hold(bytes);
        } else if self.write_all(bytes).is_err() {
            let mut all = Vec::new();
            self.read_to_end(&mut all)?;
            [&all, bytes].into_iter().for_each(|bytes| self.hold(bytes));
            self.lacks_disk = true;
        }
        Ok(())
    }

    /// [Keeps](Self::keep) a value as a line of JSON.
    pub fn keep_line(&mut self, value: &impl Serialize) -> io::Result<()> {
        let mut writer = BufWriter::new(Callback(|bytes| self.keep(bytes)));
        serde_json::to_writer(&mut writer, value)?;
        writer.write_all(b"\n")?;
        writer.flush()
    }

    /// An answer with the JSON that it holds.
    pub fn into_json(mut self) -> Response {
        let length = [(header::CONTENT_LENGTH, self.len())];
        let pieces = std::iter::from_fn(move || (self.len() > 0).then(|| self.next_piece()));
        (JSON, length, Body::from_stream(futures_util::stream::iter(pieces))).into_response()
    }

    /// It is empty if the spool is.
    pub fn next_piece(&mut self) -> io::Result<Vec<u8>> {
        let mut piece = vec![0; self.len().min(PIECE) as usize];
        self.read_exact(&mut piece).and(Ok(piece))
    }

    fn fits_in_memory(&self, more: usize) -> bool {
        let most = if self.spools.in_memory.load(Relaxed) < SHARED { AT_MOST } else { ALWAYS };
        self.file.is_none() && self.memory.len() + more <= most
    }

    fn hold(&mut self, bytes: &[u8]) {
        self.memory.extend(bytes);
        self.spools.in_memory.fetch_add(bytes.len() as u64, Relaxed);
    }
}

impl Write for Spool {
    /// Takes all of `bytes`, or none.
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.fits_in_memory(bytes.len()) {
            self.hold(bytes);
            return Ok(bytes.len());
        }
        block_in_place(|| match &self.file {
            Some(file) => file.write_all_at(bytes, self.written),
            None => {
                let file = tempfile::tempfile_in(&self.spools.folder)?;
                file.write_all_at(bytes, 0).map(|()| self.file = Some(file))
            }
        })?;
        self.written += bytes.len() as u64;
        self.spools.on_disk.fetch_add(bytes.len() as u64, Relaxed);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Read for Spool {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        let Some(file) = self.file.as_ref().filter(|_| self.memory.is_empty()) else {
            let len = self.memory.read(into)?;
            self.spools.in_memory.fetch_sub(len as u64, Relaxed);
            self.memory.shrink_to(4 * self.memory.len());
            return Ok(len);
        };
        let len = (self.written - self.read).min(into.len() as u64) as usize;
        block_in_place(|| file.read_exact_at(&mut into[..len], self.read))?;
        self.read += len as u64;
        if self.read == self.written {
            self.spools.on_disk.fetch_sub(self.written, Relaxed);
            (self.file, self.read, self.written) = (None, 0, 0);
        }
        Ok(len)
    }
}

impl Drop for Spool {
    fn drop(&mut self) {
        self.spools.in_memory.fetch_sub(self.memory.len() as u64, Relaxed);
        self.spools.on_disk.fetch_sub(self.written, Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bytes_come_out_as_they_went_in_with_or_without_a_disk() {
        let folder = tempfile::tempdir().unwrap();
        let source = Vec::from_iter((0..251).cycle().take(65_521)).repeat(300);
        for seed in 0..20 {
            let mut random = fastrand::Rng::with_seed(seed);
            let place = folder.path().join(if seed % 4 == 0 { "missing" } else { "" });
            let spools = Spools::new(place, "tests", u64::MAX);
            let (mut spool, mut written, mut read) = (spools.open(), 0, 0);
            for _ in 0..20 {
                let len = random.usize(..900_000);
                spool.keep(&source[written..][..len]).unwrap();
                written += len;
                for _ in 0..random.usize(..14) {
                    let piece = spool.next_piece().unwrap();
                    assert!(source[read..].starts_with(&piece));
                    read += piece.len();
                }
                assert_eq!(spool.len(), (written - read) as u64);
                assert!(seed % 4 == 0 || spool.memory.len() <= AT_MOST);
            }
            drop(spool);
            assert_eq!((spools.in_memory.load(Relaxed), spools.on_disk.load(Relaxed)), (0, 0));
        }
    }

    #[test]
    fn a_full_disk_refuses_only_what_needs_it() {
        let folder = tempfile::tempdir().unwrap();
        let spools = Spools::new(folder.path().into(), "tests", 2 << 20);
        let (mut large, mut small) = (spools.open(), spools.open());
        large.accept(&vec![0; 2 << 20]).unwrap();
        assert_eq!(large.accept(b"more").unwrap_err().status, StatusCode::TOO_MANY_REQUESTS);
        small.accept(b"little").unwrap();
        drop(large);
        small.accept(&vec![0; 2 << 20]).unwrap();
    }
}
