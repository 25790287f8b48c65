//! Reads the image: uncompressed EROFS with 4 KiB blocks. Damage gives `EIO`, never a panic.

use abi::archive::Attribute;
use frame::memory::{Page, image};
use zerocopy::KnownLayout;
use zerocopy::little_endian::{U16, U32, U64};

use super::tmpfs::{Lower, Node};
use crate::prelude::*;
use crate::time::Timespec;
use crate::vfs::{DirectoryEntry, Metadata};

const SUPERBLOCK_OFFSET: usize = 1024;
const MAGIC: u32 = 0xE0F5_E1E2;
/// Inodes are numbered by their offset in units of this size.
const SLOT: u64 = 32;
/// All data is in consecutive blocks.
const LAYOUT_PLAIN: u16 = 0;
/// The last, partial block follows the inode instead.
const LAYOUT_INLINE: u16 = 2;
/// What comes before an inode's extended attributes.
const XATTR_HEADER: usize = 12;
/// More entries than any block can hold, so that block and index make one position.
const POSITIONS_PER_BLOCK: u64 = 512;

#[derive(FromBytes, KnownLayout, Immutable)]
#[repr(C)]
struct Superblock {
    magic: U32,
    _checksum_and_features: [u8; 8],
    block_bits: u8,
    _extension_slots: u8,
    root: U16,
    _inodes: U64,
    built_seconds: U64,
    built_nanoseconds: U32,
    _blocks: U32,
    metadata_block: U32,
}

#[derive(FromBytes, KnownLayout, Immutable)]
#[repr(C)]
struct CompactInode {
    format: U16,
    xattr_words: U16,
    mode: U16,
    links: U16,
    size: U32,
    _reserved: U32,
    block_or_device: U32,
    _number: U32,
    uid: U16,
    gid: U16,
    _padding: U32,
}

#[derive(FromBytes, KnownLayout, Immutable)]
#[repr(C)]
struct ExtendedInode {
    _as_in_compact: [u8; 8],
    size: U64,
    _also_as_in_compact: [u8; 8],
    uid: U32,
    gid: U32,
    modified_seconds: U64,
    modified_nanoseconds: U32,
    links: U32,
    _padding: [u8; 16],
}

#[derive(FromBytes, KnownLayout, Immutable)]
#[repr(C)]
struct RawEntry {
    id: U64,
    name_offset: U16,
    kind: u8,
    _reserved: u8,
}

/// The bytes of a file, directory or symbolic link.
pub struct Data {
    /// The index in the image of the first page of `blocks`.
    first_page: usize,
    blocks: &'static [u8],
    tail: &'static [u8],
}

/// A name in a directory of the image.
struct Entry {
    name: &'static [u8],
    id: u64,
    /// A `DT_` value.
    kind: u8,
    /// Rises from each entry to the next, and stays below [`Lower::end_position`].
    position: u64,
}

fn bytes(offset: usize, length: usize) -> Result<&'static [u8]> {
    image().get(offset..).and_then(|rest| rest.get(..length)).ok_or(EIO)
}

fn at<T: FromBytes + KnownLayout + Immutable>(offset: usize) -> Result<&'static T> {
    T::ref_from_bytes(bytes(offset, size_of::<T>())?).map_err(|_| EIO)
}

fn superblock() -> Result<&'static Superblock> {
    let superblock = at::<Superblock>(SUPERBLOCK_OFFSET)?;
    let is_ours =
        superblock.magic == MAGIC && u32::from(superblock.block_bits) == PAGE_SIZE.ilog2();
    ensure(is_ours, EIO).map(|()| superblock)
}

pub fn root() -> Result<Node<Data>> {
    node(superblock()?.root.get().into())
}

/// Zero is no inode's number.
fn number(id: u64) -> u64 {
    id.wrapping_add(1)
}

fn node(id: u64) -> Result<Node<Data>> {
    let superblock = superblock()?;
    let base = u64::from(superblock.metadata_block.get()) * PAGE_SIZE as u64;
    let offset = id.saturating_mul(SLOT).saturating_add(base) as usize;
    let compact = at::<CompactInode>(offset)?;
    let time = |seconds: U64, nanoseconds: U32| Timespec {
        seconds: seconds.get() as i64,
        fraction: nanoseconds.get().into(),
    };
    let mut metadata = Metadata::new(
        compact.mode.get().into(),
        time(superblock.built_seconds, superblock.built_nanoseconds),
    );
    (metadata.uid, metadata.gid) = (compact.uid.get().into(), compact.gid.get().into());
    metadata.links = compact.links.get().into();
    let (mut size, mut end) = (compact.size.get() as usize, offset + size_of::<CompactInode>());
    if compact.format.get() & 1 != 0 {
        let extended = at::<ExtendedInode>(offset)?;
        metadata = Metadata::new(
            metadata.mode,
            time(extended.modified_seconds, extended.modified_nanoseconds),
        );
        (metadata.uid, metadata.gid, metadata.links) =
            (extended.uid.get(), extended.gid.get(), extended.links.get());
        (size, end) = (extended.size.get() as usize, offset + size_of::<ExtendedInode>());
    }
    let mut attributes = Vec::new();
    if let Some(words) = compact.xattr_words.get().checked_sub(1) {
        let area = bytes(end, XATTR_HEADER + 4 * usize::from(words))?;
        (attributes, end) = (decode_attributes(area).ok_or(EIO)?, end + area.len());
    }

    let tail_length = match compact.format.get() >> 1 {
        LAYOUT_PLAIN => 0,
        // A regular file's pages are mapped as they stand, so each must be a page of the image.
        LAYOUT_INLINE if metadata.mode & S_IFMT != S_IFREG => size % PAGE_SIZE,
        _ => return Err(EIO),
    };
    let first_page = compact.block_or_device.get() as usize;
    let blocks =
        if size > tail_length { bytes(first_page * PAGE_SIZE, size - tail_length)? } else { &[] };
    let data = Data { first_page, blocks, tail: bytes(end, tail_length)? };
    Ok(Node {
        number: number(id),
        metadata,
        device: compact.block_or_device.get(),
        attributes,
        data,
    })
}

