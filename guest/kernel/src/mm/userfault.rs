//! userfaultfd: a program supplies its own missing pages, and hears of writes to those that it protects.
//!
//! Only a program's own instructions wait for a handler. The kernel cannot wait in the midst of a copy,
//! so a system call fails with `EFAULT` instead, as under Linux's `UFFD_USER_MODE_ONLY`.

use frame::memory::Page;
use linux_raw_sys::ioctl::{
    UFFDIO_API, UFFDIO_COPY, UFFDIO_REGISTER, UFFDIO_UNREGISTER, UFFDIO_WAKE, UFFDIO_WRITEPROTECT,
    UFFDIO_ZEROPAGE,
};

use super::fault::allowed;
use super::guard::Guard;
use super::{Area, Intent, Memory, oom, page_floor, page_range};
use crate::io::{Sink, copy_in_steps};
use crate::prelude::*;
use crate::process::Thread;
use crate::sched::{Events, WaitQueue};
use crate::signal::Info;
use crate::vfs::{File, FileOps};

const FEATURES: u32 = UFFD_FEATURE_PAGEFAULT_FLAG_WP
    | UFFD_FEATURE_SIGBUS
    | UFFD_FEATURE_THREAD_ID
    | UFFD_FEATURE_EXACT_ADDRESS;

/// In the mode of `UFFDIO_WRITEPROTECT`.
const PROTECT: usize = 1;
const DO_NOT_WAKE: usize = 2;

/// `struct uffd_msg`: the event, its flags, the address and the thread.
type Message = [u64; 4];

frame::global! {
    static HANDLERS: RefCell<Vec<Rc<Handler>>> = RefCell::default();
    static LAST_ID: Cell<u32> = Cell::new(0);
}

struct Handler {
    id: u32,
    memory: Weak<Memory>,
    /// The `UFFD_FEATURE_` bits, once the program has chosen them.
    features: Cell<Option<u32>>,
    /// The faults that threads wait in: the thread's id, and the message, with whether it has been read.
    faults: RefCell<Vec<(u32, Message, bool)>>,
    arrivals: WaitQueue,
    answers: WaitQueue,
}

/// A userfaultfd's object.
pub struct UserFaults(Rc<Handler>);

impl Thread {
    /// Tells the handler of `address` about a fault there, and waits until it is worth trying again.
    pub async fn await_fault_handler(&self, address: usize, intent: Intent) -> Option<()> {
        let Guard::Handled { id, .. } = self.memory().area_at(address)?.guard? else { return None };
        let handler = HANDLERS.borrow().iter().find(|it| it.id == id)?.clone();
        let has = |feature| handler.features.get().is_some_and(|it| it & feature != 0);
        if has(UFFD_FEATURE_SIGBUS) {
            self.force(Info::from_fault(SIGBUS, BUS_ADRERR, address));
            return None;
        }
        let (tid, is_present) =
            (self.tid(), self.memory().space.borrow().access(address).is_some());
        let message = [
            UFFD_EVENT_PAGEFAULT.into(),
            u64::from(intent == Intent::Write) | u64::from(is_present) << 1,
            if has(UFFD_FEATURE_EXACT_ADDRESS) { address } else { page_floor(address) } as u64,
            if has(UFFD_FEATURE_THREAD_ID) { self.process.pid_shown(tid).into() } else { 0 },
        ];
        handler.faults.borrow_mut().push((tid, message, false));
        handler.arrivals.notify(Events::READABLE);
        let is_answered = || ensure(handler.faults.borrow().iter().all(|it| it.0 != tid), EAGAIN);
        let outcome = self.block(&handler.answers, None, is_answered).await;
        handler.faults.borrow_mut().retain(|fault| fault.0 != tid);
        outcome.ok()
    }
}

impl UserFaults {
    /// Gives the thread a new one, for its own memory.
    pub fn open(thread: &Thread, flags: u32) -> Result<i32> {
        only_flags(flags, O_CLOEXEC | O_NONBLOCK | UFFD_USER_MODE_ONLY)?;
        let faults = Self::new(&thread.memory());
        thread.install(File::anonymous("[userfaultfd]", faults, flags & O_NONBLOCK), flags)
    }

