//! Adding, removing and protecting areas.

use frame::memory::mirror::GROUP;
use frame::space::{Access, BLOCK_SIZE, USER_END};

use super::fault::allowed;
use super::layout::{LIBRARIES, LOW_STUBS, MAX_STACK};
use super::{Area, Backing, LOWEST_ADDRESS, Memory, STACK_TOP, page_floor, page_range};
use crate::arch::rewrite;
use crate::prelude::*;
use crate::process::Resource;
use crate::vfs::Inode;

/// The room that a stack leaves below itself, so that an overflow faults.
const STACK_GUARD: usize = 1 << 20;

/// Where a new area may go.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Placement {
    /// At this address if it is free and not zero, and otherwise anywhere.
    Near(usize),
    /// At the library's preferred address, if that is free, and otherwise anywhere. Either is the
    /// start of a [`GROUP`]: its pages then form the same groups in every process, so copies that were
    /// chosen for one serve all.
    Library { preferred_address: Option<usize> },
    /// Anywhere in the second gibibyte.
    Low,
    /// At this address, replacing what is there.
    Replacing(usize),
    /// At this address, which must be free.
    Exactly(usize),
}

frame::global! {
    /// `vm.max_map_count`: the most areas in one address space.
    pub static MAX_AREAS: Cell<u64> = Cell::new(1 << 20);
    static NEXT_LIBRARY: Cell<usize> = Cell::new(LIBRARIES.start);
}

impl Placement {
    /// For `length` bytes of the library `inode`. A small one gets an address that it has in
    /// every process, so that what was done for one mapping of it serves the next.
    pub fn for_library(inode: &Inode, length: usize) -> Self {
        let (mut code, start) = (inode.code(), NEXT_LIBRARY.get());
        if code.preferred_address.is_none()
            && alignment_for(length) == PAGE_SIZE
            && start + length <= LIBRARIES.end
        {
            code.preferred_address = Some(start);
            NEXT_LIBRARY.set((start + length).next_multiple_of(GROUP));
        }
        Self::Library {
            preferred_address: code
                .preferred_address
                .filter(|_| alignment_for(length) == PAGE_SIZE),
        }
    }
}

/// Where a program or library of this length should start. A large one starts a block, as it does in
/// the image, so that it can have huge pages.
pub fn alignment_for(length: usize) -> usize {
    if length >= 2 * BLOCK_SIZE { BLOCK_SIZE } else { PAGE_SIZE }
}

impl Memory {
    /// Chooses the addresses for `length` bytes.
    pub fn place(&self, placement: Placement, length: usize) -> Result<Range<usize>> {
        let areas = self.areas.borrow();
        self.ensure_area_to_spare()?;
        let length = page_range(0, length)?.len();
        let start = match placement {
            Placement::Near(hint) => page_range(page_floor(hint), length)
                .ok()
                .filter(|range| range.start >= LOWEST_ADDRESS && areas.is_free(range.clone()))
                .map(|range| range.start)
                .or_else(|| areas.find_room(length)),
            Placement::Library { preferred_address: Some(preferred_address) }
                if areas.is_free(preferred_address..preferred_address + length) =>
            {
                Some(preferred_address)
            }
            Placement::Library { .. } => {
                let unit = alignment_for(length).max(GROUP);
                areas.find_room(length + unit - PAGE_SIZE).map(|it| it.next_multiple_of(unit))
            }
            Placement::Low => areas.find_room_in(1 << 30..2 << 30, length),
            Placement::Replacing(start) | Placement::Exactly(start) => Some(start),
        };
        let range = page_range(start.ok_or(ENOMEM)?, length)?;
        ensure(range.start >= LOWEST_ADDRESS, EPERM)?;
        ensure(
            placement != Placement::Exactly(range.start) || areas.is_free(range.clone()),
            EEXIST,
        )?;
        Ok(range)
    }

    /// Adds `area` in place of whatever is there, and provides the pages likely to be touched.
    pub fn map(&self, area: Area) {
        self.reserve(area.clone());
        self.prefault(&area);
        self.sweep(area.range);
    }

    /// Adds `area` in place of whatever is there, without any pages. In a recycled space its
    /// addresses must be [swept](Self::sweep) before the program uses them.
    pub fn reserve(&self, area: Area) {
        rewrite::make_way(self, &area.range);
        self.unmap(area.range.clone());
        if let Backing::File { inode, .. } = &area.backing {
            inode.note_mapped();
            if area.is_shared && area.may_write {
                super::file_changed(inode);
            }
        }
        self.areas.borrow_mut().insert(area);
    }

    /// Provides the likely pages of an area that was only [reserved](Self::reserve).
    pub fn prefault_at(&self, address: usize) {
        let Some(area) = self.area_at(address) else { return };
        if self.space.borrow().access(area.range.start).is_none() {
            self.prefault(&area);
        }
        self.sweep(area.range);
    }

    pub fn unmap(&self, range: Range<usize>) {
        if !self.areas.borrow_mut().remove(range.clone()).is_empty() {
            self.space.borrow_mut().unmap(range);
        }
    }

    /// Unmaps everything.
    pub fn clear(&self) {
        self.unmap(0..USER_END);
    }

    /// Fails unless all of `range` is mapped.
    pub fn ensure_mapped(&self, range: Range<usize>) -> Result {
        ensure(self.areas.borrow().covers(range), ENOMEM)
    }

