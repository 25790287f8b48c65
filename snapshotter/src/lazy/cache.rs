//! The pages of a snapshot that have been read and checked, held once in a memfd.
//!
//! A memfd page exists before a write into it ends, so its presence proves nothing. Only `loaded`
//! says that a page may be mapped.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::sync::atomic::{AtomicBool, Ordering};

use rustix::fs::{MemfdFlags, memfd_create};

use crate::format::Reader;
use crate::mapping::Mapping;
use crate::{Error, Result};

pub struct PageCache {
    memfd: File,
    /// By chunk. Threads that race to load one write the same bytes, so they need no lock.
    loaded: Box<[AtomicBool]>,
}

impl PageCache {
    pub fn new(reader: &Reader) -> Result<Self> {
        let memfd = memfd_create("thawbox-snapshot", MemfdFlags::CLOEXEC)
            .map(File::from)
            .map_err(Error::system("create a memfd"))?;
        memfd.set_len(reader.memory_len() as u64).map_err(Error::system("size a memfd"))?;
        let loaded = reader.manifest.chunks.iter().map(|_| AtomicBool::new(false)).collect();
        Ok(Self { memfd, loaded })
    }

    pub fn map(&self, reader: &Reader) -> Result<Mapping> {
        Mapping::private(&self.memfd, reader.manifest.pages)
    }

    pub fn has(&self, chunk: usize) -> bool {
        self.loaded[chunk].load(Ordering::Acquire)
    }

    /// Reads a chunk, unless it is here already.
    pub fn load(&self, reader: &Reader, chunk: usize) -> Result<()> {
        if self.has(chunk) {
            return Ok(());
        }
        let stored = &reader.manifest.chunks[chunk];
        let mut data = vec![0; stored.len];
        reader.read_unchecked(&mut data, stored.offset)?;
        self.admit(reader, chunk, &data)
    }

    /// Checks `data` against the chunk's hash and keeps it. This is the only way in.
    pub fn admit(&self, reader: &Reader, chunk: usize, data: &[u8]) -> Result<()> {
        let stored = &reader.manifest.chunks[chunk];
        reader.check(stored, data)?;
        for (offset, piece) in reader.scatter(stored, data) {
            (self.memfd.write_all_at(piece, offset as u64))
                .map_err(Error::system("keep a snapshot's pages in memory"))?;
        }
        self.loaded[chunk].store(true, Ordering::Release);
        Ok(())
    }
}
