//! Reads a tar's members as nodes of a tree.

use std::ffi::OsStr;
use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use tar::{Archive, Entry, EntryType, Header};
use thawbox::image::{
    Attributes, Device, Kind, Metadata, Node, Spool, Timestamp, is_attribute_of_root,
};

use crate::limits::Quota;
use crate::pax::{self, Records};
use crate::stream::Stream;
use crate::{Error, Result};

pub enum Member {
    Node(Node),
    HardLink(PathBuf),
}

/// Gives `take` each member of the tar called `what`. Says whether the tar has its end marker.
pub fn read(
    stream: &Stream,
    what: &str,
    (quota, scratch): (&Quota, &Path),
    mut take: impl FnMut(&Path, Member) -> Result<()>,
) -> Result<bool> {
    let failed = Error::reading(what);
    let mut archive = Archive::new(stream);
    let mut entries = archive.entries_with_seek().map_err(failed)?;
    let mut expanded = None;
    loop {
        stream.allow(0);
        let is_first = stream.position() == 0;
        let mut entry = match entries.next() {
            None => return stream.reach(stream.position()).map_err(failed),
            Some(Ok(entry)) => entry,
            Some(Err(cause)) => return Err(explain(failed(cause), stream, is_first, what)),
        };
        let records = pax::records(&mut entry, stream).map_err(failed)?;
        let name = |key: &str, own: &[u8]| {
            PathBuf::from(OsStr::from_bytes(records.get(key.as_bytes()).map_or(own, Vec::as_slice)))
        };
        let path = name("path", &entry.path_bytes());
        let metadata = metadata(entry.header(), &records).map_err(failed)?;
        let target = || name("linkpath", &entry.link_name_bytes().unwrap_or_default());
        let size = entry.size();
        let kind = match entry.header().entry_type() {
            EntryType::Link => {
                take(&path, Member::HardLink(target()))?;
                continue;
            }
            EntryType::Directory => Kind::Folder,
            // Before POSIX, only the slash told a folder.
            EntryType::Regular if path.as_os_str().as_bytes().ends_with(b"/") => Kind::Folder,
            EntryType::Regular | EntryType::Continuous => {
                if !stream.is_counted() || size > quota.limits.bytes {
                    quota.add_bytes(size)?;
                }
                Kind::File(stream.content(entry.raw_file_position(), size).map_err(failed)?)
            }
            EntryType::GNUSparse => {
                quota.add_bytes(size)?;
                stream.allow(size);
                let spool = match &mut expanded {
                    Some(spool) => spool,
                    None => expanded.insert(Spool::new(
                        tempfile::tempfile_in(scratch).map_err(Error::file("write in", scratch))?,
                    )),
                };
                Kind::File(spool.append(&mut entry).map_err(failed)?)
            }
            EntryType::Symlink => {
                quota.add_text(&target())?;
                Kind::Symlink(target())
            }
            EntryType::Fifo => Kind::Fifo,
            EntryType::Char => Kind::CharDevice(device(&entry).map_err(failed)?),
            EntryType::Block => Kind::BlockDevice(device(&entry).map_err(failed)?),
            // A comment for the whole archive, or its label.
            other if matches!(other.as_byte(), b'g' | b'V') => {
                quota.add_file()?;
                continue;
            }
            _ => return Err(Error::damaged(what, format!("{path:?} is of an unknown kind"))),
        };
        let mode = if matches!(kind, Kind::Symlink(_)) { 0o777 } else { metadata.mode };
        let (metadata, attributes) = (Metadata { mode, ..metadata }, attributes(&records));
        quota.add_attributes(&attributes)?;
        take(&path, Member::Node(Node { kind, metadata, attributes }))?;
    }
}

/// The tar library takes a missing or foreign header for one with a wrong number in it.
fn explain(error: Error, stream: &Stream, is_first: bool, what: &str) -> Error {
    match (error, stream.reach(stream.position())) {
        (Error::Damaged { .. }, Ok(_)) if is_first && stream.position() == 512 => {
            Error::Unsupported(format!("{what} is not a tar archive, plain, gzip or zstd"))
        }
        (Error::Damaged { .. }, Ok(false)) => Error::truncated(what),
        (error, _) => error,
    }
}

fn metadata(header: &Header, records: &Records) -> io::Result<Metadata> {
    let text = |key: &str| str::from_utf8(records.get(key.as_bytes())?).ok();
    // Some writers leave blank what they do not know.
    let id = |key, own: io::Result<u64>| {
        let id = text(key).and_then(|it| it.parse().ok()).or(own.ok());
        u32::try_from(id.unwrap_or(0)).map_err(io::Error::other)
    };
    if records.keys().any(|key| key.starts_with(b"GNU.sparse.")) {
        let what = "sparse files in POSIX tars are not supported; pack it without --sparse";
        return Err(io::Error::other(Error::Unsupported(what.into())));
    }
    let whole = Timestamp { seconds: header.mtime().unwrap_or(0) as i64, nanoseconds: 0 };
    Ok(Metadata {
        mode: (header.mode().unwrap_or(0o644) & 0o7777) as u16,
        uid: id("uid", header.uid())?,
        gid: id("gid", header.gid())?,
        modified: text("mtime").and_then(time).unwrap_or(whole),
    })
}

fn attributes(records: &Records) -> Attributes {
    let named = records
        .iter()
        .filter_map(|(key, value)| Some((key.strip_prefix(b"SCHILY.xattr.")?, value)));
    named
        .filter(|it| is_attribute_of_root(it.0))
        .map(|(name, value)| (name.into(), value.clone()))
        .collect()
}

/// Seconds with a decimal fraction.
fn time(text: &str) -> Option<Timestamp> {
    let (seconds, fraction) = text.split_once('.').unwrap_or((text, ""));
    let (seconds, nanoseconds): (i64, u32) =
        (seconds.parse().ok()?, format!("{fraction:0<9.9}").parse().ok()?);
    Some(match text.starts_with('-') && nanoseconds > 0 {
        true => {
            Timestamp { seconds: seconds.checked_sub(1)?, nanoseconds: 1_000_000_000 - nanoseconds }
        }
        false => Timestamp { seconds, nanoseconds },
    })
}

fn device(entry: &Entry<impl Read>) -> io::Result<Device> {
    let (major, minor) = (entry.header().device_major()?, entry.header().device_minor()?);
    Ok(Device { major: major.unwrap_or(0), minor: minor.unwrap_or(0) })
}
