//! Tells a tar by its content, as `ADD` does.

use std::io::Read;

use thawbox::Result;
use thawbox::image::Content;

use crate::files::reader;

const HEADER: usize = 512;
const CHECKSUM: std::ops::Range<usize> = 148..156;

/// The plain tar that `content` holds, if it holds one.
pub fn open_tar(content: &Content) -> Result<Option<Box<dyn Read>>> {
    let mut header = [0; HEADER];
    let is_tar = decompress(content)?.read_exact(&mut header).is_ok() && is_header(&header);
    is_tar.then(|| decompress(content)).transpose()
}

fn decompress(content: &Content) -> Result<Box<dyn Read>> {
    let input = std::io::BufReader::new(reader(content)?);
    Ok(match content.read(8)?[..] {
        [0x1f, 0x8b, 8, ..] => Box::new(flate2::bufread::MultiGzDecoder::new(input)),
        [b'B', b'Z', b'h', _, b'1', b'A', b'Y', ..] => {
            Box::new(bzip2::bufread::MultiBzDecoder::new(input))
        }
        [0xfd, b'7', b'z', b'X', b'Z', ..] => Box::new(lzma_rust2::XzReader::new(input, true)),
        [0x28, 0xb5, 0x2f, 0xfd, ..] => Box::new(
            zstd::Decoder::with_buffer(input).map_err(thawbox::Error::system("start zstd"))?,
        ),
        _ => Box::new(input),
    })
}

/// The oldest tars have no magic number, but every header has the sum of its bytes.
fn is_header(header: &[u8; HEADER]) -> bool {
    let counted = |(at, &byte)| u32::from(if CHECKSUM.contains(&at) { b' ' } else { byte });
    let claimed = String::from_utf8_lossy(&header[CHECKSUM]);
    u32::from_str_radix(claimed.trim_matches([' ', '\0']), 8)
        == Ok(header.iter().enumerate().map(counted).sum())
}
