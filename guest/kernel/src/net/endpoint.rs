//! The part of a socket that every protocol has, and that its peers can reach.

use linux_raw_sys::net::*;

use super::inbox::{Inbox, Message, Reading};
use super::options::Options;
use super::{Class, Envelope, Network, Received};
use crate::io::{Sink, Source};
use crate::prelude::*;
use crate::sched::{Events, WaitQueue};
use crate::signal::Info;
use crate::vfs::File;

bitflags::bitflags! {
    /// The directions that have been shut down.
    #[derive(Clone, Copy, Default, PartialEq, Eq)]
    pub struct Sides: u32 {
        const RECEIVE = 1;
        const SEND = 2;
    }
}

impl Sides {
    /// The same directions as the other end sees them.
    pub fn mirrored(self) -> Self {
        Self::from_bits_truncate(self.bits() << 1 | self.bits() >> 1)
    }
}

/// Where a socket's bytes and news arrive. It outlives the socket for as long as a peer holds it.
pub struct Endpoint {
    pub class: Class,
    pub network: Network,
    pub options: Options,
    pub inbox: RefCell<Inbox>,
    pub queue: WaitQueue,
    pub shut: Cell<Sides>,
    /// What the next call fails with.
    pub error: Cell<Option<Errno>>,
    /// The socket's file. Until a connection is accepted, it belongs to that of its listener.
    pub file: RefCell<Weak<File>>,
    is_closed: Cell<bool>,
    /// The endpoints that have found no room here, by address.
    starved: RefCell<BTreeMap<usize, Weak<Endpoint>>>,
}

impl Endpoint {
    pub fn new(class: Class) -> Rc<Self> {
        Self::with(class, Network::current(), Options::new(class), Weak::new())
    }

    /// The endpoint of a connection to this one, which listens.
    pub fn for_connection(&self) -> Rc<Self> {
        Self::with(
            self.class,
            self.network.clone(),
            self.options.clone(),
            self.file.borrow().clone(),
        )
    }

    fn with(class: Class, network: Network, options: Options, file: Weak<File>) -> Rc<Self> {
        Rc::new(Self {
            class,
            network,
            options,
            inbox: RefCell::default(),
            queue: WaitQueue::default(),
            shut: Cell::default(),
            error: Cell::new(None),
            file: RefCell::new(file),
            is_closed: Cell::new(false),
            starved: RefCell::default(),
        })
    }

    pub fn owner(&self) -> Option<Rc<File>> {
        self.file.borrow().upgrade()
    }

    pub fn is_stream(&self) -> bool {
        self.class.kind == SOCK_STREAM
    }

    pub fn is_closed(&self) -> bool {
        self.is_closed.get()
    }

    pub fn is_shut(&self, sides: Sides) -> bool {
        self.shut.get().contains(sides)
    }

    /// Whether a call with these `MSG_` flags is going to wait.
    pub fn waits(&self, flags: u32) -> bool {
        flags & MSG_DONTWAIT == 0 && self.owner().is_some_and(|file| !file.has_flag(O_NONBLOCK))
    }

    /// Whether there is no point in waiting for more than has arrived.
    pub fn has_ended(&self) -> bool {
        self.is_shut(Sides::RECEIVE) || self.error.get().is_some()
    }

    pub fn shut_down(&self, sides: Sides) {
        self.shut.update(|shut| shut | sides);
        self.queue.wake();
        self.notify_room();
    }

    pub fn fail(&self, errno: Errno) {
        self.error.set(Some(errno));
        self.queue.wake();
    }

    /// Fails with the pending error, once.
    pub fn take_error(&self) -> Result {
        self.error.take().map_or(Ok(()), Err)
    }

    pub fn close(&self) {
        self.is_closed.set(true);
        drop(self.inbox.take());
        self.notify_room();
    }

    /// Returns `has_room`. If there is none, `sender` is notified when there may be.
    pub fn admits(&self, sender: &Rc<Self>, has_room: bool) -> bool {
        if !has_room {
            let mut starved = self.starved.borrow_mut();
            let is_new = starved.insert(Rc::as_ptr(sender).addr(), Rc::downgrade(sender)).is_none();
            if is_new && starved.len().is_power_of_two() {
                starved.retain(|_, sender| sender.strong_count() > 0);
            }
        }
        has_room
    }

