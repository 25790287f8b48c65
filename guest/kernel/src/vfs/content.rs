//! The bytes of regular files: what a file system supplies, and the checks around it.

use frame::memory::Page;

use super::{Inode, PAGE, Pages};
use crate::io::{Sink, Source, VecSink};
use crate::mm::{self, Fault};
use crate::prelude::*;

const MAX_SIZE: u64 = i64::MAX as u64;
const WRITE_SEALS: u32 = F_SEAL_WRITE | F_SEAL_FUTURE_WRITE;

/// The bytes of a regular file. With only `size` and `read` it is a read-only file that can be
/// mapped and run.
///
/// A file that changes must hand out the same pages that it reads and writes, so that mappings
/// agree, and must [revoke](Inode::revoke) those that it gives up. Permissions, seals, times and
/// inotify are seen to by the caller.
pub trait Content {
    fn size(&self) -> u64;

    /// Fills `sink` from `position` on, as far as the file goes. The sink may be a mapping of this
    /// very file, so nothing may be borrowed while it fills.
    fn read(&self, position: u64, sink: &mut dyn Sink) -> Result<usize>;

    /// Reads into a buffer of the kernel's, and returns the part that was filled.
    fn read_vec(&self, position: u64, most: usize) -> Vec<u8> {
        let mut sink = VecSink::new(most);
        self.read(position, &mut sink).map_or(Vec::new(), |_| sink.bytes)
    }

    /// The same, but it fails unless it gets all that the file has there.
    fn read_exactly(&self, position: u64, most: usize) -> Result<Vec<u8>> {
        let mut sink = VecSink::new(most);
        while sink.room() > 0 && self.read(position + sink.bytes.len() as u64, &mut sink)? > 0 {}
        Ok(sink.bytes)
    }

    /// The bytes that are not in holes, in whole pages.
    fn allocated(&self) -> u64 {
        self.size().next_multiple_of(PAGE)
    }

    /// The index of the first page from `first` on that is a hole, or that is not.
    fn seek_page(&self, first: u64, to_hole: bool) -> Option<u64> {
        Some(if to_hole { self.size().div_ceil(PAGE) } else { first })
    }

    /// Shows `visit` those pages of `range` that are at hand, so that they can be mapped ahead.
    fn visit_pages(&self, _range: Range<u64>, _visit: &mut dyn FnMut(u64, Page)) {}

    /// A process has mapped the file.
    fn note_mapped(&self, _inode: &Inode) {}

    /// Whether a shared mapping may write to the page at `index` without [asking](Self::page) first.
    fn may_write_unseen(&self, _index: u64) -> bool {
        false
    }

    /// A shared mapping is likely to write to these pages next. Allowing that saves a fault for each.
    fn expect_writes(&self, _inode: &Inode, _pages: Range<u64>) {}

    /// The page at `index`, which lies inside the file, for a mapping that may write through to it.
    fn page(&self, _inode: &Inode, index: u64, _writes_through: bool) -> Result<Page, Fault> {
        let mut sink = VecSink::new(PAGE_SIZE);
        self.read(index * PAGE, &mut sink).map_err(|_| Fault::BeyondFile)?;
        Ok(Page::zeroed().inspect(|page| page.write(0, &sink.bytes))?)
    }

    /// Whether it supplies the methods below.
    fn is_writable(&self) -> bool {
        false
    }

    /// Writes some of `source` at `position`, and grows the file to match.
    fn write(&self, _inode: &Inode, _position: u64, _source: &mut dyn Source) -> Result<usize> {
        Err(EROFS)
    }

    fn truncate(&self, _inode: &Inode, _size: u64) -> Result {
        Err(EROFS)
    }

    /// Takes all of `new` at once, in place of what it had.
    fn replace(&self, _inode: &Inode, _new: Pages) -> Result {
        Err(EROFS)
    }

    /// Finds the room for these pages, so that writing to them cannot run out of it.
    fn allocate(&self, _inode: &Inode, _pages: Range<u64>) -> Result {
        Err(EOPNOTSUPP)
    }

    /// Makes these bytes read as zeros, and frees the pages that lie wholly among them.
    fn punch_hole(&self, _inode: &Inode, _range: Range<u64>) -> Result {
        Err(EOPNOTSUPP)
    }
}

