//! When free RAM goes back to the host.
//!
//! Each page that does costs a fault on the host when it is next used. So a guest that works keeps
//! what it has, and only one that has been mostly asleep for a while gives it back.

use frame::clock::{cpu_time, monotonic};
use frame::memory::untrimmed;

use super::{all_memories, oom, recycle};
use crate::prelude::*;

/// Less is not worth the faults, nor the rewind that a pool's VM then cannot have.
const WORTHWHILE: u64 = 16 << 20;

/// Up to this much is cleared for a snapshot instead, after which its copies need not clear it.
const MOST_SCRUBBED: u64 = 64 << 20;

/// For how many nanoseconds the guest must be quiet, and for how many of those it may still work.
const QUIET: u64 = 2_000_000_000;
const MOST_WORK: u64 = QUIET / 4;

frame::global! {
    static SPELL: Cell<Option<Spell>> = Cell::new(None);
}

/// A quiet spell, by the clocks at its start.
#[derive(Clone, Copy)]
struct Spell {
    time: u64,
    cpu_time: u64,
}

impl Spell {
    /// A guest that wakes far too late was not run meanwhile, and its host has work for it now.
    fn lasts(self, now: Self) -> bool {
        now.cpu_time - self.cpu_time <= MOST_WORK && now.time - self.time < QUIET + QUIET / 2
    }
}

/// Called when nothing can run. Trims if it is time to, or else says when to call again at the latest.
pub fn when_quiet() -> Option<u64> {
    if untrimmed() + ((oom::deferred_bytes() + recycle::held_bytes()) as u64) < WORTHWHILE {
        return None;
    }
    let now = Spell { time: monotonic(), cpu_time: cpu_time() };
    let spell = SPELL.take().filter(|spell| spell.lasts(now)).unwrap_or(now);
    if now.time < spell.time + QUIET {
        SPELL.set(Some(spell));
        return Some(spell.time + QUIET);
    }
    trim();
    None
}

/// Frees what is held only for speed, and gives back all free RAM if that is worthwhile. Says
/// whether it was.
pub fn trim() -> bool {
    oom::free_deferred();
    recycle::release();
    all_memories().for_each(|memory| memory.release_churn());
    (untrimmed() >= WORTHWHILE).then(frame::memory::trim).is_some()
}

/// Gives RAM back to a host that has run out, by a kill if there is no other way.
pub fn shed() {
    while untrimmed() < 4 * WORTHWHILE && oom::release_spare() {}
    if !trim() {
        oom::kill_for_host(WORTHWHILE as usize);
        trim();
    }
}

/// Sees to it that free RAM takes no room in a snapshot.
pub fn before_snapshot() {
    if untrimmed() > MOST_SCRUBBED {
        frame::memory::trim();
    }
    frame::memory::scrub();
}

#[cfg(test)]
mod tests {
    use frame::memory::Page;

    use super::*;

    #[test]
    fn only_much_free_ram_and_a_whole_quiet_spell_lead_to_a_trim() {
        let free = |bytes: u64| {
            drop(Vec::from_iter((0..bytes as usize / PAGE_SIZE).map(|_| Page::zeroed().unwrap())));
        };
        free(WORTHWHILE / 2);
        assert_eq!(when_quiet(), None);
        free(WORTHWHILE);
        let due = when_quiet().unwrap();
        assert_eq!(when_quiet(), Some(due));
        frame::host::idle(Some(due));
        assert_eq!((when_quiet(), untrimmed()), (None, 0));
    }

    #[test]
    fn work_or_a_standstill_ends_a_spell() {
        let lasts = |time, cpu_time| Spell { time: 0, cpu_time: 0 }.lasts(Spell { time, cpu_time });
        assert!(lasts(QUIET, QUIET / 10));
        assert!(!lasts(QUIET, QUIET / 2) && !lasts(10 * QUIET, 0));
    }
}
