//! `fcntl`, `ioctl` and `flock`: the settings and locks of an open file.

use linux_raw_sys::ioctl::{FIOASYNC, FIOCLEX, FIONBIO, FIONCLEX, FIONREAD};

use crate::fs::pipe;
use crate::prelude::*;
use crate::process::{Resource, Thread};
use crate::vfs::locks::{self, Lock, Owner};
use crate::vfs::{Direction, File, dnotify, leases};

/// The flags that `F_SETFL` changes.
const STATUS_FLAGS: u32 = O_APPEND | O_NONBLOCK | O_DIRECT | O_NOATIME;
const SEALS: u32 = F_SEAL_SEAL | F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_WRITE | F_SEAL_FUTURE_WRITE;

/// `struct flock`.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Record {
    kind: u16,
    whence: u16,
    _padding: u32,
    start: i64,
    length: i64,
    pid: i32,
    _end: u32,
}

pub async fn fcntl(thread: &Thread, fd: i32, command: u32, argument: usize) -> Result<usize> {
    let descriptors = thread.process.descriptors();
    let (file, value) = (descriptors.get(fd)?, argument as u32);
    let pipe = || file.downcast::<pipe::End>().ok_or(EBADF);
    match command {
        F_DUPFD | F_DUPFD_CLOEXEC => {
            let range = value as usize..thread.process.limit(Resource::OpenFiles) as usize;
            ensure(!range.is_empty(), EINVAL)?;
            return Ok(descriptors.insert(file, command == F_DUPFD_CLOEXEC, range)? as usize);
        }
        F_GETFD => return Ok(descriptors.closes_on_exec(fd)?.into()),
        F_SETFD => descriptors.set_closes_on_exec(fd, value & FD_CLOEXEC != 0)?,
        F_GETFL => return Ok(file.flags.get() as usize),
        _ if file.has_flag(O_PATH) => return Err(EBADF),
        F_SETFL => set_flags(thread, fd, &file, value)?,
        F_GETOWN => return Ok(file.sigio().signed_owner() as usize),
        F_SETOWN => file.sigio().set_signed_owner(&thread.process, value as i32)?,
        F_GETOWN_EX => thread.write(argument, &file.sigio().owner())?,
        F_SETOWN_EX => {
            let [kind, id] = thread.read(argument)?;
            file.sigio().set_owner(&thread.process, kind, thread.process.pid_meant(id))?;
        }
        F_GETSIG => return Ok(file.sigio().signal.get() as usize),
        F_SETSIG => {
            ensure(value <= crate::signal::LAST, EINVAL)?;
            file.sigio().signal.set(value);
        }
        F_GETPIPE_SZ => return Ok(pipe()?.capacity()),
        F_SETPIPE_SZ => return pipe()?.set_capacity(value as usize),
        F_GET_SEALS => return seals_of(&file).map(|seals| seals as usize),
        F_ADD_SEALS => seal(&file, value)?,
        F_NOTIFY => dnotify::watch(&thread.process, fd, &file, value)?,
        F_GETLEASE => return Ok(leases::get(&file) as usize),
        F_SETLEASE => leases::set(&thread.process, fd, &file, value)?,
        F_GETLK | F_SETLK | F_SETLKW | F_OFD_GETLK | F_OFD_SETLK | F_OFD_SETLKW => {
            drop(descriptors);
            record_lock(thread, &file, command, argument).await?;
        }
        _ => return Err(EINVAL),
    }
    Ok(0)
}

fn set_flags(thread: &Thread, fd: i32, file: &Rc<File>, flags: u32) -> Result {
    let changes = |flag| (file.flags.get() ^ flags) & flag != 0;
    if changes(O_NOATIME) && flags & O_NOATIME != 0 {
        let credentials = thread.process.credentials();
        ensure(file.inode.is_owned_by(&credentials), EPERM)?;
    }
    if changes(O_APPEND) {
        file.inode.ops().set_appending(flags & O_APPEND != 0);
    }
    if changes(O_DIRECT) {
        file.downcast::<pipe::End>().inspect(|end| end.writes_packets.set(flags & O_DIRECT != 0));
    }
    // A file that raises no signals goes without the flag.
    if changes(FASYNC) && file.ops().signal_queue().is_some() {
        file.sigio().set_async(&thread.process, fd, flags & FASYNC != 0)?;
    }
    file.flags.update(|old| old & !STATUS_FLAGS | flags & STATUS_FLAGS);
    Ok(())
}

fn seals_of(file: &File) -> Result<u32> {
    ensure(file.inode.content().is_some(), EINVAL).map(|()| file.inode.seals())
}

