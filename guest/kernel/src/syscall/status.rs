//! Asking about files and file systems.

use super::at::FileRef;
use crate::prelude::*;
use crate::process::capabilities::NO_FIXUP;
use crate::process::{Credentials, IdKind, Thread};
use crate::time::Timespec;
use crate::vfs::{Caller, Inode, Path, device};

const SECTOR: u64 = 512;

/// `struct stat`.
#[derive(IntoBytes, Immutable)]
#[repr(C)]
struct Stat {
    file_system: u64,
    number: u64,
    links: u64,
    mode: u32,
    uid: u32,
    gid: u32,
    padding: u32,
    device: u64,
    size: u64,
    block_size: u64,
    sectors: u64,
    times: [Timespec; 3],
    reserved: [u64; 3],
}

/// `struct statx`. Its times have a 32-bit fraction and 32 bits of padding, which comes to the same.
#[derive(Default, IntoBytes, Immutable)]
#[repr(C)]
struct Statx {
    mask: u32,
    block_size: u32,
    attributes: u64,
    links: u32,
    uid: u32,
    gid: u32,
    mode: u32,
    number: u64,
    size: u64,
    sectors: u64,
    attributes_mask: u64,
    accessed: Timespec,
    born: Timespec,
    changed: Timespec,
    modified: Timespec,
    device: [u32; 2],
    file_system: [u32; 2],
    mount: u64,
    reserved: [u64; 13],
}

/// `struct statfs`.
#[derive(Default, IntoBytes, Immutable)]
#[repr(C)]
struct Statfs {
    magic: u64,
    block_size: u64,
    blocks: u64,
    free_blocks: u64,
    available_blocks: u64,
    files: u64,
    free_files: u64,
    id: u64,
    max_name: u64,
    fragment_size: u64,
    flags: u64,
    reserved: [u64; 4],
}

impl Stat {
    fn of(inode: &Inode, viewer: &Credentials) -> Self {
        inode.refresh();
        inode.note_look();
        let metadata = inode.metadata();
        Self {
            file_system: inode.superblock.device.into(),
            number: inode.number,
            links: metadata.links.into(),
            mode: metadata.mode,
            uid: viewer.id_shown(IdKind::User, metadata.owner_shown_to(viewer)),
            gid: viewer.id_shown(IdKind::Group, metadata.gid),
            padding: 0,
            device: inode.ops().device().into(),
            size: inode.size(),
            block_size: PAGE_SIZE as u64,
            sectors: inode.content().map_or(inode.size(), |content| content.allocated()) / SECTOR,
            times: [metadata.accessed, metadata.modified, metadata.changed],
            reserved: [0; 3],
        }
    }
}

pub fn stat(thread: &Thread, file: FileRef, address: usize) -> Result {
    thread.write(address, &Stat::of(&*file.inode(thread)?, &thread.process.credentials()))
}

pub fn statx(thread: &Thread, file: FileRef, wanted: u32, address: usize) -> Result {
    only_flags(wanted, !STATX__RESERVED)?;
    let found = file.reach(thread)?;
    let Stat {
        file_system,
        number,
        links,
        mode,
        uid,
        gid,
        device,
        size,
        block_size,
        sectors,
        times,
        ..
    } = Stat::of(&found, &thread.process.credentials());
    let [accessed, modified, changed] = times;
    let status = Statx {
        mask: STATX_BASIC_STATS | STATX_MNT_ID,
        block_size: block_size as u32,
        links: links as u32,
        uid,
        gid,
        mode,
        number,
        size,
        sectors,
        accessed,
        changed,
        modified,
        device: device::parts(device as u32).into(),
        file_system: device::parts(file_system as u32).into(),
        mount: found.mount.id.into(),
        attributes: if found.is_mount_root() { STATX_ATTR_MOUNT_ROOT.into() } else { 0 },
        attributes_mask: STATX_ATTR_MOUNT_ROOT.into(),
        ..Statx::default()
    };
    thread.write(address, &status)
}

pub fn statfs(thread: &Thread, file: FileRef, address: usize) -> Result {
    /// Says that the flags are filled in.
    const ST_VALID: u64 = 0x20;
    const ST_RELATIME: u64 = 0x1000;
    const ST_NOSYMFOLLOW: u64 = 0x2000;
    /// These have the same bits here as in `mount`.
    const ALIKE: u32 = MS_NOSUID | MS_NODEV | MS_NOEXEC | MS_NOATIME | MS_NODIRATIME;
    let (Path { mount, inode }, page) = (file.reach(thread)?, PAGE_SIZE as u64);
    let (superblock, when) = (&inode.superblock, |flag, bit| if mount.has(flag) { bit } else { 0 });
    let capacity = superblock.file_system.capacity();
    let (blocks, free) = (capacity.total / page, capacity.free / page);
    let (files, free_files) = capacity.files.unwrap_or((blocks, free));
    let status = Statfs {
        magic: superblock.file_system.magic().into(),
        block_size: page,
        blocks,
        free_blocks: free,
        available_blocks: free,
        files,
        free_files,
        id: superblock.device.into(),
        max_name: NAME_MAX.into(),
        fragment_size: page,
        flags: ST_VALID
            | u64::from(mount.is_read_only())
            | u64::from(mount.flags() & ALIKE)
            | when(MS_RELATIME, ST_RELATIME)
            | when(MS_NOSYMFOLLOW, ST_NOSYMFOLLOW),
        ..Statfs::default()
    };
    thread.write(address, &status)
}

pub fn access(thread: &Thread, dirfd: i32, path: usize, wanted: u32, flags: u32) -> Result {
    only_flags(wanted, R_OK | W_OK | X_OK)?;
    only_flags(flags, AT_EACCESS | AT_SYMLINK_NOFOLLOW | AT_EMPTY_PATH)?;
    let mut credentials = thread.process.credentials();
    if flags & AT_EACCESS == 0 {
        let real = Rc::make_mut(&mut credentials);
        (real.user.for_files, real.group.for_files) = (real.user.real, real.group.real);
        if !real.capabilities.is_secured(NO_FIXUP) {
            real.capabilities.effective =
                if real.is_root(real.user.real) { real.capabilities.permitted } else { 0 };
        }
    }
    let impersonate = |caller: &mut Caller| caller.credentials = credentials.clone();
    let inode = thread.reach_as(dirfd, path, flags, impersonate)?;
    if wanted & W_OK != 0 && matches!(inode.kind(), S_IFREG | S_IFDIR | S_IFLNK) {
        inode.mount.ensure_writable()?;
    }
    ensure(wanted & X_OK == 0 || inode.kind() != S_IFREG || !inode.mount.has(MS_NOEXEC), EACCES)?;
    inode.ensure_permitted(&credentials, wanted)
}
