//! Time, counted from the CPU's own counter.
//!
//! The counter's value and rate mean nothing across a snapshot, so the clocks are re-based at each
//! resume: the monotonic one goes on where it stopped, and the real one jumps to the host's, plus
//! whatever the guest has [stepped](step) it by.

use alloc::vec::Vec;
use core::cell::Cell;

use abi::control;
use abi::ring::Shared;

use crate::machine;
use crate::memory::{PAGE_SIZE, Page};
use crate::physical::Physical;

const VDSO: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/vdso.so"));

crate::global! {
    static BASE: Cell<Base> = Cell::new(machine::FIRST_CLOCK);
    static STEPPED: Cell<i64> = Cell::new(0);
    /// How much faster than the host's the clocks run, in parts per billion.
    static SKEW: Cell<i64> = Cell::new(0);
    static IDLE: Cell<u64> = Cell::new(0);
    /// Since when the first CPU has rested, while others work and may ask for the time.
    static RESTS_SINCE: Cell<Option<u64>> = Cell::new(None);
    /// Made on first use, so that a kernel that has run nothing has no pages in its snapshot.
    static VDSO_PAGES: core::cell::OnceCell<(Page, Vec<Page>)> = Default::default();
}

/// How ticks become nanoseconds. The vDSO reads these words, in this order.
#[derive(Clone, Copy)]
pub(crate) struct Base {
    pub generation: u64,
    /// Nanoseconds per tick, with 32 bits after the point.
    pub scale: u64,
    /// What is added to the scaled ticks for each clock.
    pub monotonic: u64,
    pub realtime: u64,
}

impl Base {
    #[inline]
    fn scaled_ticks(self) -> u64 {
        ((u128::from(machine::ticks()) * u128::from(self.scale)) >> 32) as u64
    }

    fn publish(self, page: &Page) {
        let words = [self.generation, self.scale, self.monotonic, self.realtime];
        page.write(0, words.map(u64::to_le_bytes).as_flattened());
    }
}

/// Nanoseconds that never go back, and stand still while the guest is a snapshot.
#[inline]
pub fn monotonic() -> u64 {
    let base = BASE.get();
    base.scaled_ticks().wrapping_add(base.monotonic)
}

/// Nanoseconds since 1970.
#[inline]
pub fn realtime() -> u64 {
    let base = BASE.get();
    base.scaled_ticks().wrapping_add(base.realtime)
}

/// The [`monotonic`] clock without the time that the first CPU has spent idle.
#[inline]
pub fn cpu_time() -> u64 {
    RESTS_SINCE.get().unwrap_or_else(monotonic) - IDLE.get()
}

/// The rate of the CPU's counter.
pub fn ticks_per_millisecond() -> u64 {
    Physical.load(control!(ticks_per_millisecond))
}

/// The vDSO's data page, and the pages of its ELF file, which must be mapped directly after it.
///
/// It serves the real-time, monotonic and boot-time clocks, and makes a system call for others.
pub fn vdso() -> (Page, Vec<Page>) {
    let page_of = |bytes: &[u8]| {
        let page = Page::from_reserve().expect("the reserve has room for the vDSO");
        page.write(0, bytes);
        page
    };
    let pages = VDSO_PAGES.get_or_init(|| {
        let data = page_of(&[]);
        BASE.get().publish(&data);
        (data, VDSO.chunks(PAGE_SIZE).map(page_of).collect())
    });
    pages.clone()
}

/// Moves the time of day by so many nanoseconds.
pub fn step(nanoseconds: i64) {
    STEPPED.update(|stepped| stepped.wrapping_add(nanoseconds));
    let base = BASE.get();
    install(Base { realtime: base.realtime.wrapping_add_signed(nanoseconds), ..base });
}

/// Has both clocks gain so many nanoseconds in each second, which must be less than a second.
pub fn set_skew(nanoseconds: i64) {
    SKEW.set(nanoseconds);
    let realtime = realtime().wrapping_sub_signed(STEPPED.get());
    rebase(ticks_per_millisecond(), monotonic(), realtime);
}

/// Makes the clocks read these times now. `realtime` is the host's.
pub(crate) fn rebase(ticks_per_millisecond: u64, monotonic: u64, realtime: u64) {
    let second = 1_000_000_000u64.saturating_add_signed(SKEW.get());
    let mut base = Base { scale: (second << 32) / 1000 / ticks_per_millisecond, ..BASE.get() };
    let now = base.scaled_ticks();
    base.monotonic = monotonic.wrapping_sub(now);
    base.realtime = realtime.wrapping_add_signed(STEPPED.get()).wrapping_sub(now);
    install(base);
}

fn install(mut base: Base) {
    base.generation += 1;
    BASE.set(base);
    if let Some((data, _)) = VDSO_PAGES.get() {
        // A reader notices a change only if it is stopped for the whole of it.
        crate::cpus::recall_all();
        base.publish(data);
    }
}

pub(crate) fn count_idle(nanoseconds: u64) {
    IDLE.update(|idle| idle + nanoseconds);
}

pub(crate) fn begin_rest() {
    RESTS_SINCE.set(Some(monotonic()));
}

pub(crate) fn end_rest() {
    count_idle(RESTS_SINCE.take().map_or(0, |since| monotonic() - since));
}
