//! Overlapping reads through io_uring.
#![allow(unsafe_code, reason = "lends buffers to the kernel for asynchronous reads")]

use std::io::{self, ErrorKind};
use std::ops::Range;
use std::os::fd::{AsRawFd, BorrowedFd};

use io_uring::{opcode, types};
use memmap2::{Advice, MmapMut, MmapRaw};

use super::Ring;

/// How many reads can be in flight. Any other read of the same disk queues behind no more than this.
pub const QUEUE_DEPTH: usize = 4;

/// A ring with one buffer for each slot. The kernel owns a buffer while its slot is in flight.
pub struct Queue<'a, T> {
    ring: Ring,
    /// `None` only once dropped.
    buffers: Option<MmapRaw>,
    base: *mut u8,
    buffer_len: usize,
    in_flight: [Option<&'a T>; QUEUE_DEPTH],
}

/// A read that has ended.
pub struct Finished<'a, T> {
    /// The slot whose [buffer](Queue::buffer) it has filled.
    pub slot: usize,
    /// What it was started with.
    pub read: &'a T,
    /// How much it has read.
    pub result: io::Result<usize>,
}

impl<'a, T> Queue<'a, T> {
    /// Each slot's buffer has `buffer_len` bytes.
    pub fn new(ring: Ring, buffer_len: usize) -> io::Result<Self> {
        let buffers = MmapRaw::from(MmapMut::map_anon(QUEUE_DEPTH * buffer_len)?);
        // Without huge pages the buffers are only slower.
        let _ = buffers.advise(Advice::HugePage);
        let base = buffers.as_mut_ptr();
        Ok(Self { ring, buffers: Some(buffers), base, buffer_len, in_flight: [None; QUEUE_DEPTH] })
    }

    /// The buffer of a slot that is not in flight.
    pub fn buffer(&mut self, slot: usize) -> &mut [u8] {
        assert!(self.in_flight[slot].is_none(), "the kernel owns this buffer");
        let len = self.buffer_len;
        // SAFETY: the slot's part of `buffers` is mapped, and no read into it is in flight.
        unsafe { std::slice::from_raw_parts_mut(self.base.add(slot * len), len) }
    }

    /// Starts to read these bytes of `file` into the slot's buffer. `read` comes back with the result.
    pub fn start(
        &mut self,
        slot: usize,
        file: BorrowedFd<'a>,
        bytes: Range<u64>,
        read: &'a T,
    ) -> io::Result<()> {
        let buffer = &mut self.buffer(slot)[..(bytes.end - bytes.start) as usize];
        let (file, len) = (types::Fd(file.as_raw_fd()), buffer.len() as u32);
        let request = opcode::Read::new(file, buffer.as_mut_ptr(), len).offset(bytes.start).build();
        // SAFETY: the file outlives the queue. The buffer is neither lent nor unmapped until this
        // request completes: see `buffer` and `drop`.
        unsafe { self.ring.get().submission().push(&request.user_data(slot as u64)) }
            .map_err(io::Error::other)?;
        self.in_flight[slot] = Some(read);
        // The disk works while the caller does. What is not taken now goes with the next `wait`.
        let _ = self.ring.get().submit();
        Ok(())
    }

    /// Returns a finished read, or `None` when all have been returned.
    pub fn wait(&mut self) -> io::Result<Option<Finished<'a, T>>> {
        while self.in_flight.iter().any(Option::is_some) {
            match self.ring.get().submit_and_wait(1) {
                Err(error) if error.kind() != ErrorKind::Interrupted => return Err(error),
                _ => {}
            }
            let Some(entry) = self.ring.get().completion().next() else { continue };
            let (slot, code) = (entry.user_data() as usize, entry.result());
            let result = usize::try_from(code).map_err(|_| io::Error::from_raw_os_error(-code));
            if let Some(read) = self.in_flight[slot].take() {
                return Ok(Some(Finished { slot, read, result }));
            }
        }
        Ok(None)
    }
}

impl<T> Drop for Queue<'_, T> {
    fn drop(&mut self) {
        while let Ok(Some(_)) = self.wait() {}
        if self.in_flight.iter().any(Option::is_some) {
            // The kernel may still write there, so the addresses must never be reused.
            std::mem::forget(self.buffers.take());
            self.ring.is_spoilt = true;
        }
    }
}

#[cfg(test)]
mod tests {
    use std::ffi::CString;

    use io_uring::types::Fd;

    use super::*;

    #[test]
    fn a_ring_refuses_all_but_reads() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let path = CString::new(file.path().to_str().unwrap()).unwrap();
        let mut ring = super::super::open().unwrap();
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
