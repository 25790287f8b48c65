//! TCP connections between programs and the host. To a program, the host is a peer on loopback.

use core::net::{Ipv4Addr, Ipv6Addr, SocketAddr};

use abi::message::{Failure, Reply};
use abi::packet::Kind;
use linux_raw_sys::net::*;

use super::pump::{Input, Output};
use crate::channel::stream::{Incoming, Pair, offer_pair};
use crate::net::{self, Class, MAX_BACKLOG, Sides, Socket, encode_inet_address};
use crate::prelude::*;
use crate::sched;
use crate::vfs::File;

frame::global! {
    /// The only lasting references to the host's listeners, so that they can close at once.
    static LISTENERS: RefCell<Vec<Rc<File>>> = RefCell::default();
}

pub fn listen(port: u16) -> Reply {
    let listening = || {
        let (file, address) = socket_for((Ipv4Addr::LOCALHOST, port).into())?;
        let socket = Socket::of(&file)?;
        socket.set_option(SOL_SOCKET, SO_REUSEADDR, 1i32.as_bytes())?;
        socket.bind(&address)?;
        socket.listen(MAX_BACKLOG).map(|()| file.clone())
    };
    let file = listening().map_err(|Errno(errno)| Failure::Port { port, errno })?;
    sched::spawn_service(accept_all(Rc::downgrade(&file), port));
    LISTENERS.borrow_mut().push(file);
    Ok(())
}

pub fn close_all() {
    LISTENERS.take();
}

pub async fn connect(port: u16, pair: Pair) -> Reply {
    // A server that binds "localhost" may have got either address.
    let file = match dial((Ipv4Addr::LOCALHOST, port).into(), &pair.0).await {
        Err(ECONNREFUSED) => dial((Ipv6Addr::LOCALHOST, port).into(), &pair.0).await,
        dialled => dialled,
    };
    let file = file.inspect_err(|_| pair.1.abandon());
    sched::spawn_service(relay(
        file.map_err(|Errno(errno)| Failure::Port { port, errno })?,
        pair,
        Incoming::is_abandoned,
    ));
    Ok(())
}

fn socket_for(address: SocketAddr) -> Result<(Rc<File>, Vec<u8>)> {
    let family = if address.is_ipv4() { AF_INET } else { AF_INET6 };
    let file = net::open(Class { family, kind: SOCK_STREAM, protocol: 0 }, O_NONBLOCK)?;
    Ok((file, encode_inet_address(family, address)))
}

/// Waits for room in the server's backlog, for as long as the host does.
async fn dial(address: SocketAddr, from_host: &Incoming) -> Result<Rc<File>> {
    let (file, address) = socket_for(address)?;
    let socket = Socket::of(&file)?;
    // Were it diverted, the host's clients would reach the host's own ports.
    socket.set_option(SOL_SOCKET, SO_DONTROUTE, 1i32.as_bytes())?;
    loop {
        match socket.connect(&address) {
            Err(EINPROGRESS) => {}
            Err(EALREADY) if from_host.is_cut() => return Err(ECONNABORTED),
            Err(EALREADY) => {
                from_host.queue().add_waiter();
                socket.endpoint().queue.wait().await;
            }
            outcome => return outcome.map(|()| file.clone()),
        }
    }
}

async fn accept_all(listener: Weak<File>, port: u16) {
    let accept_waiting = || {
        let file = listener.upgrade()?;
        let socket = Socket::of(&file).ok()?;
        while let Ok((accepted, _)) = socket.accept() {
            let pair = offer_pair(Kind::Connection, &port.to_le_bytes());
            sched::spawn_service(relay(
                Socket::file(accepted, O_NONBLOCK),
                pair,
                Incoming::is_abandoned,
            ));
        }
        socket.endpoint().queue.add_waiter();
        Some(())
    };
    while accept_waiting().is_some() {
        sched::park().await;
    }
}

/// Moves bytes both ways until each way has ended. A reset from either side is passed on, and
/// `is_reset` says what counts as one from the host.
pub async fn relay(file: Rc<File>, (from_host, to_host): Pair, is_reset: fn(&Incoming) -> bool) {
    let Ok(socket) = Socket::of(&file) else { return };
    let mut input = Some(Input { stream: from_host, file: file.clone() });
    let mut output = Some(Output { file: file.clone(), stream: to_host, left: usize::MAX });
    let mut was_reset = false;
    loop {
        if let Some(input) = input.as_ref().filter(|input| is_reset(&input.stream)) {
            // What came before the reset can still be read.
            input.pump();
            // With no time to linger, the close is a reset.
            let _ = socket.set_option(SOL_SOCKET, SO_LINGER, [1i32, 0].as_bytes());
            return;
        }
        // The first read or write takes the error away.
        was_reset |= socket.endpoint().error.get() == Some(ECONNRESET);
        if input.take_if(|input| !input.pump()).is_some() {
            // It fails only if the connection is over already.
            let _ = socket.shutdown(Sides::SEND);
        }
        if let Some(output) = output.take_if(|output| !output.pump())
            && was_reset
        {
            output.stream.abandon();
        }
        if input.is_none() && output.is_none() {
            return;
        }
        sched::park().await;
    }
}
