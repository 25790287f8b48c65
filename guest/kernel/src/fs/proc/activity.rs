//! What a process or a thread has done, and what it waits for.

use super::task::Task;
use crate::arch::SyscallContext;
use crate::prelude::*;
use crate::process::{Count, State, Thread};

/// Gives the name of a system call by its number.
type Namer = fn(u64) -> Option<&'static str>;

frame::global! {
    static NAMER: Cell<Namer> = Cell::new(|_| None);
}

/// Supplies the names of system calls, which a higher layer has.
pub fn name_calls_with(namer: Namer) {
    NAMER.set(namer);
}

pub fn io(task: &Task) -> Vec<u8> {
    let usage = if task.is_whole { task.process.usage_with_children() } else { task.usage() };
    let counts = [
        ("rchar", usage[Count::BytesRead]),
        ("wchar", usage[Count::BytesWritten]),
        ("syscr", usage[Count::ReadCalls]),
        ("syscw", usage[Count::WriteCalls]),
        ("read_bytes", usage[Count::DiskBytesRead]),
        ("write_bytes", usage[Count::DiskBytesWritten]),
        ("cancelled_write_bytes", 0),
    ];
    counts.iter().flat_map(|(name, count)| format!("{name}: {count}\n").into_bytes()).collect()
}

/// The system call in which `thread` sleeps or has stopped for its tracer, if it is in one.
fn call_of(thread: &Thread) -> Option<u64> {
    if thread.tracee().is_some_and(|tracee| tracee.is_stopped()) {
        return Some(thread.tracing.call.get()).filter(|&number| number as i64 >= 0);
    }
    let sleeps = !thread.task.is_runnable() && thread.process.state.get() != State::Stopped;
    sleeps.then(|| thread.context.borrow().syscall_number())
}

/// Linux names a function of its own here. The system call says as much.
pub fn wchan(task: &Task) -> Vec<u8> {
    task.thread.as_deref().and_then(call_of).and_then(NAMER.get()).unwrap_or("0").into()
}

pub fn syscall(task: &Task) -> Vec<u8> {
    let Some(thread) = task.thread.as_deref() else { return b"-1 0x0 0x0\n".into() };
    let context = thread.context.borrow();
    let mut words = vec![context.stack_pointer() as u64, context.instruction_pointer() as u64];
    let number = match call_of(thread) {
        // The reader itself is in a call, and its registers are at rest.
        _ if crate::process::current().is_some_and(|it| it.tid() == task.id) => {
            Some(context.syscall_number())
        }
        None if thread.task.is_runnable() => return b"running\n".into(),
        call => call,
    };
    if number.is_some() {
        words = [&context.syscall_arguments()[..], &words].concat();
    }
    let words: String = words.iter().map(|word| format!(" {word:#x}")).collect();
    format!("{}{words}\n", number.map_or(-1, |it| it as i64)).into()
}
