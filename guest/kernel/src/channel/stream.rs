//! Byte streams to and from the host, with credit so that neither side buffers without bound.

use abi::message::StreamId;
use abi::packet::{FIRST_GUEST_PAIR, INITIAL_CREDIT, Kind, MAX_PAYLOAD};

use crate::io::ByteQueue;
use crate::prelude::*;
use crate::sched::WaitQueue;

/// Credit goes back in amounts this large, to keep packets few.
const GRANT: usize = INITIAL_CREDIT as usize / 4;

struct Stream {
    id: StreamId,
    /// Received and not yet used.
    bytes: RefCell<ByteQueue>,
    /// Outgoing: what may still be sent. Incoming: what has been used and not yet granted again.
    credit: Cell<usize>,
    /// It was open when its host went away, or gave it up.
    is_cut: Cell<bool>,
    /// It was the latter.
    is_abandoned: Cell<bool>,
    queue: WaitQueue,
}

frame::global! {
    static OPEN: RefCell<BTreeMap<StreamId, Rc<Stream>>> = RefCell::default();
    static LAST_PAIR: Cell<StreamId> = Cell::new(FIRST_GUEST_PAIR);
}

/// The two streams of a connection or a call. The first is dropped first, so the host hears that a
/// call is abandoned before it could take it for complete.
pub type Pair = (Incoming, Outgoing);

pub fn open_pair(id: StreamId) -> Pair {
    (Incoming::open(id | 1), Outgoing::open(id))
}

/// Opens a pair that the host has not asked for, with a first packet that says what it is.
pub fn offer_pair(kind: Kind, payload: &[u8]) -> Pair {
    let is_free = |id: &u32| OPEN.borrow().range(*id..=id | 1).next().is_none();
    let id = loop {
        LAST_PAIR.update(|last| last.wrapping_add(2) | FIRST_GUEST_PAIR);
        if is_free(&LAST_PAIR.get()) {
            break LAST_PAIR.get();
        }
    };
    frame::host::send(kind, id, payload);
    open_pair(id)
}

impl Stream {
    fn open(id: StreamId, credit: usize) -> Rc<Self> {
        let stream = Rc::new(Self {
            id,
            bytes: RefCell::default(),
            credit: Cell::new(credit),
            is_cut: Cell::new(false),
            is_abandoned: Cell::new(false),
            queue: WaitQueue::default(),
        });
        OPEN.borrow_mut().insert(id, stream.clone());
        stream
    }

    fn is_open(self: &Rc<Self>) -> bool {
        OPEN.borrow().get(&self.id).is_some_and(|open| Rc::ptr_eq(open, self))
    }

    /// Closes the stream from this side, with a last packet, unless the host has closed it.
    fn close(self: &Rc<Self>, farewell: Kind) {
        if self.is_open() {
            OPEN.borrow_mut().remove(&self.id);
            frame::host::send(farewell, self.id, &[]);
            self.queue.wake();
        }
    }
}

/// Takes a packet that belongs to a stream.
pub fn receive(kind: Kind, id: StreamId, payload: &[u8]) {
    let Some(stream) = OPEN.borrow().get(&id).cloned() else { return };
    match kind {
        Kind::Data => stream.bytes.borrow_mut().push(payload),
        Kind::Credit => stream
            .credit
            .update(|credit| credit + u32::read_from_bytes(payload).unwrap_or(0) as usize),
        Kind::End | Kind::Reset => {
            stream.is_cut.set(kind == Kind::Reset);
            stream.is_abandoned.set(kind == Kind::Reset);
            OPEN.borrow_mut().remove(&id);
        }
        _ => return,
    }
    stream.queue.wake();
}

/// Closes every stream without a word, since their host is gone.
pub fn cut_all() {
    for stream in OPEN.take().values() {
        stream.is_cut.set(true);
        stream.queue.wake();
    }
}

/// A stream from the host. Dropping it tells the host to stop.
pub struct Incoming(Rc<Stream>);

