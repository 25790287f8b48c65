//! Inodes: everything that a name can stand for, and the nameless things that descriptors hold.

use core::any::Any;
use core::cell::OnceCell;
use core::num::NonZeroU32;

use super::erofs::{self, Node};
use super::relied::Reliance;
use super::synthetic::Generator;
use super::{Content, Directory, Listing, inotify, locks};
use crate::io::pipe::Pipe;
use crate::prelude::*;
use crate::process::Credentials;
use crate::time::Timespec;

/// The numbers of inodes made since the image was built start here, above those of the image.
const FIRST_NEW_NUMBER: u64 = 1 << 30;

frame::global! {
    static NEXT_NUMBER: Cell<u64> = Cell::new(FIRST_NEW_NUMBER);
    /// The image's files that have several names, so that each has one inode.
    static LINKED: RefCell<BTreeMap<u64, Rc<Inode>>> = RefCell::default();
}

/// The file system that an inode is on, as programs see it. The number is its `st_dev`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Volume {
    Root = 1,
    Devices,
    SharedMemory,
    Terminals,
    Processes,
    System,
    Pipes,
    Sockets,
    Anonymous,
}

/// What `stat` reports, but for sizes.
#[derive(Clone, Copy)]
pub struct Metadata {
    pub mode: u32,
    pub uid: u32,
    pub gid: u32,
    /// A user to whom the inode is their own, whoever it belongs to for all others.
    pub co_owner: Option<NonZeroU32>,
    pub links: u32,
    pub accessed: Timespec,
    pub modified: Timespec,
    pub changed: Timespec,
}

impl Metadata {
    pub(super) fn new(mode: u32, time: Timespec) -> Self {
        let links = if mode & S_IFMT == S_IFDIR { 2 } else { 1 };
        let [accessed, modified, changed] = [time; 3];
        Self { mode, uid: 0, gid: 0, co_owner: None, links, accessed, modified, changed }
    }

    /// The owner, as a process with these credentials finds it.
    pub fn owner_for(&self, credentials: &Credentials) -> u32 {
        let co_owner = self.co_owner.map(NonZeroU32::get);
        co_owner.filter(|&uid| uid == credentials.user.effective).unwrap_or(self.uid)
    }
}

/// What an inode holds.
pub enum Body {
    Regular(Content),
    Directory(Directory),
    Symlink(Box<[u8]>),
    Fifo(RefCell<Weak<Pipe>>),
    /// A device, by its number.
    Device(u32),
    /// A Unix socket's name, and the socket that is bound to it.
    Socket(RefCell<Option<Weak<dyn Any>>>),
    /// A read-only directory whose entries are made when asked for.
    Listing(Box<dyn Listing>),
    /// A file whose content is made when it is read from its start.
    Generated(Box<dyn Generator>),
    /// A symbolic link that leads straight to an inode, which need have no name.
    Shortcut(Box<dyn Fn() -> Result<Rc<Inode>>>),
    /// Nothing that could be opened by name.
    Opaque,
}

/// What an inode is called. One with several names goes by the last that was used.
#[derive(Clone)]
enum Place {
    Label(Rc<[u8]>),
    Entry { parent: Rc<Inode>, name: Rc<[u8]> },
}

/// What few inodes have.
#[derive(Default)]
pub struct Extras {
    pub locks: locks::Locks,
    pub watches: inotify::Watches,
    pub attributes: RefCell<BTreeMap<Vec<u8>, Vec<u8>>>,
    /// Whether `O_TMPFILE` made the file, and it may still be given its first name.
    pub awaits_name: Cell<bool>,
}

/// A file of any kind.
pub struct Inode {
    pub number: u64,
    pub volume: Volume,
    pub body: Body,
    metadata: RefCell<Metadata>,
    place: RefCell<Option<Place>>,
    /// Whether the inode is as the image has it.
    is_pristine: Cell<bool>,
    pub(super) reliance: Cell<Reliance>,
    /// Whether a new name in this directory may matter to the standby.
    pub(super) is_searched: Cell<bool>,
    extras: OnceCell<Box<Extras>>,
}

