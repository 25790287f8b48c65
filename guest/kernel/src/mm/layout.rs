//! Where things go in every address space.
//!
//! ```text
//! USER_END      ┬ HIGH_STUBS
//! STACK_TOP     ┼ the first thread's stack, growing down
//!               ┼ LIBRARIES, filled upwards
//!               ┼ ARENA, filled downwards
//!               ┼ a position-independent program, and its heap
//!               ┼ any other program, and its heap
//!               ┼ LOW_STUBS, unless the program wants that place
//! LOWEST_ADDRESS┴
//! ```
//!
//! The stack, the libraries and the top of the arena share a page directory, and the last two start
//! in one page table.

use frame::space::USER_END;

use crate::prelude::*;

/// The lowest address that can be mapped, so that null pointers fault.
pub const LOWEST_ADDRESS: usize = 0x1_0000;

/// Where the first thread's stack ends, and with it what can be mapped.
pub const STACK_TOP: usize = 0x7fff_ffff_8000;

/// The size of a stack that has no limit.
pub const MAX_STACK: u64 = 511 << 20;

/// Where small libraries have their preferred addresses.
pub const LIBRARIES: Range<usize> = 0x7fff_cff0_0000..0x7fff_dff0_0000;

/// Where new mappings go while they fit.
pub const ARENA: Range<usize> = 0x5800_0000_0000..LIBRARIES.start;

/// The [stubs](crate::arch::rewrite) for code at the two ends of the space. The low ones are far
/// from null, and below where linkers put programs.
pub const LOW_STUBS: Range<usize> = 0x1f_0000..0x1f_7000;
pub const HIGH_STUBS: Range<usize> = STACK_TOP..USER_END;
