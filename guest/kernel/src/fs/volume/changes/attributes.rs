//! Changes to permissions and times.

use abi::volume::{Action, Mode};

use super::own::detach;
use crate::fs::volume::{DATA, Node};
use crate::prelude::*;
use crate::vfs::{Inode, Metadata};

impl Node {
    /// The inode is about to get this metadata. A new owner alone has no effect on what is the host's.
    pub fn change_metadata(&self, inode: &Inode, new: &Metadata) -> Result {
        let old = inode.metadata();
        let permissions = (new.mode != old.mode).then_some(new.mode as u16 & 0o7777);
        let times = [(old.accessed, new.accessed), (old.modified, new.modified)]
            .map(|(old, new)| (old != new).then(|| new.to_signed_nanoseconds()));
        if permissions.is_none() && times == [None; 2] {
            return Ok(());
        } else if self.volume.mode == Mode::Overlay {
            return detach(inode);
        }
        // The host sets times only by descriptor, and a link has none.
        if matches!(inode.kind(), S_IFREG | S_IFDIR) && !self.has_own_metadata.get() {
            let change = Action::Change { file: self.id, permissions, times };
            self.note_own_change(&self.call(change, DATA)?);
        }
        Ok(())
    }
}