impl Incoming {
    pub fn open(id: StreamId) -> Self {
        Self(Stream::open(id, 0))
    }

    pub fn queue(&self) -> &WaitQueue {
        &self.0.queue
    }

    pub fn is_cut(&self) -> bool {
        self.0.is_cut.get()
    }

    /// Whether a host that is still there has cut it.
    pub fn is_abandoned(&self) -> bool {
        self.0.is_abandoned.get()
    }

    /// Whether [`lend`](Self::lend) would not have to wait.
    pub fn is_ready(&self) -> bool {
        !self.0.bytes.borrow().is_empty() || !self.0.is_open()
    }

    /// If this stream was cut, goes on with `next` after the bytes that are still here.
    pub fn resume_with(&mut self, next: Self) {
        if self.is_cut() {
            next.0.bytes.swap(&self.0.bytes);
            *self = next;
        }
    }

    /// Shows the received bytes to `consumer`, and drops as many as it says that it has used.
    /// Fails with `EAGAIN` if there are none yet, and with `ENODATA` if there will be no more.
    pub fn lend(&self, consumer: impl FnOnce(&[u8]) -> Result<usize>) -> Result<usize> {
        let Self(stream) = self;
        let mut bytes = stream.bytes.borrow_mut();
        ensure(!bytes.is_empty(), if stream.is_open() { EAGAIN } else { ENODATA })?;
        let used = consumer(bytes.as_slice())?;
        bytes.consume(used);
        stream.credit.update(|owed| owed + used);
        if stream.credit.get() >= GRANT && stream.is_open() {
            frame::host::send(Kind::Credit, stream.id, (stream.credit.take() as u32).as_bytes());
        }
        Ok(used)
    }

    /// Gives the next `length` bytes to `consumer`, in pieces, as they arrive.
    pub async fn feed(
        &self,
        mut length: u64,
        mut consumer: impl FnMut(&[u8]) -> Result<usize>,
    ) -> Result {
        while length > 0 {
            match self.lend(|bytes| consumer(&bytes[..bytes.len().min(length as usize)])) {
                Err(EAGAIN) => self.queue().wait().await,
                used => length -= used? as u64,
            }
        }
        Ok(())
    }
}

impl Drop for Incoming {
    fn drop(&mut self) {
        self.0.close(Kind::Reset);
    }
}

/// A stream to the host. Dropping it ends it.
pub struct Outgoing(Rc<Stream>);

impl Outgoing {
    pub fn open(id: StreamId) -> Self {
        Self(Stream::open(id, INITIAL_CREDIT as usize))
    }

    pub fn queue(&self) -> &WaitQueue {
        &self.0.queue
    }

    /// How many bytes one packet may carry now. Fails with `EPIPE` once the stream is closed.
    pub fn room(&self) -> Result<usize> {
        ensure(self.0.is_open(), EPIPE).map(|()| self.0.credit.get().min(MAX_PAYLOAD))
    }

    /// Sends as much of `bytes` as there is room for, and returns how much that was.
    pub fn send(&self, bytes: &[u8]) -> Result<usize> {
        let count = bytes.len().min(self.room()?);
        if count > 0 {
            self.0.credit.update(|credit| credit - count);
            frame::host::send(Kind::Data, self.0.id, &bytes[..count]);
        }
        Ok(count)
    }

    pub async fn send_all(&self, mut bytes: &[u8]) -> Result {
        while !bytes.is_empty() {
            match self.send(bytes)? {
                0 => self.queue().wait().await,
                sent => bytes = &bytes[sent..],
            }
        }
        Ok(())
    }

    pub fn end(&self) {
        self.0.close(Kind::End);
    }

    /// Ends a stream whose content is not whole.
    pub fn abandon(&self) {
        self.0.close(Kind::Reset);
    }
}

impl Drop for Outgoing {
    fn drop(&mut self) {
        self.end();
    }
}
