//! Splits text into lines of bounded length, whatever ends them.

use std::io::{self, BufRead, Read};

use crate::text;

/// A line that is not blank.
pub struct Line {
    /// Counted from 1, as an editor does.
    pub number: u64,
    /// Without its ending. `None` if it was too long to keep.
    pub bytes: Option<Vec<u8>>,
    pub is_ended: bool,
}

pub struct Lines<'a> {
    source: Box<dyn BufRead + 'a>,
    max_len: usize,
    number: u64,
    /// A line is given out at its CR, as waiting for an LF could be waiting for ever.
    follows_return: bool,
}

impl<'a> Lines<'a> {
    pub fn new(source: impl Read + 'a, max_len: usize) -> Self {
        Self { source: Box::new(text::reader(source)), max_len, number: 0, follows_return: false }
    }

    pub fn read(&mut self) -> io::Result<Option<Line>> {
        loop {
            let mut line = self.read_any()?;
            // Files that were joined keep their byte order marks.
            if let Some(bytes) = line.bytes.as_mut().filter(|it| it.starts_with(b"\xef\xbb\xbf")) {
                bytes.drain(..3);
            }
            if line.bytes.as_ref().is_none_or(|bytes| !bytes.trim_ascii().is_empty()) {
                return Ok(Some(line));
            }
            if !line.is_ended {
                return Ok(None);
            }
        }
    }

    fn read_any(&mut self) -> io::Result<Line> {
        self.number += 1;
        let mut line = Line { number: self.number, bytes: Some(Vec::new()), is_ended: false };
        while !line.is_ended {
            let buffer = self.source.fill_buf()?;
            let Some(&first) = buffer.first() else {
                // A terminal would wait for a second end.
                self.source = Box::new(io::empty());
                break;
            };
            if std::mem::take(&mut self.follows_return) && first == b'\n' {
                self.source.consume(1);
                continue;
            }
            let end = buffer.iter().position(|&byte| byte == b'\n' || byte == b'\r');
            let part = &buffer[..end.unwrap_or(buffer.len())];
            line.bytes.take_if(|bytes| bytes.len() + part.len() > self.max_len);
            if let Some(bytes) = &mut line.bytes {
                bytes.extend_from_slice(part);
            }
            line.is_ended = end.is_some();
            self.follows_return = end.is_some_and(|end| buffer[end] == b'\r');
            let len = part.len() + usize::from(line.is_ended);
            self.source.consume(len);
        }
        Ok(line)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lines_keep_their_numbers_and_their_bound() {
        let mut lines = Lines::new(&b"a\r\n\r\n \t\nb\rtoo long\n\xef\xbb\xbfc\nd"[..], 4);
        for (number, text, is_ended) in [
            (1, Some("a"), true),
            (4, Some("b"), true),
            (5, None, true),
            (6, Some("c"), true),
            (7, Some("d"), false),
        ] {
            let line = lines.read().unwrap().unwrap();
            let expected = (number, text.map(Vec::from), is_ended);
            assert_eq!((line.number, line.bytes, line.is_ended), expected);
        }
        assert!(lines.read().unwrap().is_none());
    }
}
