//! A socket as an open file, and what each protocol must supply to be one.

use linux_raw_sys::ioctl::*;
use linux_raw_sys::net::*;

use super::endpoint::{Endpoint, Sides};
use super::{Envelope, Received, interface};
use crate::io::{Sink, Source};
use crate::prelude::*;
use crate::process::Thread;
use crate::sched::{Events, WaitQueue};
use crate::vfs::pseudo::{Opaque, SUPERBLOCKS};
use crate::vfs::{Direction, File, FileOps, Inode};

/// The rules of one kind of socket. Addresses are the bytes of a `struct sockaddr`. As with any
/// [`FileOps`], a method that would have to wait fails with `EAGAIN`.
pub trait Protocol {
    fn endpoint(&self) -> &Rc<Endpoint>;

    fn bind(&self, address: &[u8]) -> Result;

    fn connect(&self, address: &[u8]) -> Result;

    /// Starts to take connections, of which one more than `backlog` may wait to be accepted.
    fn listen(&self, _backlog: usize) -> Result {
        Err(EOPNOTSUPP)
    }

    fn is_listening(&self) -> bool {
        false
    }

    /// The oldest waiting connection, and the address that it came from.
    fn accept(&self) -> Result<(Rc<dyn Protocol>, Vec<u8>)> {
        Err(EOPNOTSUPP)
    }

    fn name(&self) -> Vec<u8>;

    fn peer_name(&self) -> Result<Vec<u8>>;

    /// Sends one message, or as much of a stream as fits. The files of `envelope` are taken out
    /// once they are sent.
    fn send(&self, source: &mut dyn Source, envelope: &mut Envelope, flags: u32) -> Result<usize>;

    fn receive(&self, sink: &mut dyn Sink, flags: u32) -> Result<Received> {
        self.endpoint().receive(sink, flags)
    }

    fn shutdown(&self, sides: Sides) -> Result;

    fn poll(&self) -> Events {
        self.endpoint().poll() | Events::WRITABLE
    }

    /// Sends what `MSG_MORE` has held back.
    fn push(&self) {}

    /// How many of the bytes that were sent still take up the send buffer.
    fn unsent_bytes(&self) -> usize {
        0
    }

    /// The value of an option that reports the protocol's own state.
    fn report(&self, _level: u32, _name: u32) -> Option<Vec<u8>> {
        None
    }

    /// The socket's last descriptor is gone.
    fn close(&self) {}
}

/// A socket's object.
pub struct Socket(Rc<dyn Protocol>);

impl Socket {
    /// Makes the one file of `protocol`, with the status flags of `flags`.
    pub fn file(protocol: Rc<dyn Protocol>, flags: u32) -> Rc<File> {
        let inode = Inode::fresh(&SUPERBLOCKS.sockets, S_IFSOCK | 0o777, Opaque);
        inode.set_label(format!("socket:[{}]", inode.number).as_bytes());
        let file = File::new(inode, Box::new(Self(protocol.clone())), flags | O_RDWR);
        protocol.endpoint().file.replace(Rc::downgrade(&file));
        file
    }

    /// The socket that `file` is.
    pub fn of(file: &File) -> Result<&Self> {
        file.downcast().ok_or(ENOTSOCK)
    }

    pub fn option(&self, level: u32, name: u32) -> Result<Vec<u8>> {
        let endpoint = self.endpoint();
        let number = match (level, name) {
            (SOL_SOCKET, SO_DOMAIN) => endpoint.class.family,
            (SOL_SOCKET, SO_TYPE) => endpoint.class.kind,
            (SOL_SOCKET, SO_PROTOCOL) => endpoint.class.protocol,
            (SOL_SOCKET, SO_ACCEPTCONN) => self.is_listening().into(),
            (SOL_SOCKET, SO_ERROR) => endpoint.error.take().map_or(0, |errno| errno.0.into()),
            _ => {
                return self
                    .report(level, name)
                    .map_or_else(|| endpoint.options.get(level, name), Ok);
            }
        };
        Ok(number.as_bytes().to_vec())
    }

    pub fn set_option(&self, level: u32, name: u32, value: &[u8]) -> Result {
        let before = self.0.poll();
        self.endpoint().options.set(level, name, value)?;
        if level == SOL_TCP {
            self.push();
        }
        // A larger buffer or a lower mark may have made the socket ready.
        self.endpoint().queue.notify(self.0.poll() - before);
        Ok(())
    }
}

impl core::ops::Deref for Socket {
    type Target = dyn Protocol;

    fn deref(&self) -> &Self::Target {
        &*self.0
    }
}

impl FileOps for Socket {
    fn read(&self, _: u64, sink: &mut dyn Sink) -> Result<usize> {
        if sink.room() == 0 {
            Ok(0)
        } else {
            self.0.receive(sink, 0).map(|received| received.length)
        }
    }

    fn write(&self, _: u64, source: &mut dyn Source) -> Result<usize> {
        self.0.send(source, &mut Envelope::default(), 0)
    }

    fn poll(&self) -> Events {
        self.0.poll()
    }

    fn queue(&self) -> Option<&WaitQueue> {
        Some(&self.endpoint().queue)
    }

    fn signal_queue(&self) -> Option<&WaitQueue> {
        self.queue()
    }

    fn signal_reason(&self, events: Events) -> Option<u32> {
        let endpoint = self.endpoint();
        if events != Events::all() {
            let reasons = [(Events::READABLE, POLL_IN), (Events::WRITABLE, POLL_OUT)];
            reasons.into_iter().find_map(|(it, reason)| events.contains(it).then_some(reason))
        } else if endpoint.error.get().is_some() {
            Some(POLL_ERR)
        } else if endpoint.is_shut(Sides::all()) {
            Some(POLL_HUP)
        } else {
            endpoint.is_shut(Sides::RECEIVE).then_some(POLL_IN)
        }
    }

    fn timeout(&self, direction: Direction) -> Option<u64> {
        self.endpoint().options.timeout(direction).get()
    }

    fn readable_bytes(&self) -> Result<usize> {
        ensure(!self.is_listening(), EINVAL).map(|()| self.endpoint().readable_bytes())
    }

    fn ioctl(&self, thread: &Thread, request: u32, argument: usize) -> Result<usize> {
        let answer = |number: usize| thread.write(argument, &(number as u32));
        let endpoint = self.endpoint();
        let file = endpoint.owner().ok_or(EBADF)?;
        match request {
            TIOCOUTQ => answer(self.unsent_bytes()),
            SIOCATMARK if endpoint.is_stream() => {
                answer(endpoint.inbox.borrow().is_at_mark().into())
            }
            FIOSETOWN | SIOCSPGRP => {
                file.sigio().set_signed_owner(&thread.process, thread.read(argument)?)
            }
            FIOGETOWN | SIOCGPGRP => answer(file.sigio().signed_owner() as usize),
            _ => interface::ioctl(thread, &endpoint.network, request, argument),
        }
        .map(|()| 0)
    }
}

impl Drop for Socket {
    fn drop(&mut self) {
        self.0.close();
        self.endpoint().close();
    }
}
