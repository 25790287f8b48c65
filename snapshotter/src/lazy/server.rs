//! The process's one userfaultfd, and the thread that serves it.
//!
//! Both last as long as the process. That spares each restore a thread, and the descriptor never
//! closes under a live mapping, whose missing pages would then read as zeros.

use std::collections::BTreeMap;
use std::ops::Deref;
use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;

use thawbox_sys::userfaultfd::{Event, Uffd};

use super::Region;
use crate::probe::open_userfaultfd;
use crate::{Error, PAGE_SIZE, Result, lock};

static CURRENT: Mutex<Option<Arc<Server>>> = Mutex::new(None);

pub struct Server {
    pub uffd: Arc<Uffd>,
    /// A forked child inherits the descriptor but not the thread, and must start its own.
    process: u32,
    /// By start address, or the error that stopped the thread. Holding a region keeps its addresses
    /// from being reused, so a late answer cannot land in another snapshot's mapping.
    regions: Mutex<Result<BTreeMap<usize, Arc<Region>>>>,
}

impl Server {
    pub fn get() -> Result<Arc<Self>> {
        let mut current = lock(&CURRENT);
        let process = std::process::id();
        let usable =
            |server: &&Arc<Self>| server.process == process && lock(&server.regions).is_ok();
        if let Some(server) = current.as_ref().filter(usable) {
            return Ok(server.clone());
        }
        let regions = Mutex::new(Ok(BTreeMap::new()));
        let server = Arc::new(Self { uffd: open_userfaultfd()?.into(), process, regions });
        let served = server.clone();
        (std::thread::Builder::new().name("thawbox-faults".into()))
            .spawn(move || served.run())
            .map_err(Error::system("start the page-fault thread"))?;
        Ok(current.insert(server).clone())
    }

    pub fn register(self: Arc<Self>, region: Region) -> Result<Registration> {
        let addresses = region.mapping.addresses(0..region.mapping.pages());
        // For minor faults too, or the kernel would map a cached page that is still being written.
        let registered = self.uffd.register(addresses.clone());
        registered.map_err(Error::system("register memory with userfaultfd"))?;
        let region = Arc::new(region);
        lock(&self.regions)
            .as_mut()
            .map_err(|e| e.clone())?
            .insert(addresses.start, region.clone());
        Ok(Registration { server: self, region, prefetch: None })
    }

    fn run(&self) {
        let error = loop {
            match self.uffd.read_event() {
                Ok(Some(Event::Fault { address, is_write })) => match self.find(address) {
                    Some((region, page)) => region.serve(page, is_write),
                    None => self.uffd.wake(address..address + PAGE_SIZE),
                },
                Ok(_) => {}
                Err(error) => break Error::system("wait for page faults")(error),
            }
        };
        let regions = std::mem::replace(&mut *lock(&self.regions), Err(error.clone()));
        for region in regions.unwrap_or_default().values() {
            region.abandon(&error);
        }
    }

    fn find(&self, address: usize) -> Option<(Arc<Region>, u32)> {
        let regions = lock(&self.regions);
        let (_, region) = regions.as_ref().ok()?.range(..=address).next_back()?;
        Some((region.clone(), region.mapping.page_at(address)?))
    }
}

/// A region whose faults are served until this is dropped.
pub struct Registration {
    server: Arc<Server>,
    pub(super) region: Arc<Region>,
    pub(super) prefetch: Option<JoinHandle<()>>,
}

impl Deref for Registration {
    type Target = Region;

    fn deref(&self) -> &Region {
        &self.region
    }
}

impl Drop for Registration {
    /// Unmapping ends the kernel's registration, so that needs no undoing.
    fn drop(&mut self) {
        if let Some(thread) = self.prefetch.take() {
            self.region.flight.cancel();
            // A panic there has been reported already.
            let _ = thread.join();
        }
        if let Ok(regions) = &mut *lock(&self.server.regions) {
            regions.remove(&self.region.mapping.as_ptr().addr());
        }
    }
}
