//! Unix sockets: streams, datagrams and sequenced packets.

mod identity;
mod names;
mod rights;

pub use self::names::SocketName;
pub use identity::Identity;
use linux_raw_sys::net::*;
use names::Name;
pub use rights::Rights;

use super::endpoint::{Endpoint, Sides};
use super::inbox::Message;
use super::{Class, Envelope, MAX_BACKLOG, Protocol, Received, family_of};
use crate::io::{Sink, Source};
use crate::prelude::*;
use crate::sched::Events;

/// By how much a message must be smaller than the send buffer.
const HEADROOM: usize = 32;

/// A Unix socket.
pub struct Unix {
    this: Weak<Self>,
    endpoint: Rc<Endpoint>,
    name: RefCell<Name>,
    /// Whether the name leads here. An accepted socket only bears that of its listener.
    owns_name: Cell<bool>,
    /// Peers hold each other until they are closed.
    peer: RefCell<Option<Rc<Self>>>,
    /// Who connected the peer. A listener keeps here who made it listen.
    peer_identity: Cell<Identity>,
    /// The limit that `listen` set.
    backlog: Cell<Option<usize>>,
    unaccepted: RefCell<VecDeque<Rc<Self>>>,
}

impl Unix {
    pub fn new(endpoint: Rc<Endpoint>) -> Rc<Self> {
        Rc::new_cyclic(|this| Self {
            this: this.clone(),
            endpoint,
            name: RefCell::default(),
            owns_name: Cell::new(false),
            peer: RefCell::new(None),
            peer_identity: Cell::new(Identity::NOBODY),
            backlog: Cell::new(None),
            unaccepted: RefCell::default(),
        })
    }

    pub fn pair(class: Class) -> [Rc<Self>; 2] {
        let pair = [(); 2].map(|()| Self::new(Endpoint::new(class)));
        pair[0].join(&pair[1], Identity::effective());
        pair
    }

    /// Connects both ways to `other`, which belongs to `owner`.
    fn join(&self, other: &Rc<Self>, owner: Identity) {
        self.peer.replace(Some(other.clone()));
        self.peer_identity.set(owner);
        other.peer.replace(self.this.upgrade());
        other.peer_identity.set(Identity::effective());
    }

    fn space(&self) -> names::Space {
        (self.endpoint.network.number(), self.kind())
    }

    fn kind(&self) -> u32 {
        self.endpoint.class.kind
    }

    fn peer(&self) -> Option<Rc<Self>> {
        self.peer.borrow().clone()
    }

    /// Changes a datagram socket's peer. As in Linux, what the old one sent is not read afterwards.
    fn set_peer(&self, peer: Option<Rc<Self>>) {
        let Some(old) = self.peer.replace(peer) else { return };
        if self.peer().is_none_or(|new| !Rc::ptr_eq(&new, &old)) {
            drop(self.endpoint.inbox.take());
            self.endpoint.notify_room();
        }
    }

    fn take_name(&self, name: Name) -> Result {
        self.name.replace(name.claim(&self.this, self.space())?);
        self.owns_name.set(true);
        Ok(())
    }

    fn is_named(&self) -> bool {
        *self.name.borrow() != Name::Unnamed
    }

    /// As in Linux, a socket that asks for credentials gets a name before it first reaches out.
    fn autobind(&self) -> Result {
        let needs_name = !self.is_named() && self.endpoint.options.is_on(SOL_SOCKET, SO_PASSCRED);
        if needs_name { self.take_name(Name::Unnamed) } else { Ok(()) }
    }

    /// A datagram socket that has a peer hears from no one else.
    fn ensure_accepted_by(&self, receiver: &Self) -> Result {
        ensure(receiver.peer().is_none_or(|peer| core::ptr::eq(&*peer, self)), EPERM)
    }

    fn room_at(&self, receiver: &Self) -> usize {
        receiver.endpoint.inbox.borrow().room(self.endpoint.options.send_buffer())
    }

