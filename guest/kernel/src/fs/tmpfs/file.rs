//! Regular files: pages in RAM, over pages of the lower layer, over holes.
//!
//! These same pages are what `mmap` maps, so reads, writes and mappings always agree. The bytes of
//! a page that lie past the end of the file are zero.

use frame::memory::{OutOfMemory, Page};

use super::lower::{Lower, Nothing};
use crate::io::{Sink, Source, copy_in_steps};
use crate::mm::{Fault, oom};
use crate::prelude::*;
use crate::vfs::{Content, Inode, InodeOps, PAGE, Pages, span};

pub struct TmpfsFile<L> {
    own: Pages,
    lower: L,
    /// How many of the lower file's pages have not been truncated away.
    lower_pages: Cell<u64>,
}

impl TmpfsFile<Nothing> {
    pub fn new(own: Pages) -> Self {
        Self { own, lower: Nothing, lower_pages: Cell::new(0) }
    }
}

impl<L: Lower> TmpfsFile<L> {
    pub fn over(lower: L) -> Self {
        let (own, size) = (Pages::default(), lower.bytes().len() as u64);
        own.size.set(size);
        Self { own, lower, lower_pages: Cell::new(size.div_ceil(PAGE)) }
    }

    fn is_in_lower(&self, index: u64) -> bool {
        index < self.lower_pages.get()
    }

    fn lower_page(&self, index: u64) -> Option<Page> {
        self.is_in_lower(index).then(|| self.lower.page(index))?
    }

    /// None in a hole.
    fn any_page(&self, index: u64) -> Option<Page> {
        self.own.get(index).or_else(|| self.lower_page(index))
    }

    /// The page in RAM at `index`, made if it is still the lower file's or a hole.
    fn own_page(&self, inode: &Inode, index: u64) -> Result<Page, OutOfMemory> {
        if let Some(page) = self.own.get(index) {
            return Ok(page);
        }
        let page = self.lower_page(index).map_or_else(Page::zeroed, |page| page.duplicate())?;
        self.own.insert(index, page.clone());
        if self.is_in_lower(index) {
            inode.revoke(index..index + 1, true);
        }
        Ok(page)
    }

    fn page_to_write(&self, inode: &Inode, index: u64) -> Result<Page> {
        if let Some(page) = self.own.get(index) {
            return Ok(page);
        }
        oom::make_room_for_file()?;
        self.own_page(inode, index).map_err(|_| ENOSPC)
    }

    fn zero(&self, inode: &Inode, range: Range<u64>) -> Result {
        let mut position = range.start;
        while position < range.end {
            let (index, part) = span(position, (range.end - position) as usize);
            position += part.len() as u64;
            if self.any_page(index).is_some() {
                self.own_page(inode, index).map_err(|_| ENOSPC)?.zero(part);
            }
        }
        Ok(())
    }

    fn release(&self, inode: &Inode, pages: Range<u64>) {
        inode.revoke(pages.clone(), false);
        self.own.remove(pages);
    }
}

impl<L: Lower> InodeOps for TmpfsFile<L> {
    fn as_content(&self) -> Option<&dyn Content> {
        Some(self)
    }
}

impl<L: Lower> Content for TmpfsFile<L> {
    fn size(&self) -> u64 {
        self.own.size.get()
    }

    fn read(&self, position: u64, sink: &mut dyn Sink) -> Result<usize> {
        let total = self.own.size.get().saturating_sub(position).min(sink.room() as u64) as usize;
        copy_in_steps(total, |done| {
            let (index, part) = span(position + done as u64, total - done);
            let page = self.own.get(index);
            if page.is_none()
                && self.is_in_lower(index)
                && let Some(rest) = self.lower.bytes().get(position as usize + done..)
                && let Some(bytes) = rest.get(..part.len())
            {
                return sink.put_some(bytes);
            }
            let bytes = &mut [0; PAGE_SIZE][part.clone()];
            page.or_else(|| self.lower_page(index)).inspect(|page| page.read(part.start, bytes));
            sink.put_some(bytes)
        })
    }

    fn allocated(&self) -> u64 {
        let (own, in_lower) = (self.own.all(), self.lower_pages.get());
        (in_lower + (own.len() - own.range(..in_lower).count()) as u64) * PAGE
    }

    fn seek_page(&self, first: u64, to_hole: bool) -> Option<u64> {
        let own = self.own.all();
        if to_hole {
            (first.max(self.lower_pages.get())..).find(|index| !own.contains_key(index))
        } else if self.is_in_lower(first) {
            Some(first)
        } else {
            own.range(first..).next().map(|(&index, _)| index)
        }
    }

    fn visit_pages(&self, range: Range<u64>, visit: &mut dyn FnMut(u64, Page)) {
        let (own, in_lower) = (self.own.all(), self.lower_pages.get());
        let end = range.end.min(self.own.size.get().div_ceil(PAGE));
        for index in range.start..end.min(in_lower) {
            if let Some(page) = own.get(&index).cloned().or_else(|| self.lower.page(index)) {
                visit(index, page);
            }
        }
        for (&index, page) in own.range(range.start.max(in_lower).min(end)..end) {
            visit(index, page.clone());
        }
    }

    fn page(&self, inode: &Inode, index: u64, writes_through: bool) -> Result<Page, Fault> {
        match self.any_page(index) {
            Some(page) if !writes_through => Ok(page),
            _ => Ok(self.own_page(inode, index)?),
        }
    }

    fn is_writable(&self) -> bool {
        true
    }

    fn write(&self, inode: &Inode, position: u64, source: &mut dyn Source) -> Result<usize> {
        let total = source.remaining();
        copy_in_steps(total, |done| {
            let (index, part) = span(position + done as u64, total - done);
            let bytes = &mut [0; PAGE_SIZE][part.clone()];
            source.take(bytes)?;
            self.page_to_write(inode, index)?.write(part.start, bytes);
            self.own.size.update(|size| size.max(index * PAGE + part.end as u64));
            Ok(bytes.len())
        })
    }

    fn truncate(&self, inode: &Inode, size: u64) -> Result {
        if size < self.own.size.get() {
            self.zero(inode, size..size.next_multiple_of(PAGE))?;
            self.lower_pages.update(|pages| pages.min(size.div_ceil(PAGE)));
            self.release(inode, size.div_ceil(PAGE)..u64::MAX);
        }
        self.own.size.set(size);
        Ok(())
    }

    fn replace(&self, inode: &Inode, new: Pages) -> Result {
        self.release(inode, 0..u64::MAX);
        self.lower_pages.set(0);
        self.own.swap(&new);
        Ok(())
    }

    fn allocate(&self, inode: &Inode, mut pages: Range<u64>) -> Result {
        let owned = self.own.all().range(pages.clone()).count() as u64;
        oom::find_room_for_files((pages.end - pages.start - owned) * PAGE)?;
        pages.try_for_each(|index| self.own_page(inode, index).map(drop)).map_err(|_| ENOSPC)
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
