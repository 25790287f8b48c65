//! The memory of the further CPUs: for each a stack, with some pages of its own above that.
//!
//! Each has a slot of virtual addresses, and fills only the top. So an overflow faults, as it does
//! on the first CPU.

use core::ops::Range;

use abi::control::MAX_CPUS;
use abi::layout::{DIRECT_MAP, PAGE, RAM, STACK_TOP, entry};

use crate::memory::frames::{FRAMES, Pool, Priority};
use crate::space::table::Table;

/// The size of every CPU's stack.
pub const STACK: u64 = STACK_TOP - RAM;

const SLOT: u64 = 1 << 20;

/// Where the kernel's heap ends.
pub const START: u64 = DIRECT_MAP + (511 << 30);
const SLOTS: Range<u64> = START..START + MAX_CPUS as u64 * SLOT;

/// The RAM that programs must still have afterwards. None is to be killed for the sake of a CPU.
const LEFT_OVER: u64 = 1 << 20;

/// Maps the stack of CPU `number` and `above` more bytes, for good. Returns the stack's top.
pub fn map(number: u32, above: u64) -> Option<u64> {
    FRAMES.can_spare(STACK + above + LEFT_OVER).then_some(())?;
    let end = START + u64::from(number + 1) * SLOT;
    for at in (end - above - STACK..end).step_by(PAGE as usize).map(|at| at as usize) {
        let leaf = Table::kernel_root().descend(at, 0, Priority::Heap, &mut 0).ok()?;
        // An earlier attempt may have come this far.
        if leaf.get(at) == 0 {
            let frame = FRAMES.allocate(Pool::Data, Priority::Heap).ok()?.address;
            leaf.set(at, frame | entry::TABLE | entry::DIRTY);
        }
    }
    Some(end - above)
}

/// Whether any CPU's stack, the first one's included, has the word at this virtual address.
pub fn hold(address: u64) -> bool {
    let at = address as usize;
    let is_mapped = || {
        let leaf = (0..3).try_fold(Table::kernel_root(), |table, _| table.child(at));
        leaf.is_some_and(|leaf| leaf.get(at) != 0)
    };
    (DIRECT_MAP + RAM..DIRECT_MAP + STACK_TOP).contains(&address)
        || SLOTS.contains(&address) && is_mapped()
}

/// Whether a fault at this virtual address is just below one of them.
pub fn is_overflow(address: u64) -> bool {
    (DIRECT_MAP + RAM - SLOT..DIRECT_MAP + RAM).contains(&address) || SLOTS.contains(&address)
}
