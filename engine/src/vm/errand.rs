//! Work that another core may do while this thread does something else.

use std::sync::{Arc, LazyLock, Mutex};
use std::thread;

use crate::lock;

/// Returns the results of both. A new thread is started for `errand`, but never waited for until it
/// has begun: on a busy host that can take milliseconds, and this thread then does both.
pub fn alongside<A: Send + 'static, B>(
    errand: impl FnOnce() -> A + Send + 'static,
    own: impl FnOnce() -> B,
) -> (A, B) {
    let result = Arc::new(LazyLock::new(|| Mutex::new(Some(errand()))));
    let theirs = result.clone();
    // If there is no thread to be had, the errand is simply still to do.
    let _ = thread::Builder::new().spawn(move || _ = LazyLock::force(&theirs));
    let own = own();
    (lock(&result).take().expect("only this call takes the result"), own)
}
