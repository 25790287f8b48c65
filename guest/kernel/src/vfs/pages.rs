//! The pages that have been written to a file of the sandbox's own: in RAM, on the disk, or both.

use core::cell::OnceCell;

use abi::message::Shortage;
use frame::memory::{OutOfMemory, Page};
use frame::window::Slot;

use super::cache::{Cache, evict};
use super::disk::{self, DiskFile};
use super::{Content, Inode, usage};
use crate::io::{Sink, copy_in_steps};
use crate::mm::{Fault, oom};
use crate::prelude::*;

/// The size of a page, as an offset in a file.
pub const PAGE: u64 = PAGE_SIZE as u64;

/// The page that holds `position`, and the part of it that up to `length` bytes from there cover.
pub fn span(position: u64, length: usize) -> (u64, Range<usize>) {
    let start = (position % PAGE) as usize;
    (position / PAGE, start..PAGE_SIZE.min(start + length))
}

/// A limit on the pages, or the files, of a whole file system.
pub struct Quota {
    pub limit: Cell<u64>,
    pub used: Cell<u64>,
}

impl Quota {
    pub fn unlimited() -> Self {
        Self { limit: Cell::new(u64::MAX), used: Cell::new(0) }
    }

    pub fn free(&self) -> u64 {
        self.limit.get().saturating_sub(self.used.get())
    }
}

/// A file's size, and its pages by their index. They count towards the [`usage`] of files.
#[derive(Default)]
pub struct Pages {
    pub size: Cell<u64>,
    /// Most files are the image's, and never need one.
    cache: OnceCell<Rc<Cache<DiskFile>>>,
    count: Cell<u64>,
    /// They are memory, and never go to the disk.
    is_pinned: bool,
    quota: Option<Rc<Quota>>,
}

impl Pages {
    pub fn pinned() -> Self {
        let (size, cache, count) = Default::default();
        Self { size, cache, count, is_pinned: true, quota: None }
    }

    /// Has the pages count against `quota` from now on, even if they exceed it.
    pub fn charge_to(&mut self, quota: Option<Rc<Quota>>) {
        self.quota = quota.inspect(|quota| quota.used.update(|used| used + self.count()));
    }

    pub fn quota(&self) -> Option<Rc<Quota>> {
        self.quota.clone()
    }

    fn check_quota(&self, pages: u64) -> Result {
        ensure(self.quota.as_ref().is_none_or(|quota| pages <= quota.free()), ENOSPC)
    }

    /// How many pages there are.
    pub fn count(&self) -> u64 {
        self.count.get()
    }

    /// How many of those are in `range`.
    pub fn count_in(&self, range: Range<u64>) -> u64 {
        let Some(cache) = self.cache.get() else { return 0 };
        let extents = cache.backing.extents.borrow();
        let mut count = extents.count(range.clone());
        cache.visit(range, |index, _| count += u64::from(!extents.has(index)));
        count
    }

    #[inline]
    pub fn has(&self, index: u64) -> bool {
        (self.cache.get()).is_some_and(|it| it.has(index) || it.backing.extents.borrow().has(index))
    }

    /// The index of the first page from `first` on.
    pub fn next(&self, first: u64) -> Option<u64> {
        let cache = self.cache.get()?;
        cache.next(first).into_iter().chain(cache.backing.extents.borrow().next(first)).min()
    }

    /// The same for the first hole.
    pub fn next_hole(&self, mut first: u64) -> u64 {
        while let Some(cache) = self.cache.get().filter(|_| self.has(first)) {
            let on_disk = cache.backing.extents.borrow().find(first..u64::MAX);
            first += on_disk.map_or(1, |run| run.len() as u64);
        }
        first
    }

    /// Shows `visit` the pages of `range` that are in RAM.
    pub fn visit(&self, range: Range<u64>, visit: impl FnMut(u64, &Page)) {
        self.cache.get().inspect(|cache| cache.visit(range, visit));
    }

    /// As [`Cache::read`].
    #[inline]
    pub fn read(&self, index: u64, offset: usize, into: &mut [u8], wants: u64) -> Result<bool> {
        match self.cache.get() {
            Some(cache) if self.has(index) => cache.read(index, offset, into, wants),
            _ => Ok(false),
        }
    }

    /// As [`Cache::stream`].
    #[inline]
    pub fn stream(&self, position: u64, most: usize, sink: &mut dyn Sink) -> usize {
        self.cache.get().map_or(0, |cache| cache.stream(position, most, sink))
    }

    /// The page at `index` for a mapping of `inode`. Where there is none, `make` may supply one.
    pub fn page_to_map(
        &self,
        inode: &Inode,
        index: u64,
        writes_through: bool,
        make: impl FnOnce() -> Result<Page, OutOfMemory>,
    ) -> Result<Page, Fault> {
        let attempt = || -> Result<Page> {
            if self.quota.is_some() && !self.has(index) {
                self.check_quota(1)?;
            }
            // Shared memory is memory like any other.
            if !self.is_pinned && (writes_through || !self.has(index)) {
                self.make_room(index)?;
            }
            let known = self.load(index, writes_through)?;
            known.map_or_else(|| Ok(self.insert(index, make()?)), Ok)
        };
        self.cache().note_mapped(inode);
        attempt()
            .map_err(|errno| if errno == ENOMEM { Fault::OutOfMemory } else { Fault::BeyondFile })
    }

    /// To be told of each new mapping.
    pub fn note_mapped(&self, inode: &Inode) {
        self.cache.get().inspect(|cache| cache.note_mapped(inode));
    }

    pub fn is_pinned(&self) -> bool {
        self.is_pinned
    }

