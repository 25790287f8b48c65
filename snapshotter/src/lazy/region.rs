//! One lazy restore: resolves its faults, and remembers what happened to it.
#![allow(unsafe_code, reason = "maps zero pages through userfaultfd")]

use std::io;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, OnceLock};

use userfaultfd::Uffd;

use super::{PageCache, lock};
use crate::format::Reader;
use crate::mapping::Mapping;
use crate::{Error, PAGE_SIZE, Pages, Result, Stats};

/// What a fault maps.
#[derive(Clone, Copy, PartialEq)]
pub enum Serving {
    /// The page alone.
    Pages,
    /// The page alone, noting its number.
    RecordedPages,
    /// The page's whole extent, which had to be read anyway.
    Extents,
}

pub struct Region {
    pub mapping: Mapping,
    pub failure: OnceLock<Error>,
    reader: Arc<Reader>,
    cache: Arc<PageCache>,
    serving: Serving,
    touched: Mutex<Vec<u32>>,
    faults: AtomicU64,
    pages_prefetched: AtomicU64,
}

impl Region {
    pub(super) fn new(
        reader: Arc<Reader>,
        cache: Arc<PageCache>,
        serving: Serving,
    ) -> Result<Self> {
        Ok(Self {
            mapping: cache.map(&reader)?,
            failure: OnceLock::new(),
            reader,
            cache,
            serving,
            touched: Mutex::default(),
            faults: AtomicU64::new(0),
            pages_prefetched: AtomicU64::new(0),
        })
    }

    pub fn stats(&self) -> Stats {
        Stats {
            faults: self.faults.load(Ordering::Relaxed),
            pages_prefetched: self.pages_prefetched.load(Ordering::Relaxed),
        }
    }

    /// The recorded pages in first-touch order.
    pub fn touched(&self) -> Vec<u32> {
        let mut pages = lock(&self.touched).clone();
        // Threads that fault on one page at once are each reported.
        let mut seen = std::collections::HashSet::new();
        pages.retain(|&page| seen.insert(page));
        pages
    }

    /// Reads and checks `pages` now, so that a later fault on them needs no read.
    pub fn load(&self, pages: Pages) -> Result<()> {
        self.cache.load(&self.reader, pages).inspect_err(|error| self.fail(error))?;
        self.failure.get().cloned().map_or(Ok(()), Err)
    }

    /// Maps `page`, or poisons it if it cannot be had. The caller wakes the faulting thread after
    /// this, so that thread sees the counts and the failure.
    pub(super) fn serve(&self, uffd: &Uffd, page: u32) {
        self.faults.fetch_add(1, Ordering::Relaxed);
        if self.serving == Serving::RecordedPages {
            lock(&self.touched).push(page);
        }
        let pages = self.reader.extent_of(page).map(|extent| match extent {
            Some(extent) if self.serving == Serving::Extents => extent.pages,
            _ => page..page + 1,
        });
        if let Err(error) = pages.and_then(|pages| self.map(uffd, pages)) {
            self.fail(&error);
            if self.mapping.poison(page..page + 1).is_err() {
                // Out of kernel mappings. Protecting all of it needs no new one.
                let _ = self.mapping.poison(0..self.mapping.pages());
            }
        }
    }

    /// Ends a region whose faults can no longer be heard.
    pub(super) fn abandon(&self, uffd: &Uffd, error: &Error) {
        self.fail(error);
        let all = 0..self.mapping.pages();
        let (start, len) = self.mapping.span(all.clone());
        let _ = self.mapping.poison(all);
        let _ = uffd.wake(start, len);
    }

    pub(super) fn map_working_set(&self, uffd: &Uffd) -> Result<()> {
        let mut pages = self.reader.manifest.working_set.clone();
        pages.sort_unstable();
        pages.dedup();
        // The working set has been read, so what is not in the cache is zero.
        let is_stored = |page| self.cache.has(page);
        for run in pages.chunk_by(|&a, &b| a + 1 == b && is_stored(a) == is_stored(b)) {
            self.map(uffd, run[0]..run[0] + run.len() as u32)?;
        }
        self.pages_prefetched.store(pages.len() as u64, Ordering::Relaxed);
        Ok(())
    }

    /// Maps pages that are all stored or all zero, leaving those that are mapped already.
    fn map(&self, uffd: &Uffd, mut pages: Pages) -> Result<()> {
        let is_stored = self.reader.extent_of(pages.start)?.is_some();
        self.cache.load(&self.reader, pages.clone())?;
        while !pages.is_empty() {
            let (start, len) = self.mapping.span(pages.clone());
            let mapped = if is_stored {
                uffd.r#continue(start, len, false).map(|len| len as usize)
            } else {
                // SAFETY: the range is in our mapping, and the kernel fills only absent pages.
                unsafe { uffd.zeropage(start, len, false) }
            };
            pages.start += match mapped.map_err(os_error) {
                Ok(len) => (len / PAGE_SIZE) as u32,
                Err(error) if error.raw_os_error() == Some(libc::EEXIST) => 1,
                // Stopped part-way. The retry skips what is done, through `EEXIST`.
                Err(error) if error.raw_os_error() == Some(libc::EAGAIN) => 0,
                Err(error) => return Err(Error::system("map a snapshot's page")(error)),
            };
        }
        Ok(())
    }

    /// Keeps the first failure: later ones are usually its echoes.
    fn fail(&self, error: &Error) {
        self.failure.get_or_init(|| error.clone());
    }
}

/// Recovers the error number, which the crate's messages leave out.
pub(super) fn os_error(error: userfaultfd::Error) -> io::Error {
    use userfaultfd::Error::{SystemError, ZeropageFailed};
    match error {
        SystemError(errno) | ZeropageFailed(errno) => io::Error::from_raw_os_error(errno as i32),
        other => io::Error::other(other),
    }
}
