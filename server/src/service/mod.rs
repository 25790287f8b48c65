//! What all requests share, and the steps in the lives of its lasting sandboxes.

mod lifecycle;
mod pausing;
mod reboot;
mod relief;
mod stopping;

use std::sync::{Arc, Mutex};
use std::time::Duration;

use thawbox::{Pool, Template, Workers};

pub use self::lifecycle::{FOREVER, NewSandbox};
pub use self::pausing::Pause;
use crate::admission::Admission;
use crate::builds::{Builds, split_tag};
use crate::failure::{Failure, Result};
use crate::lasting::{Record, RecordStore, Sandboxes, Snapshot};
use crate::metrics::Metrics;
use crate::pools::Pools;
use crate::spool::Spools;
use crate::totals::Totals;
use crate::volumes::Volumes;
use crate::{Config, lock};

/// How late a sandbox's timeout can be noticed.
const TICK: Duration = Duration::from_millis(200);

/// Five seconds, as in E2B.
const TICKS_PER_SAMPLE: u64 = 25;

/// The most that requests, and that answers, have on disk, unless `--max-upload` calls for more.
const SPOOLED: u64 = 16 << 30;

pub struct Service {
    pub config: Config,
    pub totals: Arc<Totals>,
    pub admission: Admission,
    pub pools: Pools,
    pub metrics: Metrics,
    pub requests: Arc<Spools>,
    pub answers: Arc<Spools>,
    pub sandboxes: Sandboxes,
    pub paused: RecordStore<Record>,
    pub snapshots: RecordStore<Snapshot>,
    pub snapshot_pools: Pools,
    pub builds: Builds,
    pub volumes: Volumes,
    /// For sandboxes that were resumed or forked, or have volumes.
    pub workers: Workers,
    /// Held while a snapshot's template and record may not agree.
    pub naming: Mutex<()>,
}

impl Service {
    pub fn new(config: Config) -> thawbox::Result<Self> {
        let folder = config.store.path().join("nodes").join(&config.node);
        let (paused, snapshots) = (
            RecordStore::open(folder.join("paused"), &config.store)?.sync_once(),
            RecordStore::open(folder.join("snapshots"), &config.store)?,
        );
        let sandboxes = Sandboxes::default();
        paused.all()?.into_iter().for_each(|record| _ = sandboxes.add(record, None));
        let uploads = SPOOLED.max(config.max_upload.saturating_mul(4));
        let totals = Totals::new(&config, folder.clone())?;
        Ok(Self {
            admission: Admission::new(config.max_sandboxes, totals.clone()),
            pools: Pools::new(&config, config.store.clone(), &totals.group),
            builds: Builds::new(&config, folder.join("builds"), &totals)?,
            metrics: Metrics::default(),
            requests: Spools::new(folder.clone(), "uploads under way", uploads),
            volumes: Volumes::new(&config.volumes, folder.join("volumes"))?,
            answers: Spools::new(folder, "answers that their clients have not read", SPOOLED),
            sandboxes,
            paused,
            snapshot_pools: Pools::new(&config, snapshots.store.clone(), &totals.group),
            workers: Workers::in_group(&config.worker, &totals.group),
            totals,
            snapshots,
            naming: Mutex::default(),
            config,
        })
    }

    /// The pool for a template's name, a snapshot's, a build's or an alias. It blocks.
    pub fn pool(&self, name: &str) -> Result<(Pool, Option<Snapshot>)> {
        if let Some(built) = self.builds.catalog.find(name)? {
            return Ok((self.builds.pools.get(&built.id)?, None));
        }
        let name = untagged(name);
        if self.snapshots.has(name) {
            let _naming = lock(&self.naming);
            let snapshot = self.snapshots.read(name)?;
            return Ok((self.snapshot_pools.get(name)?, Some(snapshot)));
        }
        Ok((self.pools.get(self.real_name(name))?, None))
    }

    /// The same pool, for a caller that may not block.
    pub async fn find_pool(self: &Arc<Self>, name: &str) -> Result<Pool> {
        if let Some(pool) = self.pools.current(name) {
            return Ok(pool);
        }
        let (service, name) = (self.clone(), name.to_owned());
        Ok(crate::blocking(move || service.pool(&name)).await?.0)
    }

