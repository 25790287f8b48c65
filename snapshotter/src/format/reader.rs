//! An open snapshot's files, and the way from a page to the chunk that holds it.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use super::manifest::Manifest;
use super::{Buffers, CHUNK_PAGES, Chunk, Extent, Layer, load_once, map};
use crate::{Error, Id, Pages, Result, bytes, paths};

/// Each takes a writer that replaces the snapshot, and a `tidy`, in the moment that it is being opened.
const MOST_RETRIES: usize = 16;

/// Maps are read when first needed, so every question about a page can fail.
pub struct Reader {
    /// Absolute, since caches are found by it later. Only for messages if `unnamed` is set.
    pub path: PathBuf,
    pub manifest: Arc<Manifest>,
    /// Its own file, then its links.
    pub layers: Vec<Arc<Layer>>,
    /// What a snapshot that has no folder would keep in one.
    pub unnamed: Option<UnnamedCopies>,
    maps: Box<[OnceLock<Vec<Extent>>]>,
}

/// The flat copies of a snapshot that has no folder to keep them in.
pub struct UnnamedCopies {
    pub own: OnceLock<File>,
    pub base: Option<File>,
}

impl Reader {
    pub fn open(path: &Path) -> Result<Self> {
        let mut retries = 0..MOST_RETRIES;
        loop {
            let own = Layer::open(path)?;
            let links = own.manifest()?.links.iter().map(|link| open_link(path, Id(link.id)));
            match links.collect() {
                // It has been replaced or removed since, and its links were tidied away.
                Err(Error::MissingLayer { .. })
                    if !paths::names(path, &own.file) && retries.next().is_some() => {}
                links => return Self::new(own, links?, None),
            }
        }
    }

    /// Joins a file with the `links` that its manifest lists.
    pub fn new(own: Layer, links: Vec<Arc<Layer>>, unnamed: Option<UnnamedCopies>) -> Result<Self> {
        let path = match unnamed {
            Some(_) => own.path.clone(),
            None => std::path::absolute(&own.path).map_err(Error::file("resolve", &own.path))?,
        };
        let manifest = own.manifest()?.clone();
        let maps = manifest.maps.iter().map(|_| OnceLock::new()).collect();
        let layers = std::iter::once(Arc::new(own)).chain(links).collect();
        Ok(Self { path, manifest, layers, unnamed, maps })
    }

    pub fn id(&self) -> Id {
        self.layers[0].id()
    }

    /// The size of the memory in bytes.
    pub fn memory_len(&self) -> usize {
        bytes(self.manifest.pages)
    }

    /// The pages around `page` that adjoin it both in memory and in its chunk. `None` if it is zero.
    pub fn extent_of(&self, page: u32) -> Result<Option<Extent>> {
        let Some(index) = self.maps_over(page..page + 1).next() else { return Ok(None) };
        Ok(overlapping(self.map(index)?, &(page..page + 1)).first().map(|it| it.around(page)))
    }

    /// The extents that hold any of `pages`, in address order. They may cross chunks.
    pub fn extents_in(&self, pages: Pages) -> Result<Vec<Extent>> {
        let mut extents = Vec::new();
        for index in self.maps_over(pages.clone()).filter(|_| !pages.is_empty()) {
            extents.extend_from_slice(overlapping(self.map(index)?, &pages));
        }
        Ok(extents)
    }

