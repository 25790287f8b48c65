//! POSIX message queues.

use crate::io::Sink;
use crate::prelude::*;
use crate::process::{Credentials, Process, Resource, Thread};
use crate::sched::{Events, WaitQueue};
use crate::time::Deadline;
use crate::vfs::pseudo::{Opaque, SUPERBLOCKS};
use crate::vfs::{Direction, File, FileOps, Inode};

pub const PRIORITIES: u32 = 32768;

/// What even root cannot ask for more than.
pub const LARGEST: Shape = Shape { messages: 65536, size: 16 << 20 };
const USUAL: Shape = Shape { messages: 10, size: 8192 };

/// How many messages a queue holds, and how long each may be.
#[derive(Clone, Copy)]
pub struct Shape {
    pub messages: u64,
    pub size: u64,
}

/// Why a registration has ended.
pub enum Ending<'a> {
    MessageFrom(&'a Process),
    Withdrawn,
}

/// What tells a process that its registration has ended.
pub type Announcer = Box<dyn FnOnce(Ending)>;

/// A process's wish to hear of the next message that finds the queue empty.
pub struct Registration {
    pub process: Weak<Process>,
    /// What it was made through. Closing that withdraws it.
    pub file: Weak<File>,
    /// The `SIGEV_` kind and the signal, for those who read the queue's status.
    pub kind_and_signal: (u32, u32),
    pub on_end: Announcer,
}

pub struct Queue {
    inode: Rc<Inode>,
    pub shape: Shape,
    /// Priorities and texts, in the order in which they are received.
    messages: RefCell<VecDeque<(u32, Vec<u8>)>>,
    registration: RefCell<Option<Registration>>,
    /// How many threads wait for a message. It is theirs, and so is not announced.
    receivers: Cell<usize>,
    queue: WaitQueue,
}

/// The queues that have names, and the limits on ordinary users.
pub struct Directory {
    queues: RefCell<Vec<(Vec<u8>, Rc<Queue>)>>,
    pub most: Cell<u64>,
    pub most_messages: Cell<u64>,
    pub largest_size: Cell<u64>,
}

impl Default for Directory {
    fn default() -> Self {
        let [most, most_messages, largest_size] = [256, USUAL.messages, USUAL.size].map(Cell::new);
        Self { queues: RefCell::default(), most, most_messages, largest_size }
    }
}

impl Directory {
    /// As `mq_open`.
    pub fn open(
        &self,
        thread: &Thread,
        name: &[u8],
        flags: u32,
        permissions: u32,
        shape: Option<Shape>,
    ) -> Result<i32> {
        let (process, found) = (&thread.process, self.find(name));
        let queue = match found.clone() {
            Ok(_) if flags & (O_CREAT | O_EXCL) == O_CREAT | O_EXCL => return Err(EEXIST),
            Ok(queue) => {
                let wanted = [R_OK, W_OK, R_OK | W_OK].get((flags & O_ACCMODE) as usize).copied();
                queue.inode.ensure_permitted(&process.credentials(), wanted.ok_or(EINVAL)?)?;
                queue
            }
            Err(ENOENT) if flags & O_CREAT != 0 => {
                self.create(process, name, permissions, shape)?
            }
            Err(errno) => return Err(errno),
        };
        let file = File::new(queue.inode.clone(), Box::new(OpenQueue(queue.clone())), flags);
        let fd = thread.install(file, O_CLOEXEC)?;
        self.queues.borrow_mut().extend(found.is_err().then(|| (name.into(), queue)));
        Ok(fd)
    }

    pub fn unlink(&self, credentials: &Credentials, name: &[u8]) -> Result {
        ensure(self.find(name)?.inode.is_owned_by(credentials), EPERM)?;
        self.queues.borrow_mut().retain(|it| it.0 != name);
        Ok(())
    }

    fn find(&self, name: &[u8]) -> Result<Rc<Queue>> {
        ensure(!name.contains(&b'/') && !matches!(name, b"" | b"." | b".."), EACCES)?;
        ensure(name.len() <= NAME_MAX as usize, ENAMETOOLONG)?;
        self.queues.borrow().iter().find(|it| it.0 == name).map(|it| it.1.clone()).ok_or(ENOENT)
    }

