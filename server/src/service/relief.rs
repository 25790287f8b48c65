//! Making room when memory runs short. The steps block.
//!
//! What costs users least comes first: the VMs that wait in pools, and then idle sandboxes, which are
//! paused until their next request. Only once the total is used up does the sandbox that holds the most
//! lose its largest process.

use std::sync::Arc;
use std::thread;
use std::time::Duration;

use thawbox::{Error, Member};

use super::{Pause, Service};
use crate::lasting::Lasting;
use crate::pools::Pools;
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

    /// Takes one step. The alarm comes again if that was not enough.
    fn relieve(&self) {
        let pressure = self.pressure();
        if pressure == Pressure::None {
            return;
        }
        [&self.pools, &self.snapshot_pools, &self.builds.pools]
            .into_iter()
            .for_each(Pools::release_ready);
        let has_paused = self.pause_one_idle(pressure);
        if !has_paused && pressure < Pressure::Exhausted {
            return thread::sleep(REST);
        }
        self.settle();
        if !has_paused && self.pressure() == Pressure::Exhausted {
            // Or a guest could take again what it has freed, before that is seen.
            self.totals.with_guests_stopped(|| {
                let members = self.totals.group.members();
                members.iter().max_by_key(|it| it.memory()).inspect(|it| self.squeeze(it));
            });
        }
    }

    /// Takes the one that has been unused for longest, and says whether there was any.
    fn pause_one_idle(&self, pressure: Pressure) -> bool {
        // Guests that stand still use no CPU, so that tells nothing then.
        let is_urgent = pressure == Pressure::Exhausted;
        let unused = if is_urgent { BRIEFLY_UNUSED } else { UNUSED };
        let is_fit = |sandbox: &&Arc<Lasting>| {
            sandbox.guest().zip(sandbox.member()).is_some_and(|(guest, member)| {
                sandbox.last_request().elapsed() >= unused
                    && !guest.is_attended()
                    && member.memory() >= WORTHWHILE
                    && if is_urgent { member.is_idle() } else { sandbox.is_quiet() }
            })
        };
        let mut sandboxes = self.sandboxes.all();
        sandboxes.sort_by_cached_key(|sandbox| sandbox.last_request());
        sandboxes.iter().filter(is_fit).any(|sandbox| self.evict(sandbox, unused))
    }

    /// Gets memory from this VM, in the gentlest way that works.
    fn squeeze(&self, member: &Member) {
        let is_its = |sandbox: &Arc<Lasting>| sandbox.member().as_ref() == Some(member);
        let sandbox = self.sandboxes.all().into_iter().find(is_its);
        let (sandbox, reading) = (sandbox.as_deref(), self.totals.read_memory());
        let pause = || sandbox.is_some_and(|sandbox| self.evict(sandbox, Duration::ZERO));
        if sandbox.is_some_and(Lasting::is_quiet) && pause() {
            return;
        }
        tracing::warn!(sandbox = sandbox.map(|it| &it.id), %reading, "out of memory");
        if !shed(member, sandbox) && self.pressure() == Pressure::Exhausted && !pause() {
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
        self.suspend_within_limit(sandbox, Pause::UntilNextRequest).map_err(warn).is_ok()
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

/// Says whether the guest has freed any memory.
fn shed(member: &Member, sandbox: Option<&Lasting>) -> bool {
    // A snapshot that is under way must be let finish first.
    let exemption = member.exempt();
    let _turn = sandbox.map(Lasting::take_turn);
    drop(exemption);
    let held = member.memory();
    member.shed();
    member.memory() + WORTHWHILE / 4 <= held
}
