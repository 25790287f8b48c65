//! Rings that can only read, and a reserve of them for a process that may make no more.
//!
//! A seccomp filter never sees what a ring is asked to do. So each is restricted before it is
//! enabled, which the kernel lets nobody undo.

use std::io;
use std::sync::{Condvar, Mutex, PoisonError};

use io_uring::register::Restriction;
use io_uring::{IoUring, opcode};

use super::queue::QUEUE_DEPTH;
use crate::lock;
use crate::probe::Unavailable;

/// It changes nothing. Newer kernels allow every kind of registration unless one is named.
const REGISTER_PROBE: u8 = 8;

static RESERVE: Mutex<Reserve> = Mutex::new(Reserve { idle: Vec::new(), lent: 0 });
static RETURNED: Condvar = Condvar::new();

struct Reserve {
    idle: Vec<IoUring>,
    lent: usize,
}

pub fn open_ring() -> Result<IoUring, Unavailable> {
    let open = || -> io::Result<IoUring> {
        let ring = IoUring::builder().setup_r_disabled().build(QUEUE_DEPTH as u32)?;
        let mut allowed =
            [Restriction::sqe_op(opcode::Read::CODE), Restriction::register_op(REGISTER_PROBE)];
        ring.submitter().register_restrictions(&mut allowed)?;
        ring.submitter().register_enable_rings()?;
        Ok(ring)
    };
    open().map_err(|cause| Unavailable::io_uring_refused(&cause))
}

/// From now on, prefetches take turns with at least this many rings.
pub fn reserve_rings(count: usize) -> Result<(), Unavailable> {
    let mut reserve = lock(&RESERVE);
    while reserve.idle.len() + reserve.lent < count {
        reserve.idle.push(open_ring()?);
    }
    Ok(())
}

/// A ring for one prefetch.
pub struct Lease {
    /// `None` only once dropped.
    ring: Option<IoUring>,
    is_reserved: bool,
    /// Requests of this prefetch may still complete, so the ring must not serve another.
    pub is_spoilt: bool,
}

impl Lease {
    /// Waits for a ring of the reserve, if there is a reserve. A prefetch waits only for the disk,
    /// so one is soon back.
    pub fn take() -> Result<Self, Unavailable> {
        let all_are_lent = |it: &mut Reserve| it.idle.is_empty() && it.lent > 0;
        let waited = RETURNED.wait_while(lock(&RESERVE), all_are_lent);
        let mut reserve = waited.unwrap_or_else(PoisonError::into_inner);
        let reserved = reserve.idle.pop();
        let is_reserved = reserved.is_some();
        reserve.lent += usize::from(is_reserved);
        drop(reserve);
        Ok(Self { ring: Some(reserved.map_or_else(open_ring, Ok)?), is_reserved, is_spoilt: false })
    }

    pub fn ring(&mut self) -> &mut IoUring {
        self.ring.as_mut().expect("the ring is there until it is dropped")
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        if self.is_reserved {
            let mut reserve = lock(&RESERVE);
            reserve.lent -= 1;
            reserve.idle.extend(self.ring.take().filter(|_| !self.is_spoilt));
            RETURNED.notify_all();
        }
    }
}

#[cfg(test)]
#[allow(unsafe_code, reason = "submits requests")]
mod tests {
    use std::ffi::CString;

    use io_uring::types::Fd;

    use super::*;

    #[test]
    fn a_ring_refuses_all_but_reads() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let path = CString::new(file.path().to_str().unwrap()).unwrap();
        let mut ring = open_ring().unwrap();
        let here = Fd(libc::AT_FDCWD);
        for request in [
            opcode::OpenAt::new(here, path.as_ptr()).build(),
            opcode::UnlinkAt::new(here, path.as_ptr()).build(),
        ] {
            // SAFETY: the path outlives the request, which is waited for.
            unsafe { ring.submission().push(&request) }.unwrap();
            ring.submit_and_wait(1).unwrap();
            assert_eq!(ring.completion().next().unwrap().result(), -libc::EACCES);
        }
        assert!(ring.submitter().register_personality().is_err());
        assert!(file.path().exists());
    }
}
