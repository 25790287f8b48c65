//! The memory through which bulk data passes in a [call](crate::doorbell) to the host.
//!
//! The host never writes to RAM at an address of the guest's choosing. Under shadow paging KVM does
//! not see the host's writes, so a guest could have a page table changed behind its back, and that
//! change would outlive a rewind. The window is no part of RAM or of a snapshot, and a VM has one
//! only once its guest has [asked](crate::doorbell::Call::Window).

use crate::layout::{BLOCK, PAGE};

/// Its bytes, at [`WINDOW`](crate::layout::WINDOW).
///
/// A call costs as much as copying half a megabyte, so a slot has room for twice that.
pub const SIZE: usize = 2 * BLOCK as usize;

/// A part of the window. Each has its own use, so that one call does not spoil another's data.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Slot(usize);

impl Slot {
    /// The bytes in each.
    pub const SIZE: usize = SIZE / 4;
    /// The pages in each.
    pub const PAGES: usize = Self::SIZE / PAGE as usize;

    /// For a call that does not fit in the doorbell's word, and for its answer.
    pub const MESSAGE: Self = Self(0);
    /// For pages on their way to the host.
    pub const OUTGOING: Self = Self(1);
    /// For pages from the host. With two, a program can read two files by turns.
    pub const INCOMING: [Self; 2] = [Self(2), Self(3)];

    /// Where it starts in the window.
    pub const fn offset(self) -> usize {
        self.0 * Self::SIZE
    }
}
