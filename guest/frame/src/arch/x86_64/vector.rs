//! The floating-point and vector registers, in the standard format of XSAVE.

#![allow(unsafe_code, reason = "XSAVE and XRSTOR have no safe form")]

use alloc::vec::Vec;
use core::arch::asm;
use core::arch::x86_64::{__cpuid_count, _xgetbv};
use core::ops::Range;

use abi::layout::VECTOR_FEATURES;

/// The size with every feature that a guest may use.
const MAX_SIZE: usize = 2688;

const X87_CONTROL: usize = 0;
const MXCSR: usize = 24;
const XMM: Range<usize> = 160..416;
const LEGACY_SIZE: usize = 512;
/// The header's first byte: which features are not in their initial state.
const IN_USE: usize = 512;
const HEADER_END: usize = 576;

const X87: u8 = 1;
const SSE: u8 = 2;

crate::global! {
    // SAFETY: the host refuses a CPU without XSAVE, and enables it.
    static FEATURES: u64 = unsafe { _xgetbv(0) } & VECTOR_FEATURES;
    static SIZE: usize = (2..8)
        .filter(|feature| *FEATURES & 1 << feature != 0)
        .map(|feature| __cpuid_count(0xd, feature))
        .fold(HEADER_END, |size, part| size.max((part.ebx + part.eax) as usize));
}

/// The length of a saved vector state.
pub fn vector_state_size() -> usize {
    *SIZE
}

/// The XCR0 bits of the features that a saved vector state covers.
pub fn vector_features() -> u64 {
    *FEATURES
}

/// An image that XRSTOR accepts. Its XMM registers count only when it is imported, because the
/// entry code saves and loads those.
#[repr(C, align(64))]
#[derive(Clone)]
pub(crate) struct Vectors([u8; MAX_SIZE]);

impl Vectors {
    pub fn clean() -> Self {
        assert!(*SIZE <= MAX_SIZE, "the CPU has an unknown XSAVE layout");
        let mut bytes = [0; MAX_SIZE];
        bytes[X87_CONTROL..][..2].copy_from_slice(&0x037f_u16.to_le_bytes());
        bytes[MXCSR..][..4].copy_from_slice(&0x1f80_u32.to_le_bytes());
        Self(bytes)
    }

    pub fn import(image: &[u8]) -> Option<Self> {
        let mut bytes = Self::clean().0;
        if image.len() == LEGACY_SIZE {
            bytes[..LEGACY_SIZE].copy_from_slice(image);
            bytes[IN_USE] = X87 | SSE;
        } else {
            bytes[..*SIZE].copy_from_slice(image.get(..*SIZE)?);
            bytes[IN_USE] &= *FEATURES as u8;
            bytes[IN_USE + 1..IN_USE + 8].fill(0);
        }
        if bytes[IN_USE] & SSE == 0 {
            bytes[XMM].fill(0);
        }
        let mut reserved = bytes[MXCSR + 2..MXCSR + 4].iter().chain(&bytes[IN_USE + 8..HEADER_END]);
        reserved.all(|&byte| byte == 0).then_some(Self(bytes))
    }

    pub fn export(&self, xmm: &[[u8; 16]; 16]) -> Vec<u8> {
        let mut image = self.0[..*SIZE].to_vec();
        if image[IN_USE] & X87 == 0 {
            image[..MXCSR].copy_from_slice(&Self::clean().0[..MXCSR]);
            image[MXCSR + 8..XMM.start].fill(0);
        }
        image[XMM].copy_from_slice(xmm.as_flattened());
        // A signal handler may change the legacy area without a look at the header.
        image[IN_USE] |= X87 | SSE;
        image
    }

    pub fn xmm(&self) -> [[u8; 16]; 16] {
        core::array::from_fn(|index| self.0[XMM].as_chunks().0[index])
    }

    pub fn save(&mut self) {
        // SAFETY: the area is aligned, and `clean` has checked that it is large enough.
        unsafe {
            asm!("xsave64 [{}]", in(reg) &raw mut self.0, in("eax") *FEATURES as u32, in("edx") 0);
        }
    }

    pub fn load(&self) {
        // SAFETY: the image came from the CPU or passed `import`, and the compiler is told that it
        // loses its vector registers.
        unsafe {
            asm!(
                "xrstor64 [{}]", in(reg) &raw const self.0, in("eax") *FEATURES as u32, in("edx") 0,
                clobber_abi("C"),
            );
        }
    }
}
