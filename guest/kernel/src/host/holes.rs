//! Files that travel [without their holes](PACKED), which may be far larger than any disk.

use abi::archive::{Attribute, PACKED};

use crate::channel::stream::Incoming;
use crate::io::{Sink, VecSink};
use crate::prelude::*;
use crate::vfs::{Inode, PAGE, Pages};

/// The bytes before each run.
const HEAD: u64 = 2 * size_of::<u64>() as u64;

/// Where a file of `size` bytes has data, unless that is everywhere.
pub fn runs(inode: &Inode, size: u64) -> Option<Vec<Range<u64>>> {
    inode.seek(0, true).ok().filter(|&hole| hole < size)?;
    let run_from = |position| {
        let start = inode.seek(position, false).ok()?;
        Some(start..inode.seek(start, true).ok()?)
    };
    Some(core::iter::successors(run_from(0), |last| run_from(last.end)).collect())
}

pub fn packed_size(runs: &[Range<u64>]) -> u64 {
    runs.iter().map(|run| HEAD + run.end - run.start).sum()
}

pub fn head(run: &Range<u64>) -> Vec<u8> {
    [run.start, run.end - run.start].map(u64::to_le_bytes).concat()
}

pub fn mark(size: u64) -> Attribute {
    (PACKED.into(), size.to_le_bytes().into())
}

/// Takes the mark out of a file's attributes, and returns its real size.
pub fn take_mark(attributes: &mut Vec<Attribute>) -> Option<u64> {
    let (_, size) = attributes.remove(attributes.iter().position(|(name, _)| name == PACKED)?);
    size.try_into().ok().map(u64::from_le_bytes)
}

/// Reads the `left` bytes that a file of `size` bytes has been packed into.
pub async fn unpack(stream: &Incoming, mut left: u64, size: u64) -> Result<Pages> {
    let content = Pages::default();
    while left > 0 {
        let (start, length) = (read_number(stream).await?, read_number(stream).await?);
        let end = start.checked_add(length).filter(|&end| end <= size).ok_or(EINVAL)?;
        left = left.checked_sub(HEAD.saturating_add(length)).ok_or(EINVAL)?;
        content.check_room(start / PAGE..end.div_ceil(PAGE))?;
        content.size.set(start);
        stream.feed(length, |piece| content.append(piece)).await?;
    }
    content.size.set(size);
    Ok(content)
}

async fn read_number(stream: &Incoming) -> Result<u64> {
    let mut number = VecSink::new(size_of::<u64>());
    stream.feed(size_of::<u64>() as u64, |piece| number.put_some(piece)).await?;
    number.bytes.try_into().map(u64::from_le_bytes).map_err(|_| EINVAL)
}
