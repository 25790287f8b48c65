//! The pages of a snapshot that have been read and checked, held once in a memfd.
//!
//! A memfd page exists before a write into it ends, so its presence proves nothing. Only `loaded`
//! says that a page may be mapped.

use std::fs::File;
use std::os::unix::fs::FileExt;

use rustix::fs::{MemfdFlags, memfd_create};

use crate::format::{Buffers, Chunk, Reader};
use crate::mapping::Mapping;
use crate::page_set::PageSet;
use crate::{Error, Result, bytes};

pub struct PageCache {
    memfd: File,
    /// Threads that race to load one write the same bytes, so they need no lock.
    loaded: PageSet,
}

impl PageCache {
    pub fn new(reader: &Reader) -> Result<Self> {
        let memfd = memfd_create("thawbox-snapshot", MemfdFlags::CLOEXEC)
            .map(File::from)
            .map_err(Error::system("create a memfd"))?;
        memfd.set_len(reader.memory_len() as u64).map_err(Error::system("size a memfd"))?;
        Ok(Self { memfd, loaded: PageSet::new(reader.manifest.pages) })
    }

    pub fn map(&self, reader: &Reader) -> Result<Mapping> {
        Mapping::private(&self.memfd, reader.manifest.pages)
    }

    /// Whether `page` has been read. A zero page never is.
    pub fn has(&self, page: u32) -> bool {
        self.loaded.contains(page)
    }

    /// Reads those of `pages` that are stored and not here already.
    pub fn load(&self, reader: &Reader, pages: impl Iterator<Item = u32>) -> Result<()> {
        self.load_chunks(&reader.chunks_of(pages.filter(|&page| !self.has(page)))?)
    }

    pub fn load_chunks(&self, chunks: &[Chunk]) -> Result<()> {
        let mut buffers = Buffers::default();
        chunks.iter().try_for_each(|chunk| self.keep(chunk, chunk.read(&mut buffers)?))
    }

    /// Copies out pages, from `first` on, that have all been read.
    pub fn copy_out(&self, first: u32, into: &mut [u8]) -> Result<()> {
        (self.memfd.read_exact_at(into, bytes(first) as u64))
            .map_err(Error::system("read a snapshot's pages from memory"))
    }

    pub fn keep(&self, chunk: &Chunk, checked: &[u8]) -> Result<()> {
        for (offset, piece) in chunk.scatter(checked) {
            (self.memfd.write_all_at(piece, offset as u64))
                .map_err(Error::system("keep a snapshot's pages in memory"))?;
        }
        self.loaded.insert(chunk.pages());
        Ok(())
    }
}
