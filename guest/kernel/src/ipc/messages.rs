//! System V message queues.

use super::{Kind, NO_WAIT, Object, Table, now, pair};
use crate::prelude::*;
use crate::process::pid_shown;
use crate::process::{Credentials, Thread};
use crate::sched::WaitQueue;

const TRUNCATE: u32 = 0o10000;
const EXCEPT: u32 = 0o20000;
const COPY: u32 = 0o40000;

/// In bytes.
pub struct Limits {
    pub message: Cell<u64>,
    /// What a new queue holds.
    pub queue: Cell<u64>,
}

impl Default for Limits {
    fn default() -> Self {
        Self { message: Cell::new(8192), queue: Cell::new(16384) }
    }
}

#[derive(Clone)]
pub struct Message {
    pub kind: i64,
    pub text: Vec<u8>,
}

/// Who last sent or received, and when.
#[derive(Clone, Copy, Default)]
pub struct LastUse {
    pub pid: u32,
    pub time: u64,
}

#[derive(Default)]
pub struct MessageQueue {
    messages: RefCell<VecDeque<Message>>,
    pub bytes: Cell<u64>,
    /// The most bytes, and the most messages too, since one can be empty.
    capacity: Cell<u64>,
    pub sent: Cell<LastUse>,
    pub received: Cell<LastUse>,
    is_removed: Cell<bool>,
    queue: WaitQueue,
}

impl MessageQueue {
    pub fn new(limits: &Limits) -> Self {
        Self { capacity: limits.queue.clone(), ..Self::default() }
    }

    pub fn count(&self) -> u64 {
        self.messages.borrow().len() as u64
    }

    pub async fn send(&self, thread: &Thread, message: Message, flags: u32) -> Result {
        let length = message.text.len() as u64;
        let needed = || (self.bytes.get() + length).max(self.count() + 1);
        self.wait(thread, flags, || ensure(needed() <= self.capacity.get(), EAGAIN)).await?;
        self.messages.borrow_mut().push_back(message);
        self.bytes.update(|bytes| bytes + length);
        self.note(thread, &self.sent);
        Ok(())
    }

    /// Takes the first message that `wanted` selects, as `msgrcv` does, with at most `room` of its bytes.
    pub async fn receive(
        &self,
        thread: &Thread,
        wanted: i64,
        room: usize,
        flags: u32,
    ) -> Result<Message> {
        ensure(flags & COPY == 0 || flags & (EXCEPT | NO_WAIT) == NO_WAIT, EINVAL)?;
        let found = self.wait(thread, flags, || self.select(wanted, flags).ok_or(EAGAIN)).await;
        let index = found.map_err(|errno| if errno == EAGAIN { ENOMSG } else { errno })?;
        let mut messages = self.messages.borrow_mut();
        ensure(messages[index].text.len() <= room || flags & TRUNCATE != 0, E2BIG)?;
        if flags & COPY != 0 {
            return ensure(messages[index].text.len() <= room, EINVAL)
                .map(|()| messages[index].clone());
        }
        let mut message = messages.remove(index).ok_or(ENOMSG)?;
        self.bytes.update(|bytes| bytes - message.text.len() as u64);
        self.note(thread, &self.received);
        message.text.truncate(room);
        Ok(message)
    }

    fn select(&self, wanted: i64, flags: u32) -> Option<usize> {
        let messages = self.messages.borrow();
        let mut kinds = messages.iter().map(|message| message.kind);
        match wanted {
            _ if flags & COPY != 0 => {
                usize::try_from(wanted).ok().filter(|&it| it < messages.len())
            }
            0 => kinds.next().map(|_| 0),
            1.. => kinds.position(|kind| (kind == wanted) == (flags & EXCEPT == 0)),
            ..0 => kinds.zip(0..).min().filter(|it| it.0 <= wanted.saturating_neg()).map(|it| it.1),
        }
    }

    async fn wait<T>(
        &self,
        thread: &Thread,
        flags: u32,
        attempt: impl Fn() -> Result<T>,
    ) -> Result<T> {
        if flags & NO_WAIT != 0 {
            return attempt();
        }
        let attempt = || ensure(!self.is_removed.get(), EIDRM).and_then(|()| attempt());
        thread.block(&self.queue, None, attempt).await.map_err(never_restart)
    }

    fn note(&self, thread: &Thread, last_use: &Cell<LastUse>) {
        last_use.set(LastUse { pid: thread.process.pid, time: now() });
        self.queue.wake();
    }
}

impl Kind for MessageQueue {
    type Limits = Limits;
    const USUAL_MOST: u64 = 32000;
    const STAT_BY_INDEX: u32 = 11;

    fn status(it: &Object<Self>) -> Vec<u64> {
        let (sent, received) = (it.sent.get(), it.received.get());
        let (bytes, pids) = (it.bytes.get(), pair(pid_shown(sent.pid), pid_shown(received.pid)));
        vec![
            sent.time,
            received.time,
            it.changed.get(),
            bytes,
            it.count(),
            it.capacity.get(),
            pids,
            0,
            0,
        ]
    }

    fn summary(table: &Table<Self>, is_of_use: bool) -> Vec<u8> {
        let (all, Limits { message, queue }) = (table.all(), &table.limits);
        let [pool, map, total] = match is_of_use {
            true => [
                all.len() as u64,
                all.iter().map(|it| it.count()).sum(),
                all.iter().map(|it| it.bytes.get()).sum(),
            ],
            false => [512_000, 16384, 16384],
        };
        let fields = [pool, map, message.get(), queue.get(), table.most.get(), 16, total, 0xffff];
        fields.map(|field| field as u32).as_bytes().into()
    }

    fn configure(&self, limits: &Limits, credentials: &Credentials, status: &[u64]) -> Result {
        let capacity = status[5];
        ensure(capacity <= limits.queue.get() || credentials.can(CAP_SYS_RESOURCE), EPERM)?;
        self.capacity.set(capacity);
        self.queue.wake();
        Ok(())
    }

    fn remove(it: &Object<Self>) {
        it.is_removed.set(true);
        it.queue.wake();
    }

    fn is_gone(&self) -> bool {
        self.is_removed.get()
    }
}
