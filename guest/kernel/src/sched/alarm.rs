//! Alarms: things to do at a time on the monotonic clock.

use super::Task;
use crate::prelude::*;

/// The most alarms that ring at once. The rest wait for the next interrupt, which under load is a
/// least turn away. Without this, a crowd that polls for a lock would take a share of the CPU for each
/// member, and the time that the holder needs would grow with the square of their number.
const BATCH: usize = 16;

/// What an alarm does.
pub trait AlarmHandler {
    /// The alarm's time has come.
    fn ring(self: Rc<Self>);
}

impl AlarmHandler for Task {
    fn ring(self: Rc<Self>) {
        self.wake();
    }
}

/// A time, and a serial number that tells equal times apart.
type Key = (u64, u64);

frame::global! {
    static ALARMS: RefCell<BTreeMap<Key, Weak<dyn AlarmHandler>>> = RefCell::default();
    static SERIAL: Cell<u64> = Cell::new(0);
}

/// A pending alarm. Dropping it cancels it.
pub struct Alarm(Key);

impl Alarm {
    /// Rings `target` once, at `time`.
    pub fn set(time: u64, target: Weak<dyn AlarmHandler>) -> Self {
        SERIAL.update(|serial| serial + 1);
        let key = (time, SERIAL.get());
        ALARMS.borrow_mut().insert(key, target);
        Self(key)
    }
}

impl Drop for Alarm {
    fn drop(&mut self) {
        ALARMS.borrow_mut().remove(&self.0);
    }
}

pub(super) fn earliest() -> Option<u64> {
    ALARMS.borrow().first_key_value().map(|(&(time, _), _)| time)
}

/// Rings the alarms that are due, the earliest first, up to a [`BATCH`].
pub(super) fn ring_due() {
    let now = frame::clock::monotonic();
    for _ in (0..BATCH).take_while(|_| earliest().is_some_and(|time| time <= now)) {
        let due = ALARMS.borrow_mut().pop_first();
        if let Some(target) = due.and_then(|(_, target)| target.upgrade()) {
            target.ring();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    impl AlarmHandler for Cell<usize> {
        fn ring(self: Rc<Self>) {
            self.update(|count| count + 1);
        }
    }

    #[test]
    fn a_crowd_of_alarms_rings_in_batches_and_none_is_lost() {
        let rung = Rc::new(Cell::new(0));
        let set = |time| Alarm::set(time, Rc::<Cell<usize>>::downgrade(&rung));
        let _alarms = ([0; BATCH + 1].map(set), set(u64::MAX));
        for (count, next) in [(BATCH, 0), (BATCH + 1, u64::MAX), (BATCH + 1, u64::MAX)] {
            ring_due();
            assert_eq!((rung.get(), earliest()), (count, Some(next)));
        }
    }
}
