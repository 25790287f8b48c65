//! One VM of a group's, as any thread can see it and act on it.
//!
//! Its owner asks for a [`Turn`] before each exchange, and while the group is throttled gets none. The
//! guest is not asked, so a hostile one stands as still as any.

use std::fmt;
use std::net::Shutdown;
use std::ops::Range;
use std::os::unix::net::UnixStream;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, Weak};
use std::task::Waker;
use std::time::{Duration, Instant};

use abi::message::{self, Request};
use abi::packet::Kind;
use thawbox_snapshotter::pagemap;
use thawbox_vm::{DiskRation, Packet};

use super::WorkerGroup;
use super::group::anonymous_memory;
use super::protocol::Progress;
use crate::{Error, lock};

/// How often the owner of a stopped guest gets to look at its other affairs.
const POLL: Duration = Duration::from_millis(50);

/// How long an exempt guest runs between two looks at it.
const SLICE: Duration = Duration::from_millis(5);

/// What it may take while the others stand still. Readying a snapshot takes far less of either.
const MOST_GROWTH: u64 = 128 << 20;
const MOST_TIME: Duration = Duration::from_secs(10);

/// How long a guest gets to shed.
const PATIENCE: Duration = Duration::from_secs(5);

/// No session waits for a reply with this number.
const SHED_ID: u32 = 0;

/// A VM in a [`WorkerGroup`]. It does not keep the VM alive.
#[derive(Clone)]
pub struct Member(Arc<Shared>);

struct Shared {
    group: WorkerGroup,
    process: u32,
    socket: Weak<UnixStream>,
    waker: Waker,
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
struct State {
    ram_addresses: [Range<usize>; 2],
    /// Its part of its group's disk.
    disk: u64,
    is_idle: bool,
    has_turn: bool,
    exemptions: usize,
    /// While it is exempt: its worker's memory at its first turn, and the time of its turns.
    taken: Option<(u64, Duration)>,
    shedding: Option<Shedding>,
    /// Why it was ended.
    ending: Option<String>,
}

#[derive(Clone, Copy, PartialEq)]
enum Shedding {
    Wanted,
    Asked,
}

/// Lets a [`Member`] run in a throttled group, until it is dropped.
#[derive(Debug)]
pub struct Exemption<'a>(&'a Member);

/// The right to one exchange, until it is dropped.
pub(super) struct Turn<'a> {
    member: &'a Member,
    started: Instant,
    pub until: Option<Instant>,
    /// To be sent after the owner's packets.
    pub request: Option<Packet>,
}

impl Member {
    /// The bytes of the host's memory that the guest has to itself. It takes a few milliseconds for
    /// each GiB that the guest has ever used.
    pub fn memory(&self) -> u64 {
        let parts = self.state().ram_addresses.clone();
        parts.into_iter().flat_map(|part| pagemap::held_bytes(self.0.process, part)).sum()
    }

    /// The bytes that its disk takes on the host.
    pub fn disk(&self) -> u64 {
        self.state().disk
    }

    /// Whether all of the guest was asleep when its owner last heard from it.
    pub fn is_idle(&self) -> bool {
        self.state().is_idle
    }

    /// Lets the guest run though its group is throttled, as it must to be stored. If it then grows by
    /// more than 128 MiB, or runs for more than 10 s, it is ended.
    pub fn exempt(&self) -> Exemption<'_> {
        self.state().exemptions += 1;
        self.0.changed.notify_all();
        Exemption(self)
    }

    /// Asks the guest to give back its free RAM, or if it has little, to kill its largest process.
    /// It waits a few seconds for that at most, and only [`memory`](Self::memory) tells what came of it.
    ///
    /// The guest is [exempt](Self::exempt) until it has answered. No snapshot or fork of its sandbox may
    /// be made meanwhile.
    pub fn shed(&self) {
        self.state().shedding = Some(Shedding::Wanted);
        self.0.changed.notify_all();
        self.0.waker.wake_by_ref();
        let is_due = |state: &mut State| state.shedding.is_some() && state.ending.is_none();
        drop(self.0.changed.wait_timeout_while(self.state(), PATIENCE, is_due));
        let mut state = self.state();
        (state.shedding, state.taken) = (None, None);
    }

    /// Destroys the VM, whatever its owner is doing. Its sandbox crashes, for this reason.
    pub fn end(&self, reason: &str) {
        self.state().ending.get_or_insert_with(|| reason.into());
        // This fails only if the worker has gone already.
        let _ = self.0.socket.upgrade().map(|socket| socket.shutdown(Shutdown::Both));
        self.alert();
    }

    fn state(&self) -> MutexGuard<'_, State> {
        lock(&self.0.state)
    }
}

