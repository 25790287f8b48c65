//! Alarms: things to do at a time on the monotonic clock.

use super::Task;
use crate::prelude::*;

/// What an alarm does.
pub trait Ring {
    /// The alarm's time has come.
    fn ring(self: Rc<Self>);
}

impl Ring for Task {
    fn ring(self: Rc<Self>) {
        self.wake();
    }
}

/// A time, and a serial number that tells equal times apart.
type Key = (u64, u64);

frame::global! {
    static ALARMS: RefCell<BTreeMap<Key, Weak<dyn Ring>>> = RefCell::default();
    static SERIAL: Cell<u64> = Cell::new(0);
}

/// A pending alarm. Dropping it cancels it.
pub struct Alarm(Key);

impl Alarm {
    /// Rings `target` once, at `time`.
    pub fn set(time: u64, target: Weak<dyn Ring>) -> Self {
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

pub(super) fn ring_due() {
    let now = frame::clock::monotonic();
    while earliest().is_some_and(|time| time <= now) {
        let due = ALARMS.borrow_mut().pop_first();
        if let Some(target) = due.and_then(|(_, target)| target.upgrade()) {
            target.ring();
        }
    }
}
