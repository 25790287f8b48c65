//! Where a pool's VMs come from, and where they go.

use std::sync::mpsc::{self, SyncSender};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};

use crate::link::Link;
use crate::vm::Seed;
use crate::{Error, Options, RestoreMode, Result, Template, lock, trace};

/// The most VMs that wait to be destroyed. Past that, callers wait too.
const MAX_DOOMED: usize = 64;

pub struct Supply {
    /// The idle snapshot and the warm one, each opened on first use.
    seeds: Mutex<[Option<Arc<Seed>>; 2]>,
    /// `None` only once dropped.
    undertaker: Option<(Doomed, JoinHandle<()>)>,
}

type Doomed = SyncSender<Box<dyn Link>>;

impl Supply {
    pub fn new(size: usize) -> Result<Self> {
        let (sender, doomed) = mpsc::sync_channel::<Box<dyn Link>>(size.min(MAX_DOOMED));
        let destroy_all =
            || doomed.into_iter().for_each(|vm| trace::phase("teardown", || drop(vm)));
        let thread = thread::Builder::new().name("thawbox-pool".into()).spawn(destroy_all);
        let undertaker = Some((sender, thread.map_err(Error::system("start the pool's thread"))?));
        Ok(Self { seeds: Mutex::default(), undertaker })
    }

    /// `options` are [settled](Template::settle).
    pub fn start(&self, template: &Template, options: Options) -> Result<Box<dyn Link>> {
        let (RestoreMode::Auto, Some(limit)) = (options.restore, options.memory) else {
            return template.start_vm(options);
        };
        let seed = match &mut lock(&self.seeds)[usize::from(options.is_warm)] {
            Some(seed) => seed.clone(),
            empty => empty.insert(Arc::new(template.seed(options.is_warm)?)).clone(),
        };
        trace::phase("start", || {
            Ok(match template.workers() {
                Some(workers) => {
                    let key = template.key(options.is_warm);
                    Box::new(workers.start_seeded(key, &seed, limit)?) as Box<dyn Link>
                }
                None => Box::new(seed.start(limit)?),
            })
        })
    }

    pub fn destroy(&self, link: Box<dyn Link>) {
        // If the thread has gone, the error holds the VM and drops it here.
        let _ = self.undertaker.as_ref().map(|(sender, _)| sender.send(link));
    }
}

impl Drop for Supply {
    /// Returns once every VM is gone.
    fn drop(&mut self) {
        if let Some((sender, thread)) = self.undertaker.take() {
            drop(sender);
            // Its panic has been printed already.
            let _ = thread.join();
        }
    }
}
