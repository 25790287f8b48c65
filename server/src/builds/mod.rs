//! The templates that clients build.
//!
//! A client requests a build, uploads its files, starts it, and then polls its status. All that it
//! leaves is in the node's folder `builds`, and so counts towards the server's total for disk.

mod catalog;
mod config;
mod job;
mod plan;
mod stage;
mod start;
mod uploads;
mod users;
mod work;

use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use thawbox::Store;
use tokio::sync::Semaphore;

pub use self::catalog::{Built, Catalog, DEFAULT_TAG, split_tag};
pub use self::config::{AllowedRegistry, BuildConfig};
pub use self::job::{Job, LogEntry, Status};
pub use self::plan::Plan;
use self::uploads::Uploads;
use crate::failure::{Failure, Result};
use crate::pools::Pools;
use crate::totals::Totals;
use crate::{Config, lock};

/// The most builds that have been started and have not ended, of which only some run.
const MAX_STARTED: usize = 32;
/// How many others are remembered: those that have ended, and those that have yet to be started.
const MAX_IDLE: usize = 64;

pub struct Builds {
    pub catalog: Catalog,
    pub uploads: Uploads,
    pub pools: Pools,
    /// The catalog's. Its guests are in workers.
    store: Store,
    /// The oldest first.
    jobs: Mutex<Vec<Arc<Job>>>,
    turns: Semaphore,
}

impl Builds {
    pub fn new(config: &Config, folder: PathBuf, totals: &Totals) -> thawbox::Result<Self> {
        let catalog = Catalog::open(folder.clone(), &config.store)?;
        let store = catalog.store().clone().worker(&config.worker);
        Ok(Self {
            uploads: Uploads::new(folder.join("uploads"), totals.disk.bytes / 8),
            pools: Pools::new(config, store.clone(), &totals.group),
            turns: Semaphore::new(config.builds.max_running.min(MAX_STARTED)),
            jobs: Mutex::default(),
            catalog,
            store,
        })
    }

    pub fn add(&self, job: Job) -> Arc<Job> {
        let (job, mut jobs) = (Arc::new(job), lock(&self.jobs));
        // Each kind has its own limit, so that requests alone push out no result.
        for kind in [Status::is_waiting, Status::has_ended] {
            let mut excess = jobs.iter().filter(|it| kind(&it.status())).count();
            jobs.retain(|it| {
                excess < MAX_IDLE || !kind(&it.status()) || {
                    excess -= 1;
                    false
                }
            });
        }
        jobs.push(job.clone());
        job
    }

    /// Those that are remembered of the template `name`, the oldest first.
    pub fn jobs_of(&self, name: &str) -> Vec<Arc<Job>> {
        lock(&self.jobs).iter().filter(|job| job.built.name == name).cloned().collect()
    }

    pub fn job(&self, name: &str, id: &str) -> Result<Arc<Job>> {
        let job = self.jobs_of(name).into_iter().find(|job| job.built.id == id);
        job.ok_or_else(|| Failure::not_found(format!("{name:?} has no recent build {id:?}")))
    }

    /// Moves a job on from waiting, unless too many have been started.
    fn admit(&self, job: &Job) -> Result<()> {
        let jobs = lock(&self.jobs);
        if !job.status().is_waiting() {
            return Err(Failure::conflict("the build has been started already"));
        } else if jobs.iter().filter(|it| it.status() == Status::Building).count() >= MAX_STARTED {
            return Err(Failure::busy(format!("{MAX_STARTED} builds are under way; try again")));
        }
        job.set_status(Status::Building);
        Ok(())
    }

    /// Removes a template, and stops its builds. Says whether there was any of it. It blocks.
    pub fn remove(&self, name: &str) -> Result<bool> {
        let jobs = self.jobs_of(name);
        jobs.iter().for_each(|job| job.cancel());
        // One that runs keeps its place until it has stopped.
        lock(&self.jobs).retain(|it| it.built.name != name || it.status() == Status::Building);
        let is_known = !jobs.is_empty() || !self.catalog.builds_of(name).is_empty();
        self.retag(name, |built| built.tags.clear()).and(Ok(is_known))
    }

    /// Changes the tags of a template's builds, and removes those that are left with none. It blocks.
    pub fn retag(&self, name: &str, change: impl FnMut(&mut Built)) -> Result<()> {
        self.catalog.retag(name, change)?.iter().for_each(|id| self.pools.forget(id));
        Ok(())
    }
}
