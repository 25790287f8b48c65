//! Input that is ready for a program to read.

use crate::io::{ByteQueue, Sink};
use crate::prelude::*;

/// Bytes, and in canonical mode the lines that they make.
#[derive(Default)]
pub struct Input {
    bytes: ByteQueue,
    lines: VecDeque<Line>,
    /// How many of the lines are pushed.
    pushes: usize,
}

struct Line {
    /// How many of its bytes are unread.
    length: usize,
    /// Whether the end-of-file character ended it, which is not among the bytes.
    is_pushed: bool,
}

impl Input {
    pub fn len(&self) -> usize {
        self.bytes.len()
    }

    /// How much of the terminal's buffer is taken.
    pub fn occupancy(&self) -> usize {
        self.len() + self.pushes
    }

    pub fn push(&mut self, bytes: &[u8]) {
        self.bytes.push(bytes);
    }

    /// Adds a line. An empty one reads as the end of the file.
    pub fn push_line(&mut self, bytes: &[u8], is_pushed: bool) {
        self.push(bytes);
        self.lines.push_back(Line { length: bytes.len(), is_pushed });
        self.pushes += usize::from(is_pushed);
    }

    /// Reads no further than the end of a line.
    pub fn read(&mut self, sink: &mut dyn Sink) -> Result<usize> {
        let Some(line) = self.lines.front_mut() else { return self.bytes.drain_into(sink) };
        let count = sink.put_some(&self.bytes.as_slice()[..line.length])?;
        self.bytes.consume(count);
        line.length -= count;
        if line.length == 0 {
            self.pushes -= usize::from(line.is_pushed);
            self.lines.pop_front();
        }
        Ok(count)
    }

    /// Everything, as one run of bytes. As on Linux, an end-of-file character leaves a zero.
    pub fn flatten(&self) -> Vec<u8> {
        let (mut flat, mut rest) = (Vec::new(), self.bytes.as_slice());
        for line in &self.lines {
            flat.extend(&rest[..line.length]);
            flat.extend(line.is_pushed.then_some(0));
            rest = &rest[line.length..];
        }
        flat.extend(rest);
        flat
    }
}
