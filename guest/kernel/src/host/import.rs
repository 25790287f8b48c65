//! Unpacking an archive from the host into the guest's files: all of it, or none.
//!
//! A file gets its name only when its content is whole, and the old names are put back after a
//! failure. Files that were there get their new content last, when nothing can fail any more.

use abi::archive::{Attribute, Entry, Kind, Record};
use abi::message::{self, Reply};

use super::{file_failure, holes, names};
use crate::channel::stream::Incoming;
use crate::fs::pipe::Fifo;
use crate::mm;
use crate::prelude::*;
use crate::time::Timespec;
use crate::vfs::{Caller, Follow, Inode, InodeId, Link, Location, NewInode, PAGE, Pages, usage};

/// What becomes of the files that are there.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum Mode {
    /// A folder stays as it is, and a file keeps its extended attributes.
    #[default]
    Add,
    /// They become all that their entries say, and can be removed. That is never undone.
    Match,
}

/// What an import has done so far, and what it has put off.
#[derive(Default)]
struct Import {
    mode: Mode,
    /// Each new name, its inode, and the one that had the name before.
    named: Vec<(Location, Rc<Inode>, Option<Rc<Inode>>)>,
    /// Files that stay, with their new content unless it is the same.
    rewritten: BTreeMap<InodeId, (Rc<Inode>, Option<Pages>, Entry)>,
    /// Adding to a directory changes its time, so directories get theirs last.
    directories: Vec<(Rc<Inode>, Entry)>,
    /// The extended attributes of the entry that is being unpacked.
    attributes: Vec<Attribute>,
    /// Those of the files before it, which get them once nothing can fail.
    marked: Vec<(Rc<Inode>, Vec<Attribute>)>,
}

pub async fn import(root: Vec<u8>, mode: Mode, stream: &Incoming) -> Reply {
    let mut import = Import { mode, ..Import::default() };
    match import.receive(&root, stream).await {
        Ok(()) => import.commit(),
        Err(failure) => {
            import.undo();
            Err(failure)
        }
    }
}

/// The path of an entry in an archive whose root is `root`.
pub(super) fn below(root: &[u8], path: &[u8]) -> Vec<u8> {
    let separator: &[u8] =
        if root.is_empty() || path.is_empty() || root.ends_with(b"/") { b"" } else { b"/" };
    [root, separator, path].concat()
}

/// Makes the directories above `path`, where they are missing.
pub(super) fn make_parents(caller: &Caller, path: &[u8]) -> Result {
    let end = path.strip_suffix(b"/").unwrap_or(path).iter().rposition(|&byte| byte == b'/');
    end.map_or(Ok(()), |end| caller.make_directories(&path[..=end]).map(drop))
}

/// What the next record is, and its bytes.
async fn next_record(stream: &Incoming) -> Result<Option<(Record, Vec<u8>)>> {
    let mut bytes = Vec::new();
    let mut keep = |piece: &[u8]| {
        bytes.extend_from_slice(piece);
        Ok(piece.len())
    };
    match stream.feed(size_of::<u32>() as u64, &mut keep).await {
        Err(ENODATA) if bytes.is_empty() && !stream.is_cut() => return Ok(None),
        outcome => outcome?,
    }
    let (record, length) = bytes.try_into().ok().and_then(Record::announced_by).ok_or(EINVAL)?;
    let mut bytes = crate::io::VecSink::new(length);
    stream.feed(length as u64, |piece| crate::io::Sink::put_some(&mut bytes, piece)).await?;
    Ok(Some((record, bytes.bytes)))
}

async fn read_content(stream: &Incoming, size: u64) -> Result<Pages> {
    let content = Pages::default();
    content.check_room(0..size.div_ceil(PAGE))?;
    stream.feed(size, |piece| content.append(piece)).await?;
    Ok(content)
}

impl Import {
    async fn receive(&mut self, root: &[u8], stream: &Incoming) -> Reply {
        let failed = |errno| file_failure(root, errno);
        while let Some((record, bytes)) = next_record(stream).await.map_err(failed)? {
            if record == Record::Attributes {
                usage::make_room_to_pin().map_err(failed)?;
                self.attributes = message::decode(&bytes).ok_or_else(|| failed(EINVAL))?;
                continue;
            }
            let entry: Entry = message::decode(&bytes).ok_or_else(|| failed(EINVAL))?;
            let path = below(root, &entry.path);
            if self.mode == Mode::Match {
                match (&entry.kind, Caller::kernel().resolve(&path, Follow::No)) {
                    (Kind::Removed, old) => {
                        old.map_or(Ok(()), |_| names::remove(&path))?;
                        continue;
                    }
                    (Kind::File { .. } | Kind::Folder, Ok(old)) => strip_attributes(&old),
                    _ => {}
                }
            }
            self.unpack(root, &path, entry, stream).await.map_err(|it| file_failure(&path, it))?;
            if !self.attributes.is_empty() {
                let inode = Caller::kernel().resolve(&path, Follow::No).map_err(failed)?;
                self.marked.push((inode, core::mem::take(&mut self.attributes)));
            }
        }
        Ok(())
    }

