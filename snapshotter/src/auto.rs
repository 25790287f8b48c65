//! The choices behind [`Mode::Auto`](crate::Mode::Auto).

use std::sync::Arc;

use crate::budget::Allowance;
use crate::flat::{self, Nearest};
use crate::format::{Buffers, Layer, Reader};
use crate::hot::{Copies, Meanwhile};
use crate::mapping::Mapping;
use crate::memory::Backing;
use crate::overlay::Overlay;
use crate::{Memory, Mode, PAGE_SIZE, Result, bytes, read_ahead};

/// Up to 4 MiB, reading all of a snapshot costs less than setting up a lazy restore.
const ALWAYS_READ_PAGES: usize = 1024;
/// Asking about every page would cost more than the rest of the restore.
const SAMPLED_PAGES: usize = 8;

/// Whether reading every stored page is the cheapest way, when the flat copy is of no use.
pub fn is_small(reader: &Reader) -> bool {
    reader.manifest.stored_pages() <= ALWAYS_READ_PAGES
}

/// Leaves a sign for [`was_restored`]: one page of the snapshot's files in the page cache.
pub fn note_restored(reader: &Reader) -> Result<()> {
    sign(reader)?.inspect(|(layer, page)| read_ahead(&layer.file, vec![*page]));
    Ok(())
}

/// Whether the snapshot was restored, read or written lately.
pub fn was_restored(reader: &Reader) -> Result<bool> {
    Ok(sign(reader)?.is_none_or(|(layer, page)| {
        Mapping::private(&layer.file, page + 1).is_ok_and(|view| view.is_cached(page))
    }))
}

/// A page late in the working set's part of a file, beyond what opening the file reads.
fn sign(reader: &Reader) -> Result<Option<(Arc<Layer>, u32)>> {
    let last = reader.chunks_of(sample(reader))?.pop();
    Ok(last.map(|chunk| (chunk.layer.clone(), (chunk.offset() / PAGE_SIZE as u64) as u32)))
}

fn sample(reader: &Reader) -> impl Iterator<Item = u32> {
    let working_set = &reader.manifest.working_set;
    working_set.iter().copied().step_by(working_set.len().div_ceil(SAMPLED_PAGES).max(1))
}

/// A mapping of a flat copy, which is not yet a restore.
pub struct Mapped<'a> {
    reader: &'a Reader,
    pub flat: Nearest,
    mapping: Mapping,
}

impl<'a> Mapped<'a> {
    pub fn new(reader: &'a Reader, flat: Option<Nearest>) -> Option<Self> {
        let flat = flat?;
        let mapping = Mapping::private(&flat.file, reader.manifest.pages).ok()?;
        Some(Self { reader, flat, mapping })
    }

    /// The same, if the copy is in the page cache, or passes its check on the way there.
    pub fn trusted(reader: &'a Reader, flat: Option<Nearest>) -> Result<Option<Self>> {
        match Self::new(reader, flat) {
            Some(mapped) if mapped.is_cached()? || flat::is_sound(reader, &mapped.flat)? => {
                Ok(Some(mapped))
            }
            _ => Ok(None),
        }
    }

    /// A mapping of the snapshot's own copy, of which no page is read before it is touched.
    pub fn unchecked(reader: &'a Reader) -> Result<Mapping> {
        let flat = Nearest::of_itself(reader, flat::open(reader)?);
        let mapping = Mapping::private(&flat.file, reader.manifest.pages)?;
        let mapped = Self { reader, flat, mapping };
        if !mapped.is_cached()? {
            // Cached in small pages, the copy would slow every later restore, in any mode.
            let _ = mapped.mapping.read_in_blocks(0..reader.manifest.pages);
        }
        Ok(mapped.mapping)
    }

    /// False if some of the working set would come from the disk.
    pub fn is_cached(&self) -> Result<bool> {
        for page in sample(self.reader).filter(|&page| self.flat.base.covers(page)) {
            if self.reader.extent_of(page)?.is_some() && !self.mapping.is_cached(page) {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Copies only a few of the pages in which the snapshot differs from the copy.
    pub fn share(self, overlay: Overlay, allowance: Allowance) -> Result<Memory> {
        let Self { flat, mut mapping, .. } = self;
        lengthen(&flat, &mut mapping)?;
        mapping.allowance = Some(allowance);
        overlay.apply(&mut mapping)?;
        Ok(Memory { backing: Backing::Plain(mapping), mode: Mode::Mmap })
    }

    /// Copies the hot pages, and then the pages in which the snapshot differs from the copy.
    pub fn restore(self, meanwhile: Meanwhile) -> Result<Memory> {
        let Self { reader, flat, mut mapping } = self;
        lengthen(&flat, &mut mapping)?;
        let copies = Copies::make(reader, (&flat.file, &flat.base), &mut mapping, meanwhile)?;

        let (memory, mut buffers) = (mapping.as_mut_slice(), Buffers::default());
        for page in flat.base.changed.pages() {
            if reader.extent_of(page)?.is_none() {
                memory[bytes(page)..][..PAGE_SIZE].fill(0);
            }
        }
        for chunk in reader.chunks_of(flat.base.changed.pages())? {
            chunk.read_into(memory, &mut buffers)?;
        }
        Ok(Memory { backing: Backing::PartlyCopied(mapping, copies), mode: Mode::Mmap })
    }
}

/// A snapshot may have more memory than its base.
fn lengthen(flat: &Nearest, mapping: &mut Mapping) -> Result<()> {
    let beyond = flat.base.pages..mapping.pages();
    if beyond.is_empty() { Ok(()) } else { mapping.make_anonymous(beyond) }
}
