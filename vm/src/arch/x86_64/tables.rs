//! The page tables that the host writes: a new guest's first, and those of the rewinding stub.

use abi::layout::{BLOCK, DIRECT_MAP, DOORBELL, IMAGE, PAGE, RAM, entry};
use abi::ring::Shared;

use crate::ram::Ram;

/// What one directory maps.
pub const GIB: u64 = 1 << 30;

/// A directory that maps the GiB at `start`, in blocks.
pub fn directory(start: u64) -> Vec<u8> {
    let entries = (0..GIB / BLOCK).map(|index| (start + index * BLOCK) | entry::BLOCK);
    entries.flat_map(u64::to_le_bytes).collect()
}

/// Maps the doorbell, the start of RAM and the image, with tables from `root` on. Returns how many
/// pages those take.
pub fn write_first_tables(ram: &Ram, root: u64, image_size: u64) -> u64 {
    let direct_map = root + PAGE;
    ram.store(root + 8 * (DIRECT_MAP >> 39 & 511), direct_map | entry::TABLE);
    let image = (IMAGE..IMAGE + image_size).step_by(GIB as usize);
    let mut table = direct_map + PAGE;
    for start in [DOORBELL / GIB * GIB, RAM].into_iter().chain(image) {
        ram.write(table, &directory(start));
        ram.store(direct_map + 8 * (start / GIB), table | entry::TABLE);
        table += PAGE;
    }
    (table - root) / PAGE
}
