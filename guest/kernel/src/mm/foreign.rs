//! Reaching into the memory of another process, as debuggers and core dumps do.
//!
//! A read maps nothing, and finds a file's own bytes where the process has [rewritten](rewrite) ones.

use frame::memory::Page;

use super::fault::{allowed, is_stand_in};
use super::{Area, Backing, Fault, Intent, Memory, oom, page_floor, zeros};
use crate::arch::rewrite;
use crate::io::{Sink, Source, copy_in_steps};
use crate::prelude::*;

/// Whether the protection of an area binds one who reaches into it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Reach {
    AsOwner,
    /// Anything can be read, and anything private can be written.
    AsDebugger,
}

impl Area {
    /// Whether `page`, which is mapped at `at`, is anonymous memory and no file's.
    pub fn owns(&self, at: usize, page: &Page) -> bool {
        let of_file = || self.file_page(at).and_then(|(inode, index)| inode.cached_page(index));
        !(self.is_shared
            || matches!(self.backing, Backing::Kernel(_))
            || is_stand_in(page)
            || of_file().is_some_and(|it| it.id() == page.id())
            || rewrite::is_rewritten(self, at, page))
    }
}

impl Memory {
    /// Fills `sink` from `address` on, up to `most` bytes and as far as they can be read.
    pub fn peek(
        &self,
        address: usize,
        most: usize,
        sink: &mut dyn Sink,
        reach: Reach,
    ) -> Result<usize> {
        self.in_pages(address, most.min(sink.room()), &mut |area, at, bytes| {
            ensure(area.access().read || reach == Reach::AsDebugger, EFAULT)?;
            match self.content_at(area, page_floor(at))? {
                Some(page) => page.read(at % PAGE_SIZE, bytes),
                None => bytes.fill(0),
            }
            sink.put(bytes)
        })
    }

    /// Writes up to `most` bytes of `source` from `address` on, as far as they can be written.
    pub fn poke(
        &self,
        address: usize,
        most: usize,
        source: &mut dyn Source,
        reach: Reach,
    ) -> Result<usize> {
        self.in_pages(address, most.min(source.remaining()), &mut |area, at, bytes| {
            if area.access().write {
                self.resolve(at, Intent::Write).or(Err(EFAULT))?;
                return source.take(bytes).and_then(|()| self.write_bytes(at, bytes));
            }
            let is_clock = matches!(area.backing, Backing::Kernel(_)) && !area.access().execute;
            ensure(reach == Reach::AsDebugger && !area.is_shared && !is_clock, EFAULT)?;
            source.take(bytes)?;
            self.own_copy_at(area, page_floor(at)).map(|page| page.write(at % PAGE_SIZE, bytes))
        })
    }

    /// What the page at `at` holds, or none if that is zeros which were never touched.
    pub fn content_at(&self, area: &Area, at: usize) -> Result<Option<Page>> {
        let present = self.space.borrow().get(at).map(|(page, _)| page);
        let present = present.filter(|page| !rewrite::is_rewritten(area, at, page));
        let Some((inode, index)) = area.file_page(at).filter(|_| present.is_none()) else {
            return Ok(present);
        };
        loop {
            match inode.page_to_map(index, false) {
                Err(Fault::OutOfMemory) if oom::make_room() => {}
                outcome => return outcome.map(Some).or(Err(EFAULT)),
            }
        }
    }

    /// Shows `visit` what `range`, in `area`, holds, but for holes and pages that were never touched.
    pub fn visit_content(
        &self,
        area: &Area,
        range: Range<usize>,
        visit: &mut dyn FnMut(usize, &Page) -> Result,
    ) -> Result {
        // A mapping can be vast, so its file's holes are passed in one step each.
        let next_data = |at: usize| {
            let (inode, index) = area.file_page(at)?;
            let pages = inode.content()?.seek_page(index, false)?.checked_sub(index)?;
            (pages as usize).checked_mul(PAGE_SIZE)?.checked_add(at).filter(|&it| it < range.end)
        };
        let mut start = range.start;
        while start < range.end {
            let data = next_data(start);
            let hole = start..data.unwrap_or(range.end);
            start = hole.end + PAGE_SIZE;
            self.pages(hole).try_for_each(|(at, page, _)| visit(at, &page))?;
            if let Some(at) = data
                && let Ok(Some(page)) = self.content_at(area, at)
            {
                visit(at, &page)?;
            }
        }
        Ok(())
    }

    /// Whether a private `area` has any page that is not simply its file's.
    pub fn has_own_pages(&self, area: &Area) -> bool {
        self.pages(area.range.clone()).any(|(at, page, _)| area.owns(at, &page))
    }

    /// Gives `at` a page that nothing else has, without leave for the program to write to it.
    fn own_copy_at(&self, area: &Area, at: usize) -> Result<Page> {
        // The next program must not find a breakpoint where its own code is about to be.
        self.origin.set(None);
        let is_own = self.space.borrow().is_exclusive(at);
        let page = self.content_at(area, at)?.map_or_else(zeros, Ok)?;
        if is_own {
            return Ok(page);
        }
        let copy = oom::retry(|| page.duplicate())?;
        let access = allowed(area, at, &copy);
        oom::retry(|| self.space.borrow_mut().map(at, copy.clone(), access)).map(|()| copy)
    }

    /// Gives `copy` the area, the address and a buffer for each part of a range that lies in one page.
    fn in_pages(
        &self,
        address: usize,
        length: usize,
        copy: &mut dyn FnMut(&Area, usize, &mut [u8]) -> Result,
    ) -> Result<usize> {
        let mut buffer = [0; PAGE_SIZE];
        copy_in_steps(length, |done| {
            let at = address.checked_add(done).ok_or(EFAULT)?;
            let count = (PAGE_SIZE - at % PAGE_SIZE).min(length - done);
            copy(&self.area_at(at).ok_or(EFAULT)?, at, &mut buffer[..count]).map(|()| count)
        })
    }
}
