//! POSIX message queues.

use super::clocks::Event;
use crate::ipc::namespace;
use crate::ipc::posix::{Announcer, Ending, PRIORITIES, Queue, Registration, Shape};
use crate::mm::oom;
use crate::net::Socket;
use crate::prelude::*;
use crate::process::Thread;
use crate::signal::{self, Info};
use crate::time::{Clock, Deadline};
use crate::vfs::Direction;

/// `struct mq_attr`.
#[derive(Default, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Attributes {
    flags: u64,
    most_messages: u64,
    message_size: u64,
    count: u64,
    _reserved: [u64; 4],
}

pub fn open(thread: &Thread, name: usize, flags: u32, mode: u32, attributes: usize) -> Result<i32> {
    let shape = thread.read_optional::<Attributes>(attributes)?;
    let shape = shape.map(|it| Shape { messages: it.most_messages, size: it.message_size });
    let (name, permissions) = (read_name(thread, name)?, mode & !thread.caller().umask);
    namespace().posix.open(thread, &name, flags, permissions, shape)
}

pub fn unlink(thread: &Thread, name: usize) -> Result {
    namespace().posix.unlink(&thread.process.credentials(), &read_name(thread, name)?)
}

fn read_name(thread: &Thread, address: usize) -> Result<Vec<u8>> {
    thread.read_path(address).and_then(|name| ensure(!name.is_empty(), ENOENT).map(|()| name))
}

pub async fn send(
    thread: &Thread,
    fd: i32,
    address: usize,
    length: usize,
    priority: u32,
    timeout: usize,
) -> Result {
    let deadline = Deadline::read(thread, Clock::Realtime, timeout)?;
    ensure(priority < PRIORITIES, EINVAL)?;
    let file = thread.file(fd)?;
    let queue = Queue::of(&file)?;
    ensure(file.allows(Direction::Write), EBADF)?;
    ensure(length as u64 <= queue.shape.size, EMSGSIZE)?;
    oom::make_room_in_heap(length)?;
    let text = thread.memory().read_array(address, length)?;
    queue.wait(thread, &file, Direction::Write, deadline).await?;
    queue.push(&thread.process, priority, text);
    Ok(())
}

pub async fn receive(
    thread: &Thread,
    fd: i32,
    address: usize,
    room: usize,
    priority_at: usize,
    timeout: usize,
) -> Result<usize> {
    let (deadline, file) = (Deadline::read(thread, Clock::Realtime, timeout)?, thread.file(fd)?);
    let queue = Queue::of(&file)?;
    ensure(file.allows(Direction::Read), EBADF)?;
    ensure(room as u64 >= queue.shape.size, EMSGSIZE)?;
    queue.wait(thread, &file, Direction::Read, deadline).await?;
    let (priority, text) = queue.pop().ok_or(EAGAIN)?;
    thread.write_optional(priority_at, &priority)?;
    thread.write(address, &text[..]).map(|()| text.len())
}

pub fn notify(thread: &Thread, fd: i32, event: usize) -> Result {
    let event = thread.read_optional::<Event>(event)?;
    let on_end = event.as_ref().map(|event| announcer(thread, event)).transpose()?;
    let file = thread.file(fd)?;
    let queue = Queue::of(&file)?;
    let Some((event, on_end)) = event.zip(on_end) else {
        queue.withdraw(&thread.process);
        return Ok(());
    };
    queue.register(Registration {
        process: Rc::downgrade(&thread.process),
        file: Rc::downgrade(&file),
        kind_and_signal: (event.kind, if event.kind == SIGEV_SIGNAL { event.signal } else { 0 }),
        on_end,
    })
}

/// What tells the caller, in the way that `event` asks for.
fn announcer(thread: &Thread, &Event { value, signal, kind, .. }: &Event) -> Result<Announcer> {
    let process = Rc::downgrade(&thread.process);
    Ok(match kind {
        SIGEV_NONE => Box::new(|_| {}),
        SIGEV_SIGNAL if signal <= signal::LAST => Box::new(move |ending| {
            if let (Ending::MessageFrom(sender), Some(process), 1..) =
                (ending, process.upgrade(), signal)
            {
                let mut info = Info::from_process(signal, SI_MESGQ, sender);
                info.details[1] = value;
                process.signal(info);
            }
        }),
        // The C library has a thread that waits on a netlink socket for a cookie of its own.
        SIGEV_THREAD => {
            let (mut cookie, socket) =
                (thread.read::<[u8; 32]>(value as usize)?, thread.file(signal as i32)?);
            let deliver = Socket::of(&socket)?.netlink_inbox()?;
            Box::new(move |ending| {
                cookie[31] = if matches!(ending, Ending::Withdrawn) { 2 } else { 1 };
                deliver(&cookie);
            })
        }
        _ => return Err(EINVAL),
    })
}

pub fn getsetattr(thread: &Thread, fd: i32, new: usize, old: usize) -> Result {
    let new = thread.read_optional::<Attributes>(new)?.map(|new| new.flags);
    ensure(new.is_none_or(|flags| flags & !u64::from(O_NONBLOCK) == 0), EINVAL)?;
    let file = thread.file(fd)?;
    let queue = Queue::of(&file)?;
    let attributes = Attributes {
        flags: (file.flags.get() & O_NONBLOCK).into(),
        most_messages: queue.shape.messages,
        message_size: queue.shape.size,
        count: queue.count(),
        ..Attributes::default()
    };
    file.flags.update(|flags| new.map_or(flags, |new| flags & !O_NONBLOCK | new as u32));
    thread.write_optional(old, &attributes)
}
