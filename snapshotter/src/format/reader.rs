//! Opens a snapshot file and hands out its chunks, each checked against its hash.

use std::fs::File;
use std::io::ErrorKind;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use zerocopy::{FromZeros, IntoBytes};

use super::header::{HEADER_BYTES, Header, MAGIC, VERSION};
use super::manifest::{Chunk, Extent, Flaw, Manifest};
use super::{CHUNK_BYTES, MAX_MANIFEST_BYTES};
use crate::{Error, PAGE_SIZE, Pages, Result, bytes};

/// Keeps the file open, so replacing or removing the snapshot harms no restore.
pub struct Reader {
    pub path: PathBuf,
    pub file: File,
    /// Equal only for snapshots with equal contents.
    pub id: [u8; 32],
    pub manifest: Manifest,
    by_page: Vec<Extent>,
}

impl Reader {
    pub fn open(path: &Path) -> Result<Self> {
        let file = File::open(path).map_err(Error::file("open snapshot", path))?;
        let len = file.metadata().map_err(Error::file("read", path))?.len();
        let header = read_header(&file, path, len)?;

        let manifest_len = header.manifest_len.get() as usize;
        let data = (HEADER_BYTES + manifest_len) as u64..header.file_len.get();
        if manifest_len > MAX_MANIFEST_BYTES || data.start > data.end || len > data.end {
            return Err(Error::damaged(path, "its length does not match its header"));
        }
        if len < data.end {
            return Err(Error::Truncated { path: path.into(), needed: data.end });
        }
        let mut encoded = vec![0; manifest_len];
        read_at(&file, path, &mut encoded, HEADER_BYTES as u64)?;
        if header.checksum_with(&encoded) != header.checksum {
            return Err(Error::damaged(path, "its manifest fails its checksum"));
        }

        let explain = |flaw| match flaw {
            Flaw::Malformed(what) => Error::damaged(path, what),
            Flaw::UnknownSection(tag) => {
                Error::Newer { path: path.into(), what: format!("manifest section {tag}") }
            }
        };
        let manifest = Manifest::decode(&encoded, data).map_err(explain)?;
        let by_page = manifest.extents_by_page().map_err(explain)?;
        // The cache is found by this path later, perhaps from another working directory.
        let path = std::path::absolute(path).map_err(Error::file("resolve", path))?;
        Ok(Self { path, file, id: header.checksum, manifest, by_page })
    }

    /// The size of the memory in bytes.
    pub fn memory_len(&self) -> usize {
        bytes(self.manifest.pages)
    }

    /// How many pages are not zero.
    pub fn stored_pages(&self) -> usize {
        self.manifest.chunks.iter().map(|chunk| chunk.len / PAGE_SIZE).sum()
    }

    /// The extent that holds `page`, or `None` for a zero page.
    pub fn extent_of(&self, page: u32) -> Option<&Extent> {
        self.extents_in(page..page + 1).next()
    }

    /// The extents that hold any of `pages`, in address order.
    pub fn extents_in(&self, pages: Pages) -> impl Iterator<Item = &Extent> {
        let first = self.by_page.partition_point(|extent| extent.pages.end <= pages.start);
        self.by_page[first..].iter().take_while(move |extent| extent.pages.start < pages.end)
    }

    pub fn extents(&self, chunk: &Chunk) -> &[Extent] {
        &self.manifest.extents[chunk.extents.clone()]
    }

    /// Splits a chunk's `data` into its extents, each with its offset in memory.
    pub fn scatter<'a>(
        &'a self,
        chunk: &Chunk,
        mut data: &'a [u8],
    ) -> impl Iterator<Item = (usize, &'a [u8])> + use<'a> {
        self.extents(chunk).iter().map(move |Extent { pages, .. }| {
            let piece;
            (piece, data) = data.split_at(bytes(pages.end - pages.start));
            (bytes(pages.start), piece)
        })
    }

    /// Fills `data`, which is as long as the chunk, and checks it.
    pub fn read_chunk(&self, chunk: &Chunk, data: &mut [u8]) -> Result<()> {
        self.read_unchecked(data, chunk.offset)?;
        self.check(chunk, data)
    }

    /// Reads and checks every chunk, and passes each extent to `visit` with its offset in memory.
    pub fn for_each_extent(&self, mut visit: impl FnMut(usize, &[u8]) -> Result<()>) -> Result<()> {
        let mut buffer = vec![0; CHUNK_BYTES];
        self.manifest.chunks.iter().try_for_each(|chunk| {
            let data = &mut buffer[..chunk.len];
            self.read_chunk(chunk, data)?;
            self.scatter(chunk, data).try_for_each(|(offset, piece)| visit(offset, piece))
        })
    }

    pub fn read_unchecked(&self, data: &mut [u8], offset: u64) -> Result<()> {
        read_at(&self.file, &self.path, data, offset)
    }

    pub fn check(&self, chunk: &Chunk, data: &[u8]) -> Result<()> {
        if blake3::hash(data) == chunk.hash {
            return Ok(());
        }
        let what = format!("the chunk at byte {} fails its checksum", chunk.offset);
        Err(Error::damaged(&self.path, what))
    }
}

fn read_header(file: &File, path: &Path, file_len: u64) -> Result<Header> {
    let mut header = Header::new_zeroed();
    let present = file_len.min(HEADER_BYTES as u64) as usize;
    read_at(file, path, &mut header.as_mut_bytes()[..present], 0)?;
    if !header.magic.starts_with(&MAGIC[..present.min(MAGIC.len())]) {
        return Err(Error::NotASnapshot { path: path.into() });
    }
    if present < HEADER_BYTES {
        return Err(Error::Truncated { path: path.into(), needed: HEADER_BYTES as u64 });
    }
    match header.version.get() {
        VERSION => Ok(header),
        0 => Err(Error::damaged(path, "there is no format version 0")),
        newer => Err(Error::Newer { path: path.into(), what: format!("format version {newer}") }),
    }
}

fn read_at(file: &File, path: &Path, data: &mut [u8], offset: u64) -> Result<()> {
    let needed = offset + data.len() as u64;
    file.read_exact_at(data, offset).map_err(|error| match error.kind() {
        ErrorKind::UnexpectedEof => Error::Truncated { path: path.into(), needed },
        _ => Error::file("read", path)(error),
    })
}
