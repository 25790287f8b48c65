//! Unpacking an archive from the host into the guest's files.

use abi::archive::{Entry, Kind, MAX_ENTRY};
use abi::message::{self, Reply};

use super::file_failure;
use super::stream::Incoming;
use crate::fs::{Body, Caller, Content, Directory, Follow, Inode};
use crate::mm::oom;
use crate::prelude::*;
use crate::time::{SECOND, Timespec};

pub async fn import(root: Vec<u8>, stream: Incoming) -> Reply {
    // Adding to a directory changes its time, so directories get theirs last.
    let mut directories = Vec::new();
    while let Some(entry) = next_entry(&stream).await.map_err(|errno| file_failure(&root, errno))? {
        let path = below(&root, &entry.path);
        let inode = unpack(&root, &path, &entry, &stream)
            .await
            .map_err(|errno| file_failure(&path, errno))?;
        directories.extend(inode.filter(|inode| inode.is_directory()).map(|inode| (inode, entry)));
    }
    directories.iter().for_each(|(inode, entry)| describe(inode, entry));
    Ok(())
}

/// The path of an entry in an archive whose root is `root`.
pub(super) fn below(root: &[u8], path: &[u8]) -> Vec<u8> {
    let separator: &[u8] =
        if root.is_empty() || path.is_empty() || root.ends_with(b"/") { b"" } else { b"/" };
    [root, separator, path].concat()
}

async fn next_entry(stream: &Incoming) -> Result<Option<Entry>> {
    let mut bytes = Vec::new();
    let mut keep = |piece: &[u8]| {
        bytes.extend_from_slice(piece);
        Ok(piece.len())
    };
    match stream.feed(size_of::<u32>() as u64, &mut keep).await {
        Err(ENODATA) if bytes.is_empty() => return Ok(None),
        outcome => outcome?,
    }
    let length = u32::read_from_bytes(&bytes)
        .ok()
        .filter(|&length| length as usize <= MAX_ENTRY)
        .ok_or(EINVAL)?;
    let mut bytes = crate::io::VecSink::new(length as usize);
    stream.feed(length.into(), |piece| crate::io::Sink::put_some(&mut bytes, piece)).await?;
    message::decode(&bytes.bytes).map(Some).ok_or(EINVAL)
}

/// Makes what `entry` describes, and returns it unless it was there before.
async fn unpack(
    root: &[u8],
    path: &[u8],
    entry: &Entry,
    stream: &Incoming,
) -> Result<Option<Rc<Inode>>> {
    ensure(oom::room_for_files() > 0, ENOSPC)?;
    let caller = Caller { umask: 0o022, ..Caller::kernel() };
    if entry.path.is_empty()
        && let Some(end) =
            path.strip_suffix(b"/").unwrap_or(path).iter().rposition(|&byte| byte == b'/')
    {
        caller.make_directories(&path[..=end])?;
    }
    if entry.kind == Kind::Folder
        && caller.resolve(path, Follow::Yes).is_ok_and(|inode| inode.is_directory())
    {
        return Ok(None);
    }
    let at = caller.locate(path)?;
    match caller.remove(&at, false) {
        Err(ENOENT) => {}
        outcome => outcome?,
    }
    let (kind, body) = match &entry.kind {
        Kind::Folder => (S_IFDIR, Body::Directory(Directory::default())),
        Kind::File { .. } => (S_IFREG, Body::Regular(Content::default())),
        Kind::Symlink { target } => (S_IFLNK, Body::Symlink(target.as_slice().into())),
        Kind::Fifo => (S_IFIFO, Body::Fifo(RefCell::default())),
        Kind::HardLink { target } => {
            return caller
                .link(&caller.resolve(&below(root, target), Follow::No)?, &at)
                .map(|()| None);
        }
        Kind::Removed => return Err(EINVAL),
    };
    let inode = caller.create(&at, kind | 0o777, body)?;
    if let Kind::File { size } = entry.kind {
        stream.feed(size, |mut piece| inode.write(inode.size(), &mut piece)).await?;
    }
    describe(&inode, entry);
    Ok(Some(inode))
}

fn describe(inode: &Inode, entry: &Entry) {
    let second = SECOND as i64;
    let time = Timespec {
        seconds: entry.modified.div_euclid(second),
        fraction: entry.modified.rem_euclid(second),
    };
    inode.change(|metadata| {
        metadata.mode = metadata.mode & S_IFMT | u32::from(entry.mode) & 0o7777;
        (metadata.uid, metadata.gid, metadata.accessed, metadata.modified) =
            (entry.uid, entry.gid, time, time);
    });
}
