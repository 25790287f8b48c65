//! What every inode of a volume has: the host's attributes, and the way to ask about it.

use core::cell::OnceCell;
use core::ops::Deref;

use abi::volume::{Action, Answer, Attributes, FileId};
use frame::clock::monotonic;

use super::file::VolumeFile;
use super::folder::Folder;
use super::leaf::Leaf;
use super::{Charge, DATA, Volume, watch};
use crate::prelude::*;
use crate::time::Timespec;
use crate::vfs::{Inode, InodeOps, Metadata, Ownership, Superblock};

/// How many further names of a file are remembered.
const OTHER_NAMES: usize = 4;

/// A folder, and a name in it.
type Name = (Rc<Inode>, Rc<[u8]>);

/// Roughly what an inode takes of the heap.
const INODE_COST: usize = 768;

pub struct Node {
    pub(super) volume: Rc<Volume>,
    pub id: FileId,
    pub serial: u64,
    inode: OnceCell<Weak<Inode>>,
    /// Its path on the host, if that does not follow from its place: for the root, and for a folder
    /// that has been moved in an overlay.
    pub origin: OnceCell<Vec<u8>>,
    /// The last few of a file's further names.
    other_names: RefCell<Vec<Name>>,
    attributes: Cell<Attributes>,
    /// When the attributes were last known to be right, or zero if they are known not to be.
    checked: Cell<u64>,
    /// When they last came from the host at all. An older listing must not replace them.
    updated: Cell<u64>,
    /// The inode has been given these attributes.
    is_shown: Cell<bool>,
    /// The inode's metadata no longer follows the host's.
    pub has_own_metadata: Cell<bool>,
    /// In an overlay, its name stays whatever the host does.
    pub is_pinned: Cell<bool>,
}

impl Node {
    pub(super) fn new(volume: &Rc<Volume>, attributes: Attributes, learnt: u64) -> Self {
        Self {
            volume: volume.clone(),
            id: attributes.id,
            serial: Inode::new_number(),
            inode: OnceCell::new(),
            origin: OnceCell::new(),
            other_names: RefCell::default(),
            attributes: attributes.into(),
            checked: learnt.into(),
            updated: learnt.into(),
            is_shown: false.into(),
            has_own_metadata: false.into(),
            is_pinned: false.into(),
        }
    }

    pub(super) fn root(
        volume: &Rc<Volume>,
        superblock: &Rc<Superblock>,
        attributes: Attributes,
    ) -> Rc<Inode> {
        let node = Self::new(volume, attributes, monotonic());
        node.origin.get_or_init(Vec::new);
        node.is_pinned.set(true);
        node.into_inode(superblock)
    }

    /// None for what has been made in the sandbox, unless it is a folder.
    pub fn of(inode: &Inode) -> Option<&Self> {
        match inode.kind() {
            S_IFDIR => inode.downcast::<Folder>().map(|folder| &folder.node),
            S_IFREG => inode.downcast::<VolumeFile>().map(VolumeFile::node),
            _ => inode.downcast::<Leaf>().map(|leaf| &leaf.node),
        }
    }

    pub fn into_inode(self, superblock: &Rc<Superblock>) -> Rc<Inode> {
        let (attributes, metadata) = (self.attributes(), self.metadata());
        let ops: Box<dyn InodeOps> = match metadata.mode & S_IFMT {
            S_IFDIR => Box::new(Folder::new(self, true)),
            S_IFREG => Box::new(VolumeFile::new(self)),
            _ => Box::new(Leaf::new(self)),
        };
        Self::enrol(Inode::new(superblock, attributes.number, metadata, ops))
    }

    /// Ties a new inode and its node together.
    pub fn enrol(inode: Rc<Inode>) -> Rc<Inode> {
        if let Some(node) = Self::of(&inode) {
            let weak = node.inode.get_or_init(|| Rc::downgrade(&inode)).clone();
            node.volume.inodes.borrow_mut().insert((node.id, node.serial), weak);
        }
        inode
    }

    pub fn inode(&self) -> Option<Rc<Inode>> {
        self.inode.get()?.upgrade()
    }

    pub fn attributes(&self) -> Attributes {
        self.attributes.get()
    }

    /// Has the inode stay when nothing uses it, since it knows more than its folder's listing.
    pub fn keep(&self) {
        if let Some(inode) = self.inode().filter(|inode| inode.metadata().links > 0) {
            let mut kept = self.volume.kept.borrow_mut();
            kept.entry(self.serial).or_insert_with(|| (inode, Charge::new(INODE_COST)));
        }
    }

    /// It has lost its last name.
    pub fn note_gone(&self) {
        self.has_own_metadata.set(true);
        self.volume.kept.borrow_mut().remove(&self.serial);
        self.volume.linked.borrow_mut().remove(&self.serial);
    }

    /// Its path in the volume.
    pub fn path(&self) -> Result<Vec<u8>> {
        let (mut inode, mut names) = (self.inode().ok_or(ESTALE)?, Vec::new());
        let origin = loop {
            if let Some(origin) = Self::of(&inode).ok_or(ESTALE)?.origin.get() {
                break origin.clone();
            }
            let name;
            (inode, name) = inode.place().ok_or(ESTALE)?;
            names.push(name);
        };
        Ok(names.iter().rev().map(Deref::deref).fold(origin, below))
    }

