//! The folders of a volume: the host's names, under those of the sandbox's own.

use abi::volume::{Action, Attributes, Mode};

use super::file::VolumeFile;
use super::names::Names;
use super::own_names::{FIRST_POSITION, OwnNames, Slot};
use super::{DATA, Node, watch};
use crate::prelude::*;
use crate::vfs::{
    Change, Directory, DirectoryEntry, Inode, InodeOps, Location, Metadata, NewInode, Origin, PAGE,
    Pages,
};

pub struct Folder {
    pub node: Node,
    /// False for one that has been made in the sandbox.
    pub is_on_host: bool,
    pub names: Names,
    pub own: OwnNames,
}

impl Folder {
    pub fn new(node: Node, is_on_host: bool) -> Self {
        Self { node, is_on_host, names: Names::default(), own: OwnNames::default() }
    }

    pub fn forget_names(&self) {
        self.names.forget();
    }

    pub fn has_own_names(&self) -> bool {
        !self.own.is_empty()
    }

    pub fn is_overlay(&self) -> bool {
        self.node.volume.mode == Mode::Overlay
    }

    /// The inode for what the host had under `name` at `time`.
    pub fn inode_for(
        &self,
        folder: &Rc<Inode>,
        name: &[u8],
        attributes: Attributes,
        time: u64,
    ) -> Rc<Inode> {
        let volume = &self.node.volume;
        let is_here = |inode: &Inode| inode.is_at(folder, |own| **own == *name);
        let is_same = |inode: &Rc<Inode>| {
            let Some(node) = Node::of(inode) else { return false };
            // A link never changes, so one that seems to have is another.
            let is_alike = inode.kind() == attributes.kind()
                && (inode.kind() != S_IFLNK || node.attributes().version == attributes.version);
            let is_named = inode.metadata().links > 0 || !node.has_own_metadata.get();
            // What the host has moved is another folder here, so that folders always form a tree.
            let may_move = !inode.is_directory() && (!node.is_pinned.get() || attributes.links > 1);
            is_alike && is_named && node.origin.get().is_none() && (may_move || is_here(inode))
        };
        let known = volume.find_inode(attributes.id, is_same);
        let inode = known
            .unwrap_or_else(|| Node::new(volume, attributes, time).into_inode(&folder.superblock));
        if !is_here(&inode) {
            if let Some((node, (parent, name))) = Node::of(&inode).zip(inode.place()) {
                node.note_other_name(&parent, name);
            }
            inode.set_place(folder, &name.into());
        }
        match (inode.downcast::<VolumeFile>(), Node::of(&inode)) {
            (Some(file), _) if file.is_copied() => {}
            (Some(file), _) => {
                file.node().confirm(attributes, time);
                file.show(&inode);
            }
            (None, Some(node)) => {
                node.confirm(attributes, time);
                node.show(&inode);
            }
            (None, None) => {}
        }
        inode
    }

    /// Shows `visit` the host's entries, and says whether it wants more.
    fn list_host(
        &self,
        mut from: u64,
        visit: &mut dyn FnMut(&DirectoryEntry) -> bool,
    ) -> Result<bool> {
        loop {
            let (listing, start) = self.names.listing_at(&self.node, from)?;
            for (offset, entry) in listing.entries(start) {
                let (name, next) = (entry.name, entry.next.min(FIRST_POSITION));
                let Attributes { number, mode, .. } = entry.attributes;
                let shown = match self.own.get(name) {
                    None if self.names.is_gone(name) => None,
                    None => Some(DirectoryEntry { name, number, kind: (mode >> 12) as u8, next }),
                    Some(Slot { origin: Origin::Added(_), .. }) => None,
                    Some(Slot { inode, .. }) => {
                        inode.map(|it| DirectoryEntry { next, ..DirectoryEntry::of(&it, name, 0) })
                    }
                };
                if shown.is_some_and(|entry| !visit(&entry)) {
                    listing.mark(from, offset);
                    return Ok(false);
                }
                from = next;
            }
            let Some(rest) = listing.rest else { return Ok(true) };
            from = rest;
        }
    }
}

impl InodeOps for Folder {
    fn as_directory(&self) -> Option<&dyn Directory> {
        Some(self)
    }

