//! The interpreter's exit. A thread that runs Python code after that is ended in a way that Rust's
//! frames do not survive, so no call into Python may begin, and those under way are waited for.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::time::{Duration, Instant};

use pyo3::prelude::*;

pub const GRACE: Duration = Duration::from_secs(2);

static HAS_BEGUN: AtomicBool = AtomicBool::new(false);
static UNDER_WAY: AtomicUsize = AtomicUsize::new(0);

pub fn has_begun() -> bool {
    HAS_BEGUN.load(SeqCst)
}

/// Calls into Python, unless that is exiting.
pub fn attach<T>(work: impl FnOnce(Python) -> T) -> Option<T> {
    UNDER_WAY.fetch_add(1, SeqCst);
    let result = (!has_begun()).then(|| Python::try_attach(work)).flatten();
    UNDER_WAY.fetch_sub(1, SeqCst);
    result
}

/// Cancels every call, for good.
#[pyfunction]
pub fn begin_exit(py: Python) {
    HAS_BEGUN.store(true, SeqCst);
    let started = Instant::now();
    py.detach(|| {
        while UNDER_WAY.load(SeqCst) > 0 && started.elapsed() < GRACE {
            std::thread::sleep(Duration::from_millis(1));
        }
    });
}
