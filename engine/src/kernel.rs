//! The guest's kernel, which `build.rs` has embedded as an ELF file.

use thawbox_vm::Kernel;

/// Embeds one of the build script's files, aligned as the ELF reader needs.
macro_rules! embed {
    ($file:literal, $id:literal) => {{
        #[repr(C, align(8))]
        struct Aligned<T: ?Sized>(T);
        static ELF: &Aligned<[u8]> = &Aligned(*include_bytes!(concat!(env!("OUT_DIR"), $file)));
        Kernel { id: env!($id), elf: &ELF.0 }
    }};
}

/// The kernel that runs Linux programs.
pub static LINUX: Kernel = embed!("/kernel", "THAWBOX_KERNEL_ID");

/// A kernel that tests the frame, and misbehaves on request.
#[cfg(test)]
pub static PROBE: Kernel = embed!("/probe", "THAWBOX_PROBE_ID");
