//! Sandboxes that last from one request to the next: running, or paused on disk.

mod activity;
mod record;
mod store;

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::SystemTime;

use thawbox::Member;

use self::activity::Activity;
pub use self::activity::Sample;
pub use self::record::{Record, Snapshot};
pub use self::store::{RecordStore, Unrecorded, collect_garbage};
use crate::admission::Permit;
use crate::failure::{Failure, Result};
use crate::guest::Guest;
use crate::lock;
use crate::totals::InUse;

pub struct Lasting {
    pub id: String,
    /// What opens this sandbox, and no other.
    pub token: String,
    pub record: Mutex<Record>,
    pub running: Mutex<Option<Running>>,
    /// Held through a step of its life. It holds whether the sandbox has been killed.
    pub turn: Mutex<bool>,
    /// A pause is under way, and has its place among the stored.
    is_pausing: AtomicBool,
    activity: Mutex<Activity>,
}

pub struct Running {
    pub guest: Arc<Guest>,
    pub member: Option<Member>,
    pub since: SystemTime,
    /// The template of its last fork, or of the fork that made it. Its pause links to those files.
    pub fork_point: Option<Arc<Unrecorded>>,
    /// The snapshot that it was started from.
    pub _origin: Option<Arc<InUse>>,
    pub _permit: Permit,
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
    pub fn pause_with_room(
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
    pub fn add(&self, record: Record, running: Option<Running>) -> Arc<Lasting> {
        let (id, token) = (record.id.clone(), record.token.clone());
        let (record, running) = (record.into(), running.into());
        let (turn, is_pausing, activity) = Default::default();
        let sandbox = Arc::new(Lasting { id, token, record, running, turn, is_pausing, activity });
        lock(&self.0).insert(sandbox.id.clone(), sandbox.clone());
        sandbox
    }

    pub fn remove(&self, id: &str) {
        lock(&self.0).remove(id);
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

    /// Its VM, among all of the server's.
    pub fn member(&self) -> Option<Member> {
        lock(&self.running).as_ref()?.member.clone()
    }

    /// When it was last started or resumed.
    pub fn running_since(&self) -> Option<SystemTime> {
        lock(&self.running).as_ref().map(|running| running.since)
    }

    /// Its guest, for a step that cannot be taken while it is paused.
    pub fn running_guest(&self) -> Result<Arc<Guest>> {
        self.guest().ok_or_else(|| Failure::conflict(format!("the sandbox {} is paused", self.id)))
    }

    /// Waits for any other step of its life. It fails if that has killed it.
    pub fn take_turn(&self) -> Result<MutexGuard<'_, bool>> {
        Some(lock(&self.turn)).filter(|is_killed| !**is_killed).ok_or_else(|| unknown(&self.id))
    }

    /// Ends its VM, and only then gives up its permit.
    pub fn stop(&self) {
        let running = lock(&self.running).take();
        running.iter().for_each(|running| running.guest.sandbox.end());
    }

    /// What is due to happen to it. It does not block.
    pub fn due_event(&self) -> Option<&'static str> {
        let (now, guest) = (SystemTime::now(), self.guest());
        let record = lock(&self.record);
        match guest {
            Some(guest) if !guest.sandbox.is_alive() => Some("crashed"),
            Some(_) => (record.end_at <= now).then_some("timed_out"),
            None => record.expires_at.filter(|&time| time <= now).map(|_| "expired"),
        }
    }
}

fn unknown(id: &str) -> Failure {
    Failure::not_found(format!("there is no sandbox {id:?}; it may have been killed, or timed out"))
}
