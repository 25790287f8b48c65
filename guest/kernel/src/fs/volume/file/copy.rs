//! Making a host's file the sandbox's own.
//!
//! It is copied whole. Changed pages over a file that the host goes on changing would be neither's.

use super::VolumeFile;
use crate::fs::tmpfs;
use crate::io::VecSink;
use crate::mm;
use crate::prelude::*;
use crate::vfs::{Content, Inode, PAGE, Pages};

/// The bytes that are read at a time.
const STEP: usize = 64 << 10;

impl VolumeFile {
    /// In an overlay: goes on with a copy of up to `size` bytes, which the host's changes do not reach.
    pub fn copy_up(&self, inode: &Inode, size: u64) -> Result {
        if !self.is_copied() {
            let copy = self.copy(size)?;
            self.show(inode);
            self.become_own(inode, copy);
            self.node().make_own();
        }
        Ok(())
    }

    /// A copy for when the file loses its last name on the host, if a program still uses it. The host
    /// keeps only so many files open, and none across a snapshot.
    pub fn copy_if_in_use(&self, inode: &Inode) -> Result<Option<Pages>> {
        let is_mapped = || mm::all_memories().any(|memory| !memory.areas_of(inode).is_empty());
        let is_used = self.opens.get() > 0 || inode.was_mapped() && is_mapped();
        match (is_used && inode.metadata().links == 1).then(|| self.copy(u64::MAX)).transpose() {
            // It is lost already.
            Err(ESTALE) => Ok(None),
            copied => copied,
        }
    }

    pub fn become_own(&self, inode: &Inode, copy: Pages) {
        self.abandon_changes();
        self.cache.backing.close();
        let own = self.own.get_or_init(|| tmpfs::file(copy));
        if let Some(content) = own.as_content().filter(|_| inode.was_mapped()) {
            content.note_mapped(inode);
        }
    }

    /// Pages of zeros become holes.
    fn copy(&self, most: u64) -> Result<Pages> {
        let copy = Pages::default();
        copy.check_room(0..self.allocated().min(self.size()).min(most) / PAGE)?;
        while copy.size.get() < most {
            let position = copy.size.get();
            let mut sink = VecSink::new((most - position).min(STEP as u64) as usize);
            let count = self.read(position, &mut sink)?;
            for (index, bytes) in (position / PAGE..).zip(sink.bytes.chunks(PAGE_SIZE)) {
                if bytes.iter().any(|&byte| byte != 0) {
                    copy.write(index, 0, bytes, frame::memory::Page::zeroed)?;
                }
            }
            copy.size.set(position + count as u64);
            if count < STEP {
                // A read that has failed midway looks like the end.
                ensure(copy.size.get() >= self.size().min(most), EIO)?;
                break;
            }
        }
        Ok(copy)
    }
}
