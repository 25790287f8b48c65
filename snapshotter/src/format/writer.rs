//! Packs memory into a snapshot file. The same input always gives the same bytes.

use std::os::unix::fs::FileExt;
use std::path::Path;

use zerocopy::IntoBytes;

use super::header::{HEADER_BYTES, Header};
use super::manifest::{Chunk, Extent, Manifest};
use super::{CHUNK_BYTES, CHUNK_PAGES, MAX_MANIFEST_BYTES, MAX_PAGES};
use crate::{Error, PAGE_SIZE, Result, atomic, bytes};

pub fn write(path: &Path, memory: &[u8], state: &[u8], working_set: &[u32]) -> Result<()> {
    let mut manifest = plan(memory, state, working_set)?;
    // Offsets and hashes have a fixed width, so filling them in does not move the data.
    let data_start = (HEADER_BYTES + manifest.encode().len()).next_multiple_of(PAGE_SIZE);
    if data_start > MAX_MANIFEST_BYTES {
        return Err(too_large());
    }

    atomic::replace(path, |file| {
        let put = |data: &[u8], at| file.write_all_at(data, at).map_err(Error::file("write", path));
        let mut end = data_start as u64;
        let mut data = Vec::with_capacity(CHUNK_BYTES);
        for chunk in &mut manifest.chunks {
            data.clear();
            for Extent { pages, .. } in &manifest.extents[chunk.extents.clone()] {
                data.extend_from_slice(&memory[bytes(pages.start)..bytes(pages.end)]);
            }
            chunk.hash = blake3::hash(&data).into();
            chunk.offset = end;
            put(&data, end)?;
            end += data.len() as u64;
        }
        let mut encoded = manifest.encode();
        encoded.resize(data_start - HEADER_BYTES, 0);
        put(&[Header::new(&encoded, end).as_bytes(), &encoded].concat(), 0)
    })
    .map(drop)
}

/// Assigns the non-zero pages to chunks, leaving offsets and hashes to be filled in.
fn plan(memory: &[u8], state: &[u8], working_set: &[u32]) -> Result<Manifest> {
    if memory.is_empty() || !memory.len().is_multiple_of(PAGE_SIZE) {
        return Err(Error::InvalidInput(format!(
            "cannot snapshot {} bytes of memory: give one or more whole {PAGE_SIZE}-byte pages",
            memory.len()
        )));
    }
    if memory.len() > bytes(MAX_PAGES) || state.len() > MAX_MANIFEST_BYTES {
        return Err(too_large());
    }
    let pages = (memory.len() / PAGE_SIZE) as u32;
    if let Some(page) = working_set.iter().find(|&&page| page >= pages) {
        return Err(Error::InvalidInput(format!(
            "the working set names page {page}, but the memory has only {pages} pages"
        )));
    }

    let mut is_hot = vec![false; pages as usize];
    let mut working_set = working_set.to_vec();
    working_set.retain(|&page| !std::mem::replace(&mut is_hot[page as usize], true));

    let has_data = |page: &u32| memory[bytes(*page)..][..PAGE_SIZE] != [0; PAGE_SIZE];
    let mut hot: Vec<u32> = working_set.iter().copied().filter(has_data).collect();
    let mut cold: Vec<u32> = (0..pages).filter(|&p| !is_hot[p as usize]).filter(has_data).collect();

    // No chunk mixes the two kinds, so a prefetch reads the working set and nothing else.
    let (mut chunks, mut extents) = (Vec::new(), Vec::new());
    for group in [&mut hot, &mut cold].into_iter().flat_map(|p| p.chunks_mut(CHUNK_PAGES as usize))
    {
        group.sort_unstable();
        let first = extents.len();
        extents.extend(
            group.chunk_by(|a, b| a + 1 == *b).map(|run| Extent {
                pages: run[0]..run[0] + run.len() as u32,
                chunk: chunks.len(),
            }),
        );
        let len = group.len() * PAGE_SIZE;
        chunks.push(Chunk { hash: [0; 32], offset: 0, len, extents: first..extents.len() });
    }
    Ok(Manifest { pages, state: state.to_vec(), working_set, chunks, extents })
}

fn too_large() -> Error {
    Error::InvalidInput("a snapshot holds at most 1 TiB of memory and 1 GiB of manifest".into())
}
