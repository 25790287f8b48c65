//! Sandboxes that last from one request to the next: running, or paused on disk.

mod life;
mod pausing;
mod record;
mod shelf;
mod stopping;

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::time::SystemTime;

pub use self::life::Order;
pub use self::record::{Record, Snapshot};
use self::shelf::Unrecorded;
pub use self::shelf::{Shelf, collect_garbage};
use crate::admission::Place;
use crate::failure::{Failure, Result};
use crate::guest::Guest;
use crate::lock;

pub struct Lasting {
    pub id: String,
    /// What opens this sandbox, and no other.
    pub token: String,
    record: Mutex<Record>,
    running: Mutex<Option<Running>>,
    /// Held through a step of its life. It holds whether the sandbox has been killed.
    turn: Mutex<bool>,
    /// A pause is under way, and has its place among the stored.
    is_pausing: AtomicBool,
}

struct Running {
    guest: Arc<Guest>,
    since: SystemTime,
    /// The template of its last fork, or of the fork that made it. Its pause links to those files.
    fork_point: Option<Arc<Unrecorded>>,
    _place: Place,
}

#[derive(Default)]
pub struct Sandboxes(Mutex<HashMap<String, Arc<Lasting>>>);

impl Sandboxes {
    pub fn get(&self, id: &str) -> Result<Arc<Lasting>> {
        lock(&self.0).get(id).cloned().ok_or_else(|| unknown(id))
    }

    pub fn all(&self) -> Vec<Arc<Lasting>> {
        lock(&self.0).values().cloned().collect()
    }

    pub fn paused(&self) -> usize {
        lock(&self.0).values().filter(|sandbox| sandbox.guest().is_none()).count()
    }

    /// Runs `pause` if `has_room` accepts the count of those that are paused or about to be.
    fn pause_with_room(
        &self,
        sandbox: &Lasting,
        has_room: impl FnOnce(usize) -> Result<()>,
        pause: impl FnOnce() -> Result<()>,
    ) -> Result<()> {
        let all = lock(&self.0);
        has_room(
            all.values().filter(|it| it.is_pausing.load(SeqCst) || it.guest().is_none()).count(),
        )?;
        sandbox.is_pausing.store(true, SeqCst);
        drop(all);
        let paused = pause();
        sandbox.is_pausing.store(false, SeqCst);
        paused
    }

    /// With no `running`, it is paused.
    fn add(&self, record: Record, running: Option<Running>) -> Arc<Lasting> {
        let (id, token) = (record.id.clone(), record.token.clone());
        let (record, running) = (record.into(), running.into());
        let (turn, is_pausing) = Default::default();
        let sandbox = Arc::new(Lasting { id, token, record, running, turn, is_pausing });
        lock(&self.0).insert(sandbox.id.clone(), sandbox.clone());
        sandbox
    }

    pub fn add_paused(&self, record: Record) {
        self.add(record, None);
    }
}

impl Lasting {
    pub fn record(&self) -> Record {
        lock(&self.record).clone()
    }

    /// `None` while it is paused.
    pub fn guest(&self) -> Option<Arc<Guest>> {
        lock(&self.running).as_ref().map(|running| running.guest.clone())
    }

    /// When it was last started or resumed.
    pub fn running_since(&self) -> Option<SystemTime> {
        lock(&self.running).as_ref().map(|running| running.since)
    }
}

fn unknown(id: &str) -> Failure {
    Failure::not_found(format!("there is no sandbox {id:?}; it may have been killed, or timed out"))
}
