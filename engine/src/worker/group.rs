//! Workers that are counted together, for a service that keeps all its guests within a total.

use std::collections::BTreeSet;
use std::fmt;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use thawbox_snapshotter::PAGE_SIZE;
use thawbox_vm::DiskRation;

use super::Member;
use crate::lock;

/// What a VM costs in the host's kernel, where no process is charged for it.
const KERNEL_MEMORY_PER_VM: u64 = 1 << 20;

/// How much more disk a writer gets than it has asked for, so that it need not ask at each write.
const ADVANCE: u64 = 8 << 20;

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
    disk: Mutex<Account>,
}

/// In bytes.
#[derive(Default)]
struct Account {
    limit: Option<u64>,
    charged: u64,
}

impl WorkerGroup {
    /// The bytes of the host's memory that this process, the workers and their VMs hold. Pages of
    /// files do not count, since the host can take those back.
    pub fn memory(&self) -> u64 {
        let processes = lock(&self.0.processes).clone().into_iter().chain([std::process::id()]);
        let vms = lock(&self.0.members).len() as u64;
        processes.map(anonymous_memory).sum::<u64>() + vms * KERNEL_MEMORY_PER_VM
    }

    /// The bytes that the guests' disks take on the host, with a few MiB more for each that is writing.
    pub fn disk(&self) -> u64 {
        lock(&self.0.disk).charged
    }

    /// Sets the most that they may take together. A guest that would pass it gets `ENOSPC`.
    pub fn limit_disk(&self, bytes: u64) {
        lock(&self.0.disk).limit = Some(bytes);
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

    /// Changes one disk's `charge` to what it has `used`, and then adds what it has `wanted` if there
    /// is room for that.
    pub(super) fn charge_disk(
        &self,
        charge: &mut u64,
        used: u64,
        wanted: Option<u64>,
    ) -> Option<DiskRation> {
        let mut account = lock(&self.0.disk);
        let others = account.charged - *charge;
        let most = account.limit.map(|limit| limit.saturating_sub(others).max(used));
        let needed = wanted.map(|more| used.saturating_add(more)).zip(most);
        *charge = match needed {
            Some((needed, most)) if needed <= most => most.min(needed.saturating_add(ADVANCE)),
            _ => used,
        };
        account.charged = others + *charge;
        most.map(|most| DiskRation { granted: *charge, most })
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn disks_never_take_more_than_the_limit_and_can_take_all_of_it() {
        const LIMIT: u64 = 100 << 20;
        let (group, mut random) = (WorkerGroup::default(), fastrand::Rng::with_seed(6));
        let (mut disks, mut refusals) = ([(0, 0); 4], 0);
        group.limit_disk(LIMIT);
        for _ in 0..2000 {
            let (wanted, (charge, used)) = (random.u64(1..30 << 20), &mut disks[random.usize(..4)]);
            group.charge_disk(charge, *used, None);
            let room = LIMIT - group.disk();
            let granted = group.charge_disk(charge, *used, Some(wanted)).unwrap().granted;
            assert_eq!(granted >= *used + wanted, wanted <= room);
            refusals += usize::from(wanted > room);
            *used = if random.u8(..5) == 0 { 0 } else { random.u64(*used..=granted) };
            assert!(disks.iter().map(|(_, used)| used).sum::<u64>() <= group.disk());
            assert!(group.disk() <= LIMIT);
        }
        assert!(refusals > 100);
    }
}
