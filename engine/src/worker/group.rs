//! Workers that are counted together, for a service that keeps all its guests within a total.

use std::collections::BTreeSet;
use std::fmt;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use thawbox_snapshotter::PAGE_SIZE;
use thawbox_vm::DiskRation;
use thawbox_volumes::Allowance;

use super::Member;
use crate::{Error, Result, lock};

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
    /// What is left of the limit, once a volume counts. Workers take from it as their guests write.
    allowance: Option<Arc<Allowance>>,
    /// What that would be if no volume had grown.
    offered: i64,
}

impl Account {
    fn volume_growth(&self) -> i64 {
        self.allowance.as_ref().map_or(0, |it| self.offered - it.left())
    }

    /// Has the allowance follow the limit and the charges, and forgives volumes so much of their growth.
    fn offer(&mut self, forgiven: i64) {
        let Some(allowance) = &self.allowance else { return };
        let limit = self.limit.unwrap_or(u64::MAX).min(Allowance::MAX);
        let offered = limit as i64 - self.charged as i64;
        allowance.add(offered - self.offered + forgiven);
        self.offered = offered;
    }
}

impl WorkerGroup {
    /// The bytes of the host's memory that this process, the workers and their VMs hold. Pages of
    /// files do not count, since the host can take those back.
    pub fn memory(&self) -> u64 {
        let processes = lock(&self.0.processes).clone().into_iter().chain([std::process::id()]);
        let vms = lock(&self.0.members).len() as u64;
        processes.map(anonymous_memory).sum::<u64>() + vms * KERNEL_MEMORY_PER_VM
    }

    /// The bytes that the guests' disks take on the host, with a few MiB more for each that is writing,
    /// and the [growth of volumes](Self::volume_growth).
    pub fn disk(&self) -> u64 {
        let account = lock(&self.0.disk);
        account.charged.saturating_add_signed(account.volume_growth())
    }

    /// The bytes that guests have added to the volumes that are [counted](crate::Volume::counted_in) in
    /// this group, less those that they have removed.
    pub fn volume_growth(&self) -> i64 {
        lock(&self.0.disk).volume_growth()
    }

    /// Sets the most that they may take together. A guest that would pass it gets `ENOSPC`.
    pub fn limit_disk(&self, bytes: u64) {
        self.limit_disk_beyond(0, bytes);
    }

    /// The same, for a caller that has measured the volumes. This much of their
    /// [`growth`](Self::volume_growth) is in its own count now, and is no longer in the group's.
    pub fn limit_disk_beyond(&self, growth: i64, bytes: u64) {
        let mut account = lock(&self.0.disk);
        account.limit = Some(bytes);
        account.offer(growth);
    }

    pub(crate) fn allowance(&self) -> Result<Arc<Allowance>> {
        let mut account = lock(&self.0.disk);
        if let Some(allowance) = &account.allowance {
            return Ok(allowance.clone());
        }
        let allowance = Arc::new(Allowance::new().map_err(Error::system("count a volume's disk"))?);
        account.allowance = Some(allowance.clone());
        account.offer(0);
        Ok(allowance)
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
        let limit = account.limit.map(|it| it.saturating_add_signed(-account.volume_growth()));
        let most = limit.map(|limit| limit.saturating_sub(others).max(used));
        let needed = wanted.map(|more| used.saturating_add(more)).zip(most);
        *charge = match needed {
            Some((needed, most)) if needed <= most => most.min(needed.saturating_add(ADVANCE)),
            _ => used,
        };
        account.charged = others + *charge;
        account.offer(0);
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

    #[test]
    fn disks_and_volumes_take_from_one_limit() {
        let (group, mut charge) = (WorkerGroup::default(), 0);
        group.limit_disk(100);
        group.charge_disk(&mut charge, 30, None);
        let allowance = group.allowance().unwrap();
        assert_eq!(allowance.add(-50), 20);
        assert_eq!(group.charge_disk(&mut charge, 30, Some(21)).unwrap().granted, 30);
        assert_eq!(group.charge_disk(&mut charge, 30, Some(20)).unwrap().granted, 50);
        assert_eq!((allowance.left(), group.disk()), (0, 100));
        group.limit_disk_beyond(50, 50);
        group.charge_disk(&mut charge, 10, None);
        assert_eq!((allowance.left(), group.disk(), group.volume_growth()), (40, 10, 0));
    }
}
