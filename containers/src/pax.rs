//! The records that extend a tar member's header.
//!
//! The tar library splits them at newlines, so it loses or misreads those around a value that has
//! one, as a name or a file's capabilities may. They are then read again, by their stated lengths.

use std::collections::BTreeMap;
use std::io::{self, Read};

use tar::{Entry, Header};

use crate::stream::Stream;

const BLOCK: u64 = 512;

pub type Records = BTreeMap<Vec<u8>, Vec<u8>>;

pub fn records(entry: &mut Entry<impl Read>, stream: &Stream) -> io::Result<Records> {
    if entry.header().entry_type().is_pax_global_extensions() {
        return Ok(Records::new());
    }
    let position = entry.raw_header_position();
    let split = entry.pax_extensions()?.into_iter().flatten();
    let split = split.map(|it| it.map(|it| (it.key_bytes().into(), it.value_bytes().into())));
    split.collect::<io::Result<_>>().or_else(|_| {
        let records = parse(&data_before(position, stream)?);
        records.ok_or_else(|| io::Error::other("a member's extended header is malformed"))
    })
}

/// The content of the extended header that ends at `end`, or nothing if it is elsewhere.
fn data_before(end: u64, stream: &Stream) -> io::Result<Vec<u8>> {
    let read = |at, len| stream.content(at, len)?.read(len as usize).map_err(io::Error::other);
    // 1 MiB is more than the stream allows a member's headers.
    for blocks in (1..end / BLOCK).take(2048) {
        let start = end - blocks * BLOCK;
        let bytes = read(start - BLOCK, BLOCK)?;
        let header = (bytes.len() as u64 == BLOCK).then(|| Header::from_byte_slice(&bytes));
        let size = header
            .filter(|it| it.entry_type().is_pax_local_extensions())
            .and_then(|it| it.entry_size().ok());
        if let Some(size) = size.filter(|size| size.div_ceil(BLOCK) == blocks) {
            return read(start, size);
        }
    }
    Err(io::Error::other("a member's extended header is not right before it"))
}

/// Each is `LENGTH KEY=VALUE\n`, where the length counts all of that.
fn parse(mut data: &[u8]) -> Option<Records> {
    let mut records = Records::new();
    while !data.is_empty() {
        let space = data.iter().position(|&byte| byte == b' ')?;
        let (record, rest) =
            data.split_at_checked(str::from_utf8(&data[..space]).ok()?.parse().ok()?)?;
        let pair = record.get(space + 1..)?.strip_suffix(b"\n")?;
        let (key, value) = pair.split_at(pair.iter().position(|&byte| byte == b'=')?);
        records.insert(key.into(), value[1..].into());
        data = rest;
    }
    Some(records)
}
