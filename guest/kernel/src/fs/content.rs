//! The bytes of regular files: pages in RAM, over pages of the image, over holes.
//!
//! These same pages are what `mmap` maps, so reads, writes and mappings always agree. The bytes of
//! a page that lie past the end of the file are zero.

use core::cell::RefMut;

use frame::memory::{OutOfMemory, Page};

use super::{Inode, erofs};
use crate::arch::rewrite::{self, Code};
use crate::io::{Sink, Source, pour};
use crate::mm::{self, Fault, oom};
use crate::prelude::*;

const PAGE: u64 = PAGE_SIZE as u64;
const MAX_SIZE: u64 = i64::MAX as u64;

frame::global! {
    static STORED_PAGES: Cell<u64> = Cell::new(0);
}

/// The RAM that all files' contents take.
pub fn stored_bytes() -> u64 {
    STORED_PAGES.get() * PAGE
}

/// The content of a regular file.
pub struct Content {
    size: Cell<u64>,
    /// As much of the image's file as has not been truncated away.
    image: Cell<erofs::Data>,
    pages: RefCell<BTreeMap<u64, Page>>,
    was_mapped: Cell<bool>,
    code: RefCell<Option<Box<Code>>>,
    /// `F_SEAL_` bits. Only a memfd can lack `F_SEAL_SEAL`.
    pub seals: Cell<u32>,
}

impl Default for Content {
    fn default() -> Self {
        Self::over(erofs::Data::default())
    }
}

impl Content {
    pub(super) fn over(image: erofs::Data) -> Self {
        let (size, image) = (Cell::new(image.blocks.len() as u64), Cell::new(image));
        Self {
            size,
            image,
            pages: RefCell::default(),
            was_mapped: Cell::new(false),
            code: RefCell::default(),
            seals: Cell::new(F_SEAL_SEAL),
        }
    }

    pub fn size(&self) -> u64 {
        self.size.get()
    }

    /// The bytes that are not in holes, in whole pages.
    pub fn allocated(&self) -> u64 {
        let (pages, in_image) = (self.pages.borrow(), self.image_pages());
        (in_image + (pages.len() - pages.range(..in_image).count()) as u64) * PAGE
    }

    pub fn was_mapped(&self) -> bool {
        self.was_mapped.get()
    }

