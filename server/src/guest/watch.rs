//! Watching a folder, by comparing its listings. That needs no program in the guest, and misses
//! what comes and goes between two looks.

use std::collections::{BTreeMap, HashMap};
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use thawbox::{Entry, EntryKind};
use tokio::sync::Semaphore;

use crate::admission::Permit;
use crate::failure::{Failure, Result};
use crate::{lock, random};

/// Each keeps a listing on the host.
const MAX_WATCHERS: usize = 16;
const MAX_NAMES: usize = 100_000;

pub struct Watcher {
    pub folder: PathBuf,
    pub depth: u32,
    seen: BTreeMap<Vec<u8>, Entry>,
    _permit: Permit,
}

/// Those of one sandbox.
pub struct Watchers {
    permits: Arc<Semaphore>,
    /// Those that clients poll, by their ids.
    polled: Mutex<HashMap<String, Arc<tokio::sync::Mutex<Watcher>>>>,
}

impl Default for Watchers {
    fn default() -> Self {
        Self { permits: Semaphore::new(MAX_WATCHERS).into(), polled: Mutex::default() }
    }
}

impl Watchers {
    pub fn open(&self, folder: PathBuf, depth: u32) -> Result<Watcher> {
        let _permit = self.permits.clone().try_acquire_owned().map_err(|_| {
            Failure::invalid(format!("a sandbox can have {MAX_WATCHERS} watchers; stop some"))
        })?;
        Ok(Watcher { folder, depth, seen: BTreeMap::new(), _permit })
    }

    pub fn is_empty(&self) -> bool {
        self.permits.available_permits() == MAX_WATCHERS
    }

    /// Keeps a watcher for polling, and returns its id.
    pub fn keep(&self, watcher: Watcher) -> Result<String> {
        let id = random::name()?;
        lock(&self.polled).insert(id.clone(), Arc::new(watcher.into()));
        Ok(id)
    }

    pub fn get(&self, id: &str) -> Result<Arc<tokio::sync::Mutex<Watcher>>> {
        let found = lock(&self.polled).get(id).cloned();
        found.ok_or_else(|| Failure::not_found(format!("there is no watcher {id:?}")))
    }

    pub fn remove(&self, id: &str) -> Result<()> {
        self.get(id).map(|_| drop(lock(&self.polled).remove(id)))
    }
}

impl Watcher {
    /// Takes a new listing, and calls `note` with the name and the kind of each change.
    pub fn update(&mut self, entries: Vec<Entry>, mut note: impl FnMut(&[u8], &str)) -> Result<()> {
        if entries.len() > MAX_NAMES {
            return Err(Failure::invalid(format!("a watched folder can hold {MAX_NAMES} names")));
        }
        let now = entries.into_iter().map(|mut it| (std::mem::take(&mut it.path), it)).collect();
        let mut before = std::mem::replace(&mut self.seen, now);
        for (name, entry) in &self.seen {
            let earlier = before.remove(name);
            let is_written = match (&earlier, &entry.kind) {
                (None, EntryKind::File { size }) => *size > 0,
                (Some(it), EntryKind::File { .. }) => {
                    (it.modified, &it.kind) != (entry.modified, &entry.kind)
                }
                _ => false,
            };
            let changes = [
                ("CREATE", earlier.is_none()),
                ("WRITE", is_written),
                ("CHMOD", earlier.is_some_and(|it| it.mode != entry.mode)),
            ];
            changes.iter().filter(|(_, is_so)| *is_so).for_each(|(kind, _)| note(name, kind));
        }
        before.keys().for_each(|name| note(name, "REMOVE"));
        Ok(())
    }
}
