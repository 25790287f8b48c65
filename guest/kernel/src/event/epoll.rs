//! epoll. A wait costs as much as the files that have changed, however many are watched.

use crate::prelude::*;
use crate::sched::{Events, WaitQueue, Watcher};
use crate::vfs::{File, FileOps};

/// How deep instances may watch each other, as in Linux.
const MAX_NESTING: usize = 4;
/// What may go with `EPOLLEXCLUSIVE`. Every waiter is woken all the same, which the flag allows.
const EXCLUSIVE_EVENTS: u32 =
    EPOLLEXCLUSIVE | EPOLLIN | EPOLLOUT | EPOLLERR | EPOLLHUP | EPOLLWAKEUP | EPOLLET;

/// `struct epoll_event`.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C, packed)]
pub struct EpollEvent {
    pub events: u32,
    pub data: u64,
}

/// A descriptor and the address of the file that it named: one file can be watched under several.
type Key = (i32, usize);

struct Interest {
    key: Key,
    /// Weak, because a file leaves every instance when its last descriptor is closed.
    file: Weak<File>,
    instance: Weak<Instance>,
    event: Cell<EpollEvent>,
    is_listed: Cell<bool>,
}

#[derive(Default)]
struct Instance {
    interests: RefCell<BTreeMap<Key, Rc<Interest>>>,
    /// The interests that may be ready.
    candidates: RefCell<VecDeque<Weak<Interest>>>,
    queue: WaitQueue,
    /// The number of interests at which those of closed files are next swept out.
    sweep_at: Cell<usize>,
}

impl Interest {
    fn wanted(&self) -> Events {
        Events::from_bits_retain(self.event.get().events & !(EPOLLET | EPOLLONESHOT))
    }

    fn ready(&self) -> Events {
        self.file.upgrade().map_or(Events::empty(), |file| file.ops().poll() & self.wanted())
    }

    fn set(self: Rc<Self>, event: EpollEvent) {
        self.event.set(EpollEvent { events: event.events | EPOLLERR | EPOLLHUP, ..event });
        let ready = self.ready();
        self.notice(ready);
    }
}

impl Watcher for Interest {
    fn notice(self: Rc<Self>, events: Events) {
        let Some(instance) = self.instance.upgrade().filter(|_| events.intersects(self.wanted()))
        else {
            return;
        };
        if !self.is_listed.replace(true) {
            instance.candidates.borrow_mut().push_back(Rc::downgrade(&self));
        }
        instance.queue.notify(Events::READABLE);
    }
}

/// An epoll descriptor's object.
#[derive(Default)]
pub struct Epoll(Rc<Instance>);

impl Epoll {
    pub fn add(&self, fd: i32, file: &Rc<File>, event: EpollEvent) -> Result {
        let queue = file.ops().queue().ok_or(EPERM)?;
        let may_be_exclusive =
            event.events & !EXCLUSIVE_EVENTS == 0 && file.downcast::<Self>().is_none();
        ensure(event.events & EPOLLEXCLUSIVE == 0 || may_be_exclusive, EINVAL)?;
        ensure(!self.is_reached_from(file, MAX_NESTING), ELOOP)?;
        let (key, mut interests) = (key(fd, file), self.0.interests.borrow_mut());
        ensure(!interests.contains_key(&key), EEXIST)?;
        if interests.len() >= self.0.sweep_at.get() {
            interests.retain(|_, interest| interest.file.strong_count() > 0);
            self.0.sweep_at.set(2 * interests.len() + 16);
        }
        let (file, instance) = (Rc::downgrade(file), Rc::downgrade(&self.0));
        let interest = Rc::new(Interest {
            key,
            file,
            instance,
            event: Cell::new(event),
            is_listed: Cell::new(false),
        });
        interests.insert(interest.key, interest.clone());
        drop(interests);
        queue.watch(Rc::<Interest>::downgrade(&interest));
        interest.set(event);
        Ok(())
    }

    pub fn modify(&self, fd: i32, file: &Rc<File>, event: EpollEvent) -> Result {
        let interest = self.0.interests.borrow().get(&key(fd, file)).cloned();
        let before = interest.as_ref().map_or(0, |interest| interest.event.get().events);
        ensure((before | event.events) & EPOLLEXCLUSIVE == 0, EINVAL)?;
        interest.map(|interest| interest.set(event)).ok_or(ENOENT)
    }

    pub fn remove(&self, fd: i32, file: &Rc<File>) -> Result {
        self.0.interests.borrow_mut().remove(&key(fd, file)).map(drop).ok_or(ENOENT)
    }

