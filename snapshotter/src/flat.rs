//! The flat copy: a snapshot's memory as a sparse file that can be mapped directly.
//!
//! It is a cache. It is made from checked chunks, and made again whenever it looks wrong.

use std::fs::File;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use crate::format::Reader;
use crate::{Error, Result, atomic};

/// A finished copy is given this modification time, so that any later write shows.
fn sealed() -> SystemTime {
    SystemTime::UNIX_EPOCH + Duration::from_secs(1_000_000_000)
}

fn path_of(reader: &Reader) -> PathBuf {
    reader.path.with_added_extension("flat")
}

/// Follows the memory, and ties the copy to the snapshot's contents and to its last write.
fn trailer(reader: &Reader) -> Result<Vec<u8>> {
    let status = reader.file.metadata().map_err(Error::file("read", &reader.path))?;
    Ok([&reader.id[..], &status.mtime().to_le_bytes(), &status.mtime_nsec().to_le_bytes()].concat())
}

/// The copy, if there is one that belongs to this snapshot and is untouched.
pub fn existing(reader: &Reader) -> Option<File> {
    let file = File::open(path_of(reader)).ok()?;
    let (status, expected) = (file.metadata().ok()?, trailer(reader).ok()?);
    let mut found = vec![0; expected.len()];
    file.read_exact_at(&mut found, reader.memory_len() as u64).ok()?;
    let intact = status.len() == (reader.memory_len() + expected.len()) as u64
        && status.modified().ok()? == sealed()
        && found == expected;
    intact.then_some(file)
}

/// The copy, made if need be. Processes that race each make a whole one, and the last stays.
pub fn open(reader: &Reader) -> Result<File> {
    if let Some(file) = existing(reader) {
        return Ok(file);
    }
    let (path, trailer) = (path_of(reader), trailer(reader)?);
    atomic::replace(&path, |file| {
        let put = |offset: usize, data: &[u8]| {
            file.write_all_at(data, offset as u64).map_err(Error::file("write", &path))
        };
        reader.for_each_extent(put)?;
        put(reader.memory_len(), &trailer)?;
        file.set_modified(sealed()).map_err(Error::file("seal", &path))
    })
}

/// Checks every chunk, and removes a copy that differs from them or has data in a zero page.
pub fn verify(reader: &Reader) -> Result<()> {
    let Some(file) = existing(reader) else { return reader.for_each_extent(|_, _| Ok(())) };
    let mut found = Vec::new();
    let mut holds = |offset: usize, data: &[u8]| {
        found.resize(data.len(), 0);
        file.read_exact_at(&mut found, offset as u64).is_ok() && found == data
    };
    let mut intact = (0..reader.manifest.pages)
        .filter(|&page| reader.extent_of(page).is_none())
        .all(|page| holds(crate::bytes(page), &[0; crate::PAGE_SIZE]));
    reader.for_each_extent(|offset, data| {
        intact &= holds(offset, data);
        Ok(())
    })?;
    if intact {
        return Ok(());
    }
    let path = path_of(reader);
    std::fs::remove_file(&path).map_err(Error::file("remove the damaged cache", &path))
}
