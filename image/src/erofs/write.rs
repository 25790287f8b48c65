//! Writes a tree as an image.

use std::fs::File;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;

use zerocopy::IntoBytes;

use super::format::{self, BLOCK, CompactInode, Dirent, ExtendedInode, Superblock};
use super::layers::{Base, Bases};
use super::layout::{Inode, Layout};
use crate::tree::ROOT;
use crate::{Error, Kind, Result, Tree};

impl Tree {
    /// Replaces the content of `file` with this tree as an uncompressed EROFS image, a whole number
    /// of pages long. Equal trees give equal bytes.
    ///
    /// `progress` is told the bytes written so far and the image's length. The file must not be one
    /// that the tree's own content comes from.
    pub fn write_erofs(&self, file: &File, progress: &mut dyn FnMut(u64, u64)) -> Result<()> {
        self.write_erofs_layer(file, &[], u64::MAX, progress).map(drop)
    }

    /// The same, but content that was [read](Self::read_erofs_layers) from one of the `offered` files
    /// may stay there. Returns those that must follow `file`, in order, to make the whole image.
    /// If that would have more than `most` bytes, nothing is written.
    pub fn write_erofs_layer(
        &self,
        file: &File,
        offered: &[&File],
        most: u64,
        progress: &mut dyn FnMut(u64, u64),
    ) -> Result<Vec<Base>> {
        let bases = Bases::choose(self, offered)?;
        let layout = Layout::of(self, &bases)?;
        let position = |block: u32| u64::from(block) * BLOCK as u64;
        if position(layout.blocks) > most {
            return Err(Error::TooLarge);
        }
        let total = position(layout.own_blocks);
        let failed = Error::io("write the image");

        // Starting from an empty file leaves all padding zero.
        file.set_len(0).and_then(|()| file.set_len(total)).map_err(failed)?;
        file.write_all_at(&metadata(&layout), 0).map_err(failed)?;
        progress(position(layout.metadata_blocks), total);

        for inode in layout.inodes.iter().filter(|inode| inode.block < layout.own_blocks) {
            if let Some(content) = inode.node.content().filter(|content| !content.is_empty()) {
                content.write_at(file, position(inode.block))?;
                progress(
                    (position(inode.block) + inode.size).next_multiple_of(BLOCK as u64),
                    total,
                );
            }
        }
        Ok(bases.kept.into_iter().map(|(base, _)| base).collect())
    }
}

/// Everything before the first regular file's data.
fn metadata(layout: &Layout) -> Vec<u8> {
    let mut image = vec![0; layout.metadata_blocks as usize * BLOCK];
    let mut put =
        |offset: usize, bytes: &[u8]| image[offset..][..bytes.len()].copy_from_slice(bytes);

    let superblock = Superblock {
        magic: format::MAGIC.into(),
        compatible_features: format::FEATURE_MTIME.into(),
        block_bits: format::BLOCK_BITS,
        // The root comes first, so it is in one of the first two blocks.
        root: (layout.inode(ROOT).number() as u16).into(),
        inodes: (layout.inodes.len() as u64).into(),
        seconds: layout.time.seconds.into(),
        nanoseconds: layout.time.nanoseconds.into(),
        blocks: layout.blocks.into(),
        ..Superblock::default()
    };
    put(format::SUPERBLOCK_OFFSET, superblock.as_bytes());

    for (serial, inode) in (1..).zip(&layout.inodes) {
        let data = match &inode.node.kind {
            Kind::Symlink(target) => target.as_os_str().as_bytes().to_vec(),
            _ => listing(layout, inode),
        };
        let (blocks, tail) = data.split_at(data.len() - inode.tail);
        put(inode.offset, &[&head(inode, serial), &inode.attributes, tail].concat());
        if !blocks.is_empty() {
            put(inode.block as usize * BLOCK, blocks);
        }
    }
    image
}

fn head(inode: &Inode, serial: u32) -> Vec<u8> {
    let metadata = inode.node.metadata;
    let mode = (format::type_codes(&inode.node.kind).0 | metadata.mode).into();
    let data_layout = if inode.tail > 0 { format::INLINE_TAIL } else { 0 };
    let block_or_device = match inode.node.kind {
        Kind::CharDevice(device) | Kind::BlockDevice(device) => format::encode_device(device),
        _ => inode.block,
    };
    let xattrs = super::attributes::count_for(inode.attributes.len()).into();
    if inode.compact {
        // An inode is compact only if these values fit.
        let head = CompactInode {
            format: data_layout.into(),
            xattrs,
            mode,
            links: (inode.links as u16).into(),
            size: (inode.size as u32).into(),
            block_or_device: block_or_device.into(),
            serial: serial.into(),
            uid: (metadata.uid as u16).into(),
            gid: (metadata.gid as u16).into(),
            ..CompactInode::default()
        };
        head.as_bytes().to_vec()
    } else {
        let head = ExtendedInode {
            format: (data_layout | format::EXTENDED).into(),
            xattrs,
            mode,
            links: inode.links.into(),
            size: inode.size.into(),
            block_or_device: block_or_device.into(),
            serial: serial.into(),
            uid: metadata.uid.into(),
            gid: metadata.gid.into(),
            seconds: metadata.modified.seconds.into(),
            nanoseconds: metadata.modified.nanoseconds.into(),
            ..ExtendedInode::default()
        };
        head.as_bytes().to_vec()
    }
}

/// A folder's data; nothing for any other inode.
fn listing(layout: &Layout, inode: &Inode) -> Vec<u8> {
    let mut data = Vec::new();
    for block in &inode.listing {
        data.resize(data.len().next_multiple_of(BLOCK), 0);
        let mut name_offset = block.len() * size_of::<Dirent>();
        for &(name, id) in block {
            let child = layout.inode(id);
            let dirent = Dirent {
                inode: child.number().into(),
                name_offset: (name_offset as u16).into(),
                file_type: format::type_codes(&child.node.kind).1,
                reserved: 0,
            };
            data.extend_from_slice(dirent.as_bytes());
            name_offset += name.len();
        }
        data.extend(block.iter().flat_map(|&(name, _)| name));
    }
    data
}
