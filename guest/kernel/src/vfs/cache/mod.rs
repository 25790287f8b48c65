//! The page cache: the pages of a file that are in RAM, while the host keeps the rest.
//!
//! A file's [`Cache`] holds the very pages that `mmap` maps, so reads, writes and mappings agree. It
//! knows nothing of the file's size. [`evict`] decides when pages have to go.

pub mod evict;
mod stream;

use alloc::rc::Weak;

use frame::memory::Page;
use frame::window::{self, Slot};

use self::evict::{Evictable, Sweep};
pub use self::stream::forget_streams;
use super::{FileKey, Inode, PAGE, usage};
use crate::io::Sink;
use crate::mm;
use crate::prelude::*;

/// The least that is fetched for a fault, which costs as much as fetching these.
const FAULT_PAGES: u64 = 16;

/// A read that fetches so many pages at once keeps none of them.
const LONG_READ: u64 = 128;

/// Where a file's pages are when they are not in RAM.
pub trait Backing: 'static {
    /// Has the host fill `slot` with the first of `pages`, and with as many of the others as suits.
    /// Returns how many that is: none for a hole.
    fn fetch(&self, pages: Range<u64>, slot: Slot) -> Result<u64>;

    /// Has the host keep `pages`, which are in [`Slot::OUTGOING`].
    fn store(&self, pages: Range<u64>) -> Result;
}

struct Entry {
    page: Page,
    /// The backing does not have this content.
    is_dirty: bool,
}

/// One file's pages in RAM, by their index.
pub struct Cache<B: Backing> {
    pub backing: B,
    entries: RefCell<BTreeMap<u64, Entry>>,
    /// Its number for eviction, and itself. Without them its pages stay in RAM.
    evictable: Option<(u64, Weak<Self>)>,
    /// The file, once a process has mapped it.
    mapped_as: Cell<Option<FileKey>>,
    /// The pages that were fetched last.
    fetched: Cell<(u64, u64)>,
}

impl<B: Backing> Cache<B> {
    pub fn new(backing: B) -> Rc<Self> {
        Rc::new_cyclic(|this| Self::with(backing, Some((evict::new_number(), this.clone()))))
    }

    /// One whose pages never leave RAM.
    pub fn pinned(backing: B) -> Rc<Self> {
        Rc::new(Self::with(backing, None))
    }

    fn with(backing: B, evictable: Option<(u64, Weak<Self>)>) -> Self {
        let (entries, mapped_as, fetched) = Default::default();
        Self { backing, entries, evictable, mapped_as, fetched }
    }

    /// To be told of each mapping, so that pages can be taken out of it again.
    pub fn note_mapped(&self, inode: &Inode) {
        self.mapped_as.set(Some(inode.key()));
    }

    pub fn has(&self, index: u64) -> bool {
        self.entries.borrow().contains_key(&index)
    }

    /// Whether the page at `index` has changed. It stays so for as long as a process has it mapped.
    pub fn is_dirty(&self, index: u64) -> bool {
        self.entries.borrow().get(&index).is_some_and(|entry| entry.is_dirty)
    }

    /// Has the pages of `range` that are in RAM count as changed.
    pub fn mark_dirty(&self, range: Range<u64>) {
        self.entries.borrow_mut().range_mut(range).for_each(|(_, entry)| entry.is_dirty = true);
    }

    /// The page at `index`, if it is in RAM. With `to_write` it counts as changed.
    pub fn get(&self, index: u64, to_write: bool) -> Option<Page> {
        self.entries.borrow_mut().get_mut(&index).map(|entry| {
            entry.is_dirty |= to_write;
            entry.page.clone()
        })
    }

    /// The index of the first page in RAM from `first` on.
    pub fn next(&self, first: u64) -> Option<u64> {
        self.entries.borrow().range(first..).next().map(|(&index, _)| index)
    }

    /// Shows `visit` the pages of `range` that are in RAM.
    pub fn visit(&self, range: Range<u64>, mut visit: impl FnMut(u64, &Page)) {
        self.entries.borrow().range(range).for_each(|(&index, entry)| visit(index, &entry.page));
    }

    /// The page at `index`, fetched if need be. None in a hole. It fails with `ENOMEM` if RAM has run
    /// out, and kills nobody.
    pub fn load(&self, index: u64, to_write: bool) -> Result<Option<Page>> {
        if let Some(page) = self.get(index, to_write) {
            return Ok(Some(page));
        }
        let count = self.read_ahead(index, if to_write { 1 } else { FAULT_PAGES });
        match self.fetch(index..index + count, true)? {
            Some(_) => self.get(index, to_write).map(Some).ok_or(ENOMEM),
            None => Ok(None),
        }
    }

