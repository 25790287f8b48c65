//! The directory of a process, and those of its threads.

use super::descriptors::{Descriptors, View};
use super::memory::{self, MemoryFile};
use super::namespaces::Part;
use super::settings::{self, Setting};
use super::{activity, maps, mounts, network, sizes, status};
use crate::mm::Layout;
use crate::prelude::*;
use crate::process::{self, Namespace, Process, Thread, Usage};
use crate::vfs::synthetic::{Generator, Listing, Site, line, number_named, numbered_names};
use crate::vfs::{Inode, MagicLink, Path};

/// Whom a directory is about, and how deep the namespace is whose ids it shows. An inode holds only
/// this, so it keeps no process alive.
#[derive(Clone, Copy)]
pub enum Id {
    /// A process, by its pid or by the id of any of its threads.
    Process(u32, u32),
    Thread(u32, u32),
}

/// What an [`Id`] stands for now.
pub struct Task {
    pub id: u32,
    pub process: Rc<Process>,
    /// None for a zombie, and for process 1.
    pub thread: Option<Rc<Thread>>,
    /// Whether times are those of the whole process.
    pub is_whole: bool,
    /// The namespace whose ids are shown.
    pub view: Namespace,
}

impl Id {
    pub fn task(self) -> Result<Task> {
        let (Self::Process(id, depth) | Self::Thread(id, depth)) = self;
        let thread = process::find_thread(id);
        let process = thread.as_ref().map(|thread| thread.process.clone());
        let process = process.or_else(|| process::find(id)).ok_or(ESRCH)?;
        let view =
            process.pid_namespace.ancestry().find(|it| it.depth() == depth).ok_or(ESRCH)?.clone();
        Ok(Task { id, process, thread, is_whole: matches!(self, Self::Process(..)), view })
    }

    /// The same, if the running process may look inside it.
    pub fn inspected(self) -> Result<Task> {
        let task = self.task()?;
        let is_allowed = process::current().is_none_or(|it| it.process.may_inspect(&task.process));
        ensure(is_allowed, EACCES).map(|()| task)
    }

    /// Its process, for a link to its files. Those may lead out of the follower's own mounts.
    pub fn living(self) -> Result<Rc<Process>> {
        ensure(self.task().is_ok_and(|it| it.process.status().is_none()), ENOENT)?;
        self.inspected().map(|task| task.process)
    }
}

impl Task {
    pub fn name(&self) -> Vec<u8> {
        self.thread.as_ref().map_or(&self.process.name, |thread| &thread.name).borrow().clone()
    }

