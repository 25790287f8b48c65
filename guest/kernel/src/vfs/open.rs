//! Opening inodes, and the open files that regular files and directories make.

use super::{Caller, Direction, File, FileOps, Follow, Inode, Metadata, NewInode, Pages, locks};
use crate::io::{Sink, Source};
use crate::prelude::*;
use crate::process::{self, Resource};
use crate::signal::Info;

impl Caller {
    /// Opens `path` as `open` does, except that a named pipe does not wait for its other end.
    pub fn open(&self, path: &[u8], flags: u32, permissions: u32) -> Result<Rc<File>> {
        retry_if_stale(|| self.try_open(path, flags, permissions))
    }

    fn try_open(&self, path: &[u8], flags: u32, permissions: u32) -> Result<Rc<File>> {
        let has = |flag| flags & flag != 0;
        let (follow, mode) = (Follow::unless(has(O_NOFOLLOW)), S_IFREG | permissions & 0o7777);
        if has(O_CREAT) && !has(O_PATH) {
            ensure(!has(O_DIRECTORY), EINVAL)?;
            let at = if has(O_EXCL | O_NOFOLLOW) {
                self.locate(path)
            } else {
                self.locate_target(path)
            }?;
            ensure(at.is_ordinary() && !at.names_directory, EISDIR)?;
            match self.create(&at, mode, NewInode::File(Pages::default())) {
                Err(EEXIST) if !has(O_EXCL) => {}
                created => return instantiate(created?, flags),
            }
        }

        let inode = self.resolve(path, follow)?;
        ensure(inode.is_directory() || !has(O_DIRECTORY), ENOTDIR)?;
        if has(O_PATH) {
            return Ok(File::new(
                inode,
                Box::new(Name),
                flags & (O_PATH | O_DIRECTORY | O_NOFOLLOW),
            ));
        }
        if has(__O_TMPFILE) {
            ensure(has(O_DIRECTORY) && flags & O_ACCMODE != O_RDONLY, EINVAL)?;
            self.ensure_writable(&inode)?;
            let metadata = Metadata { links: 0, ..self.metadata_in(&inode, mode) };
            let unnamed = inode.directory()?.create_unnamed(&inode, metadata)?;
            unnamed.extras().awaits_name.set(!has(O_EXCL));
            unnamed.set_place(&inode, &format!("#{}", unnamed.number).as_bytes().into());
            return instantiate(unnamed, flags);
        }
        ensure(inode.kind() != S_IFLNK, ELOOP)?;
        let (reads, writes) =
            (flags & O_ACCMODE != O_WRONLY, flags & O_ACCMODE != O_RDONLY || has(O_TRUNC));
        ensure(!inode.is_directory() || !writes && !has(O_CREAT), EISDIR)?;
        inode.ensure_permitted(
            &self.credentials,
            if reads { R_OK } else { 0 } | if writes { W_OK } else { 0 },
        )?;
        super::leases::break_for(&inode, writes)?;
        if writes && let Some(content) = inode.content() {
            ensure(content.is_writable(), EROFS)?;
            inode.ensure_not_running()?;
            if has(O_TRUNC) {
                inode.truncate(0)?;
            }
        }
        instantiate(inode, flags)
    }
}

impl Inode {
    /// Opens the inode with no checks.
    pub fn open(self: Rc<Self>, flags: u32) -> Result<Rc<File>> {
        instantiate(self, flags)
    }

    /// Fails if the file is some process's program.
    pub fn ensure_not_running(self: &Rc<Self>) -> Result {
        let is_running = || process::all().iter().any(|process| process.runs(self));
        ensure(!(self.was_mapped() && is_running()), ETXTBSY)
    }
}

fn instantiate(inode: Rc<Inode>, flags: u32) -> Result<Rc<File>> {
    let ops: Box<dyn FileOps> = if inode.is_directory() {
        Box::new(Name)
    } else if inode.content().is_some() {
        inode.ops().opened(&inode, flags)?;
        Box::new(Regular(inode.clone()))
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
        file.inode.ops().closed(&file.inode, file.flags.get());
        locks::release(&file.inode, locks::Owner::description(file));
        locks::release(&file.inode, locks::Owner::flock(file));
        file.inode.notify(if file.allows(Direction::Write) {
            IN_CLOSE_WRITE
        } else {
            IN_CLOSE_NOWRITE
        });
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

struct Regular(Rc<Inode>);

impl FileOps for Regular {
    fn read(&self, position: u64, sink: &mut dyn Sink) -> Result<usize> {
        let count = self.0.content().ok_or(EINVAL)?.read(position, sink)?;
        if count > 0 {
            self.0.notify(IN_ACCESS);
        }
        Ok(count)
    }

    fn write(&self, position: u64, source: &mut dyn Source) -> Result<usize> {
        let Some(thread) = process::current() else { return self.0.write(position, source) };
        let room = thread.process.limit(Resource::FileSize).saturating_sub(position);
        if room == 0 && source.remaining() > 0 {
            thread.signal(Info::from_kernel(SIGXFSZ));
            return Err(EFBIG);
        }
        self.0.write(position, &mut Limited { source, room: room as usize })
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
