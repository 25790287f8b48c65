//! A function as a writer, for front ends that pass a job's output on as it comes.

use std::io::{self, Write};

/// The function takes all of each write, or fails.
pub struct Callback<F: FnMut(&[u8]) -> io::Result<()>>(pub F);

impl<F: FnMut(&[u8]) -> io::Result<()>> Write for Callback<F> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0(bytes).and(Ok(bytes.len()))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
