//! The directory of a process, and those of its threads.

use super::descriptors::{Descriptors, View};
use super::namespaces::Part;
use super::{maps, mounts, network, status};
use crate::mm::Layout;
use crate::prelude::*;
use crate::process::{self, MAX_NAME, Process, Thread};
use crate::vfs::synthetic::{Generator, Listing, Site, Tree, line, number_named, numbered_names};
use crate::vfs::{Inode, MagicLink, Path};

/// Whom a directory is about. An inode holds only this, so it keeps no process alive.
#[derive(Clone, Copy)]
pub enum Id {
    /// A process, by its pid or by the id of any of its threads.
    Process(u32),
    Thread(u32),
}

/// What an [`Id`] stands for now.
pub struct Task {
    pub id: u32,
    pub process: Rc<Process>,
    /// None for a zombie, and for process 1.
    pub thread: Option<Rc<Thread>>,
    /// Whether times are those of the whole process.
    pub is_whole: bool,
}

impl Id {
    pub fn task(self) -> Result<Task> {
        let (Self::Process(id) | Self::Thread(id)) = self;
        let thread = process::find_thread(id);
        let process = thread.as_ref().map(|thread| thread.process.clone());
        let process = process.or_else(|| process::find(id)).ok_or(ESRCH)?;
        Ok(Task { id, process, thread, is_whole: matches!(self, Self::Process(_)) })
    }
}

impl Task {
    pub fn name(&self) -> Vec<u8> {
        self.thread.as_ref().map_or(&self.process.name, |thread| &thread.name).borrow().clone()
    }

    /// What is now in a part of the stack that `execve` filled.
    fn stack_bytes(&self, part: fn(Layout) -> Range<usize>) -> Vec<u8> {
        let Some(memory) = self.process.memory() else { return Vec::new() };
        let range = part(memory.layout.borrow().clone());
        memory.read_array(range.start, range.len()).unwrap_or_default()
    }
}

#[derive(Clone, Copy)]
enum Entry {
    File(u32, fn(&Task) -> Vec<u8>),
    MagicLink(fn(&Process) -> Option<Path>),
    Descriptors(View),
    Name,
    Namespaces(Part),
    Network,
    Threads,
}

const ENTRIES: &[(&str, Entry)] = &[
    ("auxv", Entry::File(0o400, |task| task.stack_bytes(|layout| layout.auxiliary))),
    ("cgroup", Entry::File(0o444, |_| line(b"0::/"))),
    ("children", Entry::File(0o444, children)),
    ("cmdline", Entry::File(0o444, cmdline)),
    ("comm", Entry::Name),
    ("cwd", Entry::MagicLink(|process| Some(process.caller.borrow().start.clone()))),
    ("environ", Entry::File(0o400, |task| task.stack_bytes(|layout| layout.environment))),
    ("exe", Entry::MagicLink(|process| process.executable.borrow().clone())),
    ("fd", Entry::Descriptors(View::Links)),
    ("fdinfo", Entry::Descriptors(View::Details)),
    ("gid_map", Entry::Namespaces(Part::Map(process::IdKind::Group))),
    ("limits", Entry::File(0o444, status::limits)),
    ("maps", Entry::File(0o444, maps::maps)),
    ("mountinfo", Entry::File(0o444, |task| mounts::mountinfo(&task.process))),
    ("mounts", Entry::File(0o444, |task| mounts::mounts(&task.process))),
    ("net", Entry::Network),
    ("ns", Entry::Namespaces(Part::Links)),
    ("root", Entry::MagicLink(|process| Some(process.caller.borrow().root.clone()))),
    ("setgroups", Entry::Namespaces(Part::Setgroups)),
    ("smaps", Entry::File(0o444, maps::smaps)),
    ("smaps_rollup", Entry::File(0o444, maps::rollup)),
    ("stat", Entry::File(0o444, status::stat)),
    ("statm", Entry::File(0o444, status::statm)),
    ("status", Entry::File(0o444, status::status)),
    ("task", Entry::Threads),
    ("uid_map", Entry::Namespaces(Part::Map(process::IdKind::User))),
];

