//! How much a guest has added to a volume.

use std::sync::Arc;

use abi::volume::{Attributes, Room};
use rustix::fs::{self, FileType};
use rustix::io::Errno;

use crate::attributes::{SECTOR, kind};
use crate::root::Place;
use crate::{Allowance, Result, Root, ensure};

/// There may be a name for so many bytes of the limit, which is how ext4 hands out inodes.
const BYTES_PER_NAME: u64 = 16 << 10;

/// So many are allowed under any limit.
const FEW_NAMES: u64 = 1024;

/// The blocks past the limit that folders may take, so that a full volume can still be tidied.
const FOR_NAMES: u64 = 1 << 20;

/// Each count is of what has been added, less what has been removed, and stops at zero. So deleting
/// gives room back, but never more than the limit.
pub struct Quota {
    limit: u64,
    /// The sizes of files. Holes count, since a program on the host may read or copy them.
    sizes: u64,
    /// The blocks of files and folders. They grow by themselves when a hole of the host's is filled.
    blocks: u64,
    names: u64,
    /// What blocks are also taken from, and given back to.
    pub shared: Option<Arc<Allowance>>,
}

impl Quota {
    pub fn new(limit: u64) -> Self {
        Self { limit, sizes: 0, blocks: 0, names: 0, shared: None }
    }

    pub fn reset(&mut self) {
        (self.sizes, self.blocks, self.names) = (0, 0, 0);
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
            || self.shared.as_ref().is_some_and(|it| it.left() < -(FOR_NAMES as i64))
    }

    fn count_blocks(&mut self, added: i64) {
        self.blocks = self.blocks.saturating_add_signed(added);
        self.shared.iter().for_each(|it| _ = it.add(-added));
    }

    pub fn count_change(&mut self, before: &Attributes, after: &Attributes) {
        self.sizes =
            self.sizes.saturating_add(after.version.size).saturating_sub(before.version.size);
        self.count_blocks(after.allocated as i64 - before.allocated as i64);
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
            self.count_blocks(attributes.allocated as i64);
        }
        Ok((made, attributes))
    }

    /// Counts the blocks that `work` adds to the folder of `place`, which outlast the names in it.
    pub fn grow_folder<T>(&mut self, place: &Place, work: impl FnOnce() -> Result<T>) -> Result<T> {
        ensure(!self.is_overdrawn(), Errno::NOSPC)?;
        let before = fs::fstat(place)?.st_blocks;
        let outcome = work();
        let added = fs::fstat(place).map_or(0, |after| after.st_blocks - before);
        self.count_blocks(added.saturating_mul(SECTOR as i64));
        outcome
    }

    /// Counts that `file` has lost a name.
    pub fn count_removal(&mut self, file: &Attributes) {
        self.names = self.names.saturating_sub(1);
        match kind(file) {
            FileType::RegularFile if file.links > 1 => {}
            FileType::RegularFile => self.count_change(file, &Attributes::default()),
            _ => self.count_blocks(-(file.allocated as i64)),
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
        let shared = self.shared.as_ref().map_or(u64::MAX, |it| it.left().max(0) as u64);
        let free = free.min(self.limit.saturating_sub(used)).min(shared);
        Ok(Room { total: used.saturating_add(free), free })
    }
}
