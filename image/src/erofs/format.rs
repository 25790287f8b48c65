//! EROFS structures as they lie on disk.

use zerocopy::little_endian::{I64, U16, U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::{Device, Kind};

pub const BLOCK_BITS: u8 = 12;
pub const BLOCK: usize = 1 << BLOCK_BITS;
pub const MAGIC: u32 = 0xE0F5_E1E2;
pub const SUPERBLOCK_OFFSET: usize = 1024;

/// Inodes lie on multiples of this, and an inode's number is its offset in these units.
pub const SLOT: usize = 32;

/// A compatible feature: the time in an inode is that of the last change to its content.
pub const FEATURE_MTIME: u32 = 2;

/// In an inode's `format`: it is an [`ExtendedInode`].
pub const EXTENDED: u16 = 1;

/// In an inode's `format`: the last, partial block follows the inode (`FLAT_INLINE`). Without it
/// all data is in whole blocks (`FLAT_PLAIN`).
pub const INLINE_TAIL: u16 = 2 << 1;

pub const TYPE_MASK: u16 = 0o170_000;
pub const TYPE_FIFO: u16 = 0o010_000;
pub const TYPE_CHAR: u16 = 0o020_000;
pub const TYPE_FOLDER: u16 = 0o040_000;
pub const TYPE_BLOCK: u16 = 0o060_000;
pub const TYPE_FILE: u16 = 0o100_000;
pub const TYPE_SYMLINK: u16 = 0o120_000;

#[derive(Default, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Superblock {
    pub magic: U32,
    pub checksum: U32,
    pub compatible_features: U32,
    pub block_bits: u8,
    pub extra_slots: u8,
    pub root: U16,
    pub inodes: U64,
    /// The time of every compact inode.
    pub seconds: I64,
    pub nanoseconds: U32,
    pub blocks: U32,
    pub first_inode_block: U32,
    pub first_xattr_block: U32,
    pub uuid: [u8; 16],
    pub volume_name: [u8; 16],
    pub incompatible_features: U32,
    pub unused: [U32; 11],
}

#[derive(Default, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct CompactInode {
    pub format: U16,
    pub xattrs: U16,
    pub mode: U16,
    pub links: U16,
    pub size: U32,
    pub reserved: U32,
    pub block_or_device: U32,
    pub serial: U32,
    pub uid: U16,
    pub gid: U16,
    pub unused: U32,
}

#[derive(Default, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct ExtendedInode {
    pub format: U16,
    pub xattrs: U16,
    pub mode: U16,
    pub reserved: U16,
    pub size: U64,
    pub block_or_device: U32,
    pub serial: U32,
    pub uid: U32,
    pub gid: U32,
    pub seconds: I64,
    pub nanoseconds: U32,
    pub links: U32,
    pub unused: [u8; 16],
}

/// A folder's block holds an array of these, sorted by name, and then the names.
#[derive(Default, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Dirent {
    pub inode: U64,
    pub name_offset: U16,
    pub file_type: u8,
    pub reserved: u8,
}

const _: () = assert!(size_of::<Superblock>() == 128 && size_of::<Dirent>() == 12);
const _: () = assert!(size_of::<CompactInode>() == 32 && size_of::<ExtendedInode>() == 64);

/// A kind's bits in an inode's mode, and its number in a [`Dirent`].
pub fn type_codes(kind: &Kind) -> (u16, u8) {
    match kind {
        Kind::File(_) => (TYPE_FILE, 1),
        Kind::Folder => (TYPE_FOLDER, 2),
        Kind::CharDevice(_) => (TYPE_CHAR, 3),
        Kind::BlockDevice(_) => (TYPE_BLOCK, 4),
        Kind::Fifo => (TYPE_FIFO, 5),
        Kind::Symlink(_) => (TYPE_SYMLINK, 7),
    }
}

pub fn encode_device(Device { major, minor }: Device) -> u32 {
    (minor & 0xff) | (major << 8) | ((minor & !0xff) << 12)
}

pub fn decode_device(number: u32) -> Device {
    Device { major: (number >> 8) & 0xfff, minor: (number & 0xff) | ((number >> 12) & !0xff) }
}
