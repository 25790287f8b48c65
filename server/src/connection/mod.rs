//! Clients' connections, and the limit on them.

mod activity;
mod owner;
mod socket;

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use rustix::process::{Resource, getrlimit};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::timeout;

use self::activity::Activity;
pub use self::owner::{Peer, check_support};
pub use self::socket::Socket;
use crate::lock;

/// How often a server that is full looks again for a connection to close.
const POLL: Duration = Duration::from_millis(100);

pub struct Connections {
    permits: Arc<Semaphore>,
    /// By the address of each.
    open: Mutex<HashMap<usize, Arc<Activity>>>,
    pub limit: usize,
}

/// The right to one connection, which an upgrade carries along with the socket.
pub struct Slot {
    activity: Arc<Activity>,
    connections: Arc<Connections>,
    _permit: Option<OwnedSemaphorePermit>,
}

impl Connections {
    /// Each may need a second descriptor for a spool, and the last third is left for sandboxes.
    pub fn new(max_sandboxes: usize) -> Arc<Self> {
        let descriptors = getrlimit(Resource::Nofile).current.map_or(usize::MAX, |it| it as usize);
        let limit = (64 * max_sandboxes).max(8192).min(descriptors / 3);
        Arc::new(Self { permits: Semaphore::new(limit).into(), open: Mutex::default(), limit })
    }

    /// At the limit, closes the connection that can best be spared, or waits until there is one.
    pub async fn admit(self: &Arc<Self>) -> Slot {
        let permit = loop {
            if self.permits.available_permits() == 0 {
                let open = lock(&self.open);
                let spare = open.values().filter_map(|it| Some((it.eviction_rank()?, it)));
                spare
                    .min_by_key(|(eviction_rank, _)| *eviction_rank)
                    .into_iter()
                    .for_each(|(_, it)| it.cut());
            }
            if let Ok(permit) = timeout(POLL, self.permits.clone().acquire_owned()).await {
                break permit.ok();
            }
        };
        let activity = Arc::new(Activity::default());
        lock(&self.open).insert(Arc::as_ptr(&activity).addr(), activity.clone());
        Slot { activity, connections: self.clone(), _permit: permit }
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        lock(&self.connections.open).remove(&Arc::as_ptr(&self.activity).addr());
    }
}
