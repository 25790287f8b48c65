//! Limits on what all of a process's live restores may hold together.

use std::sync::atomic::{AtomicUsize, Ordering};

/// The pages that have been copied ahead of their use: 256 MiB.
pub static COPIED_PAGES: Budget = Budget::of(65536);

/// The runs that are laid over flat copies. Each makes up to two of the kernel's mappings, of which
/// Linux allows a process 65,530.
pub static MAPPED_RUNS: Budget = Budget::of(16384);

pub struct Budget {
    pub most: usize,
    held: AtomicUsize,
}

/// A share of a budget, which dropping gives back.
pub struct Allowance(&'static Budget, usize);

impl Budget {
    const fn of(most: usize) -> Self {
        Self { most, held: AtomicUsize::new(0) }
    }

    pub fn take(&'static self, count: usize) -> Option<Allowance> {
        let add = |held| Some(held + count).filter(|&total| total <= self.most);
        let taken = self.held.fetch_update(Ordering::Relaxed, Ordering::Relaxed, add);
        taken.ok().map(|_| Allowance(self, count))
    }
}

impl Drop for Allowance {
    fn drop(&mut self) {
        self.0.held.fetch_sub(self.1, Ordering::Relaxed);
    }
}