    fn size(&self) -> u64 {
        if self.is_on_host { self.node.attributes().version.size } else { PAGE }
    }

    fn refresh(&self, inode: &Inode) {
        if self.is_on_host {
            self.node.revalidate();
            self.node.show(inode);
        }
    }

    fn change_metadata(&self, inode: &Inode, new: &Metadata) -> Result {
        self.node.change_metadata(inode, new)
    }

    fn watched(&self, inode: &Rc<Inode>) {
        watch::add(inode);
    }

    fn sync(&self, _: &Inode) -> Result {
        if self.node.volume.mode != Mode::ReadWrite || !self.is_on_host {
            return Ok(());
        }
        match self.node.call(Action::Sync { file: None }, DATA) {
            Err(EROFS) => Ok(()),
            outcome => outcome.map(drop),
        }
    }
}

impl Directory for Folder {
    fn lookup(&self, directory: &Rc<Inode>, name: &[u8]) -> Result<Rc<Inode>> {
        if let Some(slot) = self.own.get(name) {
            let inode = slot.inode.ok_or(ENOENT)?;
            // One that has several names goes by the last that was used.
            if !inode.is_directory() && inode.metadata().links > 1 {
                inode.set_place(directory, &name.into());
            }
            return Ok(inode);
        }
        ensure(self.is_on_host && directory.metadata().links > 0, ENOENT)?;
        let recent = self.names.recent_folder(&self.node);
        if let Some(inode) = recent.filter(|it| it.is_at(directory, |own| **own == *name)) {
            return Ok(inode);
        }
        let (attributes, time) = self.names.find(&self.node, name)?;
        let inode = self.inode_for(directory, name, attributes.ok_or(ENOENT)?, time);
        if inode.is_directory() {
            self.names.note_folder(&inode);
        }
        Ok(inode)
    }

    fn list(&self, _: &Inode, from: u64, visit: &mut dyn FnMut(&DirectoryEntry) -> bool) -> Result {
        let mut is_gone = !self.is_on_host;
        if self.is_on_host && from < FIRST_POSITION {
            match self.list_host(from, visit) {
                Ok(false) => return Ok(()),
                Err(ENOENT | ENOTDIR) => is_gone = true,
                listed => _ = listed?,
            }
        }
        // The others have come at the host's positions, so none comes twice if it changes meanwhile.
        let is_left = |name: &[u8], origin| {
            is_gone || matches!(origin, Origin::Added(_)) || self.names.was_not_listed(name)
        };
        self.own.list(from, is_left, visit);
        Ok(())
    }

    fn changes(&self) -> Option<Vec<Change>> {
        Some(self.own.changes())
    }

    fn is_writable(&self) -> bool {
        true
    }

    fn create(&self, at: &Location, metadata: Metadata, new: NewInode) -> Result<Rc<Inode>> {
        match self.is_overlay() {
            true => Ok(self.create_own(at, metadata, new)),
            false => self.create_on_host(at, metadata, new),
        }
    }

    fn create_unnamed(&self, directory: &Inode, metadata: Metadata) -> Result<Rc<Inode>> {
        ensure(self.is_overlay(), EOPNOTSUPP)?;
        Ok(self.make_own(directory, metadata, NewInode::File(Pages::default())))
    }

    fn link(&self, at: &Location, inode: &Rc<Inode>) -> Result {
        match Node::of(inode).filter(|_| !self.is_overlay()) {
            Some(node) => self.link_on_host(at, node),
            None => self.link_own(at, inode),
        }
    }

    fn unlink(&self, at: &Location) -> Result {
        if !self.is_overlay() && self.own.get(&at.name).is_none() {
            return self.unlink_on_host(at);
        }
        self.set_own(at, None);
        Ok(())
    }

    fn rename(
        &self,
        from: &Location,
        to: &Location,
        moved: &Rc<Inode>,
        exchanged: Option<&Rc<Inode>>,
    ) -> Result {
        let destination = to.parent.downcast::<Self>().ok_or(EXDEV)?;
        match self.is_overlay() || self.own.get(&from.name).is_some() {
            true => self.rename_own(from, (destination, to), moved, exchanged),
            false => self.rename_on_host(from, (destination, to), moved, exchanged),
        }
    }
}
