//! The disk's pages that no file has. The lowest are handed out first, so none past the limit ever is.

use abi::disk::MAX_SIZE;

use crate::prelude::*;
use crate::vfs::PAGE;

#[derive(Default)]
pub struct FreeSpace {
    /// The end of each free run below `end`, by its start. No two adjoin.
    runs: BTreeMap<u32, u32>,
    /// All pages from here on are free.
    end: u32,
    used: u64,
}

impl FreeSpace {
    pub fn used(&self) -> u64 {
        self.used
    }

    /// One run of up to `most` pages.
    pub fn take(&mut self, most: u32) -> Option<Range<u32>> {
        let (start, end) = self.runs.pop_first().unwrap_or((self.end, (MAX_SIZE / PAGE) as u32));
        let taken = start..end.min(start + most);
        if start == self.end {
            self.end = taken.end;
        } else if taken.end < end {
            self.runs.insert(taken.end, end);
        }
        self.used += taken.len() as u64;
        Some(taken).filter(|taken| !taken.is_empty())
    }

    pub fn give_back(&mut self, run: Range<u32>) {
        self.used -= run.len() as u64;
        let before = self.runs.range(..run.start).next_back().filter(|&(_, &end)| end == run.start);
        let start = before.map_or(run.start, |(&start, _)| start);
        let end = self.runs.remove(&run.end).unwrap_or(run.end);
        if end == self.end {
            self.runs.remove(&start);
            self.end = start;
        } else {
            self.runs.insert(start, end);
        }
    }
}
