//! Opening inodes, and the open files that regular files and directories make.

use super::{
    Caller, Direction, File, FileOps, Follow, Inode, Location, Metadata, Mount, NewInode, Pages,
    Path, fanotify, locks,
};
use crate::io::{Sink, Source};
use crate::prelude::*;
use crate::process::{self, Resource};
use crate::signal::Info;

/// The flags that `open` knows. It ignores all others.
pub const OPEN_FLAGS: u32 = ((__O_TMPFILE << 1) - O_CREAT) | O_ACCMODE;

impl Caller {
    /// Opens `path` as `open` does, except that a named pipe does not wait for its other end.
    pub fn open(&self, path: &[u8], flags: u32, permissions: u32) -> Result<Rc<File>> {
        retry_if_stale(|| self.try_open(path, flags & OPEN_FLAGS, permissions))
    }

    fn try_open(&self, path: &[u8], flags: u32, permissions: u32) -> Result<Rc<File>> {
        let has = |flag| flags & flag != 0;
        let (follow, mode) = (Follow::unless(has(O_NOFOLLOW)), S_IFREG | permissions & 0o7777);
        if !has(O_CREAT) || has(O_PATH) {
            return self.open_found(self.reach(path, follow)?, flags, mode);
        }
        ensure(!has(O_DIRECTORY), EINVAL)?;
        let create_if_vacant = |at: Location| {
            ensure(at.is_ordinary() && !at.names_directory, EISDIR)?;
            match self.create(&at, mode, NewInode::File(Pages::default())) {
                Err(EEXIST) if !has(O_EXCL) => Ok(None),
                created => Path { inode: created?, ..at.parent }.open(flags).map(Some),
            }
        };
        if let Some(file) = create_if_vacant(self.locate(path)?)? {
            return Ok(file);
        }
        match self.reach(path, follow) {
            // It may be a link to nothing, which is too rare to look for first.
            Err(errno) if follow == Follow::Yes => {
                create_if_vacant(self.locate_target(path)?)?.ok_or(errno)
            }
            found => self.open_found(found?, flags, mode),
        }
    }

    /// Opens a file that exists, or with `O_TMPFILE` makes one of `mode` in that directory.
    pub fn open_found(&self, found: Path, flags: u32, mode: u32) -> Result<Rc<File>> {
        let (has, inode) = (|flag| flags & flag != 0, &found.inode);
        ensure(inode.is_directory() || !has(O_DIRECTORY), ENOTDIR)?;
        if has(O_PATH) {
            let flags = flags & (O_PATH | O_DIRECTORY | O_NOFOLLOW);
            return Ok(File::new(found.inode, Box::new(Name), flags).through(found.mount));
        }
        if has(__O_TMPFILE) {
            ensure(has(O_DIRECTORY) && flags & O_ACCMODE != O_RDONLY, EINVAL)?;
            self.ensure_writable(&found)?;
            let metadata = Metadata { links: 0, ..self.metadata_in(inode, mode) };
            let unnamed = inode.directory()?.create_unnamed(inode, metadata)?;
            unnamed.inherit_acl(inode);
            unnamed.extras().awaits_name.set(!has(O_EXCL));
            unnamed.set_place(inode, &format!("#{}", unnamed.number).as_bytes().into());
            return Path { inode: unnamed, ..found }.open(flags);
        }
        ensure(inode.kind() != S_IFLNK, ELOOP)?;
        let (reads, writes) =
            (flags & O_ACCMODE != O_WRONLY, flags & O_ACCMODE != O_RDONLY || has(O_TRUNC));
        ensure(!inode.is_directory() || !writes && !has(O_CREAT), EISDIR)?;
        if writes && inode.kind() == S_IFREG {
            found.mount.ensure_writable()?;
        }
        ensure(!(matches!(inode.kind(), S_IFCHR | S_IFBLK) && found.mount.has(MS_NODEV)), EACCES)?;
        inode.ensure_permitted(
            &self.credentials,
            if reads { R_OK } else { 0 } | if writes { W_OK } else { 0 },
        )?;
        ensure(!has(O_NOATIME) || inode.is_owned_by(&self.credentials), EPERM)?;
        super::leases::break_for(inode, writes)?;
        if writes && let Some(content) = inode.content() {
            ensure(content.is_writable(), EROFS)?;
            inode.ensure_not_running()?;
            if has(O_TRUNC) {
                inode.truncate(0)?;
            }
        }
        found.open(flags)
    }
}

impl Path {
    /// Opens the file with no checks.
    fn open(self, flags: u32) -> Result<Rc<File>> {
        let Self { mount, inode } = crate::tty::devices::multiplexer_beside(&self).unwrap_or(self);
        let file = instantiate(inode, flags, Some(&mount))?.through(mount);
        file.tell_fanotify(IN_OPEN);
        Ok(file)
    }
}

impl File {
    /// Where it was opened.
    pub fn path(&self) -> Path {
        match self.mount.get() {
            Some(mount) => Path { mount: mount.clone(), inode: self.inode.clone() },
            None => self.inode.clone().into(),
        }
    }

    /// Whether its mount lets it be mapped as code.
    pub fn may_execute(&self) -> bool {
        !self.mount.get().is_some_and(|mount| mount.has(MS_NOEXEC))
    }

