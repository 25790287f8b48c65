//! Reads text as editors and shells save it.

use std::io::{self, BufRead, BufReader, Read};

use encoding_rs_io::DecodeReaderBytesBuilder;

/// The text of `source` without its byte order mark, and in UTF-8 if that mark was UTF-16's. Other
/// bytes pass as they are, for a Python coding line to apply to them or an error to point at them.
pub fn reader(source: impl Read) -> impl BufRead {
    let text = DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(source);
    BufReader::with_capacity(64 << 10, text)
}

/// All of that text. A source may have no end, so more than `most` bytes fail with `complaint`.
pub fn read(source: impl Read, most: u64, complaint: &str) -> io::Result<Vec<u8>> {
    let mut text = Vec::new();
    reader(source).take(most + 1).read_to_end(&mut text)?;
    if text.len() as u64 > most { Err(io::Error::other(complaint)) } else { Ok(text) }
}
