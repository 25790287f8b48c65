//! The guest's side of the [window](abi::window), and the calls that use it.
//!
//! Offsets and lengths must lie within their slot. What a slot holds is gone after a snapshot.

use core::cell::Cell;

use abi::control;
use abi::doorbell::Call;
use abi::layout::WINDOW;
use abi::ring::Shared;
pub use abi::window::Slot;

use crate::machine;
use crate::memory::{OutOfMemory, PAGE_SIZE, Page};
use crate::physical::Physical;

crate::global! {
    static IS_OPEN: Cell<bool> = Cell::new(false);
}

/// Makes a call that has an answer, and returns that.
pub fn call(call: Call, argument: u64) -> u64 {
    machine::ring(call, argument);
    Physical.load(control!(answer))
}

/// Has the host make the window. The functions below see to that themselves, so this is needed only
/// before a call in which the host is the first to use it.
#[inline]
pub fn open() {
    if !IS_OPEN.replace(true) {
        machine::ring(Call::Window, 0);
    }
}

/// Copies bytes out.
#[inline]
pub fn read(slot: Slot, offset: usize, into: &mut [u8]) {
    Physical.read(locate(slot, offset, into.len()), into);
}

/// Copies bytes in.
#[inline]
pub fn write(slot: Slot, offset: usize, from: &[u8]) {
    Physical.write(locate(slot, offset, from.len()), from);
}

/// A new page with a copy of the slot's page `index`.
pub fn take_page(slot: Slot, index: usize) -> Result<Page, OutOfMemory> {
    Page::copy_of(locate(slot, index * PAGE_SIZE, PAGE_SIZE))
}

/// Copies `page` to the slot's page `index`.
pub fn put_page(slot: Slot, index: usize, page: &Page) {
    Physical.copy(page.address(), locate(slot, index * PAGE_SIZE, PAGE_SIZE), PAGE_SIZE);
}

/// The guest may go on in a new VM, which has no window yet.
pub(crate) fn forget() {
    IS_OPEN.set(false);
}

#[inline]
pub(crate) fn locate(slot: Slot, offset: usize, len: usize) -> u64 {
    assert!(offset <= Slot::SIZE && len <= Slot::SIZE - offset, "past the end of a slot");
    open();
    WINDOW + (slot.offset() + offset) as u64
}
