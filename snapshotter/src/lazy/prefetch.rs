//! The thread that brings pages in ahead of their use, checking each read while later ones fly.

use std::io;
use std::os::fd::AsFd;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::thread::{self, JoinHandle};

use thawbox_sys::io_uring::{Finished, QUEUE_DEPTH, Queue, Ring};
use thawbox_sys::userfaultfd::Source;

use super::Region;
use super::plan::{Plan, READ_BYTES, Read};
use crate::format::Buffers;
use crate::{Error, PAGE_SIZE, Result};

/// How many of the pages that need no read are placed in one step.
const BATCH: usize = 128;

pub struct Prefetch {
    pub region: Arc<Region>,
    pub plan: Plan,
    /// Whether what is read goes into the [`PageCache`](super::PageCache), for other restores too.
    pub shares: bool,
}

impl Prefetch {
    /// The kernel cancels the requests of a thread that ends, so the new one makes them all.
    pub fn start(mut self, ring: Ring) -> Result<JoinHandle<()>> {
        // On this thread, because the caller may next forbid the process to open files.
        self.plan.bypass_cold_cache(&self.region.reader);
        let first = self.plan.reads.iter().take(QUEUE_DEPTH).flat_map(|read| &read.pages);
        self.region.flight.expect(&Vec::from_iter(first.copied()));
        (thread::Builder::new().name("thawbox-prefetch".into()))
            .spawn(move || self.run(ring))
            .map_err(Error::system("start the prefetch thread"))
    }

    fn run(self, ring: Ring) {
        if let Err(error) = self.load(ring) {
            self.region.fail(&error);
        }
    }

    fn load(&self, ring: Ring) -> Result<()> {
        let region = &*self.region;
        let failed = |cause: io::Error| Error::file("prefetch", &region.reader.path)(cause);
        // Together its buffers fill one huge page.
        let queue = Queue::new(ring, READ_BYTES);
        let mut queue = queue.map_err(Error::system("allocate read buffers"))?;
        let mut waiting = self.plan.reads.iter().take_while(|_| !region.flight.is_cancelled());
        for (slot, read) in (0..QUEUE_DEPTH).zip(&mut waiting) {
            start(&mut queue, slot, read).map_err(failed)?;
        }
        for pages in self.plan.at_hand.chunks(BATCH).take_while(|_| !region.flight.is_cancelled()) {
            region.flight.expect(pages);
            region.place(pages.to_vec(), false)?;
            self.land(pages);
        }
        let mut buffers = Buffers::default();
        while let Some(Finished { slot, read, result }) = queue.wait().map_err(failed)? {
            let data = &mut queue.buffer(slot)[..(read.end - read.offset) as usize];
            // A short read is legal, and a direct one may be refused. An ordinary read of the rest
            // says what is really wrong, if anything is.
            let filled = result.unwrap_or(0).min(data.len());
            read.layer.read_unchecked(&mut data[filled..], read.offset + filled as u64)?;
            self.admit(read, data, &mut buffers)?;
            let next = waiting.next().inspect(|next| region.flight.expect(&next.pages));
            self.land(&read.pages);
            next.map_or(Ok(()), |next| start(&mut queue, slot, next)).map_err(failed)?;
        }
        Ok(())
    }

    /// Checks the `data` of a read, and puts its pages in place.
    fn admit(&self, read: &Read, data: &[u8], buffers: &mut Buffers) -> Result<()> {
        let is_wanted = |page| read.pages.binary_search(&page).is_ok();
        for chunk in &read.chunks {
            let stored = &data[(chunk.offset() - read.offset) as usize..][..chunk.stored_len()];
            let checked = chunk.unpack(stored, buffers)?;
            if self.shares {
                self.region.cache.keep(chunk, checked)?;
            }
            for (offset, piece) in chunk.scatter(checked) {
                let first = (offset / PAGE_SIZE) as u32;
                let pages = (first..).take(piece.len() / PAGE_SIZE).filter(|&it| is_wanted(it));
                for run in Vec::from_iter(pages).chunk_by(|&a, &b| a + 1 == b) {
                    let source = match self.region.allowance {
                        Some(_) => Source::Bytes(&piece[crate::bytes(run[0] - first)..]),
                        None => Source::File,
                    };
                    self.region.put(run[0]..run[0] + run.len() as u32, source)?;
                }
            }
        }
        Ok(())
    }

    fn land(&self, pages: &[u32]) {
        self.region.pages_prefetched.fetch_add(pages.len() as u64, Ordering::Relaxed);
        self.region.flight.land(pages).into_iter().for_each(|it| self.region.release(it));
    }

    /// Whoever still waits faults again, and is served on demand.
    fn end(&self) {
        self.region.flight.end().into_iter().for_each(|waiter| self.region.release(waiter));
    }
}

fn start<'a>(queue: &mut Queue<'a, Read>, slot: usize, read: &'a Read) -> io::Result<()> {
    let file = read.direct.as_deref().unwrap_or(&read.layer.file);
    queue.start(slot, file.as_fd(), read.offset..read.offset + read.aligned_len() as u64, read)
}

impl Drop for Prefetch {
    /// Not even a panic leaves a guest waiting.
    fn drop(&mut self) {
        self.end();
    }
}
