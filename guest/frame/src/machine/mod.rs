//! The x86-64 virtual machine itself: how a kernel starts on it, and its few special instructions.

#![allow(unsafe_code, reason = "this is where the frame meets the hardware")]

mod crash;
mod descriptors;
mod entry;
mod heap;

use core::arch::x86_64::{_mm_lfence, _rdtsc};
use core::arch::{asm, global_asm};

use abi::control;
use abi::doorbell::Call;
use abi::layout::{DIRECT_MAP, IMAGE};
use abi::ring::Shared;
pub use crash::panic;
pub(crate) use entry::{enter, jump_entry, load_root};
pub use heap::Heap;

use crate::clock::Base;
use crate::physical::Physical;

global_asm!(include_str!("strings.s"));

/// Both are replaced before the kernel starts.
pub(crate) const FIRST_CLOCK: Base = Base { generation: 0, scale: 0, monotonic: 0, realtime: 0 };
pub(crate) const FIRST_ENTROPY: Option<[u8; 32]> = None;

/// The monotonic clock at boot. Some programs take a time of 0 for "never".
const BOOT_TIME: u64 = 1_000_000_000;

/// Makes the function `fn() -> !` at this path the kernel, with a heap and a panic handler.
#[macro_export]
macro_rules! main {
    ($main:path) => {
        const _: () = {
            #[unsafe(export_name = "main")]
            extern "C" fn start() -> ! {
                $crate::machine::start($main)
            }

            #[global_allocator]
            static HEAP: $crate::machine::Heap = $crate::machine::Heap;

            // Clippy checks a binary as a test too, and then the standard library has the handler.
            #[cfg(not(test))]
            #[panic_handler]
            fn panic(info: &::core::panic::PanicInfo) -> ! {
                $crate::machine::panic(info)
            }
        };
    };
}

/// Readies the machine and runs the kernel.
pub fn start(main: fn() -> !) -> ! {
    entry::install();
    crate::host::resume(BOOT_TIME);
    // Asking the CPU can be an exit to the host, so the answers go into the snapshot.
    let _ = (crate::cpu::capabilities(), crate::cpu::vector_state_size());
    main()
}

/// The read-only image.
#[inline]
pub fn image() -> &'static [u8] {
    let len = Physical.load(control!(image_size)) as usize;
    // SAFETY: the host maps this many bytes there, for good, and nothing can write to them.
    unsafe { core::slice::from_raw_parts(pointer(IMAGE), len) }
}

#[inline]
pub(crate) fn pointer(address: u64) -> *mut u8 {
    core::ptr::with_exposed_provenance_mut((DIRECT_MAP + address) as usize)
}

pub(crate) fn ring(call: Call, argument: u64) {
    // SAFETY: the write reaches no memory. The host may change the shared pages meanwhile, which
    // the compiler allows for around any assembly.
    unsafe { asm!("mov [{}], {}", in(reg) pointer(call.address()), in(reg) argument) }
}

#[inline]
pub(crate) fn ticks() -> u64 {
    // SAFETY: every x86-64 CPU has both instructions, and ring 3 is allowed them.
    unsafe {
        _mm_lfence();
        _rdtsc()
    }
}

pub(crate) fn segment_bases() -> [u64; 2] {
    let (fs, gs);
    // SAFETY: the host refuses a CPU without these instructions, and enables them.
    unsafe { asm!("rdfsbase {}", "rdgsbase {}", out(reg) fs, out(reg) gs) };
    [fs, gs]
}

/// Both must be canonical addresses.
pub(crate) fn set_segment_bases([fs, gs]: [u64; 2]) {
    // SAFETY: the kernel has no thread-local storage, so it uses neither segment.
    unsafe { asm!("wrfsbase {}", "wrgsbase {}", in(reg) fs, in(reg) gs) }
}