fn seal(file: &File, seals: u32) -> Result {
    let old = seals_of(file)?;
    only_flags(seals, SEALS)?;
    ensure(file.allows(Direction::Write) && old & F_SEAL_SEAL == 0, EPERM)?;
    ensure(
        seals & F_SEAL_WRITE == 0 || !crate::mm::is_mapped_for_writing(file.inode.key()),
        EBUSY,
    )?;
    file.inode.set_seals(old | seals);
    Ok(())
}

async fn record_lock(thread: &Thread, file: &File, command: u32, address: usize) -> Result {
    let (record, locks) = (thread.read::<Record>(address)?, &file.inode.extras().locks);
    let kind = u32::from(record.kind);
    ensure(matches!(kind, F_RDLCK | F_WRLCK | F_UNLCK), EINVAL)?;
    let (owner, pid) = if matches!(command, F_GETLK | F_SETLK | F_SETLKW) {
        (Owner::table(&thread.process.descriptors()), thread.process.pid as i32)
    } else {
        ensure(record.pid == 0, EINVAL)?;
        (Owner::description(file), -1)
    };
    let lock = Lock { owner, range: record.range(file)?, is_exclusive: kind == F_WRLCK, pid };
    if matches!(command, F_GETLK | F_OFD_GETLK) {
        ensure(kind != F_UNLCK, EINVAL)?;
        let free = Record { kind: F_UNLCK as u16, ..record };
        return thread
            .write(address, &locks.conflict(&lock).map_or(free, |held| record.describing(&held)));
    }
    if kind == F_UNLCK {
        locks.unlock(owner, lock.range);
        return Ok(());
    }
    ensure(file.allows(if lock.is_exclusive { Direction::Write } else { Direction::Read }), EBADF)?;
    if matches!(command, F_SETLK | F_OFD_SETLK) {
        locks.try_lock(&lock)
    } else {
        locks.lock(thread, &lock).await
    }
}

impl Record {
    fn range(&self, file: &File) -> Result<Range<u64>> {
        let base = match u32::from(self.whence) {
            SEEK_SET => 0,
            SEEK_CUR => file.position.get(),
            SEEK_END => file.inode.size(),
            _ => return Err(EINVAL),
        };
        let start = u64::try_from((base as i64).checked_add(self.start).ok_or(EOVERFLOW)?)
            .map_err(|_| EINVAL)?;
        let other = if self.length == 0 {
            u64::MAX
        } else {
            start.checked_add_signed(self.length).ok_or(EINVAL)?
        };
        ensure(self.length == 0 || other <= 1 << 63, EOVERFLOW)?;
        Ok(start.min(other)..start.max(other))
    }

    fn describing(self, lock: &Lock) -> Self {
        let kind = if lock.is_exclusive { F_WRLCK } else { F_RDLCK } as u16;
        let length =
            if lock.range.end == u64::MAX { 0 } else { lock.range.end - lock.range.start } as i64;
        Self {
            kind,
            whence: SEEK_SET as u16,
            start: lock.range.start as i64,
            length,
            pid: if lock.pid > 0 {
                crate::process::pid_shown(lock.pid as u32) as i32
            } else {
                lock.pid
            },
            ..self
        }
    }
}

pub async fn flock(thread: &Thread, fd: i32, operation: u32) -> Result {
    let (file, kind) = (thread.file(fd)?, operation & !LOCK_NB);
    ensure(matches!(kind, LOCK_SH | LOCK_EX | LOCK_UN), EINVAL)?;
    let lock = Lock {
        owner: Owner::flock(&file),
        range: 0..u64::MAX,
        is_exclusive: kind == LOCK_EX,
        pid: 0,
    };
    // A lock that changes its kind is given up first, so two holders can both ask for more.
    locks::release(&file.inode, lock.owner);
    match kind {
        LOCK_UN => Ok(()),
        _ if operation & LOCK_NB != 0 => file.inode.extras().locks.try_lock(&lock),
        _ => file.inode.extras().locks.lock(thread, &lock).await,
    }
}

pub fn ioctl(thread: &Thread, fd: i32, request: u32, argument: usize) -> Result<usize> {
    let file = thread.file(fd)?;
    match request {
        FIOCLEX | FIONCLEX => {
            thread.process.descriptors().set_closes_on_exec(fd, request == FIOCLEX)?
        }
        FIONBIO => {
            let flag = if thread.read::<u32>(argument)? != 0 { O_NONBLOCK } else { 0 };
            file.flags.update(|flags| flags & !O_NONBLOCK | flag);
        }
        FIOASYNC => {
            file.sigio().set_async(&thread.process, fd, thread.read::<u32>(argument)? != 0)?
        }
        FIONREAD => {
            let left = file
                .inode
                .content()
                .map(|content| content.size().saturating_sub(file.position.get()) as usize);
            thread
                .write(argument, &(left.map_or_else(|| file.ops().readable_bytes(), Ok)? as u32))?;
        }
        _ => return file.ops().ioctl(thread, request, argument),
    }
    Ok(0)
}
