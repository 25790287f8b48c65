//! Moving bytes from one file to another: `sendfile`, `copy_file_range`, `splice`, `tee` and `vmsplice`.

use super::transfer::offset;
use crate::fs::pipe;
use crate::io::{Source, VecSink, copy_in_steps};
use crate::mm::UserBuffer;
use crate::prelude::*;
use crate::process::Thread;
use crate::sched::{self, Events, WaitQueue};
use crate::vfs::{Direction, File, FileOps};

const FLAGS: u32 = SPLICE_F_MOVE | SPLICE_F_NONBLOCK | SPLICE_F_MORE | SPLICE_F_GIFT;
const CHUNK: usize = 64 * 1024;
/// The most that is moved at one go, since nothing else runs meanwhile.
const MAX_STEP: usize = 16 << 20;
/// The most that one call moves, as in Linux.
const MAX_COUNT: usize = 0x7fff_f000;

/// A file, and the offset that the program keeps for it, if it does.
struct Side {
    file: Rc<File>,
    address: usize,
    at: Cell<Option<u64>>,
}

impl Side {
    fn new(thread: &Thread, fd: i32, address: usize, direction: Direction) -> Result<Self> {
        let file = thread.file(fd)?;
        ensure(file.allows(direction), EBADF)?;
        ensure(address == 0 || file.ops().is_seekable(), ESPIPE)?;
        Ok(Self {
            file,
            address,
            at: Cell::new(thread.read_optional(address)?.map(offset).transpose()?),
        })
    }

    fn position(&self) -> u64 {
        self.at.get().unwrap_or(self.file.position.get())
    }

    fn pipe(&self) -> Option<&pipe::End> {
        self.file.downcast()
    }

    /// Whether it is a file of bytes, and not a directory or one that gives records of events.
    fn can_splice(&self) -> bool {
        matches!(self.file.inode.kind(), S_IFREG | S_IFIFO | S_IFSOCK | S_IFCHR)
    }

    fn write(&self, mut bytes: &[u8]) -> Result<usize> {
        let count = self.file.try_write(self.at.get(), &mut bytes)?;
        self.at.update(|at| at.map(|at| at + count as u64));
        Ok(count)
    }

    /// Offers up to `most` bytes to `output`, and uses up only those that it takes.
    fn give(&self, output: &Self, most: usize) -> Result<usize> {
        if let Some(pipe) = self.pipe() {
            return pipe.lend(|bytes| output.write(&bytes[..bytes.len().min(most)]));
        }
        if !self.file.ops().is_seekable() {
            // What a socket has given cannot be put back, so it gives only what the pipe has room for.
            let mut sink = VecSink::new(output.pipe().ok_or(EINVAL)?.promised_room()?.min(most));
            return self.file.try_read(None, &mut sink).and_then(|_| output.write(&sink.bytes));
        }
        let mut sink = VecSink::new(most.min(CHUNK));
        self.file.try_read(Some(self.position()), &mut sink)?;
        let count = if sink.bytes.is_empty() { 0 } else { output.write(&sink.bytes)? };
        let end = self.position() + count as u64;
        if self.at.get().is_some() {
            self.at.set(Some(end))
        } else {
            self.file.position.set(end)
        }
        Ok(count)
    }
}

/// Repeats `attempt` until it moves something, waiting unless the side that holds it up may not.
async fn relay(
    thread: &Thread,
    sides: [&Side; 2],
    may_wait: bool,
    mut attempt: impl FnMut() -> Result<usize>,
) -> Result<usize> {
    let [input, output] = sides;
    loop {
        let outcome = thread.signal_if_broken(attempt());
        let is_starved = !input.file.ops().poll().intersects(Events::READABLE | Events::HUNG_UP);
        let side = if is_starved { input } else { output };
        if outcome != Err(EAGAIN) || !may_wait || side.file.has_flag(O_NONBLOCK) {
            sides
                .iter()
                .try_for_each(|side| thread.write_optional(side.address, &side.position()))?;
            return outcome;
        }
        // It waits for news, and not for readiness: a side may be in error or hung up for good, while
        // nothing can move yet.
        sides.iter().filter_map(|side| side.file.ops().queue()).for_each(WaitQueue::add_waiter);
        thread.pause(None).await?;
    }
}

async fn transfer(
    thread: &Thread,
    input: Side,
    output: Side,
    count: usize,
    may_wait: bool,
) -> Result<usize> {
    // A pipe takes or gives what it can now. Between other files, all is moved.
    let moves_all = input.file.ops().is_seekable() && output.pipe().is_none();
    let (count, mut total) = (count.min(MAX_COUNT), 0);
    loop {
        let step = MAX_STEP.min(count - total);
        let attempt = || copy_in_steps(step, |done| input.give(&output, step - done));
        let moved = match relay(thread, [&input, &output], may_wait, attempt).await {
            Err(_) if total > 0 => 0,
            outcome => outcome?,
        };
        total += moved;
        if !moves_all || moved == 0 || total == count || thread.is_interrupted() {
            return Ok(total);
        } else if moved == MAX_STEP {
            sched::yield_now().await;
        }
    }
}

