//! A TCP socket, from its making to its listening or its connection.

use linux_raw_sys::net::*;

use super::address;
use super::connection::{Connection, Phase};
use super::gateway::Stray;
use super::listener::Listener;
use super::ports::{Binding, Port};
use crate::io::{Sink, Source};
use crate::net::endpoint::{Endpoint, Sides};
use crate::net::{Envelope, Protocol, Received, family_of};
use crate::prelude::*;
use crate::sched::Events;

/// The size of `struct tcp_info`, as far as C libraries declare it.
const INFO_SIZE: usize = 104;

#[derive(Clone, Default)]
enum State {
    #[default]
    Idle,
    Listening(Rc<Listener>),
    /// `connect` has been called, and has not yet reported how that went.
    Dialled(Rc<Connection>),
    Connected(Rc<Connection>),
}

/// A TCP socket.
pub struct Tcp {
    port: Port,
    state: RefCell<State>,
}

impl Tcp {
    pub fn new(endpoint: Rc<Endpoint>) -> Self {
        Self { port: Port::new(endpoint, None), state: RefCell::default() }
    }

    /// The server's socket for a connection, which shares the port of its listener if it has one.
    pub(super) fn accepted(connection: Rc<Connection>, binding: Option<Rc<Binding>>) -> Self {
        let port = Port::new(connection.near.clone(), binding);
        Self { port, state: RefCell::new(State::Connected(connection)) }
    }

    fn state(&self) -> State {
        self.state.borrow().clone()
    }

    fn connection(&self) -> Option<Rc<Connection>> {
        let (State::Dialled(connection) | State::Connected(connection)) = self.state() else {
            return None;
        };
        Some(connection)
    }

    fn dial(&self, address: &[u8]) -> Result<Rc<Connection>> {
        let endpoint = self.endpoint();
        let route = self.port.route_to(address::parse(endpoint.class.family, address)?)?;
        let binding = Binding::find(&endpoint.network, SOL_TCP, route.reversed(), |it| {
            it.listener.borrow().strong_count() > 0
        });
        let far = binding.as_ref().map_or(endpoint, |binding| &binding.endpoint).for_connection();
        let (client, server) = Connection::pair(endpoint, &far, route);
        match binding.and_then(|binding| binding.listener.borrow().upgrade()) {
            Some(listener) => listener.offer(server),
            None => Stray::offer(server),
        }
        let client = Rc::new(client);
        self.state.replace(State::Dialled(client.clone()));
        Ok(client)
    }

    /// Makes the socket as good as new, but for an address that it was bound to.
    fn disconnect(&self) {
        self.connection().inspect(|connection| connection.reset());
        self.state.take();
        self.port.release_if_implicit();
        let endpoint = self.endpoint();
        endpoint.inbox.take();
        endpoint.error.take();
        endpoint.shut.take();
        endpoint.queue.wake();
    }

    /// Linux's number for the state.
    fn state_number(&self) -> u8 {
        const ESTABLISHED: u8 = 1;
        const SYN_SENT: u8 = 2;
        const FIN_WAIT2: u8 = 5;
        const CLOSE: u8 = 7;
        const CLOSE_WAIT: u8 = 8;
        const LISTEN: u8 = 10;
        match self.connection().map(|connection| (connection.phase(), connection.finished())) {
            None if self.is_listening() => LISTEN,
            None | Some((Phase::Over, _)) => CLOSE,
            Some((Phase::Waiting, _)) => SYN_SENT,
            Some((Phase::Open, (true, _))) => FIN_WAIT2,
            Some((Phase::Open, (_, true))) => CLOSE_WAIT,
            Some((Phase::Open, _)) => ESTABLISHED,
        }
    }
}

impl Protocol for Tcp {
    fn endpoint(&self) -> &Rc<Endpoint> {
        &self.port.endpoint
    }

    fn bind(&self, address: &[u8]) -> Result {
        self.port.bind(address)
    }

