//! How a guest uses the host's folders that are mounted in it.
//!
//! The guest puts a [`Request`] at the start of the [window](crate::window), and
//! [calls](crate::doorbell::Call::Volume) with its length. Then a [`Reply`] is there instead, and the
//! call's answer is its length.
//!
//! Every request has a whole path, and the host needs to remember nothing between two of them. So a
//! guest can go on with a host that has never seen it, as after a snapshot. The host only caches
//! descriptors, which lets a file that is open outlive its name.

use alloc::vec::Vec;

use postcard::fixint;
use serde::{Deserialize, Serialize};

use crate::window::Slot;

/// The room for a request or a reply: two paths, and some more.
pub const MAX_MESSAGE: usize = 16 * 1024;

/// The rest of the message's slot, which is for data that is not a file's pages.
pub const MAX_DATA: usize = Slot::SIZE - MAX_MESSAGE;

/// The longest path, or target of a link.
pub const MAX_PATH: usize = 4095;

/// The most volumes of one guest.
pub const MAX_VOLUMES: usize = 32;

/// The most folders that one request lists. Their names fit in a message.
pub const MAX_FOLDERS: usize = 32;

/// The most files for which the host keeps a descriptor.
pub const MAX_OPEN: usize = 48;

/// What becomes of a guest's writes to a volume.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Mode {
    /// They fail with `EROFS`.
    #[default]
    ReadOnly,
    /// They stay in the sandbox.
    Overlay,
    /// They reach the host.
    ReadWrite,
}

impl Mode {
    /// Each, in the order of how much it allows.
    pub const ALL: [Self; 3] = [Self::ReadOnly, Self::Overlay, Self::ReadWrite];

    /// What users call it.
    pub const fn name(self) -> &'static str {
        match self {
            Self::ReadOnly => "ro",
            Self::Overlay => "overlay",
            Self::ReadWrite => "rw",
        }
    }

    /// The one with this [name](Self::name).
    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|mode| mode.name() == name)
    }
}

/// Where a volume goes in the guest. Its number is its place in the list of these.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Mount {
    /// An absolute path, which is made if it is missing.
    pub path: Vec<u8>,
    /// The host enforces it, whatever the guest makes of it.
    pub mode: Mode,
}

/// Tells a file from all others of its volume, and from a later one with its inode number.
pub type FileId = u64;

/// What the guest asks of a volume.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Request {
    /// The volume's number.
    pub volume: u8,
    /// Names with single slashes between them, or nothing for the volume's root. The host follows no
    /// link in it.
    pub path: Vec<u8>,
    /// What to do there.
    pub action: Action,
    /// The offset in the window of the data that is given or taken. It lies after the message, and
    /// within one slot.
    pub data: u32,
    /// The volume's files that the guest has closed since its last request.
    pub closed: Vec<FileId>,
}

