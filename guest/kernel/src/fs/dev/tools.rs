//! `/dev/tools`: each opening is one call. What is written is the call, the first read ends it,
//! and reads give the answer. What those bytes say is between the program and the host.

use core::cell::OnceCell;

use abi::packet::{Kind, MAX_CALLS};

use crate::channel::stream::{Incoming, Pair, offer_pair};
use crate::io::{Sink, Source};
use crate::prelude::*;
use crate::sched::{Events, WaitQueue, Watcher};
use crate::vfs::FileOps;

frame::global! {
    static CALLS: Rc<Calls> = Rc::default();
}

/// What all calls share: a file has one queue, and waits first for a place and then for streams.
#[derive(Default)]
struct Calls {
    open: Cell<usize>,
    queue: WaitQueue,
}

impl Watcher for Calls {
    fn notice(self: Rc<Self>, events: Events) {
        self.queue.notify(events);
    }
}

/// An open `/dev/tools`.
#[derive(Default)]
pub struct Call(OnceCell<Pair>);

impl Call {
    /// Makes a call of the kernel's own, and returns the stream of its answer.
    pub async fn make(&self, request: &[u8]) -> Result<&Incoming> {
        while !self.has_place() {
            CALLS.queue.wait().await;
        }
        let (answer, call) = self.streams()?;
        call.send_all(request).await?;
        call.end();
        Ok(answer)
    }

    fn has_place(&self) -> bool {
        self.0.get().is_some() || CALLS.open.get() < MAX_CALLS
    }

    fn streams(&self) -> Result<&Pair> {
        ensure(self.has_place(), EAGAIN)?;
        let streams = self.0.get_or_init(|| {
            CALLS.open.update(|open| open + 1);
            let (answer, call) = offer_pair(Kind::Call, &[]);
            for queue in [answer.queue(), call.queue()] {
                queue.watch(Rc::<Calls>::downgrade(&CALLS));
            }
            (answer, call)
        });
        ensure(!streams.0.is_cut(), ECONNRESET).map(|()| streams)
    }
}

impl FileOps for Call {
    fn write(&self, _: u64, source: &mut dyn Source) -> Result<usize> {
        let (_, call) = self.streams()?;
        let room = call.room()?;
        ensure(room > 0, EAGAIN)?;
        let mut bytes = vec![0; room.min(source.remaining())];
        source.take(&mut bytes)?;
        call.send(&bytes)
    }

    fn read(&self, _: u64, sink: &mut dyn Sink) -> Result<usize> {
        let (answer, call) = self.streams()?;
        call.end();
        match answer.lend(|bytes| sink.put_some(bytes)) {
            Err(ENODATA) => Ok(0),
            outcome => outcome,
        }
    }

    fn poll(&self) -> Events {
        let Some((answer, call)) = self.0.get() else {
            return Events::WRITABLE.when(self.has_place());
        };
        Events::READABLE.when(answer.is_ready()) | Events::WRITABLE.when(call.room() != Ok(0))
    }

    fn queue(&self) -> Option<&WaitQueue> {
        Some(&CALLS.queue)
    }
}

impl Drop for Call {
    fn drop(&mut self) {
        if self.0.take().is_some() {
            CALLS.open.update(|open| open - 1);
            CALLS.queue.wake();
        }
    }
}
