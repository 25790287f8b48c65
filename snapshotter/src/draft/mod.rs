//! Describes a snapshot that is to be written, and puts the result in its place.

mod donors;
mod pack;
mod sources;

use std::collections::BTreeSet;
use std::fs::File;
use std::path::Path;
use std::sync::Arc;
use std::{fmt, io};

use rustix::fs::{MemfdFlags, memfd_create};

use crate::folder::Folder;
use crate::format::{Layer, MAX_PAGES, Reader, UnnamedCopies};
use crate::paths;
use crate::{Error, PAGE_SIZE, Result, Snapshot, bytes, flat};
use pack::Packed;

/// Stands for a path in messages.
const UNNAMED: &str = "(unnamed)";

type CopyOut<'a> = Box<dyn FnMut(&[u32], &mut [u8]) -> io::Result<()> + 'a>;

/// A snapshot that is yet to be written: whole, or as a layer over a parent.
///
/// Zero pages take no room, and equal pages are stored once.
///
/// ```
/// use thawbox_snapshotter::{Draft, PAGE_SIZE};
///
/// # let folder = tempfile::tempdir()?;
/// # let folder = folder.path();
/// let parent = Draft::of(&[7; 64 * PAGE_SIZE]).finish(folder.join("parent.snap"))?;
/// let child = Draft::new(parent.len())
///     .parent(&parent)
///     .compress(true)
///     .pages([9, 3], |page, data| {
///         data.fill(page as u8);
///         Ok(())
///     })
///     .finish(folder.join("child.snap"))?;
///
/// let summary = child.summary()?;
/// assert_eq!((summary.own_pages, summary.shared_pages), (2, 62));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[must_use = "nothing is written until `finish`"]
pub struct Draft<'a> {
    len: usize,
    state: &'a [u8],
    working_set: Option<&'a [u32]>,
    written: Option<&'a [u32]>,
    compresses: Option<bool>,
    parent: Option<&'a Reader>,
    /// Whether the parent's own file is to be copied from instead of linked to.
    replaces_parent: bool,
    /// The same for all the other files that it needs.
    stands_alone: bool,
    is_restored: bool,
    donors: Vec<&'a Reader>,
    /// In ascending order.
    given: Vec<u32>,
    copy_out: CopyOut<'a>,
}

impl<'a> Draft<'a> {
    /// The most pages in one of the [`batches`](Self::batches).
    pub const MAX_BATCH: usize = 512;

    /// A memory of `len` bytes in whole pages, which are zero unless given or inherited.
    pub fn new(len: usize) -> Self {
        Self {
            len,
            state: &[],
            working_set: None,
            written: None,
            compresses: None,
            parent: None,
            replaces_parent: false,
            stands_alone: false,
            is_restored: true,
            donors: Vec::new(),
            given: Vec::new(),
            copy_out: Box::new(|_, _| Ok(())),
        }
    }

    /// A draft that is given every page of `memory`.
    pub fn of(memory: &'a [u8]) -> Self {
        let pages = (memory.len() / PAGE_SIZE).min(MAX_PAGES as usize) as u32;
        Self::new(memory.len()).pages(0..pages, |page, data| {
            data.copy_from_slice(&memory[bytes(page)..][..PAGE_SIZE]);
            Ok(())
        })
    }

    pub(crate) fn in_place_of(original: &'a Snapshot) -> Self {
        let draft = Self::new(original.len()).parent(original).state(original.state());
        Self { replaces_parent: true, ..draft }
    }

    /// A draft that is equal to `original`, and will be one file that holds nothing else.
    ///
    /// Use it to hand a snapshot to others: its own [files](Snapshot::files) also hold the pages
    /// that it has overwritten, and those of its donors.
    pub fn flattened(original: &'a Snapshot) -> Self {
        Self { stands_alone: true, ..Self::in_place_of(original) }
    }