/// What to do with a path. One that has a `file` fails with `ESTALE` if the path has come to lead
/// elsewhere, unless the host still has that file open.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[expect(missing_docs, reason = "each variant describes its fields")]
pub enum Action {
    /// Only lets the host close files.
    Close,
    /// Only gives the attributes, of the open `file` if there is one.
    Describe { file: Option<FileId> },
    /// Gives a folder's [entries](Entry) from the position `from` on, as many as fit. It fails with
    /// `E2BIG` if there are more than `most`.
    List { from: u64, most: u32 },
    /// Lists the folders with these `names` in this one, until one fails or would bring the entries
    /// to more than `most`. Each ends with an entry that has no name, and the folder's attributes.
    ListEach { names: Vec<Vec<u8>>, most: u32 },
    /// Gives a link's target.
    ReadLink,
    /// Gives the volume's [`Room`].
    Measure,
    /// Opens a regular file, and gives up to `len` of its first bytes.
    Open { file: FileId, writes: bool, len: u32 },
    /// Gives `len` bytes from `at` on, or fewer at the end of the file.
    Read { file: FileId, at: u64, len: u32 },
    /// Writes some of `len` bytes at `at`, or else at the end of the file.
    Write { file: FileId, at: Option<u64>, len: u32 },
    /// Cuts or extends a file to `size`.
    Resize { file: FileId, size: u64 },
    /// Reserves the `len` bytes from `at` on, or makes them a hole. The size stays.
    Allocate { file: FileId, at: u64, len: u64, makes_hole: bool },
    /// Waits for the host's disk to have the `file`, or else the folder.
    Sync { file: Option<FileId> },
    /// Sets the `permissions`, and the times of access and modification, of a file or a folder.
    Change { file: FileId, permissions: Option<u16>, times: [Option<i64>; 2] },
    /// Makes a regular file with these `permissions` under a vacant name, and opens it.
    MakeFile { permissions: u16 },
    /// Makes a folder with these `permissions`.
    MakeFolder { permissions: u16 },
    /// Makes a symbolic link. It fails with `EXDEV` if the `target` could lead out of the volume.
    MakeLink { target: Vec<u8> },
    /// Gives a regular file the further path `to`.
    Link { file: FileId, to: Vec<u8> },
    /// Moves the name to the path `to`, in place of what is there unless it `exchanges` the two. It
    /// fails with `EEXIST` if something is there and it is not to `replace` or exchange.
    Rename { to: Vec<u8>, replaces: bool, exchanges: bool },
    /// Removes the name of an empty folder if `is_folder`, and otherwise of anything else.
    Remove { is_folder: bool },
}

/// The host's answer, or a Linux error number.
pub type Reply = Result<Answer, u16>;

/// What has come of a request.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Answer {
    /// Those of its subject afterwards. Closing, measuring and removing give none.
    pub attributes: Attributes,
    /// The version just before the request changed the file. If that is the version that the guest
    /// has cached, nobody else has changed it.
    pub former: Version,
    /// How many bytes of data were given or taken.
    pub len: u32,
    /// Whether a listing goes on.
    pub has_more: bool,
}

/// What `stat` tells of a file on the host. Times are in nanoseconds since 1970.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[expect(missing_docs, reason = "the others are those of `stat`")]
pub struct Attributes {
    #[serde(with = "fixint::le")]
    pub id: FileId,
    pub number: u64,
    pub mode: u16,
    pub uid: u32,
    pub gid: u32,
    pub links: u32,
    /// The bytes that it takes on the disk.
    pub allocated: u64,
    #[serde(with = "fixint::le")]
    pub accessed: i64,
    pub version: Version,
    /// It has changed so lately that a further change might leave its version the same.
    pub is_recent: bool,
}

/// The attributes that change with a file's content.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[expect(missing_docs, reason = "they are those of `stat`")]
pub struct Version {
    pub size: u64,
    #[serde(with = "fixint::le")]
    pub modified: i64,
    #[serde(with = "fixint::le")]
    pub changed: i64,
}

/// The bytes of a volume.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Room {
    /// All that it may hold.
    pub total: u64,
    /// What the guest may still add.
    pub free: u64,
}

/// A name in a folder. It comes with its attributes, since a call for each would cost far more.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Entry<'a> {
    /// It is neither `.` nor `..`.
    pub name: &'a [u8],
    /// The position after it.
    #[serde(with = "fixint::le")]
    pub next: u64,
    /// Those of the name itself, if it is a link.
    pub attributes: Attributes,
}

impl Attributes {
    /// The `S_IFMT` bits of the mode.
    pub const fn kind(&self) -> u32 {
        self.mode as u32 & 0o170_000
    }
}

impl<'a> Entry<'a> {
    /// Encodes it at the start of `room` and returns its length, if it fits.
    pub fn write(&self, room: &mut [u8]) -> Option<usize> {
        postcard::to_slice(self, room).ok().map(|written| written.len())
    }

    /// The entries that follow each other in `bytes` from `start` on, each with its offset.
    pub fn read_all(bytes: &'a [u8], mut start: usize) -> impl Iterator<Item = (usize, Self)> {
        core::iter::from_fn(move || {
            let (entry, rest) = postcard::take_from_bytes(bytes.get(start..)?).ok()?;
            Some((core::mem::replace(&mut start, bytes.len() - rest.len()), entry))
        })
    }
}
