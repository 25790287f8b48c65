//! When cached pages leave RAM, and which.
//!
//! There are three occasions, each more pressing than the last:
//!
//! 1. Files hold more than their [share] of RAM. Pages that no process has mapped go.
//! 2. Three quarters of RAM are in use. Mapped pages go too, until files hold half their share.
//! 3. RAM has run out. All but a few pages go before any process is killed. Without those few, a
//!    program would evict its own code to fetch the next piece of it, for ever.
//!
//! A hand goes round all the pages, by the age of their file and then by their index. It needs no
//! list of pages, and trails a program that goes straight through a file.

use alloc::rc::Weak;

use frame::window::Slot;

use crate::prelude::*;
use crate::vfs::{PAGE, usage};

/// The pages that go at a time.
const BATCH: u64 = Slot::PAGES as u64;

/// The most pages that are looked at for them, while RAM lasts.
const PATIENCE: u64 = 4 * BATCH;

/// The most pages that stay when RAM has run out.
const MOST_KEPT: u64 = (8 << 20) / PAGE;

frame::global! {
    /// The files that have pages in RAM.
    static FILES: RefCell<BTreeMap<u64, Weak<dyn Evictable>>> = RefCell::default();
    static LAST_NUMBER: Cell<u64> = Cell::new(0);
    /// A file's number and a page's index.
    static HAND: Cell<(u64, u64)> = Cell::new((0, 0));
    /// After a sweep in vain, how many pages may be added before the next: for the first occasion,
    /// and for the second.
    static GRACE: [Cell<u64>; 2] = Default::default();
}

/// One move of the hand.
#[derive(Default)]
pub(super) struct Sweep {
    pub takes_mapped: bool,
    pub looked: u64,
    pub freed: u64,
    /// Why a page could not be stored. Only those that have not changed go from then on.
    pub failure: Option<Errno>,
}

pub(super) trait Evictable {
    /// Deals with its next few pages from `first` on, and returns the index after them.
    fn evict(&self, first: u64, sweep: &mut Sweep) -> Option<u64>;
}

pub(super) fn new_number() -> u64 {
    LAST_NUMBER.update(|number| number + 1);
    LAST_NUMBER.get()
}

pub(super) fn register(number: u64, file: Weak<dyn Evictable>) {
    FILES.borrow_mut().insert(number, file);
}

pub(super) fn unregister(number: u64) {
    FILES.borrow_mut().remove(&number);
}

/// The pages that files keep in RAM when no process maps them.
pub fn share() -> u64 {
    frame::memory::usage().limit / 8 / PAGE
}

/// Makes room for `count` more pages. It fails if files are past their share and cannot be stored.
pub fn make_room(count: u64) -> Result {
    relieve();
    if usage::CACHED.get() + count <= share() || has_grace(&GRACE[0], count) {
        return Ok(());
    }
    match sweep(false, BATCH, PATIENCE) {
        Sweep { freed: 0, failure: Some(errno), .. } => return Err(errno),
        Sweep { freed: 0, .. } => GRACE[0].set(BATCH),
        _ => {}
    }
    Ok(())
}

/// Frees some pages if RAM is getting short. Processes then go on getting theirs many at a time.
#[inline]
pub fn relieve() {
    let ram = frame::memory::usage();
    let is_short = ram.used > ram.limit / 4 * 3 && usage::CACHED.get() > share() / 2;
    if is_short && !has_grace(&GRACE[1], 1) && sweep(true, PATIENCE, PATIENCE).freed == 0 {
        GRACE[1].set(BATCH);
    }
}

/// Frees any pages that can go, and says whether there were some.
pub fn reclaim() -> bool {
    let cached = usage::CACHED.get();
    cached > (share() / 2).min(MOST_KEPT) && sweep(true, BATCH, cached).freed > 0
}

/// Frees all the pages that can go, and that no process has mapped.
pub fn drop_unmapped() {
    let cached = usage::CACHED.get();
    sweep(false, cached, cached);
}

fn has_grace(grace: &Cell<u64>, count: u64) -> bool {
    grace.replace(grace.get().saturating_sub(count)) > 0
}

#[cold]
fn sweep(takes_mapped: bool, wanted: u64, patience: u64) -> Sweep {
    let mut sweep = Sweep { takes_mapped, ..Sweep::default() };
    while sweep.freed < wanted && sweep.looked < patience {
        let (number, index) = HAND.get();
        let next = FILES.borrow().range(number..).next().map(|(&it, file)| (it, file.upgrade()));
        HAND.set(match next {
            Some((found, file)) => {
                let first = if found == number { index } else { 0 };
                let end = file.and_then(|file| file.evict(first, &mut sweep));
                end.map_or((found + 1, 0), |end| (found, end))
            }
            None if number == 0 => break,
            None => (0, 0),
        });
    }
    sweep
}
