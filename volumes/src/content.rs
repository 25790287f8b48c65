//! Reading and writing regular files.

use std::io::IoSlice;
use std::os::fd::{BorrowedFd, OwnedFd};

use abi::volume::{Answer, Attributes, FileId};
use rustix::fs::{self, FallocateFlags, Mode};
use rustix::io::{Errno, ReadWriteFlags, pread, pwritev2, retry_on_intr};

use crate::attributes::{file_mode, is_privileged};
use crate::quota::Quota;
use crate::server::Call;
use crate::{Result, Root, ensure};

impl Call<'_> {
    pub fn describe(&self, id: Option<FileId>) -> Result<Attributes> {
        match id.and_then(|id| self.files.get((self.volume, id))) {
            Some(file) => self.root.describe(file),
            None => self.root.describe_path(self.path),
        }
    }

    /// Unlike a read, this is of the file that has the path now.
    pub fn open(&mut self, id: FileId, writes: bool, into: &mut [u8]) -> Result<Answer> {
        let Self { root, path, .. } = *self;
        let key = (self.volume, id);
        if self.files.get(key).is_some() {
            ensure(root.describe_path(path).is_ok_and(|it| it.id == id), Errno::STALE)?;
        }
        let file = self.files.get_or_open(key, writes, || root.open_file(path, id, writes))?;
        let answer = read(root, file, 0, into)?;
        // On overlayfs, opening it for writing makes it another file.
        ensure(answer.attributes.id == id, Errno::STALE)?;
        ensure(!writes || !is_privileged(&answer.attributes), Errno::PERM).and(Ok(answer))
    }

    pub fn read(&mut self, id: FileId, at: u64, into: &mut [u8]) -> Result<Answer> {
        let Self { root, path, .. } = *self;
        let open = || root.open_file(path, id, false);
        read(root, self.files.get_or_open((self.volume, id), false, open)?, at, into)
    }

    pub fn write(&mut self, id: FileId, at: Option<u64>, bytes: &[u8]) -> Result<Answer> {
        self.change(id, bytes.len() as u64, |file, before, quota, free| {
            let (size, start) = (before.version.size, at.unwrap_or(before.version.size));
            // What is overwritten takes no more blocks, unless it may be a hole. Blocks that are
            // reserved past the end hide holes, which shows once those have been filled.
            let is_dense = before.allocated >= size && !quota.is_overdrawn();
            let backed = if is_dense { size.saturating_sub(start) } else { 0 };
            let room = quota.largest(before).saturating_sub(start);
            let room = room.min(free.saturating_add(backed));
            ensure(room > 0, Errno::NOSPC)?;
            // The last offset would stand for the descriptor's own.
            ensure(start <= i64::MAX as u64, Errno::FBIG)?;
            let bytes = [IoSlice::new(&bytes[..room.min(bytes.len() as u64) as usize])];
            let flags = if at.is_some() { ReadWriteFlags::empty() } else { ReadWriteFlags::APPEND };
            retry_on_intr(|| pwritev2(file, &bytes, start, flags))
        })
    }

    pub fn resize(&mut self, id: FileId, size: u64) -> Result<Answer> {
        self.change(id, 0, |file, before, quota, _| {
            ensure(size <= quota.largest(before), Errno::NOSPC)?;
            retry_on_intr(|| fs::ftruncate(file, size)).and(Ok(0))
        })
    }

    pub fn allocate(&mut self, id: FileId, at: u64, len: u64, makes_hole: bool) -> Result<Answer> {
        let wanted = if makes_hole { 0 } else { len };
        self.change(id, wanted, |file, _, _, free| {
            ensure(wanted <= free, Errno::NOSPC)?;
            let mut flags = FallocateFlags::KEEP_SIZE;
            flags.set(FallocateFlags::PUNCH_HOLE, makes_hole);
            retry_on_intr(|| fs::fallocate(file, flags, at, len)).and(Ok(0))
        })
    }

    pub fn sync(&mut self, id: Option<FileId>) -> Result {
        let Self { root, path, .. } = *self;
        let Some(id) = id else { return fs::fsync(root.open_folder(path)?) };
        let open = || root.open_file(path, id, false);
        fs::fsync(self.files.get_or_open((self.volume, id), false, open)?)
    }

    /// Has `work` change a file, and counts what that took. It is told how many of the `wanted` bytes
    /// of blocks are free, and returns the length for the answer.
    fn change(
        &mut self,
        id: FileId,
        wanted: u64,
        work: impl FnOnce(BorrowedFd, &Attributes, &Quota, u64) -> Result<usize>,
    ) -> Result<Answer> {
        let Self { root, path, .. } = *self;
        let file = self.files.get_or_open((self.volume, id), true, || reopen(root, path, id))?;
        let before = root.describe(file)?;
        // Linux leaves the bits on a file that root writes to.
        ensure(!is_privileged(&before), Errno::PERM)?;
        let (wanted, shared) = (wanted.min(self.quota.free_blocks()), self.quota.shared.clone());
        let hold = shared.as_ref().map(|it| it.hold(wanted));
        let free = hold.as_ref().map_or(wanted, |it| it.bytes);
        // Even a failure may have taken blocks.
        let (len, attributes) = (work(file, &before, self.quota, free), root.describe(file)?);
        self.quota.count_change(&before, &attributes);
        Ok(Answer { attributes, former: before.version, len: len? as u32, has_more: false })
    }
}

/// The attributes are taken last, so that they show any change that the bytes might.
fn read(root: &Root, file: BorrowedFd, at: u64, into: &mut [u8]) -> Result<Answer> {
    let mut len = 0;
    let attributes = loop {
        let position = at.saturating_add(len as u64);
        let count = retry_on_intr(|| pread(file, &mut into[len..], position))?;
        len += count;
        let mut attributes = root.describe(file)?;
        if len == into.len() || position + count as u64 >= attributes.version.size {
            break attributes;
        } else if count == 0 {
            // It has grown just now, and the guest must not take the gap for zeros.
            attributes.version.size = position;
            break attributes;
        }
    };
    Ok(Answer { attributes, len: len as u32, ..Answer::default() })
}

/// Opens a file that the guest has open for writing, though it may be read-only by now, as git's
/// objects are from the start. The guest could as well change the permissions itself.
fn reopen(root: &Root, path: &[u8], id: FileId) -> Result<OwnedFd> {
    match root.open_file(path, id, true) {
        Err(Errno::ACCESS) => {}
        opened => return opened,
    }
    root.locate_to_change(path)?;
    let file = root.open_file(path, id, false)?;
    let attributes = root.describe(&file)?;
    ensure(!is_privileged(&attributes), Errno::PERM)?;
    let mode = file_mode(attributes.mode);
    fs::fchmod(&file, mode | Mode::WUSR).map_err(|_| Errno::ACCESS)?;
    let opened = root.open_file(path, id, true);
    fs::fchmod(&file, mode).and(opened)
}
