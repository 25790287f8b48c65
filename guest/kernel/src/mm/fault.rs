//! Giving an address its page: after a fault, before a copy, or ahead of either.

use frame::memory::{OutOfMemory, Page};
use frame::space::Access;

use super::{Area, Backing, Memory, is_plentiful, observe, oom, page_floor};
use crate::arch::rewrite;
use crate::prelude::*;
use crate::process::Count;
use crate::vfs::cache::evict;

/// The most of a file that is mapped at once. Its pages exist already, so this costs no RAM.
const FILE_WINDOW: usize = 16 << 20;
/// How far ahead pages are made for a program that is walking through its memory.
const RUN_WINDOW: usize = 64 * PAGE_SIZE;
/// How many bytes are made around a touch that is part of no such walk.
const SPOT_WINDOW: usize = 8 * PAGE_SIZE;
/// An area larger than this is taken to be used sparsely until it is seen otherwise.
const SPARSE: usize = 16 << 20;

frame::global! {
    /// Stands in for the pages of a sparse area, or the holes of a file, that have only been read.
    static ZEROS: RefCell<Option<Page>> = RefCell::new(None);
}

/// What a program is about to do at an address.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Intent {
    Read,
    Write,
    Execute,
}

impl Intent {
    pub fn of_fault(write: bool, execute: bool) -> Self {
        match (write, execute) {
            (true, _) => Self::Write,
            (_, true) => Self::Execute,
            _ => Self::Read,
        }
    }

    pub(super) fn is_met_by(self, access: Access) -> bool {
        match self {
            Self::Read => access.read,
            Self::Write => access.write,
            Self::Execute => access.execute,
        }
    }
}

/// Why an address cannot have a page.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    Unmapped,
    Forbidden,
    /// The address maps a part of a file that lies past its end, or for which there is no room.
    BeyondFile,
    /// Its [handler](super::userfault) must supply the page, or allow the write.
    Handled,
    Poisoned,
    /// There is no RAM, and the process that needs it has been killed for that.
    OutOfMemory,
}

impl From<OutOfMemory> for Fault {
    fn from(_: OutOfMemory) -> Self {
        Self::OutOfMemory
    }
}

impl Memory {
    /// Makes `address` usable for `intent`, and its neighbours too where that is likely to pay.
    pub fn resolve(&self, address: usize, intent: Intent) -> Result<(), Fault> {
        let at = page_floor(address);
        let area = self.area_at(at).or_else(|| self.grow_down_to(at)).ok_or(Fault::Unmapped)?;
        if !intent.is_met_by(area.access()) {
            return Err(Fault::Forbidden);
        }
        let Some(thread) = crate::process::current() else { return self.satisfy(area, at, intent) };
        let read_before = thread.counted(Count::DiskBytesRead);
        let outcome = self.satisfy(area, at, intent);
        thread.count(Count::Faults, 1);
        thread
            .count(Count::DiskFaults, (thread.counted(Count::DiskBytesRead) != read_before).into());
        outcome
    }

    fn satisfy(&self, mut area: Area, at: usize, intent: Intent) -> Result<(), Fault> {
        evict::relieve();
        let window = if area.guard.is_some() {
            self.pass_guard(&area, at, intent).map(|()| at..at)?
        } else if intent == Intent::Write
            && self.try_huge_page(&area, at, area.range.len() > SPARSE)
        {
            return Ok(());
        } else {
            self.window(&area, at, intent)
        };
        while let Err(fault) = self.provide(&area, at, intent) {
            if fault != Fault::OutOfMemory || !oom::make_room() {
                return Err(fault);
            }
        }
        if area.awaits_write && intent == Intent::Write {
            area.awaits_write = false;
            self.allow_writes(&area);
        }
        self.fill(&area, window, intent);
        Ok(())
    }

    /// Puts `area` in place of the one that awaited a write, which has come.
    fn allow_writes(&self, area: &Area) {
        self.replace_area(area.clone());
        self.space.borrow_mut().update(area.range.clone(), |at, page, access| {
            if access.write { access } else { allowed(area, at, page) }
        });
    }

    /// Provides the pages of `range` for `intent`, as far as RAM and the file last.
    pub fn populate(&self, range: Range<usize>, intent: Intent) {
        for area in
            self.areas_in(range.clone()).iter().filter(|area| intent.is_met_by(area.access()))
        {
            self.fill(area, range.clone(), intent);
        }
    }

    /// Provides the pages of a new area that its owner is likely to touch.
    pub(super) fn prefault(&self, area: &Area) {
        let (range, access) = (area.range.clone(), area.access());
        let is_file = matches!(area.backing, Backing::File { .. });
        let worth_making = if is_file { 8 * RUN_WINDOW } else { RUN_WINDOW };
        if access.write && !area.is_shared && range.len() <= worth_making && is_plentiful() {
            if is_file && observe::is_on() {
                self.observe(range.start);
            }
            self.fill(area, range, Intent::Write);
        } else if access.read && is_file && !observe::is_on() {
            self.fill(area, range.start..range.start + FILE_WINDOW, Intent::Read);
        }
    }

