//! A tar's bytes in a file, so that its members can be kept as ranges of that.

use std::cell::{Cell, RefCell};
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Arc;

use thawbox::image::Content;

use crate::digest::Check;
use crate::limits::Quota;
use crate::{Error, Result};

pub const CHUNK: usize = 256 << 10;

/// What a tar may have besides its members' content, for each of them: long names and attributes.
const MAX_HEADERS: u64 = 2 << 20;

/// Part of a file. Reading it leaves the file's cursor alone.
#[derive(Clone)]
pub struct Span {
    pub file: Arc<File>,
    pub range: Range<u64>,
}

impl Span {
    pub fn whole(file: File) -> io::Result<Self> {
        Ok(Self { range: 0..file.metadata()?.len(), file: file.into() })
    }

    pub fn size(&self) -> u64 {
        self.range.end - self.range.start
    }

    pub fn is_compressed(&self) -> io::Result<bool> {
        Ok(Compression::of(&head(&mut self.clone())?) != Compression::Plain)
    }
}

impl Read for Span {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        let most = self.size().min(into.len() as u64) as usize;
        let len = self.file.read_at(&mut into[..most], self.range.start)?;
        self.range.start += len as u64;
        Ok(len)
    }
}

#[derive(PartialEq)]
enum Compression {
    Plain,
    Gzip,
    Zstd,
    Other(&'static str),
}

impl Compression {
    fn of(head: &[u8]) -> Self {
        match head {
            [0x1f, 0x8b, 8, ..] => Self::Gzip,
            // The second is a frame to be skipped, with which parallel compressors begin.
            [0x28, 0xb5, 0x2f, 0xfd, ..] | [0x50..=0x5f, 0x2a, 0x4d, 0x18, ..] => Self::Zstd,
            [0xfd, b'7', b'z', b'X', b'Z', ..] => Self::Other("xz"),
            [b'B', b'Z', b'h', _, b'1', b'A', b'Y', ..] => Self::Other("bzip2"),
            [b'P', b'K', 3, 4, ..] => Self::Other("zip"),
            _ => Self::Plain,
        }
    }
}

fn head(reader: &mut impl Read) -> io::Result<Vec<u8>> {
    let mut head = Vec::new();
    reader.take(8).read_to_end(&mut head).map(|_| head)
}

/// A plain tar where it lies, or any other as far as it has been decompressed.
///
/// Past its end it reads as zeros, because some image builders leave out a layer's last padding.
pub struct Stream<'a> {
    span: RefCell<Span>,
    decoder: RefCell<Option<Decoder<'a>>>,
    position: Cell<u64>,
    /// How much more may be read, which keeps a made-up header from filling the memory.
    allowance: Cell<u64>,
}

struct Decoder<'a> {
    decoded: BufReader<Box<dyn Read + 'a>>,
    check: Option<&'a mut Check>,
    quota: &'a Quota,
    scratch: &'a Path,
}

impl<'a> Stream<'a> {
    pub fn in_place(span: Span) -> Self {
        Self { span: span.into(), decoder: None.into(), position: 0.into(), allowance: 0.into() }
    }

    /// Decodes `input` onto the end of `spool`, a file in `scratch`. `check` is given what comes out.
    pub fn decoding(
        mut input: impl Read + 'a,
        (spool, scratch): (&Arc<File>, &'a Path),
        check: Option<&'a mut Check>,
        quota: &'a Quota,
    ) -> io::Result<Self> {
        let head = head(&mut input)?;
        let compression = Compression::of(&head);
        let input = BufReader::with_capacity(CHUNK, io::Cursor::new(head).chain(input));
        let decoder: Box<dyn Read> = match compression {
            Compression::Plain => Box::new(input),
            Compression::Gzip => Box::new(crate::gzip::Gunzip::new(input)),
            Compression::Zstd => Box::new(zstd::Decoder::with_buffer(input)?),
            Compression::Other(name) => {
                return Err(io::Error::other(Error::Unsupported(format!(
                    "{name} archives are not supported; use a tar that is plain, gzip or zstd"
                ))));
            }
        };
        let end = spool.metadata()?.len();
        let stream = Self::in_place(Span { file: spool.clone(), range: end..end });
        let decoded = BufReader::with_capacity(CHUNK, decoder);
        stream.decoder.replace(Some(Decoder { decoded, check, quota, scratch }));
        Ok(stream)
    }

    /// Whether the tar is counted against the limit as it is decoded.
    pub fn is_counted(&self) -> bool {
        self.decoder.borrow().is_some()
    }

    /// Lets one member's headers be read, and `more` besides.
    pub fn allow(&self, more: u64) {
        self.allowance.set(MAX_HEADERS.saturating_add(more));
    }

    pub fn position(&self) -> u64 {
        self.position.get()
    }

    /// Decodes until there are `len` bytes, and says whether there are.
    pub fn reach(&self, len: u64) -> io::Result<bool> {
        let (mut span, mut decoder) = (self.span.borrow_mut(), self.decoder.borrow_mut());
        while let Some(decoder) = decoder.as_mut().filter(|_| span.size() < len) {
            let chunk = decoder.decoded.fill_buf()?;
            if chunk.is_empty() {
                break;
            }
            decoder.quota.add_bytes(chunk.len() as u64).map_err(io::Error::other)?;
            let written = span.file.write_all_at(chunk, span.range.end);
            written.map_err(Error::file("write in", decoder.scratch)).map_err(io::Error::other)?;
            decoder.check.iter_mut().for_each(|check| check.update(chunk));
            let len = chunk.len();
            span.range.end += len as u64;
            decoder.decoded.consume(len);
        }
        Ok(span.size() >= len)
    }

    /// The `len` bytes at `offset`, if the tar has them.
    pub fn content(&self, offset: u64, len: u64) -> io::Result<Content> {
        if !self.reach(offset.saturating_add(len))? {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        let span = self.span.borrow();
        Ok(Content::range(span.file.clone(), span.range.start + offset, len))
    }

    /// Decodes the rest, which is where a compressor keeps its checksum.
    pub fn finish(self, what: &str) -> Result<()> {
        self.reach(u64::MAX).map(drop).map_err(Error::reading(what))
    }
}

impl Read for &Stream<'_> {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        let left = self.allowance.get().checked_sub(into.len() as u64);
        self.allowance.set(left.ok_or_else(|| io::Error::other("a header is too long"))?);
        let (start, end) = (self.position(), self.position().saturating_add(into.len() as u64));
        self.reach(end)?;
        let span = self.span.borrow();
        let (real, rest) = into.split_at_mut((end.min(span.size()).saturating_sub(start)) as usize);
        span.file.read_exact_at(real, span.range.start.saturating_add(start))?;
        rest.fill(0);
        self.position.set(end);
        Ok(into.len())
    }
}

impl Seek for &Stream<'_> {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        let position = match to {
            SeekFrom::Start(position) => Some(position),
            SeekFrom::Current(step) => self.position().checked_add_signed(step),
            SeekFrom::End(_) => None,
        };
        self.position.set(position.ok_or(io::ErrorKind::InvalidData)?);
        Ok(self.position())
    }
}