    fn through(self: Rc<Self>, mount: Rc<Mount>) -> Rc<Self> {
        let _ = self.mount.set(mount);
        self.count_as_writer(1);
        self
    }

    fn tell_fanotify(&self, event: u32) {
        if let Some(mount) = self.mount.get().filter(|_| !self.has_flag(fanotify::SILENT)) {
            fanotify::note(mount, &self.inode, event);
        }
    }

    fn count_as_writer(&self, change: i32) {
        if self.allows(Direction::Write) && self.inode.kind() == S_IFREG {
            self.mount.get().inspect(|mount| {
                mount.count_writer(change);
                self.inode.writers.update(|count| count.wrapping_add_signed(change));
            });
        }
    }
}

impl Inode {
    /// Opens the inode with no checks.
    pub fn open(self: Rc<Self>, flags: u32) -> Result<Rc<File>> {
        instantiate(self, flags, None)
    }

    /// Fails if the file is open for writing, and so cannot be run.
    pub fn ensure_not_being_written(&self) -> Result {
        ensure(self.writers.get() == 0, ETXTBSY)
    }

    /// Fails if the file is some process's program.
    pub fn ensure_not_running(self: &Rc<Self>) -> Result {
        let is_running = || process::all().iter().any(|process| process.runs(self));
        ensure(!(self.was_mapped() && is_running()), ETXTBSY)
    }
}

fn instantiate(inode: Rc<Inode>, flags: u32, mount: Option<&Rc<Mount>>) -> Result<Rc<File>> {
    let ops: Box<dyn FileOps> = if inode.is_directory() {
        Box::new(Name)
    } else if inode.content().is_some() {
        inode.ops().opened(&inode, flags)?;
        let timing = if flags & O_NOATIME == 0 {
            mount.map_or(MS_RELATIME, |it| it.access_times())
        } else {
            MS_NOATIME
        };
        let mount = mount.filter(|_| flags & fanotify::SILENT == 0).cloned();
        Box::new(Regular { inode: inode.clone(), timing, is_unread: Cell::new(true), mount })
    } else {
        inode.ops().open(&inode, flags)?
    };
    inode.note_look();
    inode.notify(IN_OPEN);
    Ok(File::new(inode, ops, flags | O_LARGEFILE))
}

/// Called when the last descriptor of `file` has been closed.
pub(super) fn closed(file: &File) {
    if !file.has_flag(O_PATH) {
        file.count_as_writer(-1);
        file.inode.ops().closed(&file.inode, file.flags.get());
        locks::release(&file.inode, locks::Owner::description(file));
        locks::release(&file.inode, locks::Owner::flock(file));
        let event = if file.allows(Direction::Write) { IN_CLOSE_WRITE } else { IN_CLOSE_NOWRITE };
        file.inode.notify(event);
        file.tell_fanotify(event);
    }
}

/// A directory, or anything opened with `O_PATH`: there are no bytes to read.
struct Name;

impl FileOps for Name {
    fn read(&self, _: u64, _: &mut dyn Sink) -> Result<usize> {
        Err(EISDIR)
    }

    fn is_seekable(&self) -> bool {
        true
    }
}

struct Regular {
    inode: Rc<Inode>,
    /// The `MS_` flags for its time of access.
    timing: u32,
    is_unread: Cell<bool>,
    /// For fanotify, unless that is not to hear of it.
    mount: Option<Rc<Mount>>,
}

impl Regular {
    fn tell_fanotify(&self, event: u32) {
        self.mount.as_ref().inspect(|mount| fanotify::note(mount, &self.inode, event));
    }
}

impl FileOps for Regular {
    fn read(&self, position: u64, sink: &mut dyn Sink) -> Result<usize> {
        let count = self.inode.content().ok_or(EINVAL)?.read(position, sink)?;
        if count > 0 {
            self.inode.note_read(self.timing, self.is_unread.take());
            self.tell_fanotify(IN_ACCESS);
            self.inode.notify(IN_ACCESS);
        }
        Ok(count)
    }

    fn write(&self, position: u64, source: &mut dyn Source) -> Result<usize> {
        let Some(thread) = process::current() else { return self.inode.write(position, source) };
        let room = thread.process.limit(Resource::FileSize).saturating_sub(position);
        if room == 0 && source.remaining() > 0 {
            thread.signal(Info::from_kernel(SIGXFSZ));
            return Err(EFBIG);
        }
        let written = self.inode.write(position, &mut Limited { source, room: room as usize })?;
        self.tell_fanotify(if written > 0 { IN_MODIFY } else { 0 });
        Ok(written)
    }

    fn is_seekable(&self) -> bool {
        true
    }
}

/// The first bytes of a source.
struct Limited<'a> {
    source: &'a mut dyn Source,
    room: usize,
}

impl Source for Limited<'_> {
    fn remaining(&self) -> usize {
        self.room.min(self.source.remaining())
    }

    fn take(&mut self, bytes: &mut [u8]) -> Result {
        self.source.take(bytes).map(|()| self.room -= bytes.len())
    }

    fn peek(&self, bytes: &mut [u8]) -> Result {
        self.source.peek(bytes)
    }
}
