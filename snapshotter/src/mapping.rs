//! A private, writable range of addresses, aligned for huge pages.
//!
//! Its pages may change at any time once its address is handed out, so a Rust reference into it
//! is only ever made through `&mut self`, before that.
#![allow(unsafe_code, reason = "maps files over, and gives advice on, a range that it owns")]

use std::ffi::c_void;
use std::fs::File;
use std::io;

use memmap2::{MmapMut, MmapOptions, MmapRaw};
use rustix::mm::{self, Advice, MapFlags, MprotectFlags, ProtFlags};

use crate::overlay::Allowance;
use crate::{Error, PAGE_SIZE, Pages, Result, bytes};

/// KVM uses a huge page only where the host and guest addresses agree modulo its size.
const ALIGNMENT: usize = bytes(BLOCK_PAGES);

/// The pages in a huge page.
pub const BLOCK_PAGES: u32 = 512;

pub struct Mapping {
    /// Longer than needed, so that an aligned range fits. Dropping it unmaps everything.
    reservation: MmapRaw,
    offset: usize,
    pages: u32,
    /// For the runs that are laid over it.
    pub allowance: Option<Allowance>,
}

impl Mapping {
    /// Zeroed memory, in huge pages where the host has them.
    pub fn anonymous(pages: u32) -> Result<Self> {
        let mapping = Self::reserve(pages)?;
        // Without huge pages the memory is only slower.
        let _ = mapping.advise(0..pages, Advice::LinuxHugepage);
        mapping.keep_from_children()
    }

    /// A copy-on-write view of the start of `file`, which must be that long and stay so.
    pub fn private(file: &File, pages: u32) -> Result<Self> {
        let mapping = Self::reserve(pages)?;
        let (start, len) = mapping.span(0..pages);
        let flags = MapFlags::PRIVATE | MapFlags::FIXED | MapFlags::NORESERVE;
        // SAFETY: this replaces part of the reservation, to which nothing refers yet.
        unsafe { mm::mmap(start, len, ProtFlags::READ | ProtFlags::WRITE, flags, file, 0) }
            .map_err(Error::system("map a snapshot"))?;
        mapping.keep_from_children()
    }

    /// Makes `pages` zeroed memory, in huge pages where the host has them.
    pub fn make_anonymous(&mut self, pages: Pages) -> Result<()> {
        let (start, len) = self.span(pages.clone());
        let flags = MapFlags::PRIVATE | MapFlags::FIXED | MapFlags::NORESERVE;
        // SAFETY: the range is ours, and `&mut self` says that nothing refers to it.
        unsafe { mm::mmap_anonymous(start, len, ProtFlags::READ | ProtFlags::WRITE, flags) }
            .map_err(Error::system("reserve memory for a snapshot"))?;
        let _ = self.advise(pages.clone(), Advice::LinuxHugepage);
        self.advise(pages, Advice::LinuxDontFork)
            .map_err(Error::system("keep memory from child processes"))
    }

    /// Makes each run a copy-on-write view of a file, which must go on that far from the offset.
    pub fn replace_by_files(&mut self, views: Vec<(Pages, &File, u64)>) -> Result<()> {
        let flags = MapFlags::PRIVATE | MapFlags::FIXED | MapFlags::NORESERVE;
        for (pages, file, offset) in views {
            let (start, len) = self.span(pages);
            // SAFETY: the range is ours, and `&mut self` says that nothing refers to it.
            unsafe {
                mm::mmap(start, len, ProtFlags::READ | ProtFlags::WRITE, flags, file, offset)
            }
            .map_err(Error::system("map a snapshot"))?;
        }
        self.advise(0..self.pages, Advice::LinuxDontFork)
            .map_err(Error::system("keep memory from child processes"))
    }