    /// Each file that it watches, with the descriptor and the event that it was added with.
    pub fn interests(&self) -> Vec<(i32, Rc<File>, EpollEvent)> {
        let describe = |it: &Rc<Interest>| Some((it.key.0, it.file.upgrade()?, it.event.get()));
        self.0.interests.borrow().values().filter_map(describe).collect()
    }

    /// Takes up to `most` events, or fails with `EAGAIN`.
    pub fn take_events(&self, most: usize) -> Result<Vec<EpollEvent>> {
        let (mut take_events, mut candidates) = (Vec::new(), self.0.candidates.take());
        let mut still_ready = Vec::new();
        while take_events.len() < most
            && let Some(candidate) = candidates.pop_front()
        {
            let Some(interest) = candidate.upgrade() else { continue };
            let (event, ready) = (interest.event.get(), interest.ready());
            interest
                .is_listed
                .set(!ready.is_empty() && event.events & (EPOLLET | EPOLLONESHOT) == 0);
            still_ready.extend(interest.is_listed.get().then_some(candidate));
            if !ready.is_empty() {
                take_events.push(EpollEvent { events: ready.bits(), ..event });
                if event.events & EPOLLONESHOT != 0 {
                    interest.event.set(EpollEvent { events: 0, ..event });
                }
            }
        }
        // Level-triggered interests go to the back, so that none starves the rest.
        self.0.candidates.borrow_mut().extend(candidates.into_iter().chain(still_ready));
        ensure(!take_events.is_empty(), EAGAIN).map(|()| take_events)
    }

    /// Whether `file` watches this instance, however indirectly, or nests deeper than `depth`.
    fn is_reached_from(&self, file: &File, depth: usize) -> bool {
        let Some(Self(other)) = file.downcast() else { return false };
        let interests = other.interests.borrow();
        let mut watched = interests.values().filter_map(|interest| interest.file.upgrade());
        depth == 0
            || Rc::ptr_eq(other, &self.0)
            || watched.any(|file| self.is_reached_from(&file, depth - 1))
    }
}

fn key(fd: i32, file: &Rc<File>) -> Key {
    (fd, Rc::as_ptr(file).addr())
}

impl FileOps for Epoll {
    fn poll(&self) -> Events {
        // Candidates that turn out not to be ready are dropped, so none is looked at twice.
        let front = || self.0.candidates.borrow().front().map(Weak::upgrade);
        while let Some(interest) = front() {
            if interest.as_ref().is_some_and(|interest| !interest.ready().is_empty()) {
                return Events::READABLE;
            }
            interest.inspect(|interest| interest.is_listed.set(false));
            self.0.candidates.borrow_mut().pop_front();
        }
        Events::empty()
    }

    fn details(&self) -> String {
        let mut lines = String::new();
        for (fd, _, EpollEvent { events, data }) in self.interests() {
            lines += &format!("tfd: {fd:8} events: {events:8x} data: {data:16x}\n");
        }
        lines
    }

    fn queue(&self) -> Option<&WaitQueue> {
        Some(&self.0.queue)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fs::pipe;

    /// How many events two waits give after each of two writes to a watched pipe.
    fn event_counts(flags: u32) -> [usize; 4] {
        let (epoll, (reader, writer)) = (Epoll::default(), pipe::pair(0));
        epoll.add(3, &reader, EpollEvent { events: EPOLLIN | flags, data: 0 }).unwrap();
        core::array::from_fn(|round| {
            if round % 2 == 0 {
                writer.try_write(None, &mut &b"x"[..]).unwrap();
            }
            epoll.take_events(8).map_or(0, |events| events.len())
        })
    }

    #[test]
    fn levels_repeat_edges_do_not_and_a_shot_is_one() {
        assert_eq!(event_counts(0), [1, 1, 1, 1]);
        assert_eq!(event_counts(EPOLLET), [1, 0, 1, 0]);
        assert_eq!(event_counts(EPOLLONESHOT), [1, 0, 0, 0]);
    }

    #[test]
    fn instances_cannot_watch_each_other_in_a_circle() {
        let [first, second] = [(); 2].map(|()| File::anonymous("[eventpoll]", Epoll::default(), 0));
        let add = |to: &File, file| {
            to.downcast::<Epoll>().unwrap().add(3, file, EpollEvent { events: EPOLLIN, data: 0 })
        };
        assert_eq!(add(&first, &second), Ok(()));
        assert_eq!(add(&second, &first), Err(ELOOP));
    }
}
