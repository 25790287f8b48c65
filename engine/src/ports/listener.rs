//! A published port's thread, which accepts its clients and carries their bytes.

use std::io;
use std::net::{TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::task::{Context, Waker};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
use rustix::net::{SocketFlags, accept_with};

use super::Shared;
use super::bridge::Bridge;
use crate::{Connection, lock};

/// The most connections at once. Further clients wait in the host kernel's backlog.
const MAX_CONNECTIONS: usize = 256;

/// How soon a listener that has no room for a client looks again.
const LOOK_AGAIN: Timespec = Timespec { tv_sec: 0, tv_nsec: 20_000_000 };

pub struct Listener {
    /// `None` once it accepts no more.
    socket: Option<TcpListener>,
    shared: Arc<Shared>,
    guest: Waker,
    bridges: Vec<Bridge>,
    /// A client may be waiting to be accepted.
    is_called: bool,
}

impl Listener {
    pub fn new(socket: TcpListener, shared: Arc<Shared>, guest: Waker) -> Self {
        Self { socket: Some(socket), shared, guest, bridges: Vec::new(), is_called: false }
    }

    pub fn run(mut self) {
        let (waker, mut scratch) = (self.shared.clone().into(), vec![0; 64 << 10]);
        let mut context = Context::from_waker(&waker);
        loop {
            // Read first, so that the last round sees all that came before.
            let is_last = self.shared.is_dropped.load(Ordering::SeqCst);
            self.socket.take_if(|_| is_last || !self.shared.is_accepting.load(Ordering::SeqCst));
            self.accept();
            self.bridges.retain_mut(|bridge| bridge.carry(&mut context, &mut scratch));
            // A wait fails only if the host's kernel has no memory. The clients are then reset.
            if is_last || self.wait().is_err() {
                return;
            }
        }
    }

    fn accept(&mut self) {
        let Some(socket) = self.socket.as_ref().filter(|_| self.is_called) else {
            self.is_called = false;
            return;
        };
        let mut open = lock(&self.shared.open);
        open.retain(|state| state.strong_count() > 0);
        while open.len() < MAX_CONNECTIONS {
            match accept_with(socket, SocketFlags::CLOEXEC | SocketFlags::NONBLOCK) {
                Ok(client) => {
                    let (connection, state) = Connection::new(self.guest.clone());
                    open.push(Arc::downgrade(&state));
                    lock(&self.shared.arrivals).push(state);
                    self.guest.wake_by_ref();
                    self.bridges.push(Bridge::new(TcpStream::from(client), connection));
                }
                Err(Errno::CONNABORTED | Errno::INTR) => {}
                // Anything else is a lack of descriptors or memory, which may pass.
                Err(cause) => {
                    self.is_called = cause != Errno::AGAIN;
                    return;
                }
            }
        }
    }

    fn wait(&mut self) -> io::Result<()> {
        let socket = self.socket.as_ref().filter(|_| !self.is_called);
        let mut watched = vec![PollFd::new(&self.shared.bell, PollFlags::IN)];
        watched.extend(socket.map(|socket| PollFd::new(socket, PollFlags::IN)));
        let first_bridge = watched.len();
        watched.extend(self.bridges.iter().filter_map(Bridge::watch));
        match poll(&mut watched, self.is_called.then_some(&LOOK_AGAIN)) {
            Ok(_) | Err(Errno::INTR) => {}
            Err(cause) => return Err(cause.into()),
        }
        let events = Vec::from_iter(watched.iter().map(PollFd::revents));
        self.is_called |= events[1..first_bridge].iter().any(|events| !events.is_empty());
        let bridges = self.bridges.iter_mut().filter(|bridge| bridge.watch().is_some());
        bridges.zip(&events[first_bridge..]).for_each(|(bridge, &events)| bridge.notice(events));
        if events[0].is_empty() { Ok(()) } else { self.shared.hush() }
    }
}
