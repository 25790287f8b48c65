//! signalfd: reading the signals that are pending for whoever reads.

use crate::io::{Sink, copy_in_steps};
use crate::prelude::*;
use crate::process;
use crate::sched::{Events, WaitQueue};
use crate::signal::{ARRIVALS, Info, SignalSet};
use crate::vfs::FileOps;

/// `struct signalfd_siginfo`.
#[derive(Default, IntoBytes, Immutable)]
#[repr(C)]
struct Record {
    signal: u32,
    errno: i32,
    code: i32,
    pid: u32,
    uid: u32,
    fd: i32,
    timer: u32,
    band: u32,
    overruns: u32,
    trap: u32,
    status: u32,
    integer: u32,
    pointer: u64,
    user_time: u64,
    system_time: u64,
    address: u64,
    padding: [u64; 6],
}

impl From<Info> for Record {
    fn from(info: Info) -> Self {
        let [first, value, user_time, system_time] = info.details;
        let (low, high) = (first as u32, (first >> 32) as u32);
        let record =
            Self { signal: info.signal, errno: info.errno, code: info.code, ..Self::default() };
        match info.code {
            SI_TIMER => {
                Self { timer: low, overruns: high, integer: value as u32, pointer: value, ..record }
            }
            _ if info.is_fault() => Self { address: first, ..record },
            1.. if info.signal == SIGCHLD => {
                Self { pid: low, uid: high, status: value as u32, user_time, system_time, ..record }
            }
            // What is left of the kernel's own codes tells of a file.
            1..=6 | SI_SIGIO => Self { band: low, fd: value as i32, ..record },
            _ => Self { pid: low, uid: high, integer: value as u32, pointer: value, ..record },
        }
    }
}

/// A signalfd's object: the signals that it reads.
pub struct SignalFd(pub Cell<SignalSet>);

impl FileOps for SignalFd {
    fn read(&self, _: u64, sink: &mut dyn Sink) -> Result<usize> {
        let (thread, records) =
            (process::current().ok_or(EINVAL)?, sink.room() / size_of::<Record>());
        ensure(records > 0, EINVAL)?;
        copy_in_steps(records * size_of::<Record>(), |_| {
            sink.put_some(Record::from(thread.take_signal(self.0.get()).ok_or(EAGAIN)?).as_bytes())
        })
    }

    fn poll(&self) -> Events {
        Events::READABLE.when(
            process::current()
                .is_some_and(|thread| !(thread.pending_signals() & self.0.get()).is_empty()),
        )
    }

    fn queue(&self) -> Option<&WaitQueue> {
        Some(&ARRIVALS)
    }
}
