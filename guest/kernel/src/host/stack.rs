//! A job's limit on its stack, which the host can set even for a runtime that has started already.

use linux_raw_sys::general::RLIMIT_STACK;

use crate::prelude::*;
use crate::process::{Limit, Process};

frame::global! {
    /// The jobs that have yet to start, each with its limit.
    static ASKED: RefCell<Vec<(u32, u64)>> = RefCell::default();
}

pub fn ask_for(job: u32, bytes: u64) {
    ASKED.borrow_mut().push((job, bytes));
}

pub fn apply(job: u32, process: &Rc<Process>) {
    // A look that changes nothing writes to no page.
    let Some(index) = ASKED.borrow().iter().position(|it| it.0 == job) else { return };
    let soft = ASKED.borrow_mut().swap_remove(index).1;
    // Nothing refuses a privileged caller a limit below this hard one.
    let _ = process.set_limits(RLIMIT_STACK, Limit { soft, hard: Limit::NONE }, true);
}
