//! Watches how much each thread allocates. A guest runs on its test's thread, so that is all that
//! the guest can make the host allocate.

#![allow(unsafe_code, reason = "an allocator has no safe form")]

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

/// Room for a ring's worth of the smallest packets, and for each stream's credit.
const SMALL: isize = 4 << 20;

thread_local! {
    /// The bytes allocated less those freed, and the most that this has been.
    static HELD: Cell<(isize, isize)> = const { Cell::new((0, 0)) };
}

struct Counting;

#[global_allocator]
static ALLOCATOR: Counting = Counting;

fn count(bytes: isize) {
    let (now, peak) = HELD.get();
    HELD.set((now + bytes, peak.max(now + bytes)));
}

// SAFETY: the system's allocator does the work, and counting allocates nothing.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        count(layout.size().cast_signed());
        // SAFETY: the caller has made the same promises.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        count(-layout.size().cast_signed());
        // SAFETY: as above.
        unsafe { System.dealloc(pointer, layout) }
    }
}

/// Checks that `work` never holds more than a few mebibytes.
#[track_caller]
pub fn stays_small(name: &str, work: impl FnOnce()) {
    HELD.set((0, 0));
    work();
    let (_, peak) = HELD.get();
    assert!((1..SMALL).contains(&peak), "{name}: {peak} bytes");
}
