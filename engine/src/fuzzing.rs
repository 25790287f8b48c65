//! Sandboxes around a guest that is only a function, for the targets in `fuzz/`.

use std::collections::VecDeque;
use std::sync::Arc;
use std::task::Waker;
use std::time::{Duration, Instant};

use abi::packet::Kind;
use thawbox_image::Tree;

use crate::link::{Effort, Link, Packet, Wait};
use crate::pool::Held;
use crate::template::{Base, Origin};
use crate::{Error, Handle, Restore, RestoreMode, Result, Sandbox, Settings, Store};

/// A packet's kind, number and payload.
pub type Message = (Kind, u32, Vec<u8>);

/// A template with no files and no snapshot. Neither it nor its sandboxes need KVM.
pub struct Blank(Arc<Base>);

impl Blank {
    /// Makes one in `store`, which it does not need afterwards.
    pub fn new(store: &Store, settings: Settings) -> Result<Self> {
        store.draft("blank", &Tree::new(), settings, &mut |_| {}).map(Self)
    }

    /// In each exchange, `guest` is given what the host has sent. It answers, or crashes with `None`.
    /// An exchange takes a millisecond of the guest's CPU time, and never waits.
    pub fn start(
        &self,
        guest: impl FnMut(Vec<Message>) -> Option<Vec<Message>> + Send + 'static,
    ) -> Sandbox {
        let memory = self.0.settings().memory;
        let link = Pretence { guest, sent: Vec::new(), cpu_time: Duration::ZERO, memory };
        let (link, origin) = (Held::own(Box::new(link)), Origin::booted(&self.0, memory));
        Sandbox::holding(link, origin, Handle::default(), Instant::now())
    }
}

struct Pretence<G> {
    guest: G,
    sent: Vec<Message>,
    cpu_time: Duration,
    memory: u64,
}

impl<G: FnMut(Vec<Message>) -> Option<Vec<Message>> + Send> Link for Pretence<G> {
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

    fn cpu_time(&self) -> Duration {
        self.cpu_time
    }

    fn effort(&mut self) -> Result<Effort> {
        Ok(Effort::default())
    }

    fn memory_extent(&self) -> u64 {
        self.memory
    }

    fn restore(&self) -> Restore {
        Restore { mode: RestoreMode::Boot, faults: 0, pages_prefetched: 0, rewound: false }
    }

    fn rewind(&mut self) -> Result<bool> {
        Ok(false)
    }
}
