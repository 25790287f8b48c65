//! What a shared sandbox's driver and its views have in common.

use std::collections::{HashMap, VecDeque};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::task::Waker;
use std::time::{Duration, Instant};

use abi::packet::{Header, INITIAL_CREDIT};
use thawbox_vm::Packet;

use crate::any_vm::AnyVm;
use crate::link::Link;
use crate::session::{OwnedSession, RESERVED_ID};
use crate::{Error, Restore, Result, Sandbox};

/// More bytes than the credit of all of a view's streams, with one more for each packet.
const MAX_UNREAD: usize = 8 * INITIAL_CREDIT as usize;

/// A notice for everyone is not given to a view that has this many packets unread.
const MAX_NOTICES: usize = 64;

/// How long a look at the figures waits for new ones. The driver may be making a snapshot.
const REFRESH: Duration = Duration::from_millis(20);

/// How long the views get to deal with a guest's last packets. One's writer may be blocked.
const SETTLE: Duration = Duration::from_secs(2);

/// Work for the driver's thread.
pub type Task = Box<dyn FnOnce(&mut Sandbox) + Send>;

pub struct Hub {
    state: Mutex<State>,
    /// The driver has published its figures.
    published: Condvar,
    pub restore: Restore,
}

pub struct State {
    driver: Waker,
    last_id: u32,
    /// For the guest. A request's parts stand together.
    outbox: VecDeque<Packet>,
    outbox_bytes: usize,
    pub tasks: Vec<Task>,
    /// Each view's, by a number of its own.
    pub mailboxes: HashMap<u32, Mailbox>,
    /// The view to which each request and stream belongs.
    pub routes: HashMap<u32, u32>,
    /// `Some(None)` if it was ended on request.
    ending: Option<Option<Error>>,
    publications: u64,
    link_backlog: usize,
    pub cpu_time: Duration,
    pub idle_time: Duration,
    pub memory_extent: u64,
    pub memory_used: u64,
    pub files_size: u64,
}

#[derive(Default)]
pub struct Mailbox {
    pub packets: VecDeque<Packet>,
    pub unread: usize,
    pub is_woken: bool,
    /// Its view has been given packets, and has not yet come back for more.
    pub is_busy: bool,
    /// Its view has seen a backlog, and may be waiting for that to clear.
    pub wants_room: bool,
    pub changed: Arc<Condvar>,
}

impl Hub {
    pub fn new(session: &mut OwnedSession) -> Self {
        let (last_id, vm) = (session.wire.new_id(), session.vm());
        let state = State {
            driver: vm.waker(),
            last_id,
            outbox: VecDeque::new(),
            outbox_bytes: 0,
            tasks: Vec::new(),
            mailboxes: HashMap::new(),
            routes: HashMap::new(),
            ending: None,
            publications: 0,
            link_backlog: 0,
            cpu_time: vm.cpu_time(),
            idle_time: vm.idle_time(),
            memory_extent: vm.memory_extent(),
            memory_used: vm.memory_used(),
            files_size: vm.files_size(),
        };
        Self { state: state.into(), published: Condvar::new(), restore: vm.restore() }
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        crate::lock(&self.state)
    }

