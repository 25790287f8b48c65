//! Whether this process is in a [jail](crate::Jail), which explains some of its failures.

use std::sync::atomic::{AtomicBool, Ordering};

/// What a forbidden call fails with. It is what an older kernel would say, so a library that tries
/// a call newer than these lists falls back, as glibc does from `clone3`. Any other caller reports
/// an error, where a signal would leave no word of the cause.
pub const REFUSAL: i32 = libc::ENOSYS;

static IS_ENTERED: AtomicBool = AtomicBool::new(false);

pub fn is_entered() -> bool {
    IS_ENTERED.load(Ordering::Relaxed)
}

pub fn note_entry() {
    IS_ENTERED.store(true, Ordering::Relaxed);
}

pub fn is_turned_off() -> bool {
    std::env::var_os("THAWBOX_JAIL").is_some_and(|value| value == "off")
}
