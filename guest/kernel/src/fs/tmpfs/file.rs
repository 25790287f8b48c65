//! Regular files: pages of their own, over pages of the lower layer, over holes.
//!
//! These same pages are what `mmap` maps, so reads, writes and mappings always agree. The bytes of
//! a page that lie past the end of the file are zero.

use core::cell::Ref;

use frame::memory::{OutOfMemory, Page};

use super::lower::{Lower, Nothing};
use crate::io::{Sink, Source, copy_in_steps};
use crate::mm::{self, Fault};
use crate::prelude::*;
use crate::vfs::{Content, Inode, InodeOps, PAGE, Pages, span};

pub struct TmpfsFile<L> {
    /// Replaced only as a whole, so it can stay borrowed while a sink fills.
    own: RefCell<Pages>,
    lower: L,
    /// How many of the lower file's pages have not been truncated away.
    lower_pages: Cell<u64>,
    /// A mapping may have the shared zeros in place of a hole that it has read.
    has_mapped_holes: Cell<bool>,
}

impl TmpfsFile<Nothing> {
    pub fn new(own: Pages) -> Self {
        Self::with(own, Nothing, 0)
    }
}

impl<L: Lower> TmpfsFile<L> {
    pub fn over(lower: L) -> Self {
        let (own, size) = (Pages::default(), lower.bytes().len() as u64);
        own.size.set(size);
        Self::with(own, lower, size.div_ceil(PAGE))
    }

    fn with(own: Pages, lower: L, lower_pages: u64) -> Self {
        Self {
            own: own.into(),
            lower,
            lower_pages: lower_pages.into(),
            has_mapped_holes: false.into(),
        }
    }

    fn own(&self) -> Ref<'_, Pages> {
        self.own.borrow()
    }

    /// Whether the page at `index` is still the lower file's.
    fn is_lower(&self, index: u64) -> bool {
        index < self.lower_pages.get() && !self.own().has(index)
    }

    fn lower_page(&self, index: u64) -> Option<Page> {
        self.is_lower(index).then(|| self.lower.page(index))?
    }

    /// A copy of what shows at `index`, where the file has no page of its own.
    fn copy_up(&self, index: u64) -> Result<Page, OutOfMemory> {
        self.lower_page(index).map_or_else(Page::zeroed, |page| page.duplicate())
    }

    fn write_page(&self, inode: &Inode, index: u64, offset: usize, bytes: &[u8]) -> Result {
        let was_lower = self.is_lower(index);
        self.own().write(index, offset, bytes, || self.copy_up(index))?;
        if inode.was_mapped() {
            self.own().note_mapped(inode);
        }
        if was_lower || self.has_mapped_holes.get() {
            inode.revoke(index..index + 1, true);
        }
        Ok(())
    }

    fn zero(&self, inode: &Inode, range: Range<u64>) -> Result {
        let mut position = range.start;
        while position < range.end {
            let (index, part) = span(position, (range.end - position) as usize);
            position += part.len() as u64;
            if index < self.lower_pages.get() || self.own().has(index) {
                self.write_page(inode, index, part.start, &[0; PAGE_SIZE][part])?;
            }
        }
        Ok(())
    }

    /// These pages are about to be no holes, or to change.
    fn revoke_zeros(&self, inode: &Inode, pages: Range<u64>) {
        if self.has_mapped_holes.get() {
            inode.revoke(pages, true);
        }
    }

    fn release(&self, inode: &Inode, pages: Range<u64>) {
        inode.revoke(pages.clone(), false);
        self.own().remove(pages);
    }
}

impl<L: Lower> InodeOps for TmpfsFile<L> {
    fn as_content(&self) -> Option<&dyn Content> {
        Some(self)
    }
}

impl<L: Lower> Content for TmpfsFile<L> {
    fn size(&self) -> u64 {
        self.own().size.get()
    }

    fn read(&self, position: u64, sink: &mut dyn Sink) -> Result<usize> {
        let total = Content::size(self).saturating_sub(position).min(sink.room() as u64) as usize;
        let (end, mut buffer) = ((position + total as u64).div_ceil(PAGE), None);
        copy_in_steps(total, |done| {
            if let count @ 1.. = self.own().stream(position + done as u64, total - done, sink) {
                return Ok(count);
            }
            let (index, part) = span(position + done as u64, total - done);
            if self.is_lower(index)
                && let Some(rest) = self.lower.bytes().get(position as usize + done..)
                && let Some(bytes) = rest.get(..part.len())
            {
                return sink.put_some(bytes);
            }
            let bytes = &mut buffer.get_or_insert([0; PAGE_SIZE])[part.clone()];
            if !self.own().read(index, part.start, bytes, end - index)? {
                match self.lower_page(index) {
                    Some(page) => page.read(part.start, bytes),
                    None => bytes.fill(0),
                }
            }
            sink.put_some(bytes)
        })
    }

