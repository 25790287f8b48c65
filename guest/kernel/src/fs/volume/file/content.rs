//! Reading a host's file through the cache, and writing straight to it.

use abi::volume::{Action, Answer, MAX_DATA, Mode};
use frame::memory::Page;
use frame::window::{self, Slot};

use super::VolumeFile;
use crate::fs::volume::DATA;
use crate::io::{Sink, Source, copy_in_steps};
use crate::mm::Fault;
use crate::prelude::*;
use crate::vfs::{Content, Inode, PAGE, Pages, span};

impl VolumeFile {
    /// What takes the changes in an overlay: a copy of up to `size` bytes. None if the host takes them.
    fn overlay(&self, inode: &Inode, size: u64) -> Result<Option<&dyn Content>> {
        match self.node().volume.mode {
            Mode::ReadOnly => Err(EROFS),
            Mode::Overlay => self.copy_up(inode, size).map(|()| self.own.get()?.as_content()),
            Mode::ReadWrite => Ok(None),
        }
    }

    /// Has the host change the file. `follow` does the same to the cached pages.
    fn change(&self, action: Action, follow: impl FnOnce(&Answer)) -> Result<Answer> {
        let answer = self.cache.backing.call(action, DATA)?;
        follow(&answer);
        self.node().note_own_change(&answer);
        self.cache.backing.is_doubtful.update(|was| was || answer.attributes.is_recent);
        Ok(answer)
    }

    /// Writes the `len` bytes that are in the window.
    fn write_staged(&self, at: Option<u64>, len: usize) -> Result<usize> {
        let follow = |answer: &Answer| {
            let (start, total) = (at.unwrap_or(answer.former.size), answer.len as usize);
            let _ = copy_in_steps(total, |done| {
                let (index, part) = span(start + done as u64, total - done);
                if let Some(page) = self.cache.get_to_update(index) {
                    let bytes = &mut [0; PAGE_SIZE][part.clone()];
                    window::read(Slot::MESSAGE, DATA + done, bytes);
                    page.write(part.start, bytes);
                }
                Ok(part.len())
            });
        };
        let write = Action::Write { file: self.node().id, at, len: len as u32 };
        self.change(write, follow).map(|answer| answer.len as usize)
    }

    /// Makes the cached bytes of `range` zeros.
    fn clear(&self, range: Range<u64>) {
        let whole = range.start.div_ceil(PAGE)..range.end / PAGE;
        for index in [range.start / PAGE, range.end / PAGE] {
            let within = |at: u64| at.saturating_sub(index * PAGE).min(PAGE) as usize;
            let part = within(range.start)..within(range.end);
            self.cache.get_to_update(index).inspect(|page| page.zero(part));
        }
        if !whole.is_empty() {
            self.cache.withdraw(whole.clone());
            self.cache.remove(whole);
        }
    }

    fn reserve(&self, range: Range<u64>, makes_hole: bool) -> Result {
        let (file, at, len) = (self.node().id, range.start, range.end - range.start);
        let follow = |_: &Answer| {
            if makes_hole {
                self.clear(range);
            }
        };
        self.change(Action::Allocate { file, at, len, makes_hole }, follow).map(drop)
    }

    /// Writes all of `pages` to the host's file, which is empty.
    pub fn fill_from(&self, inode: &Inode, pages: Pages) -> Result {
        let own = crate::fs::tmpfs::file(pages);
        let content = own.as_content().ok_or(EIO)?;
        let mut position = 0;
        while position < content.size() {
            let bytes = content.read_exactly(position, 64 << 10)?;
            position += self.write(inode, position, &mut &bytes[..])? as u64;
        }
        if self.opens.get() == 0 {
            self.cache.backing.close();
        }
        Ok(())
    }
}

impl Content for VolumeFile {
    fn size(&self) -> u64 {
        self.node().attributes().version.size
    }

