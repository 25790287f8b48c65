//! Pages of RAM and of the image, and how much RAM is left.

mod block_set;
pub(crate) mod frames;
mod header;
pub mod mirror;
mod page;
mod trim;

use core::sync::atomic::{AtomicBool, Ordering};

pub use page::Page;

pub use crate::machine::image;
#[cfg(feature = "hosted")]
pub use crate::machine::{install_image, with_image};

/// The size of a [`Page`].
pub const PAGE_SIZE: usize = 4096;

/// No RAM is left but the reserve that keeps the kernel's heap going.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct OutOfMemory;

/// Amounts of RAM, in bytes.
#[derive(Clone, Copy, Debug)]
pub struct Usage {
    /// Pages, page tables, the heap and the kernel itself.
    pub used: u64,
    /// The most that was in use since the guest last resumed.
    pub peak: u64,
    /// The most that the host allows.
    pub limit: u64,
}

/// How much RAM is in use.
pub fn usage() -> Usage {
    frames::FRAMES.usage()
}

/// Whether the page of RAM with this number is not in use.
pub fn is_free(page: u32) -> bool {
    frames::FRAMES.is_free(abi::layout::RAM + u64::from(page) * abi::layout::PAGE)
}

/// Clears the free frames, so that they take no room in a snapshot.
pub fn scrub() {
    frames::FRAMES.scrub();
}

/// The bytes of free RAM that the host may still hold memory for.
#[inline]
pub fn untrimmed() -> u64 {
    frames::FRAMES.untrimmed.get() * abi::layout::PAGE
}

/// Gives the free frames back to the host. Each then costs a fault there when it is next used.
pub fn trim() {
    frames::FRAMES.trim();
}

pub(crate) static WIPES_FREED: AtomicBool = AtomicBool::new(false);

/// Has the heap clear what is freed from now on, so that no snapshot holds it.
pub fn wipe_freed_heap() {
    WIPES_FREED.store(true, Ordering::Relaxed);
}

/// Has the pages made from now on lie together in new blocks, while RAM lasts.
pub fn retire_blocks() {
    frames::FRAMES.retire();
}

/// Has the heap's next objects lie together in the first `pages` of a new block, if RAM allows.
pub fn renew_heap(pages: usize) {
    if let Some(block) = frames::FRAMES.open_next_block(pages, None) {
        crate::machine::renew_heap(block + PAGE_SIZE as u64, pages * PAGE_SIZE);
    }
}

/// Whether the heap has eaten into the reserve. The kernel should then free some memory, because
/// it panics when the reserve is gone too.
#[inline]
pub fn is_low() -> bool {
    !frames::FRAMES.can_spare(0)
}
