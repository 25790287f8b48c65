//! Memory that a program keeps giving back and asking for again.
//!
//! Allocators do that with the end of the heap, and CPython with its stack, thousands of times. Each
//! round would cost a flush and new faults. So once it is a habit, the entries are
//! [recycled](frame::space::AddressSpace::recycle_range) for the next mapping there, and until then a
//! stray access does not fault. A program that has ever had a bad access may rely on those faults, so
//! it always gets them.

use super::{Area, Backing, Memory};
use crate::prelude::*;

/// How many rounds make a habit.
const ROUNDS: u8 = 16;
/// The most that is recycled at one place.
const MOST_BYTES: usize = 1 << 20;
const MOST_PLACES: usize = 4;

/// Where a program has lately given memory back.
#[derive(Default)]
pub struct Churn {
    /// The latest first.
    places: VecDeque<Range<usize>>,
    rounds: u8,
    expects_faults: bool,
}

impl Memory {
    /// Unmaps `range` at the program's request.
    pub fn give_back(&self, range: Range<usize>) {
        let is_plain =
            |area: Area| range.end <= area.range.end && matches!(area.backing, Backing::Anonymous);
        if range.len() <= MOST_BYTES
            && self.area_at(range.start).is_some_and(is_plain)
            && self.is_repeated(range.clone())
        {
            self.space.borrow_mut().recycle_range(range.clone());
        }
        self.unmap(range);
    }

    /// Has every stray access fault from now on.
    pub fn expect_faults(&self) {
        self.churn.borrow_mut().expects_faults = true;
        self.release_churn();
    }

    /// Frees what is kept for the next round.
    pub(super) fn release_churn(&self) {
        self.churn.borrow_mut().places.drain(..).for_each(|place| self.sweep(place));
    }

    fn is_repeated(&self, range: Range<usize>) -> bool {
        let churn = &mut *self.churn.borrow_mut();
        if churn.expects_faults {
            return false;
        }
        let meets = |place: &Range<usize>| place.start < range.end && range.start < place.end;
        let known = churn.places.iter().position(meets).and_then(|it| churn.places.remove(it));
        churn.rounds = churn.rounds.saturating_add(known.is_some().into());
        let is_repeated = known.is_some() && churn.rounds > ROUNDS;
        let is_full = churn.places.len() == MOST_PLACES;
        if let Some(forgotten) = known.or_else(|| is_full.then(|| churn.places.pop_back())?) {
            self.sweep(forgotten);
        }
        churn.places.push_front(range);
        is_repeated
    }
}