    /// What is kept about a file that is run. From now on this is one.
    pub fn code(&self) -> RefMut<'_, Code> {
        RefMut::map(self.code.borrow_mut(), |code| &mut **code.get_or_insert_default())
    }

    /// The same, if it is one already.
    pub fn known_code(&self) -> Option<RefMut<'_, Code>> {
        RefMut::filter_map(self.code.borrow_mut(), Option::as_deref_mut).ok()
    }

    /// Shows `visit` each page of `range` that is neither a hole nor past the end.
    pub fn visit_pages(&self, range: Range<u64>, mut visit: impl FnMut(u64, Page)) {
        let (pages, in_image) = (self.pages.borrow(), self.image_pages());
        let end = range.end.min(self.size().div_ceil(PAGE));
        for index in range.start..end.min(in_image) {
            self.page_in(&pages, index).into_iter().for_each(|page| visit(index, page));
        }
        for (&index, page) in pages.range(range.start.max(in_image).min(end)..end) {
            visit(index, page.clone());
        }
    }

    /// The first offset from `position` on that is in a hole, or that is not.
    pub fn seek(&self, position: u64, to_hole: bool) -> Result<u64> {
        ensure(position < self.size(), ENXIO)?;
        let (pages, first, in_image) = (self.pages.borrow(), position / PAGE, self.image_pages());
        let index = if to_hole {
            (first.max(in_image)..).find(|index| !pages.contains_key(index))
        } else {
            (first < in_image)
                .then_some(first)
                .or_else(|| pages.range(first..).next().map(|(&index, _)| index))
        };
        let offset = (index.ok_or(ENXIO)? * PAGE).clamp(position, self.size());
        ensure(to_hole || offset < self.size(), ENXIO).map(|()| offset)
    }

    pub fn read(&self, position: u64, sink: &mut dyn Sink) -> Result<usize> {
        let total = self.size().saturating_sub(position).min(sink.room() as u64) as usize;
        pour(total, |done| {
            let (index, part) = span(position + done as u64, total - done);
            // The sink may be a mapping of this very file, so nothing is borrowed while it fills.
            let page = self.pages.borrow().get(&index).cloned();
            let in_image = self
                .image
                .get()
                .blocks
                .get(position as usize + done..)
                .and_then(|rest| rest.get(..part.len()));
            if let (None, Some(bytes)) = (&page, in_image) {
                return sink.put_some(bytes);
            }
            let bytes = &mut [0; PAGE_SIZE][part.clone()];
            page.or_else(|| self.image_page(index)).inspect(|page| page.read(part.start, bytes));
            sink.put_some(bytes)
        })
    }

    /// Reads into a buffer of the kernel's, and returns the part that was filled.
    pub fn read_vec(&self, position: u64, most: usize) -> Vec<u8> {
        let mut sink = crate::io::VecSink::new(most);
        self.read(position, &mut sink).map_or(Vec::new(), |_| sink.bytes)
    }

    /// Adds to a content that no file has yet.
    pub fn append(&self, bytes: &[u8]) -> Result<usize> {
        pour(bytes.len(), |done| {
            let (index, part) = span(self.size(), bytes.len() - done);
            if part.start == 0 {
                oom::make_room_for_file()?;
                self.pages.borrow_mut().insert(index, Page::zeroed().map_err(|_| ENOSPC)?);
                STORED_PAGES.update(|pages| pages + 1);
            }
            self.pages.borrow()[&index].write(part.start, &bytes[done..done + part.len()]);
            self.size.update(|size| size + part.len() as u64);
            Ok(part.len())
        })
    }

    fn image_pages(&self) -> u64 {
        self.image.get().blocks.len().div_ceil(PAGE_SIZE) as u64
    }

    fn image_page(&self, index: u64) -> Option<Page> {
        (index < self.image_pages())
            .then(|| Page::of_image(self.image.get().first_page + index as usize))?
    }

    fn page_in(&self, pages: &BTreeMap<u64, Page>, index: u64) -> Option<Page> {
        pages.get(&index).cloned().or_else(|| self.image_page(index))
    }

    fn is_hole(&self, index: u64) -> bool {
        index >= self.image_pages() && !self.pages.borrow().contains_key(&index)
    }

    fn release(&self, range: Range<u64>) {
        let released = self.pages.borrow_mut().extract_if(range, |_, _| true).count();
        STORED_PAGES.update(|pages| pages - released as u64);
    }

    fn ensure_unsealed(&self, seals: u32) -> Result {
        ensure(self.seals.get() & seals == 0, EPERM)
    }
}

impl PartialEq for Content {
    fn eq(&self, other: &Self) -> bool {
        let is_same_at = |at| self.read_vec(at, PAGE_SIZE) == other.read_vec(at, PAGE_SIZE);
        self.size() == other.size() && (0..self.size()).step_by(PAGE_SIZE).all(is_same_at)
    }
}

impl Drop for Content {
    fn drop(&mut self) {
        STORED_PAGES.update(|pages| pages - self.pages.get_mut().len() as u64);
    }
}

/// The page that holds `position`, and the part of it that up to `length` bytes from there cover.
fn span(position: u64, length: usize) -> (u64, Range<usize>) {
    let start = (position % PAGE) as usize;
    (position / PAGE, start..PAGE_SIZE.min(start + length))
}

impl Inode {
    pub fn write(&self, position: u64, source: &mut dyn Source) -> Result<usize> {
        let (content, total) = (self.regular()?, source.remaining());
        ensure(position.checked_add(total as u64).is_some_and(|end| end <= MAX_SIZE), EFBIG)?;
        let grows = position + total as u64 > content.size();
        content.ensure_unsealed(
            F_SEAL_WRITE | F_SEAL_FUTURE_WRITE | if grows { F_SEAL_GROW } else { 0 },
        )?;
        let written = pour(total, |done| {
            let (index, part) = span(position + done as u64, total - done);
            let bytes = &mut [0; PAGE_SIZE][part.clone()];
            source.take(bytes)?;
            self.page_to_write(content, index)?.write(part.start, bytes);
            content.size.update(|size| size.max(index * PAGE + part.end as u64));
            Ok(bytes.len())
        })?;
        if written > 0 {
            self.modified();
        }
        Ok(written)
    }

    pub fn truncate(&self, size: u64) -> Result {
        let content = self.regular()?;
        ensure(size <= MAX_SIZE, EINVAL)?;
        if size < content.size() {
            content.ensure_unsealed(F_SEAL_SHRINK)?;
            self.zero(content, size..size.next_multiple_of(PAGE))?;
            let mut image = content.image.get();
            image.blocks = &image.blocks[..image.blocks.len().min(size as usize)];
            content.image.set(image);
            self.release(content, size.div_ceil(PAGE)..u64::MAX);
        } else if size > content.size() {
            content.ensure_unsealed(F_SEAL_GROW)?;
        }
        content.size.set(size);
        self.modified();
        Ok(())
    }

