//! The wait that `poll` and `select` share.

use crate::prelude::*;
use crate::process::Thread;
use crate::sched::Events;
use crate::vfs::File;

/// A file, what is wanted of it, and what was found.
pub struct Probe {
    pub file: Rc<File>,
    pub wanted: Events,
    pub found: Events,
}

impl Probe {
    pub fn new(file: Rc<File>, wanted: Events) -> Self {
        Self { file, wanted, found: Events::empty() }
    }
}

/// Waits until some probe finds something, or until the monotonic `deadline`.
pub async fn poll(thread: &Thread, probes: &mut [Probe], deadline: Option<u64>) -> Result {
    loop {
        probes.iter_mut().for_each(|probe| probe.found = probe.file.ops().poll() & probe.wanted);
        if probes.iter().any(|probe| !probe.found.is_empty()) {
            return Ok(());
        }
        probes
            .iter()
            .filter_map(|probe| probe.file.ops().queue())
            .for_each(|queue| queue.add_waiter());
        match thread.pause(deadline).await {
            Err(ETIMEDOUT) => return Ok(()),
            outcome => outcome.map_err(never_restart)?,
        }
    }
}
