//! What the host writes into a guest's memory before it starts or resumes.

use std::time::SystemTime;

use abi::control;
use abi::control::NEVER;
use abi::layout::{BLOCK, DIRECT_MAP, DOORBELL, IMAGE, PAGE, RAM, entry};
use abi::ring::Shared;

use super::ram::Ram;
use crate::kernel::Kernel;
use crate::{Error, Result};

const GIB: u64 = 1 << 30;

/// Loads a kernel into empty RAM and makes its first page tables. Returns their root.
pub fn load_kernel(ram: &Ram, kernel: &Kernel, image_size: u64) -> u64 {
    let mut end = RAM;
    for segment in kernel.segments() {
        ram.write(segment.address, segment.bytes);
        end = end.max(segment.end);
    }

    let root = end.next_multiple_of(BLOCK) + PAGE;
    let direct_map = root + PAGE;
    ram.store(root + 8 * (DIRECT_MAP >> 39 & 511), direct_map | entry::TABLE);
    let image = (IMAGE..IMAGE + image_size).step_by(GIB as usize);
    let mut table = direct_map + PAGE;
    for start in [DOORBELL / GIB * GIB, RAM].into_iter().chain(image) {
        let entries = (0..512).map(|index| (start + index * BLOCK) | entry::BLOCK);
        ram.write(table, &entries.flat_map(u64::to_le_bytes).collect::<Vec<_>>());
        ram.store(direct_map + 8 * (start / GIB), table | entry::TABLE);
        table += PAGE;
    }

    ram.store(control!(boot_root), root);
    ram.store(control!(boot_tables), (table - root) / PAGE);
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
    ram.store(control!(armed), NEVER);
    ram.store(control!(resumed), 1);
    ram.store(control!(attention), 1);
    Ok(())
}
