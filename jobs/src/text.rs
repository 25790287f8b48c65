//! Reads text as editors and shells save it: with a byte order mark, or in UTF-16.

use std::io::{self, BufRead, BufReader, Cursor, Read};

const BUFFER: usize = 64 << 10;

/// Stands for what is not UTF-16. It is not UTF-8 either, so whoever reads it notices.
const INVALID: u8 = 0xff;

/// The text of `source`, without its mark, and in UTF-8 if it was in UTF-16. Other bytes pass as
/// they are. It never waits for more of a pipe than the character at hand.
pub fn open<'a>(source: impl Read + 'a) -> io::Result<Box<dyn BufRead + 'a>> {
    let mut source = BufReader::with_capacity(BUFFER, source);
    let mark_len = match source.fill_buf()?.first() {
        Some(0xef) => 3,
        Some(0xfe | 0xff) => 2,
        _ => 0,
    };
    let mut start = Vec::new();
    source.by_ref().take(mark_len).read_to_end(&mut start)?;
    let unit = match (&start[..], source.buffer()) {
        ([0xef, 0xbb, 0xbf], _) => return Ok(Box::new(source)),
        ([0xff, 0xfe], _) | ([], [1..=0x7f, 0, 1..=0x7f, 0, ..]) => u16::from_le_bytes,
        ([0xfe, 0xff], _) | ([], [0, 1..=0x7f, 0, 1..=0x7f, ..]) => u16::from_be_bytes,
        _ => return Ok(Box::new(Cursor::new(start).chain(source))),
    };
    let decoder = Utf16 { source, unit, undecoded: Vec::new(), decoded: Cursor::default() };
    Ok(Box::new(BufReader::new(decoder)))
}

/// The same for a whole file, which must then be UTF-8.
pub fn decode(bytes: &[u8]) -> Result<String, String> {
    let mut text = Vec::new();
    open(bytes).and_then(|mut it| it.read_to_end(&mut text)).map_err(|cause| cause.to_string())?;
    String::from_utf8(text).map_err(|cause| {
        let sound = &cause.as_bytes()[..cause.utf8_error().valid_up_to()];
        format!(
            "line {} is not UTF-8; save the file as UTF-8",
            sound.split(|&it| it == b'\n').count()
        )
    })
}

struct Utf16<R> {
    source: R,
    unit: fn([u8; 2]) -> u16,
    /// The start of a character whose end is still to come.
    undecoded: Vec<u8>,
    decoded: Cursor<Vec<u8>>,
}

impl<R: BufRead> Utf16<R> {
    /// Returns whether the source has more.
    fn decode_more(&mut self) -> io::Result<bool> {
        let bytes = self.source.fill_buf()?;
        let len = bytes.len();
        self.undecoded.extend(bytes);
        self.source.consume(len);
        if len == 0 {
            self.decoded = Cursor::new(Vec::from_iter(self.undecoded.drain(..).map(|_| INVALID)));
            return Ok(false);
        }
        let mut units =
            Vec::from_iter(self.undecoded.as_chunks().0.iter().map(|&it| (self.unit)(it)));
        units.pop_if(|last| (0xd800..0xdc00).contains(last));
        self.undecoded.drain(..2 * units.len());
        let mut text = Vec::with_capacity(units.len());
        for letter in char::decode_utf16(units) {
            match letter {
                Ok(letter) => text.extend(letter.encode_utf8(&mut [0; 4]).as_bytes()),
                Err(_) => text.push(INVALID),
            }
        }
        self.decoded = Cursor::new(text);
        Ok(true)
    }
}

impl<R: BufRead> Read for Utf16<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.decoded.fill_buf()?.is_empty() && self.decode_more()? {}
        self.decoded.read(buffer)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Gives out `step` bytes at a time, as a pipe may.
    struct Trickle<'a>(&'a [u8], usize);

    impl Read for Trickle<'_> {
        fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
            (&mut self.0).take(self.1 as u64).read(buffer)
        }
    }

    fn read(bytes: &[u8], step: usize) -> Vec<u8> {
        let mut text = Vec::new();
        open(Trickle(bytes, step)).unwrap().read_to_end(&mut text).unwrap();
        text
    }

    #[test]
    fn every_encoding_gives_the_same_text_however_it_is_cut() {
        let text = "{\"é\": \"🦀 漢\"}\r\n";
        let marked = format!("\u{feff}{text}");
        let wide = |order: fn(u16) -> [u8; 2]| marked.encode_utf16().flat_map(order).collect();
        let (little, big): (Vec<u8>, Vec<u8>) = (wide(u16::to_le_bytes), wide(u16::to_be_bytes));
        for step in 1..=9 {
            for bytes in [text.as_bytes(), marked.as_bytes(), &little, &big] {
                assert_eq!(read(bytes, step), text.as_bytes());
            }
        }
        assert_eq!(read(&little[2..], 99), text.as_bytes());
        assert_eq!(read(&big[2..], 99), text.as_bytes());
    }

    #[test]
    fn damage_is_kept_visible() {
        for bytes in [&b""[..], b"\xef", b"\xef\xbbx", b"\xff", b"caf\xe9"] {
            assert_eq!(read(bytes, 1), bytes);
        }
        assert_eq!(read(b"\xff\xfe\x00\xd8a\x00b", 1), b"\xffa\xff");
    }
}