    /// The socket that a message for `address` goes to.
    fn receiver(&self, address: &[u8]) -> Result<Rc<Self>> {
        let peer = self.peer();
        match self.kind() {
            SOCK_STREAM if !address.is_empty() => {
                Err(if peer.is_some() { EISCONN } else { EOPNOTSUPP })
            }
            SOCK_DGRAM if !address.is_empty() => Name::parse(address)?.find(self.space()),
            SOCK_DGRAM if peer.as_ref().is_some_and(|peer| peer.endpoint.is_closed()) => {
                self.set_peer(None);
                Err(ECONNREFUSED)
            }
            _ => peer.ok_or(ENOTCONN),
        }
    }

    /// Closes the socket. Its peer sees a reset if that `loses_data`.
    fn hang_up(&self, loses_data: bool) {
        if self.owns_name.take() {
            self.name.borrow().release(self.space());
        }
        if let Some(peer) = self.peer.take().filter(|_| self.kind() != SOCK_DGRAM) {
            if loses_data {
                peer.endpoint.fail(ECONNRESET);
            }
            peer.endpoint.shut_down(Sides::all());
        }
        self.endpoint.close();
        self.unaccepted.take().iter().for_each(|connection| connection.hang_up(true));
    }
}

impl Protocol for Unix {
    fn endpoint(&self) -> &Rc<Endpoint> {
        &self.endpoint
    }

    fn bind(&self, address: &[u8]) -> Result {
        let name = Name::parse(address)?;
        if self.is_named() { ensure(name == Name::Unnamed, EINVAL) } else { self.take_name(name) }
    }

    fn connect(&self, address: &[u8]) -> Result {
        if self.kind() == SOCK_DGRAM && family_of(address)? == AF_UNSPEC {
            self.set_peer(None);
            return Ok(());
        }
        let target = Name::parse(address)?.find(self.space())?;
        self.autobind()?;
        if self.kind() == SOCK_DGRAM {
            return self.ensure_accepted_by(&target).map(|()| self.set_peer(Some(target)));
        }
        let backlog = target
            .backlog
            .get()
            .filter(|_| !target.endpoint.is_shut(Sides::RECEIVE))
            .ok_or(ECONNREFUSED)?;
        ensure(self.peer().is_none(), EISCONN)?;
        ensure(!self.is_listening(), EINVAL)?;
        ensure(
            target.endpoint.admits(&self.endpoint, target.unaccepted.borrow().len() <= backlog),
            EAGAIN,
        )?;
        let connection = Self::new(target.endpoint.for_connection());
        connection.name.replace(target.name.borrow().clone());
        self.join(&connection, target.peer_identity.get());
        target.unaccepted.borrow_mut().push_back(connection);
        target.endpoint.queue.notify(Events::READABLE);
        Ok(())
    }

    fn listen(&self, backlog: usize) -> Result {
        ensure(self.kind() != SOCK_DGRAM, EOPNOTSUPP)?;
        ensure(self.is_named() && self.peer().is_none(), EINVAL)?;
        self.backlog.set(Some(backlog.min(MAX_BACKLOG)));
        self.peer_identity.set(Identity::effective());
        self.endpoint.notify_room();
        Ok(())
    }

    fn is_listening(&self) -> bool {
        self.backlog.get().is_some()
    }

    fn accept(&self) -> Result<(Rc<dyn Protocol>, Vec<u8>)> {
        ensure(self.kind() != SOCK_DGRAM, EOPNOTSUPP)?;
        ensure(self.is_listening(), EINVAL)?;
        let has_ended = self.endpoint.is_shut(Sides::RECEIVE) && self.endpoint.waits(0);
        let connection = self.unaccepted.borrow_mut().pop_front().ok_or(if has_ended {
            EINVAL
        } else {
            EAGAIN
        })?;
        self.endpoint.notify_room();
        let address = connection.peer_name()?;
        Ok((connection, address))
    }

