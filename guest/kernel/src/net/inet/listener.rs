//! The connections that have come to a listening TCP socket.

use super::connection::{Connection, Phase};
use crate::net::MAX_BACKLOG;
use crate::net::endpoint::Endpoint;
use crate::prelude::*;
use crate::sched::Events;

/// The server's ends of connections that nobody has accepted yet.
pub struct Listener {
    endpoint: Rc<Endpoint>,
    backlog: Cell<usize>,
    established: RefCell<VecDeque<Connection>>,
    /// Those beyond the backlog. Linux would have their clients try again and again.
    waiting: RefCell<VecDeque<Connection>>,
}

impl Listener {
    pub fn new(endpoint: Rc<Endpoint>) -> Rc<Self> {
        Rc::new(Self {
            endpoint,
            backlog: Cell::new(0),
            established: RefCell::default(),
            waiting: RefCell::default(),
        })
    }

    pub fn set_backlog(&self, backlog: usize) {
        self.backlog.set(backlog.min(MAX_BACKLOG));
        self.admit();
    }

    pub fn has_connection(&self) -> bool {
        !self.established.borrow().is_empty()
    }

    pub fn offer(&self, connection: Connection) {
        let mut waiting = self.waiting.borrow_mut();
        if waiting.len() == waiting.capacity() {
            // Clients that gave up stay listed. Sweeping only before the list grows keeps it short
            // at a constant cost for each call.
            waiting.retain(|connection| connection.phase() == Phase::Waiting);
            let survivors = waiting.len();
            waiting.reserve(survivors);
        }
        waiting.push_back(connection);
        drop(waiting);
        self.admit();
    }

    pub fn take(&self) -> Option<Connection> {
        let connection = self.established.borrow_mut().pop_front();
        self.admit();
        connection
    }

    fn admit(&self) {
        let (mut established, mut waiting) =
            (self.established.borrow_mut(), self.waiting.borrow_mut());
        while established.len() <= self.backlog.get()
            && let Some(connection) = waiting.pop_front()
        {
            if connection.phase() == Phase::Waiting {
                connection.establish();
                established.push_back(connection);
                self.endpoint.queue.notify(Events::READABLE);
            }
        }
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        self.established
            .get_mut()
            .iter()
            .chain(&*self.waiting.get_mut())
            .for_each(Connection::reset);
    }
}