/// The directory of `id`, if that names anything.
pub fn directory(mut site: Site, id: Id) -> Option<Rc<Inode>> {
    let credentials = id.task().ok()?.process.credentials();
    site.owner = (credentials.user.effective, credentials.group.effective);
    Some(site.directory(0o555, Directory { id }))
}

struct Directory {
    id: Id,
}

impl Listing for Directory {
    fn find(&self, site: Site, name: &[u8]) -> Option<Rc<Inode>> {
        let id = self.id;
        let &(_, entry) = ENTRIES.iter().find(|(it, _)| it.as_bytes() == name)?;
        id.task().ok()?;
        Some(match (entry, id) {
            (Entry::Threads, Id::Thread(_)) => return None,
            (Entry::Threads, _) => site.directory(0o555, Threads { id }),
            (Entry::File(permissions, text), _) => {
                site.file(permissions, move || Ok(text(&id.task()?)))
            }
            (Entry::MagicLink(target), _) => {
                let living = move || id.task().ok().filter(|it| it.process.status().is_none());
                let target = move || living().and_then(|it| target(&it.process)).ok_or(ENOENT);
                site.inode(S_IFLNK | 0o777, MagicLink(target))
            }
            (Entry::Descriptors(view), _) => site.directory(0o500, Descriptors { id, view }),
            (Entry::Namespaces(part), _) => part.inode(site, id)?,
            (Entry::Network, _) => site.directory(0o555, Tree::new(network::LEAVES)),
            (Entry::Name, _) => site.file(0o644, Name(id)),
        })
    }

    fn names(&self) -> Vec<(u64, Vec<u8>)> {
        (0..).zip(ENTRIES.iter().map(|&(name, _)| name.into())).collect()
    }
}

/// `task`.
struct Threads {
    id: Id,
}

impl Listing for Threads {
    fn find(&self, site: Site, name: &[u8]) -> Option<Rc<Inode>> {
        let thread = Id::Thread(number_named(name)?);
        let is_ours = thread.task().ok()?.process.pid == self.id.task().ok()?.process.pid;
        directory(site, thread).filter(|_| is_ours)
    }

    /// The main thread is listed for as long as the process is.
    fn names(&self) -> Vec<(u64, Vec<u8>)> {
        let Ok(Task { process, .. }) = self.id.task() else { return Vec::new() };
        let mut ids: Vec<_> = process.threads().iter().map(|thread| thread.tid()).collect();
        if let Err(index) = ids.binary_search(&process.pid) {
            ids.insert(index, process.pid);
        }
        numbered_names(0, ids)
    }

    fn subdirectories(&self) -> Option<u32> {
        Some(self.names().len() as u32)
    }
}

/// `comm`, through which `pthread_setname_np` names a thread other than the caller.
struct Name(Id);

impl Generator for Name {
    fn read(&self) -> Result<Vec<u8>> {
        Ok(line(&self.0.task()?.name()))
    }

    fn write(&self, value: &[u8]) -> Result {
        let thread = self.0.task()?.thread.ok_or(ESRCH)?;
        ensure(process::current().is_some_and(|it| it.process.pid == thread.process.pid), EINVAL)?;
        thread.rename(value.iter().copied().take(MAX_NAME).take_while(|&it| it != 0).collect());
        Ok(())
    }
}

/// A title that has overwritten the arguments' last zero runs on into the environment.
fn cmdline(task: &Task) -> Vec<u8> {
    let mut text = task.stack_bytes(|layout| layout.arguments);
    if text.last().is_some_and(|&last| last != 0) {
        text.extend(task.stack_bytes(|layout| layout.environment));
        text.truncate(text.iter().position(|&byte| byte == 0).map_or(text.len(), |end| end + 1));
    }
    text
}

/// All of a process's children count as its main thread's.
fn children(task: &Task) -> Vec<u8> {
    let children = task.process.children().into_iter().filter(|_| task.id == task.process.pid);
    children.map(|child| format!("{} ", child.pid)).collect::<String>().into()
}
