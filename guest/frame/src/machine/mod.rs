//! The virtual machine itself: how a kernel starts on it, reaches its memory and calls its host.

#![allow(unsafe_code, reason = "this is where the frame meets the hardware")]

pub(crate) mod crash;
mod heap;
pub(crate) mod stacks;

use abi::control;
use abi::doorbell::Call;
use abi::layout::{DIRECT_MAP, IMAGE};
use abi::ring::Shared;
pub use crash::panic;
pub use heap::Heap;
pub(crate) use heap::renew_heap;

use crate::arch;
pub(crate) use crate::arch::{Entry, enter, jump_entry, load_root, prefault_entry, ticks};
use crate::clock::Base;
use crate::physical::Physical;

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
    arch::init();
    crate::host::resume(BOOT_TIME);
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
    // SAFETY: this is an address of the doorbell.
    unsafe { arch::write_doorbell(pointer(call.address()), argument) }
}
