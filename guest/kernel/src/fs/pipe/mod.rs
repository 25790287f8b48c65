//! Pipes, named and not.

mod buffer;
pub mod capacity;

use self::buffer::Buffer;
use self::capacity::Capacity;
use crate::io::{Sink, Source};
use crate::prelude::*;
use crate::process::Thread;
use crate::sched::{Events, WaitQueue};
use crate::vfs::pseudo::SUPERBLOCKS;
use crate::vfs::{File, FileOps, Inode, InodeOps};

/// The buffer between a pipe's ends. It lasts while either is open.
struct Pipe {
    buffer: RefCell<Buffer>,
    capacity: Capacity,
    readers: Side,
    writers: Side,
    queue: WaitQueue,
}

#[derive(Default)]
struct Side {
    open: Cell<usize>,
    /// Counts up only, so that whoever waits in `open` notices a peer that came and went.
    ever_opened: Cell<usize>,
}

/// One open end of a pipe, or both.
pub struct End {
    pipe: Rc<Pipe>,
    reads: bool,
    writes: bool,
    /// The writers that had come and gone before a named pipe was opened are no hang-up.
    past_writers: usize,
    /// Whether each write is a packet, as `O_DIRECT` asks.
    pub writes_packets: Cell<bool>,
}

/// The inode of a pipe, and the buffer if there is one now.
#[derive(Default)]
pub struct Fifo(RefCell<Weak<Pipe>>);

impl InodeOps for Fifo {
    fn open(&self, inode: &Inode, flags: u32) -> Result<Box<dyn FileOps>> {
        Ok(Box::new(End::open(self, inode, flags)))
    }
}

/// Whether [`pair`] made `inode`.
pub fn is_unnamed(inode: &Inode) -> bool {
    Rc::ptr_eq(&inode.superblock, &SUPERBLOCKS.pipes)
}

/// Makes a pipe, and returns its reading and its writing end.
pub fn pair(flags: u32) -> (Rc<File>, Rc<File>) {
    let inode = Inode::fresh(&SUPERBLOCKS.pipes, S_IFIFO | 0o600, Fifo::default());
    inode.set_label(format!("pipe:[{}]", inode.number).as_bytes());
    let fifo = inode.downcast().expect("it was made as one");
    let open = |flags| File::new(inode.clone(), Box::new(End::open(fifo, &inode, flags)), flags);
    (open(flags & !O_DIRECT | O_RDONLY), open(flags | O_WRONLY))
}

/// Finishes opening a named pipe: one end waits for the other.
pub async fn wait_for_peer(thread: &Thread, file: &File) -> Result {
    let Some(end) = file.downcast::<End>() else { return Ok(()) };
    let peers = if end.reads { &end.pipe.writers } else { &end.pipe.readers };
    if peers.open.get() > 0 || is_unnamed(&file.inode) {
        return Ok(());
    }
    if file.has_flag(O_NONBLOCK) {
        return ensure(end.reads, ENXIO);
    }
    let before = peers.ever_opened.get();
    thread.block(&end.pipe.queue, None, || ensure(peers.ever_opened.get() != before, EAGAIN)).await
}

impl End {
    /// Opens the pipe of `inode` with the access mode of `flags`.
    fn open(Fifo(shared): &Fifo, inode: &Inode, flags: u32) -> Self {
        let pipe = shared.borrow().upgrade().unwrap_or_else(|| {
            Rc::new(Pipe {
                buffer: RefCell::default(),
                capacity: Capacity::new(),
                readers: Side::default(),
                writers: Side::default(),
                queue: WaitQueue::default(),
            })
        });
        shared.replace(Rc::downgrade(&pipe));
        let is_abandoned = !is_unnamed(inode) && pipe.writers.open.get() == 0;
        let end = Self {
            past_writers: if is_abandoned { pipe.writers.ever_opened.get() } else { 0 },
            pipe,
            reads: flags & O_ACCMODE != O_WRONLY,
            writes: flags & O_ACCMODE != O_RDONLY,
            writes_packets: Cell::new(flags & O_DIRECT != 0),
        };
        for side in end.sides() {
            side.open.update(|count| count + 1);
            side.ever_opened.update(|count| count + 1);
        }
        end.pipe.queue.notify(Events::empty());
        end
    }

    pub fn capacity(&self) -> usize {
        self.pipe.capacity.get()
    }

    /// Changes the capacity to at least `wanted`, and returns what it has become.
    pub fn set_capacity(&self, wanted: usize) -> Result<usize> {
        let capacity = self.pipe.capacity.set(wanted, self.pipe.buffer.borrow().charge())?;
        self.pipe.queue.notify(Events::WRITABLE);
        Ok(capacity)
    }

    /// How many more bytes fit.
    pub fn room(&self) -> usize {
        self.capacity() - self.pipe.buffer.borrow().charge()
    }

