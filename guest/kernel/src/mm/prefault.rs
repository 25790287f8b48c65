//! Choosing the pages that a spare CPU reads at the start of a run.

use core::cmp::Reverse;

use abi::message::PageUse;
use frame::space::USER_END;

use super::Memory;
use crate::prelude::*;

/// The least chance of use, in percent. A page that is read in vain costs the host a fault, and the
/// VM's teardown a little.
const LEAST_CHANCE: u8 = 25;

impl Memory {
    /// `uses` are in the order of their pages, which must not have been moved since.
    pub fn plan_prefault(&self, uses: &[PageUse]) {
        let (mut space, mut likely) = (self.space.borrow_mut(), Vec::new());
        let chance =
            |page| Some(uses[uses.binary_search_by_key(&page, |it| it.page).ok()?].touched);
        space.update(0..USER_END, |at, page, access| {
            let chance = page.ram_index().and_then(chance).unwrap_or(0);
            if access.read && chance >= LEAST_CHANCE {
                likely.push((Reverse(chance), at));
            }
            access
        });
        likely.sort_unstable();
        space.plan_prefault(likely.into_iter().map(|(_, at)| at));
    }
}
