//! System calls: the [table](table) of them, and handlers that only decode and encode.

mod aio;
mod at;
mod attributes;
mod children;
mod clocks;
#[cfg(test)]
mod compatibility;
mod control;
mod descriptors;
mod events;
mod fanotify;
mod files;
mod futex;
mod handles;
mod identity;
mod inspect;
mod keys;
mod locking;
mod machine;
mod memory;
mod memory_limits;
mod message_queues;
mod mounts;
mod names;
mod numa;
mod prctl;
mod processes;
mod ptrace;
mod resources;
mod restart;
mod scheduling;
mod seccomp;
mod signals;
mod socket_messages;
mod sockets;
mod splice;
mod status;
mod system_v;
mod table;
mod trace;
mod transfer;
mod waiting;

#[cfg(test)]
pub use table::dispatch;
pub use trace::name_of;

use crate::arch::SyscallContext;
use crate::prelude::*;
use crate::process::{Count, Thread};
use crate::signal::Interruption;
use crate::vfs::promises;

/// A system call as a program made it.
#[derive(Clone, Copy)]
pub struct Call {
    pub number: u64,
    pub arguments: [u64; 6],
}

/// A type that a handler can take from a register.
trait Argument {
    fn from_register(value: u64) -> Self;
}

/// A type that a handler can return.
trait Outcome {
    fn to_register(self) -> u64;
}

macro_rules! integers {
    ($($type:ty)*) => {$(
        impl Argument for $type {
            fn from_register(value: u64) -> Self {
                value as Self
            }
        }

        impl Outcome for $type {
            fn to_register(self) -> u64 {
                self as u64
            }
        }
    )*};
}

integers!(i32 u32 i64 u64 usize);

impl Outcome for () {
    fn to_register(self) -> u64 {
        0
    }
}

/// Lets a new thread run.
pub fn start(thread: Rc<Thread>) {
    thread.start(serve);
}

/// Serves the system call that `thread` has just made. Returns it if it may have to start again.
async fn serve(thread: &Rc<Thread>) -> Option<Interruption> {
    let refusal = if thread.is_filtered() { Box::pin(thread.screen_call()).await } else { None };
    let call = {
        let context = thread.context.borrow();
        Call { number: context.syscall_number(), arguments: context.syscall_arguments() }
    };
    // The arguments are described first, since `execve` takes them away.
    let traced = thread
        .process
        .tracer
        .borrow()
        .clone()
        .filter(|tracer| tracer.note_call(call.number))
        .map(|tracer| (tracer, trace::describe(thread, call)));
    let outcome = match refusal {
        None => match table::dispatch(thread, call).await {
            Err(EPROMISED) => Err(Box::pin(promises::wait(thread)).await),
            outcome => outcome,
        },
        Some(outcome) => outcome,
    };
    if let Some((tracer, description)) = traced {
        tracer.send(thread, &trace::conclude(thread, call, description, outcome)).await;
    }
    if let (Ok(result), None) = (outcome, refusal) {
        count_transfer(thread, call.number, result);
    }
    let restarts = matches!(outcome, Err(ERESTART_IF_ASKED | ERESTART_ALWAYS));
    let failure = |errno| if restarts { EINTR } else { errno }.to_register();
    thread.context.borrow_mut().set_return_value(outcome.unwrap_or_else(failure));
    restarts.then_some(Interruption {
        number: call.number,
        restarts_always: outcome == Err(ERESTART_ALWAYS),
    })
}

/// Counts a call that has moved `bytes`, if it is of that kind.
#[inline]
#[allow(non_upper_case_globals, reason = "Linux names them")]
fn count_transfer(thread: &Thread, number: u64, bytes: u64) {
    let (reads, writes) = match number as u32 {
        __NR_read | __NR_pread64 | __NR_readv | __NR_preadv | __NR_preadv2 => (1, 0),
        __NR_write | __NR_pwrite64 | __NR_writev | __NR_pwritev | __NR_pwritev2 => (0, 1),
        __NR_sendfile | __NR_copy_file_range => (1, 1),
        _ => return,
    };
    thread.count(Count::ReadCalls, reads);
    thread.count(Count::BytesRead, reads * bytes);
    thread.count(Count::WriteCalls, writes);
    thread.count(Count::BytesWritten, writes * bytes);
}