    /// The pages to provide along with the one at `at`.
    fn window(&self, area: &Area, at: usize, intent: Intent) -> Range<usize> {
        let around = |size: usize| at / size * size..at / size * size + size;
        let is_ready = |at: usize| {
            area.range.contains(&at)
                && self.space.borrow().access(at).is_some_and(|it| intent.is_met_by(it))
        };
        let usage = frame::memory::usage();
        let reads_file = matches!(area.backing, Backing::File { .. }) && intent != Intent::Write;
        if reads_file && observe::is_on() {
            self.observe(at)
        } else if reads_file {
            // Without the neighbour, this part of the file has not been mapped before.
            around(if is_ready(at.wrapping_sub(PAGE_SIZE)) { RUN_WINDOW } else { FILE_WINDOW })
        } else if usage.used > usage.limit / 8 * 7 {
            at..at
        } else if is_ready(at.wrapping_sub(PAGE_SIZE)) {
            at..at + RUN_WINDOW
        } else if is_ready(at + PAGE_SIZE) {
            at.saturating_sub(2 * SPOT_WINDOW)..at
        } else if area.range.len() <= SPARSE && is_plentiful() {
            around(SPOT_WINDOW)
        } else {
            at..at
        }
    }

    /// Provides pages that nobody has asked for yet, so a failure is no error.
    fn fill(&self, area: &Area, range: Range<usize>, intent: Intent) {
        let range = area.clamp(range);
        match area.file_page(range.start) {
            Some((inode, first)) if intent != Intent::Write || area.is_shared => {
                rewrite::map_ahead(self, area, range.clone());
                // Only pages that the file has: reading near a hole should not fill it.
                let Some(content) = inode.content() else { return };
                let pages = first..first + (range.len() / PAGE_SIZE) as u64;
                if intent == Intent::Write {
                    content.expect_writes(inode, pages.clone());
                }
                let mut space = self.space.borrow_mut();
                content.visit_pages(pages, &mut |index, page| {
                    let at = range.start + (index - first) as usize * PAGE_SIZE;
                    let access = allowed(area, at, &page);
                    // The page that has just been granted for writing must stay so.
                    if space.access(at).is_none() || intent == Intent::Write && access.write {
                        let _ = space.map(at, page, access);
                    }
                });
                space.join(range);
            }
            _ => drop(range.step_by(PAGE_SIZE).try_for_each(|at| self.provide(area, at, intent))),
        }
    }

    fn provide(&self, area: &Area, at: usize, intent: Intent) -> Result<(), Fault> {
        rewrite::map_ahead(self, area, at..at + PAGE_SIZE);
        if self.space.borrow().access(at).is_some_and(|access| intent.is_met_by(access)) {
            return Ok(());
        }
        let writes = intent == Intent::Write;
        let was_exclusive = self.space.borrow().is_exclusive(at);
        let present = self.space.borrow().get(at).map(|(page, _)| page);
        let page = match (present, area.file_page(at)) {
            (Some(page), _) if was_exclusive => {
                return Ok(self.space.borrow_mut().map(at, page, area.access())?);
            }
            (Some(page), _) if !area.is_shared => page,
            // The address space is not borrowed here, since the file may revoke pages from it.
            (_, Some((inode, index))) => inode.page_to_map(index, writes && area.is_shared)?,
            _ if !writes && area.range.len() > SPARSE => zeros()?,
            _ => self.space.borrow_mut().zeroed_for(at)?,
        };
        let page = if writes && !area.is_shared && !page.is_exclusive() {
            self.space.borrow_mut().copy_for(at, &page)?
        } else {
            page
        };
        let access =
            if writes && area.is_shared { area.access() } else { allowed(area, at, &page) };
        Ok(self.space.borrow_mut().map(at, page, access)?)
    }
}

/// What `area` may do with `page` without a fault. A private area writes only to its own pages.
pub(super) fn allowed(area: &Area, at: usize, page: &Page) -> Access {
    let is_own = match area.file_page(at).filter(|_| area.is_shared) {
        Some((inode, index)) => {
            area.access().write
                && !area.awaits_write
                && inode.content().is_some_and(|it| it.may_write_unseen(index))
        }
        None => page.is_exclusive() && !area.is_write_protected(),
    };
    Access { write: area.access().write && is_own, ..area.access() }
}

/// Whether `page` only stands in for one that a file has not made yet: it is the image's, or the zeros.
pub(super) fn is_stand_in(page: &Page) -> bool {
    page.is_image() || ZEROS.borrow().as_ref().is_some_and(|zeros| zeros.id() == page.id())
}

/// The page that nothing ever writes to.
pub fn zeros() -> Result<Page, OutOfMemory> {
    let mut zeros = ZEROS.borrow_mut();
    let page = zeros.take().map_or_else(Page::zeroed, Ok)?;
    Ok(zeros.insert(page).clone())
}
