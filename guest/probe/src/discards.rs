//! Gives RAM back to the host, honestly and not.

use alloc::vec::Vec;
use core::cell::RefCell;

use abi::control;
use abi::control::MAX_DISCARDED_RUNS;
use abi::doorbell::Call;
use abi::layout::{BLOCK, PAGE};
use frame::memory::{self, Page};

use crate::hostile::{peek, poke};

const PER_BLOCK: u64 = BLOCK / PAGE;

frame::global! {
    static HELD: RefCell<Vec<Page>> = RefCell::default();
}

/// Takes more pages, which must be zeros, and marks each as its own.
pub fn hold() {
    for _ in 0..4000 {
        let page = Page::zeroed().unwrap();
        assert!(page.is_zeros(), "a new page is not zeros");
        page.write(8, &page.id().to_le_bytes());
        HELD.borrow_mut().push(page);
    }
}

/// Gives back some whole blocks of them, and parts of the others.
pub fn trim() {
    HELD.borrow_mut()
        .retain(|page| (page.id() / PER_BLOCK).is_multiple_of(2) && page.id().is_multiple_of(8));
    memory::trim();
}

/// Frees some of each block, and clears them as for a snapshot.
pub fn scrub() {
    HELD.borrow_mut().retain(|page| page.id() % 8 != 1);
    memory::scrub();
}

pub fn check_held() {
    for page in HELD.borrow().iter() {
        let mut mark = [0; 8];
        page.read(8, &mut mark);
        assert_eq!(u64::from_le_bytes(mark), page.id());
    }
}

/// Makes the call that `how` names, if it names one.
pub fn misbehave(how: &[u8]) {
    let (low, size) = (PER_BLOCK, peek(control!(ram_size)) / PAGE);
    match how {
        b"discard-control" => discard(&[(0, low)]),
        b"discard-past-ram" => discard(&[(size - 1, size + 1)]),
        b"discard-everything" => discard(&[(low, u32::MAX.into())]),
        b"discard-backwards" => discard(&[(size, size - 1)]),
        b"discard-nothing" => discard(&[(size, size)]),
        b"discard-twice" => discard(&[(size - 2, size), (size - 1, size)]),
        b"discard-long-list" => poke(Call::Discard.address(), MAX_DISCARDED_RUNS + 1),
        b"discard-endless-list" => poke(Call::Discard.address(), u64::MAX),
        // Its own code and page tables.
        b"discard-itself" => discard(&[(low, size)]),
        _ => {}
    }
}

/// The runs are pages' numbers.
pub fn discard(runs: &[(u64, u64)]) {
    for (at, (first, end)) in (control!(text)..).step_by(8).zip(runs) {
        poke(at, end << 32 | first);
    }
    poke(Call::Discard.address(), runs.len() as u64);
}