    pub fn notify_room(&self) {
        for sender in self.starved.take().values().filter_map(Weak::upgrade) {
            sender.queue.notify(Events::WRITABLE);
        }
    }

    /// The time of day, if messages are to be stamped with it.
    pub fn timestamp(&self) -> Option<u64> {
        [SO_TIMESTAMP, SO_TIMESTAMPNS]
            .iter()
            .any(|&name| self.options.is_on(SOL_SOCKET, name))
            .then(frame::clock::realtime)
    }

    /// Queues a whole message.
    pub fn deliver(&self, message: Message) {
        self.inbox.borrow_mut().push(message);
        self.queue.notify(Events::READABLE);
    }

    /// Queues up to `room` bytes of a stream. With `MSG_OOB`, the last of `source` is urgent.
    pub fn fill_from(
        &self,
        source: &mut dyn Source,
        room: usize,
        envelope: &mut Envelope,
        flags: u32,
    ) -> Result<usize> {
        let is_urgent = flags & MSG_OOB != 0;
        if is_urgent && source.remaining() == 1 {
            let message = Message::take(source, 1, envelope)?;
            self.inbox.borrow_mut().push_urgent(message, self.reading(0));
            self.queue.notify(Events::READABLE | Events::URGENT);
            self.owner().inspect(|file| file.sigio().deliver(Info::from_kernel(SIGURG)));
            return Ok(1);
        }
        let count = room.min(source.remaining().saturating_sub(is_urgent.into()));
        let count = self.inbox.borrow_mut().append(source, count, envelope)?;
        self.queue.notify(Events::READABLE.when(count > 0));
        Ok(count)
    }

    /// Takes what has arrived. At the end, that is nothing.
    pub fn receive(&self, sink: &mut dyn Sink, flags: u32) -> Result<Received> {
        let reading = self.reading(flags);
        if flags & MSG_OOB != 0 {
            ensure(self.is_stream(), EOPNOTSUPP)?;
            return self.inbox.borrow_mut().read_urgent(sink, reading);
        }
        let received = if self.is_stream() {
            let available = self.inbox.borrow().stream_bytes(reading);
            if available == 0 {
                self.take_error()?;
                return ensure(self.is_shut(Sides::RECEIVE), EAGAIN).map(|()| Received::default());
            }
            let least = if flags & MSG_WAITALL != 0 && reading.peeks {
                usize::MAX
            } else {
                self.options.low_mark()
            };
            ensure(
                available >= least.min(sink.room()) || self.has_ended() || !self.waits(flags),
                EAGAIN,
            )?;
            self.inbox.borrow_mut().read_stream(sink, reading)
        } else {
            self.take_error()?;
            let Some(message) = self.inbox.borrow_mut().next_message(reading) else {
                let reports_end = self.class.kind == SOCK_SEQPACKET || self.waits(flags);
                return ensure(self.is_shut(Sides::RECEIVE) && reports_end, EAGAIN)
                    .map(|()| Received::default());
            };
            message.open(sink, flags & MSG_TRUNC != 0)
        };
        self.notify_room();
        received
    }

    /// The answer to `FIONREAD`.
    pub fn readable_bytes(&self) -> usize {
        let inbox = self.inbox.borrow();
        match self.class.kind {
            SOCK_STREAM | SOCK_SEQPACKET => inbox.stream_bytes(self.reading(0)),
            _ => inbox.first_length(),
        }
    }

    /// Everything that `poll` reports but whether there is room to send.
    pub fn poll(&self) -> Events {
        let inbox = self.inbox.borrow();
        let has_enough = if self.is_stream() {
            self.readable_bytes() >= self.options.low_mark()
        } else {
            !inbox.is_empty()
        };
        Events::READABLE.when(has_enough)
            | Events::URGENT.when(inbox.has_urgent_byte())
            | (Events::READABLE | Events::READ_HUNG_UP).when(self.is_shut(Sides::RECEIVE))
            | Events::HUNG_UP.when(self.is_shut(Sides::all()))
            | Events::ERROR.when(self.error.get().is_some())
    }

    fn reading(&self, flags: u32) -> Reading {
        Reading {
            peeks: flags & MSG_PEEK != 0,
            takes_urgent_inline: self.options.is_on(SOL_SOCKET, SO_OOBINLINE),
            tells_senders_apart: self.options.is_on(SOL_SOCKET, SO_PASSCRED),
        }
    }
}
