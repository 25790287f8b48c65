//! The choices behind [`Mode::Auto`](crate::Mode::Auto).

use std::fs::File;

use crate::flat::Nearest;
use crate::format::{Buffers, Reader};
use crate::hot::{self, Copies};
use crate::mapping::Mapping;
use crate::memory::Backing;
use crate::{Memory, Mode, PAGE_SIZE, Result, bytes};

/// Up to 4 MiB, reading all of a snapshot costs less than setting up a lazy restore.
const ALWAYS_READ_PAGES: usize = 1024;
/// Asking about every page would cost more than the rest of the restore.
const SAMPLED_PAGES: usize = 8;

/// Whether reading every stored page is the cheapest way, when the flat copy is of no use.
pub fn is_small(reader: &Reader) -> bool {
    reader.manifest.stored_pages() <= ALWAYS_READ_PAGES
}

/// A mapping of the nearest flat copy, which is not yet a restore.
pub struct Mapped<'a> {
    reader: &'a Reader,
    flat: Nearest,
    mapping: Mapping,
}

impl<'a> Mapped<'a> {
    pub fn new(reader: &'a Reader) -> Option<Self> {
        let flat = Nearest::to(reader)?;
        let mapping = Mapping::private(&flat.file, reader.manifest.pages).ok()?;
        Some(Self { reader, flat, mapping })
    }

    /// False if touching the working set would mostly wait for the disk.
    pub fn is_cached(&self) -> Result<bool> {
        let working_set = &self.reader.manifest.working_set;
        let (mut cached, mut cold) = (0, 0);
        for &page in working_set.iter().step_by(working_set.len().div_ceil(SAMPLED_PAGES).max(1)) {
            if self.flat.covers(page) && self.reader.extent_of(page)?.is_some() {
                *(if self.mapping.is_cached(page) { &mut cached } else { &mut cold }) += 1;
            }
        }
        Ok(cached >= cold)
    }

    /// Starts to bring what a restore needs into the page cache.
    pub fn read_ahead(&self) {
        hot::read_ahead(self.reader, &self.flat.file);
    }

    pub fn file(&self) -> Option<File> {
        self.flat.file.try_clone().ok()
    }

    /// Copies the busiest blocks, and then the pages in which the snapshot differs from the copy.
    pub fn restore(self) -> Result<Memory> {
        let Self { reader, flat, mut mapping } = self;
        if flat.base.pages < mapping.pages() {
            mapping.make_anonymous(flat.base.pages..mapping.pages())?;
        }
        let copies = Copies::make(reader, &flat, &mut mapping)?;

        let (memory, mut buffers) = (mapping.as_mut_slice(), Buffers::default());
        for &page in &flat.base.changed {
            if reader.extent_of(page)?.is_none() {
                memory[bytes(page)..][..PAGE_SIZE].fill(0);
            }
        }
        for chunk in reader.chunks_of(flat.base.changed)? {
            chunk.read_into(memory, &mut buffers)?;
        }
        Ok(Memory { backing: Backing::PartlyCopied(mapping, copies), mode: Mode::Mmap })
    }
}
