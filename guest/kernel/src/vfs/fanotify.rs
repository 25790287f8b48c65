//! fanotify: telling root which processes open, read, write and close files.
//!
//! It only notifies. No event asks for permission, and none names a file by a handle.

use super::{Caller, FileOps, Inode, Mount, Path};
use crate::io::{Sink, copy_in_steps};
use crate::prelude::*;
use crate::process;
use crate::sched::{Events, WaitQueue};

/// The events that inotify has too have its bits.
pub const OPEN_EXEC: u32 = 0x1000;
const OVERFLOW: u32 = 0x4000;
const ON_CHILD: u32 = 0x800_0000;
const ON_DIRECTORY: u32 = 0x4000_0000;
/// Every bit that a mark's mask can have.
pub const MASK: u32 =
    IN_ACCESS | IN_MODIFY | IN_CLOSE | IN_OPEN | OPEN_EXEC | ON_CHILD | ON_DIRECTORY;

/// Among the flags of a file that an event came with. What is done with such a file makes no event.
pub(super) const SILENT: u32 = 0x400_0000;

const MAX_QUEUED: usize = 16_384;
/// How far back an event is looked for that a new one can join.
const MERGE_DEPTH: usize = 128;
const VERSION: u32 = 3;
const EVENT_SIZE: usize = 24;

frame::global! {
    static GROUPS: RefCell<Vec<Weak<Group>>> = RefCell::default();
}

/// What a mark is on. It keeps nothing busy.
pub enum Target {
    Inode(Rc<Inode>),
    Mount(u32),
    FileSystem(u32),
}

impl Target {
    fn is(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Inode(one), Self::Inode(other)) => one.id() == other.id(),
            (Self::Mount(one), Self::Mount(other))
            | (Self::FileSystem(one), Self::FileSystem(other)) => one == other,
            _ => false,
        }
    }
}

struct Mark {
    target: Target,
    wanted: u32,
    ignored: u32,
    /// Whether what is ignored stays so after a write.
    outlasts_writes: bool,
}

impl Mark {
    fn covers(&self, mount: &Mount, inode: &Inode) -> bool {
        let is_parent =
            |own: &Inode| inode.place().is_some_and(|(parent, _)| parent.id() == own.id());
        match &self.target {
            Target::Inode(own) => {
                own.id() == inode.id() || self.wanted & ON_CHILD != 0 && is_parent(own)
            }
            Target::Mount(id) => *id == mount.id,
            Target::FileSystem(device) => *device == inode.superblock.device,
        }
    }
}

struct Event {
    mask: u32,
    /// None for the one that says that others were lost.
    path: Option<Path>,
    id: u32,
}

#[derive(Default)]
struct Group {
    /// The flags with which each event's file is opened.
    file_flags: u32,
    reports_threads: bool,
    marks: RefCell<Vec<Mark>>,
    events: RefCell<VecDeque<Event>>,
    queue: WaitQueue,
}

impl Group {
    fn hear(&self, mount: &Rc<Mount>, inode: &Rc<Inode>, event: u32) {
        let (mut wanted, mut ignored) = (0, 0);
        for mark in self.marks.borrow_mut().iter_mut().filter(|it| it.covers(mount, inode)) {
            if event == IN_MODIFY && !mark.outlasts_writes {
                mark.ignored = 0;
            }
            ignored |= mark.ignored;
            wanted |= if !inode.is_directory() || mark.wanted & ON_DIRECTORY != 0 {
                mark.wanted
            } else {
                0
            };
        }
        let (mask, Some(thread)) = (event & wanted & !ignored, process::current()) else { return };
        if mask != 0 {
            let id = if self.reports_threads { thread.tid() } else { thread.process.pid };
            self.post(mask, Path { mount: mount.clone(), inode: inode.clone() }, id);
        }
    }

