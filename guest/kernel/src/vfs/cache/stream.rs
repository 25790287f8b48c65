//! What the window's incoming slots still hold. A long read is served from there, and takes no RAM.

use frame::window::Slot;

use crate::prelude::*;

/// A file's number, and its pages that are in a slot.
#[derive(Clone, Default)]
struct Held {
    file: u64,
    pages: Range<u64>,
}

frame::global! {
    static HELD: RefCell<[Held; Slot::INCOMING.len()]> = RefCell::default();
    static LAST_TAKEN: Cell<usize> = Cell::new(0);
}

/// The slot that has this page of the file, and the bytes there from that page on.
pub fn find(file: u64, index: u64) -> Option<(Slot, Range<usize>)> {
    let held = HELD.borrow();
    let mut slots = Slot::INCOMING.into_iter().zip(&*held);
    let (slot, held) = slots.find(|(_, held)| held.file == file && held.pages.contains(&index))?;
    let offset = |index| (index - held.pages.start) as usize * PAGE_SIZE;
    Some((slot, offset(index)..offset(held.pages.end)))
}

/// A slot to be overwritten: the one that the file has, or else the next in turn.
pub fn take_slot(file: u64) -> Slot {
    let mut held = HELD.borrow_mut();
    let own = held.iter().position(|held| held.file == file);
    LAST_TAKEN.update(|last| own.unwrap_or((last + 1) % held.len()));
    held[LAST_TAKEN.get()] = Held::default();
    Slot::INCOMING[LAST_TAKEN.get()]
}

pub fn note(slot: Slot, file: u64, pages: Range<u64>) {
    if let Some(index) = Slot::INCOMING.iter().position(|&it| it == slot) {
        HELD.borrow_mut()[index] = Held { file, pages };
    }
}

/// These pages of the file are about to change on the host.
pub fn forget(file: u64, pages: Range<u64>) {
    for held in HELD.borrow_mut().iter_mut().filter(|held| held.file == file) {
        if held.pages.start < pages.end && pages.start < held.pages.end {
            held.pages = 0..0;
        }
    }
}

/// A snapshot may follow, and the window is no part of that.
pub fn forget_streams() {
    HELD.take();
}