    /// The chunks that hold `pages`, each once, in the order of their files and offsets.
    ///
    /// Each fills the whole [`extent_of`](Self::extent_of) every such page, and also a few more
    /// pages that it holds nearby, since it has to be read anyway.
    pub fn chunks_of(&self, pages: impl IntoIterator<Item = u32>) -> Result<Vec<Chunk>> {
        let mut pages = Vec::from_iter(pages);
        pages.sort_unstable();
        let mut chunks = BTreeMap::<_, Vec<Extent>>::new();
        let (mut maps, mut done) = (Vec::new(), 0);
        for page in pages {
            if page >= done
                && let Some(extent) = self.extent_of(page)?
            {
                done = extent.pages.end;
                chunks.entry(extent.place.chunk()).or_default().push(extent);
                maps.extend(self.maps_over(page..page + 1));
            }
        }
        maps.dedup();
        for index in maps {
            for part in self.map(index)?.iter().flat_map(Extent::by_chunk) {
                // Bounded, because one stored page may stand for any number of equal ones.
                if let Some(extents) = chunks.get_mut(&part.place.chunk())
                    && extents.len() < CHUNK_PAGES as usize
                    && !extents.contains(&part)
                {
                    extents.push(part);
                }
            }
        }
        self.resolve(chunks)
    }

    /// The chunks that fill the whole memory, in the order of their files and offsets.
    pub fn chunks(&self) -> Result<Vec<Chunk>> {
        self.chunks_for(&self.extents_in(0..self.manifest.pages)?)
    }

    /// The same for `extents`, and no other page.
    pub fn chunks_for(&self, extents: &[Extent]) -> Result<Vec<Chunk>> {
        let mut chunks = BTreeMap::<_, Vec<Extent>>::new();
        for part in extents.iter().flat_map(Extent::by_chunk) {
            chunks.entry(part.place.chunk()).or_default().push(part);
        }
        self.resolve(chunks)
    }

    /// Reads and checks every page that is not zero, and passes runs of them to `visit` with their
    /// offsets in memory.
    pub fn for_each_extent(&self, mut visit: impl FnMut(usize, &[u8]) -> Result<()>) -> Result<()> {
        let mut buffers = Buffers::default();
        self.chunks()?.iter().try_for_each(|chunk| {
            chunk.scatter(chunk.read(&mut buffers)?).try_for_each(|(at, piece)| visit(at, piece))
        })
    }

    fn resolve(&self, chunks: BTreeMap<(u16, u32), Vec<Extent>>) -> Result<Vec<Chunk>> {
        let resolve = |((layer, number), extents): ((u16, u32), _)| {
            Chunk::new(&self.layers[usize::from(layer)], number, extents)
        };
        chunks.into_iter().map(resolve).collect()
    }

    /// The indices of the maps that cover any of `pages`.
    fn maps_over(&self, pages: Pages) -> std::ops::Range<usize> {
        let (manifest, maps) = (&self.manifest, &self.manifest.maps);
        maps.partition_point(|map| manifest.span(map).end <= pages.start)
            ..maps.partition_point(|map| manifest.span(map).start < pages.end)
    }

    fn map(&self, index: usize) -> Result<&[Extent]> {
        let (own, record) = (&self.layers[0], &self.manifest.maps[index]);
        let load = || {
            let encoded = own.read_part("map", &record.part)?;
            map::decode(&encoded, self.manifest.span(record), self.layers.len())
                .map_err(|flaw| own.explain(flaw))
        };
        Ok(load_once(&self.maps[index], load)?)
    }
}

fn overlapping<'a>(extents: &'a [Extent], pages: &Pages) -> &'a [Extent] {
    let rest = &extents[extents.partition_point(|extent| extent.pages.end <= pages.start)..];
    &rest[..rest.partition_point(|extent| extent.pages.start < pages.end)]
}

fn open_link(snapshot: &Path, id: Id) -> Result<Arc<Layer>> {
    let path = paths::layer_path(snapshot, id);
    let file = File::open(&path).map_err(|cause| match cause.kind() {
        ErrorKind::NotFound => Error::MissingLayer { path: snapshot.into(), layer: path.clone() },
        _ => Error::file("open layer", &path)(cause),
    })?;
    let layer = Layer::from_file(file, &path)?;
    if layer.id() != id {
        let what = format!("it is not the layer that {} needs", snapshot.display());
        return Err(Error::damaged(&path, what));
    }
    Ok(Arc::new(layer))
}
