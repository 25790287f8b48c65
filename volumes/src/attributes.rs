//! Telling a file's attributes, and changing them.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::os::fd::AsFd;
use std::time::SystemTime;

use abi::volume::{Answer, Attributes, FileId, Version};
use rustix::fs::{self, AtFlags, FileType, Mode, StatxFlags, StatxTimestamp, Timespec, Timestamps};
use rustix::io::Errno;

use crate::{Result, Root, ensure};

const SECOND: i64 = 1_000_000_000;

/// The longest tick of the clock by which Linux stamps files, twice over.
const TICK: i64 = SECOND / 50;

/// That of FAT, and more than that of any other file system which keeps no fractions.
const COARSE_TICK: i64 = 2 * SECOND;

pub const SECTOR: u64 = 512;

/// Those of `name` in a folder, or with no name those of the descriptor. `home` is the root's device.
pub fn of(at: impl AsFd, name: &[u8], home: u64) -> Result<Attributes> {
    let flags = AtFlags::SYMLINK_NOFOLLOW | AtFlags::NO_AUTOMOUNT | AtFlags::EMPTY_PATH;
    let status = fs::statx(at, name, flags, StatxFlags::BASIC_STATS | StatxFlags::BTIME)?;
    let device = fs::makedev(status.stx_dev_major, status.stx_dev_minor);
    let knows_birth = status.stx_mask & StatxFlags::BTIME.bits() != 0;
    let born = if knows_birth { nanoseconds(status.stx_btime) } else { 0 };
    // The root's device is left out, since its number may change while a sandbox is paused.
    let number = match device == home {
        true => status.stx_ino,
        false => scramble((device, status.stx_ino)) >> 1,
    };
    let (modified, changed) = (nanoseconds(status.stx_mtime), nanoseconds(status.stx_ctime));
    let now = SystemTime::UNIX_EPOCH.elapsed().map_or(0, |it| it.as_nanos() as i64);
    let tick = if changed % SECOND == 0 { COARSE_TICK } else { TICK };
    Ok(Attributes {
        // An odd factor maps numbers one to one, and spreads them far wider than times of birth are.
        id: number.wrapping_mul(0x9e37_79b9_7f4a_7c15) ^ born.cast_unsigned(),
        number,
        mode: status.stx_mode,
        uid: status.stx_uid,
        gid: status.stx_gid,
        links: status.stx_nlink,
        allocated: status.stx_blocks.saturating_mul(SECTOR),
        accessed: nanoseconds(status.stx_atime),
        version: Version { size: status.stx_size, modified, changed },
        is_recent: now.abs_diff(changed) < tick.cast_unsigned(),
    })
}

pub fn kind(attributes: &Attributes) -> FileType {
    FileType::from_raw_mode(attributes.mode.into())
}

/// Whether running the file gives its owner's or its group's rights.
pub fn is_privileged(attributes: &Attributes) -> bool {
    Mode::from_raw_mode(attributes.mode.into()).intersects(Mode::SUID | Mode::SGID)
}

/// What a guest's permissions become. The owner can always open the file, which is the only way to
/// change them again: a jail allows no change by path, since Landlock would not judge it.
pub fn file_mode(permissions: u16) -> Mode {
    Mode::from_raw_mode((permissions & 0o777 | 0o400).into())
}

pub fn folder_mode(permissions: u16) -> Mode {
    Mode::from_raw_mode((permissions & 0o1777 | 0o700).into())
}

/// It goes by the path and never by a cached descriptor, which may be of a file that is only to be read.
pub fn change(
    root: &Root,
    path: &[u8],
    id: FileId,
    permissions: Option<u16>,
    times: [Option<i64>; 2],
) -> Result<Answer> {
    if !path.is_empty() {
        root.locate_to_change(path)?;
    }
    let is_folder = kind(&root.describe_path(path)?) == FileType::Directory;
    let file = if is_folder { root.open_folder(path) } else { root.open_file(path, id, false) }?;
    let before = root.describe(&file)?;
    ensure(!is_privileged(&before) || is_folder, Errno::PERM)?;
    if let Some(permissions) = permissions {
        let mode = if is_folder { folder_mode(permissions) } else { file_mode(permissions) };
        let [asked, former, top] = [permissions, before.mode, root.describe(root)?.mode]
            .map(|bits| Mode::from_raw_mode(bits.into()));
        // No umask holds this call back, and the host may have other users.
        let mode = mode - ((Mode::WGRP | Mode::WOTH) - former - top);
        if is_folder && (asked & former).contains(Mode::SGID) {
            // A jail lets nothing set that bit, and the folder's group must not lose it unasked.
            ensure(mode | Mode::SGID == former, Errno::PERM)?;
        } else {
            fs::fchmod(&file, mode)?;
        }
    }
    if times != [None; 2] {
        let [last_access, last_modification] = times.map(|time| match time {
            Some(time) => {
                Timespec { tv_sec: time.div_euclid(SECOND), tv_nsec: time.rem_euclid(SECOND) }
            }
            None => Timespec { tv_sec: 0, tv_nsec: fs::UTIME_OMIT },
        });
        fs::futimens(&file, &Timestamps { last_access, last_modification })?;
    }
    Ok(Answer { attributes: root.describe(&file)?, former: before.version, ..Answer::default() })
}

fn nanoseconds(time: StatxTimestamp) -> i64 {
    time.tv_sec.saturating_mul(SECOND).saturating_add(time.tv_nsec.into())
}

fn scramble(value: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}