    fn name(&self) -> Vec<u8> {
        self.name.borrow().encode()
    }

    fn peer_name(&self) -> Result<Vec<u8>> {
        self.peer().map(|peer| peer.name()).ok_or(ENOTCONN)
    }

    fn send(&self, source: &mut dyn Source, envelope: &mut Envelope, flags: u32) -> Result<usize> {
        let (length, is_stream) = (source.remaining(), self.endpoint.is_stream());
        ensure(flags & MSG_OOB == 0 || is_stream && length > 0, EOPNOTSUPP)?;
        if !is_stream {
            self.endpoint.take_error()?;
            self.autobind()?;
        }
        ensure(!self.endpoint.is_shut(Sides::SEND) || self.kind() != SOCK_DGRAM, EPIPE)?;
        let receiver = self.receiver(&envelope.address)?;
        ensure(is_stream || length + HEADROOM <= self.endpoint.options.send_buffer(), EMSGSIZE)?;
        ensure(!self.endpoint.is_shut(Sides::SEND), EPIPE)?;
        self.ensure_accepted_by(&receiver)?;
        ensure(!receiver.endpoint.is_shut(Sides::RECEIVE), EPIPE)?;
        let room = self.room_at(&receiver);
        ensure(
            receiver.endpoint.admits(&self.endpoint, room > 0 || is_stream && length == 0),
            EAGAIN,
        )?;
        envelope.sender.get_or_insert_with(Identity::real);
        envelope.files.mark_in_flight(&receiver.endpoint);
        if is_stream {
            return receiver.endpoint.fill_from(source, room, envelope, flags);
        }
        envelope.address = if self.is_named() { self.name() } else { Vec::new() };
        envelope.arrival = receiver.endpoint.timestamp();
        receiver.endpoint.deliver(Message::take(source, length, envelope)?);
        Ok(length)
    }

    fn receive(&self, sink: &mut dyn Sink, flags: u32) -> Result<Received> {
        let (peer, is_stream) = (self.peer(), self.endpoint.is_stream());
        ensure(
            peer.is_some() || self.kind() == SOCK_DGRAM,
            if is_stream { EINVAL } else { ENOTCONN },
        )?;
        let mut received = self.endpoint.receive(sink, flags)?;
        if let Some(peer) = peer.filter(|peer| is_stream && received.length > 0 && peer.is_named())
        {
            received.envelope.address = peer.name();
        }
        Ok(received)
    }

    fn shutdown(&self, sides: Sides) -> Result {
        self.endpoint.shut_down(sides);
        if let Some(peer) = self.peer().filter(|_| self.kind() != SOCK_DGRAM) {
            peer.endpoint.shut_down(sides.mirrored());
        }
        Ok(())
    }

    fn poll(&self) -> Events {
        let room = match self.peer() {
            _ if self.is_listening() => Events::READABLE.when(!self.unaccepted.borrow().is_empty()),
            None => Events::WRITABLE | Events::HUNG_UP.when(self.kind() != SOCK_DGRAM),
            Some(peer) => {
                let has_room = self.room_at(&peer) > 0
                    && self.unsent_bytes() <= self.endpoint.options.send_buffer() / 4;
                Events::WRITABLE.when(peer.endpoint.admits(&self.endpoint, has_room))
            }
        };
        self.endpoint.poll() | room
    }

    fn unsent_bytes(&self) -> usize {
        self.peer().map_or(0, |peer| peer.endpoint.inbox.borrow().charge())
    }

    fn report(&self, level: u32, name: u32) -> Option<Vec<u8>> {
        ((level, name) == (SOL_SOCKET, SO_PEERCRED))
            .then(|| self.peer_identity.get().shown().as_bytes().to_vec())
    }

    fn close(&self) {
        let has_unread = !self.endpoint.inbox.borrow().is_empty();
        self.hang_up(has_unread);
        rights::collect_garbage();
    }
}