fn sides(thread: &Thread, input: (i32, usize), output: (i32, usize)) -> Result<(Side, Side)> {
    Ok((
        Side::new(thread, input.0, input.1, Direction::Read)?,
        Side::new(thread, output.0, output.1, Direction::Write)?,
    ))
}

pub async fn sendfile(
    thread: &Thread,
    output: i32,
    input: i32,
    at: usize,
    count: usize,
) -> Result<usize> {
    let (input, output) = sides(thread, (input, at), (output, 0))?;
    ensure(
        input.pipe().is_none() && input.can_splice() && !output.file.has_flag(O_APPEND),
        EINVAL,
    )?;
    transfer(thread, input, output, count, true).await
}

pub async fn copy_file_range(
    thread: &Thread,
    input: (i32, usize),
    output: (i32, usize),
    count: usize,
    flags: u32,
) -> Result<usize> {
    only_flags(flags, 0)?;
    let (input, output) = sides(thread, input, output)?;
    let (from, to) = (&input.file.inode, &output.file.inode);
    ensure(!from.is_directory(), EISDIR)?;
    ensure(from.kind() == S_IFREG && to.kind() == S_IFREG, EINVAL)?;
    ensure(!output.file.has_flag(O_APPEND), EBADF)?;
    ensure(from.shares_file_system_with(to), EXDEV)?;
    let wraps = |side: &Side| side.position().checked_add(count as u64).is_none();
    ensure(!wraps(&input) && !wraps(&output), EOVERFLOW)?;
    let count = from.size().saturating_sub(input.position()).min(count as u64);
    ensure(!Rc::ptr_eq(from, to) || input.position().abs_diff(output.position()) >= count, EINVAL)?;
    transfer(thread, input, output, count as usize, false).await
}

pub async fn splice(
    thread: &Thread,
    input: (i32, usize),
    output: (i32, usize),
    count: usize,
    flags: u32,
) -> Result<usize> {
    if count == 0 {
        return Ok(0);
    }
    only_flags(flags, FLAGS)?;
    let (input, output) = sides(thread, input, output)?;
    ensure(input.can_splice() && output.can_splice(), EINVAL)?;
    ensure(input.pipe().or(output.pipe()).is_some() && !output.file.has_flag(O_APPEND), EINVAL)?;
    ensure(!Rc::ptr_eq(&input.file.inode, &output.file.inode), EINVAL)?;
    transfer(thread, input, output, count, flags & SPLICE_F_NONBLOCK == 0).await
}

pub async fn tee(
    thread: &Thread,
    input: i32,
    output: i32,
    count: usize,
    flags: u32,
) -> Result<usize> {
    only_flags(flags, FLAGS)?;
    let (input, output) = sides(thread, (input, 0), (output, 0))?;
    let from = output
        .pipe()
        .and(input.pipe())
        .filter(|_| !Rc::ptr_eq(&input.file.inode, &output.file.inode))
        .ok_or(EINVAL)?;
    if count == 0 {
        return Ok(0);
    }
    let attempt = || {
        let mut copied = 0;
        from.lend(|bytes| {
            output.write(&bytes[..bytes.len().min(count)]).map(|count| copied = count).map(|()| 0)
        })?;
        Ok(copied)
    };
    relay(thread, [&input, &output], flags & SPLICE_F_NONBLOCK == 0, attempt).await
}

/// It copies the pages, which a program can tell only by changing them before they are read.
pub async fn vmsplice(
    thread: &Thread,
    fd: i32,
    vectors: usize,
    count: usize,
    flags: u32,
) -> Result<usize> {
    only_flags(flags, FLAGS)?;
    let file = thread.file(fd)?;
    let mut buffer = UserBuffer::scattered(thread.memory(), vectors, count)?;
    if buffer.remaining() == 0 {
        return Ok(0);
    }
    let queue = file.downcast::<pipe::End>().and_then(FileOps::queue).ok_or(EBADF)?;
    let mut attempt = || match file.allows(Direction::Write) {
        true => file.try_write(None, &mut buffer),
        false => file.try_read(None, &mut buffer),
    };
    let outcome = match flags & SPLICE_F_NONBLOCK {
        0 => thread.block(queue, None, attempt).await,
        _ => attempt(),
    };
    thread.signal_if_broken(outcome)
}