    /// Gives the pages with these numbers, in any order, in place of any given before.
    ///
    /// `copy_out` fills [`PAGE_SIZE`] bytes with one of them. It is called while the draft is being
    /// finished, at most twice for a page, so the memory is never held as a whole.
    pub fn pages(
        self,
        numbers: impl IntoIterator<Item = u32>,
        mut copy_out: impl FnMut(u32, &mut [u8]) -> io::Result<()> + 'a,
    ) -> Self {
        self.batches(numbers, move |batch, contents| {
            let mut places = batch.iter().zip(contents.chunks_mut(PAGE_SIZE));
            places.try_for_each(|(&page, data)| copy_out(page, data))
        })
    }

    /// The same as [`pages`](Self::pages), for a memory that is dear to ask: `copy_out` fills its
    /// bytes with several pages, in the order of the numbers that it gets.
    pub fn batches(
        self,
        numbers: impl IntoIterator<Item = u32>,
        copy_out: impl FnMut(&[u32], &mut [u8]) -> io::Result<()> + 'a,
    ) -> Self {
        let mut given = Vec::from_iter(numbers);
        given.sort_unstable();
        given.dedup();
        Self { given, copy_out: Box::new(copy_out), ..self }
    }

    /// Bytes to store as they are. They are not inherited.
    pub fn state(self, state: &'a [u8]) -> Self {
        Self { state, ..self }
    }

    /// Page numbers in first-touch order; repeats are dropped. These pages come first in the new
    /// file, even where a parent or a donor has them.
    ///
    /// Without this, a layer has its parent's working set, and stores only what changed in it.
    pub fn working_set(self, pages: &'a [u32]) -> Self {
        Self { working_set: Some(pages), ..self }
    }

    /// The pages that a typical run writes, in any order. [`Mode::Auto`](crate::Mode::Auto) copies
    /// these ahead and shares the others. Without this, it copies all of the working set.
    ///
    /// A layer that has its parent's working set has these too.
    pub fn written(self, pages: &'a [u32]) -> Self {
        Self { written: Some(pages), ..self }
    }

    /// Whether to compress each chunk with LZ4. Without this, a layer does as its parent did.
    pub fn compress(self, compresses: bool) -> Self {
        Self { compresses: Some(compresses), ..self }
    }

    /// Says that it will only be [read](Snapshot::read), and so needs no flat copy.
    pub fn never_restored(self) -> Self {
        Self { is_restored: false, ..self }
    }

    /// Makes this a layer: a page that is not given, or is given unchanged, stays in `parent`'s
    /// files. The memory may be longer than the parent's.
    pub fn parent(self, parent: &'a Snapshot) -> Self {
        Self { parent: Some(&parent.reader), ..self }
    }

    /// Leaves in the files of `donors` the given pages that they hold too, at whatever address.
    ///
    /// A file is kept alive by those who use it, so one is used only if that saves 16 pages and an
    /// eighth of its own. One that is damaged, or would have to be copied, is passed over.
    pub fn share_with(mut self, donors: impl IntoIterator<Item = &'a Snapshot>) -> Self {
        self.donors.extend(donors.into_iter().map(|donor| &*donor.reader));
        self
    }

    /// Writes the snapshot to `path`, atomically and durably, and opens it.
    ///
    /// Each file that it needs is hard-linked, or else copied, into the same folder as `ID.layer`.
    /// Unless it is a layer or compressed, a cache appears there too, as `PATH.flat`.
    pub fn finish(self, path: impl AsRef<Path>) -> Result<Snapshot> {
        self.finish_in(Folder::of(path.as_ref())?, path.as_ref())
    }

    /// The same as [`finish`](Self::finish), without waiting for the disk. The snapshot survives a
    /// crash of the host only once the caller has synced both `path` and its folder.
    pub fn finish_unsynced(self, path: impl AsRef<Path>) -> Result<Snapshot> {
        self.finish_in(Folder::of(path.as_ref())?.unsynced(), path.as_ref())
    }

