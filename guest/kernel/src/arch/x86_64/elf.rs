//! What programs for this architecture look like, and what they are told of it as they start.

use frame::arch::x86_64::{basic_features, vector_state_size};

/// The name in `uname` and `AT_PLATFORM`.
pub const MACHINE: &[u8] = b"x86_64";

/// The same under the personality `PER_LINUX32`.
pub const MACHINE_32: &[u8] = b"i686";

/// `e_machine` in an ELF header.
pub const MACHINE_NUMBER: u16 = 62;

/// The path by which programs name glibc's dynamic loader.
pub const GLIBC_LOADER: &[u8] = b"/lib64/ld-linux-x86-64.so.2";

/// `AT_HWCAP` and `AT_HWCAP2`.
pub fn hardware_capabilities() -> [usize; 2] {
    /// Allows `wrfsbase`.
    const FSGSBASE: usize = 2;
    [basic_features() as usize, FSGSBASE]
}

/// `AT_MINSIGSTKSZ`.
pub fn min_signal_stack() -> usize {
    /// What a signal frame needs besides the vector registers.
    const FRAME_OVERHEAD: usize = 1024;
    vector_state_size() + FRAME_OVERHEAD
}
