//! Linux's native asynchronous I/O: contexts, and the ring in which each reports what is done.
//!
//! Files are in RAM or on a disk that answers at once, so reads and writes are over when they have
//! been submitted, as Linux's buffered ones are. Only a poll stays under way.

use super::{File, Inode};
use crate::mm::Memory;
use crate::prelude::*;
use crate::sched::{self, Events, WaitQueue, Watcher};

const MAGIC: u32 = 0xa10a_10a1;

/// The size of the ring's header, and of each event after it.
const SLOT: usize = size_of::<Event>();

/// Where the header has the next slot to be read, and the next to be filled.
const HEAD: u64 = 8;
const TAIL: u64 = 12;

frame::global! {
    /// The most events that all contexts may have asked room for.
    pub static MAX_EVENTS: Cell<u64> = Cell::new(65_536);
    /// How many they have.
    pub static EVENTS: Cell<u64> = Cell::new(0);
}

/// `struct io_event`.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Event {
    data: u64,
    request: usize,
    result: i64,
    _second_result: i64,
}

/// What is needed to report on a request.
pub struct Ticket {
    /// Where the program has the request.
    pub address: usize,
    pub data: u64,
    /// Is called once the event is in the ring.
    pub notify: Box<dyn Fn()>,
}

pub struct Context {
    /// Where the ring is mapped. The address is also the context's name.
    pub range: Range<usize>,
    /// Programs take events from it themselves, so its head is theirs.
    ring: Rc<Inode>,
    tail: Cell<u32>,
    asked: u32,
    /// The requests that have been promised a slot.
    under_way: Cell<u32>,
    polls: RefCell<Vec<Rc<Poll>>>,
    pub queue: WaitQueue,
}

impl Context {
    /// The size of a ring with room for `count` events. As in Linux, it has twice that.
    pub fn ring_size(count: u32) -> Result<usize> {
        ensure((1..=1 << 22).contains(&count), EINVAL)?;
        ensure(EVENTS.get() + u64::from(count) <= MAX_EVENTS.get(), EAGAIN)?;
        Ok(((2 * count as usize + 3) * SLOT).next_multiple_of(PAGE_SIZE))
    }

    /// Makes a context of `memory`, which is to map the empty file `ring` at `range`.
    pub fn create(memory: &Memory, ring: Rc<Inode>, range: Range<usize>, asked: u32) -> Result {
        ring.truncate(range.len() as u64)?;
        // So that no event can be lost for want of a page.
        ring.allocate(0..range.len() as u64)?;
        let header = [0, (range.len() / SLOT - 1) as u32, 0, 0, MAGIC, 1, 0, SLOT as u32];
        ring.write(0, &mut header.as_bytes())?;
        EVENTS.update(|events| events + u64::from(asked));
        let (tail, under_way, polls, queue) = Default::default();
        let context = Self { range, ring, tail, asked, under_way, polls, queue };
        memory.aio_contexts.borrow_mut().push(Rc::new(context));
        Ok(())
    }

    pub fn find(memory: &Memory, name: usize) -> Result<Rc<Self>> {
        let contexts = memory.aio_contexts.borrow();
        contexts.iter().find(|context| context.range.start == name).cloned().ok_or(EINVAL)
    }

    /// Gives up its polls, and makes those who wait for it fail.
    pub fn destroy(&self, memory: &Memory) {
        memory.aio_contexts.borrow_mut().retain(|it| !core::ptr::eq(&**it, self));
        self.polls.take();
        self.queue.wake();
    }

    /// Promises a slot to a request, which must then [complete](Self::complete).
    pub fn reserve(&self) -> Result {
        ensure(self.unread()?.1 + self.under_way.get() + 1 < self.slots(), EAGAIN)?;
        self.under_way.update(|count| count + 1);
        Ok(())
    }

    pub fn complete(&self, ticket: &Ticket, outcome: Result<usize>) {
        let result = outcome.map_or_else(|it| -i64::from(never_restart(it).0), |it| it as i64);
        let event = Event { data: ticket.data, request: ticket.address, result, _second_result: 0 };
        let slot = self.tail.replace((self.tail.get() + 1) % self.slots());
        // Only a program that has punched a hole in its ring can make these fail.
        let _ = self.ring.write(place_of(slot), &mut event.as_bytes());
        let _ = self.ring.write(TAIL, &mut self.tail.get().as_bytes());
        self.under_way.update(|count| count - 1);
        (ticket.notify)();
        self.queue.wake();
    }

    /// Gives the oldest event to `receiver`, and drops it if that succeeds. Says whether there was one.
    pub fn take(&self, receiver: &dyn Fn(&Event) -> Result) -> Result<bool> {
        let (head, count) = self.unread()?;
        if count > 0 {
            receiver(&self.read(place_of(head))?)?;
            self.ring.write(HEAD, &mut ((head + 1) % self.slots()).as_bytes())?;
        }
        Ok(count > 0)
    }

    /// Completes the request once `file` has any of the `wanted` events.
    pub fn poll(self: &Rc<Self>, ticket: Ticket, file: Rc<File>, wanted: Events) {
        let wanted = wanted | Events::ERROR | Events::HUNG_UP;
        let poll = Rc::new(Poll { context: Rc::downgrade(self), ticket, file, wanted });
        poll.file.ops().queue().inspect(|queue| queue.watch(Rc::<Poll>::downgrade(&poll)));
        self.polls.borrow_mut().push(poll.clone());
        poll.check();
    }

    /// Completes the poll at `address` with no events, and says whether there was one.
    pub fn cancel(&self, address: usize) -> bool {
        self.finish_poll(&|poll| poll.ticket.address == address, Events::empty())
    }

    fn finish_poll(&self, is_it: &dyn Fn(&Poll) -> bool, found: Events) -> bool {
        let position = self.polls.borrow().iter().position(|poll| is_it(poll));
        let poll = position.map(|position| self.polls.borrow_mut().swap_remove(position));
        poll.inspect(|poll| self.complete(&poll.ticket, Ok(found.bits() as usize))).is_some()
    }

    fn slots(&self) -> u32 {
        (self.range.len() / SLOT - 1) as u32
    }

    /// The first slot that has not been read, and how many there are.
    fn unread(&self) -> Result<(u32, u32)> {
        let head = self.read::<u32>(HEAD)? % self.slots();
        Ok((head, (self.tail.get() + self.slots() - head) % self.slots()))
    }

    fn read<T: FromBytes>(&self, position: u64) -> Result<T> {
        let bytes = self.ring.content().ok_or(EINVAL)?.read_vec(position, size_of::<T>());
        T::read_from_bytes(&bytes).map_err(|_| EINVAL)
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        EVENTS.update(|events| events - u64::from(self.asked));
    }
}

fn place_of(slot: u32) -> u64 {
    u64::from(slot + 1) * SLOT as u64
}

struct Poll {
    context: Weak<Context>,
    ticket: Ticket,
    file: Rc<File>,
    wanted: Events,
}

impl Poll {
    fn check(&self) {
        let found = self.file.ops().poll() & self.wanted;
        if let Some(context) = self.context.upgrade().filter(|_| !found.is_empty()) {
            context.finish_poll(&|poll| core::ptr::eq(poll, self), found);
        }
    }
}

impl Watcher for Poll {
    fn notice(self: Rc<Self>, events: Events) {
        if events.intersects(self.wanted) {
            sched::spawn_service(async move { self.check() });
        }
    }
}
