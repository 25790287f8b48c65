//! What comes with a signal: the part of `siginfo_t` that any signal uses.

use crate::prelude::*;
use crate::process::{IdKind, Process, Report};
use crate::time::TICK;

/// The first bytes of a `siginfo_t`.
#[derive(Clone, Copy, Default, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Info {
    pub signal: u32,
    pub errno: i32,
    pub code: i32,
    _padding: u32,
    /// The union: two words of sender or timer, or an address, and then a value and times.
    pub details: [u64; 4],
}

fn pair(low: u32, high: u32) -> u64 {
    u64::from(low) | u64::from(high) << 32
}

impl Info {
    fn new(signal: u32, code: i32, details: [u64; 4]) -> Self {
        Self { signal, code, details, ..Self::default() }
    }

    pub fn from_kernel(signal: u32) -> Self {
        Self::new(signal, SI_KERNEL as i32, [0; 4])
    }

    pub fn from_process(signal: u32, code: i32, sender: &Process) -> Self {
        Self::new(signal, code, [pair(sender.pid, sender.credentials().user.real), 0, 0, 0])
    }

    pub fn from_fault(signal: u32, code: u32, address: usize) -> Self {
        Self::new(signal, code as i32, [address as u64, 0, 0, 0])
    }

    /// The `SIGSYS` for the call `number`, which was made just before `address`.
    pub fn from_filter(data: u32, address: usize, number: u32, architecture: u32) -> Self {
        let details = [address as u64, pair(number, architecture), 0, 0];
        Self { errno: data as i32, ..Self::new(SIGSYS, SYS_SECCOMP as i32, details) }
    }

    pub fn from_timer(signal: u32, id: i32, overruns: u64, value: u64) -> Self {
        Self::new(
            signal,
            SI_TIMER,
            [pair(id as u32, overruns.min(i32::MAX as u64) as u32), value, 0, 0],
        )
    }

    pub fn from_child(signal: u32, child: &Process, report: Report) -> Self {
        let ((code, value), usage) = (report.code_and_value(), child.usage());
        let mut info = Self::from_process(signal, code as i32, child);
        info.details[1..].copy_from_slice(&[value.into(), usage.user / TICK, usage.system / TICK]);
        info
    }

    /// The same, from or about the thread with this id and not its process.
    pub fn with_id(mut self, id: u32) -> Self {
        self.details[0] = pair(id, (self.details[0] >> 32) as u32);
        self
    }

    /// With its sender's ids as `receiver` knows them. What a program has filled in is left as it is.
    #[inline]
    pub fn shown_to(mut self, receiver: &Process) -> Self {
        let has_sender =
            matches!(self.code, 0 | SI_TKILL | SI_MESGQ) || self.signal == SIGCHLD && self.code > 0;
        if has_sender {
            let (pid, uid) = (self.details[0] as u32, (self.details[0] >> 32) as u32);
            self.details[0] =
                pair(receiver.pid_shown(pid), receiver.credentials().id_shown(IdKind::User, uid));
        }
        self
    }

    /// Whether the first detail is the address of a fault.
    pub fn is_fault(&self) -> bool {
        matches!(self.signal, SIGSEGV | SIGBUS | SIGILL | SIGFPE | SIGTRAP) && self.code > 0
    }

    /// A whole `siginfo_t`.
    pub fn padded(&self) -> [u8; 128] {
        let mut bytes = [0; 128];
        bytes[..size_of::<Self>()].copy_from_slice(self.as_bytes());
        bytes
    }
}
