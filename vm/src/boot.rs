//! What the host writes into a guest's memory before it starts or resumes.

use std::time::SystemTime;

use abi::control;
use abi::control::NEVER;
use abi::layout::{BLOCK, PAGE, RAM};
use abi::ring::Shared;

use crate::ram::Ram;
use crate::{Error, Kernel, Result, arch};

/// Loads a kernel into empty RAM and makes its first page tables. Returns their root.
pub fn load_kernel(ram: &Ram, kernel: &Kernel, image_size: u64) -> u64 {
    let mut end = RAM;
    for segment in kernel.segments() {
        ram.write(segment.address, segment.bytes);
        end = end.max(segment.end);
    }

    let root = end.next_multiple_of(BLOCK) + PAGE;
    let tables = arch::write_first_tables(ram, root, image_size);
    ram.store(control!(boot_root), root);
    ram.store(control!(boot_tables), tables);
    ram.store(control!(image_size), image_size);
    root
}

/// Leaves what no two guests may share, for the kernel to find before it runs any program.
pub fn announce_resume(ram: &Ram, ticks_per_millisecond: u32) -> Result<()> {
    let mut entropy = [0; 32];
    // Up to 256 bytes are never cut short.
    let flags = rustix::rand::GetRandomFlags::empty();
    rustix::io::retry_on_intr(|| rustix::rand::getrandom(&mut entropy, flags))
        .map_err(Error::system("get entropy for the guest"))?;
    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();

    ram.write(control!(entropy), &entropy);
    ram.store(control!(realtime), now.as_nanos() as u64);
    ram.store(control!(ticks_per_millisecond), ticks_per_millisecond.into());
    ram.store(control!(ram_limit), ram.limit());
    ram.store(control!(zeros_from), ram.restored_len());
    ram.store(control!(armed), NEVER);
    ram.store(control!(resumed), 1);
    ram.store(control!(attention), 1);
    Ok(())
}
