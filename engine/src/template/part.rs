//! Reading a layer of an image, without slowing the guests that will map it.
//!
//! A plain read brings a file into the page cache in small pages, which stay small. A guest then takes
//! a fault for each of those, where one would have mapped a whole block.

use std::fs::File;
use std::io::{self, Read};
use std::ops::Range;
use std::os::unix::fs::FileExt;

use abi::layout::BLOCK;
use memmap2::{Advice, MmapOptions};

/// Reads a range of a file, and leaves its cursor alone for other threads.
pub struct Part<'a> {
    file: &'a File,
    range: Range<u64>,
    /// The end of the last block that was brought into the page cache.
    cached: u64,
}

impl<'a> Part<'a> {
    pub fn new(file: &'a File, range: Range<u64>) -> Self {
        Self { file, range, cached: 0 }
    }

    fn cache_block(&self, start: u64) -> io::Result<()> {
        let view =
            MmapOptions::new().offset(start).len(BLOCK as usize).map_raw_read_only(self.file)?;
        view.advise(Advice::HugePage)?;
        view.advise_range(Advice::PopulateRead, 0, 1)
    }
}

impl Read for Part<'_> {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        let Range { start, end } = self.range;
        if (self.cached..end).contains(&start) {
            self.cached = (start + 1).next_multiple_of(BLOCK);
            // Where the host cannot do this, guests are only slower.
            let _ = self.cache_block(self.cached - BLOCK);
        }
        let most = end.min(self.cached).saturating_sub(start).min(into.len() as u64) as usize;
        let len = self.file.read_at(&mut into[..most], start)?;
        self.range.start += len as u64;
        if len == 0 && most > 0 { Err(io::ErrorKind::UnexpectedEof.into()) } else { Ok(len) }
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    #[test]
    fn any_range_is_read_whole_or_fails() {
        let (mut file, mut bytes) =
            (tempfile::tempfile().unwrap(), vec![0; 2 * BLOCK as usize + 9]);
        fastrand::fill(&mut bytes);
        file.write_all(&bytes).unwrap();
        let read = |range| {
            let mut found = Vec::new();
            Part::new(&file, range).read_to_end(&mut found).map(|_| found)
        };
        let len = bytes.len() as u64;
        for range in [0..0, 7..7, 0..len, 5..BLOCK, BLOCK - 1..len - 1] {
            assert!(
                read(range.clone()).unwrap() == bytes[range.start as usize..range.end as usize]
            );
        }
        assert_eq!(read(BLOCK..len + 1).unwrap_err().kind(), io::ErrorKind::UnexpectedEof);
    }
}
