//! Reads the working set through io_uring, checking each read while later ones are in flight.
#![allow(unsafe_code, reason = "lends buffers to the kernel for asynchronous reads")]

use std::io::{self, ErrorKind};
use std::os::fd::AsRawFd;
use std::sync::Arc;

use io_uring::{IoUring, opcode, types};
use memmap2::{Advice, MmapMut, MmapRaw};

use super::PageCache;
use crate::format::{Buffers, CHUNK_BYTES, Chunk, Layer, Reader};
use crate::probe::Unavailable;
use crate::{Error, Result};

const READ_BYTES: usize = 8 * CHUNK_BYTES;
/// Together the buffers fill one huge page.
const QUEUE_DEPTH: usize = 4;

pub fn open_ring() -> Result<IoUring, Unavailable> {
    IoUring::new(QUEUE_DEPTH as u32).map_err(|cause| Unavailable::io_uring_refused(&cause))
}

/// Chunks that are adjacent in one file.
struct Read {
    layer: Arc<Layer>,
    offset: u64,
    len: usize,
    chunks: Vec<Chunk>,
}

/// Brings every chunk that holds a page of the working set into `cache`.
pub fn read_working_set(ring: IoUring, reader: &Reader, cache: &PageCache) -> Result<()> {
    let reads = plan(reader, cache)?;
    let mut buffers = Buffers::default();
    let mut waiting = reads.iter();
    let mut queue = Queue::new(ring).map_err(Error::system("allocate read buffers"))?;
    let failed = |cause: io::Error| Error::file("prefetch", &reader.path)(cause);

    for (slot, read) in (0..QUEUE_DEPTH).zip(&mut waiting) {
        queue.start(slot, read).map_err(failed)?;
    }
    while let Some(Finished { slot, read, result }) = queue.wait().map_err(failed)? {
        let filled = result.map_err(failed)?;
        let mut data = &mut queue.buffer(slot)[..read.len];
        // A short read is legal. If the file really ends here, this says so.
        read.layer.read_unchecked(&mut data[filled..], read.offset + filled as u64)?;
        for chunk in &read.chunks {
            let head;
            (head, data) = data.split_at_mut(chunk.stored_len());
            cache.admit(chunk, head, &mut buffers)?;
        }
        if let Some(read) = waiting.next() {
            queue.start(slot, read).map_err(failed)?;
        }
    }
    Ok(())
}

fn plan(reader: &Reader, cache: &PageCache) -> Result<Vec<Read>> {
    let wanted = reader.manifest.working_set.iter().copied().filter(|&page| !cache.has(page));
    let mut reads = Vec::<Read>::new();
    for chunk in reader.chunks_of(wanted)? {
        let (offset, len) = (chunk.offset(), chunk.stored_len());
        match reads.last_mut() {
            Some(last)
                if Arc::ptr_eq(&last.layer, &chunk.layer)
                    && last.offset + last.len as u64 == offset
                    && last.len + len <= READ_BYTES =>
            {
                last.len += len;
                last.chunks.push(chunk);
            }
            _ => reads.push(Read { layer: chunk.layer.clone(), offset, len, chunks: vec![chunk] }),
        }
    }
    Ok(reads)
}

/// A ring with one buffer for each slot. The kernel owns a buffer while its slot is in flight.
struct Queue<'a> {
    ring: IoUring,
    /// `None` only once dropped.
    buffers: Option<MmapRaw>,
    base: *mut u8,
    in_flight: [Option<&'a Read>; QUEUE_DEPTH],
}

struct Finished<'a> {
    slot: usize,
    read: &'a Read,
    result: io::Result<usize>,
}

impl<'a> Queue<'a> {
    fn new(ring: IoUring) -> io::Result<Self> {
        let buffers = MmapRaw::from(MmapMut::map_anon(QUEUE_DEPTH * READ_BYTES)?);
        // Without huge pages the buffers are only slower.
        let _ = buffers.advise(Advice::HugePage);
        let base = buffers.as_mut_ptr();
        Ok(Self { ring, buffers: Some(buffers), base, in_flight: [None; QUEUE_DEPTH] })
    }

    fn buffer(&mut self, slot: usize) -> &mut [u8] {
        assert!(self.in_flight[slot].is_none(), "the kernel owns this buffer");
        // SAFETY: the slot's part of `buffers` is mapped, and no read into it is in flight.
        unsafe { std::slice::from_raw_parts_mut(self.base.add(slot * READ_BYTES), READ_BYTES) }
    }

    fn start(&mut self, slot: usize, read: &'a Read) -> io::Result<()> {
        let file = types::Fd(read.layer.file.as_raw_fd());
        let buffer = self.buffer(slot)[..read.len].as_mut_ptr();
        let request = opcode::Read::new(file, buffer, read.len as u32).offset(read.offset).build();
        // SAFETY: the file outlives the queue. The buffer is neither lent nor unmapped until this
        // request completes: see `buffer` and `drop`.
        unsafe { self.ring.submission().push(&request.user_data(slot as u64)) }
            .map_err(io::Error::other)?;
        self.in_flight[slot] = Some(read);
        Ok(())
    }

    /// Submits what was started and returns a finished read, or `None` when all have been returned.
    fn wait(&mut self) -> io::Result<Option<Finished<'a>>> {
        while self.in_flight.iter().any(Option::is_some) {
            match self.ring.submit_and_wait(1) {
                Err(error) if error.kind() != ErrorKind::Interrupted => return Err(error),
                _ => {}
            }
            let Some(entry) = self.ring.completion().next() else { continue };
            let (slot, code) = (entry.user_data() as usize, entry.result());
            let result = usize::try_from(code).map_err(|_| io::Error::from_raw_os_error(-code));
            if let Some(read) = self.in_flight[slot].take() {
                return Ok(Some(Finished { slot, read, result }));
            }
        }
        Ok(None)
    }
}

impl Drop for Queue<'_> {
    fn drop(&mut self) {
        while let Ok(Some(_)) = self.wait() {}
        if self.in_flight.iter().any(Option::is_some) {
            // The kernel may still write there, so the addresses must never be reused.
            std::mem::forget(self.buffers.take());
        }
    }
}
