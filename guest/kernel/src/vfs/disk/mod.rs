//! The [disk](abi::disk), where the host keeps the files' pages that have left RAM.
//!
//! It has no format. Which of its pages belong to which file is known only in RAM, and a snapshot
//! saves the two together.

mod extents;
mod free;
#[cfg(test)]
mod tests;
mod traffic;

use abi::disk::{Answer, MAX_COUNT, Operation, Request};
use abi::doorbell::Call;
use frame::window::{self, Slot};

pub use self::extents::Extents;
use self::free::FreeSpace;
pub use self::traffic::{Traffic, traffic};
use super::cache::Backing;
use crate::prelude::*;

frame::global! {
    static FREE: RefCell<FreeSpace> = RefCell::default();
    static IS_ABSENT: Cell<bool> = Cell::new(false);
}

/// What a request fails with if the host has nowhere to keep a disk.
pub const ABSENT: Errno = ENODEV;

/// Whether the host has said so. Asking again for each page would be slow.
pub fn is_absent() -> bool {
    IS_ABSENT.get()
}

/// The guest may go on with another host.
pub fn forget_absence() {
    IS_ABSENT.set(false);
}

/// How many bytes the host has free.
pub fn host_room() -> Result<u64> {
    ask(Operation::Room, 0..0, 0)
}

/// How many of its pages files have.
pub fn pages_used() -> u64 {
    FREE.borrow().used()
}

/// `offset` is where their data starts in the window.
fn ask(operation: Operation, pages: Range<u32>, offset: usize) -> Result<u64> {
    let (count, start) = (pages.len(), frame::clock::monotonic());
    let request = Request { operation, pages, place: (offset / PAGE_SIZE) as u32 };
    let answer = Answer::decode(window::call(Call::Disk, request.encode()));
    if matches!(answer, Answer::Done(_)) {
        traffic::count(operation, count, frame::clock::monotonic() - start);
    }
    if operation != Operation::Trim && operation != Operation::Read {
        IS_ABSENT.set(answer == Answer::Absent);
    }
    match answer {
        Answer::Done(value) => Ok(value),
        Answer::Full => Err(ENOSPC),
        Answer::Absent => Err(ABSENT),
    }
}

fn release(run: Range<u32>) {
    for start in run.clone().step_by(MAX_COUNT as usize) {
        let _ = ask(Operation::Trim, start..run.end.min(start + MAX_COUNT), 0);
    }
    FREE.borrow_mut().give_back(run);
}

/// One file's part of the disk. A page gets its place there when it first leaves RAM, so a file that
/// was written in order lies in one piece.
#[derive(Default)]
pub struct DiskFile {
    pub extents: RefCell<Extents>,
}

impl DiskFile {
    /// Gives a place to each of `pages` that has none. They read as zeros.
    pub fn reserve(&self, pages: Range<u64>) -> Result {
        self.place(pages, |run, _, is_new| match is_new {
            true => ask(Operation::Reserve, run, 0),
            false => Ok(0),
        })
    }

    /// Gives up the places of `pages`, and returns how many there were.
    pub fn remove(&self, pages: Range<u64>) -> u64 {
        let mut count = 0;
        self.extents.borrow_mut().remove(pages, |run| {
            count += run.len() as u64;
            release(run);
        });
        count
    }

    /// Shows `visit` each run of the places of `pages`, with the index of its first page and whether
    /// it is new. A new one is kept only if that succeeds.
    fn place(
        &self,
        mut pages: Range<u64>,
        visit: impl Fn(Range<u32>, u64, bool) -> Result<u64>,
    ) -> Result {
        let mut extents = self.extents.borrow_mut();
        while !pages.is_empty() {
            let (known, is_new) =
                extents.find(pages.clone()).map_or((0..0, true), |it| (it, false));
            let gap = extents.next(pages.start).map_or(pages.end, |next| next.min(pages.end));
            let most = (gap - pages.start).min(MAX_COUNT.into()) as u32;
            let run = if is_new { FREE.borrow_mut().take(most).ok_or(ENOSPC)? } else { known };
            match visit(run.clone(), pages.start, is_new) {
                Ok(_) if is_new => extents.insert(pages.start, run.clone()),
                Ok(_) => {}
                Err(errno) if is_new => return Err(errno).inspect_err(|_| release(run)),
                Err(errno) => return Err(errno),
            }
            pages.start += run.len() as u64;
        }
        Ok(())
    }
}

impl Backing for DiskFile {
    fn fetch(&self, pages: Range<u64>, slot: Slot) -> Result<u64> {
        let Some(run) = self.extents.borrow().find(pages) else { return Ok(0) };
        window::open();
        ask(Operation::Read, run.clone(), slot.offset()).map(|_| run.len() as u64)
    }

    fn store(&self, pages: Range<u64>) -> Result {
        let offset = |index| Slot::OUTGOING.offset() + (index - pages.start) as usize * PAGE_SIZE;
        self.place(pages.clone(), |run, index, _| ask(Operation::Write, run, offset(index)))
    }
}
