//! One lazy restore: puts its pages in place, and remembers what happened to it.

use std::io::ErrorKind;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Instant;

use thawbox_sys::userfaultfd::{Source, Uffd};

use super::PageCache;
use super::flight::{Flight, Waiter};
use crate::budget::Allowance;
use crate::format::Reader;
use crate::lock;
use crate::mapping::Mapping;
use crate::page_set::PageSet;
use crate::{Error, Fault, FaultTrace, Lazy, PAGE_SIZE, Pages, Policy, Result, Stats, TracedFault};

/// The most pages that are copied out of the cache in one step.
const LONGEST_RUN: usize = 64;

pub struct Region {
    pub mapping: Mapping,
    pub failure: OnceLock<Error>,
    pub flight: Flight,
    pub(super) reader: Arc<Reader>,
    pub(super) cache: Arc<PageCache>,
    /// With one, every page is a private copy. Without, only those that a write asks for.
    pub(super) allowance: Option<Allowance>,
    pub(super) pages_prefetched: AtomicU64,
    uffd: Arc<Uffd>,
    policy: Mutex<Box<dyn Policy>>,
    trace: Option<FaultTrace>,
    started: Instant,
    placed: PageSet,
    faults: AtomicU64,
}

impl Region {
    pub(super) fn new(
        uffd: Arc<Uffd>,
        reader: Arc<Reader>,
        cache: Arc<PageCache>,
        Lazy { policy, trace }: Lazy,
        allowance: Option<Allowance>,
    ) -> Result<Self> {
        Ok(Self {
            mapping: cache.map(&reader)?,
            failure: OnceLock::new(),
            flight: Flight::default(),
            placed: PageSet::new(reader.manifest.pages),
            reader,
            cache,
            allowance,
            pages_prefetched: AtomicU64::new(0),
            uffd,
            policy: Mutex::new(policy),
            trace,
            started: Instant::now(),
            faults: AtomicU64::new(0),
        })
    }

    pub fn stats(&self) -> Stats {
        Stats {
            faults: self.faults.load(Ordering::Relaxed),
            pages_prefetched: self.pages_prefetched.load(Ordering::Relaxed),
        }
    }

    pub fn faults(&self) -> Vec<TracedFault> {
        self.trace.as_ref().map(FaultTrace::faults).unwrap_or_default()
    }

    /// The traced pages in first-touch order.
    pub fn touched(&self) -> Vec<u32> {
        self.trace.as_ref().map(FaultTrace::pages).unwrap_or_default()
    }

    /// Reads and checks `pages` now, so that a later fault on them needs no read.
    pub fn load(&self, pages: Pages) -> Result<()> {
        let is_unread = |&page: &u32| !self.placed.contains(page) && !self.cache.has(page);
        let unread = Vec::from_iter(pages.filter(is_unread));
        if !unread.is_empty() {
            self.flight.wait_for(&unread);
            let loaded = self.cache.load(&self.reader, unread.into_iter().filter(is_unread));
            loaded.inspect_err(|error| self.fail(error))?;
        }
        self.failure.get().cloned().map_or(Ok(()), Err)
    }

    /// Answers a fault, or leaves it to the prefetch. A page that cannot be had is poisoned.
    pub(super) fn serve(&self, page: u32, is_write: bool) {
        let waiter = Waiter { page, since: Instant::now() };
        self.faults.fetch_add(1, Ordering::Relaxed);
        let served = self.ask_policy(page, is_write).and_then(|mut pages| {
            let is_deferred = self.flight.defer(waiter);
            // A page that was placed either came just now or was discarded. If that, it faults
            // again, and is then no longer counted as placed.
            if !is_deferred && !self.placed.remove(page) {
                pages.push(page);
            }
            self.place(pages, is_write).map(|()| is_deferred)
        });
        match served {
            Ok(true) => return,
            Ok(false) => {}
            Err(error) => {
                self.fail(&error);
                if self.mapping.poison(page..page + 1).is_err() {
                    // Out of kernel mappings. Protecting all of it needs no new one.
                    let _ = self.mapping.poison(0..self.mapping.pages());
                }
            }
        }
        self.release(waiter);
    }

    /// Lets a faulting thread go on. This comes last, so that it sees the counts and the failure.
    pub(super) fn release(&self, Waiter { page, since }: Waiter) {
        if let Some(trace) = &self.trace {
            trace.push(TracedFault { time: since - self.started, page, latency: since.elapsed() });
        }
        self.uffd.wake(self.mapping.addresses(page..page + 1));
    }

    /// Ends a region whose faults can no longer be heard.
    pub(super) fn abandon(&self, error: &Error) {
        self.fail(error);
        let _ = self.mapping.poison(0..self.mapping.pages());
        self.uffd.wake(self.mapping.addresses(0..self.mapping.pages()));
    }

    /// Puts `pages` in place by way of the cache, reading those that it lacks.
    pub(super) fn place(&self, mut pages: Vec<u32>, is_write: bool) -> Result<()> {
        pages.sort_unstable();
        pages.dedup();
        self.cache.load(&self.reader, pages.iter().copied())?;
        // They have all been read, so what is not in the cache is zero.
        let is_stored = |page| self.cache.has(page);
        let runs = pages.chunk_by(|&a, &b| a + 1 == b && is_stored(a) == is_stored(b));
        for run in runs.flat_map(|run| run.chunks(LONGEST_RUN)) {
            let (pages, is_stored) = (run[0]..run[0] + run.len() as u32, is_stored(run[0]));
            if is_write || self.allowance.is_some() {
                let mut data = vec![0; run.len() * PAGE_SIZE];
                if is_stored {
                    self.cache.copy_out(pages.start, &mut data)?;
                }
                self.put(pages, Source::Bytes(&data))?;
            } else {
                self.put(pages, if is_stored { Source::File } else { Source::Zeros })?;
            }
        }
        Ok(())
    }

    /// Fills those of `pages` that are absent, from a source that has been checked.
    pub(super) fn put(&self, pages: Pages, source: Source) -> Result<()> {
        while let Err(error) =
            self.uffd.fill(self.mapping.addresses(pages.clone()), PAGE_SIZE, source)
        {
            // This descriptor has no events to read, so the request only stopped part-way.
            if error.kind() != ErrorKind::WouldBlock {
                return Err(Error::system("map a snapshot's page")(error));
            }
        }
        self.placed.insert(pages);
        Ok(())
    }

    /// Keeps the first failure: later ones are usually its echoes.
    pub(super) fn fail(&self, error: &Error) {
        self.failure.get_or_init(|| error.clone());
    }

    /// The other pages that are worth loading for this fault.
    fn ask_policy(&self, page: u32, is_write: bool) -> Result<Vec<u32>> {
        let extent = self.reader.extent_of(page)?.map_or(page..page + 1, |extent| extent.pages);
        let fault = Fault { page, is_write, extent };
        let mut pages = catch_unwind(AssertUnwindSafe(|| lock(&self.policy).on_fault(&fault)))
            .map_err(|_| Error::InvalidInput("the prefetch policy panicked".into()))?;
        self.flight.drop_coming(&mut pages);
        pages.retain(|&it| it != page && it < self.mapping.pages() && !self.placed.contains(it));
        Ok(pages)
    }
}
