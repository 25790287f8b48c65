//! An open snapshot, and the way from it to each kind of restore.

use std::fmt;
use std::path::Path;
use std::sync::{Arc, OnceLock};

use crate::auto::Mapped;
use crate::folder::{self, Folder};
use crate::format::Reader;
use crate::lazy::{self, Caching};
use crate::mapping::Mapping;
use crate::memory::Backing;
use crate::record::Recording;
use crate::{Draft, Error, Flat, Id, Memory, Mode, Result, StoredFile, Summary, auto, eager, flat};
use crate::{FaultTrace, Lazy, OnDemand, WorkingSet};

/// An immutable snapshot, with its files held open.
///
/// Clones are cheap, and their lazy restores share each page that has been read. Replacing or
/// removing the files affects neither an open snapshot nor its restores.
#[derive(Clone)]
pub struct Snapshot {
    pub(crate) reader: Arc<Reader>,
    lazy: Arc<lazy::Shared>,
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
        Self { reader: Arc::new(reader), lazy: Arc::default() }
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

    /// The working set, in first-touch order.
    pub fn working_set(&self) -> &[u32] {
        &self.reader.manifest.working_set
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
    /// elsewhere. A flat copy that differs is removed.
    pub fn verify(&self) -> Result<()> {
        self.reader.verify()?;
        flat::verify(&self.reader)
    }

    /// Puts this same snapshot at `path` too, atomically and durably, with its layers beside it.
    /// The files are hard links where that is possible, and copies otherwise.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<Self> {
        let (path, layers) = (path.as_ref(), &self.reader.layers);
        let folder = Folder::of(path)?;
        for layer in &layers[1..] {
            folder.adopt(layer, &folder::layer_path(path, layer.id()))?;
        }
        if let Some(copy) = flat::Nearest::to(&self.reader) {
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
            Mode::Auto => return self.restore_auto(),
            Mode::Eager => Backing::Plain(eager::restore(reader)?),
            Mode::Mmap => {
                Backing::Plain(Mapping::private(&flat::open(reader)?, reader.manifest.pages)?)
            }
            Mode::Uffd => return self.restore_lazily(Lazy::new(OnDemand)),
            Mode::Prefetch => return self.prefetch(Caching::Bypass),
        };
        Ok(Memory { backing, mode })
    }

    /// Restores through userfaultfd, as a [`Policy`](crate::Policy) says.
    ///
    /// The memory's mode is [`Mode::Prefetch`] if the policy asks for pages at the start, and
    /// otherwise [`Mode::Uffd`].
    pub fn restore_lazily(&self, mut lazy: Lazy) -> Result<Memory> {
        let pages = lazy.policy.at_start(self);
        let (registration, mode) = match pages.is_empty() {
            true => (self.lazy.restore(&self.reader, lazy)?, Mode::Uffd),
            false => {
                (self.lazy.prefetch(&self.reader, lazy, &pages, Caching::Bypass)?, Mode::Prefetch)
            }
        };
        Ok(Memory { backing: Backing::Lazy(registration), mode })
    }

    /// The flat copy, made if need be. It is made in memory if the snapshot is compressed, or if
    /// its folder cannot take it.
    pub fn flat(&self) -> Result<Flat> {
        let reader = &self.reader;
        let file = if reader.manifest.is_compressed && reader.unnamed.is_none() {
            flat::existing(reader).map_or_else(|| flat::in_memory(reader), Ok)
        } else {
            match flat::open(reader) {
                Err(Error::File { .. }) => flat::in_memory(reader),
                file => file,
            }
        };
        Flat::from_file(file?, self.len())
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

    fn prefetch(&self, caching: Caching) -> Result<Memory> {
        let mut lazy = Lazy::new(WorkingSet::default());
        let pages = lazy.policy.at_start(self);
        let registration = self.lazy.prefetch(&self.reader, lazy, &pages, caching)?;
        Ok(Memory { backing: Backing::Lazy(registration), mode: Mode::Prefetch })
    }

    fn restore_auto(&self) -> Result<Memory> {
        let cold = match Mapped::new(&self.reader) {
            Some(mapped) if mapped.is_cached()? => return mapped.restore(),
            cold => cold,
        };
        if auto::is_small(&self.reader) {
            let memory = self.restore(Mode::Eager);
            cold.inspect(Mapped::read_ahead);
            return memory;
        }
        let attempt = |restored| match restored {
            // The host denies this mode, or the folder cannot take a flat copy.
            Err(Error::Unavailable(_) | Error::File { .. }) => None,
            outcome => Some(outcome),
        };
        // A flat copy would take the room that compression was meant to save.
        let unaided = if self.reader.manifest.is_compressed { Mode::Uffd } else { Mode::Mmap };
        // Either way the next restore finds what it needs in the page cache.
        let caching = cold.as_ref().and_then(Mapped::file).map_or(Caching::Fill, Caching::FlatCopy);
        attempt(self.prefetch(caching))
            .or_else(|| cold.inspect(Mapped::read_ahead).map(Mapped::restore))
            .or_else(|| attempt(self.restore(unaided)))
            .unwrap_or_else(|| self.restore(Mode::Eager))
    }
}

impl fmt::Debug for Snapshot {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        (f.debug_struct("Snapshot").field("path", &self.reader.path).field("len", &self.len()))
            .finish_non_exhaustive()
    }
}
