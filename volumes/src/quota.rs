//! How much a guest has added to a volume.

use abi::volume::{Attributes, Room};
use rustix::fs::{self, FileType};
use rustix::io::Errno;

use crate::attributes::{SECTOR, kind};
use crate::root::Place;
use crate::{Result, Root, ensure};

/// There may be a name for so many bytes of the limit, which is how ext4 hands out inodes.
const BYTES_PER_NAME: u64 = 16 << 10;

/// So many are allowed under any limit.
const FEW_NAMES: u64 = 1024;

/// The blocks past the limit that folders may take, so that a full volume can still be tidied.
const FOR_NAMES: u64 = 1 << 20;

/// Each count is of what has been added, less what has been removed, and stops at zero. So deleting
/// gives room back, but never more than the limit.
#[derive(Clone, Copy)]
pub struct Quota {
    limit: u64,
    /// The sizes of files. Holes count, since a program on the host may read or copy them.
    sizes: u64,
    /// The blocks of files and folders. They grow by themselves when a hole of the host's is filled.
    blocks: u64,
    names: u64,
}

impl Quota {
    pub fn new(limit: u64) -> Self {
        Self { limit, sizes: 0, blocks: 0, names: 0 }
    }

    pub fn reset(&mut self) {
        *self = Self::new(self.limit);
    }

    /// The size to which a file may grow.
    pub fn largest(&self, file: &Attributes) -> u64 {
        file.version.size.saturating_add(self.limit.saturating_sub(self.sizes))
    }

    /// The bytes of blocks that may still be taken.
    pub fn free_blocks(&self) -> u64 {
        self.limit.saturating_sub(self.blocks)
    }

    /// Whether even the blocks [for names](FOR_NAMES) have been taken.
    pub fn is_overdrawn(&self) -> bool {
        self.blocks > self.limit.saturating_add(FOR_NAMES)
    }

    pub fn count_change(&mut self, before: &Attributes, after: &Attributes) {
        let moved = |count: u64, from, to| count.saturating_add(to).saturating_sub(from);
        self.sizes = moved(self.sizes, before.version.size, after.version.size);
        self.blocks = moved(self.blocks, before.allocated, after.allocated);
    }

    /// Has `make` add a name at `place`, if there is room for one. Returns what has that name too.
    pub fn add_name<T>(
        &mut self,
        place: &Place,
        make: impl FnOnce() -> Result<T>,
    ) -> Result<(T, Attributes)> {
        ensure(self.names < FEW_NAMES.max(self.limit / BYTES_PER_NAME), Errno::NOSPC)?;
        let made = self.grow_folder(place, make)?;
        self.names += 1;
        let attributes = place.describe()?;
        if kind(&attributes) != FileType::RegularFile {
            self.blocks = self.blocks.saturating_add(attributes.allocated);
        }
        Ok((made, attributes))
    }

    /// Counts the blocks that `work` adds to the folder of `place`, which outlast the names in it.
    pub fn grow_folder<T>(&mut self, place: &Place, work: impl FnOnce() -> Result<T>) -> Result<T> {
        ensure(!self.is_overdrawn(), Errno::NOSPC)?;
        let before = fs::fstat(place)?.st_blocks;
        let outcome = work();
        let added = fs::fstat(place).map_or(0, |after| after.st_blocks - before);
        self.blocks = self.blocks.saturating_add_signed(added.saturating_mul(SECTOR as i64));
        outcome
    }

    /// Counts that `file` has lost a name.
    pub fn count_removal(&mut self, file: &Attributes) {
        self.names = self.names.saturating_sub(1);
        match kind(file) {
            FileType::RegularFile if file.links > 1 => {}
            FileType::RegularFile => self.count_change(file, &Attributes::default()),
            _ => self.blocks = self.blocks.saturating_sub(file.allocated),
        }
    }

    /// What `df` shows: the limit, unless the host's disk has less.
    pub fn room(&self, root: &Root) -> Result<Room> {
        let disk = fs::fstatvfs(root)?;
        let [total, free] =
            [disk.f_blocks, disk.f_bavail].map(|it| it.saturating_mul(disk.f_frsize));
        if root.ensure_changeable(b"").is_err() {
            return Ok(Room { total, free });
        }
        let used = self.sizes.max(self.blocks);
        let free = free.min(self.limit.saturating_sub(used));
        Ok(Room { total: used.saturating_add(free), free })
    }
}
