//! Workers that are counted together, for a service that keeps all its guests within a total.

use std::collections::BTreeSet;
use std::fmt;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use thawbox_snapshotter::PAGE_SIZE;

use super::Member;
use crate::lock;

/// What a VM costs in the host's kernel, where no process is charged for it.
const KERNEL_MEMORY_PER_VM: u64 = 1 << 20;

/// Any number of [`Workers`](crate::Workers), with all their VMs. Clones share it.
///
/// It tells what they really hold, without asking a guest, and can stop them from taking more. What to
/// do about that is the caller's choice.
///
/// ```no_run
/// use thawbox::{Sandbox, Template, WorkerGroup, Workers};
///
/// let group = WorkerGroup::default();
/// let template = Template::open("default")?.in_workers(&Workers::in_group("thawbox", &group));
/// let sandbox = Sandbox::start(&template)?.share()?;
/// group.throttle(group.memory() > 8 << 30);
/// # Ok::<(), thawbox::Error>(())
/// ```
#[derive(Clone, Default)]
pub struct WorkerGroup(Arc<Shared>);

#[derive(Default)]
struct Shared {
    processes: Mutex<BTreeSet<u32>>,
    members: Mutex<Vec<Member>>,
    is_throttled: AtomicBool,
}

impl WorkerGroup {
    /// The bytes of the host's memory that this process, the workers and their VMs hold. Pages of
    /// files do not count, since the host can take those back.
    pub fn memory(&self) -> u64 {
        let processes = lock(&self.0.processes).clone().into_iter().chain([std::process::id()]);
        let vms = lock(&self.0.members).len() as u64;
        processes.map(anonymous_memory).sum::<u64>() + vms * KERNEL_MEMORY_PER_VM
    }

    /// Each VM, whether it serves a sandbox or waits in a pool.
    pub fn members(&self) -> Vec<Member> {
        lock(&self.0.members).clone()
    }

    /// Stops every guest that is not [exempt](Member::exempt), or lets them go on. Their calls wait
    /// meanwhile, and their timeouts run. A busy worker can miss this, so repeat it while it matters.
    pub fn throttle(&self, is_on: bool) {
        if self.0.is_throttled.swap(is_on, Ordering::SeqCst) || is_on {
            self.members().iter().for_each(Member::alert);
        }
    }

    pub(super) fn is_throttled(&self) -> bool {
        self.0.is_throttled.load(Ordering::SeqCst)
    }

    pub(super) fn add_process(&self, id: u32) {
        lock(&self.0.processes).insert(id);
    }

    pub(super) fn remove_process(&self, id: u32) {
        lock(&self.0.processes).remove(&id);
    }

    pub(super) fn add(&self, member: &Member) {
        lock(&self.0.members).push(member.clone());
    }

    pub(super) fn remove(&self, member: &Member) {
        lock(&self.0.members).retain(|other| other != member);
    }
}

impl fmt::Debug for WorkerGroup {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("WorkerGroup").finish_non_exhaustive()
    }
}

/// A process that has ended has none.
pub(super) fn anonymous_memory(process: u32) -> u64 {
    let counts = std::fs::read_to_string(format!("/proc/{process}/statm")).unwrap_or_default();
    let pages =
        |field| counts.split(' ').nth(field).and_then(|it| it.parse().ok()).unwrap_or(0_u64);
    let (resident, of_files) = (pages(1), pages(2));
    resident.saturating_sub(of_files) * PAGE_SIZE as u64
}