    fn read(&self, position: u64, sink: &mut dyn Sink) -> Result<usize> {
        self.node().revalidate();
        let (wanted, mut buffer) = (sink.room(), [0; PAGE_SIZE]);
        copy_in_steps(wanted, |done| {
            let at = position + done as u64;
            let left = || self.size().saturating_sub(at).min((wanted - done) as u64);
            if let count @ 1.. = self.cache.stream(at, left() as usize, sink) {
                return Ok(count);
            }
            let (index, part) = span(at, left() as usize);
            let (bytes, pages) = (&mut buffer[..part.len()], (at + left()).div_ceil(PAGE) - index);
            if bytes.is_empty() || !self.cache.read(index, part.start, bytes, pages)? {
                return Ok(0);
            }
            // A fetch tells the size anew.
            sink.put_some(&bytes[..part.len().min(left() as usize)])
        })
    }

    fn allocated(&self) -> u64 {
        self.node().attributes().allocated
    }

    fn visit_pages(&self, range: Range<u64>, visit: &mut dyn FnMut(u64, Page)) {
        self.cache.visit(range, |index, page| visit(index, page.clone()));
    }

    fn note_mapped(&self, inode: &Inode) {
        self.cache.note_mapped(inode);
    }

    fn may_write_unseen(&self, index: u64) -> bool {
        self.cache.is_dirty(index)
    }

    /// It expects no writes: storing a page that has had none could undo somebody else's change to it.
    fn page(&self, inode: &Inode, index: u64, writes_through: bool) -> Result<Page, Fault> {
        let fault = |errno| if errno == ENOMEM { Fault::OutOfMemory } else { Fault::BeyondFile };
        if writes_through && let Some(own) = self.overlay(inode, u64::MAX).map_err(fault)? {
            return own.page(inode, index, true);
        }
        let (page, node) = (self.cache.load(index, writes_through).map_err(fault)?, self.node());
        if writes_through && let Some(inode) = node.inode() {
            node.volume.dirty.borrow_mut().insert(node.serial, inode);
        }
        page.ok_or(Fault::BeyondFile)
    }

    fn is_writable(&self) -> bool {
        self.node().volume.mode != Mode::ReadOnly
    }

    fn write(&self, inode: &Inode, position: u64, source: &mut dyn Source) -> Result<usize> {
        // Others may be appending too, so only the host knows where the end is.
        let appends = self.appenders.get() > 0 && position == self.size();
        if let Some(own) = self.overlay(inode, u64::MAX)? {
            return own.write(inode, if appends { own.size() } else { position }, source);
        }
        let (total, mut buffer, mut is_cut_short) = (source.remaining(), [0; PAGE_SIZE], false);
        copy_in_steps(total, |done| {
            let len = if is_cut_short { return Ok(0) } else { (total - done).min(MAX_DATA) };
            let staged = copy_in_steps(len, |staged| {
                let bytes = &mut buffer[..(len - staged).min(PAGE_SIZE)];
                source.take(bytes)?;
                window::write(Slot::MESSAGE, DATA + staged, bytes);
                Ok(bytes.len())
            })?;
            let written =
                self.write_staged((!appends).then_some(position + done as u64), staged)?;
            is_cut_short = written < len;
            Ok(written)
        })
    }

    fn truncate(&self, inode: &Inode, size: u64) -> Result {
        if let Some(own) = self.overlay(inode, size)? {
            inode.revoke(size.div_ceil(PAGE)..u64::MAX, false);
            return own.truncate(inode, size);
        }
        let end = size.min(self.size());
        let follow = |_: &Answer| {
            inode.revoke(size.div_ceil(PAGE)..u64::MAX, false);
            self.clear(end..u64::MAX);
        };
        self.change(Action::Resize { file: self.node().id, size }, follow).map(drop)
    }

    fn replace(&self, inode: &Inode, new: Pages) -> Result {
        match self.overlay(inode, 0)? {
            Some(own) => own.replace(inode, new),
            None => self.truncate(inode, 0).and_then(|()| self.fill_from(inode, new)),
        }
    }

    fn allocate(&self, inode: &Inode, pages: Range<u64>) -> Result {
        match self.overlay(inode, u64::MAX)? {
            Some(own) => own.allocate(inode, pages),
            None => self.reserve(pages.start * PAGE..pages.end.saturating_mul(PAGE), false),
        }
    }

    fn punch_hole(&self, inode: &Inode, range: Range<u64>) -> Result {
        match self.overlay(inode, u64::MAX)? {
            Some(own) => own.punch_hole(inode, range),
            None => self.reserve(range, true),
        }
    }
}
