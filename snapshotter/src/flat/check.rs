//! Compares a flat copy with its snapshot, since a disk can damage one and leave no other sign.

use std::cell::OnceCell;
use std::io::ErrorKind;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::time::SystemTime;

use super::Nearest;
use crate::format::{Fingerprint, Layer, Reader, fingerprint};
use crate::{Error, PAGE_SIZE, Result, bytes, hot};

/// A restore checks all of a copy of up to 256 MiB, and the busy parts of a larger one.
const MOST_PAGES_AT_RESTORE: u32 = 65536;
const PAGES_PER_READ: usize = 256;

/// A flat copy that differed from its snapshot, and has been removed.
#[derive(Clone, Debug, Eq, PartialEq)]
#[non_exhaustive]
pub struct DamagedCopy {
    /// Where it was.
    pub path: PathBuf,
    /// How many of its pages were wrong.
    pub pages: usize,
}

/// Checks a copy that is about to be mapped, which brings it into the page cache. One that fails is
/// removed, if it can be.
pub fn is_sound(reader: &Reader, copy: &Nearest) -> Result<bool> {
    let pages = match copy.base.pages {
        ..=MOST_PAGES_AT_RESTORE => Vec::from_iter(0..copy.base.pages),
        _ => hot::busy_pages(reader),
    };
    super::cache_in_huge_pages(reader, &copy.file, copy.base.pages);
    Ok(count_wrong(reader, copy, pages)? == 0 || {
        let _ = discard(reader, copy);
        false
    })
}

/// Removes each copy that a restore would use and that differs from the snapshot.
pub fn verify(reader: &Reader) -> Result<Vec<DamagedCopy>> {
    let mut damaged = Vec::new();
    // Removing the snapshot's own copy uncovers that of its base.
    while let Some(copy) = Nearest::however_far(reader) {
        match count_wrong(reader, &copy, Vec::from_iter(0..copy.base.pages))? {
            0 => break,
            pages => damaged.push(DamagedCopy { path: discard(reader, &copy)?, pages }),
        }
    }
    Ok(damaged)
}

fn discard(reader: &Reader, copy: &Nearest) -> Result<PathBuf> {
    if reader.unnamed.is_some() {
        return Err(Error::damaged(&reader.path, "its flat copy differs from it"));
    }
    let path = copy.path_beside(&reader.path, reader.id());
    // Breaks the seal, so that other folders stop using their links to it.
    let _ = copy.file.set_modified(SystemTime::now());
    match std::fs::remove_file(&path) {
        Err(cause) if cause.kind() != ErrorKind::NotFound => {
            Err(Error::file("remove the damaged cache", &path)(cause))
        }
        _ => Ok(path),
    }
}

/// How many of `pages`, which are in order, the copy has wrong or cannot read.
fn count_wrong(reader: &Reader, copy: &Nearest, mut pages: Vec<u32>) -> Result<usize> {
    // The base's own restores will trust the cached copy, even where this snapshot differs from it.
    let base = (copy.base.id != reader.id()).then(|| base_of(reader, copy)).flatten();
    pages.retain(|&page| copy.base.covers(page) || base.is_some() && page < copy.base.pages);
    let (ours, bases) = (Listed::of(reader)?, base.as_ref().map(Listed::of).transpose()?);

    let (mut wrong, mut buffer) = (0, vec![0; PAGES_PER_READ * PAGE_SIZE]);
    for run in pages.chunk_by(|&a, &b| a + 1 == b).flat_map(|run| run.chunks(PAGES_PER_READ)) {
        let buffer = &mut buffer[..run.len() * PAGE_SIZE];
        let is_read = copy.file.read_exact_at(buffer, bytes(run[0]) as u64).is_ok();
        for (&page, data) in run.iter().zip(buffer.chunks(PAGE_SIZE)) {
            // That the two agree on a page is only this snapshot's word, so both are asked.
            let (mut is_right, found) = (true, OnceCell::new());
            for listed in bases.iter().chain(copy.base.covers(page).then_some(&ours)) {
                is_right &= listed.has(page, data, &found)?;
            }
            wrong += usize::from(!is_read || !is_right);
        }
    }
    Ok(wrong)
}

/// A snapshot, with the fingerprints in each of its files.
struct Listed<'a> {
    reader: &'a Reader,
    fingerprints: Vec<Vec<Fingerprint>>,
}

impl<'a> Listed<'a> {
    fn of(reader: &'a Reader) -> Result<Self> {
        let fingerprints = reader.layers.iter().map(|layer| layer.fingerprints());
        Ok(Self { reader, fingerprints: fingerprints.collect::<Result<_>>()? })
    }

    /// Whether `data` is its `page`. `found` keeps the fingerprint of `data`, if that was needed.
    fn has(&self, page: u32, data: &[u8], found: &OnceCell<Fingerprint>) -> Result<bool> {
        let Some(extent) = self.reader.extent_of(page)? else { return Ok(data == [0; PAGE_SIZE]) };
        let place = extent.place_of(page);
        let expected = self.fingerprints[usize::from(place.layer)].get(place.slot as usize);
        Ok(expected == Some(found.get_or_init(|| fingerprint(&blake3::hash(data)))))
    }
}

/// The snapshot that `copy` was made of, if all its files are among those of `reader`.
fn base_of(reader: &Reader, copy: &Nearest) -> Option<Reader> {
    let find = |id: [u8; 32]| reader.layers.iter().find(|layer| layer.id().0 == id);
    let own = find(copy.base.id.0)?;
    let links = own.manifest().ok()?.links.iter().map(|link| find(link.id).cloned());
    let links = links.collect::<Option<_>>()?;
    Reader::new(Layer::from_file(own.file.try_clone().ok()?, &own.path).ok()?, links, None).ok()
}
