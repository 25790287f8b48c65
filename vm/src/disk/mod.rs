//! A guest's [disk](abi::disk): a nameless sparse file, over the disk of the snapshot that it came from.
//!
//! The file is made when the guest first asks, so a guest that never does costs nothing here. What it
//! holds is known from the host's own record: a page that this guest has not written is never read.

#[cfg(test)]
mod tests;

use std::fs::File;
use std::io::{self, ErrorKind};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Arc;

use abi::disk::{Answer, Operation, Request};
use abi::layout::PAGE;
use fixedbitset::FixedBitSet;
use rustix::fs::{FallocateFlags, Mode, OFlags, fallocate, fstatfs};
use serde::{Deserialize, Serialize};
use thawbox_snapshotter::{PAGE_SIZE, Snapshot};

use crate::{Error, Result};

/// What a guest's disk is to be.
#[derive(Clone, Default)]
pub struct DiskPlan {
    /// The most that it may take on the host, in bytes.
    pub limit: u64,
    /// Where its file is made. Without a folder, the guest's files stay in its RAM.
    pub folder: Option<Arc<Path>>,
    /// What it holds at first.
    pub base: Option<Snapshot>,
}

/// A guest's part of a total that it shares with others, in bytes.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct DiskRation {
    /// What its disk may take before its owner is [asked](crate::Vm::disk_wanted) again.
    pub granted: u64,
    /// What it could take if the others took no more.
    pub most: u64,
}

/// What a snapshot needs of a disk, besides its pages.
#[derive(Default, Serialize, Deserialize)]
pub struct DiskChanges {
    /// Ascending runs of the pages that may have changed since the start, or since changes were last
    /// tracked.
    pub runs: Vec<Range<u32>>,
}

#[derive(Default)]
pub struct Disk {
    plan: DiskPlan,
    pub ration: Option<DiskRation>,
    file: Option<File>,
    /// The pages that may take room in the file, and how many they are.
    held: FixedBitSet,
    held_count: usize,
    /// Those of them that are read from the file.
    written: FixedBitSet,
    /// The pages that are no longer read from the base.
    trimmed: FixedBitSet,
    changed: FixedBitSet,
    /// No snapshot of it has a page from here on.
    saved_end: usize,
}

/// A new file in `folder` that has no name, and so goes with its last descriptor.
pub fn unnamed_file(folder: &Path) -> io::Result<File> {
    let flags = OFlags::TMPFILE | OFlags::RDWR | OFlags::CLOEXEC;
    Ok(rustix::fs::open(folder, flags, Mode::RUSR | Mode::WUSR)?.into())
}

impl Disk {
    pub fn new(plan: DiskPlan) -> Self {
        let saved_end = plan.base.as_ref().map_or(0, |base| base.len() / PAGE_SIZE);
        Self { plan, saved_end, ..Self::default() }
    }

    pub fn limit(&self) -> u64 {
        self.plan.limit
    }

    /// The bytes that it takes on the host.
    pub fn used(&self) -> u64 {
        self.held_count as u64 * PAGE
    }

    /// How many more bytes this request would take, if the limit allows that and the ration does not.
    pub fn wanted_for(&self, request: u64) -> Option<u64> {
        let (ration, Request { operation, pages, .. }) =
            self.ration.zip(Request::decode(request))?;
        let known = [pages.start, pages.end].map(|page| self.held.len().min(page as usize));
        let takes_room = matches!(operation, Operation::Write | Operation::Reserve);
        let more = takes_room.then(|| pages.len() - self.held.count_ones(known[0]..known[1]))?
            as u64
            * PAGE;
        (more > 0 && (ration.granted + 1..=self.limit()).contains(&(self.used() + more)))
            .then_some(more)
    }

    /// Makes it as it was at first, and gives all its room back.
    pub fn reset(&mut self) {
        *self = Self::new(std::mem::take(&mut self.plan));
    }

    /// Does what the guest has asked for. `window` is empty until the guest has opened it.
    pub fn serve(&mut self, request: u64, window: &mut [u8]) -> Result<Answer> {
        let malformed = || Error::protocol("made a malformed request to its disk");
        let Request { operation, pages, place } = Request::decode(request).ok_or_else(malformed)?;
        let start = place as usize * PAGE_SIZE;
        let data = window.get_mut(start..start + pages.len() * PAGE_SIZE).ok_or_else(malformed);
        let pages = pages.start as usize..pages.end as usize;
        let outcome = match operation {
            Operation::Read => return self.read(pages.start, data?).map(|()| Answer::Done(0)),
            Operation::Write => self.write(pages, data?).map(|()| 0),
            Operation::Reserve => self.reserve(pages).map(|()| 0),
            Operation::Trim => self.trim(pages).map(|()| 0),
            Operation::Room => self.room(),
        };
        match outcome.map_err(|cause| (cause.kind(), cause)) {
            Ok(value) => Ok(Answer::Done(value)),
            Err((ErrorKind::StorageFull | ErrorKind::QuotaExceeded, _)) => Ok(Answer::Full),
            Err((ErrorKind::FileTooLarge, _)) => Ok(Answer::Full),
            Err(_) if self.file.is_none() => Ok(Answer::Absent),
            Err((_, cause)) => Err(Error::system("write to the sandbox's disk")(cause)),
        }
    }