    fn connect(&self, address: &[u8]) -> Result {
        if family_of(address)? == AF_UNSPEC {
            self.disconnect();
            return Ok(());
        }
        let waits = self.endpoint().waits(0);
        let connection = match self.state() {
            State::Idle if waits => self.dial(address)?,
            State::Idle => return self.dial(address).and(Err(EINPROGRESS)),
            State::Dialled(connection) => connection,
            State::Listening(_) | State::Connected(_) => return Err(EISCONN),
        };
        match connection.phase() {
            Phase::Waiting => Err(if waits { EAGAIN } else { EALREADY }),
            Phase::Open => {
                self.state.replace(State::Connected(connection));
                Ok(())
            }
            Phase::Over => {
                let errno = self.endpoint().error.get().unwrap_or(ECONNABORTED);
                self.disconnect();
                Err(errno)
            }
        }
    }

    fn listen(&self, backlog: usize) -> Result {
        let listener = match self.state() {
            State::Idle => {
                let (binding, listener) =
                    (self.port.ensure_bound()?, Listener::new(self.endpoint().clone()));
                binding.ensure_no_conflict(true)?;
                binding.listener.replace(Rc::downgrade(&listener));
                listener
            }
            State::Listening(listener) => listener,
            State::Dialled(_) | State::Connected(_) => return Err(EINVAL),
        };
        listener.set_backlog(backlog);
        self.state.replace(State::Listening(listener));
        Ok(())
    }

    fn is_listening(&self) -> bool {
        matches!(self.state(), State::Listening(_))
    }

    fn accept(&self) -> Result<(Rc<dyn Protocol>, Vec<u8>)> {
        let State::Listening(listener) = self.state() else { return Err(EINVAL) };
        let connection = listener.take().ok_or(EAGAIN)?;
        let address = self.port.encode(connection.route.remote);
        Ok((Rc::new(Self::accepted(Rc::new(connection), self.port.binding())), address))
    }

    fn name(&self) -> Vec<u8> {
        self.port.encode(
            self.connection()
                .map_or_else(|| self.port.address(), |connection| connection.route.local),
        )
    }

    fn peer_name(&self) -> Result<Vec<u8>> {
        let connection = self.connection().filter(|connection| connection.phase() == Phase::Open);
        connection.map(|connection| self.port.encode(connection.route.remote)).ok_or(ENOTCONN)
    }

    fn send(&self, source: &mut dyn Source, _: &mut Envelope, flags: u32) -> Result<usize> {
        self.connection().ok_or(EPIPE)?.send(source, flags)
    }

    fn receive(&self, sink: &mut dyn Sink, flags: u32) -> Result<Received> {
        let (_, far_has_finished) = self.connection().ok_or(ENOTCONN)?.finished();
        // An orderly end hides a later reset from the reader, though not from the writer.
        if far_has_finished && flags & MSG_OOB == 0 && self.endpoint().readable_bytes() == 0 {
            return Ok(Received::default());
        }
        self.endpoint().receive(sink, flags)
    }

    fn shutdown(&self, sides: Sides) -> Result {
        let Some(connection) = self.connection() else {
            ensure(self.is_listening(), ENOTCONN)?;
            if sides.contains(Sides::RECEIVE) {
                self.disconnect();
            }
            return Ok(());
        };
        match connection.phase() {
            Phase::Over => return Err(ENOTCONN),
            Phase::Waiting => self.disconnect(),
            Phase::Open => self.endpoint().shut_down(sides),
        }
        if sides.contains(Sides::SEND) {
            connection.finish();
        }
        Ok(())
    }

    fn poll(&self) -> Events {
        match self.state() {
            State::Idle => Events::WRITABLE | Events::HUNG_UP,
            State::Listening(listener) => Events::READABLE.when(listener.has_connection()),
            State::Dialled(connection) | State::Connected(connection) => {
                self.endpoint().poll() | Events::WRITABLE.when(connection.is_writable())
            }
        }
    }

    fn push(&self) {
        self.connection().inspect(|connection| connection.push());
    }

    fn unsent_bytes(&self) -> usize {
        self.connection().map_or(0, |connection| connection.unsent_bytes())
    }

    fn report(&self, level: u32, name: u32) -> Option<Vec<u8>> {
        // Nothing is timed, lost or sent again, so every figure but the state is zero.
        ((level, name) == (SOL_TCP, TCP_INFO))
            .then(|| [&[self.state_number()][..], &[0; INFO_SIZE - 1]].concat())
    }

    fn close(&self) {
        self.connection().inspect(|connection| connection.close());
    }
}