    fn finish_in(self, folder: Folder, path: &Path) -> Result<Snapshot> {
        self.check()?;
        let wants_flat = self.is_restored
            && !self.compresses()
            && self.parent.is_none_or(|it| self.replaces_parent && flat::existing(it).is_some());

        let (file, links) = folder.replace(path, |file| {
            let Packed { links, base } = pack::pack(self, file, path)?;
            if let Some(copy) = base {
                // Only a cache.
                let _ = folder.link(&copy.file, &flat::base_path(path, copy.base.id));
            }
            for layer in &links {
                folder.adopt(layer, &paths::layer_path(path, layer.id()))?;
            }
            if !links.is_empty() {
                // A crash must not leave the snapshot without them.
                folder.sync()?;
            }
            Ok(links)
        })?;
        let links = links.into_iter().map(|layer| beside(path, layer)).collect();
        let reader = Reader::new(Layer::from_file(file, path)?, links, None)?;

        // The snapshot is whole without either step.
        if wants_flat {
            let _ = flat::open(&reader);
        } else if flat::is_flat_copy(&paths::flat_path(path)) {
            let _ = std::fs::remove_file(paths::flat_path(path));
        }
        Ok(Snapshot::new(reader))
    }

    /// Writes the snapshot to memory, where it lasts as long as its clones, restores and layers.
    ///
    /// It touches no folder, and works when the parent's files have been removed.
    /// [`Snapshot::save`] can name it later.
    pub fn finish_unnamed(self) -> Result<Snapshot> {
        let file = memfd_create("thawbox-layer", MemfdFlags::CLOEXEC);
        self.finish_unnamed_in(file.map_err(Error::system("keep a snapshot in memory"))?.into())
    }

    /// The same, but to `file`, which is empty and open for reading and writing.
    pub fn finish_unnamed_in(self, file: File) -> Result<Snapshot> {
        self.check()?;
        let Packed { links, base } = pack::pack(self, &file, UNNAMED.as_ref())?;
        let held = UnnamedCopies::new(base.map(|copy| copy.file));
        Reader::new(Layer::from_file(file, UNNAMED.as_ref())?, links, Some(held)).map(Snapshot::new)
    }

    fn written_pages(&self) -> Vec<u32> {
        let parent = self.parent.filter(|_| self.working_set.is_none());
        let pages = self.written.or(parent.map(|it| &it.manifest.written[..])).unwrap_or_default();
        BTreeSet::from_iter(pages).into_iter().copied().collect()
    }

    fn compresses(&self) -> bool {
        self.compresses.unwrap_or(self.parent.is_some_and(|it| it.manifest.is_compressed))
    }

    fn check(&self) -> Result<()> {
        let (len, pages) = (self.len, self.len / PAGE_SIZE);
        let outside = |list: &[u32]| list.iter().copied().find(|&page| page as usize >= pages);
        let what = if len == 0 || !len.is_multiple_of(PAGE_SIZE) {
            format!(
                "cannot snapshot {len} bytes of memory: give one or more whole {PAGE_SIZE}-byte pages"
            )
        } else if len > bytes(MAX_PAGES) {
            format!("cannot snapshot {len} bytes of memory: the most is 1 TiB")
        } else if let Some(least) = self.parent.map(Reader::memory_len).filter(|&it| it > len) {
            format!("a layer of {len} bytes is shorter than its parent, which has {least}")
        } else if let Some(page) = outside(&self.given) {
            format!("page {page} is given, but the memory has only {pages} pages")
        } else if let Some(page) = outside(self.working_set.unwrap_or_default()) {
            format!("the working set names page {page}, but the memory has only {pages} pages")
        } else if let Some(page) = outside(self.written.unwrap_or_default()) {
            format!("page {page} is said to be written, but the memory has only {pages} pages")
        } else {
            return Ok(());
        };
        Err(Error::InvalidInput(what))
    }
}

/// The layer under its name beside `snapshot`, so that an original that was copied can be let go.
fn beside(snapshot: &Path, layer: Arc<Layer>) -> Arc<Layer> {
    let named = Layer::open(&paths::layer_path(snapshot, layer.id()));
    named.ok().filter(|named| named.id() == layer.id()).map_or(layer, Arc::new)
}

impl fmt::Debug for Draft<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        (f.debug_struct("Draft").field("len", &self.len).field("given", &self.given.len()))
            .finish_non_exhaustive()
    }
}
