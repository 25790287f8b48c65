//! Making room when memory runs short. The steps block.
//!
//! What costs users least comes first: the VMs that wait in pools, and then idle sandboxes, which are
//! paused until their next request. Only once the total is used up does the sandbox that holds the most
//! lose its largest process.

use std::sync::Arc;
use std::thread;
use std::time::Duration;

use thawbox::{Error, Member};

use super::Service;
use crate::lasting::Lasting;
use crate::totals::Pressure;

/// Less is not worth a pause.
const WORTHWHILE: u64 = 16 << 20;

/// How long a sandbox must have had no request to be paused: as a rule, and once the guests stand still.
const UNUSED: Duration = Duration::from_secs(10);
const BRIEFLY_UNUSED: Duration = Duration::from_secs(1);

/// The time between two rounds, while the guests run.
const REST: Duration = Duration::from_millis(250);

/// How soon a worker shows that it is freeing a VM.
const SETTLING: Duration = Duration::from_millis(100);

impl Service {
    /// Starts the threads that keep the server within its totals, for as long as it lasts.
    pub fn keep_within_totals(self: &Arc<Self>) -> thawbox::Result<()> {
        let (alarms, service) = (self.totals.watch()?, Arc::downgrade(self));
        let relieve = move || {
            alarms.iter().map_while(|()| service.upgrade()).for_each(|it| it.relieve());
        };
        let thread = thread::Builder::new().name("thawbox-relief".into()).spawn(relieve);
        thread.map(drop).map_err(Error::system("start the server's threads"))
    }

    fn relieve(&self) {
        if self.pressure() == Pressure::None {
            return;
        }
        [&self.pools, &self.snapshot_pools].into_iter().for_each(|pools| pools.release_ready());
        let mut sandboxes = self.sandboxes.all();
        sandboxes.sort_by_cached_key(|sandbox| sandbox.last_request());
        for sandbox in sandboxes {
            let Some((guest, member)) = sandbox.guest().zip(sandbox.member()) else { continue };
            if guest.is_attended() || sandbox.last_request().elapsed() < BRIEFLY_UNUSED {
                continue;
            }
            let (is_idle, unused) = match self.pressure() {
                Pressure::None => return,
                Pressure::Exhausted => (member.is_idle(), BRIEFLY_UNUSED),
                Pressure::High | Pressure::Full => (sandbox.is_quiet(), UNUSED),
            };
            if is_idle && member.memory() >= WORTHWHILE && self.evict(&sandbox, unused) {
                self.settle();
            }
        }
        if self.pressure() < Pressure::Exhausted {
            return thread::sleep(REST);
        }
        self.settle();
        if self.pressure() == Pressure::Exhausted {
            self.totals
                .group
                .members()
                .iter()
                .max_by_key(|it| it.memory())
                .inspect(|it| self.squeeze(it));
        }
    }

    /// Gets memory from this VM, in the gentlest way that works.
    fn squeeze(&self, member: &Member) {
        let (reading, held) = (self.totals.read_memory(), member.memory());
        let is_its = |sandbox: &Arc<Lasting>| sandbox.member().as_ref() == Some(member);
        let sandbox = self.sandboxes.all().into_iter().find(is_its);
        if let Some(sandbox) = sandbox.as_ref().filter(|sandbox| sandbox.is_quiet())
            && self.evict(sandbox, Duration::ZERO)
        {
            return;
        }
        tracing::warn!(sandbox = sandbox.as_ref().map(|it| &it.id), held, %reading, "out of memory");
        {
            // A snapshot that is under way must be let finish.
            let _exemption = member.exempt();
            let _turn = sandbox.as_deref().map(Lasting::take_turn);
            member.shed();
        }
        if member.memory() + WORTHWHILE / 2 <= held {
            sandbox.inspect(|sandbox| self.metrics.note("shed", &sandbox.id));
        } else if self.pressure() == Pressure::Exhausted
            && !sandbox.is_some_and(|it| self.evict(&it, Duration::ZERO))
        {
            member.end(&reading.to_string());
        }
    }

    /// Pauses a sandbox until its next request, unless it has had one within `unused`. Says
    /// whether it did.
    fn evict(&self, sandbox: &Lasting, unused: Duration) -> bool {
        let Some(member) = sandbox.member() else { return false };
        let Ok(_turn) = sandbox.turn.try_lock() else { return false };
        let Some(_eviction) = sandbox.begin_eviction(unused) else { return false };
        let _exemption = member.exempt();
        let warn =
            |error| tracing::warn!(sandbox = sandbox.id, %error, "cannot pause an idle sandbox");
        self.suspend_within_limit(sandbox, true).map_err(warn).is_ok()
    }

    /// Waits until the memory of the VMs that have gone has been freed.
    fn settle(&self) {
        let mut before = u64::MAX;
        loop {
            let reading = self.totals.read_memory();
            if reading.pressure() == Pressure::None || reading.used + (1 << 20) > before {
                return;
            }
            before = reading.used;
            thread::sleep(SETTLING);
        }
    }

    fn pressure(&self) -> Pressure {
        self.totals.read_memory().pressure()
    }
}
