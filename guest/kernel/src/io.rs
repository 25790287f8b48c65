//! Sources and sinks of bytes, so that a file need not know whose buffer it is filling.

use frame::window::Slot;

use crate::prelude::*;

/// Where the bytes of a read go.
pub trait Sink {
    /// How many more bytes fit.
    fn room(&self) -> usize;

    /// Appends `bytes`, which must fit. On failure none of them count as put.
    fn put(&mut self, bytes: &[u8]) -> Result;

    /// Appends as much of `bytes` as fits, and returns how much that was.
    fn put_some(&mut self, bytes: &[u8]) -> Result<usize> {
        let count = bytes.len().min(self.room());
        self.put(&bytes[..count]).map(|()| count)
    }

    /// Appends these bytes of a slot with no copy on the way, as far as that needs no page to be
    /// found: finding one could overwrite the slot. Returns how many that was.
    fn put_from_window(&mut self, _slot: Slot, _bytes: Range<usize>) -> usize {
        0
    }
}

/// Where the bytes of a write come from.
pub trait Source {
    /// How many bytes are left.
    fn remaining(&self) -> usize;

    /// Fills `bytes`, which must not be longer than what is left. On failure none count as taken.
    fn take(&mut self, bytes: &mut [u8]) -> Result;

    /// The same, but leaves the bytes to be taken again.
    fn peek(&self, bytes: &mut [u8]) -> Result;
}

/// Moves up to `total` bytes in steps. Each `step` is told how many are done, and returns how many
/// more it moved, or zero to stop. As in Linux, a failure after some progress is a short count.
pub fn copy_in_steps(total: usize, mut step: impl FnMut(usize) -> Result<usize>) -> Result<usize> {
    let mut done = 0;
    while done < total {
        match step(done) {
            Ok(0) => break,
            Ok(count) => done += count,
            Err(errno) if done == 0 => return Err(errno),
            Err(_) => break,
        }
    }
    Ok(done)
}

impl Source for &[u8] {
    fn remaining(&self) -> usize {
        self.len()
    }

    fn take(&mut self, bytes: &mut [u8]) -> Result {
        bytes.copy_from_slice(self.split_off(..bytes.len()).ok_or(EFAULT)?);
        Ok(())
    }

    fn peek(&self, bytes: &mut [u8]) -> Result {
        Source::take(&mut &**self, bytes)
    }
}

/// A sink in the kernel that takes up to a given number of bytes.
pub struct VecSink {
    pub bytes: Vec<u8>,
    limit: usize,
}

impl VecSink {
    pub fn new(limit: usize) -> Self {
        Self { bytes: Vec::new(), limit }
    }
}

impl Sink for VecSink {
    fn room(&self) -> usize {
        self.limit - self.bytes.len()
    }

    fn put(&mut self, bytes: &[u8]) -> Result {
        self.bytes.extend_from_slice(bytes);
        Ok(())
    }
}

/// Bytes in first-in, first-out order, in one piece.
#[derive(Default)]
pub struct ByteQueue {
    bytes: Vec<u8>,
    head: usize,
}

impl ByteQueue {
    pub fn len(&self) -> usize {
        self.bytes.len() - self.head
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The queued bytes, oldest first.
    pub fn as_slice(&self) -> &[u8] {
        &self.bytes[self.head..]
    }

    /// Drops the oldest `count` bytes.
    pub fn consume(&mut self, count: usize) {
        self.head += count;
        if self.head >= self.len() {
            self.bytes.drain(..self.head);
            self.head = 0;
        }
    }

    pub fn push(&mut self, bytes: &[u8]) {
        self.bytes.extend_from_slice(bytes);
    }

    /// Queues up to `most` bytes of `source`.
    pub fn fill_from(&mut self, source: &mut dyn Source, most: usize) -> Result<usize> {
        let (start, count) = (self.bytes.len(), most.min(source.remaining()));
        self.bytes.resize(start + count, 0);
        source.take(&mut self.bytes[start..]).inspect_err(|_| self.bytes.truncate(start))?;
        Ok(count)
    }

    /// Moves as many bytes as fit into `sink`.
    pub fn drain_into(&mut self, sink: &mut dyn Sink) -> Result<usize> {
        sink.put_some(self.as_slice()).inspect(|&count| self.consume(count))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::Random;

    #[test]
    fn a_queue_gives_back_what_it_was_given() {
        let mut random = Random::new(1);
        let given = random.bytes(100_000);
        let (mut source, mut queue, mut received) = (&given[..], ByteQueue::default(), Vec::new());
        while received.len() < given.len() {
            queue.fill_from(&mut source, random.below(700)).unwrap();
            let mut sink = VecSink::new(random.below(700));
            queue.drain_into(&mut sink).unwrap();
            received.extend(sink.bytes);
        }
        assert_eq!(received, given);
    }

    #[test]
    fn a_failure_after_progress_is_a_short_count() {
        assert_eq!(copy_in_steps(10, |done| if done < 6 { Ok(3) } else { Err(EFAULT) }), Ok(6));
        assert_eq!(copy_in_steps(10, |_| Err(EFAULT)), Err(EFAULT));
    }
}
