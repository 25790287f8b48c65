//! An open snapshot, and the way from it to each kind of restore.

use std::fmt;
use std::path::Path;
use std::sync::{Arc, OnceLock};

use crate::format::{self, Reader};
use crate::hot::Copies;
use crate::lazy::{self, Serving};
use crate::mapping::Mapping;
use crate::memory::Backing;
use crate::record::Recording;
use crate::{Error, Flat, Memory, Mode, Result, auto, eager, flat};

/// An immutable snapshot file, held open.
///
/// Clones are cheap, and their lazy restores share each page that has been read. Replacing or
/// removing the file affects neither an open snapshot nor its restores.
#[derive(Clone)]
pub struct Snapshot {
    reader: Arc<Reader>,
    lazy: Arc<lazy::Shared>,
}

impl Snapshot {
    /// Writes a snapshot to `path`, atomically and durably, and opens it.
    ///
    /// `memory` is whole pages. `state` is stored as it is. `working_set` is page numbers in
    /// first-touch order; repeats are dropped. A cache may appear beside it, as `PATH.flat`.
    pub fn create(
        path: impl AsRef<Path>,
        memory: &[u8],
        state: &[u8],
        working_set: &[u32],
    ) -> Result<Self> {
        format::write(path.as_ref(), memory, state, working_set)?;
        let snapshot = Self::open(path)?;
        // Spares the first restore this work. The snapshot is whole without it.
        let _ = flat::open(&snapshot.reader);
        Ok(snapshot)
    }

    /// Opens a snapshot, checking its magic, version, length and manifest. It reads no memory.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        Ok(Self { reader: Arc::new(Reader::open(path.as_ref())?), lazy: Arc::default() })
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

    /// Checks every stored page against its hash. A flat copy that differs is removed.
    pub fn verify(&self) -> Result<()> {
        flat::verify(&self.reader)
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
            Mode::Uffd => Backing::Lazy(self.lazy.restore(reader, Serving::Pages)?),
            Mode::Prefetch => Backing::Lazy(self.lazy.prefetch(reader)?),
        };
        Ok(Memory { backing, mode })
    }

    /// The flat copy, made if need be. If the snapshot's folder cannot take it, it is in memory.
    pub fn flat(&self) -> Result<Flat> {
        let file = match flat::open(&self.reader) {
            Err(Error::File { .. }) => flat::in_memory(&self.reader),
            file => file,
        };
        Flat::from_file(file?, self.len())
    }

    /// Restores slowly, noting each page that is used: see [`Memory::touched`].
    ///
    /// It uses userfaultfd where it may, and needs no privilege otherwise.
    pub fn record(&self) -> Result<Memory> {
        match self.lazy.restore(&self.reader, Serving::RecordedPages) {
            Err(Error::Unavailable(_)) => {
                let backing = Backing::Recording(Recording::start(&self.reader)?, OnceLock::new());
                Ok(Memory { backing, mode: Mode::Mmap })
            }
            lazy => Ok(Memory { backing: Backing::Lazy(lazy?), mode: Mode::Uffd }),
        }
    }

    fn restore_auto(&self) -> Result<Memory> {
        if let Some((file, mut mapping)) = auto::map_if_cached(&self.reader) {
            let copies = Copies::make(&self.reader, &file, &mut mapping)?;
            return Ok(Memory {
                backing: Backing::PartlyCopied(mapping, copies),
                mode: Mode::Mmap,
            });
        }
        if auto::is_small(&self.reader) {
            return self.restore(Mode::Eager);
        }
        for mode in [Mode::Prefetch, Mode::Mmap] {
            match self.restore(mode) {
                // The host denies this mode, or the folder cannot take a flat copy.
                Err(Error::Unavailable(_) | Error::File { .. }) => {}
                outcome => return outcome,
            }
        }
        self.restore(Mode::Eager)
    }
}

impl fmt::Debug for Snapshot {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        (f.debug_struct("Snapshot").field("path", &self.reader.path).field("len", &self.len()))
            .finish_non_exhaustive()
    }
}
