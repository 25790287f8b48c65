//! The flat copy: a snapshot's memory as a sparse file that can be mapped directly.
//!
//! It is a cache. It is made from checked chunks, and made again whenever it looks wrong.

mod check;

use std::collections::BTreeSet;
use std::fs::File;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::time::{Duration, SystemTime};

use rustix::fs::{MemfdFlags, memfd_create};
use zerocopy::little_endian::I64;
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes};

pub use self::check::{DamagedCopy, is_sound, verify};
use crate::folder::Folder;
use crate::format::{Base, Layer, PageRuns, Reader, UnnamedCopies};
use crate::mapping::{BLOCK_PAGES, Mapping};
use crate::memory::Backing;
use crate::paths;
use crate::{Error, Id, Memory, Mode, PAGE_SIZE, Result, bytes};

const MAGIC: [u8; 8] = *b"THAWFLAT";

/// 256 MiB. A working set that is spread thinly over more would fill the page cache to no purpose.
const MOST_HUGE_PAGES: usize = 128;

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
        bytes(self.pages)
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

impl UnnamedCopies {
    pub fn new(base: Option<File>) -> Self {
        Self { own: OnceLock::new(), base }
    }

    /// Holds `copy`, which is that of the snapshot `id` or else of its base.
    pub fn of(copy: File, id: Id) -> Self {
        let trailer = copy.metadata().ok().and_then(|status| Trailer::read(&copy, status.len()));
        match trailer.is_some_and(|trailer| trailer.id == id.0) {
            true => Self { own: copy.into(), base: None },
            false => Self::new(Some(copy)),
        }
    }
}

/// A flat copy that holds all of a snapshot's memory but the pages `base.changed`: its own, or else
/// that of its base.
pub struct Nearest {
    pub file: File,
    pub base: Base,
}

impl Nearest {
    /// For a restore that copies every page that differs.
    pub fn to(reader: &Reader) -> Option<Self> {
        Self::however_far(reader).filter(|copy| copy.base.is_near())
    }

    pub fn however_far(reader: &Reader) -> Option<Self> {
        Self::own(reader).or_else(|| Self::of_base(reader))
    }

    pub fn own(reader: &Reader) -> Option<Self> {
        existing(reader).map(|file| Self::of_itself(reader, file))
    }

    /// `file` is the snapshot's own copy.
    pub fn of_itself(reader: &Reader, file: File) -> Self {
        let (id, pages) = (reader.id(), reader.manifest.pages);
        Self { file, base: Base { id, pages, changed: PageRuns::default() } }
    }

    fn of_base(reader: &Reader) -> Option<Self> {
        let base = reader.manifest.base.as_ref()?;
        let file = match &reader.unnamed {
            Some(held) => held.base.as_ref()?.try_clone().ok()?,
            None => {
                let (file, trailer) =
                    open_sealed(&base_path(&reader.path, base.id), base.id, base.pages)?;
                let linked = reader.layers.iter().find(|layer| layer.id() == base.id);
                let is_untouched =
                    linked.is_none_or(|it| written(it).is_ok_and(|time| time <= trailer.written));
                is_untouched.then_some(file)?
            }
        };
        Some(Self { file, base: base.clone() })
    }

    /// Where the snapshot `id` at `snapshot` looks for this copy.
    pub fn path_beside(&self, snapshot: &Path, id: Id) -> PathBuf {
        if self.base.id == id {
            paths::flat_path(snapshot)
        } else {
            base_path(snapshot, self.base.id)
        }
    }

    /// Whether the copy can be read, and has `data` in `page`.
    pub fn holds(&self, page: u32, data: &[u8]) -> bool {
        let mut found = [0; PAGE_SIZE];
        self.file.read_exact_at(&mut found, bytes(page) as u64).is_ok() && found == data
    }
}

/// Follows the memory, and ties the copy to the snapshot's contents and to its last write.
#[derive(FromBytes, Immutable, IntoBytes)]
#[repr(C)]
struct Trailer {
    id: [u8; 32],
    /// The latest modification time among the snapshot's files, in seconds and nanoseconds.
    written: [I64; 2],
    magic: [u8; 8],
}

impl Trailer {
    fn of(reader: &Reader) -> Result<Self> {
        let mut latest = [I64::new(i64::MIN); 2];
        for layer in &reader.layers {
            latest = latest.max(written(layer)?);
        }
        Ok(Self { id: reader.id().0, written: latest, magic: MAGIC })
    }

