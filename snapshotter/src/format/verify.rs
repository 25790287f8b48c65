//! Checks every byte of a snapshot's files, including those that no restore reads.

use std::sync::Arc;

use super::header::{DATA_START, HEADER_BYTES};
use super::{Buffers, CHUNK_PAGES, Chunk, Fingerprint, Layer, Reader, fingerprint};
use crate::{Error, PAGE_SIZE, Result};

impl Reader {
    /// Reads the files as they are now, whatever was read from them before.
    pub fn verify(&self) -> Result<()> {
        let links = self.layers[1..].iter().map(|layer| reread(layer).map(Arc::new));
        let fresh = Self::new(reread(&self.layers[0])?, links.collect::<Result<_>>()?, None)?;
        fresh.layers.iter().try_for_each(verify_fresh)?;

        let mut counts = vec![0; fresh.layers.len()];
        for extent in fresh.extents_in(0..fresh.manifest.pages)? {
            counts[usize::from(extent.place.layer)] += extent.pages.len() as u32;
        }
        if !fresh.manifest.pages_by_layer().eq(counts) {
            return Err(Error::damaged(&self.path, "its counts of pages do not match its maps"));
        }
        // Finds any page that is placed in no slot.
        fresh.chunks().map(drop)
    }
}

impl Layer {
    /// Checks every byte of this one file, as it is now.
    pub fn verify(&self) -> Result<()> {
        verify_fresh(&Arc::new(reread(self)?))
    }
}

fn reread(layer: &Layer) -> Result<Layer> {
    let file = layer.file.try_clone().map_err(Error::file("read", &layer.path))?;
    let fresh = Layer::from_file(file, &layer.path)?;
    if fresh.id() != layer.id() {
        return Err(Error::damaged(&layer.path, "its header has changed since it was opened"));
    }
    Ok(fresh)
}

/// Checks one file by itself. It has only just been opened, so it remembers nothing.
fn verify_fresh(layer: &Arc<Layer>) -> Result<()> {
    let manifest = layer.manifest()?;
    let mut padding = [0; DATA_START as usize - HEADER_BYTES];
    layer.read_unchecked(&mut padding, HEADER_BYTES as u64)?;
    if padding.iter().any(|&byte| byte != 0) {
        return Err(Error::damaged(&layer.path, "the padding after its header is not zero"));
    }

    // Before any chunk is read, or a small file could list the same large one without end.
    let mut parts = vec![manifest.fingerprints];
    parts.extend(manifest.tables.iter().chain(manifest.maps.iter().map(|map| &map.part)));
    for number in 0..manifest.chunks {
        parts.push(layer.chunk(number)?.part);
    }
    parts.sort_by_key(|part| (part.range().start, part.range().end));
    let end = (parts.iter().map(|part| part.range()))
        .try_fold(DATA_START, |at, range| (range.start == at).then_some(range.end));
    if end != Some(layer.data().end) {
        return Err(Error::damaged(&layer.path, "its parts overlap or leave a gap"));
    }

    manifest.maps.iter().try_for_each(|map| layer.read_part("map", &map.part).map(drop))?;
    let mut buffers = Buffers::default();
    for (number, listed) in (0..).zip(layer.fingerprints()?.chunks(CHUNK_PAGES as usize)) {
        let data = Chunk::new(layer, number, Vec::new())?.read(&mut buffers)?;
        let found = data.chunks(PAGE_SIZE).map(|page| fingerprint(&blake3::hash(page)));
        let found = found.chain(std::iter::repeat(Fingerprint::default()));
        if !found.zip(listed).all(|(found, listed)| found == *listed) {
            return Err(Error::damaged(&layer.path, "a page does not match its fingerprint"));
        }
    }
    Ok(())
}