    fn reserve(pages: u32) -> Result<Self> {
        let reservation: MmapMut = (MmapOptions::new().len(bytes(pages) + ALIGNMENT))
            .no_reserve_swap()
            .map_anon()
            .map_err(Error::system("reserve memory for a snapshot"))?;
        let base = reservation.as_ptr().addr();
        let offset = base.next_multiple_of(ALIGNMENT) - base;
        Ok(Self { reservation: reservation.into(), offset, pages, allowance: None })
    }

    /// A forked child would lose the userfaultfd registration and read holes as zeros. It would
    /// also make the parent copy each page again.
    fn keep_from_children(self) -> Result<Self> {
        self.advise(0..self.pages, Advice::LinuxDontFork)
            .map_err(Error::system("keep memory from child processes"))?;
        Ok(self)
    }

    pub fn as_ptr(&self) -> *mut u8 {
        self.reservation.as_mut_ptr().wrapping_add(self.offset)
    }

    pub fn pages(&self) -> u32 {
        self.pages
    }

    /// The address and length of `pages`.
    pub fn span(&self, pages: Pages) -> (*mut c_void, usize) {
        assert!(pages.start <= pages.end && pages.end <= self.pages, "pages outside the mapping");
        (self.as_ptr().wrapping_add(bytes(pages.start)).cast(), bytes(pages.end - pages.start))
    }

    /// The number of the page at `address`, if that is inside.
    pub fn page_at(&self, address: usize) -> Option<u32> {
        let page = address.checked_sub(self.as_ptr().addr())? / PAGE_SIZE;
        u32::try_from(page).ok().filter(|&page| page < self.pages)
    }

    pub fn as_mut_slice(&mut self) -> &mut [u8] {
        // SAFETY: the range is mapped and writable. Its address leaves the crate only through a
        // `Memory`, which never lends the mapping mutably, so this borrow is the only access.
        unsafe { std::slice::from_raw_parts_mut(self.as_ptr(), bytes(self.pages)) }
    }

    /// Makes `pages` a kernel mapping apart from their neighbours, with the same contents.
    pub fn set_apart(&self, pages: Pages) -> io::Result<()> {
        self.advise(pages, Advice::LinuxDontDump)
    }

    /// Makes `pages` private copies, as a write to each would.
    pub fn copy_now(&self, pages: Pages) -> io::Result<()> {
        self.advise(pages, Advice::LinuxPopulateWrite)
    }

    /// Reads a block of the mapped file into the page cache, as one huge page if it is not there yet.
    pub fn cache_whole(&self, block: Pages) -> io::Result<()> {
        self.read_in_blocks(block.clone())?;
        self.advise(block, Advice::LinuxPopulateRead)
    }

    /// Has a touch of one of `pages` that misses the page cache read its block, as one huge page.
    pub fn read_in_blocks(&self, pages: Pages) -> io::Result<()> {
        self.advise(pages.clone(), Advice::LinuxHugepage)?;
        self.advise(pages, Advice::Random)
    }

    /// Makes every access to `pages` fail.
    pub fn poison(&self, pages: Pages) -> io::Result<()> {
        let (start, len) = self.span(pages);
        // SAFETY: the range is ours, and no reference into it exists while `self` is shared.
        Ok(unsafe { mm::mprotect(start, len, MprotectFlags::empty()) }?)
    }

    /// Whether this page of the mapped file is known to be in the page cache.
    pub fn is_cached(&self, page: u32) -> bool {
        let (start, len) = self.span(page..page + 1);
        let mut flags = 0_u8;
        // SAFETY: the kernel writes one byte for the one page.
        let known = unsafe { libc::mincore(start, len, &raw mut flags) } == 0;
        known && flags & 1 != 0
    }

    fn advise(&self, pages: Pages, advice: Advice) -> io::Result<()> {
        let (start, len) = self.span(pages);
        // SAFETY: the range is ours, and no advice given in this module changes its contents.
        Ok(unsafe { mm::madvise(start, len, advice) }?)
    }
}
