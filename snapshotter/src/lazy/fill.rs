//! Puts pages into memory that is registered with a userfaultfd, in this process or another.
#![allow(unsafe_code, reason = "the crate marks the requests that fill pages as unsafe")]

use std::io;
use std::ops::Range;
use std::ptr::without_provenance_mut;

use userfaultfd::Uffd;

/// What absent pages are to hold.
#[derive(Clone, Copy)]
pub enum Source<'a> {
    /// A private copy of these bytes, which can be written without another fault.
    Bytes(&'a [u8]),
    /// The kernel's page of zeros. Not for huge pages.
    Zeros,
    /// The pages of the file that is mapped there.
    File,
}

/// Fills the pages at `addresses` that are absent, and wakes nobody.
///
/// It fails with [`WouldBlock`](io::ErrorKind::WouldBlock) while the mapping is changing: read the
/// descriptor's events, and call it again.
pub fn fill(uffd: &Uffd, addresses: Range<usize>, page: usize, source: Source) -> io::Result<()> {
    let mut done = 0;
    while done < addresses.len() {
        let (at, len) = (without_provenance_mut(addresses.start + done), addresses.len() - done);
        let filled = match source {
            Source::Bytes(bytes) => {
                let from = bytes[done..][..len].as_ptr().cast();
                // SAFETY: `from` has that many bytes. The kernel writes only to registered pages
                // that are absent, whose contents nobody can have seen.
                unsafe { uffd.copy(from, at, len, false) }
            }
            // SAFETY: as above.
            Source::Zeros => unsafe { uffd.zeropage(at, len, false) },
            Source::File => uffd.r#continue(at, len, false).map(|len| len as usize),
        };
        done += match filled {
            Ok(len) => len,
            // With no progress at all, the count is a negative error number.
            Err(userfaultfd::Error::PartiallyCopied(len)) if len.cast_signed() > 0 => len,
            Err(error) => match os_error(error) {
                error if error.raw_os_error() == Some(libc::EEXIST) => page,
                error => return Err(error),
            },
        };
    }
    Ok(())
}

/// Lets the threads that wait for `addresses` try again.
pub fn wake(uffd: &Uffd, addresses: Range<usize>) {
    // It fails only for addresses outside user space, where nobody waits.
    let _ = uffd.wake(without_provenance_mut(addresses.start), addresses.len());
}

/// Recovers the error number, which the crate's messages leave out.
pub fn os_error(error: userfaultfd::Error) -> io::Error {
    use userfaultfd::Error::{CopyFailed, PartiallyCopied, SystemError, ZeropageFailed};
    match error {
        SystemError(errno) | CopyFailed(errno) | ZeropageFailed(errno) => {
            io::Error::from_raw_os_error(errno as i32)
        }
        PartiallyCopied(_) => io::Error::from_raw_os_error(libc::EAGAIN),
        other => io::Error::other(other),
    }
}