    async fn unpack(
        &mut self,
        root: &[u8],
        path: &[u8],
        entry: Entry,
        stream: &Incoming,
    ) -> Result {
        let size = if let Kind::File { size } = entry.kind { size } else { 0 };
        let is_match = self.mode == Mode::Match;
        let real_size = is_match.then(|| holes::take_mark(&mut self.attributes)).flatten();
        let content = match real_size {
            Some(real_size) => holes::unpack(stream, size, real_size).await?,
            None => read_content(stream, size).await?,
        };

        let caller = Caller { umask: 0o022, ..Caller::kernel() };
        if entry.path.is_empty() {
            make_parents(&caller, path)?;
        }
        if entry.kind == Kind::Folder
            && let Ok(old) = caller.resolve(path, Follow::Yes)
            && old.is_directory()
        {
            self.directories.extend(is_match.then_some((old, entry)));
            return Ok(());
        }
        let (at, old) = (caller.locate(path)?, caller.resolve(path, Follow::No).ok());
        if let Some(old) = old.as_ref().filter(|old| real_size.is_none() && can_take(old, &entry)) {
            // So that copying a folder again needs room only for what has changed.
            let content =
                Some(content).filter(|new| old.content().is_some_and(|old| !new.equals(old)));
            self.rewritten.insert(old.id(), (old.clone(), content, entry));
            return Ok(());
        }

        let make = |kind, new| caller.create(&at, kind | 0o777, new);
        let make = || match &entry.kind {
            Kind::Folder => make(S_IFDIR, NewInode::Directory),
            Kind::File { .. } => make(S_IFREG, NewInode::File(content)),
            Kind::Symlink { target } => make(S_IFLNK, NewInode::Symlink(target.as_slice().into())),
            Kind::Fifo => make(S_IFIFO, NewInode::Special(Box::new(Fifo::default()))),
            Kind::HardLink { target } => {
                let first = caller.reach(&below(root, target), Follow::No)?;
                caller.link(&first, &at).map(|()| first.inode)
            }
            Kind::Removed => Err(EINVAL),
        };
        if old.is_some() {
            caller.remove(&at, false)?;
        }
        let inode = make().inspect_err(|_| old.iter().for_each(|old| _ = at.restore(old)))?;
        self.named.push((at, inode.clone(), old));
        if !matches!(entry.kind, Kind::HardLink { .. }) {
            describe(&inode, &entry);
            inode.notify(IN_ATTRIB);
        }
        match entry.kind {
            Kind::Folder => self.directories.push((inode, entry)),
            Kind::File { .. } => notify_written(&inode),
            _ => {}
        }
        Ok(())
    }

    fn commit(self) -> Reply {
        for (inode, content, entry) in self.rewritten.into_values() {
            if let Some(content) = content {
                inode.replace_content(content).map_err(|it| file_failure(&inode.path(), it))?;
            }
            describe(&inode, &entry);
            notify_written(&inode);
        }
        for (inode, attributes) in self.marked {
            for (name, value) in attributes {
                // A volume keeps none, and the content is what matters.
                let _ = inode.set_attribute(&Default::default(), &name, Some(value), 0);
            }
        }
        self.directories.iter().for_each(|(inode, entry)| describe(inode, entry));
        Ok(())
    }

    /// A name that a program has taken over meanwhile, or a folder that it has used, stays.
    fn undo(self) {
        let caller = Caller::kernel();
        for (at, inode, old) in self.named.into_iter().rev() {
            let is_untouched = caller.find(&at).is_ok_and(|now| Rc::ptr_eq(&now, &inode));
            if is_untouched && caller.remove(&at, inode.is_directory()).is_ok() {
                old.inspect(|old| _ = at.restore(old));
            }
        }
    }
}

/// Whether the entry's content goes into `old` itself, where its other names and its descriptors
/// see it. Loaded code must not change under its process. And the names in a folder may have been
/// one file only in an earlier copy. A link stays if it is the same, as the standby may rely on it.
fn can_take(old: &Rc<Inode>, entry: &Entry) -> bool {
    if let (Ok(Link::Path(old)), Kind::Symlink { target }) = (old.ops().follow_link(), &entry.kind)
    {
        return old == target;
    }
    matches!(entry.kind, Kind::File { .. })
        && old.content().is_some_and(|it| it.is_writable())
        && !(old.was_mapped() && mm::is_mapped_privately(old))
        && (entry.path.is_empty() || old.metadata().links == 1)
}

fn strip_attributes(inode: &Inode) {
    inode.attributes().iter().for_each(|(name, _)| inode.store_attribute(name, None));
}

fn notify_written(inode: &Inode) {
    [IN_MODIFY, IN_CLOSE_WRITE].into_iter().for_each(|event| inode.notify(event));
}

fn describe(inode: &Inode, entry: &Entry) {
    let time = Timespec::from_signed_nanoseconds(entry.modified);
    // Not every volume keeps these, and the content is what matters.
    let _ = inode.try_change(|metadata| {
        metadata.mode = metadata.mode & S_IFMT | u32::from(entry.mode) & 0o7777;
        (metadata.uid, metadata.gid, metadata.accessed, metadata.modified) =
            (entry.uid, entry.gid, time, time);
        metadata.co_owner.take_if(|_| entry.uid != 0);
    });
}
