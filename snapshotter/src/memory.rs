//! A restored snapshot, as its user sees it.

use std::fmt;
use std::sync::OnceLock;

use crate::hot::Copies;
use crate::lazy::Registration;
use crate::mapping::Mapping;
use crate::record::Recording;
use crate::{Error, Mode, PAGE_SIZE, Result, TracedFault, bytes, pagemap};

/// A private, writable mapping of a snapshot's memory, aligned to 2 MiB and unmapped on drop.
///
/// Writes reach neither the snapshot nor any other restore. A forked child does not inherit it.
///
/// # When a lazy read fails
///
/// In [`Mode::Uffd`] and [`Mode::Prefetch`], a page that cannot be read or fails its check is never
/// filled with anything. [`failure`](Self::failure) is set and the page is made inaccessible:
/// `KVM_RUN` or any other system call that touches it fails with `EFAULT`, and a direct access
/// raises `SIGSEGV`. So call [`ensure`](Self::ensure) before each direct access, and ask `failure`
/// whenever a guest stops.
pub struct Memory {
    pub(crate) backing: Backing,
    pub(crate) mode: Mode,
}

pub(crate) enum Backing {
    Plain(Mapping),
    PartlyCopied(Mapping, Copies),
    Lazy(Registration),
    Recording(Recording, OnceLock<Error>),
}

/// What a restore has done so far.
#[derive(Clone, Copy, Debug, Default, Eq, PartialEq)]
#[non_exhaustive]
pub struct Stats {
    /// Faults served through userfaultfd.
    pub faults: u64,
    /// Pages of the working set that have been readied ahead: so far by [`Mode::Prefetch`], or by
    /// [`Mode::Auto`] when it copies those that runs write.
    pub pages_prefetched: u64,
}

impl Memory {
    /// The first byte. It is valid for [`len`](Self::len) bytes until `self` is dropped.
    #[inline]
    pub fn as_ptr(&self) -> *mut u8 {
        self.mapping().as_ptr()
    }

    /// The size in bytes.
    #[expect(clippy::len_without_is_empty, reason = "it holds at least one page")]
    #[inline]
    pub fn len(&self) -> usize {
        bytes(self.mapping().pages())
    }

    /// The mode that really ran, never [`Mode::Auto`].
    pub fn mode(&self) -> Mode {
        self.mode
    }

    /// The counts so far.
    pub fn stats(&self) -> Stats {
        match &self.backing {
            Backing::Lazy(region) => region.stats(),
            Backing::PartlyCopied(_, copies) => {
                Stats { faults: 0, pages_prefetched: copies.hot_pages }
            }
            Backing::Plain(_) | Backing::Recording(..) => Stats::default(),
        }
    }

    /// Waits until the pages that are loaded in the background have come, or have failed to.
    pub fn wait_for_prefetch(&self) {
        if let Backing::Lazy(region) = &self.backing {
            region.flight.wait_for_end();
        }
    }

    /// The first thing that went wrong after the restore returned. Discard the memory if any did.
    #[inline]
    pub fn failure(&self) -> Option<&Error> {
        match &self.backing {
            Backing::Plain(_) | Backing::PartlyCopied(..) => None,
            Backing::Lazy(region) => region.failure.get(),
            Backing::Recording(_, failure) => failure.get(),
        }
    }

    /// Makes sure that `len` bytes at `offset` have been read and checked, so that a direct access
    /// cannot meet a damaged page. It makes no system call once they have.
    #[inline]
    pub fn ensure(&self, offset: usize, len: usize) -> Result<()> {
        let Some(end) = offset.checked_add(len).filter(|&end| end <= self.len()) else {
            return Err(self.out_of_bounds(offset, len));
        };
        match &self.backing {
            Backing::Lazy(region) => {
                region.load((offset / PAGE_SIZE) as u32..end.div_ceil(PAGE_SIZE) as u32)
            }
            _ => Ok(()),
        }
    }

    #[cold]
    fn out_of_bounds(&self, offset: usize, len: usize) -> Error {
        let size = self.len();
        Error::InvalidInput(format!("{len} bytes at {offset} are outside a memory of {size} bytes"))
    }

    /// The pages read or written since [`Snapshot::record`](crate::Snapshot::record), each once.
    /// It is empty for an ordinary restore.
    ///
    /// With userfaultfd the list is exact and in first-touch order. Without, it is in address
    /// order, and in a memory over 64 MiB it may include neighbours of the touched pages.
    pub fn touched(&self) -> Vec<u32> {
        match &self.backing {
            Backing::Plain(_) | Backing::PartlyCopied(..) => Vec::new(),
            Backing::Lazy(region) => region.touched(),
            Backing::Recording(recording, failure) => recording.touched().unwrap_or_else(|error| {
                failure.get_or_init(|| error);
                Vec::new()
            }),
        }
    }

    /// The faults so far of a lazy restore that was given a [trace](crate::Lazy::trace).
    pub fn faults(&self) -> Vec<TracedFault> {
        match &self.backing {
            Backing::Lazy(region) => region.faults(),
            _ => Vec::new(),
        }
    }

    /// The pages that may differ from the snapshot, in ascending order, for a
    /// [`Draft`](crate::Draft) of a layer. It asks the kernel, and touches no page.
    ///
    /// They are the pages that were written, by anyone, and those that the restore copied: all that
    /// are stored in [`Mode::Eager`], and those that runs usually write in [`Mode::Auto`]. A draft drops the
    /// ones that have not changed. Without `/proc` they are every page. A page that was discarded
    /// with `madvise` is not seen.
    pub fn maybe_changed(&self) -> Vec<u32> {
        let all = 0..self.mapping().pages();
        let private = pagemap::private_pages(self.mapping().addresses(all.clone()));
        private.unwrap_or_else(|_| all.collect())
    }

    /// Drops it, but keeps up to 16 MiB of huge pages in this process for later restores to overwrite.
    /// That spares [`Mode::Auto`] the slowest part of its work.
    ///
    /// Do not call it after `madvise`, `mprotect` or the like on the memory, or while anything can
    /// still reach its pages, such as a pending read.
    pub fn recycle(self) {
        if let Backing::PartlyCopied(mapping, copies) = self.backing {
            copies.recycle(mapping);
        }
    }

    #[inline]
    fn mapping(&self) -> &Mapping {
        match &self.backing {
            Backing::Plain(mapping) | Backing::PartlyCopied(mapping, _) => mapping,
            Backing::Lazy(region) => &region.mapping,
            Backing::Recording(recording, _) => &recording.mapping,
        }
    }
}

impl fmt::Debug for Memory {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        (f.debug_struct("Memory").field("mode", &self.mode).field("len", &self.len()))
            .finish_non_exhaustive()
    }
}
