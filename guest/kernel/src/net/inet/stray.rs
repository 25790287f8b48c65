//! TCP connections for which nobody listens. They are refused, unless a task of the kernel's takes them.

use core::net::SocketAddr;

use linux_raw_sys::net::{SO_DONTROUTE, SOL_SOCKET};

use super::connection::{Connection, Phase};
use super::tcp::Tcp;
use crate::net::Socket;
use crate::prelude::*;
use crate::vfs::File;

/// Is given each stray connection, inside its client's `connect`.
pub type Catcher = Rc<dyn Fn(Stray)>;

frame::global! {
    static CATCHER: RefCell<Option<Catcher>> = RefCell::default();
}

pub fn catch_strays(catcher: Option<Catcher>) {
    CATCHER.replace(catcher);
}

/// The server's end of a connection whose client is still waiting. Dropping it refuses the client.
pub struct Stray(Rc<Connection>);

impl Stray {
    pub(super) fn offer(connection: Connection) {
        // This end has its client's options.
        let stays_here = connection.near.options.is_on(SOL_SOCKET, SO_DONTROUTE);
        let (stray, catcher) = (Self(Rc::new(connection)), CATCHER.borrow().clone());
        if let Some(catcher) = catcher.filter(|_| !stays_here) {
            catcher(stray);
        }
    }

    /// What its client has asked for.
    pub fn address(&self) -> SocketAddr {
        self.0.route.local
    }

    /// Gives the server's socket, unless the client has given up.
    pub fn accept(self, flags: u32) -> Option<Rc<File>> {
        (self.0.phase() == Phase::Waiting).then(|| {
            self.0.establish();
            Socket::file(Rc::new(Tcp::accepted(self.0.clone(), None)), flags)
        })
    }
}

impl Drop for Stray {
    fn drop(&mut self) {
        if self.0.phase() == Phase::Waiting {
            self.0.reset();
        }
    }
}