    /// Copies bytes out of the page at `index`, for a reader that `wants` so many pages from there.
    /// Says whether there was such a page, and not a hole.
    pub fn read(&self, index: u64, offset: usize, into: &mut [u8], wants: u64) -> Result<bool> {
        if let Some(entry) = self.entries.borrow().get(&index) {
            entry.page.read(offset, into);
            return Ok(true);
        }
        let (slot, start) = match stream::find(self.number(), index) {
            Some((slot, bytes)) => (slot, bytes.start),
            None => {
                // What a long read passes over is read once, and would push all else out of RAM.
                let count = self.read_ahead(index, wants);
                let keeps = count < LONG_READ;
                let Some(slot) = self.fetch(index..index + count, keeps)? else { return Ok(false) };
                (slot, 0)
            }
        };
        window::read(slot, start + offset, into);
        Ok(true)
    }

    /// Gives `sink` up to `most` bytes from `position` on, if a [read](Self::read) has just left them in
    /// the window. That saves a copy of each. Returns how many it gave.
    pub fn stream(&self, position: u64, most: usize, sink: &mut dyn Sink) -> usize {
        let (index, offset) = (position / PAGE, (position % PAGE) as usize);
        let Some((slot, bytes)) = stream::find(self.number(), index) else { return 0 };
        // A page in RAM may be newer.
        let newer =
            self.next(index).map_or(u64::MAX, |next| (next * PAGE).saturating_sub(position));
        let (start, most) = (bytes.start + offset, most.min(newer as usize));
        sink.put_from_window(slot, start..bytes.end.min(start + most))
    }

    /// Adds a page that the backing lacks, where there is none in RAM. [Make room](evict::make_room)
    /// before making the page.
    pub fn insert(&self, index: u64, page: Page) {
        self.add(index, Entry { page, is_dirty: true });
    }

    /// Forgets these pages, changed or not. They must have been [revoked](Inode::revoke).
    pub fn remove(&self, range: Range<u64>) {
        stream::forget(self.number(), range.clone());
        self.take_out(range);
    }

    /// The page at `index` if it is in RAM, which is about to get a change that the backing has already.
    pub fn get_to_update(&self, index: u64) -> Option<Page> {
        stream::forget(self.number(), index..index + 1);
        self.get(index, false)
    }

    /// Stores every page that has changed. Mappings lose those, so that their next write is seen.
    pub fn flush(&self) -> Result {
        let mut next = 0;
        while let Some((run, (is_dirty, _))) = self.run_from(next) {
            next = run.end;
            if is_dirty {
                self.withdraw(run.clone());
                self.store(run)?;
            }
        }
        Ok(())
    }

    /// Has a slot's worth of pages before `end` leave RAM now, if they can.
    pub fn write_behind(&self, end: u64) {
        self.evict(end - Slot::PAGES as u64, &mut Sweep::default());
    }

    /// Forgets every page that has not changed, since the backing may have.
    pub fn discard(&self) {
        stream::forget(self.number(), 0..u64::MAX);
        self.withdraw(0..u64::MAX);
        let mut next = 0;
        while let Some((run, (is_dirty, _))) = self.run_from(next) {
            next = run.end;
            if !is_dirty {
                self.take_out(run);
            }
        }
    }

    /// Takes the pages of `range` out of all mappings. Private copies of them stay.
    pub fn withdraw(&self, range: Range<u64>) {
        let Some(file) = self.mapped_as.get() else { return };
        let mut pages = Vec::new();
        self.visit(range.clone(), |_, page| {
            pages.extend((!page.is_exclusive()).then(|| page.id()))
        });
        if !pages.is_empty() {
            mm::withdraw(file, range, pages);
        }
    }

    /// Keeps what `fetch` brings of `pages`, in place of [`Backing::fetch`].
    pub fn fill(&self, pages: Range<u64>, fetch: impl FnOnce(Slot) -> Result<u64>) -> Result {
        self.fetch_by(pages, true, fetch).map(drop)
    }

    fn number(&self) -> u64 {
        self.evictable.as_ref().map_or(0, |&(number, _)| number)
    }

