//! Copying an address space for a child.

use frame::memory::OutOfMemory;
use frame::space::USER_END;

use super::recycle::{self, Origin};
use super::{Area, Memory, is_plentiful, oom};
use crate::prelude::*;

/// Up to this many written pages are copied at once. Sharing them would cost both processes a
/// fault for each one that they write again, and the parent all its cached translations.
const COPIED_AT_ONCE: usize = 4096;

frame::global! {
    /// The address spaces that may have `MADV_WIPEONFORK` areas, so that a restore looks at no other.
    static WIPED: RefCell<Vec<Weak<Memory>>> = RefCell::default();
}

/// Clears what a forked child would find cleared, since a restored guest is a copy too.
pub fn wipe_for_copy() {
    for memory in WIPED.borrow().iter().filter_map(Weak::upgrade) {
        for area in memory.areas().iter().filter(|it| it.fork_advice == Some(MADV_WIPEONFORK)) {
            memory.space.borrow_mut().unmap(area.range.clone());
        }
    }
}

impl Memory {
    /// An address space with the same content, whose private pages change apart from these.
    pub fn fork(&self) -> Result<Rc<Self>> {
        self.make_room_for_areas()?;
        // The copy is of one moment.
        self.space.borrow().freeze();
        let areas = self.areas();
        let copies = !self.is_costly_to_copy.get()
            && is_plentiful()
            && (self.space.borrow().in_ram() <= COPIED_AT_ONCE
                || self.written_pages(&areas) <= COPIED_AT_ONCE);
        let origin = self.origin.get().map(Origin::forked).filter(|_| copies);
        let child = Self::with(origin, origin.and_then(recycle::take))?;
        child.huge_pages.set(self.huge_pages.get());
        child.barriers.set(self.barriers.get());
        child.areas.replace(self.areas.borrow().clone());
        child.drop_inherited_locks();
        child.heap.replace(self.heap.borrow().clone());
        child.layout.replace(self.layout.borrow().clone());
        for area in &areas {
            match area.fork_advice {
                Some(MADV_DONTFORK) => child.unmap(area.range.clone()),
                Some(_) => child.note_wiped_area(),
                None => oom::retry(|| self.copy_area(area, &child, copies))?,
            }
        }
        if areas.iter().any(Area::is_handled) {
            child.drop_guards(&Area::is_handled);
        }
        crate::arch::rewrite::inherit_stubs(self, &child);
        child.sweep(0..USER_END);
        for start in self.space.borrow().huge_pages() {
            child.space.borrow_mut().join(start..start + 1);
        }
        Ok(child)
    }

    /// Has [`wipe_for_copy`] look at this address space.
    pub fn note_wiped_area(self: &Rc<Self>) {
        let (mut all, own) = (WIPED.borrow_mut(), Rc::downgrade(self));
        all.retain(|memory| memory.strong_count() > 0 && !memory.ptr_eq(&own));
        all.push(own);
    }

    fn written_pages(&self, areas: &[Area]) -> usize {
        let mut count = 0;
        for area in areas.iter().filter(|area| !area.is_shared && area.access().write) {
            self.space.borrow_mut().update(area.range.clone(), |_, _, access| {
                count += usize::from(access.write);
                access
            });
        }
        count
    }

    fn copy_area(&self, area: &Area, child: &Self, copies: bool) -> Result<(), OutOfMemory> {
        let (mut theirs, mut outcome) = (child.space.borrow_mut(), Ok(()));
        self.space.borrow_mut().update(area.range.clone(), |at, page, mut access| {
            let is_private_and_written = access.write && !area.is_shared;
            access.write &= copies || area.is_shared;
            if outcome.is_ok() {
                let page = if is_private_and_written && copies {
                    theirs.copy_for(at, page)
                } else {
                    Ok(page.clone())
                };
                outcome = page.and_then(|page| theirs.map(at, page, access));
            }
            access
        });
        outcome
    }
}
