//! The pages of a snapshot that have been read and checked, held once in a memfd.
//!
//! A memfd page exists before a write into it ends, so its presence proves nothing. Only `loaded`
//! says that a page may be mapped.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::sync::atomic::{AtomicU64, Ordering};

use rustix::fs::{MemfdFlags, memfd_create};

use crate::format::{Buffers, Chunk, Reader};
use crate::mapping::Mapping;
use crate::{Error, Pages, Result};

pub struct PageCache {
    memfd: File,
    /// A bit for each page. Threads that race to load one write the same bytes, so they need no lock.
    loaded: Box<[AtomicU64]>,
}

impl PageCache {
    pub fn new(reader: &Reader) -> Result<Self> {
        let memfd = memfd_create("thawbox-snapshot", MemfdFlags::CLOEXEC)
            .map(File::from)
            .map_err(Error::system("create a memfd"))?;
        memfd.set_len(reader.memory_len() as u64).map_err(Error::system("size a memfd"))?;
        let loaded = (0..reader.manifest.pages.div_ceil(64)).map(|_| AtomicU64::new(0)).collect();
        Ok(Self { memfd, loaded })
    }

    pub fn map(&self, reader: &Reader) -> Result<Mapping> {
        Mapping::private(&self.memfd, reader.manifest.pages)
    }

    /// Whether `page` has been read. A zero page never is.
    pub fn has(&self, page: u32) -> bool {
        self.loaded[page as usize / 64].load(Ordering::Acquire) & 1 << (page % 64) != 0
    }

    /// Reads those of `pages` that are stored and not here already.
    pub fn load(&self, reader: &Reader, pages: Pages) -> Result<()> {
        self.load_chunks(&reader.chunks_of(pages.filter(|&page| !self.has(page)))?)
    }

    pub fn load_chunks(&self, chunks: &[Chunk]) -> Result<()> {
        let mut buffers = Buffers::default();
        chunks.iter().try_for_each(|chunk| self.keep(chunk, chunk.read(&mut buffers)?))
    }

    /// Checks the `stored` bytes of a chunk, and keeps its pages.
    pub fn admit(&self, chunk: &Chunk, stored: &[u8], buffers: &mut Buffers) -> Result<()> {
        self.keep(chunk, chunk.unpack(stored, buffers)?)
    }

    fn keep(&self, chunk: &Chunk, checked: &[u8]) -> Result<()> {
        for (offset, piece) in chunk.scatter(checked) {
            (self.memfd.write_all_at(piece, offset as u64))
                .map_err(Error::system("keep a snapshot's pages in memory"))?;
        }
        for page in chunk.pages() {
            self.loaded[page as usize / 64].fetch_or(1 << (page % 64), Ordering::Release);
        }
        Ok(())
    }
}
