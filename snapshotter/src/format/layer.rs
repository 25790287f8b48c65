//! One snapshot file, seen as a store of chunks for itself and for the snapshots that link to it.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::ops::Range;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, SystemTime};

use zerocopy::{FromZeros, IntoBytes};

use super::chunk::{ChunkRecord, RAW};
use super::header::{DATA_START, HEADER_BYTES, Header, MAGIC, VERSION};
use super::manifest::{Manifest, Part};
use super::{
    CHUNK_PAGES, Extent, Fingerprint, Flaw, MAX_MANIFEST_BYTES, TABLE_CHUNKS, load_once, records,
};
use crate::{Error, Id, PAGE_SIZE, Result, bytes};

/// Keeps the file open, so replacing or removing it harms no restore.
pub struct Layer {
    /// For messages: it may name another file by now, or none.
    pub path: PathBuf,
    pub file: File,
    header: Header,
    contents: OnceLock<Contents>,
}

struct Contents {
    manifest: Arc<Manifest>,
    tables: Box<[OnceLock<Vec<ChunkRecord>>]>,
}

impl Layer {
    pub fn open(path: &Path) -> Result<Self> {
        Self::from_file(File::open(path).map_err(Error::file("open snapshot", path))?, path)
    }

    /// Checks the magic, the version and the length, and reads no more than the header.
    pub fn from_file(file: File, path: &Path) -> Result<Self> {
        let len = file.metadata().map_err(Error::file("read", path))?.len();
        let header = read_header(&file, path, len)?;
        let (manifest_len, needed) = (header.manifest_len.get(), header.file_len.get());
        let fits = manifest_len as usize <= MAX_MANIFEST_BYTES
            && DATA_START + u64::from(manifest_len) <= needed;
        if !fits || len > needed {
            return Err(Error::damaged(path, "its length does not match its header"));
        }
        if len < needed {
            return Err(Error::Truncated { path: path.into(), needed });
        }
        Ok(Self { path: path.into(), file, header, contents: OnceLock::new() })
    }

    /// What the header claims. Nothing is read from the file without being checked against it.
    pub fn id(&self) -> Id {
        Id(self.header.checksum)
    }

    /// The length of the file.
    pub fn len(&self) -> u64 {
        self.header.file_len.get()
    }

    /// Gives a file that has just been written a modification time by which any later write shows:
    /// its fraction of a second comes from the id.
    pub fn seal(&self) -> io::Result<()> {
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        // In the past, so that a later write also makes it later.
        let time = Duration::new(now.as_secs().saturating_sub(2), self.seal_nanoseconds());
        self.file.set_modified(SystemTime::UNIX_EPOCH + time)
    }

    pub fn is_sealed(&self) -> bool {
        self.file.metadata().is_ok_and(|it| it.mtime_nsec() == i64::from(self.seal_nanoseconds()))
    }

    fn seal_nanoseconds(&self) -> u32 {
        u32::from_le_bytes(std::array::from_fn(|index| self.header.checksum[index])) % 1_000_000_000
    }

    pub fn manifest(&self) -> Result<&Arc<Manifest>> {
        Ok(&self.contents()?.manifest)
    }

    /// The fingerprint of each slot, and zeros for an empty one.
    pub fn fingerprints(&self) -> Result<Vec<Fingerprint>> {
        let encoded = self.read_part("list of fingerprints", &self.manifest()?.fingerprints)?;
        Ok(encoded.as_chunks().0.to_vec())
    }

    /// The fingerprint of one slot, unchecked.
    pub fn fingerprint(&self, slot: u32) -> Result<Fingerprint> {
        let mut found = Fingerprint::default();
        let start = self.manifest()?.fingerprints.offset.get();
        self.read_unchecked(&mut found, start + u64::from(slot) * size_of::<Fingerprint>() as u64)?;
        Ok(found)
    }

    /// Where `extent` begins in the file, if it lies there as it does in memory.
    pub fn offset_of(&self, extent: &Extent) -> Result<Option<u64>> {
        let mut start = None;
        for part in extent.by_chunk() {
            let (record, first) =
                (self.chunk(part.place.chunk().1)?, part.place.slot % CHUNK_PAGES);
            let offset = record.part.offset.get() + bytes(first) as u64;
            let before = bytes(part.pages.start - extent.pages.start) as u64;
            let is_filled = first + part.pages.len() as u32 <= record.pages.get().into();
            if record.encoding != RAW
                || !is_filled
                || offset != *start.get_or_insert(offset) + before
            {
                return Ok(None);
            }
        }
        Ok(start.filter(|start| start.is_multiple_of(PAGE_SIZE as u64)))
    }

    pub fn read_unchecked(&self, data: &mut [u8], offset: u64) -> Result<()> {
        read_at(&self.file, &self.path, data, offset)
    }

    pub(super) fn chunk(&self, number: u32) -> Result<ChunkRecord> {
        let Contents { manifest, tables } = self.contents()?;
        if number >= manifest.chunks {
            return Err(Error::damaged(&self.path, "a page is placed past the last chunk"));
        }
        let index = (number / TABLE_CHUNKS) as usize;
        let table = load_once(&tables[index], || {
            let encoded = self.read_part("chunk table", &manifest.tables[index])?;
            let table = records::<ChunkRecord>(&encoded).map_err(|flaw| self.explain(flaw))?;
            let checked = table.iter().try_for_each(|record| record.check(&self.data()));
            checked.map(|()| table.to_vec()).map_err(|flaw| self.explain(flaw))
        })?;
        Ok(table[(number % TABLE_CHUNKS) as usize])
    }

    /// The range between the header's page and the manifest.
    pub(super) fn data(&self) -> Range<u64> {
        DATA_START..self.len() - u64::from(self.header.manifest_len.get())
    }

    pub(super) fn read_part(&self, kind: &str, part: &Part) -> Result<Vec<u8>> {
        let mut data = vec![0; part.len()];
        self.read_unchecked(&mut data, part.offset.get())?;
        self.check(kind, part, &data).map(|()| data)
    }

    pub(super) fn check(&self, kind: &str, part: &Part, data: &[u8]) -> Result<()> {
        if blake3::hash(data) == part.hash {
            return Ok(());
        }
        let what = format!("the {kind} at byte {} fails its checksum", part.offset);
        Err(Error::damaged(&self.path, what))
    }

    pub(super) fn explain(&self, flaw: Flaw) -> Error {
        match flaw {
            Flaw::Malformed(what) => Error::damaged(&self.path, what),
            Flaw::Unknown(kind, number) => {
                Error::Newer { path: self.path.clone(), what: format!("{kind} {number}") }
            }
        }
    }

    fn contents(&self) -> Result<&Contents> {
        load_once(&self.contents, || {
            let mut encoded = vec![0; self.header.manifest_len.get() as usize];
            self.read_unchecked(&mut encoded, self.data().end)?;
            if self.header.checksum_with(&encoded) != self.header.checksum {
                return Err(Error::damaged(&self.path, "its manifest fails its checksum"));
            }
            let manifest =
                Manifest::decode(&encoded, &self.data()).map_err(|flaw| self.explain(flaw))?;
            let tables = manifest.tables.iter().map(|_| OnceLock::new()).collect();
            Ok(Contents { manifest: Arc::new(manifest), tables })
        })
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