    fn create(
        &self,
        process: &Process,
        name: &[u8],
        permissions: u32,
        shape: Option<Shape>,
    ) -> Result<Rc<Queue>> {
        let (credentials, queues) = (process.credentials(), self.queues.borrow());
        let is_privileged = credentials.can(CAP_SYS_RESOURCE);
        ensure(is_privileged || (queues.len() as u64) < self.most.get(), ENOSPC)?;
        let allowed = Shape { messages: self.most_messages.get(), size: self.largest_size.get() };
        let Shape { messages, size } = shape.unwrap_or(Shape {
            messages: USUAL.messages.min(allowed.messages),
            size: USUAL.size.min(allowed.size),
        });
        let most = if is_privileged { LARGEST } else { allowed };
        ensure((1..=most.messages).contains(&messages) && (1..=most.size).contains(&size), EINVAL)?;
        let own =
            queues.iter().filter(|it| it.1.inode.metadata().uid == credentials.user.effective);
        let reserved: u64 = own.map(|it| it.1.shape.messages * it.1.shape.size).sum();
        ensure(reserved + messages * size <= process.limit(Resource::QueuedBytes), EMFILE)?;

        let inode = Inode::fresh(&SUPERBLOCKS.anonymous, S_IFREG | permissions & 0o777, Opaque);
        inode.set_label(&[b"/", name].concat());
        let shape = Shape { messages, size };
        let (messages, registration, receivers, queue) = Default::default();
        Ok(Rc::new(Queue { inode, shape, messages, registration, receivers, queue }))
    }
}

impl Queue {
    /// The queue that `file` is open on.
    pub fn of(file: &File) -> Result<&Self> {
        file.downcast::<OpenQueue>().map(|open| &*open.0).ok_or(EBADF)
    }

    pub fn count(&self) -> u64 {
        self.messages.borrow().len() as u64
    }

    /// Waits until there is a message, or room for one, as far as `file`'s flags allow.
    pub async fn wait(
        &self,
        thread: &Thread,
        file: &File,
        direction: Direction,
        deadline: Option<Deadline>,
    ) -> Result {
        let receives = usize::from(direction == Direction::Read);
        while self.count() == if direction == Direction::Read { 0 } else { self.shape.messages } {
            ensure(!file.has_flag(O_NONBLOCK), EAGAIN)?;
            self.queue.add_waiter();
            self.receivers.update(|receivers| receivers + receives);
            let paused = thread.pause(deadline.as_ref().map(Deadline::watch)).await;
            self.receivers.update(|receivers| receivers - receives);
            paused?;
        }
        Ok(())
    }

    pub fn push(&self, sender: &Process, priority: u32, text: Vec<u8>) {
        let mut messages = self.messages.borrow_mut();
        let place = messages.partition_point(|message| message.0 >= priority);
        messages.insert(place, (priority, text));
        if messages.len() == 1 && self.receivers.get() == 0 {
            self.end_registration(|_| true, Ending::MessageFrom(sender));
        }
        self.queue.notify(Events::READABLE);
    }

    pub fn pop(&self) -> Option<(u32, Vec<u8>)> {
        self.queue.notify(Events::WRITABLE);
        self.messages.borrow_mut().pop_front()
    }

    pub fn register(&self, new: Registration) -> Result {
        self.withdraw_stale();
        let mut registration = self.registration.borrow_mut();
        ensure(registration.is_none(), EBUSY).map(|()| *registration = Some(new))
    }

    pub fn withdraw(&self, process: &Rc<Process>) {
        self.end_registration(|it| it.process.as_ptr() == Rc::as_ptr(process), Ending::Withdrawn);
    }

    fn withdraw_stale(&self) {
        let has_ended =
            |process: &Weak<Process>| process.upgrade().is_none_or(|it| it.is_exiting());
        self.end_registration(
            |it| it.file.strong_count() == 0 || has_ended(&it.process),
            Ending::Withdrawn,
        );
    }

    fn end_registration(&self, is_due: impl FnOnce(&mut Registration) -> bool, ending: Ending) {
        let ended = self.registration.borrow_mut().take_if(is_due);
        if let Some(registration) = ended {
            (registration.on_end)(ending);
        }
    }
}

struct OpenQueue(Rc<Queue>);

impl FileOps for OpenQueue {
    fn read(&self, position: u64, sink: &mut dyn Sink) -> Result<usize> {
        let bytes: usize = self.0.messages.borrow().iter().map(|message| message.1.len()).sum();
        let registration = self.0.registration.borrow();
        let (kind, signal) = registration.as_ref().map_or((0, 0), |it| it.kind_and_signal);
        let pid = registration
            .as_ref()
            .and_then(|it| it.process.upgrade())
            .map_or(0, |it| crate::process::pid_shown(it.pid));
        let text =
            format!("QSIZE:{bytes:<10} NOTIFY:{kind:<5} SIGNO:{signal:<5} NOTIFY_PID:{pid:<6}\n");
        sink.put_some(text.as_bytes().get(position as usize..).unwrap_or_default())
    }

    fn is_seekable(&self) -> bool {
        true
    }

    fn poll(&self) -> Events {
        Events::READABLE.when(self.0.count() > 0)
            | Events::WRITABLE.when(self.0.count() < self.0.shape.messages)
    }

    fn queue(&self) -> Option<&WaitQueue> {
        Some(&self.0.queue)
    }
}

impl Drop for OpenQueue {
    fn drop(&mut self) {
        self.0.withdraw_stale();
    }
}
