//! Restores on demand, through userfaultfd.
//!
//! An open snapshot has one [`PageCache`], a memfd that starts empty. Each restore is a [`Region`]:
//! a private mapping of that memfd, so clean pages can be shared. One thread serves the faults of
//! every region in the process, and each prefetch has a thread of its own while it lasts.
//!
//! A prefetch makes private copies as far as the process's allowance goes. That costs memory, but
//! a write to one takes no second fault, and KVM's shadow paging maps eight of them at a time.

mod cache;
mod flight;
mod plan;
mod prefetch;
mod region;
mod server;

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, LazyLock, Mutex};

pub use cache::PageCache;
pub use region::Region;
pub use server::Registration;
use thawbox_sys::io_uring::{self, Ring};

use crate::budget::{Allowance, COPIED_PAGES};
use crate::format::Reader;
use crate::probe::Unavailable;
use crate::{Error, Lazy, Mode, Result, lock};
use plan::Plan;
use prefetch::Prefetch;
use server::Server;

/// How many prefetches can read at once after [`reserve`]. Together they keep a fast disk busy.
const RESERVED_RINGS: usize = 8;

/// Takes from the kernel now what this process's later restores in `mode` need: the userfaultfd,
/// and rings that can only read. It is for a process that is about to forbid itself both calls.
pub fn reserve(mode: Mode) -> Result<()> {
    LazyLock::force(&crate::hot::HAS_HUGE_PAGES);
    if matches!(mode, Mode::Uffd | Mode::Prefetch) {
        Server::get()?;
    }
    if mode == Mode::Prefetch {
        io_uring::reserve(RESERVED_RINGS).map_err(Unavailable::io_uring_refused)?;
    }
    Ok(())
}

/// What the lazy restores of one snapshot share. It costs nothing until the first of them.
#[derive(Default)]
pub struct Shared {
    cache: Mutex<Option<Arc<PageCache>>>,
    has_prefetched: AtomicBool,
}

impl Shared {
    pub fn restore(&self, reader: &Arc<Reader>, lazy: Lazy) -> Result<Registration> {
        self.register(reader, lazy, None)
    }

    /// Restores, and starts to load `pages` in the background.
    pub fn prefetch(
        &self,
        reader: &Arc<Reader>,
        lazy: Lazy,
        pages: &[u32],
    ) -> Result<Registration> {
        let count = reader.manifest.pages;
        if let Some(page) = pages.iter().find(|&&page| page >= count) {
            let what = format!("cannot prefetch page {page} of a memory of {count} pages");
            return Err(Error::InvalidInput(what));
        }
        Plan::read_index_ahead(reader);
        let ring = Ring::take().map_err(Unavailable::io_uring_refused)?;
        let mut registration = self.register(reader, lazy, COPIED_PAGES.take(pages.len()))?;
        let region = registration.region.clone();
        let plan = Plan::new(reader, &region.cache, pages)?;
        // Many a process restores just once, so the first prefetch spares itself a second copy.
        let is_first = !self.has_prefetched.swap(true, Ordering::Relaxed);
        let shares = !is_first || region.allowance.is_none();
        registration.prefetch = Some(Prefetch { region, plan, shares }.start(ring)?);
        Ok(registration)
    }

    fn register(
        &self,
        reader: &Arc<Reader>,
        lazy: Lazy,
        allowance: Option<Allowance>,
    ) -> Result<Registration> {
        let server = Server::get()?;
        let cache = match &mut *lock(&self.cache) {
            Some(cache) => cache.clone(),
            empty => empty.insert(Arc::new(PageCache::new(reader)?)).clone(),
        };
        let region = Region::new(server.uffd.clone(), reader.clone(), cache, lazy, allowance)?;
        server.register(region)
    }
}
