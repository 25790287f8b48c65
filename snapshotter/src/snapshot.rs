//! An open snapshot, and the way from it to each kind of restore.

use std::fmt;
use std::fs::File;
use std::path::Path;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock};

use crate::auto::Mapped;
use crate::flat::Nearest;
use crate::folder::Folder;
use crate::format::{Buffers, Extent, Reader};
use crate::hot::Meanwhile;
use crate::lazy;
use crate::memory::Backing;
use crate::overlay::Overlay;
use crate::paths;
use crate::record::Recording;
use crate::{DamagedCopy, FaultTrace, Lazy, OnDemand, PAGE_SIZE, WorkingSet, bytes, lend};
use crate::{Draft, Error, Flat, Id, Memory, Mode, Result, StoredFile, Summary, auto, eager, flat};

/// An immutable snapshot, with its files held open.
///
/// Clones are cheap, and their lazy restores share each page that has been read. Replacing or
/// removing the files affects neither an open snapshot nor its restores.
#[derive(Clone)]
pub struct Snapshot {
    pub(crate) reader: Arc<Reader>,
    lazy: Arc<lazy::Shared>,
    /// How many pages its shared restores have copied, for want of a flat copy of its own.
    unshared: Arc<AtomicUsize>,
}

impl Snapshot {
    /// Writes a snapshot to `path`, atomically and durably, and opens it.
    ///
    /// `memory` is whole pages. `state` is stored as it is. `working_set` is page numbers in
    /// first-touch order; repeats are dropped. A cache may appear beside it, as `PATH.flat`.
    /// [`Draft`] has more choices.
    pub fn create(
        path: impl AsRef<Path>,
        memory: &[u8],
        state: &[u8],
        working_set: &[u32],
    ) -> Result<Self> {
        Draft::of(memory).state(state).working_set(working_set).finish(path)
    }

