//! Opening and closing a sandbox's published ports.

use std::net::SocketAddr;
use std::time::{Duration, Instant};

use thawbox_vm::Wait;

use super::OwnedSession;
use crate::link::Link;
use crate::ports::{Delivery, Publication};
use crate::{PortMapping, Result};

/// How long a guest that holds a connection open must be silent, to count as having no more to say.
const SILENCE: Duration = Duration::from_millis(500);

/// A client that has taken its last bytes does not wake the guest.
const LOOK_AGAIN: Duration = Duration::from_millis(2);

impl OwnedSession {
    /// See [`Sandbox::publish`](crate::Sandbox::publish).
    pub fn publish(&mut self, mapping: PortMapping) -> Result<SocketAddr> {
        let publication = Publication::start(mapping, self.vm().waker())?;
        let address = publication.mapping.host;
        self.wire.pairs().published.push(publication);
        Ok(address)
    }

    pub fn published(&mut self) -> Vec<PortMapping> {
        self.wire.pairs().published.iter().map(|publication| publication.mapping).collect()
    }

    /// See [`Sandbox::unpublish`](crate::Sandbox::unpublish).
    pub fn unpublish(&mut self, address: SocketAddr) -> bool {
        self.wire.pairs().published.extract_if(.., |it| it.mapping.host == address).count() > 0
    }

    /// See [`Sandbox::close_ports`](crate::Sandbox::close_ports).
    pub fn close_ports(&mut self, patience: Duration) -> Result<bool> {
        self.wire.pairs().published.iter().for_each(Publication::stop_accepting);
        let delivered = self.operate("close ports", |wire, handle, _| {
            let (started, mut last_heard) = (Instant::now(), Instant::now());
            loop {
                match wire.pairs().published.iter().map(Publication::delivery).min() {
                    None | Some(Delivery::Complete) => return Ok(true),
                    Some(Delivery::CaughtUp) if last_heard.elapsed() >= SILENCE => return Ok(true),
                    Some(Delivery::CaughtUp) => {}
                    Some(Delivery::Behind) => last_heard = Instant::now(),
                }
                if started.elapsed() >= patience || handle.take_cancel() {
                    return Ok(false);
                }
                wire.wait(Wait { until: Some(Instant::now() + LOOK_AGAIN), writable: &[] })?;
                if !wire.received.is_empty() {
                    last_heard = Instant::now();
                }
                // Any other event is about something that is over.
                while wire.event()?.is_some() {}
            }
        });
        self.wire.pairs().published.clear();
        delivered
    }
}