    /// Copies out whole pages, from the one numbered `first`.
    pub fn read(&self, mut first: usize, mut into: &mut [u8]) -> Result<()> {
        let source = |page| (self.written.contains(page), self.trimmed.contains(page));
        while !into.is_empty() {
            let pages = (first..).take(into.len() / PAGE_SIZE);
            let count = pages.take_while(|&page| source(page) == source(first)).count();
            let part;
            (part, into) = into.split_at_mut(count * PAGE_SIZE);
            match (source(first), &self.file, &self.plan.base) {
                ((true, _), Some(file), _) => (file.read_exact_at(part, first as u64 * PAGE))
                    .map_err(Error::system("read the sandbox's disk"))?,
                ((_, false), _, Some(base)) => base.read(first as u32, part)?,
                _ => part.fill(0),
            }
            first += count;
        }
        Ok(())
    }

    pub fn changes(&self) -> DiskChanges {
        let mut runs = Vec::<Range<u32>>::new();
        for page in self.changed.ones().map(|page| page as u32) {
            match runs.last_mut().filter(|run| run.end == page) {
                Some(run) => run.end += 1,
                None => runs.push(page..page + 1),
            }
        }
        DiskChanges { runs }
    }

    /// Counts changes from now on.
    pub fn track_changes(&mut self) {
        self.saved_end = self.saved_end.max(self.changed.maximum().map_or(0, |last| last + 1));
        self.changed.clear();
    }

    fn write(&mut self, pages: Range<usize>, data: &[u8]) -> io::Result<()> {
        let offset = pages.start as u64 * PAGE;
        self.hold(pages.clone())?;
        // Even a write that fails may change some of them.
        self.changed.insert_range(pages.clone());
        self.file()?.write_all_at(data, offset)?;
        self.written.insert_range(pages);
        Ok(())
    }

    fn reserve(&mut self, pages: Range<usize>) -> io::Result<()> {
        self.hold(pages.clone())?;
        // The file grows to match, since ext4 punches no hole past its end.
        self.allocate(FallocateFlags::empty(), pages)
    }

    fn trim(&mut self, pages: Range<usize>) -> io::Result<()> {
        let known = self.saved_end.max(self.held.len());
        let pages = pages.start.min(known)..pages.end.min(known);
        let saved = pages.start.min(self.saved_end)..pages.end.min(self.saved_end);
        self.grow(pages.end);
        self.written.remove_range(pages.clone());
        self.trimmed.insert_range(pages.clone());
        self.changed.remove_range(pages.clone());
        self.changed.insert_range(saved);
        let count = self.held.count_ones(pages.clone());
        if count > 0 {
            self.allocate(FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE, pages.clone())?;
            self.held.remove_range(pages);
            self.held_count -= count;
        }
        Ok(())
    }

    fn room(&mut self) -> io::Result<u64> {
        let status = fstatfs(self.file()?)?;
        let free = status.f_bavail.saturating_mul(status.f_frsize.unsigned_abs());
        Ok(self.ration.map_or(free, |ration| free.min(ration.most.saturating_sub(self.used()))))
    }

    /// Charges these pages to the limit. A sandbox that was stored under a higher one has pages past it.
    fn hold(&mut self, pages: Range<usize>) -> io::Result<()> {
        let most = (self.plan.limit / PAGE) as usize;
        if pages.end > most.max(self.saved_end) {
            return Err(ErrorKind::StorageFull.into());
        }
        self.file()?;
        self.grow(pages.end);
        let count = self.held_count + self.held.count_zeroes(pages.clone());
        if count > most || self.ration.is_some_and(|ration| count as u64 * PAGE > ration.granted) {
            return Err(ErrorKind::StorageFull.into());
        }
        self.held.insert_range(pages);
        self.held_count = count;
        Ok(())
    }

    /// A file system that cannot do this finds its room as pages are written, and keeps it.
    fn allocate(&mut self, flags: FallocateFlags, pages: Range<usize>) -> io::Result<()> {
        let (file, [offset, len]) = (self.file()?, [pages.start, pages.len()].map(|it| it as u64));
        match rustix::io::retry_on_intr(|| fallocate(file, flags, offset * PAGE, len * PAGE)) {
            Err(rustix::io::Errno::OPNOTSUPP) => Ok(()),
            outcome => Ok(outcome?),
        }
    }

    fn grow(&mut self, end: usize) {
        for set in [&mut self.held, &mut self.written, &mut self.trimmed, &mut self.changed] {
            set.grow(end);
        }
    }

    fn file(&mut self) -> io::Result<&File> {
        let folder = self.plan.folder.as_deref().ok_or(ErrorKind::Unsupported)?;
        let file = self.file.take().map_or_else(|| unnamed_file(folder), Ok)?;
        Ok(self.file.insert(file))
    }
}
