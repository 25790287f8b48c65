//! `restart_syscall`: going on with a wait that a thread left for its tracer.

use super::waiting::{self, Timeout};
use crate::prelude::*;
use crate::process::ptrace::Restart;
use crate::process::{Thread, futex};
use crate::time::{self, Deadline, MILLISECOND, Timespec};

/// The arguments are those of the call that is taken up again.
pub async fn restart_syscall(
    thread: &Thread,
    first: usize,
    second: usize,
    third: usize,
    fourth: usize,
) -> Result<usize> {
    let Restart { number, deadline } = thread.tracing.restart.get().ok_or(EINTR)?;
    if number == __NR_poll {
        let timeout = Timeout::Milliseconds(time::until(deadline).div_ceil(MILLISECOND) as i32);
        return Box::pin(waiting::poll(thread, first, second as u32, timeout, 0, 0)).await;
    } else if number == __NR_futex {
        let deadline = Deadline::after(time::until(deadline));
        return futex::wait(thread, first, third as u32, u32::MAX, Some(&deadline))
            .await
            .map(|()| 0);
    }
    loop {
        match thread.pause(Some(deadline)).await {
            Ok(()) => {}
            Err(ETIMEDOUT) => return Ok(0),
            Err(_) => {
                let left = if number == __NR_nanosleep { second } else { fourth };
                let rest = Timespec::from_nanoseconds(time::until(deadline));
                return thread.write_optional(left, &rest).and(Err(EINTR));
            }
        }
    }
}
