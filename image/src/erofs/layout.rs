//! Decides where everything in a tree goes in its image.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::os::unix::ffi::OsStrExt;

use super::format::{
    BLOCK, CompactInode, Dirent, ExtendedInode, SLOT, SUPERBLOCK_OFFSET, Superblock,
};
use super::layers::{Bases, LAYER_ALIGNMENT, layer_starts};
use crate::tree::{Id, ROOT};
use crate::{Error, Kind, Node, Result, Timestamp, Tree};

/// A file of this size starts a huge page, so that a guest can map a large program's code in those.
const ALIGNED_SIZE: u64 = 2 * LAYER_ALIGNMENT;

/// The place of every inode and block.
pub struct Layout<'a> {
    /// In the order of the image, the root first.
    pub inodes: Vec<Inode<'a>>,
    index: HashMap<Id, usize>,
    /// The time that compact inodes share.
    pub time: Timestamp,
    /// The number of blocks before the first regular file's.
    pub metadata_blocks: u32,
    /// The number of blocks in the image's own file, and with its bases.
    pub own_blocks: u32,
    pub blocks: u32,
}

pub struct Inode<'a> {
    pub node: &'a Node,
    /// A folder's entries, block by block.
    pub listing: Vec<Vec<Entry<'a>>>,
    pub links: u32,
    pub size: u64,
    pub compact: bool,
    /// What follows the inode first.
    pub attributes: Vec<u8>,
    /// How many of the data's last bytes follow that.
    pub tail: usize,
    pub offset: usize,
    /// The first of the blocks that hold the rest of the data.
    pub block: u32,
}

pub type Entry<'a> = (&'a [u8], Id);

impl<'a> Layout<'a> {
    pub fn of(tree: &'a Tree, bases: &Bases) -> Result<Self> {
        let (mut inodes, index) = list_inodes(tree);
        let time = commonest_time(&inodes);

        let mut end = SUPERBLOCK_OFFSET + size_of::<Superblock>();
        for inode in &mut inodes {
            end = inode.place(end, time);
        }

        let mut blocks = u32::try_from(end.div_ceil(BLOCK)).map_err(|_| Error::TooLarge)?;
        for inode in inodes.iter_mut().filter(|inode| inode.node.content().is_none()) {
            blocks = inode.place_data(blocks)?;
        }
        let metadata_blocks = blocks;
        let is_own =
            |inode: &&mut Inode| inode.node.content().is_some_and(|it| bases.find(it).is_none());
        for inode in inodes.iter_mut().filter(is_own) {
            if inode.size >= ALIGNED_SIZE {
                let unit = (LAYER_ALIGNMENT / BLOCK as u64) as u32;
                blocks = blocks.checked_next_multiple_of(unit).ok_or(Error::TooLarge)?;
            }
            blocks = inode.place_data(blocks)?;
        }

        let lengths = bases.kept.iter().map(|&(_, len)| len);
        let lengths = Vec::from_iter([u64::from(blocks) * BLOCK as u64].into_iter().chain(lengths));
        let (starts, last) = (layer_starts(lengths.iter().copied()), lengths.len() - 1);
        let block_at =
            |offset: u64| u32::try_from(offset / BLOCK as u64).map_err(|_| Error::TooLarge);
        for inode in &mut inodes {
            if let Some((base, offset)) = inode.node.content().and_then(|it| bases.find(it)) {
                inode.block = block_at(starts[base + 1] + offset)?;
            }
        }
        let (own_blocks, blocks) = (blocks, block_at(starts[last] + lengths[last])?);
        Ok(Self { inodes, index, time, metadata_blocks, own_blocks, blocks })
    }

    pub fn inode(&self, id: Id) -> &Inode<'a> {
        &self.inodes[self.index[&id]]
    }
}