    /// Gives a regular file all of `new` at once.
    pub fn replace_content(&self, new: Content) {
        let Some(content) = self.content() else { return };
        rewrite::undo(self);
        self.release(content, 0..MAX_SIZE.div_ceil(PAGE));
        content.size.swap(&new.size);
        content.image.swap(&new.image);
        content.pages.swap(&new.pages);
        self.touch();
    }

    /// Gives `range` pages of its own, so that writing there cannot run out of room.
    pub fn allocate(&self, range: Range<u64>) -> Result {
        let (content, pages) = (self.regular()?, range.start / PAGE..range.end.div_ceil(PAGE));
        if range.end > content.size() {
            content.ensure_unsealed(F_SEAL_GROW)?;
        }
        let owned = content.pages.borrow().range(pages.clone()).count() as u64;
        oom::find_room_for_files((pages.end - pages.start - owned) * PAGE)?;
        pages
            .into_iter()
            .try_for_each(|index| self.own_page(content, index).map(drop))
            .map_err(|_| ENOSPC)
    }

    /// Makes `range` read as zeros, freeing the pages that lie wholly inside it.
    pub fn punch_hole(&self, range: Range<u64>) -> Result {
        let content = self.regular()?;
        content.ensure_unsealed(F_SEAL_WRITE | F_SEAL_FUTURE_WRITE)?;
        // A page of the image cannot be freed, only covered with zeros.
        let first = range.start.div_ceil(PAGE).max(content.image_pages());
        let last = (range.end / PAGE).max(first);
        self.zero(content, range.start..range.end.min(first * PAGE))?;
        self.zero(content, (last * PAGE).max(range.start)..range.end)?;
        self.release(content, first..last);
        self.modified();
        Ok(())
    }

    pub fn note_mapped(&self) {
        self.content().inspect(|content| content.was_mapped.set(true));
    }

    /// The page for a mapping: one in RAM if the mapping is to write through to the file.
    pub fn page_to_map(&self, index: u64, writes_through: bool) -> Result<Page, Fault> {
        let content = self
            .content()
            .filter(|it| index < it.size().div_ceil(PAGE))
            .ok_or(Fault::BeyondFile)?;
        if writes_through {
            self.touch();
        } else if let Some(page) = content.page_in(&content.pages.borrow(), index) {
            return Ok(page);
        }
        Ok(self.own_page(content, index)?)
    }

    fn regular(&self) -> Result<&Content> {
        self.content().ok_or(if self.is_directory() { EISDIR } else { EINVAL })
    }

    fn modified(&self) {
        rewrite::undo(self);
        self.touch();
        self.drop_privileges();
        self.announce(IN_MODIFY);
    }

    fn page_to_write(&self, content: &Content, index: u64) -> Result<Page> {
        if let Some(page) = content.pages.borrow().get(&index) {
            return Ok(page.clone());
        }
        oom::make_room_for_file()?;
        self.own_page(content, index).map_err(|_| ENOSPC)
    }

    /// The page in RAM at `index`, made if it is still the image's or a hole.
    fn own_page(&self, content: &Content, index: u64) -> Result<Page, OutOfMemory> {
        let page = match content.page_in(&content.pages.borrow(), index) {
            Some(page) if !page.is_image() => return Ok(page),
            Some(page) => page.duplicate()?,
            None => Page::zeroed()?,
        };
        content.pages.borrow_mut().insert(index, page.clone());
        STORED_PAGES.update(|pages| pages + 1);
        if content.was_mapped() && index < content.image_pages() {
            mm::revoke(self, index..index + 1, true);
        }
        Ok(page)
    }

    fn zero(&self, content: &Content, range: Range<u64>) -> Result {
        let mut position = range.start;
        while position < range.end {
            let (index, part) = span(position, (range.end - position) as usize);
            position += part.len() as u64;
            if !content.is_hole(index) {
                self.own_page(content, index).map_err(|_| ENOSPC)?.zero(part);
            }
        }
        Ok(())
    }

    fn release(&self, content: &Content, pages: Range<u64>) {
        if content.was_mapped() {
            mm::revoke(self, pages.clone(), false);
        }
        content.release(pages);
    }
}
