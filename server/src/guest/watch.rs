//! The folders of a sandbox that clients watch.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use thawbox::{FileChange, Session, SharedSandbox};
use tokio::sync::Semaphore;

use super::Guest;
use super::comparison::Comparison;
use crate::admission::Permit;
use crate::failure::{Failure, Result};
use crate::{lock, random};

/// One that is streamed takes a thread.
const MAX_WATCHERS: usize = 16;

/// The time between two listings, where those are compared.
const INTERVAL: Duration = Duration::from_millis(200);

pub struct Watcher {
    pub folder: PathBuf,
    /// Whether its client wants each change with what is now at that path.
    pub includes_entries: bool,
    source: Source,
    _permit: Permit,
}

enum Source {
    Kernel(thawbox::Watcher, SharedSandbox),
    Listings { depth: u32, comparison: Comparison },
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

impl Guest {
    pub fn watch(
        &self,
        view: &mut Session,
        folder: PathBuf,
        is_recursive: bool,
    ) -> Result<Watcher> {
        let _permit = self.watchers.permits.clone().try_acquire_owned().map_err(|_| {
            Failure::invalid(format!("a sandbox can have {MAX_WATCHERS} watchers; stop some"))
        })?;
        let source = match view.watch(&folder, is_recursive)? {
            Some(watcher) => Source::Kernel(watcher, self.sandbox.clone()),
            None => {
                let depth = if is_recursive { u32::MAX } else { 1 };
                let mut comparison = Comparison::default();
                comparison.update(view.list(&folder, depth)?)?;
                Source::Listings { depth, comparison }
            }
        };
        Ok(Watcher { folder, includes_entries: false, source, _permit })
    }
}

impl Watcher {
    /// The changes since the last call. With `waits` it blocks for a while, or until there is one.
    pub fn take(&mut self, view: &mut Session, waits: bool) -> Result<Vec<FileChange>> {
        match &mut self.source {
            Source::Kernel(watcher, _) => Ok(view.take_changes(watcher, waits)?),
            Source::Listings { depth, comparison } => {
                std::thread::sleep(if waits { INTERVAL } else { Duration::ZERO });
                comparison.update(view.list(&self.folder, *depth)?)
            }
        }
    }
}

impl Drop for Watcher {
    fn drop(&mut self) {
        if let Source::Kernel(watcher, sandbox) = &self.source {
            // A sandbox that has ended has no watchers.
            let _ = sandbox.open().unwatch(watcher);
        }
    }
}