    fn allocated(&self) -> u64 {
        let (own, in_lower) = (self.own(), self.lower_pages.get());
        (in_lower + own.count() - own.count_in(0..in_lower)) * PAGE
    }

    fn seek_page(&self, first: u64, to_hole: bool) -> Option<u64> {
        match self.lower_pages.get() {
            in_lower if to_hole => Some(self.own().next_hole(first.max(in_lower))),
            in_lower if first < in_lower => Some(first),
            _ => self.own().next(first),
        }
    }

    fn visit_pages(&self, range: Range<u64>, visit: &mut dyn FnMut(u64, Page)) {
        let end = range.end.min(Content::size(self).div_ceil(PAGE));
        let own = self.own();
        for index in (range.start..end.min(self.lower_pages.get())).filter(|&it| !own.has(it)) {
            if let Some(page) = self.lower.page(index) {
                visit(index, page);
            }
        }
        own.visit(range.start.min(end)..end, |index, page| visit(index, page.clone()));
    }

    fn note_mapped(&self, inode: &Inode) {
        self.own().note_mapped(inode);
    }

    fn may_write_unseen(&self, index: u64) -> bool {
        self.own().is_dirty(index)
    }

    fn expect_writes(&self, inode: &Inode, pages: Range<u64>) {
        self.revoke_zeros(inode, pages.clone());
        self.own().mark_dirty(pages);
    }

    fn page(&self, inode: &Inode, index: u64, writes_through: bool) -> Result<Page, Fault> {
        let (own, lower) = (self.own(), self.lower_page(index));
        match &lower {
            Some(page) if !writes_through => return Ok(page.clone()),
            // Shared memory that is read is about to be written, as a rule.
            None if !writes_through && !own.has(index) && !own.is_pinned() => {
                self.has_mapped_holes.set(true);
                return Ok(mm::zeros()?);
            }
            _ => {}
        }
        let page = own.page_to_map(inode, index, writes_through, || self.copy_up(index))?;
        if lower.is_some() || writes_through && self.has_mapped_holes.get() {
            inode.revoke(index..index + 1, true);
        }
        Ok(page)
    }

    fn is_writable(&self) -> bool {
        true
    }

    fn write(&self, inode: &Inode, position: u64, source: &mut dyn Source) -> Result<usize> {
        let (total, mut buffer) = (source.remaining(), [0; PAGE_SIZE]);
        copy_in_steps(total, |done| {
            let (index, part) = span(position + done as u64, total - done);
            let bytes = &mut buffer[part.clone()];
            source.take(bytes)?;
            self.write_page(inode, index, part.start, bytes)?;
            self.own().size.update(|size| size.max(index * PAGE + part.end as u64));
            Ok(bytes.len())
        })
    }

    fn truncate(&self, inode: &Inode, size: u64) -> Result {
        if size < Content::size(self) {
            self.zero(inode, size..size.next_multiple_of(PAGE))?;
            self.lower_pages.update(|pages| pages.min(size.div_ceil(PAGE)));
            self.release(inode, size.div_ceil(PAGE)..u64::MAX);
        }
        self.own().size.set(size);
        Ok(())
    }

    fn replace(&self, inode: &Inode, mut new: Pages) -> Result {
        new.charge_to(self.own().quota());
        inode.revoke(0..u64::MAX, false);
        self.lower_pages.set(0);
        if inode.was_mapped() {
            new.note_mapped(inode);
        }
        self.own.replace(new);
        Ok(())
    }

    fn allocate(&self, inode: &Inode, pages: Range<u64>) -> Result {
        self.own().check_room(pages.clone())?;
        let middle = self.lower_pages.get().clamp(pages.start, pages.end);
        (pages.start..middle).try_for_each(|index| self.write_page(inode, index, 0, &[]))?;
        self.revoke_zeros(inode, pages.clone());
        self.own().fill(middle..pages.end)
    }

    fn punch_hole(&self, inode: &Inode, range: Range<u64>) -> Result {
        // A page of the lower file cannot be freed, only covered with zeros.
        let first = range.start.div_ceil(PAGE).max(self.lower_pages.get());
        let last = (range.end / PAGE).max(first);
        self.zero(inode, range.start..range.end.min(first * PAGE))?;
        self.zero(inode, (last * PAGE).max(range.start)..range.end)?;
        self.release(inode, first..last);
        Ok(())
    }
}
