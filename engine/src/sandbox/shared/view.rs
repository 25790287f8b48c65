//! One thread's use of a shared sandbox.

use std::collections::VecDeque;
use std::fmt;
use std::ops::{Deref, DerefMut};
use std::sync::{Arc, PoisonError, mpsc};
use std::task::{Wake, Waker};
use std::time::{Duration, Instant};

use abi::packet::Kind;
use thawbox_vm::{Counters, Packet, Wait, thread_cpu_time};

use super::Owner;
use super::hub::Hub;
use crate::link::Link;
use crate::{Error, Handle, Restore, Result, Session};

/// How often a descriptor that has stalled is tried again.
const POLL: Duration = Duration::from_millis(2);

/// One thread's [`Session`] with a [`SharedSandbox`](super::SharedSandbox), to which it derefs.
///
/// An [`Output::Writer`](crate::Output::Writer) that blocks holds up only its own command. CPU time
/// is that of the whole guest. Only the shared sandbox itself can be saved:
///
/// ```compile_fail
/// # fn example(shared: thawbox::SharedSandbox) {
/// shared.open().fork();
/// # }
/// ```
pub struct View(Session<HubLink>);

impl View {
    pub(super) fn new(owner: Arc<Owner>) -> Self {
        let (profile, grant) = (owner.profile.clone(), owner.grant.clone());
        let mut session = Session::new(HubLink::new(owner), profile, Handle::default());
        session.grant = grant;
        Self(session)
    }
}

impl Deref for View {
    type Target = Session;

    fn deref(&self) -> &Session {
        &self.0
    }
}

impl DerefMut for View {
    fn deref_mut(&mut self) -> &mut Session {
        &mut self.0
    }
}

impl fmt::Debug for View {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Session::fmt(self, f)
    }
}

/// Leads through the hub to the driver.
struct HubLink {
    owner: Arc<Owner>,
    /// The number of its mailbox.
    number: u32,
    /// The numbers that lead to its mailbox.
    ids: Vec<u32>,
    /// A long request's first parts, which no other's may come between.
    parts: Vec<Packet>,
}

struct Wakeup {
    hub: Arc<Hub>,
    view: u32,
}

impl Wake for Wakeup {
    fn wake(self: Arc<Self>) {
        self.hub.state().mailboxes.entry(self.view).and_modify(|mailbox| mailbox.wake());
    }
}

impl HubLink {
    fn new(owner: Arc<Owner>) -> Self {
        let mut state = owner.hub.state();
        let number = state.new_id();
        state.mailboxes.insert(number, Default::default());
        drop(state);
        Self { owner, number, ids: Vec::new(), parts: Vec::new() }
    }
}

impl Link for HubLink {
    fn send(&mut self, packet: Packet) {
        let is_whole = packet.kind != Kind::Part;
        self.parts.push(packet);
        if is_whole {
            self.owner.hub.state().post(self.parts.drain(..));
        }
    }

    fn backlog(&self) -> usize {
        let mut state = self.owner.hub.state();
        let backlog = state.backlog();
        state.mailboxes.entry(self.number).or_default().wants_room |= backlog > 0;
        backlog
    }

    fn exchange(&mut self, wait: Wait, received: &mut VecDeque<Packet>) -> Result<()> {
        let poll = (!wait.writable.is_empty()).then(|| Instant::now() + POLL);
        let until = wait.until.into_iter().chain(poll).min();
        let mut state = self.owner.hub.state();
        loop {
            let failure = state.failure();
            let mailbox = state.mailboxes.entry(self.number).or_default();
            if !mailbox.packets.is_empty() {
                mailbox.unread = 0;
                received.append(&mut mailbox.packets);
                return Ok(());
            }
            mailbox.is_busy = false;
            if std::mem::take(&mut mailbox.is_woken) || failure.is_some() {
                return failure.map_or(Ok(()), Err);
            }
            let changed = mailbox.changed.clone();
            state = match until.map(|until| until.checked_duration_since(Instant::now())) {
                None => changed.wait(state).unwrap_or_else(PoisonError::into_inner),
                Some(Some(left)) => {
                    changed.wait_timeout(state, left).unwrap_or_else(PoisonError::into_inner).0
                }
                Some(None) => break,
            };
        }
        drop(state);
        // The caller may be about to check a limit on CPU time.
        if until == wait.until {
            drop(self.owner.hub.refreshed());
        }
        Ok(())
    }

    fn waker(&self) -> Waker {
        Arc::new(Wakeup { hub: self.owner.hub.clone(), view: self.number }).into()
    }

    fn idle_time(&self) -> Duration {
        self.owner.hub.state().idle_time
    }

    fn cpu_clock(&self) -> Duration {
        thread_cpu_time() + self.owner.hub.state().cpu_time
    }

    /// Only the thread that runs the vCPU can tell.
    fn counters(&mut self) -> Result<Counters> {
        let (hub, (answer, answered)) = (&self.owner.hub, mpsc::channel());
        hub.assign(Box::new(move |sandbox| _ = answer.send(sandbox.wire.link.counters())));
        answered.recv().unwrap_or_else(|_| Err(hub.state().failure().unwrap_or(Error::Ended)))
    }

    fn memory_extent(&self) -> u64 {
        self.owner.hub.state().memory_extent
    }

    fn restore(&self) -> Restore {
        self.owner.hub.restore
    }

    fn claim_id(&mut self) -> Option<u32> {
        let mut state = self.owner.hub.state();
        let id = state.new_id();
        state.routes.insert(id, self.number);
        self.ids.push(id);
        Some(id)
    }

    fn release_ids(&mut self) {
        let mut state = self.owner.hub.state();
        for id in self.ids.drain(..) {
            state.routes.remove(&id);
        }
    }
}

impl Drop for HubLink {
    fn drop(&mut self) {
        self.release_ids();
        self.owner.hub.state().mailboxes.remove(&self.number);
    }
}
