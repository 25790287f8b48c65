//! Restores on demand, through userfaultfd.
//!
//! An open snapshot has one [`PageCache`], a memfd that starts empty. Each restore is a [`Region`]:
//! a private mapping of that memfd, so clean pages are shared. One thread serves the faults of
//! every region in the process.

mod cache;
mod descriptor;
mod prefetch;
mod region;
mod server;

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

pub use cache::PageCache;
pub use descriptor::open_userfaultfd;
pub use prefetch::open_ring;
pub use region::{Region, Serving};
pub use server::Registration;

use crate::Result;
use crate::format::Reader;
use server::Server;

/// What the lazy restores of one snapshot share. It costs nothing until the first of them.
#[derive(Default)]
pub struct Shared {
    cache: Mutex<Option<Arc<PageCache>>>,
    working_set_is_read: Mutex<bool>,
}

impl Shared {
    pub fn restore(&self, reader: &Arc<Reader>, serving: Serving) -> Result<Registration> {
        let server = Server::get()?;
        let cache = self.cache(reader)?;
        server.register(Region::new(reader.clone(), cache, serving)?)
    }

    /// Restores with the working set mapped. Only the first call reads it.
    pub fn prefetch(&self, reader: &Arc<Reader>) -> Result<Registration> {
        let mut is_read = lock(&self.working_set_is_read);
        let ring = if *is_read { None } else { Some(open_ring()?) };
        let registration = self.restore(reader, Serving::Extents)?;
        if let Some(ring) = ring {
            prefetch::read_working_set(ring, reader, &*self.cache(reader)?)?;
            *is_read = true;
        }
        drop(is_read);
        registration.map_working_set()?;
        Ok(registration)
    }

    fn cache(&self, reader: &Reader) -> Result<Arc<PageCache>> {
        match &mut *lock(&self.cache) {
            Some(cache) => Ok(cache.clone()),
            empty => Ok(empty.insert(Arc::new(PageCache::new(reader)?)).clone()),
        }
    }
}

/// Every update under these locks is a single step, so a panic cannot leave one half done.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
