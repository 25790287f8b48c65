//! The page tables that the host writes, for a new guest and for the rewinding stub, and its one look
//! at a snapshot's.

use abi::layout::{BLOCK, DIRECT_MAP, DOORBELL, IMAGE, KERNEL, PAGE, RAM, entry};
use abi::ring::Shared;

use crate::dirty::PageSet;
use crate::ram::Ram;

/// What one directory maps.
pub const GIB: u64 = 1 << 30;

/// The first address of each GiB that every guest starts with in its direct map.
pub const ALWAYS_MAPPED: [u64; 2] = [DOORBELL / GIB * GIB, RAM];

/// Where a root has its entry for the direct map.
pub const DIRECT_MAP_SLOT: u64 = 8 * (DIRECT_MAP >> 39 & 511);

/// The most tables above the lowest level that are read. A program has about ten.
const MAX_UPPER_TABLES: usize = 64;

/// A directory that maps the GiB at `start`, in blocks.
pub fn directory(start: u64) -> Vec<u8> {
    blocks(start).flat_map(u64::to_le_bytes).collect()
}

fn blocks(start: u64) -> impl Iterator<Item = u64> {
    (0..GIB / BLOCK).map(move |index| (start + index * BLOCK) | entry::BLOCK)
}

/// Maps the doorbell, the start of RAM and the image, with tables from `root` on. Returns how many
/// pages those take.
pub fn write_first_tables(ram: &Ram, root: u64, image_size: u64) -> u64 {
    let direct_map = root + PAGE;
    ram.store(root + DIRECT_MAP_SLOT, direct_map | entry::TABLE);
    let image = (IMAGE..IMAGE + image_size).step_by(GIB as usize);
    let mut table = direct_map + PAGE;
    for start in ALWAYS_MAPPED.into_iter().chain(image) {
        ram.write(table, &directory(start));
        ram.store(direct_map + 8 * (start / GIB), table | entry::TABLE);
        table += PAGE;
    }
    (table - root) / PAGE
}

/// The pages that hold `root` and all the tables below it, in RAM that has just been restored. There
/// is no answer unless they are few and map [`ALWAYS_MAPPED`] as the host would. And they must be in the
/// snapshot, past the channel, to which the host writes before the guest runs.
pub fn tables_from(ram: &Ram, root: u64) -> Option<PageSet> {
    let (root, in_snapshot) = (root & entry::ADDRESS, KERNEL..RAM + ram.restored_len());
    let entries = |table: u64| (table..table + PAGE).step_by(8).map(|slot| ram.load(slot));
    let (mut pages, mut left, mut upper_tables) = (PageSet::default(), vec![(root, 3)], 0);
    while let Some((table, level)) = left.pop() {
        upper_tables += usize::from(level > 0);
        if !in_snapshot.contains(&table) || upper_tables > MAX_UPPER_TABLES {
            return None;
        }
        pages.insert(table - RAM);
        if level > 0 {
            let links =
                entries(table).filter(|it| it & (entry::PRESENT | entry::HUGE) == entry::PRESENT);
            left.extend(links.map(|link| (link & entry::ADDRESS, level - 1)));
        }
    }
    let below = |slot| {
        let link = ram.load(slot);
        (link & !entry::ADDRESS == entry::TABLE).then_some(link & entry::ADDRESS)
    };
    let pointers = below(root + DIRECT_MAP_SLOT)?;
    let is_mapped =
        |start| below(pointers + 8 * (start / GIB)).is_some_and(|it| entries(it).eq(blocks(start)));
    ALWAYS_MAPPED.into_iter().all(is_mapped).then_some(pages)
}

#[cfg(test)]
mod tests {
    use abi::layout::RINGS;
    use thawbox_snapshotter::{Mode, Snapshot};

    use super::*;

    #[test]
    fn tables_count_only_where_neither_the_host_nor_a_rewind_writes_unseen() {
        let folder = tempfile::tempdir().unwrap();
        let zeros = vec![0; BLOCK as usize];
        let snapshot = Snapshot::create(folder.path().join("zeros"), &zeros, &[], &[]).unwrap();
        for (place, is_usable) in [(KERNEL, true), (RINGS, false), (RAM + BLOCK, false)] {
            let ram = Ram::new(Some(snapshot.restore(Mode::Eager).unwrap()), 2 * BLOCK).unwrap();
            let root = KERNEL + PAGE;
            write_first_tables(&ram, root, 0);
            ram.store(root, place | entry::TABLE);
            let found = tables_from(&ram, root).map(|pages| pages.contains(place - RAM));
            assert_eq!(found, is_usable.then_some(true), "{place:x}");
        }
    }
}
