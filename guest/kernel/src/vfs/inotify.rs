//! inotify: telling programs about changes to the files that they watch.

use super::{FileOps, Inode, dnotify, tree_watch};
use crate::io::{Sink, copy_in_steps};
use crate::prelude::*;
use crate::sched::{Events, WaitQueue};

const HEADER_SIZE: usize = 16;

frame::global! {
    /// The most events that wait to be read.
    pub static MAX_QUEUED: Cell<u64> = Cell::new(16_384);
    static LISTENERS: Cell<usize> = Cell::new(0);
    static COOKIE: Cell<u32> = Cell::new(0);
}

/// While there is none of these, nobody needs to be notified.
pub(super) struct Listening(());

impl Listening {
    pub fn new() -> Self {
        LISTENERS.update(|count| count + 1);
        Self(())
    }
}

impl Drop for Listening {
    fn drop(&mut self) {
        LISTENERS.update(|count| count - 1);
    }
}

/// A number that ties the two events of a rename together.
pub(super) fn new_cookie() -> u32 {
    COOKIE.update(|cookie| cookie.wrapping_add(1).max(1));
    COOKIE.get()
}

#[derive(Clone)]
struct Watch {
    instance: Rc<Instance>,
    id: i32,
    mask: u32,
}

/// The watches on one inode.
#[derive(Default)]
pub struct Watches {
    inotify: RefCell<Vec<Watch>>,
    dnotify: RefCell<Vec<Weak<dnotify::Watch>>>,
}

impl Watches {
    pub(super) fn add_directory_watch(&self, watch: &Rc<dnotify::Watch>) {
        let mut watches = self.dnotify.borrow_mut();
        watches.retain(|watch| watch.strong_count() > 0);
        watches.push(Rc::downgrade(watch));
    }

    fn is_empty(&self) -> bool {
        self.inotify.borrow().is_empty()
            && self.dnotify.borrow().iter().all(|watch| watch.strong_count() == 0)
    }
}

struct Instance {
    watched: RefCell<BTreeMap<i32, Rc<Inode>>>,
    last_id: Cell<i32>,
    /// Each event as it is read.
    events: RefCell<VecDeque<Vec<u8>>>,
    queue: WaitQueue,
    _listening: Listening,
}

impl Instance {
    fn post(&self, id: i32, mask: u32, cookie: u32, name: &[u8]) {
        let mut events = self.events.borrow_mut();
        let (id, mask, cookie, name) = if (events.len() as u64) < MAX_QUEUED.get() {
            (id, mask, cookie, name)
        } else {
            (-1, IN_Q_OVERFLOW, 0, &[][..])
        };
        let padded =
            if name.is_empty() { 0 } else { (name.len() + 1).next_multiple_of(HEADER_SIZE) };
        let mut event = [[id as u32, mask, cookie, padded as u32].as_bytes(), name].concat();
        event.resize(HEADER_SIZE + padded, 0);
        if events.back() != Some(&event) {
            events.push_back(event);
            self.queue.notify(Events::READABLE);
        }
    }

    fn unwatch(self: &Rc<Self>, id: i32) -> Result {
        let inode = self.watched.borrow_mut().remove(&id).ok_or(EINVAL)?;
        let watches = &inode.extras().watches.inotify;
        watches.borrow_mut().retain(|watch| !Rc::ptr_eq(&watch.instance, self));
        self.post(id, IN_IGNORED, 0, b"");
        Ok(())
    }
}

/// An inotify descriptor's object.
pub struct Inotify(Rc<Instance>);

impl Inotify {
    pub fn new() -> Self {
        let (watched, last_id, events, queue) = Default::default();
        Self(Rc::new(Instance { watched, last_id, events, queue, _listening: Listening::new() }))
    }

    /// Watches `inode`, or changes the watch on it, and returns the watch's number.
    pub fn watch(&self, inode: &Rc<Inode>, mask: u32) -> Result<i32> {
        let mut watches = inode.extras().watches.inotify.borrow_mut();
        if let Some(watch) = watches.iter_mut().find(|watch| Rc::ptr_eq(&watch.instance, &self.0)) {
            ensure(mask & IN_MASK_CREATE == 0, EEXIST)?;
            watch.mask = mask | if mask & IN_MASK_ADD != 0 { watch.mask } else { 0 };
            return Ok(watch.id);
        }
        let id = self.0.last_id.get().checked_add(1).ok_or(ENOSPC)?;
        self.0.last_id.set(id);
        self.0.watched.borrow_mut().insert(id, inode.clone());
        watches.push(Watch { instance: self.0.clone(), id, mask });
        inode.ops().watched(inode);
        Ok(id)
    }

