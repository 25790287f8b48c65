//! Checked copies to and from a program's memory.
//!
//! The kernel never follows a program's pointer. It walks the page tables, resolves a missing page
//! as it would after a fault, and fails with `EFAULT` where the program itself would have crashed.

use frame::space::USER_END;
use frame::window::Slot;

use super::{Intent, Memory};
use crate::io::{Sink, Source};
use crate::prelude::*;

/// The most bytes that one call transfers, as in Linux.
const MAX_TRANSFER: usize = i32::MAX as usize & !(PAGE_SIZE - 1);

impl Memory {
    pub fn read_bytes(&self, address: usize, bytes: &mut [u8]) -> Result {
        self.copy(address, bytes.len(), Intent::Read, |done| {
            self.space.borrow().read(address + done, &mut bytes[done..])
        })
    }

    pub fn write_bytes(&self, address: usize, bytes: &[u8]) -> Result {
        self.copy(address, bytes.len(), Intent::Write, |done| {
            self.space.borrow().write(address + done, &bytes[done..])
        })
    }

    /// Reads `count` values. The caller bounds the count.
    pub fn read_array<T: FromBytes + IntoBytes + Clone>(
        &self,
        address: usize,
        count: usize,
    ) -> Result<Vec<T>> {
        let mut values = vec![T::new_zeroed(); count];
        self.read_bytes(address, values.as_mut_bytes())?;
        Ok(values)
    }

    /// Reads up to a zero byte, or `limit` bytes if there is none among them.
    pub fn read_string(&self, address: usize, limit: usize) -> Result<Vec<u8>> {
        let mut string = Vec::new();
        while string.len() < limit {
            // The next page need not be mapped, so no read crosses into it.
            let at = address.checked_add(string.len()).ok_or(EFAULT)?;
            let mut chunk = [0; 256];
            let length = chunk.len().min(PAGE_SIZE - at % PAGE_SIZE).min(limit - string.len());
            self.read_bytes(at, &mut chunk[..length])?;
            let end = chunk[..length].iter().position(|&byte| byte == 0);
            string.extend_from_slice(&chunk[..end.unwrap_or(length)]);
            if end.is_some() {
                break;
            }
        }
        Ok(string)
    }

    fn copy(
        &self,
        address: usize,
        length: usize,
        intent: Intent,
        mut copy_from: impl FnMut(usize) -> usize,
    ) -> Result {
        ensure(length == 0 || is_user_range(address, length), EFAULT)?;
        let mut done = 0;
        while done < length {
            done += copy_from(done);
            if done < length {
                self.resolve(address + done, intent).map_err(|_| EFAULT)?;
            }
        }
        Ok(())
    }
}

fn is_user_range(address: usize, length: usize) -> bool {
    address.checked_add(length).is_some_and(|end| end <= USER_END)
}

/// A program's buffer, in one piece or several, as a source or a sink of bytes.
#[derive(Clone)]
pub struct UserBuffer {
    memory: Rc<Memory>,
    current: Range<usize>,
    /// The pieces after the current one, the last first.
    later: Vec<Range<usize>>,
    remaining: usize,
}

impl UserBuffer {
    /// The `length` bytes at `address`.
    pub fn new(memory: Rc<Memory>, address: usize, length: usize) -> Result<Self> {
        ensure(is_user_range(address, length), EFAULT)?;
        let remaining = length.min(MAX_TRANSFER);
        Ok(Self { memory, current: address..address + remaining, later: Vec::new(), remaining })
    }

    /// The pieces named by the `count` values of `struct iovec` at `vectors`.
    pub fn scattered(memory: Rc<Memory>, vectors: usize, count: usize) -> Result<Self> {
        ensure(count <= UIO_MAXIOV as usize, EINVAL)?;
        let (mut later, mut remaining) = (Vec::new(), 0);
        for [address, length] in memory.read_array::<[usize; 2]>(vectors, count)? {
            ensure(length <= isize::MAX as usize, EINVAL)?;
            ensure(length == 0 || is_user_range(address, length), EFAULT)?;
            let length = length.min(MAX_TRANSFER - remaining);
            later.push(address..address + length);
            remaining += length;
        }
        later.reverse();
        Ok(Self { memory, current: 0..0, later, remaining })
    }

    /// Passes over `length` bytes, giving `copy` each piece's address and its place among them.
    fn advance(
        &mut self,
        length: usize,
        mut copy: impl FnMut(&Memory, usize, Range<usize>) -> Result,
    ) -> Result {
        let mut done = 0;
        while done < length {
            while self.current.is_empty() {
                self.current = self.later.pop().ok_or(EFAULT)?;
            }
            let count = self.current.len().min(length - done);
            copy(&self.memory, self.current.start, done..done + count)?;
            self.current.start += count;
            done += count;
        }
        self.remaining -= length;
        Ok(())
    }
}

impl Sink for UserBuffer {
    fn room(&self) -> usize {
        self.remaining
    }

    fn put(&mut self, bytes: &[u8]) -> Result {
        self.advance(bytes.len(), |memory, address, part| memory.write_bytes(address, &bytes[part]))
    }

    fn put_from_window(&mut self, slot: Slot, bytes: Range<usize>) -> usize {
        let fitting = bytes.start..bytes.end.min(bytes.start + self.current.len());
        let count = self.memory.space.borrow().write_from_window(self.current.start, slot, fitting);
        self.current.start += count;
        self.remaining -= count;
        count
    }
}

impl Source for UserBuffer {
    fn remaining(&self) -> usize {
        self.remaining
    }

    fn take(&mut self, bytes: &mut [u8]) -> Result {
        self.advance(bytes.len(), |memory, address, part| {
            memory.read_bytes(address, &mut bytes[part])
        })
    }

    fn peek(&self, bytes: &mut [u8]) -> Result {
        self.clone().take(bytes)
    }
}
