//! Overlapping reads through io_uring.
#![allow(unsafe_code, reason = "lends buffers to the kernel for asynchronous reads")]

use std::io::{self, ErrorKind};
use std::os::fd::AsRawFd;

use io_uring::{opcode, types};
use memmap2::{Advice, MmapMut, MmapRaw};

use super::plan::{READ_BYTES, Read};
use super::ring::Lease;

/// Together the buffers fill one huge page. A fault's own read queues behind no more than this.
pub const QUEUE_DEPTH: usize = 4;

/// A ring with one buffer for each slot. The kernel owns a buffer while its slot is in flight.
pub struct Queue<'a> {
    lease: Lease,
    /// `None` only once dropped.
    buffers: Option<MmapRaw>,
    base: *mut u8,
    in_flight: [Option<&'a Read>; QUEUE_DEPTH],
}

pub struct Finished<'a> {
    pub slot: usize,
    pub read: &'a Read,
    pub result: io::Result<usize>,
}

impl<'a> Queue<'a> {
    pub fn new(lease: Lease) -> io::Result<Self> {
        let buffers = MmapRaw::from(MmapMut::map_anon(QUEUE_DEPTH * READ_BYTES)?);
        // Without huge pages the buffers are only slower.
        let _ = buffers.advise(Advice::HugePage);
        let base = buffers.as_mut_ptr();
        Ok(Self { lease, buffers: Some(buffers), base, in_flight: [None; QUEUE_DEPTH] })
    }

    pub fn buffer(&mut self, slot: usize) -> &mut [u8] {
        assert!(self.in_flight[slot].is_none(), "the kernel owns this buffer");
        // SAFETY: the slot's part of `buffers` is mapped, and no read into it is in flight.
        unsafe { std::slice::from_raw_parts_mut(self.base.add(slot * READ_BYTES), READ_BYTES) }
    }

    pub fn start(&mut self, slot: usize, read: &'a Read) -> io::Result<()> {
        let file = types::Fd(read.direct.as_deref().unwrap_or(&read.layer.file).as_raw_fd());
        let len = read.aligned_len();
        let buffer = self.buffer(slot)[..len].as_mut_ptr();
        let request = opcode::Read::new(file, buffer, len as u32).offset(read.offset).build();
        // SAFETY: the file outlives the queue. The buffer is neither lent nor unmapped until this
        // request completes: see `buffer` and `drop`.
        unsafe { self.lease.ring().submission().push(&request.user_data(slot as u64)) }
            .map_err(io::Error::other)?;
        self.in_flight[slot] = Some(read);
        // The disk works while the caller does. What is not taken now goes with the next `wait`.
        let _ = self.lease.ring().submit();
        Ok(())
    }

    /// Returns a finished read, or `None` when all have been returned.
    pub fn wait(&mut self) -> io::Result<Option<Finished<'a>>> {
        while self.in_flight.iter().any(Option::is_some) {
            match self.lease.ring().submit_and_wait(1) {
                Err(error) if error.kind() != ErrorKind::Interrupted => return Err(error),
                _ => {}
            }
            let Some(entry) = self.lease.ring().completion().next() else { continue };
            let (slot, code) = (entry.user_data() as usize, entry.result());
            let result = usize::try_from(code).map_err(|_| io::Error::from_raw_os_error(-code));
            if let Some(read) = self.in_flight[slot].take() {
                return Ok(Some(Finished { slot, read, result }));
            }
        }
        Ok(None)
    }
}

impl Drop for Queue<'_> {
    fn drop(&mut self) {
        while let Ok(Some(_)) = self.wait() {}
        if self.in_flight.iter().any(Option::is_some) {
            // The kernel may still write there, so the addresses must never be reused.
            std::mem::forget(self.buffers.take());
            self.lease.is_spoilt = true;
        }
    }
}
