//! One end of a TCP connection, with the outcomes that SYN, FIN and RST would have.

use core::cell::OnceCell;

use linux_raw_sys::net::{MSG_MORE, MSG_OOB};

use super::address::Route;
use super::cork::Cork;
use crate::io::Source;
use crate::net::Envelope;
use crate::net::endpoint::{Endpoint, Sides};
use crate::prelude::*;
use crate::sched::Events;

/// How far a connection has got, which both ends agree on.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Phase {
    /// The listener has no room for it yet.
    Waiting,
    Open,
    /// It was refused or reset, or both ends have finished. Neither touches the other again.
    Over,
}

/// One end.
pub struct Connection {
    pub route: Route,
    pub near: Rc<Endpoint>,
    far: Rc<Endpoint>,
    phase: Rc<Cell<Phase>>,
    has_finished: Rc<Cell<bool>>,
    far_has_finished: Rc<Cell<bool>>,
    cork: OnceCell<Rc<Cork>>,
}

impl Connection {
    /// The client's end and the server's, both waiting.
    pub fn pair(client: &Rc<Endpoint>, server: &Rc<Endpoint>, route: Route) -> (Self, Self) {
        let (phase, finished) =
            (Rc::new(Cell::new(Phase::Waiting)), [Rc::default(), Rc::default()]);
        let end = |route, near: &Rc<Endpoint>, far: &Rc<Endpoint>, side: usize| Self {
            route,
            near: near.clone(),
            far: far.clone(),
            phase: phase.clone(),
            has_finished: Rc::clone(&finished[side]),
            far_has_finished: Rc::clone(&finished[1 - side]),
            cork: OnceCell::new(),
        };
        (end(route, client, server, 0), end(route.reversed(), server, client, 1))
    }

    pub fn phase(&self) -> Phase {
        self.phase.get()
    }

    /// Whether this end and the far one have said that they will send no more.
    pub fn finished(&self) -> (bool, bool) {
        (self.has_finished.get(), self.far_has_finished.get())
    }

    /// Lets the client know that it is connected.
    pub fn establish(&self) {
        self.phase.set(Phase::Open);
        self.far.queue.notify(Events::WRITABLE);
    }

    pub fn send(&self, source: &mut dyn Source, flags: u32) -> Result<usize> {
        self.near.take_error()?;
        ensure(!self.near.is_shut(Sides::SEND), EPIPE)?;
        ensure(self.phase() == Phase::Open, EAGAIN)?;
        if flags & MSG_MORE == 0 {
            self.push();
        }
        if source.remaining() == 0 {
            return Ok(0);
        }
        if self.far.is_shut(Sides::RECEIVE) && self.far_has_finished.get() {
            // The sender only learns that nobody is there from the answer to what it sends.
            let mut lost = vec![0; source.remaining().min(self.far.options.receive_buffer())];
            source.take(&mut lost)?;
            self.far.fail(ECONNRESET);
            self.end(&self.near, Some(EPIPE));
            return Ok(lost.len());
        }
        let room = self.room();
        ensure(self.far.admits(&self.near, room > 0), EAGAIN)?;
        if flags & (MSG_MORE | MSG_OOB) == MSG_MORE {
            let cork = self.cork.get_or_init(|| Cork::new(self.far.clone(), self.phase.clone()));
            if let Some(held) = cork.hold(source) {
                return held;
            }
        }
        self.push();
        let sent = self.far.fill_from(source, room, &mut Envelope::default(), flags);
        sent.inspect(|&count| self.near.network.count_packet(count))
    }

    /// Sends what has been held back.
    pub fn push(&self) {
        self.cork.get().inspect(|cork| cork.release());
    }

    /// As in Linux, a stream that has filled up is writable again once a third of it is free.
    pub fn is_writable(&self) -> bool {
        let has_room =
            || self.far.admits(&self.near, self.room() > self.far.inbox.borrow().charge() / 2);
        self.near.is_shut(Sides::SEND) || self.phase() == Phase::Open && has_room()
    }

    /// The bytes that would not have fitted in the far end's buffer.
    pub fn unsent_bytes(&self) -> usize {
        self.far.inbox.borrow().charge().saturating_sub(self.far.options.receive_buffer())
    }

    /// Says that no more will be sent.
    pub fn finish(&self) {
        self.push();
        if self.phase() == Phase::Open && !self.has_finished.replace(true) {
            self.far.shut_down(Sides::RECEIVE);
            if self.far_has_finished.get() {
                self.end(&self.far, None);
            }
        }
    }

    /// Lets the client know why it is not connected.
    pub fn refuse(&self, errno: Errno) {
        self.end(&self.far, Some(errno));
    }

    /// Breaks the connection off.
    pub fn reset(&self) {
        match self.phase() {
            Phase::Waiting => self.refuse(ECONNREFUSED),
            Phase::Open => {
                self.end(&self.far, Some(if self.has_finished.get() { EPIPE } else { ECONNRESET }))
            }
            Phase::Over => {}
        }
    }

    /// Closes this end, which resets the other if anything that it sent is lost.
    pub fn close(&self) {
        if self.phase() == Phase::Waiting
            || !self.near.inbox.borrow().is_empty()
            || self.near.options.closes_abruptly()
        {
            self.reset();
        }
        self.near.shut_down(Sides::all());
        self.finish();
    }

    fn end(&self, informed: &Endpoint, error: Option<Errno>) {
        self.phase.set(Phase::Over);
        error.into_iter().for_each(|errno| informed.fail(errno));
        self.near.shut_down(Sides::all());
        self.far.shut_down(Sides::all());
    }

    fn room(&self) -> usize {
        self.far
            .inbox
            .borrow()
            .room(self.near.options.send_buffer() + self.far.options.receive_buffer())
    }
}
