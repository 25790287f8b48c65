//! The flat copy: a snapshot's memory as a sparse file that can be mapped directly.
//!
//! It is a cache. It is made from checked chunks, and made again whenever it looks wrong.

use std::fs::File;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use rustix::fs::{MemfdFlags, memfd_create};

use crate::format::Reader;
use crate::mapping::Mapping;
use crate::memory::Backing;
use crate::{Error, Memory, Mode, PAGE_SIZE, Result, atomic};

/// An open file that begins with a snapshot's memory. Its descriptor is all that another process
/// needs to restore the snapshot and share its pages.
#[derive(Debug)]
pub struct Flat {
    file: File,
    pages: u32,
}

impl Flat {
    /// The first `len` bytes of `file`, which must not change while they are in use.
    pub fn from_file(file: File, len: usize) -> Result<Self> {
        let size = file.metadata().map_err(Error::system("read a snapshot's memory"))?.len();
        let is_whole = len > 0 && len.is_multiple_of(PAGE_SIZE) && len as u64 <= size;
        match u32::try_from(len / PAGE_SIZE) {
            Ok(pages) if is_whole => Ok(Self { file, pages }),
            _ => Err(Error::InvalidInput(format!(
                "a file of {size} bytes does not begin with {len} bytes in whole pages"
            ))),
        }
    }

    /// The size of the memory in bytes.
    #[expect(clippy::len_without_is_empty, reason = "it holds at least one page")]
    pub fn len(&self) -> usize {
        crate::bytes(self.pages)
    }

    /// Gives a fresh, private mapping, as [`Mode::Mmap`] does.
    pub fn restore(&self) -> Result<Memory> {
        let backing = Backing::Plain(Mapping::private(&self.file, self.pages)?);
        Ok(Memory { backing, mode: Mode::Mmap })
    }
}

impl AsFd for Flat {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.file.as_fd()
    }
}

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

/// A copy that has no name.
pub fn in_memory(reader: &Reader) -> Result<File> {
    let failed = || Error::system::<std::io::Error>("keep a snapshot's pages in memory");
    let file = memfd_create("thawbox-flat", MemfdFlags::CLOEXEC).map_err(Into::into);
    let file = File::from(file.map_err(failed())?);
    file.set_len(reader.memory_len() as u64).map_err(failed())?;
    reader.for_each_extent(|at, data| file.write_all_at(data, at as u64).map_err(failed()))?;
    Ok(file)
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
