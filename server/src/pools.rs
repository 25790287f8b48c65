//! A pool of VMs in jailed workers for each template that is in use.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use thawbox::{Pool, PoolOptions, PoolStats, Result, Store, Template, WorkerGroup, Workers};

use crate::{Config, lock};

/// How long a pool that nobody uses keeps its VMs and workers.
const LINGER: Duration = Duration::from_secs(600);

pub struct Pools {
    store: Store,
    options: PoolOptions,
    worker: PathBuf,
    group: WorkerGroup,
    open: Mutex<HashMap<String, Open>>,
    /// Held while a template is opened, so that a burst of first requests opens it once.
    opening: Mutex<HashMap<String, Arc<Mutex<()>>>>,
}

struct Open {
    pool: Pool,
    last_used: Instant,
}

impl Pools {
    pub fn new(config: &Config, store: Store, group: &WorkerGroup) -> Self {
        let options = PoolOptions::default().size(config.max_sandboxes);
        let options = config.tools.clone().into_iter().fold(options, PoolOptions::tools);
        let store = store.worker(&config.worker);
        let (worker, group) = (config.worker.clone(), group.clone());
        Self { store, options, worker, group, open: Mutex::default(), opening: Mutex::default() }
    }

    /// The pool of the template that has this name now. It may build `default`, and so blocks.
    pub fn get(&self, name: &str) -> Result<Pool> {
        if let Some(pool) = self.current(name) {
            return Ok(pool);
        }
        // Only a real name gets an entry.
        if name != Template::DEFAULT {
            self.store.info(name)?;
        }
        let turn = lock(&self.opening).entry(name.into()).or_default().clone();
        let _turn = lock(&turn);
        if let Some(pool) = self.current(name) {
            return Ok(pool);
        }
        let workers = Workers::in_group(&self.worker, &self.group);
        let template = self.store.open(name, &mut |_| {})?.in_workers(&workers);
        let pool = Pool::new(&template, self.options.clone())?;
        let open = Open { pool: pool.clone(), last_used: Instant::now() };
        let replaced = lock(&self.open).insert(name.into(), open);
        // Ending its workers takes time, so that is done outside the lock.
        drop(replaced);
        Ok(pool)
    }

    /// The pool, if it is open already.
    pub fn current(&self, name: &str) -> Option<Pool> {
        let mut all = lock(&self.open);
        let open = all.get_mut(name).filter(|it| it.pool.template().is_current())?;
        open.last_used = Instant::now();
        Some(open.pool.clone())
    }

    /// Lets go of a template's pool. Its sandboxes go on.
    pub fn forget(&self, name: &str) {
        let forgotten = lock(&self.open).remove(name);
        drop(forgotten);
    }

    /// Lets go of the pools that have long been unused. It blocks.
    pub fn trim(&self) {
        let is_stale = |it: &Open| it.last_used.elapsed() > LINGER && it.pool.stats().busy == 0;
        let stale = Vec::from_iter(lock(&self.open).extract_if(|_, open| is_stale(open)));
        drop(stale);
        lock(&self.opening).retain(|_, turn| Arc::strong_count(turn) > 1);
    }

    /// Destroys the VMs that wait for a sandbox. It blocks.
    pub fn release_ready(&self) {
        let pools = Vec::from_iter(lock(&self.open).values().map(|open| open.pool.clone()));
        pools.iter().for_each(Pool::release_ready);
    }

    pub fn stats(&self) -> Vec<(String, PoolStats)> {
        lock(&self.open).iter().map(|(name, open)| (name.clone(), open.pool.stats())).collect()
    }
}
