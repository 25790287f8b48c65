//! Sending and receiving on sockets.

use core::mem::offset_of;

use linux_raw_sys::net::{MSG_CMSG_CLOEXEC, MSG_CTRUNC, MSG_DONTWAIT};

use super::sockets::{MAX_ADDRESS, read_address, write_address};
use crate::io::Source;
use crate::mm::UserBuffer;
use crate::net::{Envelope, Socket};
use crate::prelude::*;
use crate::process::Thread;
use crate::time::{self, Timespec};

/// The most ancillary data that one message may have, as in Linux.
const MAX_CONTROL: usize = 128 * 1024;

/// Makes `recvmmsg` wait for the first message only.
const MSG_WAITFORONE: u32 = 0x10000;

/// `struct msghdr`.
#[derive(Clone, Copy, FromBytes, IntoBytes)]
#[repr(C)]
struct Header {
    name: usize,
    name_length: i32,
    _padding: u32,
    vectors: usize,
    vector_count: usize,
    control: usize,
    control_length: usize,
    flags: u32,
    _end: u32,
}

/// The size of `struct mmsghdr`: a header, and then the length of its message.
const ENTRY: usize = size_of::<Header>() + size_of::<usize>();

impl Header {
    fn buffer(&self, thread: &Thread) -> Result<UserBuffer> {
        ensure(self.vector_count <= UIO_MAXIOV as usize, EMSGSIZE)?;
        UserBuffer::scattered(thread.memory(), self.vectors, self.vector_count)
    }
}

fn addressed(thread: &Thread, address: usize, length: i32) -> Result<Envelope> {
    if address == 0 {
        Ok(Envelope::default())
    } else {
        read_address(thread, address, length).map(Envelope::to)
    }
}

pub async fn sendto(
    thread: &Thread,
    fd: i32,
    buffer: usize,
    count: usize,
    flags: u32,
    address: usize,
    length: i32,
) -> Result<usize> {
    let (mut buffer, file) = (thread.buffer(buffer, count)?, thread.file(fd)?);
    Socket::of(&file)?
        .send_message(thread, &mut buffer, addressed(thread, address, length)?, flags)
        .await
}

pub async fn recvfrom(
    thread: &Thread,
    fd: i32,
    buffer: usize,
    count: usize,
    flags: u32,
    address: usize,
    length: usize,
) -> Result<usize> {
    let (mut buffer, file) = (thread.buffer(buffer, count)?, thread.file(fd)?);
    let received = Socket::of(&file)?.receive_message(thread, &mut buffer, flags).await?;
    if address != 0 {
        write_address(thread, &received.envelope.address, address, length)?;
    }
    Ok(received.length)
}

pub async fn sendmsg(thread: &Thread, fd: i32, address: usize, flags: u32) -> Result<usize> {
    send(thread, Socket::of(&*thread.file(fd)?)?, address, flags).await.map(|(sent, _)| sent)
}

pub async fn recvmsg(thread: &Thread, fd: i32, address: usize, flags: u32) -> Result<usize> {
    receive(thread, Socket::of(&*thread.file(fd)?)?, address, flags).await
}

pub async fn sendmmsg(
    thread: &Thread,
    fd: i32,
    entries: usize,
    count: u32,
    flags: u32,
) -> Result<usize> {
    let file = thread.file(fd)?;
    let socket = Socket::of(&file)?;
    each_entry(thread, entries, count, async |address| send(thread, socket, address, flags).await)
        .await
}

/// As in Linux, the timeout is only looked at after each message.
pub async fn recvmmsg(
    thread: &Thread,
    fd: i32,
    entries: usize,
    count: u32,
    mut flags: u32,
    timeout: usize,
) -> Result<usize> {
    let deadline =
        thread.read_optional(timeout)?.map(Timespec::to_nanoseconds).transpose()?.map(time::after);
    let file = thread.file(fd)?;
    let socket = Socket::of(&file)?;
    let step = async |address| {
        let length = receive(thread, socket, address, flags).await?;
        if flags & MSG_WAITFORONE != 0 {
            flags |= MSG_DONTWAIT;
        }
        let left = deadline.map(time::until);
        thread.write_optional(timeout, &Timespec::from_nanoseconds(left.unwrap_or(0)))?;
        Ok((length, left != Some(0)))
    };
    each_entry(thread, entries, count, step).await
}

/// Gives `step` the address of each entry, stores the length that it returns, and goes on if it
/// says so. Returns how many were done: a failure after the first is a short count.
async fn each_entry(
    thread: &Thread,
    entries: usize,
    count: u32,
    mut step: impl AsyncFnMut(usize) -> Result<(usize, bool)>,
) -> Result<usize> {
    let count = count.min(UIO_MAXIOV) as usize;
    for done in 0..count {
        let address = entries.wrapping_add(done * ENTRY);
        let store = |(length, goes_on)| {
            thread.write(address + size_of::<Header>(), &(length as u32)).map(|()| goes_on)
        };
        match step(address).await.and_then(store) {
            Ok(true) => {}
            Ok(false) => return Ok(done + 1),
            Err(errno) => return ensure(done > 0, errno).map(|()| done),
        }
    }
    Ok(count)
}

/// Returns how many bytes were sent, and whether that was all of them.
async fn send(
    thread: &Thread,
    socket: &Socket,
    address: usize,
    flags: u32,
) -> Result<(usize, bool)> {
    let header: Header = thread.read(address)?;
    let mut envelope = addressed(thread, header.name, header.name_length.min(MAX_ADDRESS as i32))?;
    let mut buffer = header.buffer(thread)?;
    ensure(header.control_length <= MAX_CONTROL, ENOBUFS)?;
    envelope.decode_ancillary(
        thread,
        socket,
        &thread.memory().read_array(header.control, header.control_length)?,
    )?;
    let sent = socket.send_message(thread, &mut buffer, envelope, flags).await?;
    Ok((sent, buffer.remaining() == 0))
}

async fn receive(thread: &Thread, socket: &Socket, address: usize, flags: u32) -> Result<usize> {
    let header: Header = thread.read(address)?;
    ensure(header.name == 0 || header.name_length >= 0, EINVAL)?;
    let received = socket.receive_message(thread, &mut header.buffer(thread)?, flags).await?;
    if header.name != 0 {
        write_address(
            thread,
            &received.envelope.address,
            header.name,
            address + offset_of!(Header, name_length),
        )?;
    }
    let room = if header.control == 0 { 0 } else { header.control_length };
    let (control, is_truncated) = received.envelope.encode_ancillary(thread, socket, room, flags);
    let flags =
        received.flags | flags & MSG_CMSG_CLOEXEC | if is_truncated { MSG_CTRUNC } else { 0 };
    thread.write(header.control, &control[..])?;
    thread.write(address + offset_of!(Header, control_length), &control.len())?;
    thread.write(address + offset_of!(Header, flags), &flags).map(|()| received.length)
}
