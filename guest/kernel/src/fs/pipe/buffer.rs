//! What a pipe holds: bytes, some of which may be packets.

use crate::io::{ByteQueue, Sink, Source};
use crate::prelude::*;

#[derive(Default)]
pub struct Buffer {
    bytes: ByteQueue,
    /// How many bytes have left.
    passed: usize,
    /// Which of the bytes are packets, counted from the first that was ever written.
    packets: VecDeque<Range<usize>>,
    /// Each packet takes up a page of the pipe, as in Linux. This is what they leave unused.
    slack: usize,
}

impl Buffer {
    pub fn as_slice(&self) -> &[u8] {
        self.bytes.as_slice()
    }

    /// How much of the pipe's capacity is used.
    pub fn charge(&self) -> usize {
        self.bytes.len() + self.slack
    }

    pub fn push(&mut self, source: &mut dyn Source, most: usize) -> Result<usize> {
        self.bytes.fill_from(source, most)
    }

    /// Adds one packet of at most a page.
    pub fn push_packet(&mut self, source: &mut dyn Source) -> Result<usize> {
        let start = self.passed + self.bytes.len();
        let count = self.bytes.fill_from(source, PAGE_SIZE)?;
        self.packets.push_back(start..start + count);
        self.slack += PAGE_SIZE - count;
        Ok(count)
    }

    /// Reads no further than the first packet's end, and drops what does not fit of that packet.
    pub fn read(&mut self, sink: &mut dyn Sink) -> Result<usize> {
        let Some(packet) = self.packets.front().cloned() else {
            return sink.put_some(self.as_slice()).inspect(|&count| self.consume(count));
        };
        let whole = packet.end - self.passed;
        let count = sink.put_some(&self.as_slice()[..whole])?;
        self.consume(if self.passed + count > packet.start { whole } else { count });
        Ok(count)
    }

    pub fn consume(&mut self, count: usize) {
        self.bytes.consume(count);
        self.passed += count;
        while let Some(packet) = self.packets.pop_front_if(|packet| packet.end <= self.passed) {
            self.slack -= PAGE_SIZE - packet.len();
        }
    }
}
