//! Making sockets, naming and connecting them, and their options.

use linux_raw_sys::net::{AF_INET, AF_INET6};

use crate::net::{self, Class, Sides, Socket};
use crate::prelude::*;
use crate::process::{Resource, Thread};

/// The size of `struct sockaddr_storage`.
pub(super) const MAX_ADDRESS: usize = 128;

/// No option reads more of its value than this.
const MAX_OPTION: usize = 64;

/// The bits of a socket's type that are not flags. Its flags have the values of `open`'s.
const KIND: u32 = 0xf;
const FLAGS: u32 = O_NONBLOCK | O_CLOEXEC;

/// A size that a program passed as an `int`.
fn size(size: i32) -> Result<usize> {
    size.try_into().map_err(|_| EINVAL)
}

pub(super) fn read_address(thread: &Thread, address: usize, length: i32) -> Result<Vec<u8>> {
    ensure(size(length)? <= MAX_ADDRESS, EINVAL)?;
    thread.memory().read_array(address, length as usize)
}

/// Stores as much of `name` as the `int` at `length` allows, and then its whole length there.
pub(super) fn write_address(thread: &Thread, name: &[u8], address: usize, length: usize) -> Result {
    thread.write(address, &name[..name.len().min(size(thread.read(length)?)?)])?;
    thread.write(length, &(name.len() as u32))
}

fn class(family: u32, kind: u32, protocol: u32) -> Result<Class> {
    only_flags(kind, KIND | FLAGS).map(|()| Class { family, kind: kind & KIND, protocol })
}

pub fn socket(thread: &Thread, family: u32, kind: u32, protocol: u32) -> Result<i32> {
    thread.install(net::open(class(family, kind, protocol)?, kind & FLAGS)?, kind)
}

pub fn socketpair(thread: &Thread, family: u32, kind: u32, protocol: u32, fds: usize) -> Result {
    thread.install_pair(net::pair(class(family, kind, protocol)?, kind & FLAGS)?, kind, fds)
}

pub fn bind(thread: &Thread, fd: i32, address: usize, length: i32) -> Result {
    let file = thread.file(fd)?;
    let (socket, address) = (Socket::of(&file)?, read_address(thread, address, length)?);
    let family = socket.endpoint().class.family;
    if matches!(family, AF_INET | AF_INET6) {
        let port = net::parse_inet_address(family, &address)?.port();
        let is_privileged = (1..net::FIRST_UNPRIVILEGED.get()).contains(&port.into());
        ensure(!is_privileged || thread.process.credentials().can(CAP_NET_BIND_SERVICE), EACCES)?;
    }
    socket.bind(&address)
}

pub fn listen(thread: &Thread, fd: i32, backlog: u32) -> Result {
    Socket::of(&*thread.file(fd)?)?.listen(backlog as usize)
}

pub async fn connect(thread: &Thread, fd: i32, address: usize, length: i32) -> Result {
    Socket::of(&*thread.file(fd)?)?
        .connect_to(thread, &read_address(thread, address, length)?)
        .await
}

pub async fn accept(
    thread: &Thread,
    fd: i32,
    address: usize,
    length: usize,
    flags: u32,
) -> Result<i32> {
    let listener = thread.file(fd)?;
    only_flags(flags, FLAGS)?;
    let socket = Socket::of(&listener)?;
    // A server that has run out of descriptors must find the connection still waiting.
    thread
        .process
        .descriptors()
        .lowest_free(0..thread.process.limit(Resource::OpenFiles) as usize)?;
    let (file, name) = socket.next_connection(thread, flags).await?;
    if address != 0 {
        write_address(thread, &name, address, length)?;
    }
    thread.install(file, flags)
}

pub fn getsockname(thread: &Thread, fd: i32, address: usize, length: usize) -> Result {
    write_address(thread, &Socket::of(&*thread.file(fd)?)?.name(), address, length)
}

pub fn getpeername(thread: &Thread, fd: i32, address: usize, length: usize) -> Result {
    write_address(thread, &Socket::of(&*thread.file(fd)?)?.peer_name()?, address, length)
}

pub fn shutdown(thread: &Thread, fd: i32, how: u32) -> Result {
    let sides = [Sides::RECEIVE, Sides::SEND, Sides::all()].get(how as usize).copied();
    Socket::of(&*thread.file(fd)?)?.shutdown(sides.ok_or(EINVAL)?)
}

pub fn setsockopt(
    thread: &Thread,
    fd: i32,
    level: u32,
    option: u32,
    value: usize,
    length: i32,
) -> Result {
    Socket::of(&*thread.file(fd)?)?.set_option(
        level,
        option,
        &thread.memory().read_array(value, size(length)?.min(MAX_OPTION))?,
    )
}

pub fn getsockopt(
    thread: &Thread,
    fd: i32,
    level: u32,
    option: u32,
    address: usize,
    length: usize,
) -> Result {
    let mut value = Socket::of(&*thread.file(fd)?)?.option(level, option)?;
    value.truncate(size(thread.read(length)?)?);
    write_address(thread, &value, address, length)
}