    fn post(&self, mask: u32, path: Path, id: u32) {
        let mut events = self.events.borrow_mut();
        let is_alike =
            |it: &&mut Event| it.id == id && it.path.as_ref().is_some_and(|it| it.is(&path));
        if let Some(earlier) = events.iter_mut().rev().take(MERGE_DEPTH).find(is_alike) {
            earlier.mask |= mask;
        } else if events.len() < MAX_QUEUED {
            events.push_back(Event { mask, path: Some(path), id });
        } else if events.len() == MAX_QUEUED {
            events.push_back(Event { mask: OVERFLOW, path: None, id: 0 });
        }
        self.queue.notify(Events::READABLE);
    }
}

/// A program has done this to a file that it reached through `mount`.
#[inline]
pub fn note(mount: &Rc<Mount>, inode: &Rc<Inode>, event: u32) {
    if !GROUPS.borrow().is_empty() && matches!(inode.kind(), S_IFREG | S_IFDIR) {
        let groups = GROUPS.borrow().clone();
        groups.iter().filter_map(Weak::upgrade).for_each(|group| group.hear(mount, inode, event));
    }
}

/// A fanotify descriptor's object.
pub struct Fanotify(Rc<Group>);

impl Fanotify {
    pub fn new(file_flags: u32, reports_threads: bool) -> Self {
        let group = Rc::new(Group { file_flags, reports_threads, ..Group::default() });
        GROUPS.borrow_mut().push(Rc::downgrade(&group));
        Self(group)
    }

    /// Adds bits to what is wanted or to what is ignored of `target`.
    pub fn add(&self, target: Target, [wanted, ignored]: [u32; 2], outlasts_writes: bool) {
        let mut marks = self.0.marks.borrow_mut();
        let old = marks.extract_if(.., |mark| mark.target.is(&target)).next();
        let old = old.unwrap_or(Mark { target, wanted: 0, ignored: 0, outlasts_writes });
        let outlasts_writes = outlasts_writes || old.outlasts_writes;
        marks.push(Mark {
            wanted: old.wanted | wanted,
            ignored: old.ignored | ignored,
            outlasts_writes,
            ..old
        });
    }

    pub fn remove(&self, target: &Target, [wanted, ignored]: [u32; 2]) -> Result {
        let mut marks = self.0.marks.borrow_mut();
        let mark = marks.iter_mut().find(|mark| mark.target.is(target)).ok_or(ENOENT)?;
        (mark.wanted, mark.ignored) = (mark.wanted & !wanted, mark.ignored & !ignored);
        marks.retain(|mark| (mark.wanted | mark.ignored) & !(ON_CHILD | ON_DIRECTORY) != 0);
        Ok(())
    }

    /// Removes every mark that is on the same kind of thing as `example`.
    pub fn flush(&self, example: &Target) {
        let kind = core::mem::discriminant;
        self.0.marks.borrow_mut().retain(|mark| kind(&mark.target) != kind(example));
    }
}

impl FileOps for Fanotify {
    fn read(&self, _: u64, sink: &mut dyn Sink) -> Result<usize> {
        let (reader, flags) = (process::current().ok_or(EINVAL)?, self.0.file_flags);
        copy_in_steps(usize::MAX, |_| {
            ensure(!self.0.events.borrow().is_empty(), EAGAIN)?;
            ensure(sink.room() >= EVENT_SIZE, EINVAL)?;
            let Event { mask, path, id } = self.0.events.borrow_mut().pop_front().ok_or(EAGAIN)?;
            let open =
                |path| reader.install(Caller::kernel().open_found(path, flags | SILENT, 0)?, flags);
            let fd = path.map_or(Ok(-1), open)? as u32;
            let head = [EVENT_SIZE as u32, VERSION | (EVENT_SIZE as u32) << 16];
            sink.put_some([head, [mask, 0], [fd, reader.process.pid_shown(id)]].as_bytes())
        })
    }

    fn poll(&self) -> Events {
        Events::READABLE.when(!self.0.events.borrow().is_empty())
    }

    fn queue(&self) -> Option<&WaitQueue> {
        Some(&self.0.queue)
    }

    fn readable_bytes(&self) -> Result<usize> {
        Ok(self.0.events.borrow().len() * EVENT_SIZE)
    }
}

impl Drop for Fanotify {
    fn drop(&mut self) {
        GROUPS.borrow_mut().retain(|group| group.as_ptr() != Rc::as_ptr(&self.0));
    }
}
