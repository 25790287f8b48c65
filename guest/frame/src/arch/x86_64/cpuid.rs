//! What kind of CPU this is.

use core::arch::x86_64::__cpuid_count;

crate::global! {
    // The instruction can be an exit to the host, and every new program asks.
    static BASIC_FEATURES: u32 = __cpuid_count(1, 0).edx;
}

/// What `cpuid` leaves in eax, ebx, ecx and edx when asked for the first part of leaf `number`.
pub fn cpuid(number: u32) -> [u32; 4] {
    let words = __cpuid_count(number, 0);
    [words.eax, words.ebx, words.ecx, words.edx]
}

/// The feature bits in edx of leaf 1.
pub fn basic_features() -> u32 {
    *BASIC_FEATURES
}
