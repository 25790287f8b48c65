//! `io_setup` and the other calls of Linux's native asynchronous I/O.

use core::mem::offset_of;

use super::transfer::{check, offset, read_with, write_with};
use crate::event::EventFd;
use crate::fs::tmpfs;
use crate::mm::{Area, Backing, Placement, UserBuffer};
use crate::prelude::*;
use crate::process::Thread;
use crate::sched::Events;
use crate::time::{self, Timespec};
use crate::vfs::aio::{Context, Event, Ticket};
use crate::vfs::{Direction, File};

const READ: u16 = 0;
const WRITE: u16 = 1;
const SYNC: u16 = 2;
const SYNC_DATA: u16 = 3;
const POLL: u16 = 5;
const READ_PIECES: u16 = 7;
const WRITE_PIECES: u16 = 8;

/// The flag of a request that has an eventfd.
const NOTIFIES: u32 = 1;

/// `struct iocb`.
#[derive(FromBytes, IntoBytes)]
#[repr(C)]
struct Request {
    data: u64,
    key: u32,
    transfer_flags: u32,
    operation: u16,
    _priority: u16,
    fd: i32,
    buffer: usize,
    count: usize,
    offset: i64,
    reserved: u64,
    flags: u32,
    eventfd: i32,
}

pub fn setup(thread: &Thread, count: u32, address: usize) -> Result {
    ensure(thread.read::<usize>(address)? == 0, EINVAL)?;
    let (memory, inode) = (thread.memory(), tmpfs::unnamed_file(b"[aio]"));
    let range = memory.place(Placement::Near(0), Context::ring_size(count)?)?;
    thread.write(address, &range.start)?;
    Context::create(&memory, inode.clone(), range.clone(), count)?;
    let backing = Backing::File { inode, first_page: 0 };
    memory.map(Area { is_shared: true, ..Area::new(range, PROT_READ | PROT_WRITE, backing) });
    Ok(())
}

pub fn destroy(thread: &Thread, name: usize) -> Result {
    let context = Context::find(&thread.memory(), name)?;
    context.destroy(&thread.memory());
    super::memory::munmap(thread, context.range.start, context.range.len())
}

pub async fn submit(thread: &Thread, name: usize, count: i64, list: usize) -> Result<usize> {
    let (count, context) = (offset(count)? as usize, Context::find(&thread.memory(), name)?);
    for done in 0..count {
        let entry = list.wrapping_add(done * size_of::<usize>());
        if let Err(errno) = Box::pin(submit_one(thread, &context, entry)).await {
            return ensure(done > 0, errno).map(|()| done);
        }
    }
    Ok(count)
}

/// Fails if the request is malformed. What goes wrong in carrying it out is its event's result.
async fn submit_one(thread: &Thread, context: &Rc<Context>, entry: usize) -> Result {
    let address: usize = thread.read(entry)?;
    let request: Request = thread.read(address)?;
    ensure(request.reserved == 0 && request.count as isize >= 0, EINVAL)?;
    let file = thread.file(request.fd)?;
    let eventfd = (request.flags & NOTIFIES != 0).then(|| thread.file(request.eventfd));
    let eventfd = eventfd.transpose()?;
    ensure(eventfd.iter().all(|file| file.downcast::<EventFd>().is_some()), EINVAL)?;
    let notify = move || eventfd.iter().filter_map(|it| it.downcast()).for_each(EventFd::signal);
    let ticket = Ticket { address, data: request.data, notify: Box::new(notify) };
    thread.write(address + offset_of!(Request, key), &0u32)?;

    let (flags, inode) = (request.transfer_flags, &file.inode);
    let is_bare = request.offset == 0 && request.count == 0 && flags == 0;
    let outcome = match request.operation {
        READ | READ_PIECES => {
            let (at, buffer) = request.transfer(thread, &file, Direction::Read)?;
            context.reserve()?;
            read_with(thread, &file, at, buffer, flags).await
        }
        WRITE | WRITE_PIECES => {
            let (at, buffer) = request.transfer(thread, &file, Direction::Write)?;
            context.reserve()?;
            write_with(thread, &file, at, buffer, flags).await
        }
        SYNC | SYNC_DATA if is_bare && request.buffer == 0 => {
            ensure(matches!(inode.kind(), S_IFREG | S_IFDIR), EINVAL)?;
            context.reserve()?;
            inode.ops().sync(inode).map(|()| 0)
        }
        POLL if is_bare && request.buffer <= u16::MAX.into() => {
            let wanted = Events::from_bits_retain(request.buffer as u32);
            return context.reserve().map(|()| context.poll(ticket, file, wanted));
        }
        _ => return Err(EINVAL),
    };
    context.complete(&ticket, outcome);
    Ok(())
}

impl Request {
    /// The offset, which a stream ignores, and the buffer.
    fn transfer(
        &self,
        thread: &Thread,
        file: &File,
        direction: Direction,
    ) -> Result<(Option<u64>, UserBuffer)> {
        ensure(file.allows(direction), EBADF)?;
        ensure(!file.inode.is_directory(), EINVAL)?;
        let buffer = match self.operation {
            READ | WRITE => thread.buffer(self.buffer, self.count)?,
            _ => UserBuffer::scattered(thread.memory(), self.buffer, self.count)?,
        };
        let at = Some(offset(self.offset)?).filter(|_| file.ops().is_seekable());
        check(at, &buffer, self.transfer_flags).map(|()| (at, buffer))
    }
}

/// As in Linux, the event of a request that is cancelled goes to the ring.
pub fn cancel(thread: &Thread, name: usize, request: usize) -> Result {
    ensure(thread.read::<u32>(request.wrapping_add(offset_of!(Request, key)))? == 0, EINVAL)?;
    Err(if Context::find(&thread.memory(), name)?.cancel(request) { EINPROGRESS } else { EINVAL })
}

pub async fn get_events(
    thread: &Thread,
    name: usize,
    least: i64,
    most: i64,
    list: usize,
    timeout: usize,
    mask: usize,
) -> Result<i64> {
    // Unlike other calls, it takes any numbers for a time.
    let deadline = thread.read_optional(timeout)?.map(|time: Timespec| {
        let span = time.seconds.saturating_mul(time::SECOND as i64).saturating_add(time.fraction);
        time::after(span.max(0) as u64)
    });
    if let Some([mask, size]) = thread.read_optional::<[usize; 2]>(mask)? {
        thread.swap_signal_mask(mask, size)?;
    }
    let (memory, mut taken) = (thread.memory(), 0);
    let context = Context::find(&memory, name)?;
    ensure((0..=most).contains(&least), EINVAL)?;
    let attempt = || {
        Context::find(&memory, name)?;
        while taken < most {
            let address = list.wrapping_add(taken as usize * size_of::<Event>());
            if !context.take(&|event| thread.write(address, event))? {
                break;
            }
            taken += 1;
        }
        ensure(taken >= least, EAGAIN)
    };
    match thread.block(&context.queue, deadline, attempt).await {
        Err(errno) if taken == 0 && errno != ETIMEDOUT => return Err(never_restart(errno)),
        _ => thread.restore_signal_mask(),
    }
    Ok(taken)
}
