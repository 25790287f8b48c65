//! pidfd: a descriptor for a process, readable once that has ended.

use super::Process;
use crate::prelude::*;
use crate::sched::{Events, WaitQueue};
use crate::vfs::{File, FileOps};

/// A pidfd's object.
pub struct PidFd(pub Rc<Process>);

impl PidFd {
    pub fn open(process: &Rc<Process>, flags: u32) -> Rc<File> {
        File::anonymous("[pidfd]", Self(process.clone()), flags)
    }
}

impl FileOps for PidFd {
    fn poll(&self) -> Events {
        Events::READABLE.when(self.0.status().is_some())
    }

    fn queue(&self) -> Option<&WaitQueue> {
        Some(&self.0.queue)
    }
}
