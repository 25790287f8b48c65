//! Sessions with a guest that is only a function, or with a mock worker, for the targets in `fuzz/`.

mod owner;

use std::collections::VecDeque;
use std::task::Waker;
use std::time::Duration;

use abi::packet::Kind;
use thawbox_vm::{Counters, Packet, Wait, thread_cpu_time};

pub use self::owner::{Owned, Owner};
use crate::link::Link;
use crate::options::Limits;
use crate::session::Profile;
use crate::{Error, Handle, Options, Restore, Result, Session, Settings};

/// A packet's kind, number and payload.
pub type Message = (Kind, u32, Vec<u8>);

/// In each exchange, `guest` is given what the host has sent. It answers, or crashes with `None`.
/// An exchange takes a millisecond of the guest's CPU time, and never waits.
pub fn session(
    settings: &Settings,
    guest: impl FnMut(Vec<Message>) -> Option<Vec<Message>> + Send + 'static,
) -> Box<Session> {
    let memory = settings.memory;
    let link = FakeGuest { guest, sent: Vec::new(), cpu_time: Duration::ZERO, memory };
    Box::new(Session::new(
        link,
        Profile::new(
            "fake",
            settings.clone().into(),
            Limits::of(settings, Options::default().memory(memory)),
        ),
        Handle::default(),
    ))
}

struct FakeGuest<G> {
    guest: G,
    sent: Vec<Message>,
    cpu_time: Duration,
    memory: u64,
}

impl<G: FnMut(Vec<Message>) -> Option<Vec<Message>> + Send> Link for FakeGuest<G> {
    fn send(&mut self, Packet { kind, id, payload }: Packet) {
        self.sent.push((kind, id, payload));
    }

    fn backlog(&self) -> usize {
        self.sent.iter().map(|(.., payload)| payload.len()).sum()
    }

    fn exchange(&mut self, _: Wait, received: &mut VecDeque<Packet>) -> Result<()> {
        self.cpu_time += Duration::from_millis(1);
        let answer = (self.guest)(std::mem::take(&mut self.sent));
        let answer = answer.ok_or_else(|| Error::protocol("has stopped"))?;
        received.extend(answer.into_iter().map(|(kind, id, payload)| Packet { kind, id, payload }));
        Ok(())
    }

    fn waker(&self) -> Waker {
        Waker::noop().clone()
    }

    fn idle_time(&self) -> Duration {
        Duration::ZERO
    }

    fn cpu_clock(&self) -> Duration {
        thread_cpu_time() + self.cpu_time
    }

    fn counters(&mut self) -> Result<Counters> {
        Ok(Counters::default())
    }

    fn memory_extent(&self) -> u64 {
        self.memory
    }

    fn restore(&self) -> Restore {
        Restore::default()
    }
}
