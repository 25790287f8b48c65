//! Changes to names that the host makes.

use abi::volume::{Action, Answer, Attributes};
use frame::clock::monotonic;

use crate::fs::volume::file::VolumeFile;
use crate::fs::volume::folder::Folder;
use crate::fs::volume::node::below;
use crate::fs::volume::{DATA, Node, watch};
use crate::prelude::*;
use crate::vfs::{Directory, Inode, Location, Metadata, NewInode};

impl Folder {
    pub fn create_on_host(
        &self,
        at: &Location,
        metadata: Metadata,
        new: NewInode,
    ) -> Result<Rc<Inode>> {
        let permissions = metadata.mode as u16 & 0o7777;
        let action = match &new {
            NewInode::File(_) => Action::MakeFile { permissions },
            NewInode::Directory => Action::MakeFolder { permissions },
            NewInode::Symlink(target) => Action::MakeLink { target: target.to_vec() },
            NewInode::Special(_) => return Ok(self.create_own(at, metadata, new)),
        };
        let attributes = match self.change(at, action) {
            Err(EXDEV) if matches!(new, NewInode::Symlink(_)) => {
                crate::channel::report_kept_link(below(at.parent.path(), &at.name));
                return Ok(self.create_own(at, metadata, new));
            }
            made => made?.attributes,
        };
        self.note_change(at, Some(attributes));
        let inode = self.inode_for(&at.parent, &at.name, attributes, monotonic());
        if let (Some(file), NewInode::File(pages)) = (inode.downcast::<VolumeFile>(), new) {
            match pages.size.get() {
                0 => file.note_made(),
                _ => file.fill_from(&inode, pages).inspect_err(|_| _ = self.unlink_on_host(at))?,
            }
        }
        Ok(inode)
    }

    pub fn link_on_host(&self, at: &Location, node: &Node) -> Result {
        let link = Action::Link { file: node.id, to: self.path_of(at)? };
        let answer = self.checked(node.call(link, DATA))?;
        node.note_own_change(&answer);
        node.note_other_name(&at.parent, at.name.as_slice().into());
        self.note_change(at, Some(answer.attributes));
        Ok(())
    }

    pub fn unlink_on_host(&self, at: &Location) -> Result {
        let removed = self.lookup(&at.parent, &at.name)?;
        let remove = Action::Remove { is_folder: removed.is_directory() };
        losing_name(Some(&removed), || self.change(at, remove))?;
        self.note_change(at, None);
        Node::of(&removed).inspect(|node| node.move_to_other_name());
        Ok(())
    }

    pub fn rename_on_host(
        &self,
        from: &Location,
        (destination, to): (&Self, &Location),
        moved: &Rc<Inode>,
        exchanged: Option<&Rc<Inode>>,
    ) -> Result {
        let (is_own, exchanges) = (destination.own.get(&to.name).is_some(), exchanged.is_some());
        ensure(!is_own || !exchanges, EXDEV)?;
        let displaced = destination.lookup(&to.parent, &to.name).ok();
        let rename = Action::Rename {
            to: destination.path_of(to)?,
            replaces: displaced.is_some(),
            exchanges,
        };
        let answer = losing_name(displaced.as_ref().filter(|_| !exchanges), || {
            // The caller looks again, and sees whether it may replace what has appeared.
            self.change(from, rename).map_err(|errno| if errno == EEXIST { ESTALE } else { errno })
        })?;
        if let Some(node) = Node::of(moved).filter(|node| node.id == answer.attributes.id) {
            node.note_own_change(&answer);
        }
        let arrived = exchanged.and_then(|inode| Node::of(inode)).inspect(|node| node.outdate());
        destination.own.remove(&to.name);
        destination.note_change(to, Some(answer.attributes));
        self.note_change(from, arrived.map(Node::attributes));
        if exchanges {
            self.forget_names();
        } else if let Some(node) = displaced.as_deref().and_then(Node::of) {
            node.move_to_other_name();
        }
        Ok(())
    }

    fn path_of(&self, at: &Location) -> Result<Vec<u8>> {
        // It is only the way to a mount point.
        ensure(self.is_on_host, EROFS)?;
        Ok(below(self.node.path()?, &at.name))
    }

    fn change(&self, at: &Location, action: Action) -> Result<Answer> {
        self.checked(self.node.volume.call(self.path_of(at)?, action, DATA))
    }

    /// The names were looked up first, so these failures show that the host has changed them.
    fn checked(&self, outcome: Result<Answer>) -> Result<Answer> {
        if matches!(outcome, Err(EEXIST | ENOENT | ENOTEMPTY | EISDIR | ENOTDIR)) {
            self.node.volume.expire();
        }
        outcome
    }

    fn note_change(&self, at: &Location, attributes: Option<Attributes>) {
        self.names.note_change(&self.node, &at.name, attributes);
        self.node.outdate();
        watch::note_own_change(&at.parent, &at.name, attributes.as_ref());
    }
}

/// Has `work` take a name from `loser`, which goes on for the programs that use it.
fn losing_name(loser: Option<&Rc<Inode>>, work: impl FnOnce() -> Result<Answer>) -> Result<Answer> {
    let Some(inode) = loser else { return work() };
    // Its count of links says whether this is its last name.
    inode.refresh();
    let file = inode.downcast::<VolumeFile>();
    let copy = file.map_or(Ok(None), |file| file.copy_if_in_use(inode))?;
    if let Some(file) = file.filter(|_| copy.is_none()) {
        // Its other names must get what mappings have written.
        let _ = file.flush();
        file.hold_on_host();
    }
    let answer = work()?;
    if let Some((file, copy)) = file.zip(copy) {
        file.become_own(inode, copy);
    }
    if let Some(node) = Node::of(inode) {
        node.outdate();
        node.keep();
    }
    Ok(answer)
}