impl Inode {
    /// An inode with a new number, owned by the running process.
    pub fn new(volume: Volume, mode: u32, body: Body) -> Rc<Self> {
        NEXT_NUMBER.update(|number| number + 1);
        Self::numbered(NEXT_NUMBER.get(), volume, mode, body)
    }

    /// The same with a given number, for inodes that are made anew at every lookup.
    pub fn numbered(number: u64, volume: Volume, mode: u32, body: Body) -> Rc<Self> {
        let mut metadata = Metadata::new(mode, Timespec::now());
        if let Some(credentials) =
            crate::process::current().map(|thread| thread.process.credentials())
        {
            (metadata.uid, metadata.gid) =
                (credentials.user.effective, credentials.group.effective);
        }
        Self::assemble(number, volume, body, metadata)
    }

    /// The inode of something that only a descriptor reaches.
    pub fn anonymous(volume: Volume, mode: u32) -> Rc<Self> {
        Self::new(volume, mode, Body::Opaque)
    }

    /// An empty directory.
    pub fn directory(volume: Volume, permissions: u32) -> Rc<Self> {
        Self::new(volume, S_IFDIR | permissions, Body::Directory(Directory::default()))
    }

    /// A file in RAM that no directory holds, shown as a deleted `/{label}`.
    pub fn unnamed_file(label: &[u8]) -> Rc<Self> {
        let inode =
            Self::new(Volume::SharedMemory, S_IFREG | 0o777, Body::Regular(Content::default()));
        inode.set_label(&[b"/", label].concat());
        inode.metadata.borrow_mut().links = 0;
        inode
    }

    /// The inode of the image's entry `id`.
    pub(super) fn load(id: u64) -> Result<Rc<Self>> {
        if let Some(inode) = LINKED.borrow().get(&id) {
            return Ok(inode.clone());
        }
        let inode = Self::from_image(erofs::node(id)?)?;
        if !inode.is_directory() && inode.metadata().links > 1 {
            LINKED.borrow_mut().insert(id, inode.clone());
        }
        Ok(inode)
    }

    /// Lets go of an inode that has lost its last name.
    pub(super) fn unload(&self) {
        LINKED.borrow_mut().remove(&self.number.wrapping_sub(1));
    }

    pub(super) fn from_image(Node { id, metadata, device, data }: Node) -> Result<Rc<Self>> {
        let body = match metadata.mode & S_IFMT {
            S_IFREG => Body::Regular(Content::over(data)),
            S_IFDIR => Body::Directory(Directory::over(data)),
            S_IFLNK if data.blocks.len() <= PAGE_SIZE => {
                Body::Symlink([data.blocks, data.tail].concat().into())
            }
            S_IFIFO => Body::Fifo(RefCell::default()),
            S_IFCHR | S_IFBLK => Body::Device(device),
            S_IFSOCK => Body::Socket(RefCell::default()),
            _ => return Err(EIO),
        };
        let inode = Self::assemble(Self::number_in_image(id), Volume::Root, body, metadata);
        inode.is_pristine.set(true);
        Ok(inode)
    }

    /// Zero is no inode's number.
    pub(super) fn number_in_image(id: u64) -> u64 {
        id.wrapping_add(1)
    }

    fn assemble(number: u64, volume: Volume, body: Body, metadata: Metadata) -> Rc<Self> {
        let (metadata, place, extras) =
            (RefCell::new(metadata), RefCell::new(None), OnceCell::new());
        Rc::new(Self {
            number,
            volume,
            body,
            metadata,
            place,
            is_pristine: Cell::new(false),
            reliance: Cell::new(Reliance::None),
            is_searched: Cell::new(false),
            extras,
        })
    }

    pub fn metadata(&self) -> Metadata {
        *self.metadata.borrow()
    }

