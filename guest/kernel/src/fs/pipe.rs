//! Pipes, named and not.

use crate::io::{ByteQueue, Sink, Source};
use crate::prelude::*;
use crate::process::Thread;
use crate::sched::{Events, WaitQueue};
use crate::vfs::pseudo::SUPERBLOCKS;
use crate::vfs::{File, FileOps, Inode, InodeOps};

const DEFAULT_CAPACITY: usize = 64 * 1024;
pub const MAX_CAPACITY: usize = 1024 * 1024;

/// The buffer between a pipe's ends. It lasts while either is open.
struct Pipe {
    bytes: RefCell<ByteQueue>,
    capacity: Cell<usize>,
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
    let open =
        |mode| File::new(inode.clone(), Box::new(End::open(fifo, &inode, mode)), flags | mode);
    (open(O_RDONLY), open(O_WRONLY))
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
                bytes: RefCell::default(),
                capacity: Cell::new(DEFAULT_CAPACITY),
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
        ensure(wanted <= MAX_CAPACITY, EPERM)?;
        let capacity = wanted.max(PAGE_SIZE).next_power_of_two();
        ensure(capacity >= self.pipe.bytes.borrow().len(), EBUSY)?;
        self.pipe.capacity.set(capacity);
        self.pipe.queue.notify(Events::WRITABLE);
        Ok(capacity)
    }

    /// How many more bytes fit.
    pub fn room(&self) -> usize {
        self.capacity() - self.pipe.bytes.borrow().len()
    }

    /// Shows the buffered bytes to `consumer`, and drops as many as it says that it has used.
    pub fn lend(&self, consumer: impl FnOnce(&[u8]) -> Result<usize>) -> Result<usize> {
        let mut bytes = self.pipe.bytes.borrow_mut();
        if bytes.is_empty() {
            return ensure(self.pipe.writers.open.get() == 0, EAGAIN).map(|()| 0);
        }
        let count = consumer(bytes.as_slice())?;
        bytes.consume(count);
        self.pipe.queue.notify(Events::WRITABLE);
        Ok(count)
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
        if sink.room() == 0 { Ok(0) } else { self.lend(|bytes| sink.put_some(bytes)) }
    }

    fn write(&self, _: u64, source: &mut dyn Source) -> Result<usize> {
        let wanted = source.remaining();
        if wanted == 0 {
            return Ok(0);
        }
        ensure(self.pipe.readers.open.get() > 0, EPIPE)?;
        // A write of at most PIPE_BUF bytes is never split.
        let room = self.room();
        ensure(room >= if wanted <= PIPE_BUF as usize { wanted } else { 1 }, EAGAIN)?;
        let count = self.pipe.bytes.borrow_mut().fill_from(source, room)?;
        self.pipe.queue.notify(Events::READABLE);
        Ok(count)
    }

    fn poll(&self) -> Events {
        let Pipe { bytes, readers, writers, .. } = &*self.pipe;
        let has_hung_up = writers.open.get() == 0 && writers.ever_opened.get() > self.past_writers;
        Events::READABLE.when(self.reads && !bytes.borrow().is_empty())
            | Events::HUNG_UP.when(self.reads && has_hung_up)
            | Events::WRITABLE.when(self.writes && self.room() >= PIPE_BUF as usize)
            | Events::ERROR.when(self.writes && readers.open.get() == 0)
    }

    fn queue(&self) -> Option<&WaitQueue> {
        Some(&self.pipe.queue)
    }

    fn readable_bytes(&self) -> Result<usize> {
        Ok(self.pipe.bytes.borrow().len())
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