    pub fn protect(&self, range: Range<usize>, protection: u32) -> Result {
        self.finish_loading();
        self.sweep(range.clone());
        let may_write = self.areas.borrow().overlapping(range.clone()).all(|area| area.may_write);
        ensure(may_write || protection & PROT_WRITE == 0, EACCES)?;
        let may_execute =
            || self.areas.borrow().overlapping(range.clone()).all(|it| it.may_execute);
        ensure(protection & PROT_EXEC == 0 || may_execute(), EACCES)?;
        self.alter(range, |area| {
            if protection != area.protection {
                rewrite::leave(self, area);
            }
            area.protection = protection;
            self.space
                .borrow_mut()
                .update(area.range.clone(), |at, page, _| allowed(area, at, page));
        })
    }

    /// Has the next write to each page of a shared file in `range` fault, and so change its times.
    pub fn watch_for_writes(&self, range: Range<usize>) {
        for area in self.areas_in(range.clone()).iter().filter(|area| area.is_shared) {
            let mut space = self.space.borrow_mut();
            space.update(area.clamp(range.clone()), |_, _, access| Access {
                write: false,
                ..access
            });
        }
    }

    /// Puts `area` in place of the one that has its addresses, and leaves the pages.
    pub(super) fn replace_area(&self, area: Area) {
        let mut areas = self.areas.borrow_mut();
        areas.remove(area.range.clone());
        areas.insert(area);
    }

    /// Applies `change` to each part of an area in `range`, all of which must be mapped.
    pub fn alter(&self, range: Range<usize>, change: impl Fn(&mut Area)) -> Result {
        self.ensure_mapped(range.clone())?;
        self.ensure_area_to_spare()?;
        let mut areas = self.areas.borrow_mut();
        for mut area in areas.remove(range) {
            change(&mut area);
            areas.insert(area);
        }
        Ok(())
    }

    /// Gives up the pages of `range`: private ones come back as zeros or as the file has them.
    pub fn discard(&self, range: Range<usize>) -> Result {
        for area in self.areas.borrow().overlapping(range.clone()) {
            if !matches!(area.backing, Backing::Kernel(_)) {
                self.space.borrow_mut().unmap(area.clamp(range.clone()));
            }
        }
        self.ensure_mapped(range)
    }

    /// Makes the first thread's stack `size` bytes long if it is shorter, as far as there is room.
    pub fn grow_stack(&self, size: u64) {
        let mut areas = self.areas.borrow_mut();
        let start = page_floor(STACK_TOP - size.min(MAX_STACK) as usize);
        let (stack, others): (Vec<_>, Vec<_>) = areas
            .overlapping(start - STACK_GUARD..STACK_TOP)
            .partition(|area| matches!(area.backing, Backing::Stack));
        let end = stack.first().map_or(STACK_TOP, |area| area.range.start);
        let below = others.iter().map(|area| area.range.end).filter(|&it| it <= end).max();
        let range = below.map_or(start, |below| start.max(below + STACK_GUARD))..end;
        if !range.is_empty() && areas.is_free(range.clone()) {
            areas.insert(Area::new(range, PROT_READ | PROT_WRITE, Backing::Stack));
        }
    }

    /// Makes the first thread's stack `size` bytes long, or as long as it has been used if that is more.
    pub fn shrink_stack(&self, size: u64) {
        let end = page_floor(STACK_TOP - size.min(MAX_STACK) as usize);
        let areas = self.areas_in(STACK_TOP - MAX_STACK as usize..end);
        let Some(stack) = areas.iter().find(|area| matches!(area.backing, Backing::Stack)) else {
            return;
        };
        let unused = stack.clamp(0..end);
        let first_used = self.pages(unused.clone()).map(|(at, ..)| at).min();
        self.unmap(unused.start..first_used.unwrap_or(unused.end));
    }

    /// Extends the area above `at` down to there, if it is one that grows and there is room.
    #[cold]
    pub(super) fn grow_down_to(&self, at: usize) -> Option<Area> {
        let limit = crate::process::current()?.process.limit(Resource::Stack) as usize;
        let mut areas = self.areas.borrow_mut();
        let above =
            areas.overlapping(at.min(USER_END)..USER_END).next().filter(|area| area.grows_down)?;
        let is_in_the_way = |below: &Area| {
            !below.grows_down && below.access().read && below.range.end + STACK_GUARD > at
        };
        let is_blocked = at < LOW_STUBS.end || areas.last_before(at).is_some_and(is_in_the_way);
        if is_blocked || above.range.end - at > limit {
            return None;
        }
        let part = Area { range: at..above.range.start, ..above.clone() };
        self.sweep(part.range.clone());
        areas.insert(part);
        areas.at(at).cloned()
    }

    /// Fails if there are as many areas as there may be.
    pub fn ensure_area_to_spare(&self) -> Result {
        ensure((self.areas.borrow().len() as u64) < MAX_AREAS.get(), ENOMEM)
    }

    /// Moves the break to `wanted`.
    pub fn set_break(&self, wanted: usize) -> Result {
        let heap = self.heap.borrow().clone();
        ensure(wanted >= heap.start, ENOMEM)?;
        let (old, new) = (page_range(0, heap.end)?.end, page_range(0, wanted)?.end);
        if new > old {
            let range = self.place(Placement::Exactly(old), new - old)?;
            self.map(Area::new(range.clone(), PROT_READ | PROT_WRITE, Backing::Anonymous));
            self.future_lock.get().inspect(|&lock| _ = self.set_lock(range, Some(lock)));
        } else if new < old {
            self.give_back(new..old);
        }
        self.heap.borrow_mut().end = wanted;
        Ok(())
    }
}