impl Inode {
    pub fn content(&self) -> Option<&dyn Content> {
        self.ops().as_content()
    }

    /// The first offset from `position` on that is in a hole, or that is not.
    pub fn seek(&self, position: u64, to_hole: bool) -> Result<u64> {
        let content = self.content().ok_or(EINVAL)?;
        ensure(position < content.size(), ENXIO)?;
        let index = content.seek_page(position / PAGE, to_hole).ok_or(ENXIO)?;
        let offset = (index * PAGE).clamp(position, content.size());
        ensure(to_hole || offset < content.size(), ENXIO).map(|()| offset)
    }

    pub fn write(&self, position: u64, source: &mut dyn Source) -> Result<usize> {
        let content = self.regular()?;
        let end = position.checked_add(source.remaining() as u64);
        let grows = end.filter(|&end| end <= MAX_SIZE).ok_or(EFBIG)? > content.size();
        self.ensure_unsealed(WRITE_SEALS | if grows { F_SEAL_GROW } else { 0 })?;
        let written = content.write(self, position, source)?;
        if written > 0 {
            self.modified();
        }
        Ok(written)
    }

    pub fn truncate(&self, size: u64) -> Result {
        let content = self.regular()?;
        ensure(size <= MAX_SIZE, EINVAL)?;
        if size != content.size() {
            self.ensure_unsealed(if size < content.size() { F_SEAL_SHRINK } else { F_SEAL_GROW })?;
        }
        content.truncate(self, size).map(|()| self.modified())
    }

    /// Gives a regular file all of `new` at once.
    pub fn replace_content(&self, new: Pages) -> Result {
        mm::file_changed(self);
        self.regular()?.replace(self, new)?;
        self.touch();
        self.drop_grant();
        Ok(())
    }

    /// Makes sure that writing to `range` cannot run out of room.
    pub fn allocate(&self, range: Range<u64>) -> Result {
        let content = self.regular()?;
        if range.end > content.size() {
            self.ensure_unsealed(F_SEAL_GROW)?;
        }
        content.allocate(self, range.start / PAGE..range.end.div_ceil(PAGE))
    }

    /// Makes `range` read as zeros.
    pub fn punch_hole(&self, range: Range<u64>) -> Result {
        let content = self.regular()?;
        self.ensure_unsealed(WRITE_SEALS)?;
        content.punch_hole(self, range).map(|()| self.modified())
    }

    /// The page at `index`, if it is at hand.
    pub fn cached_page(&self, index: u64) -> Option<Page> {
        let mut found = None;
        self.content()?.visit_pages(index..index + 1, &mut |_, page| found = Some(page));
        found
    }

    /// The page for a mapping, which may be one that writes through to the file.
    pub fn page_to_map(&self, index: u64, writes_through: bool) -> Result<Page, Fault> {
        let content = self.content().filter(|it| index < it.size().div_ceil(PAGE));
        let content = content.ok_or(Fault::BeyondFile)?;
        if writes_through {
            self.touch();
        }
        content.page(self, index, writes_through)
    }

    pub fn note_mapped(&self) {
        self.was_mapped.set(true);
        self.content().inspect(|content| content.note_mapped(self));
    }

    pub fn was_mapped(&self) -> bool {
        self.was_mapped.get()
    }

    /// Takes these pages out of all mappings, as [`mm::revoke`] does.
    pub fn revoke(&self, pages: Range<u64>, only_stand_ins: bool) {
        if self.was_mapped() {
            mm::revoke(self, pages, only_stand_ins);
        }
    }

    /// The `F_SEAL_` bits. Only a memfd can lack `F_SEAL_SEAL`.
    pub fn seals(&self) -> u32 {
        self.extras_if_any().and_then(|extras| extras.seals.get()).unwrap_or(F_SEAL_SEAL)
    }

    pub fn set_seals(&self, seals: u32) {
        self.extras().seals.set(Some(seals));
    }

    fn ensure_unsealed(&self, seals: u32) -> Result {
        ensure(self.seals() & seals == 0, EPERM)
    }

    fn regular(&self) -> Result<&dyn Content> {
        self.content().ok_or(if self.is_directory() { EISDIR } else { EINVAL })
    }

    fn modified(&self) {
        mm::file_changed(self);
        self.touch();
        self.drop_privileges();
        self.notify(IN_MODIFY);
    }
}
