//! What a snapshot is made of, for those who list, inspect or export it.

use std::fmt;
use std::io::{self, Read};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::sync::Arc;

use crate::flat::Nearest;
use crate::format::{Layer, Reader};
use crate::{Error, Id, Result, paths};

/// A snapshot's sizes. Each page of the memory is counted as zero, own or shared.
#[derive(Clone, Debug, Eq, PartialEq)]
#[non_exhaustive]
pub struct Summary {
    /// The size of the memory in bytes.
    pub len: usize,
    /// The pages that are zero, and take no room.
    pub zero_pages: usize,
    /// The other pages.
    pub stored_pages: usize,
    /// Those stored in the snapshot's own file, where equal ones take room once.
    pub own_pages: usize,
    /// Those stored in other files.
    pub shared_pages: usize,
    /// The pages in the working set.
    pub working_set_pages: usize,
    /// The length of the snapshot's own file.
    pub own_bytes: u64,
    /// The length of all its files, however many snapshots share them.
    pub total_bytes: u64,
    /// The room taken by the flat copy that a restore would map, if there is one. It is a cache.
    pub flat_bytes: u64,
    /// Whether it was written with compression.
    pub is_compressed: bool,
    /// Its own file, then each file that it needs.
    pub layers: Vec<LayerSummary>,
}

/// One file's part in a snapshot.
#[derive(Clone, Debug, Eq, PartialEq)]
#[non_exhaustive]
pub struct LayerSummary {
    /// That of the snapshot that the file was written for.
    pub id: Id,
    /// The pages of this snapshot's memory that it holds.
    pub pages: usize,
    /// The length of the file.
    pub bytes: u64,
    /// Whether it was written with compression.
    pub is_compressed: bool,
}

impl Summary {
    pub(crate) fn of(reader: &Reader) -> Result<Self> {
        let manifest = &reader.manifest;
        let summarise = |(layer, pages): (&Arc<Layer>, u32)| {
            let is_compressed = layer.manifest()?.is_compressed;
            Ok(LayerSummary {
                id: layer.id(),
                pages: pages as usize,
                bytes: layer.len(),
                is_compressed,
            })
        };
        let layers = reader.layers.iter().zip(manifest.pages_by_layer()).map(summarise);
        let layers = layers.collect::<Result<Vec<_>>>()?;
        let flat = Nearest::however_far(reader).map(|copy| copy.file.metadata()).transpose();
        let flat = flat.map_err(Error::file("read the flat copy of", &reader.path))?;
        let stored_pages = manifest.stored_pages();
        Ok(Self {
            len: reader.memory_len(),
            zero_pages: manifest.pages as usize - stored_pages,
            stored_pages,
            own_pages: layers[0].pages,
            shared_pages: stored_pages - layers[0].pages,
            working_set_pages: manifest.working_set.len(),
            own_bytes: layers[0].bytes,
            total_bytes: layers.iter().map(|layer| layer.bytes).sum(),
            flat_bytes: flat.map_or(0, |status| status.blocks() * 512),
            is_compressed: manifest.is_compressed,
            layers,
        })
    }
}

/// One of a snapshot's files. It can be read even if it has no name, or has been removed.
#[derive(Clone)]
pub struct StoredFile {
    layer: Arc<Layer>,
    name: Option<String>,
    position: u64,
}

impl StoredFile {
    pub(crate) fn all_of(reader: &Reader) -> Vec<Self> {
        let file = |(index, layer): (usize, &Arc<Layer>)| Self {
            layer: layer.clone(),
            name: (index > 0).then(|| paths::layer_name(layer.id())),
            position: 0,
        };
        reader.layers.iter().enumerate().map(file).collect()
    }

    /// The name that it must have beside the snapshot. The snapshot's own file may have any.
    pub fn name(&self) -> Option<&str> {
        self.name.as_deref()
    }

    /// That of the snapshot that the file was written for.
    pub fn id(&self) -> Id {
        self.layer.id()
    }

    /// The length in bytes.
    #[expect(clippy::len_without_is_empty, reason = "it holds at least a header")]
    pub fn len(&self) -> u64 {
        self.layer.len()
    }
}

impl Read for StoredFile {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let len = buffer.len().min((self.len() - self.position) as usize);
        self.layer.file.read_exact_at(&mut buffer[..len], self.position)?;
        self.position += len as u64;
        Ok(len)
    }
}

impl fmt::Debug for StoredFile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        (f.debug_struct("StoredFile").field("id", &self.id()).field("len", &self.len()))
            .finish_non_exhaustive()
    }
}
