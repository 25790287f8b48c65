//! Rings that can only read, and a reserve of them for a process that may make no more.
//!
//! A seccomp filter never sees what a ring is asked to do. So each is restricted before it is
//! enabled, which the kernel lets nobody undo.

mod queue;

use std::io;
use std::sync::{Condvar, Mutex, PoisonError};

use io_uring::register::Restriction;
use io_uring::{IoUring, opcode};

pub use self::queue::{Finished, QUEUE_DEPTH, Queue};
use crate::lock;

/// It changes nothing. Newer kernels allow every kind of registration unless one is named.
const REGISTER_PROBE: u8 = 8;

static RESERVE: Mutex<Reserve> = Mutex::new(Reserve { idle: Vec::new(), lent: 0 });
static RETURNED: Condvar = Condvar::new();

struct Reserve {
    idle: Vec<IoUring>,
    lent: usize,
}

fn open() -> io::Result<IoUring> {
    let ring = IoUring::builder().setup_r_disabled().build(QUEUE_DEPTH as u32)?;
    let mut allowed =
        [Restriction::sqe_op(opcode::Read::CODE), Restriction::register_op(REGISTER_PROBE)];
    ring.submitter().register_restrictions(&mut allowed)?;
    ring.submitter().register_enable_rings()?;
    Ok(ring)
}

/// Checks that this process can make a ring.
pub fn check() -> io::Result<()> {
    open().map(drop)
}

/// From now on, readers take turns with at least this many rings.
pub fn reserve(count: usize) -> io::Result<()> {
    let mut reserve = lock(&RESERVE);
    while reserve.idle.len() + reserve.lent < count {
        reserve.idle.push(open()?);
    }
    Ok(())
}

/// A ring for one [`Queue`].
pub struct Ring {
    /// `None` only once dropped.
    ring: Option<IoUring>,
    is_reserved: bool,
    /// Its requests may still complete, so the ring must not serve another.
    is_spoilt: bool,
}

impl Ring {
    /// Waits for a ring of the reserve, if there is a reserve. A reader waits only for the disk,
    /// so one is soon back.
    pub fn take() -> io::Result<Self> {
        let all_are_lent = |it: &mut Reserve| it.idle.is_empty() && it.lent > 0;
        let waited = RETURNED.wait_while(lock(&RESERVE), all_are_lent);
        let mut reserve = waited.unwrap_or_else(PoisonError::into_inner);
        let reserved = reserve.idle.pop();
        let is_reserved = reserved.is_some();
        reserve.lent += usize::from(is_reserved);
        drop(reserve);
        Ok(Self { ring: Some(reserved.map_or_else(open, Ok)?), is_reserved, is_spoilt: false })
    }

    fn get(&mut self) -> &mut IoUring {
        self.ring.as_mut().expect("the ring is there until it is dropped")
    }
}

impl Drop for Ring {
    fn drop(&mut self) {
        if self.is_reserved {
            let mut reserve = lock(&RESERVE);
            reserve.lent -= 1;
            reserve.idle.extend(self.ring.take().filter(|_| !self.is_spoilt));
            RETURNED.notify_all();
        }
    }
}
