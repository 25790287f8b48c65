//! Carries a [`Connection`](crate::Connection)'s bytes to and from its pair of streams.

use std::sync::{Arc, Mutex};
use std::task::Waker;

use super::stream::{Inbound, Outbound};
use super::wire::{Event, Wire};
use crate::Result;
use crate::connection::State;

/// The end of a connection that the guest's thread holds.
pub(super) struct Relay {
    state: Arc<Mutex<State>>,
    inbound: Inbound,
    outbound: Outbound,
}

impl Relay {
    pub fn new(pair: u32, state: Arc<Mutex<State>>) -> Self {
        let (inbound, outbound) = (Inbound::numbered(pair), Outbound::numbered(pair | 1));
        Self { state, inbound, outbound }
    }

    pub fn on_event(&mut self, id: u32, event: Event) -> Result<()> {
        let mut state = crate::lock(&self.state);
        match event {
            Event::Data(bytes) if self.inbound.is(id) => {
                self.inbound.accept(bytes.len())?;
                if !state.is_closed {
                    state.from_guest.extend(&bytes);
                }
            }
            Event::End if self.inbound.is(id) => {
                self.inbound.ended();
                state.has_ended = true;
            }
            Event::Reset if self.inbound.is(id) => {
                self.inbound.ended();
                state.is_lost = true;
            }
            Event::Credit(len) if id == self.outbound.id => self.outbound.grant(len),
            Event::Reset if id == self.outbound.id => {
                self.outbound.reset();
                state.is_refused = true;
            }
            _ => return Ok(()),
        }
        state.wake_users();
        Ok(())
    }

    /// Sends what there is to send, and says whether the connection goes on.
    pub fn pump(&mut self, wire: &mut Wire) -> bool {
        let mut state = crate::lock(&self.state);
        self.inbound.release(wire, std::mem::take(&mut state.consumed));
        let sent = self.outbound.send(wire, state.to_guest.make_contiguous());
        if sent > 0 {
            state.to_guest.drain(..sent);
            state.writer.take().into_iter().for_each(Waker::wake);
        }
        if state.is_reset && state.to_guest.is_empty() {
            self.outbound.abandon(wire);
        } else if state.is_finished && state.to_guest.is_empty() {
            self.outbound.end(wire);
        }
        if state.is_closed {
            self.inbound.close(wire);
        }
        self.outbound.is_open() || self.inbound.is_open()
    }
}

impl Drop for Relay {
    fn drop(&mut self) {
        let mut state = crate::lock(&self.state);
        (state.is_lost, state.is_refused) = (!state.has_ended, true);
        // The VM may go on to serve another sandbox.
        state.guest = Waker::noop().clone();
        state.wake_users();
    }
}
