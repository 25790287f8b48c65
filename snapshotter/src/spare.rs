//! Huge pages that restores have finished with, kept for the next.
//!
//! Linux clears a new one first, which takes as long as filling it. And a host that is itself a VM may
//! have handed its free memory back, so that after a pause each takes milliseconds.
//!
//! A spare page holds what its last user left there. Whoever takes one must overwrite all of it.

use std::sync::{Mutex, MutexGuard};

use crate::mapping::{BLOCK_PAGES, Mapping};
use crate::{Error, Pages, Result};

/// 16 MiB.
const MOST_BLOCKS: u32 = 8;

static SPARE: Mutex<Spare> = Mutex::new(Spare { place: None, count: 0 });

struct Spare {
    /// Where they are kept, and which process may use that: a forked child does not have the mapping.
    place: Option<(Mapping, Option<u32>)>,
    count: u32,
}

/// Moves a spare page to `block`, which is anonymous, and says whether there was one. After an error,
/// `into` must not be used.
pub fn take(into: &mut Mapping, block: Pages) -> Result<bool> {
    let Some(mut spare) = unless_busy().filter(|spare| spare.count > 0) else { return Ok(false) };
    spare.count -= 1;
    let last = nth_block(spare.count);
    let Some(place) = spare.own_place() else { return Ok(false) };
    place.move_to(last, into, block).map_err(Error::system("reuse a huge page")).map(|()| true)
}

/// Takes the page of `block` away, if there is room for it.
pub fn keep(from: &mut Mapping, block: Pages) {
    let Some(mut spare) = unless_busy().filter(|spare| spare.count < MOST_BLOCKS) else { return };
    if spare.place.is_none() {
        let place = Mapping::anonymous(MOST_BLOCKS * BLOCK_PAGES);
        spare.place = place.ok().map(|place| (place, Some(std::process::id())));
    }
    let next = nth_block(spare.count);
    match spare.own_place().map(|place| from.move_to(block, place, next)) {
        Some(Ok(())) => spare.count += 1,
        // The place may have a hole now, so it is neither used nor unmapped.
        Some(Err(_)) => spare.place.iter_mut().for_each(|(_, user)| *user = None),
        None => {}
    }
}

impl Spare {
    fn own_place(&mut self) -> Option<&mut Mapping> {
        let (place, user) = self.place.as_mut()?;
        (*user == Some(std::process::id())).then_some(place)
    }
}

/// Nobody waits, since a child can inherit the lock from a thread that it does not have.
fn unless_busy() -> Option<MutexGuard<'static, Spare>> {
    SPARE.try_lock().ok()
}

fn nth_block(index: u32) -> Pages {
    index * BLOCK_PAGES..(index + 1) * BLOCK_PAGES
}
