//! Turns the pages to prefetch into a few large reads.

use std::collections::HashMap;
use std::fs::File;
use std::os::fd::AsRawFd;
use std::os::unix::fs::OpenOptionsExt;
use std::sync::Arc;

use super::PageCache;
use crate::format::{CHUNK_BYTES, Chunk, Layer, Reader};
use crate::mapping::Mapping;
use crate::{PAGE_SIZE, Result, read_ahead};

/// The longest read. Longer ones keep the guest waiting for its first pages, and gain little.
pub const READ_BYTES: usize = 8 * CHUNK_BYTES;
/// Reading this much that nobody wants costs less than another request.
const BRIDGED_BYTES: u64 = CHUNK_BYTES as u64;
/// Enough for the index of a snapshot of some 64 MiB. A larger one is read as it is needed.
const INDEX_PAGES: u32 = 32;
/// What direct I/O asks of offsets, lengths and buffers.
const ALIGNMENT: u64 = PAGE_SIZE as u64;

/// Chunks that are near each other in one file.
pub struct Read {
    pub layer: Arc<Layer>,
    /// The layer's file again, opened to bypass the page cache.
    pub direct: Option<Arc<File>>,
    /// Aligned.
    pub offset: u64,
    /// Where the last chunk ends.
    pub end: u64,
    pub chunks: Vec<Chunk>,
    /// The wanted pages that they hold, in ascending order.
    pub pages: Vec<u32>,
}

impl Read {
    pub fn aligned_len(&self) -> usize {
        (self.end.next_multiple_of(ALIGNMENT) - self.offset) as usize
    }
}

pub struct Plan {
    /// The most urgent first.
    pub reads: Vec<Read>,
    /// The wanted pages that need no read, being zero or in the cache, in the order given.
    pub at_hand: Vec<u32>,
}

impl Plan {
    /// Asks in one request for the end of the snapshot's file, where its maps and chunk tables lie.
    /// Planning would otherwise wait for a cold disk once for each.
    pub fn read_index_ahead(reader: &Reader) {
        let own = &reader.layers[0];
        let end = u32::try_from(own.len().div_ceil(ALIGNMENT)).unwrap_or(u32::MAX);
        read_ahead(&own.file, (end.saturating_sub(INDEX_PAGES)..end).collect());
    }

    pub fn new(reader: &Reader, cache: &PageCache, wanted: &[u32]) -> Result<Self> {
        let mut ranks = HashMap::with_capacity(wanted.len());
        for (rank, &page) in wanted.iter().enumerate() {
            ranks.entry(page).or_insert(rank);
        }
        let mut reads = Vec::<(usize, Read)>::new();
        for chunk in reader.chunks_of(wanted.iter().copied().filter(|&page| !cache.has(page)))? {
            let (start, end) = (chunk.offset(), chunk.offset() + chunk.stored_len() as u64);
            let joins = |(_, last): &(_, Read)| {
                Arc::ptr_eq(&last.layer, &chunk.layer)
                    && (last.end..=last.end + BRIDGED_BYTES).contains(&start)
                    && end - last.offset <= READ_BYTES as u64
            };
            if !reads.last().is_some_and(joins) {
                let (layer, offset) = (chunk.layer.clone(), start / ALIGNMENT * ALIGNMENT);
                let (direct, chunks, pages) = Default::default();
                reads.push((usize::MAX, Read { layer, direct, offset, end, chunks, pages }));
            }
            let (urgency, read) = reads.last_mut().expect("there is one by now");
            for (page, rank) in chunk.pages().filter_map(|page| ranks.remove_entry(&page)) {
                *urgency = rank.min(*urgency);
                read.pages.push(page);
            }
            read.end = end;
            read.chunks.push(chunk);
        }
        reads.sort_by_key(|&(urgency, _)| urgency);
        let mut reads = Vec::from_iter(reads.into_iter().map(|(_, read)| read));
        reads.iter_mut().for_each(|read| read.pages.sort_unstable());
        let at_hand = wanted.iter().copied().filter(|page| ranks.remove(page).is_some()).collect();
        Ok(Self { reads, at_hand })
    }

    /// Has the reads that would miss the page cache go around it, which spares a copy and the
    /// cache's own pages. Where the file system cannot, they are only slower.
    pub fn bypass_cold_cache(&mut self, reader: &Reader) {
        for layer in &reader.layers {
            let is_in_layer = |read: &&mut Read| Arc::ptr_eq(&read.layer, layer);
            let mut reads = self.reads.iter_mut().filter(is_in_layer).peekable();
            let page_of = |offset: u64| u32::try_from(offset / ALIGNMENT).ok();
            let view = (reads.peek().and(page_of(layer.len())))
                .and_then(|last| Mapping::private(&layer.file, last.checked_add(1)?).ok());
            let Some(view) = view else { continue };
            let mut direct = None;
            for read in reads {
                if page_of(read.offset.midpoint(read.end)).is_some_and(|it| !view.is_cached(it)) {
                    read.direct.clone_from(direct.get_or_insert_with(|| open_direct(layer)));
                }
            }
        }
    }
}

/// By its descriptor, since its path may name another file by now.
fn open_direct(layer: &Layer) -> Option<Arc<File>> {
    let path = format!("/proc/self/fd/{}", layer.file.as_raw_fd());
    File::options().read(true).custom_flags(libc::O_DIRECT).open(path).ok().map(Arc::new)
}
