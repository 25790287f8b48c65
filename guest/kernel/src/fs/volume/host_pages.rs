//! The pages of a host's file, as the page cache fetches and stores them.

use abi::volume::{Action, Answer};
use frame::window::{self, Slot};

use super::Node;
use crate::prelude::*;
use crate::vfs::PAGE;
use crate::vfs::cache::Backing;

pub struct HostPages {
    pub node: Node,
    /// The host may have a descriptor for it.
    pub is_open: Cell<bool>,
    /// The cached pages may be out of date though the version has not changed.
    pub is_doubtful: Cell<bool>,
}

impl HostPages {
    /// Makes a call that has the host open the file.
    pub fn call(&self, action: Action, data: usize) -> Result<Answer> {
        self.is_open.set(true);
        self.node.call(action, data)
    }

    pub fn close(&self) {
        if self.is_open.take() {
            self.node.volume.close_later(self.node.id);
        }
    }

    /// Makes whole pages of the bytes that have come into `slot`, and counts them.
    pub fn take_pages(&self, answer: &Answer, slot: Slot) -> u64 {
        let len = answer.len as usize;
        window::write(slot, len, &[0; PAGE_SIZE][..len.next_multiple_of(PAGE_SIZE) - len]);
        self.is_doubtful.update(|was| was || answer.attributes.is_recent);
        self.node.keep();
        len.div_ceil(PAGE_SIZE) as u64
    }
}

impl Backing for HostPages {
    /// If the file has changed, its older pages go before these come.
    fn fetch(&self, pages: Range<u64>, slot: Slot) -> Result<u64> {
        let (at, len) = (pages.start * PAGE, ((pages.end - pages.start) * PAGE) as u32);
        let answer = self.call(Action::Read { file: self.node.id, at, len }, slot.offset())?;
        self.node.adopt(answer.attributes, false);
        Ok(self.take_pages(&answer, slot))
    }

    /// The cache is at work, so somebody else's change is only noted.
    fn store(&self, pages: Range<u64>) -> Result {
        let (start, size) = (pages.start * PAGE, self.node.attributes().version.size);
        let (mut at, end) = (start, size.min(pages.end * PAGE));
        while at < end {
            let write = Action::Write { file: self.node.id, at: Some(at), len: (end - at) as u32 };
            let answer = self.call(write, Slot::OUTGOING.offset() + (at - start) as usize)?;
            ensure(answer.len > 0, EIO)?;
            let is_contested = answer.former != self.node.attributes().version;
            self.node.record(answer.attributes);
            if is_contested {
                self.is_doubtful.set(true);
                self.node.outdate();
            }
            at += u64::from(answer.len);
        }
        Ok(())
    }
}

impl Drop for HostPages {
    fn drop(&mut self) {
        self.close();
    }
}