    pub fn unwatch(&self, id: i32) -> Result {
        self.0.unwatch(id)
    }
}

impl FileOps for Inotify {
    fn read(&self, _: u64, sink: &mut dyn Sink) -> Result<usize> {
        copy_in_steps(usize::MAX, |_| {
            let event = self.0.events.borrow().front().cloned().ok_or(EAGAIN)?;
            ensure(event.len() <= sink.room(), EINVAL)?;
            self.0.events.borrow_mut().pop_front();
            sink.put_some(&event)
        })
    }

    fn poll(&self) -> Events {
        Events::READABLE.when(!self.0.events.borrow().is_empty())
    }

    fn queue(&self) -> Option<&WaitQueue> {
        Some(&self.0.queue)
    }

    fn signal_queue(&self) -> Option<&WaitQueue> {
        self.queue()
    }

    fn details(&self) -> String {
        let mut lines = String::new();
        for (id, inode) in self.0.watched.borrow().iter() {
            let watches = inode.extras().watches.inotify.borrow();
            let own = watches.iter().find(|watch| Rc::ptr_eq(&watch.instance, &self.0));
            let mask = own.map_or(0, |it| it.mask) & (IN_ALL_EVENTS | IN_ONESHOT | IN_EXCL_UNLINK);
            let (number, device) = (inode.number, inode.superblock.device);
            lines += &format!("inotify wd:{id:x} ino:{number:x} sdev:{device:x} mask:{mask:x}\n");
        }
        lines
    }

    fn readable_bytes(&self) -> Result<usize> {
        Ok(self.0.events.borrow().iter().map(Vec::len).sum())
    }
}

impl Drop for Inotify {
    fn drop(&mut self) {
        let ids: Vec<_> = self.0.watched.borrow().keys().copied().collect();
        let _ = ids.into_iter().try_for_each(|id| self.0.unwatch(id));
    }
}

impl Inode {
    /// Tells those who watch this inode, and those who watch its directory.
    pub fn notify(&self, event: u32) {
        if LISTENERS.get() == 0 {
            return;
        }
        let is_unlinked = self.metadata().links == 0 && event != IN_ATTRIB;
        let event = event | if is_unlinked { IN_EXCL_UNLINK } else { 0 };
        if let Some((parent, name)) = self.place() {
            parent.notify_entry(event, 0, &name, self);
        }
        self.deliver(event | self.directory_flag(), 0, b"");
    }

    /// Tells those who watch this directory about its entry `name`.
    pub(super) fn notify_entry(&self, event: u32, cookie: u32, name: &[u8], subject: &Inode) {
        self.deliver(event | subject.directory_flag(), cookie, name);
    }

    /// The same for an entry that has no inode. `event` has `IN_ISDIR` if it needs that.
    pub fn notify_name(&self, event: u32, name: &[u8]) {
        self.deliver(event, 0, name);
    }

    pub fn is_watched(&self) -> bool {
        self.extras_if_any().is_some_and(|extras| !extras.watches.is_empty())
    }

    pub fn notify_self(&self, event: u32) {
        self.deliver(event, 0, b"");
    }

    fn directory_flag(&self) -> u32 {
        if self.is_directory() { IN_ISDIR } else { 0 }
    }

    /// `event` has `IN_EXCL_UNLINK` if it is not for the watches that have that.
    fn deliver(&self, event: u32, cookie: u32, name: &[u8]) {
        if LISTENERS.get() > 0 {
            tree_watch::hear(self, event, name);
        }
        let Some(Watches { inotify, dnotify }) = self.extras_if_any().map(|it| &it.watches) else {
            return;
        };
        dnotify.borrow().iter().filter_map(Weak::upgrade).for_each(|it| it.hear(event, cookie));
        let watches = inotify.borrow().clone();
        for Watch { instance, id, mask } in watches {
            let is_wanted = mask & event & IN_ALL_EVENTS != 0 && mask & event & IN_EXCL_UNLINK == 0;
            if is_wanted {
                instance.post(id, event & !IN_EXCL_UNLINK, cookie, name);
            }
            if event == IN_DELETE_SELF || is_wanted && mask & IN_ONESHOT != 0 {
                let _ = instance.unwatch(id);
            }
        }
    }
}
