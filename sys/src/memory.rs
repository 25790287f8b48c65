//! Ranges of addresses that are aligned for huge pages, and what the page cache holds.
//!
//! A range's pages may change at any time once its address is handed out, so a Rust reference into
//! it is only ever made through `&mut self`, before that or while the guest that has it is stopped.
#![allow(
    unsafe_code,
    reason = "maps files over a range that it owns, and advises on the program's own"
)]

use std::ffi::c_void;
use std::fs::File;
use std::io;
use std::ops::Range;

pub use memmap2::Advice;
use memmap2::{MmapMut, MmapOptions, MmapRaw, UncheckedAdvice};
use rustix::mm::{self, MapFlags, MprotectFlags, MremapFlags, ProtFlags};

const PAGE: usize = 4096;

/// KVM uses a huge page only where the host and guest addresses agree modulo its size.
const HUGE_PAGE: usize = 512 * PAGE;

const WRITABLE: ProtFlags = ProtFlags::READ.union(ProtFlags::WRITE);
const PRIVATE: MapFlags = MapFlags::PRIVATE.union(MapFlags::FIXED).union(MapFlags::NORESERVE);

/// Addresses that start at a multiple of 2 MiB. They read as zeros until something is mapped over
/// them, and cost nothing until they are touched. Ranges are in bytes, and must lie within it.
pub struct Reservation {
    /// Longer than needed, so that an aligned range fits. Dropping it unmaps everything.
    whole: MmapRaw,
    offset: usize,
    len: usize,
    is_writable: bool,
}

impl Reservation {
    /// Reserves `len` bytes that can be written.
    pub fn writable(len: usize) -> io::Result<Self> {
        Ok(Self::within(zeros(len)?.into(), len, true))
    }

    /// Reserves `len` bytes that can only be read.
    pub fn read_only(len: usize) -> io::Result<Self> {
        Ok(Self::within(zeros(len)?.make_read_only()?.into(), len, false))
    }

    fn within(whole: MmapRaw, len: usize, is_writable: bool) -> Self {
        Self { offset: whole.as_ptr().align_offset(HUGE_PAGE), whole, len, is_writable }
    }

    /// The first byte.
    #[inline]
    pub fn as_ptr(&self) -> *mut u8 {
        self.whole.as_mut_ptr().wrapping_add(self.offset)
    }

    /// All of it. Whoever has been handed its address must leave it alone meanwhile.
    pub fn as_mut_slice(&mut self) -> &mut [u8] {
        assert!(self.is_writable, "the reservation is read-only");
        // SAFETY: the range is mapped and writable, and this borrow is the only access.
        unsafe { std::slice::from_raw_parts_mut(self.as_ptr(), self.len) }
    }

    /// Makes `range` new zeros.
    pub fn map_zeros(&mut self, range: Range<usize>) -> io::Result<()> {
        let (start, len) = self.span(range);
        // SAFETY: the range is ours, and `&mut self` says that nothing refers to it.
        Ok(unsafe { mm::mmap_anonymous(start, len, WRITABLE, PRIVATE) }.map(drop)?)
    }

    /// Makes `range` a view of `file`, which must go on that far from `offset` and stay so. In a
    /// writable reservation the view is copy-on-write.
    pub fn map_file(&mut self, range: Range<usize>, file: &File, offset: u64) -> io::Result<()> {
        let (start, len) = self.span(range);
        let (protection, flags) = match self.is_writable {
            true => (WRITABLE, PRIVATE),
            false => (ProtFlags::READ, MapFlags::SHARED | MapFlags::FIXED),
        };
        // SAFETY: the range is ours, and `&mut self` says that nothing refers to it.
        Ok(unsafe { mm::mmap(start, len, protection, flags, file, offset) }.map(drop)?)
    }

    /// Moves the anonymous pages of `range` to `place` in `other`, and leaves zeros behind. It takes
    /// Linux 5.7. As with the calls above, a failure can leave `place` unmapped, and `other` of no use.
    pub fn move_to(
        &mut self,
        range: Range<usize>,
        other: &mut Self,
        place: Range<usize>,
    ) -> io::Result<()> {
        let ((from, len), (to, room)) = (self.span(range), other.span(place));
        assert!(len == room && self.is_writable && other.is_writable, "the two ranges are alike");
        // Without the second, another thread could be given the addresses that are left.
        let flags = MremapFlags::MAYMOVE | MremapFlags::DONTUNMAP;
        // SAFETY: both ranges are ours, and `&mut` says that nothing refers to them.
        Ok(unsafe { mm::mremap_fixed(from, len, len, flags, to) }.map(drop)?)
    }

    /// Frees every page that has been written.
    pub fn discard(&mut self) -> io::Result<()> {
        // SAFETY: `&mut self` says that nothing refers to it.
        unsafe { self.whole.unchecked_advise(UncheckedAdvice::DontNeed) }
    }

    /// Makes every access to `range` fail.
    pub fn poison(&self, range: Range<usize>) -> io::Result<()> {
        let (start, len) = self.span(range);
        // SAFETY: the range is ours, and no reference into it exists while `self` is shared.
        Ok(unsafe { mm::mprotect(start, len, MprotectFlags::empty()) }?)
    }

    /// Gives advice that leaves the contents as they are.
    pub fn advise(&self, range: Range<usize>, advice: Advice) -> io::Result<()> {
        let (offset, (_, len)) = (self.offset + range.start, self.span(range));
        self.whole.advise_range(advice, offset, len)
    }

    /// The same for all of it. Unlike a range, that splits none of the kernel's mappings.
    pub fn advise_all(&self, advice: Advice) -> io::Result<()> {
        self.whole.advise(advice)
    }

    /// Whether the page of the file that is mapped at `offset` is known to be in the page cache.
    pub fn is_cached(&self, offset: usize) -> bool {
        count_cached(self.span(offset..offset + 1)).is_ok_and(|count| count > 0)
    }

    fn span(&self, range: Range<usize>) -> (*mut c_void, usize) {
        assert!(range.start <= range.end && range.end <= self.len, "outside the reservation");
        (self.as_ptr().wrapping_add(range.start).cast(), range.len())
    }
}

fn zeros(len: usize) -> io::Result<MmapMut> {
    MmapOptions::new().len(len + HUGE_PAGE).no_reserve_swap().map_anon()
}

/// How many of a file's pages are in the page cache.
pub fn cached_pages(file: &File) -> io::Result<usize> {
    let view = MmapOptions::new().map_raw_read_only(file)?;
    count_cached((view.as_mut_ptr().cast(), view.len()))
}

fn count_cached((start, len): (*mut c_void, usize)) -> io::Result<usize> {
    let mut flags = vec![0_u8; len.div_ceil(PAGE)];
    // SAFETY: the kernel writes one byte for each page, and does not touch the pages themselves.
    crate::check(unsafe { libc::mincore(start, len, flags.as_mut_ptr()) })?;
    Ok(flags.iter().filter(|&&flag| flag & 1 != 0).count())
}

/// Has Linux read whatever it still lacks of this program's code and constants in huge pages.
///
/// They then stay cached so, and each later start maps and unmaps them in a few steps.
#[inline]
pub fn read_program_in_blocks() {
    unsafe extern "C" {
        // The linker defines both: the file's first byte, and the end of its code.
        static __ehdr_start: u8;
        static etext: u8;
    }
    let (start, end) = (&raw const __ehdr_start, &raw const etext);
    // SAFETY: the advice changes no contents. A host without huge pages refuses it.
    let _ = unsafe {
        mm::madvise(start.cast_mut().cast(), end.addr() - start.addr(), mm::Advice::LinuxHugepage)
    };
}