/// For the group, and for the VM's owner.
impl Member {
    pub(super) fn join(
        group: &WorkerGroup,
        process: u32,
        socket: &Arc<UnixStream>,
        waker: Waker,
    ) -> Self {
        let (socket, (state, changed)) = (Arc::downgrade(socket), Default::default());
        let shared = Shared { group: group.clone(), process, socket, waker, state, changed };
        let member = Self(Arc::new(shared));
        group.add(&member);
        member
    }

    pub(super) fn leave(&self) {
        self.0.group.remove(self);
        self.publish(&Progress::default());
        self.end("it has ended");
    }

    /// Has its owner ask for a turn again.
    pub(super) fn alert(&self) {
        if self.state().has_turn {
            self.0.waker.wake_by_ref();
        }
        self.0.changed.notify_all();
    }

    pub(super) fn publish(&self, progress: &Progress) {
        let mut state = self.state();
        (state.ram_addresses, state.is_idle) = (progress.ram_addresses.clone(), progress.is_idle);
        self.0.group.charge_disk(&mut state.disk, progress.disk_used, None);
    }

    /// For the exchange that follows the `last` answer.
    pub(super) fn ration_disk(&self, last: &Progress) -> Option<DiskRation> {
        self.0.group.charge_disk(&mut self.state().disk, last.disk_used, last.disk_wanted)
    }

    pub(super) fn failure(&self) -> Option<Error> {
        self.state().ending.clone().map(Error::Crashed)
    }

    /// If there is no turn, it first waits for a while, but not past `until`.
    pub(super) fn take_turn(&self, mut until: Option<Instant>) -> Option<Turn<'_>> {
        let (mut state, started) = (self.state(), Instant::now());
        if self.0.group.is_throttled() && state.ending.is_none() {
            if state.exemptions == 0 && state.shedding.is_none() {
                let left = until.map_or(POLL, |until| until.saturating_duration_since(started));
                drop(self.0.changed.wait_timeout(state, left.min(POLL)));
                return None;
            }
            let memory = anonymous_memory(self.0.process);
            let (at_first, time) = *state.taken.get_or_insert((memory, Duration::ZERO));
            if memory > at_first + MOST_GROWTH || time > MOST_TIME {
                drop(state);
                self.end("the host ran out of memory for its sandboxes, and it would not stop");
                return None;
            }
            until = until.into_iter().chain([started + SLICE]).min();
        }
        state.has_turn = true;
        let request = state.shedding.take_if(|it| *it == Shedding::Wanted).map(|_| {
            state.shedding = Some(Shedding::Asked);
            Packet { kind: Kind::Request, id: SHED_ID, payload: message::encode(&Request::Shed) }
        });
        Some(Turn { member: self, started, until, request })
    }

    /// Says whether the guest's packet was for this, and not for its owner.
    pub(super) fn take_reply(&self, packet: &Packet) -> bool {
        let is_ours = (packet.kind, packet.id) == (Kind::Reply, SHED_ID);
        if is_ours {
            self.state().shedding.take_if(|it| *it == Shedding::Asked);
            self.0.changed.notify_all();
        }
        is_ours
    }
}

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        let mut state = self.member.state();
        state.has_turn = false;
        state.taken.iter_mut().for_each(|(_, time)| *time += self.started.elapsed());
    }
}

impl Drop for Exemption<'_> {
    fn drop(&mut self) {
        let mut state = self.0.state();
        state.exemptions -= 1;
        state.taken = state.taken.filter(|_| state.exemptions > 0);
    }
}

impl PartialEq for Member {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl fmt::Debug for Member {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Member").field("worker", &self.0.process).finish_non_exhaustive()
    }
}