    pub fn real_name<'a>(&self, name: &'a str) -> &'a str {
        let (bare, _) = split_tag(name);
        let name =
            if self.builds.catalog.builds_of(bare).is_empty() { untagged(name) } else { bare };
        if Template::ALIASES.contains(&name) && !self.has_template(name) {
            Template::DEFAULT
        } else {
            name
        }
    }

    /// Whether this name is one that no snapshot may take.
    pub fn is_reserved(&self, name: &str) -> bool {
        self.is_operators(name) || !self.builds.catalog.builds_of(name).is_empty()
    }

    /// Whether it is one that no client may take at all.
    pub fn is_operators(&self, name: &str) -> bool {
        name == Template::DEFAULT || Template::ALIASES.contains(&name) || self.has_template(name)
    }

    fn has_template(&self, name: &str) -> bool {
        let info = self.config.store.info(name);
        !matches!(info, Err(thawbox::Error::UnknownTemplate(_) | thawbox::Error::InvalidName(_)))
    }

    /// Refuses memory that a client asks for, if it is more than both the limits and the template's.
    pub fn check_memory(&self, bytes: u64, template: &Template) -> Result<u64> {
        let limits = [(self.config.max_memory, "max"), (self.totals.memory.bytes, "total")];
        let (limit, option) = limits[0].min(limits[1]);
        let most = limit.max(template.settings().memory);
        if bytes > most {
            return Err(Failure::invalid(format!(
                "a sandbox can have at most {} MiB here; ask for less, or raise --{option}-memory",
                most >> 20
            )));
        }
        Ok(bytes)
    }

    /// The same for a disk. With no wish, it is the template's for a sandbox of so much `memory`.
    pub fn check_disk(&self, wanted: Option<u64>, memory: u64, template: &Template) -> Result<u64> {
        let usual = template.settings().disk_limit(memory);
        let most = self.config.max_disk.max(usual);
        Some(wanted.unwrap_or(usual)).filter(|&bytes| bytes <= most).ok_or_else(|| {
            Failure::invalid(format!(
                "a sandbox can have at most {} MiB of disk here; ask for less, or raise --max-disk",
                most >> 20
            ))
        })
    }

    /// The same for CPUs.
    pub fn check_cpus(&self, wanted: Option<u32>, template: &Template) -> Result<u32> {
        let usual = template.settings().cpus;
        let Some(count) = wanted.filter(|&count| count > usual) else {
            return Ok(wanted.unwrap_or(usual));
        };
        let most = self.config.most_cpus().max(usual);
        (count <= most).then_some(count).ok_or_else(|| {
            Failure::invalid(format!(
                "a sandbox can have at most {most} CPUs here; ask for fewer, or raise --max-cpus"
            ))
        })
    }

    /// Enforces timeouts, counts the disk, takes samples, and lets unused pools go. It never returns.
    pub async fn run_timers(self: Arc<Self>) {
        for tick in 0_u64.. {
            tokio::time::sleep(TICK).await;
            for sandbox in self.sandboxes.all().into_iter().filter(|it| it.due_event().is_some()) {
                let service = self.clone();
                tokio::task::spawn_blocking(move || service.reap(&sandbox));
            }
            if tick % 5 == 0 {
                let totals = self.totals.clone();
                let warn = |error| tracing::warn!(%error, "cannot tell how much disk is left");
                tokio::task::spawn_blocking(move || {
                    totals.disk.refresh(&totals.group).map_err(warn)
                });
            }
            if tick % TICKS_PER_SAMPLE == 0 {
                let all = self.sandboxes.all();
                tokio::task::spawn_blocking(move || all.iter().for_each(|it| it.take_sample()));
            }
            if tick % 100 == 0 {
                let service = self.clone();
                let trim = move || {
                    [&service.pools, &service.snapshot_pools, &service.builds.pools]
                        .map(Pools::trim)
                };
                tokio::task::spawn_blocking(trim);
            }
        }
    }
}

/// E2B's names can end in a tag, of which a template here has only the default one.
pub fn untagged(name: &str) -> &str {
    name.strip_suffix(":default").or(name.strip_suffix(":latest")).unwrap_or(name)
}