/// The extended attributes that follow an inode. None may be shared with other inodes.
fn decode_attributes(area: &[u8]) -> Option<Vec<Attribute>> {
    let (mut rest, mut attributes) =
        (area.get(XATTR_HEADER..).filter(|_| area[4] == 0)?, Vec::new());
    while let &[name_length, space, low, high, ref body @ ..] = rest {
        let prefix: &[u8] = match space {
            1 => b"user.",
            2 => b"system.posix_acl_access",
            3 => b"system.posix_acl_default",
            4 => b"trusted.",
            6 => b"security.",
            _ => return None,
        };
        let (name, after) = body.split_at_checked(name_length.into())?;
        let value = after.get(..u16::from_le_bytes([low, high]).into())?;
        attributes.push(([prefix, name].concat(), value.to_vec()));
        rest = body.get((name.len() + value.len()).next_multiple_of(4)..)?;
    }
    Some(attributes)
}

/// One block of a directory: fixed-size entries, then their names, all sorted by name.
struct Block {
    index: usize,
    entries: &'static [RawEntry],
    bytes: &'static [u8],
}

impl Block {
    fn entry(&self, index: usize) -> Option<Entry> {
        const KINDS: [u32; 8] =
            [DT_UNKNOWN, DT_REG, DT_DIR, DT_CHR, DT_BLK, DT_FIFO, DT_SOCK, DT_LNK];
        let raw = self.entries.get(index)?;
        let end = self
            .entries
            .get(index + 1)
            .map_or(self.bytes.len(), |next| next.name_offset.get().into());
        let padded = self.bytes.get(raw.name_offset.get().into()..end)?;
        Some(Entry {
            name: padded.split(|&byte| byte == 0).next()?,
            id: raw.id.get(),
            kind: KINDS.get(usize::from(raw.kind)).map_or(0, |&kind| kind as u8),
            position: self.index as u64 * POSITIONS_PER_BLOCK + index as u64,
        })
    }
}

impl Lower for Data {
    fn lookup(&self, name: &[u8]) -> Result<Node<Self>> {
        node(self.find(name).ok_or(ENOENT)?.id)
    }

    fn entries(&self, from: u64) -> impl Iterator<Item = DirectoryEntry<'_>> {
        ((from / POSITIONS_PER_BLOCK) as usize..self.block_count())
            .filter_map(|index| self.block(index))
            .flat_map(|block| (0..block.entries.len()).filter_map(move |index| block.entry(index)))
            .filter(move |entry| entry.position >= from && !matches!(entry.name, b"." | b".."))
            .map(|Entry { name, id, kind, position }| DirectoryEntry {
                name,
                number: number(id),
                kind,
                next: position + 1,
            })
    }

    fn end_position(&self) -> u64 {
        self.block_count() as u64 * POSITIONS_PER_BLOCK
    }

    fn bytes(&self) -> &[u8] {
        self.blocks
    }

    fn page(&self, index: u64) -> Option<Page> {
        Page::of_image(self.first_page + index as usize)
    }

    fn link_target(&self) -> Result<Box<[u8]>> {
        ensure(self.blocks.len() <= PAGE_SIZE, EIO)?;
        Ok([self.blocks, self.tail].concat().into())
    }
}

impl Data {
    /// The entry called `name`, if this is a directory that has one.
    fn find(&self, name: &[u8]) -> Option<Entry> {
        let reaches = |entry: Option<Entry>| entry.is_some_and(|entry| entry.name <= name);
        let block = last_where(self.block_count(), |index| {
            reaches(self.block(index).and_then(|it| it.entry(0)))
        });
        let block = self.block(block)?;
        let index = last_where(block.entries.len(), |index| reaches(block.entry(index)));
        block.entry(index).filter(|entry| entry.name == name)
    }

    fn block_count(&self) -> usize {
        (self.blocks.len() + self.tail.len()).div_ceil(PAGE_SIZE)
    }

    fn block(&self, index: usize) -> Option<Block> {
        let bytes = self.blocks.chunks(PAGE_SIZE).nth(index).unwrap_or(self.tail);
        let names = RawEntry::ref_from_prefix(bytes).ok()?.0.name_offset.get();
        let count = usize::from(names) / size_of::<RawEntry>();
        let (entries, _) = <[RawEntry]>::ref_from_prefix_with_elems(bytes, count).ok()?;
        Some(Block { index, entries, bytes })
    }
}

/// The last index below `count` for which `holds`, or zero. It holds up to a point and not after.
fn last_where(count: usize, holds: impl Fn(usize) -> bool) -> usize {
    let (mut low, mut high) = (0, count);
    while high - low > 1 {
        let middle = low.midpoint(high);
        if holds(middle) { low = middle } else { high = middle }
    }
    low
}
