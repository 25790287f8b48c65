//! Advisory locks: POSIX record locks, open-file-description locks and `flock`.

use super::Inode;
use super::{Descriptors, File};
use crate::prelude::*;
use crate::process::Thread;
use crate::sched::WaitQueue;

frame::global! {
    /// For each process that waits for a record lock, whose lock it waits for.
    static WAITING: RefCell<BTreeMap<Owner, Owner>> = RefCell::default();
}

/// Who holds a lock, by the address of something that releases its locks before it goes.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Owner {
    Table(usize),
    Description(usize),
    Flock(usize),
}

impl Owner {
    pub fn table(descriptors: &Descriptors) -> Self {
        Self::Table(core::ptr::from_ref(descriptors).addr())
    }

    pub fn description(file: &File) -> Self {
        Self::Description(core::ptr::from_ref(file).addr())
    }

    pub fn flock(file: &File) -> Self {
        Self::Flock(core::ptr::from_ref(file).addr())
    }
}

/// A lock on some bytes of a file.
#[derive(Clone)]
pub struct Lock {
    pub owner: Owner,
    pub range: Range<u64>,
    pub is_exclusive: bool,
    /// What `F_GETLK` reports as the holder.
    pub pid: i32,
}

impl Lock {
    fn conflicts_with(&self, other: &Self) -> bool {
        let is_flock = |lock: &Self| matches!(lock.owner, Owner::Flock(_));
        self.owner != other.owner
            && is_flock(self) == is_flock(other)
            && (self.is_exclusive || other.is_exclusive)
            && self.range.start < other.range.end
            && other.range.start < self.range.end
    }
}

/// The locks on one file.
#[derive(Default)]
pub struct Locks {
    held: RefCell<Vec<Lock>>,
    queue: WaitQueue,
}

impl Locks {
    /// The lowest lock that stands in the way of `wanted`.
    pub fn conflict(&self, wanted: &Lock) -> Option<Lock> {
        let held = self.held.borrow();
        held.iter().filter(|it| it.conflicts_with(wanted)).min_by_key(|it| it.range.start).cloned()
    }

    /// Takes `wanted`, in place of what its owner holds there, or fails with `EAGAIN`.
    pub fn try_lock(&self, wanted: &Lock) -> Result {
        ensure(self.conflict(wanted).is_none(), EAGAIN)?;
        self.unlock(wanted.owner, wanted.range.clone());
        let mut joined = wanted.clone();
        let mut held = self.held.borrow_mut();
        let adjoins = |lock: &mut Lock| {
            let touches =
                lock.range.end == wanted.range.start || lock.range.start == wanted.range.end;
            touches && (lock.owner, lock.is_exclusive) == (wanted.owner, wanted.is_exclusive)
        };
        for neighbour in held.extract_if(.., adjoins) {
            joined.range = joined.range.start.min(neighbour.range.start)
                ..joined.range.end.max(neighbour.range.end);
        }
        held.push(joined);
        Ok(())
    }

    /// Waits for `wanted`, unless processes would then wait for each other in a circle.
    pub async fn lock(&self, thread: &Thread, wanted: &Lock) -> Result {
        let attempt = || {
            if let (Owner::Table(_), Some(conflict)) = (wanted.owner, self.conflict(wanted)) {
                let mut waiting = WAITING.borrow_mut();
                let chain = core::iter::successors(Some(conflict.owner), |owner| {
                    waiting.get(owner).copied()
                });
                ensure(chain.take(waiting.len() + 1).all(|owner| owner != wanted.owner), EDEADLK)?;
                waiting.insert(wanted.owner, conflict.owner);
            }
            self.try_lock(wanted)
        };
        let outcome = thread.block(&self.queue, None, attempt).await;
        WAITING.borrow_mut().remove(&wanted.owner);
        outcome
    }

    /// Gives up what `owner` holds of `range`.
    pub fn unlock(&self, owner: Owner, range: Range<u64>) {
        let mut held = self.held.borrow_mut();
        let overlaps = |lock: &mut Lock| {
            lock.owner == owner && lock.range.start < range.end && range.start < lock.range.end
        };
        let affected: Vec<_> = held.extract_if(.., overlaps).collect();
        for lock in &affected {
            let rests = [lock.range.start..range.start, range.end..lock.range.end];
            held.extend(
                rests
                    .into_iter()
                    .filter(|rest| !rest.is_empty())
                    .map(|range| Lock { range, ..*lock }),
            );
        }
        if !affected.is_empty() {
            // Those who waited for this owner say so again if they still have to.
            WAITING.borrow_mut().retain(|_, holder| *holder != owner);
            self.queue.wake();
        }
    }
}

/// Gives up all that `owner` holds of `inode`.
pub fn release(inode: &Inode, owner: Owner) {
    inode.extras_if_any().inspect(|extras| extras.locks.unlock(owner, 0..u64::MAX));
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::Random;

    #[test]
    fn ranges_split_and_join_as_a_map_of_bytes_would() {
        let (mut random, locks) = (Random::new(3), Locks::default());
        // For each owner and byte: whether it is locked exclusively, if it is locked.
        let mut model = [[None::<bool>; 24]; 2];
        for _ in 0..2000 {
            let (who, start, is_exclusive) =
                (random.below(2), random.below(24), random.below(2) == 0);
            let bytes = start..24.min(start + 1 + random.below(8));
            let (owner, range) = (Owner::Table(who), bytes.start as u64..bytes.end as u64);
            if random.below(3) == 0 {
                locks.unlock(owner, range);
                model[who][bytes].fill(None);
                continue;
            }
            let is_free = model[1 - who][bytes.clone()]
                .iter()
                .flatten()
                .all(|&theirs| !theirs && !is_exclusive);
            assert_eq!(
                locks.try_lock(&Lock { owner, range, is_exclusive, pid: 0 }).is_ok(),
                is_free
            );
            if is_free {
                model[who][bytes].fill(Some(is_exclusive));
            }
        }
    }
}
