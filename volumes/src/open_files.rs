//! The descriptors that are kept for the files which a guest has open.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use abi::volume::{FileId, MAX_OPEN};

use crate::Result;

/// A volume's number, and a file of it.
pub type Key = (u8, FileId);

/// The one that was used last is last. When there are too many the first goes, and is opened again by
/// its path if it is needed.
#[derive(Default)]
pub struct OpenFiles(Vec<OpenFile>);

struct OpenFile {
    key: Key,
    fd: OwnedFd,
    is_writable: bool,
}

impl OpenFiles {
    pub fn get(&self, key: Key) -> Option<BorrowedFd<'_>> {
        self.0.iter().rfind(|file| file.key == key).map(|file| file.fd.as_fd())
    }

    pub fn get_or_open(
        &mut self,
        key: Key,
        writes: bool,
        open: impl FnOnce() -> Result<OwnedFd>,
    ) -> Result<BorrowedFd<'_>> {
        let serves = |file: &OpenFile| file.key == key && (file.is_writable || !writes);
        let file = match self.0.iter().rposition(serves) {
            Some(index) => self.0.remove(index),
            None => OpenFile { key, fd: open()?, is_writable: writes },
        };
        self.close(key);
        if self.0.len() == MAX_OPEN {
            self.0.remove(0);
        }
        Ok(OwnedFd::as_fd(&self.0.push_mut(file).fd))
    }

    pub fn close(&mut self, key: Key) {
        self.0.retain(|file| file.key != key);
    }
}
