//! The addresses of a restored snapshot, by page number.

use std::fs::File;
use std::io;
use std::ops::Range;

use thawbox_sys::memory::{Advice, Reservation};

use crate::budget::Allowance;
use crate::{Error, PAGE_SIZE, Pages, Result, bytes};

/// The pages in a huge page.
pub const BLOCK_PAGES: u32 = 512;

/// Private, writable, and aligned for huge pages.
pub struct Mapping {
    reservation: Reservation,
    pages: u32,
    /// For the runs that are laid over it.
    pub allowance: Option<Allowance>,
}

impl Mapping {
    /// Zeroed memory, in huge pages where the host has them.
    pub fn anonymous(pages: u32) -> Result<Self> {
        let mapping = Self::reserve(pages)?;
        // Without huge pages the memory is only slower.
        let _ = mapping.advise(0..pages, Advice::HugePage);
        mapping.keep_from_children(0..pages).map(|()| mapping)
    }

    /// A copy-on-write view of the start of `file`, which must be that long and stay so.
    pub fn private(file: &File, pages: u32) -> Result<Self> {
        let mut mapping = Self::reserve(pages)?;
        mapping.replace_by_files(vec![(0..pages, file, 0)]).map(|()| mapping)
    }

    /// Makes `pages` zeroed memory, in huge pages where the host has them.
    pub fn make_anonymous(&mut self, pages: Pages) -> Result<()> {
        let mapped = self.reservation.map_zeros(in_bytes(&pages));
        mapped.map_err(Error::system("reserve memory for a snapshot"))?;
        let _ = self.advise(pages.clone(), Advice::HugePage);
        self.keep_from_children(pages)
    }

    /// Moves anonymous `pages`, as they are, to `place` in another mapping.
    pub fn move_to(&mut self, pages: Pages, other: &mut Self, place: Pages) -> io::Result<()> {
        self.reservation.move_to(in_bytes(&pages), &mut other.reservation, in_bytes(&place))
    }

    /// Makes each run a copy-on-write view of a file, which must go on that far from the offset.
    pub fn replace_by_files(&mut self, views: Vec<(Pages, &File, u64)>) -> Result<()> {
        for (pages, file, offset) in views {
            let mapped = self.reservation.map_file(in_bytes(&pages), file, offset);
            mapped.map_err(Error::system("map a snapshot"))?;
        }
        self.keep_from_children(0..self.pages)
    }

    fn reserve(pages: u32) -> Result<Self> {
        let reservation = Reservation::writable(bytes(pages));
        let reservation = reservation.map_err(Error::system("reserve memory for a snapshot"))?;
        Ok(Self { reservation, pages, allowance: None })
    }

    /// A forked child would lose the userfaultfd registration and read holes as zeros. It would
    /// also make the parent copy each page again.
    fn keep_from_children(&self, pages: Pages) -> Result<()> {
        let advised = self.advise(pages, Advice::DontFork);
        advised.map_err(Error::system("keep memory from child processes"))
    }

    #[inline]
    pub fn as_ptr(&self) -> *mut u8 {
        self.reservation.as_ptr()
    }

    pub fn pages(&self) -> u32 {
        self.pages
    }

    pub fn addresses(&self, pages: Pages) -> Range<usize> {
        assert!(pages.start <= pages.end && pages.end <= self.pages, "pages outside the mapping");
        let start = self.as_ptr().addr();
        start + bytes(pages.start)..start + bytes(pages.end)
    }

    /// The number of the page at `address`, if that is inside.
    pub fn page_at(&self, address: usize) -> Option<u32> {
        let page = address.checked_sub(self.as_ptr().addr())? / PAGE_SIZE;
        u32::try_from(page).ok().filter(|&page| page < self.pages)
    }

    /// Its address leaves the crate only through a `Memory`, which never lends it mutably.
    pub fn as_mut_slice(&mut self) -> &mut [u8] {
        self.reservation.as_mut_slice()
    }

    /// Makes `pages` a kernel mapping apart from their neighbours, with the same contents.
    pub fn set_apart(&self, pages: Pages) -> io::Result<()> {
        self.advise(pages, Advice::DontDump)
    }

    /// Makes `pages` private copies, as a write to each would.
    pub fn copy_now(&self, pages: Pages) -> io::Result<()> {
        self.advise(pages, Advice::PopulateWrite)
    }

    /// Reads a block of the mapped file into the page cache, as one huge page if it is not there yet.
    pub fn cache_whole(&self, block: Pages) -> io::Result<()> {
        self.read_in_blocks(block.clone())?;
        self.advise(block, Advice::PopulateRead)
    }

    /// Has a touch of one of `pages` that misses the page cache read its block, as one huge page.
    pub fn read_in_blocks(&self, pages: Pages) -> io::Result<()> {
        self.advise(pages.clone(), Advice::HugePage)?;
        self.advise(pages, Advice::Random)
    }

    /// Makes every access to `pages` fail.
    pub fn poison(&self, pages: Pages) -> io::Result<()> {
        self.reservation.poison(in_bytes(&pages))
    }

    /// Whether this page of the mapped file is known to be in the page cache.
    pub fn is_cached(&self, page: u32) -> bool {
        self.reservation.is_cached(bytes(page))
    }

    fn advise(&self, pages: Pages, advice: Advice) -> io::Result<()> {
        self.reservation.advise(in_bytes(&pages), advice)
    }
}

fn in_bytes(pages: &Pages) -> Range<usize> {
    bytes(pages.start)..bytes(pages.end)
}