    /// Opens a snapshot, checking its magic, version, length and manifest, and the header of each
    /// layer that it needs. It reads no memory, and its cost hardly depends on the memory's size.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        Reader::open(path.as_ref()).map(Self::new)
    }

    pub(crate) fn new(reader: Reader) -> Self {
        Self { reader: Arc::new(reader), lazy: Arc::default(), unshared: Arc::default() }
    }

    /// Equal only for snapshots whose files are equal.
    pub fn id(&self) -> Id {
        self.reader.id()
    }

    /// The state given to [`create`](Self::create).
    pub fn state(&self) -> &[u8] {
        &self.reader.manifest.state
    }

    /// The size of the memory in bytes.
    #[expect(clippy::len_without_is_empty, reason = "it holds at least one page")]
    pub fn len(&self) -> usize {
        self.reader.memory_len()
    }

    /// Whether it was written with compression.
    pub fn is_compressed(&self) -> bool {
        self.reader.manifest.is_compressed
    }

    /// The working set, in first-touch order.
    pub fn working_set(&self) -> &[u32] {
        &self.reader.manifest.working_set
    }

    /// Copies out whole pages from the one numbered `first`, checked, without restoring the memory.
    /// Those past its end are zeros.
    pub fn read(&self, first: u32, into: &mut [u8]) -> Result<()> {
        let end = first.saturating_add((into.len() / PAGE_SIZE) as u32);
        let clip = |it: &Extent| it.part(it.pages.start.max(first)..it.pages.end.min(end));
        let extents = Vec::from_iter(self.reader.extents_in(first..end)?.iter().map(clip));
        into.fill(0);
        let mut buffers = Buffers::default();
        for chunk in self.reader.chunks_for(&extents)? {
            for (offset, piece) in chunk.scatter(chunk.read(&mut buffers)?) {
                into[offset - bytes(first)..][..piece.len()].copy_from_slice(piece);
            }
        }
        Ok(())
    }

    /// Its sizes, and where its pages lie.
    pub fn summary(&self) -> Result<Summary> {
        Summary::of(&self.reader)
    }

    /// Its own file, then each layer that it needs. Copies of these in one folder are the snapshot.
    pub fn files(&self) -> Vec<StoredFile> {
        StoredFile::all_of(&self.reader)
    }

    /// Checks every byte of every file, which no restore does. Call it on a snapshot that came from
    /// elsewhere. Flat copies that differ from it are removed, and returned.
    pub fn verify(&self) -> Result<Vec<DamagedCopy>> {
        self.reader.verify()?;
        flat::verify(&self.reader)
    }

    /// Puts this same snapshot at `path` too, atomically and durably, with its layers beside it.
    /// The files are hard links where that is possible, and copies otherwise.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<Self> {
        let (path, layers) = (path.as_ref(), &self.reader.layers);
        let folder = Folder::of(path)?;
        for layer in &layers[1..] {
            folder.adopt(layer, &paths::layer_path(path, layer.id()))?;
        }
        if let Some(copy) = Nearest::however_far(&self.reader) {
            // Only a cache.
            let _ = folder.link(&copy.file, &copy.path_beside(path, self.id()));
        }
        folder.sync()?;
        folder.adopt(&layers[0], path)?;
        folder.sync()?;
        Self::open(path)
    }

    /// Writes to `path` the same memory and state, packed for another working set.
    ///
    /// The result needs no more than this snapshot's layers, so `path` may be this snapshot's own.
    pub fn with_working_set(&self, path: impl AsRef<Path>, working_set: &[u32]) -> Result<Self> {
        Draft::in_place_of(self).working_set(working_set).finish(path)
    }

    /// Gives a fresh, private copy of the memory.
    pub fn restore(&self, mode: Mode) -> Result<Memory> {
        let reader = &self.reader;
        let backing = match mode {
            Mode::Auto => return self.restore_auto(None),
            Mode::Eager => Backing::Plain(eager::restore(reader)?),
            Mode::Mmap => Backing::Plain(Mapped::unchecked(reader)?),
            Mode::Uffd => return self.restore_lazily(Lazy::new(OnDemand)),
            Mode::Prefetch => return self.prefetch(),
        };
        Ok(Memory { backing, mode })
    }

    /// The same as [`Mode::Auto`], for a caller that has a core to spare and other things to do.
    ///
    /// If there are huge pages to fill, a further thread begins with them while this one calls
    /// `meanwhile`, once. Otherwise that is not called.
    pub fn restore_beside(&self, mut meanwhile: impl FnMut()) -> Result<Memory> {
        self.restore_auto(Some(&mut meanwhile))
    }

    /// Restores through userfaultfd, as a [`Policy`](crate::Policy) says.
    ///
    /// The memory's mode is [`Mode::Prefetch`] if the policy asks for pages at the start, and
    /// otherwise [`Mode::Uffd`].
    pub fn restore_lazily(&self, mut lazy: Lazy) -> Result<Memory> {
        let pages = lazy.policy.at_start(self);
        let (registration, mode) = match pages.is_empty() {
            true => (self.lazy.restore(&self.reader, lazy)?, Mode::Uffd),
            false => (self.lazy.prefetch(&self.reader, lazy, &pages)?, Mode::Prefetch),
        };
        Ok(Memory { backing: Backing::Lazy(registration), mode })
    }

    /// Gives a copy of the memory that shares every page that it can with other restores, of this
    /// snapshot or of its base. It takes the least memory, and its first touches are the slowest.
    pub fn restore_shared(&self) -> Result<Memory> {
        // A flat copy of its own pays once the restores would hold more than that does.
        let is_cheap = |overlay: &Overlay| {
            let copied = overlay.copied_pages();
            let unshared = self.unshared.fetch_add(copied, Ordering::Relaxed) + copied;
            unshared <= self.reader.manifest.stored_pages()
        };
        if let Some((mapped, overlay)) = self.shared_parts()?
            && is_cheap(&overlay)
            && let Some(allowance) = overlay.allowance()
        {
            return mapped.share(overlay, allowance);
        }
        self.flat()?.restore()
    }

    /// A flat copy that exists, and what a shared restore would lay over it.
    pub(crate) fn shared_parts(&self) -> Result<Option<(Mapped<'_>, Overlay<'_>)>> {
        let reader = &self.reader;
        let Some(flat) = Nearest::however_far(reader) else { return Ok(None) };
        let Some(overlay) = Overlay::plan(reader, &flat.base)? else { return Ok(None) };
        Ok(Mapped::trusted(reader, Some(flat))?.map(|mapped| (mapped, overlay)))
    }

    /// The flat copy, open for reading. It is made if need be: in memory if the snapshot is
    /// compressed, or if its folder cannot take it. One that comes from the disk is checked.
    pub fn flat(&self) -> Result<Flat> {
        Flat::from_file(lend::read_only(&self.flat_file()?)?, self.len())
    }

    pub(crate) fn flat_file(&self) -> Result<File> {
        let reader = &self.reader;
        if let Some(mapped) = Mapped::trusted(reader, Nearest::own(reader))? {
            return Ok(mapped.flat.file);
        } else if reader.manifest.is_compressed && reader.unnamed.is_none() {
            return flat::in_memory(reader);
        }
        match flat::make(reader) {
            Err(Error::File { .. }) => flat::in_memory(reader),
            file => file,
        }
    }

    /// Restores slowly, noting each page that is used: see [`Memory::touched`].
    ///
    /// It uses userfaultfd where it may, and needs no privilege otherwise.
    pub fn record(&self) -> Result<Memory> {
        match self.restore_lazily(Lazy::new(OnDemand).trace(&FaultTrace::default())) {
            Err(Error::Unavailable(_)) => {
                let backing = Backing::Recording(Recording::start(&self.reader)?, OnceLock::new());
                Ok(Memory { backing, mode: Mode::Mmap })
            }
            lazy => lazy,
        }
    }

    fn prefetch(&self) -> Result<Memory> {
        let mut lazy = Lazy::new(WorkingSet::default());
        let pages = lazy.policy.at_start(self);
        let registration = self.lazy.prefetch(&self.reader, lazy, &pages)?;
        Ok(Memory { backing: Backing::Lazy(registration), mode: Mode::Prefetch })
    }

    /// A flat copy comes into the page cache only through its check, which reads all of it. So a
    /// cold start leaves it alone if it can, and the start after that one brings it in.
    fn restore_auto(&self, meanwhile: Meanwhile) -> Result<Memory> {
        let reader = &self.reader;
        let cold = match Mapped::new(reader, Nearest::to(reader)) {
            Some(mapped) if mapped.is_cached()? => return mapped.restore(meanwhile),
            cold => cold.map(|mapped| mapped.flat),
        };
        let attempt = |restored| match restored {
            // The host denies this mode, or the folder cannot take a flat copy.
            Err(Error::Unavailable(_) | Error::File { .. }) => None,
            outcome => Some(outcome),
        };
        if cold.is_none() || !auto::was_restored(reader)? {
            if auto::is_small(reader) {
                return self.restore(Mode::Eager);
            }
            // The sign is left, and a cold copy unmapped, before the prefetch's thread begins.
            // Afterwards they would delay the VM by far more.
            auto::note_restored(reader)?;
            if let Some(restored) = attempt(self.prefetch()) {
                return restored;
            }
        }
        if let Some(mapped) = Mapped::trusted(reader, cold)? {
            return mapped.restore(meanwhile);
        }
        // A flat copy would take the room that compression was meant to save.
        let unaided = match reader.manifest.is_compressed {
            true => self.restore(Mode::Uffd),
            false => flat::make(reader).and_then(|it| Flat::from_file(it, self.len())?.restore()),
        };
        attempt(unaided).unwrap_or_else(|| self.restore(Mode::Eager))
    }
}

impl fmt::Debug for Snapshot {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        (f.debug_struct("Snapshot").field("path", &self.reader.path).field("len", &self.len()))
            .finish_non_exhaustive()
    }
}