    /// Changes the metadata, whose change time is already set to now when `edit` sees it.
    pub fn change(&self, edit: impl FnOnce(&mut Metadata)) {
        let mut metadata = self.metadata.borrow_mut();
        metadata.changed = Timespec::now();
        edit(&mut metadata);
        self.is_pristine.set(false);
    }

    /// Records that the content has changed.
    pub fn touch(&self) {
        self.note_change();
        self.change(|metadata| metadata.modified = metadata.changed);
    }

    pub fn is_pristine(&self) -> bool {
        self.is_pristine.get()
    }

    /// The `S_IFMT` bits of the mode.
    pub fn kind(&self) -> u32 {
        self.metadata.borrow().mode & S_IFMT
    }

    pub fn is_directory(&self) -> bool {
        matches!(self.body, Body::Directory(_) | Body::Listing(_))
    }

    pub fn content(&self) -> Option<&Content> {
        if let Body::Regular(content) = &self.body { Some(content) } else { None }
    }

    pub fn size(&self) -> u64 {
        match &self.body {
            Body::Regular(content) => content.size(),
            Body::Symlink(target) => target.len() as u64,
            Body::Directory(_) => PAGE_SIZE as u64,
            _ => 0,
        }
    }

    /// Where a symbolic link points.
    pub fn link_target(&self) -> Result<Vec<u8>> {
        match &self.body {
            Body::Symlink(target) => Ok(target.to_vec()),
            Body::Shortcut(target) => Ok(target()?.path()),
            _ => Err(EINVAL),
        }
    }

    pub fn extras(&self) -> &Extras {
        self.extras.get_or_init(Box::default)
    }

    pub fn extras_if_any(&self) -> Option<&Extras> {
        self.extras.get().map(Box::as_ref)
    }

    /// Names an inode that is in no directory, for `/proc`.
    pub fn set_label(&self, label: &[u8]) {
        self.place.replace(Some(Place::Label(label.into())));
    }

    pub fn set_place(&self, parent: &Rc<Inode>, name: Rc<[u8]>) {
        self.place.replace(Some(Place::Entry { parent: parent.clone(), name }));
    }

    /// The directory that holds the inode, or last did, and its name there.
    pub fn place(&self) -> Option<(Rc<Inode>, Rc<[u8]>)> {
        let Place::Entry { parent, name } = self.place.borrow().clone()? else { return None };
        Some((parent, name))
    }

    /// The directories above the inode, the nearest first.
    pub fn ancestors(&self) -> impl Iterator<Item = Rc<Inode>> + use<> {
        let parent = |inode: &Inode| inode.place().map(|(parent, _)| parent);
        core::iter::successors(parent(self), move |inode| parent(inode))
    }

    /// The path that `/proc` shows.
    pub fn path(&self) -> Vec<u8> {
        let mut path = match &*self.place.borrow() {
            Some(Place::Label(label)) => label.to_vec(),
            _ => self.path_below(&super::root()),
        };
        if self.metadata().links == 0 {
            path.extend(b" (deleted)");
        }
        path
    }

    /// The absolute path for a process whose root is `root`.
    pub fn path_below(&self, root: &Inode) -> Vec<u8> {
        let step = |inode: &Inode| inode.place().filter(|_| !core::ptr::eq(inode, root));
        let names: Vec<_> =
            core::iter::successors(step(self), |(parent, _)| step(parent)).collect();
        let parts: Vec<&[u8]> = names.iter().rev().map(|(_, name)| &**name).collect();
        [&b"/"[..], &parts.join(&b'/')].concat()
    }
}

impl Drop for Inode {
    /// An inode can be all that holds a chain of removed directories, too long to drop by recursion.
    fn drop(&mut self) {
        let mut place = self.place.take();
        while let Some(Place::Entry { parent, .. }) = place {
            place = Rc::into_inner(parent).and_then(|parent| parent.place.take());
        }
    }
}