impl<'a> Inode<'a> {
    fn new(node: &'a Node, listing: Vec<Vec<Entry<'a>>>, links: u32) -> Self {
        let size = match (&node.kind, listing.split_last()) {
            (Kind::File(content), _) => content.len(),
            (Kind::Symlink(target), _) => target.as_os_str().len() as u64,
            (_, Some((last, full))) => {
                (full.len() * BLOCK + last.iter().map(entry_size).sum::<usize>()) as u64
            }
            (_, None) => 0,
        };
        // A tree takes no node whose attributes cannot be encoded.
        let attributes = super::attributes::encode(&node.attributes).unwrap_or_default();
        Self {
            node,
            listing,
            links,
            size,
            attributes,
            compact: false,
            tail: 0,
            offset: 0,
            block: 0,
        }
    }

    pub fn number(&self) -> u64 {
        (self.offset / SLOT) as u64
    }

    /// Puts the inode at or after `start`, within one block if it can, and returns where it ends.
    fn place(&mut self, start: usize, shared_time: Timestamp) -> usize {
        let metadata = self.node.metadata;
        self.compact = metadata.modified == shared_time
            && self.size <= u32::MAX.into()
            && metadata.uid.max(metadata.gid).max(self.links) <= u16::MAX.into();
        let head =
            if self.compact { size_of::<CompactInode>() } else { size_of::<ExtendedInode>() };
        let head = head + self.attributes.len();
        let tail = (self.size % BLOCK as u64) as usize;
        if self.node.content().is_none() && head + tail <= BLOCK {
            self.tail = tail;
        }
        let len = (head + self.tail).next_multiple_of(SLOT);
        let fits = start % BLOCK + len <= BLOCK;
        self.offset = if fits { start } else { start.next_multiple_of(BLOCK) };
        self.offset + len
    }

    /// Puts the data's whole blocks at `start`, and returns where they end.
    fn place_data(&mut self, start: u32) -> Result<u32> {
        let count = (self.size - self.tail as u64).div_ceil(BLOCK as u64);
        if count > 0 {
            self.block = start;
        }
        u32::try_from(u64::from(start) + count).map_err(|_| Error::TooLarge)
    }
}

/// Every node that the root leads to, in the image's order, and where each stands in that list.
fn list_inodes(tree: &Tree) -> (Vec<Inode<'_>>, HashMap<Id, usize>) {
    let mut inodes = Vec::new();
    let mut index = HashMap::new();
    let mut folders = VecDeque::from([(ROOT, ROOT)]);
    while let Some((folder, parent)) = folders.pop_front() {
        let children = || tree.children(folder).map(|(name, id)| (name.as_bytes(), id));
        let (subfolders, files): (Vec<_>, Vec<_>) =
            children().map(|(_, id)| id).partition(|&id| tree.node(id).is_folder());

        let entries = children().chain([(&b"."[..], folder), (&b".."[..], parent)]).collect();
        index.insert(folder, inodes.len());
        let links = 2 + subfolders.len() as u32;
        inodes.push(Inode::new(tree.node(folder), split_into_blocks(entries), links));

        for id in files {
            let position = *index.entry(id).or_insert_with(|| {
                inodes.push(Inode::new(tree.node(id), Vec::new(), 0));
                inodes.len() - 1
            });
            inodes[position].links += 1;
        }
        folders.extend(subfolders.into_iter().map(|id| (id, folder)));
    }
    (inodes, index)
}

fn entry_size((name, _): &Entry) -> usize {
    size_of::<Dirent>() + name.len()
}

fn split_into_blocks(mut entries: Vec<Entry>) -> Vec<Vec<Entry>> {
    entries.sort_unstable();
    let mut blocks = Vec::new();
    let mut block = Vec::new();
    let mut used = 0;
    for entry in entries {
        if used + entry_size(&entry) > BLOCK {
            blocks.push(std::mem::take(&mut block));
            used = 0;
        }
        used += entry_size(&entry);
        block.push(entry);
    }
    blocks.push(block);
    blocks
}

/// The time that lets the most inodes be compact.
fn commonest_time(inodes: &[Inode]) -> Timestamp {
    let mut counts = BTreeMap::<Timestamp, usize>::new();
    for inode in inodes {
        *counts.entry(inode.node.metadata.modified).or_default() += 1;
    }
    counts.into_iter().max_by_key(|&(_, count)| count).map_or(Timestamp::FIXED, |(time, _)| time)
}