    fn new(memory: &Rc<Memory>) -> Self {
        LAST_ID.update(|id| id.wrapping_add(1));
        let (features, faults, arrivals, answers) = Default::default();
        let (id, memory) = (LAST_ID.get(), Rc::downgrade(memory));
        let handler = Rc::new(Handler { id, memory, features, faults, arrivals, answers });
        HANDLERS.borrow_mut().push(handler.clone());
        Self(handler)
    }

    /// The modes in which `area` is registered here, if it is.
    fn modes_of(&self, area: &Area) -> Option<u32> {
        match area.guard? {
            Guard::Handled { id, modes, .. } if id == self.0.id => Some(modes.into()),
            _ => None,
        }
    }

    fn wake(&self, range: Range<usize>) {
        self.0
            .faults
            .borrow_mut()
            .retain(|(_, message, _)| !range.contains(&(message[2] as usize)));
        self.0.answers.wake();
    }

    /// Registers `range` in these modes, or with none unregisters it.
    fn register(&self, memory: &Memory, range: Range<usize>, modes: u32) -> Result {
        let areas = memory.areas_in(range.clone());
        ensure(!areas.is_empty() && areas.iter().all(Area::is_plain_memory), EINVAL)?;
        ensure(areas.iter().all(|it| it.guard.is_none() || self.modes_of(it).is_some()), EBUSY)?;
        let guard = Guard::Handled { id: self.0.id, modes: modes as u8, is_write_protected: false };
        for area in areas {
            let part = area.clamp(range.clone());
            if modes & UFFDIO_REGISTER_MODE_MISSING != 0 && area.guard.is_none() {
                // Pages are provided ahead of use, and those would never be asked for.
                memory.space.borrow_mut().unmap_where(part.clone(), Page::is_zeros);
            }
            memory.alter(part, |area| area.guard = (modes != 0).then_some(guard))?;
        }
        Ok(())
    }

    fn protect(&self, memory: &Memory, range: Range<usize>, is_on: bool) -> Result {
        let may_protect =
            |it: &Area| self.modes_of(it).is_some_and(|it| it & UFFDIO_REGISTER_MODE_WP != 0);
        ensure(memory.areas_in(range.clone()).iter().all(may_protect), ENOENT)?;
        let outcome = memory.alter(range, |area| {
            if let Some(Guard::Handled { is_write_protected, .. }) = &mut area.guard {
                *is_write_protected = is_on;
            }
            memory
                .space
                .borrow_mut()
                .update(area.range.clone(), |at, page, _| allowed(area, at, page));
        });
        outcome.or(Err(ENOENT))
    }

    /// Gives `range` the caller's pages from `source` on, or zeros. Returns how many bytes it got.
    fn supply(
        &self,
        thread: &Thread,
        memory: &Memory,
        range: Range<usize>,
        source: Option<usize>,
    ) -> Result<usize> {
        copy_in_steps(range.len(), |done| {
            let (at, mut bytes) = (range.start + done, [0; PAGE_SIZE]);
            if let Some(source) = source {
                thread.memory().read_bytes(source.wrapping_add(done), &mut bytes)?;
            }
            let page = oom::retry(|| Page::holding(&bytes))?;
            let area = memory.area_at(at).filter(|it| self.modes_of(it).is_some()).ok_or(ENOENT)?;
            ensure(memory.space.borrow().access(at).is_none(), EEXIST)?;
            let access = allowed(&area, at, &page);
            oom::retry(|| memory.space.borrow_mut().map(at, page.clone(), access))
                .map(|()| PAGE_SIZE)
        })
    }

    fn agree(&self, thread: &Thread, address: usize) -> Result {
        const REQUESTS: u64 = 1 << _UFFDIO_REGISTER | 1 << _UFFDIO_UNREGISTER | 1 << _UFFDIO_API;
        let [version, wanted] = thread.read::<[u64; 2]>(address)?;
        let is_known = version == UFFD_API.into() && wanted & !u64::from(FEATURES) == 0;
        ensure(is_known && self.0.features.get().is_none(), EINVAL)?;
        self.0.features.set(Some(wanted as u32));
        thread.write(address, &[version, FEATURES.into(), REQUESTS])
    }
}

fn whole_pages(start: usize, length: usize) -> Result<Range<usize>> {
    page_range(start, length).ok().filter(|it| it.len() == length && length > 0).ok_or(EINVAL)
}