    /// How many bytes the next write is sure to take, for a writer that cannot keep the rest.
    pub fn promised_room(&self) -> Result<usize> {
        ensure(self.pipe.readers.open.get() > 0, EPIPE)?;
        ensure(self.room() >= PAGE_SIZE, EAGAIN)?;
        Ok(if self.writes_packets.get() { PAGE_SIZE } else { self.room() })
    }

    /// Shows the buffered bytes to `consumer`, and drops as many as it says that it has used.
    pub fn lend(&self, consumer: impl FnOnce(&[u8]) -> Result<usize>) -> Result<usize> {
        self.drain(|buffer| consumer(buffer.as_slice()).inspect(|&count| buffer.consume(count)))
    }

    fn drain(&self, take: impl FnOnce(&mut Buffer) -> Result<usize>) -> Result<usize> {
        let mut buffer = self.pipe.buffer.borrow_mut();
        if buffer.as_slice().is_empty() {
            return ensure(self.pipe.writers.open.get() == 0, EAGAIN).map(|()| 0);
        }
        take(&mut buffer).inspect(|_| self.pipe.queue.notify(Events::WRITABLE))
    }

    fn sides(&self) -> impl Iterator<Item = &Side> {
        self.reads
            .then_some(&self.pipe.readers)
            .into_iter()
            .chain(self.writes.then_some(&self.pipe.writers))
    }
}

impl FileOps for End {
    fn read(&self, _: u64, sink: &mut dyn Sink) -> Result<usize> {
        if sink.room() == 0 { Ok(0) } else { self.drain(|buffer| buffer.read(sink)) }
    }

    fn write(&self, _: u64, source: &mut dyn Source) -> Result<usize> {
        let wanted = source.remaining();
        if wanted == 0 {
            return Ok(0);
        }
        ensure(self.pipe.readers.open.get() > 0, EPIPE)?;
        let (room, mut buffer) = (self.room(), self.pipe.buffer.borrow_mut());
        let count = if self.writes_packets.get() {
            ensure(room >= PAGE_SIZE, EAGAIN)?;
            buffer.push_packet(source)?
        } else {
            // A write of at most PIPE_BUF bytes is never split.
            ensure(room >= if wanted <= PIPE_BUF as usize { wanted } else { 1 }, EAGAIN)?;
            buffer.push(source, room)?
        };
        self.pipe.queue.notify(Events::READABLE);
        Ok(count)
    }

    fn poll(&self) -> Events {
        let Pipe { buffer, readers, writers, .. } = &*self.pipe;
        let has_hung_up = writers.open.get() == 0 && writers.ever_opened.get() > self.past_writers;
        Events::READABLE.when(self.reads && !buffer.borrow().as_slice().is_empty())
            | Events::HUNG_UP.when(self.reads && has_hung_up)
            | Events::WRITABLE.when(self.writes && self.room() >= PIPE_BUF as usize)
            | Events::ERROR.when(self.writes && readers.open.get() == 0)
    }

    fn queue(&self) -> Option<&WaitQueue> {
        Some(&self.pipe.queue)
    }

    fn signal_queue(&self) -> Option<&WaitQueue> {
        self.queue()
    }

    fn signal_reason(&self, events: Events) -> Option<u32> {
        let can_read = self.reads && events.contains(Events::READABLE);
        let can_write = self.writes && events.contains(Events::WRITABLE);
        can_read.then_some(POLL_IN).or(can_write.then_some(POLL_OUT))
    }

    fn readable_bytes(&self) -> Result<usize> {
        Ok(self.pipe.buffer.borrow().as_slice().len())
    }
}

impl Drop for End {
    fn drop(&mut self) {
        self.sides().for_each(|side| side.open.update(|count| count - 1));
        if self.sides().any(|side| side.open.get() == 0) {
            self.pipe.queue.wake();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::io::VecSink;

    const DEFAULT_CAPACITY: usize = 64 * 1024;

    #[test]
    fn small_writes_are_whole_and_large_ones_fill_the_pipe() {
        let (_reader, writer) = pair(0);
        assert_eq!(
            writer.try_write(None, &mut &[0; DEFAULT_CAPACITY - 10][..]),
            Ok(DEFAULT_CAPACITY - 10)
        );
        assert_eq!(writer.try_write(None, &mut &[0; 11][..]), Err(EAGAIN));
        assert_eq!(writer.try_write(None, &mut &[0; 5000][..]), Ok(10));
    }

    #[test]
    fn closing_one_end_shows_at_the_other() {
        let (reader, writer) = pair(0);
        assert_eq!(reader.try_read(None, &mut VecSink::new(1)), Err(EAGAIN));
        drop(writer);
        assert_eq!(reader.try_read(None, &mut VecSink::new(1)), Ok(0));
        assert_eq!(reader.ops().poll(), Events::HUNG_UP);
        let (_, writer) = pair(0);
        assert_eq!(writer.try_write(None, &mut &b"x"[..]), Err(EPIPE));
    }
}