    /// As [`Cache::is_dirty`].
    pub fn is_dirty(&self, index: u64) -> bool {
        self.cache.get().is_some_and(|cache| cache.is_dirty(index))
    }

    /// As [`Cache::mark_dirty`].
    pub fn mark_dirty(&self, range: Range<u64>) {
        self.cache.get().inspect(|cache| cache.mark_dirty(range));
    }

    /// Writes `bytes` into the page at `index`. Where there is none, `make` supplies what it held.
    pub fn write(
        &self,
        index: u64,
        offset: usize,
        bytes: &[u8],
        make: impl Fn() -> Result<Page, OutOfMemory>,
    ) -> Result {
        let whole = <&[u8; PAGE_SIZE]>::try_from(bytes).ok();
        let attempt = || {
            let mut known = self.cache().get(index, true);
            if known.is_none() {
                self.make_room(index)?;
                known = if whole.is_none() { self.load(index, true)? } else { None };
            }
            if let Some(page) = known {
                page.write(offset, bytes);
                return Ok(());
            }
            let part = || make().inspect(|page| page.write(offset, bytes));
            self.insert(index, whole.map_or_else(part, Page::holding)?);
            Ok(())
        };
        loop {
            match attempt() {
                Err(ENOMEM) if oom::make_room_for_writer() => {}
                Err(ENOMEM) => return Err(usage::no_space(Shortage::Memory)),
                outcome => return outcome,
            }
        }
    }

    /// Fails unless there is room for the holes in `range` to be filled.
    pub fn check_room(&self, range: Range<u64>) -> Result {
        let missing = range.end - range.start - self.count_in(range);
        self.check_quota(missing)?;
        match self.is_pinned {
            true => usage::find_room_in_ram(missing.saturating_mul(PAGE)),
            false => usage::check_disk_limit(missing),
        }
    }

    /// Fills the holes in `range` with zeros. Many of them take room on the disk, and none in RAM.
    pub fn fill(&self, range: Range<u64>) -> Result {
        self.check_room(range.clone())?;
        if !self.is_pinned && range.end - range.start > evict::share() / 8 {
            let before = self.count_in(range.clone());
            let reserved = self.cache().backing.reserve(range.clone());
            self.set_count(self.count() + self.count_in(range.clone()) - before);
            let missing = range.end - range.start - self.count_in(range.clone());
            reserved.or_else(|errno| usage::without_disk(errno, missing * PAGE))?;
        }
        let mut index = self.next_hole(range.start);
        while index < range.end {
            self.write(index, 0, &[], Page::zeroed)?;
            index = self.next_hole(index);
        }
        Ok(())
    }

    pub fn remove(&self, range: Range<u64>) {
        if let Some(cache) = self.cache.get() {
            self.set_count(self.count() - self.count_in(range.clone()));
            cache.remove(range.clone());
            cache.backing.remove(range);
        }
    }

    /// Adds to the end of pages that no file has yet.
    pub fn append(&self, bytes: &[u8]) -> Result<usize> {
        copy_in_steps(bytes.len(), |done| {
            let (index, part) = span(self.size.get(), bytes.len() - done);
            self.write(index, part.start, &bytes[done..done + part.len()], Page::zeroed)?;
            self.size.update(|size| size + part.len() as u64);
            Ok(part.len())
        })
    }

    /// Whether these pages, which have no hole, hold the same bytes as `content`.
    pub fn equals(&self, content: &dyn Content) -> bool {
        let is_same = |index: u64| {
            let length = (self.size.get() - index * PAGE).min(PAGE) as usize;
            let own = &mut [0; PAGE_SIZE][..length];
            self.read(index, 0, own, 1).is_ok() && content.read_vec(index * PAGE, length) == own
        };
        self.size.get() == content.size() && (0..self.count()).all(is_same)
    }

    fn cache(&self) -> &Cache<DiskFile> {
        let new = if self.is_pinned { Cache::pinned } else { Cache::new };
        self.cache.get_or_init(|| new(DiskFile::default()))
    }

    fn load(&self, index: u64, to_write: bool) -> Result<Option<Page>> {
        if self.has(index) { self.cache().load(index, to_write) } else { Ok(None) }
    }

    /// Makes room for a changed page at `index`. One that has its place on the disk may still need room
    /// on the host, since that place may be a snapshot's.
    fn make_room(&self, index: u64) -> Result {
        if self.quota.is_some() && !self.has(index) {
            self.check_quota(1)?;
        }
        if self.is_pinned {
            return usage::make_room_to_pin();
        } else if !self.has(index) {
            usage::check_disk_limit(1)?;
        }
        // A file that has outgrown the share pushes no others out. Its few frames stay in the CPU's cache.
        let is_streaming = index == self.count() && index >= evict::share();
        if is_streaming && index.is_multiple_of(Slot::PAGES as u64) && !disk::is_absent() {
            self.cache().write_behind(index);
        }
        usage::make_room_in_cache()
    }

    fn insert(&self, index: u64, page: Page) -> Page {
        if !self.cache().backing.extents.borrow().has(index) {
            self.set_count(self.count() + 1);
        }
        self.cache().insert(index, page.clone());
        page
    }

    fn set_count(&self, count: u64) {
        let before = self.count.replace(count);
        self.quota.as_ref().inspect(|quota| quota.used.update(|used| used + count - before));
        if !self.is_pinned {
            usage::FOR_DISK.update(|pages| pages + count - before);
        }
    }
}

impl Drop for Pages {
    fn drop(&mut self) {
        self.set_count(0);
        self.cache.get().inspect(|cache| _ = cache.backing.remove(0..u64::MAX));
    }
}