impl FileOps for UserFaults {
    fn read(&self, _: u64, sink: &mut dyn Sink) -> Result<usize> {
        ensure(self.0.features.get().is_some() && sink.room() >= size_of::<Message>(), EINVAL)?;
        copy_in_steps(sink.room() / size_of::<Message>() * size_of::<Message>(), |_| {
            let mut faults = self.0.faults.borrow_mut();
            let (_, message, is_read) = faults.iter_mut().find(|it| !it.2).ok_or(EAGAIN)?;
            sink.put_some(message.as_bytes()).inspect(|_| *is_read = true)
        })
    }

    fn poll(&self) -> Events {
        Events::READABLE.when(self.0.faults.borrow().iter().any(|&(.., is_read)| !is_read))
            | Events::ERROR.when(self.0.features.get().is_none())
    }

    fn queue(&self) -> Option<&WaitQueue> {
        Some(&self.0.arrivals)
    }

    fn ioctl(&self, thread: &Thread, request: u32, address: usize) -> Result<usize> {
        if request == UFFDIO_API {
            return self.agree(thread, address).map(|()| 0);
        }
        ensure(self.0.features.get().is_some(), EINVAL)?;
        let memory = self.0.memory.upgrade().ok_or(ESRCH)?;
        let place = |index: usize| address.wrapping_add(index * size_of::<usize>());
        let word = |index| thread.read::<usize>(place(index));
        // Each request starts with a range, but a copy has its source in the midst of that.
        let after_start = 1 + usize::from(request == UFFDIO_COPY);
        let range = whole_pages(word(0)?, word(after_start)?)?;
        let mode = |known: usize| {
            word(after_start + 1).and_then(|it| ensure(it & !known == 0, EINVAL).map(|()| it))
        };
        match request {
            UFFDIO_REGISTER => {
                let modes =
                    mode((UFFDIO_REGISTER_MODE_MISSING | UFFDIO_REGISTER_MODE_WP) as usize)? as u32;
                ensure(modes != 0, EINVAL)?;
                self.register(&memory, range, modes)?;
                let protects =
                    u64::from(modes & UFFDIO_REGISTER_MODE_WP != 0) << _UFFDIO_WRITEPROTECT;
                let requests =
                    1 << _UFFDIO_WAKE | 1 << _UFFDIO_COPY | 1 << _UFFDIO_ZEROPAGE | protects;
                thread.write(place(3), &requests)?;
            }
            UFFDIO_UNREGISTER => {
                self.register(&memory, range.clone(), 0).map(|()| self.wake(range))?
            }
            UFFDIO_WAKE => self.wake(range),
            UFFDIO_WRITEPROTECT => {
                let mode = mode(PROTECT | DO_NOT_WAKE)?;
                self.protect(&memory, range.clone(), mode & PROTECT != 0)?;
                if mode == 0 {
                    self.wake(range);
                }
            }
            UFFDIO_COPY | UFFDIO_ZEROPAGE => {
                let source = (request == UFFDIO_COPY).then(|| word(1)).transpose()?;
                let protects = source.map_or(0, |_| UFFDIO_COPY_MODE_WP);
                let mode = mode((UFFDIO_COPY_MODE_DONTWAKE | protects) as usize)? as u32;
                let outcome = self.supply(thread, &memory, range.clone(), source);
                thread.write(
                    place(after_start + 2),
                    &outcome.map_or_else(Errno::to_register, |it| it as u64),
                )?;
                let done = range.start..range.start + outcome?;
                if memory.area_at(done.start).is_some_and(|it| it.is_write_protected())
                    || mode & protects != 0
                {
                    self.protect(&memory, done.clone(), mode & protects != 0)?;
                }
                if mode & UFFDIO_COPY_MODE_DONTWAKE == 0 {
                    self.wake(done.clone());
                }
                ensure(done == range, EAGAIN)?;
            }
            _ => return Err(EINVAL),
        }
        Ok(0)
    }
}

impl Drop for UserFaults {
    fn drop(&mut self) {
        HANDLERS.borrow_mut().retain(|handler| handler.id != self.0.id);
        if let Some(memory) = self.0.memory.upgrade() {
            memory.drop_guards(&|area| self.modes_of(area).is_some());
        }
        self.wake(0..usize::MAX);
    }
}