    /// What the process has used, or the thread if it is about that alone.
    pub fn usage(&self) -> Usage {
        let thread = self.thread.as_ref().filter(|_| !self.is_whole);
        thread.map_or_else(|| self.process.usage(), |thread| thread.usage())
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
    /// Whatever its permissions, it is only for those who may look inside the process.
    Guarded(u32, fn(&Task) -> Vec<u8>),
    MagicLink(fn(&Process) -> Option<Path>),
    Descriptors(View),
    Namespaces(Part),
    Memory(u32, memory::View),
    Setting(Setting),
    Network,
    Threads,
}

const ENTRIES: &[(&str, Entry)] = &[
    ("auxv", Entry::Guarded(0o400, |task| task.stack_bytes(|layout| layout.auxiliary))),
    ("cgroup", Entry::File(0o444, |_| line(b"0::/"))),
    ("children", Entry::File(0o444, children)),
    ("cmdline", Entry::File(0o444, cmdline)),
    ("comm", Entry::Setting(settings::NAME)),
    ("coredump_filter", Entry::Setting(settings::CORE_FILTER)),
    ("cpuset", Entry::File(0o444, |_| line(b"/"))),
    ("cwd", Entry::MagicLink(|process| Some(process.caller.borrow().start.clone()))),
    ("environ", Entry::Guarded(0o400, |task| task.stack_bytes(|layout| layout.environment))),
    ("exe", Entry::MagicLink(|process| process.executable.borrow().clone())),
    ("fd", Entry::Descriptors(View::Links)),
    ("fdinfo", Entry::Descriptors(View::Details)),
    ("gid_map", Entry::Namespaces(Part::Map(process::IdKind::Group))),
    ("io", Entry::Guarded(0o400, activity::io)),
    ("limits", Entry::File(0o444, status::limits)),
    ("maps", Entry::Guarded(0o444, maps::maps)),
    ("mem", Entry::Memory(0o600, memory::View::Bytes)),
    ("mountinfo", Entry::File(0o444, |task| mounts::mountinfo(&task.process))),
    ("mounts", Entry::File(0o444, |task| mounts::mounts(&task.process))),
    ("net", Entry::Network),
    ("ns", Entry::Namespaces(Part::Links)),
    ("oom_adj", Entry::Setting(settings::OLD_OOM_ADJUSTMENT)),
    ("oom_score", Entry::File(0o444, settings::oom_score)),
    ("oom_score_adj", Entry::Setting(settings::OOM_ADJUSTMENT)),
    ("pagemap", Entry::Memory(0o400, memory::View::Pages)),
    (
        "personality",
        Entry::Guarded(0o400, |task| format!("{:08x}\n", task.process.personality.get()).into()),
    ),
    ("root", Entry::MagicLink(|process| Some(process.caller.borrow().root.clone()))),
    ("setgroups", Entry::Namespaces(Part::Setgroups)),
    ("smaps", Entry::Guarded(0o444, maps::smaps)),
    ("smaps_rollup", Entry::Guarded(0o444, maps::rollup)),
    ("stat", Entry::File(0o444, status::stat)),
    ("statm", Entry::File(0o444, sizes::statm)),
    ("status", Entry::File(0o444, status::status)),
    ("syscall", Entry::Guarded(0o400, activity::syscall)),
    ("task", Entry::Threads),
    ("uid_map", Entry::Namespaces(Part::Map(process::IdKind::User))),
    ("wchan", Entry::File(0o444, activity::wchan)),
];

/// What `view` calls those of the kernel's `ids` that it has. The two orders differ once either has
/// started its numbers again.
pub fn shown_in_order(view: &Namespace, mut ids: Vec<u32>) -> Vec<u32> {
    if !view.is_first() {
        ids.iter_mut().for_each(|id| *id = view.pid_shown(*id));
        ids.retain(|&id| id != 0);
        ids.sort_unstable();
    }
    ids
}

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
            (Entry::Threads, Id::Thread(..)) => return None,
            (Entry::Threads, _) => site.directory(0o555, Threads { id }),
            (Entry::Guarded(permissions, text), _) => {
                site.file(permissions, move || Ok(text(&id.inspected()?)))
            }
            (Entry::File(permissions, text), _) => {
                site.file(permissions, move || Ok(text(&id.task()?)))
            }
            (Entry::MagicLink(target), _) => {
                let target = move || target(&*id.living()?).ok_or(ENOENT);
                site.inode(S_IFLNK | 0o777, MagicLink(target))
            }
            (Entry::Descriptors(view), _) => site.directory(0o500, Descriptors { id, view }),
            (Entry::Namespaces(part), _) => part.inode(site, id)?,
            (Entry::Memory(mode, view), _) => site.inode(S_IFREG | mode, MemoryFile(id, view)),
            (Entry::Network, _) => site.directory(0o555, network::Files(id)),
            (Entry::Setting(setting), _) => site.file(0o644, (id, setting)),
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
        let view = self.id.task().ok()?.view;
        let thread = Id::Thread(view.pid_meant(number_named(name)?), view.depth());
        let is_ours = thread.task().ok()?.process.pid == self.id.task().ok()?.process.pid;
        directory(site, thread).filter(|_| is_ours)
    }

    /// The main thread is listed for as long as the process is.
    fn names(&self) -> Vec<(u64, Vec<u8>)> {
        let Ok(Task { process, view, .. }) = self.id.task() else { return Vec::new() };
        let mut ids: Vec<_> = process.threads().iter().map(|thread| thread.tid()).collect();
        if let Err(index) = ids.binary_search(&process.pid) {
            ids.insert(index, process.pid);
        }
        numbered_names(0, shown_in_order(&view, ids))
    }

    fn subdirectories(&self) -> Option<u32> {
        Some(self.names().len() as u32)
    }
}

impl Generator for (Id, Setting) {
    fn read(&self) -> Result<Vec<u8>> {
        Ok(self.1.0(&self.0.task()?))
    }

    fn write(&self, value: &[u8]) -> Result {
        self.1.1(&self.0.task()?, value)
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
    children.map(|child| format!("{} ", task.view.pid_shown(child.pid))).collect::<String>().into()
}
