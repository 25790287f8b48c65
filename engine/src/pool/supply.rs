//! Where a pool's VMs come from, and where they go.

use std::sync::mpsc::{self, SyncSender};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};

use crate::any_vm::AnyVm;
use crate::{Error, Options, RestoreMode, Result, Template, lock, trace};
use thawbox_vm::Baseline;

/// The most VMs that wait to be destroyed. Past that, callers wait too.
const MAX_DOOMED: usize = 64;

pub struct Supply {
    /// The idle snapshot and the warm one, each opened on first use.
    baselines: Mutex<[Option<Arc<Baseline>>; 2]>,
    /// `None` only once dropped.
    reaper: Option<(Doomed, JoinHandle<()>)>,
}

type Doomed = SyncSender<AnyVm>;

impl Supply {
    pub fn new(size: usize) -> Result<Self> {
        let (sender, doomed) = mpsc::sync_channel::<AnyVm>(size.min(MAX_DOOMED));
        let destroy_all =
            || doomed.into_iter().for_each(|vm| trace::phase("teardown", || drop(vm)));
        let thread = thread::Builder::new().name("thawbox-pool".into()).spawn(destroy_all);
        let reaper = Some((sender, thread.map_err(Error::system("start the pool's thread"))?));
        Ok(Self { baselines: Mutex::default(), reaper })
    }

    /// `options` are [settled](Template::settle).
    pub fn start(&self, template: &Template, options: Options) -> Result<AnyVm> {
        let (RestoreMode::Auto, Some(limit)) = (options.restore, options.memory) else {
            return template.start_vm(options);
        };
        let baseline = match &mut lock(&self.baselines)[usize::from(options.is_warm)] {
            Some(baseline) => baseline.clone(),
            empty => empty.insert(Arc::new(template.baseline(options.is_warm)?)).clone(),
        };
        let (key, disk) = (template.key(options.is_warm), template.disk_plan(options));
        trace::phase("start", || {
            Ok(match template.workers() {
                Some(workers) => workers.start_rewindable(key, &baseline, limit, disk)?.into(),
                None => baseline.start(limit)?.with_disk(disk).into(),
            })
        })
    }

    pub fn destroy(&self, vm: AnyVm) {
        // If the thread has gone, the error holds the VM and drops it here.
        let _ = self.reaper.as_ref().map(|(sender, _)| sender.send(vm));
    }
}

impl Drop for Supply {
    /// Returns once every VM is gone.
    fn drop(&mut self) {
        if let Some((sender, thread)) = self.reaper.take() {
            drop(sender);
            // Its panic has been printed already.
            let _ = thread.join();
        }
    }
}
