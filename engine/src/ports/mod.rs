//! Published ports: the host listens, and each of its clients is connected to a port of a guest.
//!
//! Each port has a thread, its [listener], which owns the sockets. It hands the guest's end of every
//! new [`Connection`](crate::Connection) to whichever thread runs the guest. So a port works the
//! same wherever the VM is, and nothing of it is in a snapshot.

mod bridge;
mod listener;
mod mapping;

use std::io;
use std::os::fd::OwnedFd;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, Weak};
use std::task::{Wake, Waker};
use std::thread::{self, JoinHandle};

use rustix::event::{EventfdFlags, eventfd};

use self::listener::Listener;
pub use self::mapping::PortMapping;
use crate::connection::State;
use crate::{Error, Result, lock};

/// One published port. Dropping it closes the port, and resets the connections that are still open.
pub(crate) struct Publication {
    /// With the host's real port.
    pub mapping: PortMapping,
    shared: Arc<Shared>,
    thread: Option<JoinHandle<()>>,
}

/// What its listener's thread has too.
struct Shared {
    /// Readable when that thread has something to look at.
    bell: OwnedFd,
    is_accepting: AtomicBool,
    is_dropped: AtomicBool,
    /// The connections of which the guest has yet to hear.
    arrivals: Mutex<Vec<Arc<Mutex<State>>>>,
    /// All that hold memory, be it for the client's sake or for the guest's.
    open: Mutex<Vec<Weak<Mutex<State>>>>,
}

/// How far a guest's answers have got, from the least to the furthest.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Delivery {
    /// A client has yet to take some bytes.
    Behind,
    /// The clients have all that there is so far.
    CaughtUp,
    /// There will be no more.
    Complete,
}

impl Publication {
    /// `guest` wakes the thread that must take the arrivals.
    pub fn start(mapping: PortMapping, guest: Waker) -> Result<Self> {
        let socket = mapping.listen()?;
        let host = socket.local_addr().map_err(Error::system("find a port's number"))?;
        let bell = eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK);
        let shared = Arc::new(Shared {
            bell: bell.map_err(Error::system("publish a port"))?,
            is_accepting: true.into(),
            is_dropped: false.into(),
            arrivals: Mutex::default(),
            open: Mutex::default(),
        });
        let listener = Listener::new(socket, shared.clone(), guest);
        let thread = thread::Builder::new().name("thawbox-port".into()).spawn(|| listener.run());
        let thread = Some(thread.map_err(Error::system("start a thread"))?);
        Ok(Self { mapping: PortMapping { host, ..mapping }, shared, thread })
    }

    pub fn take_arrivals(&self) -> Vec<Arc<Mutex<State>>> {
        std::mem::take(&mut lock(&self.shared.arrivals))
    }

    /// Closes the port to new clients.
    pub fn stop_accepting(&self) {
        self.shared.is_accepting.store(false, Ordering::SeqCst);
        self.shared.wake_by_ref();
    }

    /// That of the connection which is furthest behind.
    pub fn delivery(&self) -> Delivery {
        let of = |state: &State| match state.from_guest.is_empty() {
            false => Delivery::Behind,
            true if state.has_ended || state.is_lost || state.is_closed => Delivery::Complete,
            true => Delivery::CaughtUp,
        };
        let open = lock(&self.shared.open);
        let all = open.iter().filter_map(Weak::upgrade).map(|state| of(&lock(&state)));
        all.min().unwrap_or(Delivery::Complete)
    }
}

impl Drop for Publication {
    fn drop(&mut self) {
        self.shared.is_dropped.store(true, Ordering::SeqCst);
        self.shared.wake_by_ref();
        // The caller may want the port at once. A panic has been printed already.
        let _ = self.thread.take().map(JoinHandle::join);
    }
}

impl Shared {
    /// Clears the bell.
    fn hush(&self) -> io::Result<()> {
        match rustix::io::read(&self.bell, &mut [0; size_of::<u64>()]) {
            Ok(_) | Err(rustix::io::Errno::AGAIN) => Ok(()),
            Err(cause) => Err(cause.into()),
        }
    }
}

impl Wake for Shared {
    fn wake(self: Arc<Self>) {
        // It fails only if the count is about to overflow, and then the bell is ringing.
        let _ = rustix::io::write(&self.bell, &1_u64.to_ne_bytes());
    }
}