    pub fn note_other_name(&self, folder: &Rc<Inode>, name: Rc<[u8]>) {
        let mut names = self.other_names.borrow_mut();
        names.retain(|(parent, other)| !Rc::ptr_eq(parent, folder) || *other != name);
        names.insert(0, (folder.clone(), name));
        names.truncate(OTHER_NAMES);
    }

    /// It has lost the name by which the host was asked for it. Looking up another makes that its place.
    pub fn move_to_other_name(&self) {
        let Some(inode) = self.inode() else { return };
        for (folder, name) in self.other_names.take() {
            if folder.child(&name).is_ok_and(|found| Rc::ptr_eq(&found, &inode)) {
                self.note_other_name(&folder, name);
            }
        }
    }

    pub fn call(&self, action: Action, data: usize) -> Result<Answer> {
        self.volume.call(self.path()?, action, data)
    }

    pub fn is_fresh(&self) -> bool {
        self.volume.is_fresh(self.checked.get())
    }

    /// The attributes have changed on the host, in a way that is not known.
    pub fn outdate(&self) {
        self.checked.set(0);
        self.updated.set(monotonic());
    }

    /// Asks the host for the attributes, unless they are fresh. If the file has gone, the last stay.
    pub fn revalidate(&self) {
        if self.is_fresh() {
            return;
        }
        let is_folder = self.attributes().kind() == S_IFDIR;
        // A folder is whatever folder has its path.
        let is_same = |it: &Attributes| match is_folder {
            true => it.kind() == S_IFDIR,
            false => it.id == self.id,
        };
        let answer = self.call(Action::Describe { file: (!is_folder).then_some(self.id) }, DATA);
        match answer.map(|it| it.attributes).ok().filter(is_same) {
            Some(attributes) => self.confirm(attributes, monotonic()),
            None => self.checked.set(monotonic()),
        }
    }

    /// Takes the attributes that the host gave at `time`, unless it has given newer ones.
    pub fn confirm(&self, attributes: Attributes, time: u64) {
        if time > self.updated.get() {
            self.adopt(attributes, true);
            self.checked.set(time);
            self.updated.set(time);
        }
    }

    /// Takes attributes that may show somebody else's change. With `settles_doubt`, pages go that were
    /// read so soon after a change that the next might not show.
    pub fn adopt(&self, attributes: Attributes, settles_doubt: bool) {
        let has_changed = self.attributes().version != attributes.version;
        self.record(attributes);
        let Some(inode) = self.inode() else { return };
        if let Some(file) = inode.downcast::<VolumeFile>() {
            file.note_version(has_changed, settles_doubt);
        }
        if has_changed && self.has_own_metadata.get() {
            inode.touch();
        }
    }

    /// Takes the answer to a change that was made from here.
    pub fn note_own_change(&self, answer: &Answer) {
        if answer.former == self.attributes().version {
            self.record(answer.attributes);
        }
        self.adopt(answer.attributes, false);
        self.keep();
        if let Some((folder, name)) = self.inode().and_then(|inode| inode.place()) {
            watch::note_own_change(&folder, &name, Some(&answer.attributes));
        }
    }

    /// Takes attributes, and leaves the cached pages as they are.
    pub fn record(&self, attributes: Attributes) {
        self.attributes.set(attributes);
        self.is_shown.set(false);
        self.updated.set(monotonic());
    }

    /// Gives the inode the host's metadata as it is known, unless it has its own.
    pub fn show(&self, inode: &Inode) {
        if self.has_own_metadata.get() || self.is_shown.replace(true) && inode.is_pristine() {
            return;
        }
        let mut metadata = self.metadata();
        // Git checks the owner of this file too, which points to a worktree's repository.
        if inode.place().is_some_and(|(_, name)| *name == *b".git") {
            metadata.ownership = Ownership::Viewer;
        }
        inode.set_pristine_metadata(metadata);
    }

    /// A file has the host's own numbers, or git would find its index out of date and read every file.
    fn metadata(&self) -> Metadata {
        let Attributes { mode, uid, gid, links, accessed, version, .. } = self.attributes();
        let is_folder = self.attributes().kind() == S_IFDIR;
        let [accessed, modified, changed] =
            [accessed, version.modified, version.changed].map(Timespec::from_signed_nanoseconds);
        let ownership = if is_folder { Ownership::Viewer } else { Ownership::Anyone };
        let plain = Metadata::new(mode.into(), accessed);
        Metadata { uid, gid, ownership, links, modified, changed, ..plain }
    }

    /// In an overlay: the inode has been changed, so it must stay, and so must the folders above it.
    pub fn make_own(&self) {
        self.has_own_metadata.set(true);
        self.pin();
    }

    pub fn pin(&self) {
        let Some(mut inode) = self.inode() else { return };
        while inode.metadata().links > 0
            && Self::of(&inode).is_some_and(|node| !node.is_pinned.replace(true))
            && let Some((parent, name)) = inode.place()
        {
            parent.downcast::<Folder>().inspect(|folder| folder.own.pin(&name, &inode));
            inode = parent;
        }
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        self.volume.inodes.borrow_mut().remove(&(self.id, self.serial));
    }
}

/// The path of `name` in the folder at `path`.
pub fn below(mut path: Vec<u8>, name: &[u8]) -> Vec<u8> {
    path.extend((!path.is_empty()).then_some(b'/'));
    path.extend_from_slice(name);
    path
}
