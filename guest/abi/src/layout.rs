//! Where everything lies in a guest's memory, and the state in which its CPU starts.
//!
//! Addresses are guest-physical. The guest sees each at [`DIRECT_MAP`] plus that address, through
//! 2 MiB pages, and its kernel is linked there too. So one top-level page-table entry holds the
//! whole kernel half of every address space.
//!
//! # Physical memory
//!
//! ```text
//!                  ┌ frames for programs, files, page tables and the heap; grows up to MAX_RAM
//!                  ├ the first page tables, which the host writes
//!      RAM + 2 MiB ├ the kernel's code, in a block of its own that clones share
//!                  ├ the start of the kernel's heap
//!           KERNEL ├ the kernel's entry, and then its data
//!            RINGS ├ the two rings of packets
//!              GDT ├ the CPU's descriptor tables
//!          CONTROL ├ the control page
//! 32 GiB       RAM └ the kernel's stack, growing down
//!                    nothing, so that an overflow faults
//!  4 GiB     IMAGE ─ the read-only image, up to MAX_IMAGE
//! 16 MiB    WINDOW ─ data on its way to or from the host's files
//!  8 MiB  REWINDER ─ the host's own code and tables for a rewind
//!  2 MiB  DOORBELL ─ no memory: a write here calls the host
//! ```
//!
//! # Virtual memory
//!
//! ```text
//! DIRECT_MAP + 512 GiB ┐
//! DIRECT_MAP + 511 GiB ├ the stacks of further CPUs
//! DIRECT_MAP + 290 GiB ├ the rest of the kernel's heap       the same in every process
//!           DIRECT_MAP ┘ all of physical memory, as above
//!
//!     0x7fff_ffff_f000 ┐
//!     0x7fff_ffff_8000 ├ stubs for rewritten system calls    one process's own, as laid out
//!                      ├ the first thread's stack            in the kernel's `mm/layout.rs`
//!     0x7fff_cff0_0000 ├ small libraries, filled upwards
//!     0x5800_0000_0000 ├ other mappings, filled downwards
//!     0x5555_5555_4000 ├ a position-independent program, and its heap
//!                      ├ any other program, and its heap
//!            0x1f_0000 ├ more stubs
//!             0x1_0000 ┘ the lowest address that can be mapped
//! ```

/// The size of a page.
pub const PAGE: u64 = 4096;

/// The size of a huge page. RAM comes in whole blocks.
pub const BLOCK: u64 = 2 << 20;

const GIB: u64 = 1 << 30;

/// The virtual address of guest-physical address 0.
pub const DIRECT_MAP: u64 = 0xffff_9000_0000_0000;

/// The [doorbell](crate::doorbell)'s page, which no memory backs.
pub const DOORBELL: u64 = BLOCK;

/// The page tables, the list and the code with which the host rewinds a used guest. No kernel uses them.
pub const REWINDER: u64 = 4 * BLOCK;

/// The [window](crate::window), which has memory only once the guest has asked for it.
pub const WINDOW: u64 = 8 * BLOCK;

/// The read-only image. It starts above the addresses that a PC keeps for devices.
pub const IMAGE: u64 = 4 * GIB;

/// The largest image. It leaves a gap below the kernel's stack, so that an overflow faults.
pub const MAX_IMAGE: u64 = RAM - IMAGE - GIB;

/// The start of RAM.
pub const RAM: u64 = 32 * GIB;

/// The most RAM that a guest can have.
pub const MAX_RAM: u64 = 256 * GIB;

/// The end of the kernel's stack, which grows down to [`RAM`].
pub const STACK_TOP: u64 = RAM + 256 * 1024;

/// The [`Control`](crate::control::Control) page.
pub const CONTROL: u64 = STACK_TOP;

/// The global descriptor table. The guest fills it, and the two tables after it.
pub const GDT: u64 = CONTROL + PAGE;
/// The size of the global descriptor table.
pub const GDT_SIZE: u64 = 10 * 8;
/// The task-state segment.
pub const TSS: u64 = GDT + 128;
/// The size of the task-state segment.
pub const TSS_SIZE: u64 = 104;
/// The interrupt descriptor table.
pub const IDT: u64 = TSS + 128;
/// The size of the interrupt descriptor table.
pub const IDT_SIZE: u64 = 16 * (ATTENTION_VECTOR as u64 + 1);

/// The bytes of the [rings](crate::ring).
pub const RINGS: u64 = GDT + PAGE;

/// The kernel's first byte, which is also where the `syscall` instruction lands. Its entry point
/// is a C function, called in ring 3 with interrupts enabled.
pub const KERNEL: u64 = RINGS + 2 * crate::ring::SIZE as u64;

/// The interrupt by which the host stops user code once it has set the attention flag.
pub const ATTENTION_VECTOR: u8 = 32;

/// Segment selectors. They are Linux's, because programs can see them.
pub mod selector {
    /// Ring 0's code; its stack segment follows.
    pub const PRIVILEGED_CODE: u16 = 0x10;
    /// Ring 3's stack.
    pub const DATA: u16 = 0x2b;
    /// Ring 3's code.
    pub const CODE: u16 = 0x33;
    /// The task-state segment.
    pub const TASK: u16 = 0x40;
}

/// The XCR0 bits that a guest may use: x87, SSE, AVX and AVX-512.
pub const VECTOR_FEATURES: u64 = 0xe7;

/// Bits of a page-table entry.
pub mod entry {
    /// The entry is in use.
    pub const PRESENT: u64 = 1;
    /// Writes are allowed.
    pub const WRITABLE: u64 = 1 << 1;
    /// Ring 3 is allowed.
    pub const USER: u64 = 1 << 2;
    /// Set ahead, since shadow paging would otherwise take a fault to set it.
    pub const ACCESSED: u64 = 1 << 5;
    /// Set ahead for the same reason.
    pub const DIRTY: u64 = 1 << 6;
    /// The entry maps a whole block.
    pub const HUGE: u64 = 1 << 7;
    /// Instruction fetches are refused.
    pub const NO_EXECUTE: u64 = 1 << 63;
    /// The physical address.
    pub const ADDRESS: u64 = 0x000f_ffff_ffff_f000;
    /// An entry that points to a lower table and restricts nothing.
    pub const TABLE: u64 = PRESENT | WRITABLE | USER | ACCESSED;
    /// An entry of the direct map.
    pub const BLOCK: u64 = TABLE | DIRTY | HUGE;
}
