//! Reads an image back into a tree.
//!
//! The file may be damaged or made up. Every offset is checked against its length, and the memory
//! and time that reading takes are in proportion to that length.

use std::collections::HashMap;
use std::ffi::OsString;
use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use zerocopy::{FromBytes, IntoBytes};

use super::attributes;
use super::format::{self, BLOCK, CompactInode, Dirent, ExtendedInode, SLOT, Superblock};
use super::layers::layer_starts;
use crate::tree::{self, ROOT};
use crate::{Attributes, Content, Error, Kind, Metadata, Node, Result, Timestamp, Tree};

impl Tree {
    /// Opens an image that [`Tree::write_erofs`] wrote. Its files' content stays in `file`.
    pub fn read_erofs(file: File) -> Result<Self> {
        Self::read_erofs_layers(vec![file])
    }

    /// Opens an image that is a [layer](Self::write_erofs_layer) and then its bases.
    pub fn read_erofs_layers(files: Vec<File>) -> Result<Self> {
        let mut reader = Reader::open(files)?;
        let root_number = reader.superblock.root.get().into();
        let (root, listing) = reader.inode(root_number)?;
        let mut tree = Self::new();
        tree.insert("/", root).map_err(|_| Error::Damaged("its root is not a folder"))?;

        let mut seen = HashMap::from([(root_number, ROOT)]);
        let mut folders = vec![(ROOT, listing)];
        while let Some((folder, listing)) = folders.pop() {
            for block in listing.chunks(BLOCK) {
                for (name, number) in entries(block).ok_or(Error::Damaged("a folder is garbled"))? {
                    if name == b"." || name == b".." {
                        continue;
                    }
                    tree::check_name(name).map_err(Error::Damaged)?;
                    let id = match seen.get(&number) {
                        Some(&id) if tree.node(id).is_folder() => {
                            return Err(Error::Damaged("a folder has two names"));
                        }
                        Some(&id) => id,
                        None => {
                            let (node, listing) = reader.inode(number)?;
                            let id = tree.allocate(node);
                            seen.insert(number, id);
                            folders.push((id, listing));
                            id
                        }
                    };
                    tree.link(folder, OsString::from_vec(name.to_vec()), id);
                }
            }
        }
        Ok(tree)
    }
}

struct Reader {
    /// Each file, with its place in the image. The first has the metadata.
    layers: Vec<(Arc<File>, Range<u64>)>,
    superblock: Superblock,
    /// How many more bytes folders, links and attributes may hold. In a sound image no two share any.
    budget: u64,
}

impl Reader {
    fn open(files: Vec<File>) -> Result<Self> {
        let lengths = files.iter().map(|file| Ok(file.metadata()?.len()));
        let lengths: Vec<_> =
            lengths.collect::<io::Result<_>>().map_err(Error::io("read the image"))?;
        let places = layer_starts(lengths.clone()).into_iter().zip(&lengths);
        let places = places.map(|(start, &len)| start..start.saturating_add(len));
        let layers = files.into_iter().map(Arc::new).zip(places).collect();
        let budget = lengths.first().copied().unwrap_or(0);
        let mut reader = Self { layers, superblock: Superblock::default(), budget };
        let superblock: Superblock = reader.structure(format::SUPERBLOCK_OFFSET as u64)?;
        if superblock.magic != format::MAGIC {
            return Err(Error::Damaged("it is not EROFS"));
        }
        if superblock.block_bits != format::BLOCK_BITS
            || superblock.incompatible_features != 0
            || superblock.first_inode_block != 0
        {
            return Err(Error::Damaged("it uses EROFS features that Thawbox does not write"));
        }
        reader.locate(u64::from(superblock.blocks.get()) * BLOCK as u64, 0)?;
        reader.superblock = superblock;
        Ok(reader)
    }

    /// The node with this number, and its entries' blocks if it is a folder.
    fn inode(&mut self, number: u64) -> Result<(Node, Vec<u8>)> {
        let offset = number.saturating_mul(SLOT as u64);
        let (head, head_len) = self.head(offset)?;
        let inline = head.format.get() & format::INLINE_TAIL != 0;
        if head.format.get() & !(format::EXTENDED | format::INLINE_TAIL) != 0 {
            return Err(Error::Damaged("an inode has an unknown format"));
        }
        let size = head.size.get();
        let start = u64::from(head.block_or_device.get()) * BLOCK as u64;
        let attributes_len = attributes::len_for(head.xattrs.get());
        let attributes = self.attributes(offset + head_len as u64, attributes_len)?;
        let tail = inline.then_some(offset + (head_len + attributes_len) as u64);
        let device = format::decode_device(head.block_or_device.get());

        let mut listing = Vec::new();
        let kind = match head.mode.get() & format::TYPE_MASK {
            format::TYPE_FILE if !inline => {
                let (file, offset) = self.locate(start, size)?;
                Kind::File(Content::range(file.clone(), offset, size))
            }
            format::TYPE_FOLDER => {
                listing = self.data(start, size, tail)?;
                Kind::Folder
            }
            format::TYPE_SYMLINK => {
                Kind::Symlink(OsString::from_vec(self.data(start, size, tail)?).into())
            }
            format::TYPE_FIFO => Kind::Fifo,
            format::TYPE_CHAR => Kind::CharDevice(device),
            format::TYPE_BLOCK => Kind::BlockDevice(device),
            _ => return Err(Error::Damaged("an inode is of an unknown kind")),
        };
        let metadata = Metadata {
            mode: head.mode.get() & !format::TYPE_MASK,
            uid: head.uid.get(),
            gid: head.gid.get(),
            modified: Timestamp {
                seconds: head.seconds.get(),
                nanoseconds: head.nanoseconds.get(),
            },
        };
        let node = Node { kind, metadata, attributes };
        tree::check(&node).map_err(Error::Damaged)?;
        Ok((node, listing))
    }