    /// How many pages to fetch from `index`: more and more for a reader that goes straight on.
    fn read_ahead(&self, index: u64, wanted: u64) -> u64 {
        let (start, end) = self.fetched.get();
        let ahead = if index == end { 4 * (end - start) } else { 0 };
        wanted.max(ahead).clamp(1, Slot::PAGES as u64)
    }

    /// Brings the first of `pages` to the start of a slot, unless it is a hole.
    fn fetch(&self, pages: Range<u64>, keeps: bool) -> Result<Option<Slot>> {
        self.fetch_by(pages.clone(), keeps, |slot| self.backing.fetch(pages, slot))
    }

    fn fetch_by(
        &self,
        pages: Range<u64>,
        keeps: bool,
        fetch: impl FnOnce(Slot) -> Result<u64>,
    ) -> Result<Option<Slot>> {
        if keeps {
            // Not later, or a changed page could leave RAM, and its older self take its place.
            let _ = evict::make_room(pages.end - pages.start);
        }
        let slot = stream::take_slot(self.number());
        let pages = pages.start..pages.start + fetch(slot)?;
        if pages.is_empty() {
            return Ok(None);
        }
        self.fetched.set((pages.start, pages.end));
        stream::note(slot, self.number(), pages.clone());
        for (place, index) in pages.enumerate().filter(|&(_, index)| keeps && !self.has(index)) {
            let Ok(page) = window::take_page(slot, place) else { break };
            self.add(index, Entry { page, is_dirty: false });
        }
        Ok(Some(slot))
    }

    /// `run` is in RAM, and fits in a slot.
    fn store(&self, run: Range<u64>) -> Result {
        stream::forget(self.number(), run.clone());
        let put = |index, page: &Page| {
            window::put_page(Slot::OUTGOING, (index - run.start) as usize, page);
        };
        self.visit(run.clone(), put);
        self.backing.store(run.clone())?;
        self.entries.borrow_mut().range_mut(run).for_each(|(_, entry)| entry.is_dirty = false);
        Ok(())
    }

    /// The next pages in RAM that adjoin and fit in a slot, and are all alike in two ways: whether they
    /// have changed, and whether anything else holds them.
    fn run_from(&self, first: u64) -> Option<(Range<u64>, (bool, bool))> {
        let state = |entry: &Entry| (entry.is_dirty, !entry.page.is_exclusive());
        let entries = self.entries.borrow();
        let (&start, first) = entries.range(first..).next()?;
        let alike = (entries.range(start..).zip(start..).take(Slot::PAGES))
            .take_while(|&((&index, entry), next)| index == next && state(entry) == state(first));
        Some((start..start + alike.count() as u64, state(first)))
    }

    fn add(&self, index: u64, entry: Entry) {
        let mut entries = self.entries.borrow_mut();
        if let Some((number, this)) = self.evictable.as_ref().filter(|_| entries.is_empty()) {
            evict::register(*number, this.clone());
        }
        entries.insert(index, entry);
        self.counter().update(|pages| pages + 1);
    }

    fn take_out(&self, range: Range<u64>) {
        let mut entries = self.entries.borrow_mut();
        let removed = entries.extract_if(range, |_, _| true).count() as u64;
        self.counter().update(|pages| pages - removed);
        if removed > 0 && entries.is_empty() {
            evict::unregister(self.number());
        }
    }

    fn counter(&self) -> &'static Cell<u64> {
        if self.evictable.is_some() { &usage::CACHED } else { &usage::PINNED }
    }
}

impl<B: Backing> Evictable for Cache<B> {
    fn evict(&self, first: u64, sweep: &mut Sweep) -> Option<u64> {
        let (mut run, (mut is_dirty, mut is_held)) = self.run_from(first)?;
        if is_held && sweep.takes_mapped {
            self.withdraw(run.clone());
            (run, (is_dirty, is_held)) = self.run_from(first)?;
        }
        sweep.looked += run.end - run.start;
        if is_held || is_dirty && sweep.failure.is_some() {
            return Some(run.end);
        }
        match if is_dirty { self.store(run.clone()) } else { Ok(()) } {
            Ok(()) => {
                self.take_out(run.clone());
                sweep.freed += run.end - run.start;
            }
            Err(errno) => sweep.failure = Some(errno),
        }
        Some(run.end)
    }
}

impl<B: Backing> Drop for Cache<B> {
    fn drop(&mut self) {
        self.remove(0..u64::MAX);
    }
}
