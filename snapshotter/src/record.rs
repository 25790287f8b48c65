//! Records a working set without userfaultfd, by asking the kernel which pages it has mapped.
//!
//! On a fault the kernel also maps the neighbouring pages of a file, but never past the end of
//! the kernel mapping. So the memory is cut into stripes, each a kernel mapping of its own.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::Path;

use zerocopy::IntoBytes;

use crate::format::Reader;
use crate::lazy::PageCache;
use crate::mapping::Mapping;
use crate::{Error, PAGE_SIZE, Result};

/// A quarter of the default `vm.max_map_count`. Stripes are single pages up to 64 MiB.
const MAX_STRIPES: u32 = 16384;
const PAGEMAP: &str = "/proc/self/pagemap";
const PRESENT_OR_SWAPPED: u64 = 0b11 << 62;

pub struct Recording {
    pub mapping: Mapping,
    pagemap: File,
}

impl Recording {
    pub fn start(reader: &Reader) -> Result<Self> {
        let pagemap = crate::pagemap::open().map_err(Error::file("open", Path::new(PAGEMAP)))?;
        // A cache of its own, since a touch through this mapping fills holes behind its back.
        let cache = PageCache::new(reader)?;
        cache.load_chunks(&reader.chunks()?)?;

        let pages = reader.manifest.pages;
        let mapping = cache.map(reader)?;
        let stripe = pages.div_ceil(MAX_STRIPES);
        for start in (0..pages).step_by(2 * stripe as usize) {
            (mapping.set_apart(start..pages.min(start + stripe)))
                .map_err(Error::system("split a mapping to record its use"))?;
        }
        Ok(Self { mapping, pagemap })
    }

    /// The pages touched so far, in address order.
    pub fn touched(&self) -> Result<Vec<u32>> {
        let mut entries = vec![0_u64; self.mapping.pages() as usize];
        let offset = self.mapping.as_ptr().addr() / PAGE_SIZE * size_of::<u64>();
        (self.pagemap.read_exact_at(entries.as_mut_bytes(), offset as u64))
            .map_err(Error::file("read", Path::new(PAGEMAP)))?;
        let touched = (0..).zip(entries).filter(|(_, entry)| entry & PRESENT_OR_SWAPPED != 0);
        Ok(touched.map(|(page, _)| page).collect())
    }
}