    fn attributes(&mut self, offset: u64, len: usize) -> Result<Attributes> {
        if len == 0 {
            return Ok(Attributes::new());
        }
        self.budget =
            self.budget.checked_sub(len as u64).ok_or(Error::Damaged("inodes overlap"))?;
        let mut bytes = vec![0; len];
        self.read(offset, &mut bytes)?;
        attributes::decode(&bytes).ok_or(Error::Damaged("extended attributes are garbled"))
    }

    /// The inode at `offset` in its extended form, and its length on disk.
    fn head(&self, offset: u64) -> Result<(ExtendedInode, usize)> {
        let compact: CompactInode = self.structure(offset)?;
        if compact.format.get() & format::EXTENDED != 0 {
            return Ok((self.structure(offset)?, size_of::<ExtendedInode>()));
        }
        let extended = ExtendedInode {
            format: compact.format,
            xattrs: compact.xattrs,
            mode: compact.mode,
            size: compact.size.into(),
            block_or_device: compact.block_or_device,
            uid: compact.uid.into(),
            gid: compact.gid.into(),
            seconds: self.superblock.seconds,
            nanoseconds: self.superblock.nanoseconds,
            ..ExtendedInode::default()
        };
        Ok((extended, size_of::<CompactInode>()))
    }

    /// The `size` bytes at `start`, of which the last partial block may be at `tail` instead.
    fn data(&mut self, start: u64, size: u64, tail: Option<u64>) -> Result<Vec<u8>> {
        self.budget = self.budget.checked_sub(size).ok_or(Error::Damaged("inodes overlap"))?;
        let mut data = Vec::new();
        let tail_len = if tail.is_some() { size % BLOCK as u64 } else { 0 };
        // Block by block, so that a hole in a sparse file ends the reading and is not allocated.
        for offset in (0..size - tail_len).step_by(BLOCK) {
            let mut block = vec![0; (size - offset).min(BLOCK as u64) as usize];
            self.read(start + offset, &mut block)?;
            if block.iter().all(|&byte| byte == 0) {
                return Err(Error::Damaged("a folder or link is blank"));
            }
            data.append(&mut block);
        }
        if let Some(offset) = tail {
            let mut block = vec![0; tail_len as usize];
            self.read(offset, &mut block)?;
            data.append(&mut block);
        }
        Ok(data)
    }

    fn structure<T: FromBytes + IntoBytes>(&self, offset: u64) -> Result<T> {
        let mut value = T::new_zeroed();
        self.read(offset, value.as_mut_bytes())?;
        Ok(value)
    }

    fn read(&self, offset: u64, buffer: &mut [u8]) -> Result<()> {
        let (file, offset) = self.locate(offset, buffer.len() as u64)?;
        file.read_exact_at(buffer, offset).map_err(Error::io("read the image"))
    }

    /// The file that holds these bytes of the image, and their offset in it.
    fn locate(&self, offset: u64, len: u64) -> Result<(&Arc<File>, u64)> {
        let end = offset.saturating_add(len);
        let holder =
            self.layers.iter().find(|(_, place)| place.start <= offset && end <= place.end);
        let (file, place) = holder.ok_or(Error::Damaged("it is cut short"))?;
        Ok((file, offset - place.start))
    }
}

/// The names and inode numbers in one block of a folder.
fn entries(block: &[u8]) -> Option<Vec<(&[u8], u64)>> {
    let dirent = |index: usize| {
        Some(Dirent::read_from_prefix(block.get(index * size_of::<Dirent>()..)?).ok()?.0)
    };
    let name_start = |index| Some(usize::from(dirent(index)?.name_offset.get()));
    let count = name_start(0)? / size_of::<Dirent>();
    let padding = block.iter().rev().take_while(|&&byte| byte == 0).count();
    (0..count)
        .map(|index| {
            let end =
                if index + 1 < count { name_start(index + 1)? } else { block.len() - padding };
            Some((block.get(name_start(index)?..end)?, dirent(index)?.inode.get()))
        })
        .collect()
}