    /// The state with new figures: a busy guest that says nothing never lets the driver publish.
    pub fn refreshed(&self) -> MutexGuard<'_, State> {
        let state = self.state();
        let seen = state.publications;
        state.driver.wake_by_ref();
        let is_old = |state: &mut State| state.publications == seen && state.ending.is_none();
        let waited = self.published.wait_timeout_while(state, REFRESH, is_old);
        waited.unwrap_or_else(PoisonError::into_inner).0
    }

    /// A task that comes after the end is dropped.
    pub fn assign(&self, task: Task) {
        let mut state = self.state();
        if state.ending.is_none() {
            state.tasks.push(task);
            state.driver.wake_by_ref();
        }
    }

    /// Takes the driver's figures, and hands out the packets that it has received.
    pub fn publish(&self, vm: &AnyVm, received: &mut Vec<Packet>) -> Result<()> {
        let mut state = self.state();
        state.idle_time = vm.idle_time();
        (state.cpu_time, state.memory_extent) = (vm.cpu_time(), vm.memory_extent());
        (state.memory_used, state.files_size) = (vm.memory_used(), vm.files_size());
        state.link_backlog = vm.backlog();
        state.publications += 1;
        self.published.notify_all();
        received.drain(..).try_for_each(|packet| state.deliver(packet))?;
        if state.backlog() == 0 {
            for mailbox in state.mailboxes.values_mut().filter(|mailbox| mailbox.wants_room) {
                mailbox.wants_room = false;
                mailbox.wake();
            }
        }
        Ok(())
    }

    /// Hands out what a guest has said before it stood still.
    pub fn publish_held(&self, session: &mut OwnedSession) -> Result<()> {
        let held = std::iter::from_fn(|| session.wire.packet().transpose());
        let mut held = held.collect::<Result<_>>()?;
        self.publish(session.vm(), &mut held)
    }

    /// Waits until every view has dealt with its packets.
    pub fn settle(&self) {
        let started = Instant::now();
        while self.state().mailboxes.values().any(|it| it.is_busy) && started.elapsed() < SETTLE {
            std::thread::sleep(Duration::from_millis(1));
        }
    }

    /// Only the first reason counts.
    pub fn end(&self, failure: Option<Error>) {
        let mut state = self.state();
        state.ending.get_or_insert(failure);
        // The VM may go on to serve another sandbox.
        std::mem::replace(&mut state.driver, Waker::noop().clone()).wake();
        state.tasks.clear();
        state.mailboxes.values_mut().for_each(Mailbox::wake);
    }
}

impl State {
    pub fn new_id(&mut self) -> u32 {
        loop {
            self.last_id = (self.last_id + 1) % RESERVED_ID;
            let id = &self.last_id;
            if *id != 0 && !self.routes.contains_key(id) && !self.mailboxes.contains_key(id) {
                return *id;
            }
        }
    }

    /// Why the sandbox cannot be used, if it cannot.
    pub fn failure(&self) -> Option<Error> {
        self.ending.as_ref().map(|failure| match failure {
            None => Error::Ended,
            Some(Error::Crashed(reason)) => Error::Crashed(reason.clone()),
            Some(Error::Worker(reason)) => Error::Worker(reason.clone()),
            Some(other) => Error::Crashed(other.to_string()),
        })
    }

    pub fn backlog(&self) -> usize {
        self.outbox_bytes + self.link_backlog
    }

    pub fn post(&mut self, packets: impl IntoIterator<Item = Packet>) {
        if self.outbox.is_empty() {
            self.driver.wake_by_ref();
        }
        for packet in packets.into_iter().filter(|_| self.ending.is_none()) {
            self.outbox_bytes += Header::SIZE + packet.payload.len();
            self.outbox.push_back(packet);
        }
    }

    /// The next packet for the guest.
    pub fn take_posted(&mut self) -> Option<Packet> {
        let packet = self.outbox.pop_front()?;
        self.outbox_bytes -= Header::SIZE + packet.payload.len();
        self.link_backlog += Header::SIZE + packet.payload.len();
        Some(packet)
    }

    fn deliver(&mut self, packet: Packet) -> Result<()> {
        if packet.id == 0 {
            let mut all = self.mailboxes.values_mut().filter(|it| it.packets.len() < MAX_NOTICES);
            return all.try_for_each(|mailbox| mailbox.put(packet.clone()));
        }
        let mailbox = self.routes.get(&packet.id).and_then(|view| self.mailboxes.get_mut(view));
        mailbox.map_or(Ok(()), |mailbox| mailbox.put(packet))
    }
}

impl Mailbox {
    pub fn wake(&mut self) {
        self.is_woken = true;
        self.changed.notify_one();
    }

    fn put(&mut self, packet: Packet) -> Result<()> {
        self.unread += packet.payload.len() + 1;
        if self.unread > MAX_UNREAD {
            return Err(Error::protocol("sent more than it had credit for"));
        }
        if self.packets.is_empty() {
            self.changed.notify_one();
        }
        self.is_busy |= packet.id != 0;
        self.packets.push_back(packet);
        Ok(())
    }
}