    /// The end of a file that is `len` bytes long, if that is a trailer.
    fn read(file: &File, len: u64) -> Option<Self> {
        let mut found = Self::new_zeroed();
        file.read_exact_at(found.as_mut_bytes(), len.checked_sub(size_of::<Self>() as u64)?)
            .ok()?;
        (found.magic == MAGIC).then_some(found)
    }
}

fn written(layer: &Layer) -> Result<[I64; 2]> {
    let status = layer.file.metadata().map_err(Error::file("read", &layer.path))?;
    Ok([status.mtime(), status.mtime_nsec()].map(I64::new))
}

/// A finished copy is given this modification time, so that any later write shows.
fn sealed() -> SystemTime {
    SystemTime::UNIX_EPOCH + Duration::from_secs(1_000_000_000)
}

/// The file at `path`, if it is an untouched copy of the snapshot `id`.
fn open_sealed(path: &Path, id: Id, pages: u32) -> Option<(File, Trailer)> {
    let file = File::open(path).ok()?;
    let status = file.metadata().ok()?;
    let trailer = Trailer::read(&file, status.len())?;
    let intact = status.len() == (bytes(pages) + size_of::<Trailer>()) as u64
        && status.modified().ok()? == sealed()
        && trailer.id == id.0;
    intact.then_some((file, trailer))
}

/// Where the snapshot at `snapshot` looks for the copy of its base.
pub fn base_path(snapshot: &Path, base: Id) -> PathBuf {
    paths::flat_path(&paths::layer_path(snapshot, base))
}

/// Whether the file was made as a flat copy, of whatever snapshot.
pub fn is_flat_copy(path: &Path) -> bool {
    let trailer = |file: File| Trailer::read(&file, file.metadata().ok()?.len());
    File::open(path).ok().and_then(trailer).is_some()
}

/// The copy, if there is one that belongs to this snapshot and is untouched.
pub fn existing(reader: &Reader) -> Option<File> {
    if let Some(held) = &reader.unnamed {
        return held.own.get()?.try_clone().ok();
    }
    let path = paths::flat_path(&reader.path);
    let (file, trailer) = open_sealed(&path, reader.id(), reader.manifest.pages)?;
    (trailer.written == Trailer::of(reader).ok()?.written).then_some(file)
}

/// The copy, made if need be.
pub fn open(reader: &Reader) -> Result<File> {
    existing(reader).map_or_else(|| make(reader), Ok)
}

/// Processes that race each make a whole copy, and the last stays.
pub fn make(reader: &Reader) -> Result<File> {
    if let Some(held) = &reader.unnamed {
        let file = in_memory(reader)?;
        let shared = held.own.get_or_init(|| file).try_clone();
        return shared.map_err(Error::system("keep a snapshot's pages in memory"));
    }
    let (path, trailer) = (paths::flat_path(&reader.path), Trailer::of(reader)?);
    let fill = |file: &File| {
        let put = |offset: usize, data: &[u8]| {
            file.write_all_at(data, offset as u64).map_err(Error::file("write", &path))
        };
        put(reader.memory_len(), trailer.as_bytes())?;
        cache_in_huge_pages(reader, file, reader.manifest.pages);
        reader.for_each_extent(put)?;
        file.set_modified(sealed()).map_err(Error::file("seal", &path))
    };
    Ok(Folder::of(&path)?.replace(&path, fill)?.0)
}

/// Has the blocks that hold the working set cached whole, before anything else reads or writes them.
/// A guest then maps such a block with one fault, and copies from it are quicker.
fn cache_in_huge_pages(reader: &Reader, copy: &File, pages: u32) {
    let blocks = reader.manifest.working_set.iter().map(|page| page - page % BLOCK_PAGES);
    let blocks = BTreeSet::from_iter(blocks.filter(|start| start + BLOCK_PAGES <= pages));
    // Where the host cannot do this, restores are only slower.
    if let Ok(view) = Mapping::private(copy, pages) {
        let mut blocks = blocks.into_iter().take(MOST_HUGE_PAGES);
        let _ = blocks.try_for_each(|start| view.cache_whole(start..start + BLOCK_PAGES));
    }
}

/// A copy that has no name.
pub fn in_memory(reader: &Reader) -> Result<File> {
    let failed = || Error::system::<std::io::Error>("keep a snapshot's pages in memory");
    let file = memfd_create("thawbox-flat", MemfdFlags::CLOEXEC).map_err(Into::into);
    let file = File::from(file.map_err(failed())?);
    let trailer = Trailer::of(reader)?;
    file.write_all_at(trailer.as_bytes(), reader.memory_len() as u64).map_err(failed())?;
    reader.for_each_extent(|at, data| file.write_all_at(data, at as u64).map_err(failed()))?;
    Ok(file)
}
