//! Sending the guest's files to the host as an archive.

use abi::archive::{Entry, Kind, attributes_record};
use abi::message::Reply;
use abi::packet::MAX_PAYLOAD;

use super::import::below;
use super::{file_failure, holes};
use crate::channel::stream::Outgoing;
use crate::fs::dev;
use crate::io::VecSink;
use crate::prelude::*;
use crate::vfs::mount::Maker;
use crate::vfs::{Caller, Change, Follow, Inode, InodeId, Link, Metadata, Origin, Path};

/// The most that is sent of a file that is made as it is read.
const MAX_GENERATED: usize = 4 << 20;

/// What an archive tells.
#[derive(Clone, Copy, PartialEq)]
pub enum Scope {
    Everything,
    /// What differs from the image.
    Changes,
    /// The same, without the holes in files.
    PackedChanges,
    /// Names without content, down to a depth.
    Names {
        follows: bool,
        depth: u32,
    },
}

/// A name that is still to be sent.
struct Item {
    path: Vec<u8>,
    /// None if the name has been removed.
    inode: Option<Path>,
    /// Whether the host knows what the image has here, and wants only the difference.
    changes_only: bool,
    /// How many levels below it are wanted.
    depth: u32,
}

struct Exporter {
    stream: Outgoing,
    is_listing: bool,
    packs_holes: bool,
    /// Whether the files that programs have hidden under mounts are sent, in place of those on top.
    looks_under_mounts: bool,
    /// A stack, so that a deep tree needs no deep recursion.
    items: Vec<Item>,
    /// The path under which each file with several names was first sent.
    sent: BTreeMap<InodeId, Vec<u8>>,
}

pub async fn export(root: Vec<u8>, scope: Scope, stream: Outgoing) -> Reply {
    let (is_listing, follow, depth) = match scope {
        Scope::Names { follows: true, depth } => (true, Follow::Yes, depth),
        Scope::Names { follows: false, depth } => (true, Follow::No, depth),
        Scope::Everything | Scope::Changes | Scope::PackedChanges => (false, Follow::Yes, u32::MAX),
    };
    let inode =
        Caller::kernel().reach(&root, follow).map_err(|errno| file_failure(&root, errno))?;
    let is_stored_folder = inode.is_directory() && inode.superblock.file_system.stores_files();
    if !(is_listing || is_stored_folder || inode.content().is_some() || inode.kind() == S_IFIFO) {
        return send_generated(&inode, &stream).await.map_err(|errno| file_failure(&root, errno));
    }
    let packs_holes = scope == Scope::PackedChanges;
    let changes_only = packs_holes || scope == Scope::Changes;
    let items = vec![Item { path: Vec::new(), inode: Some(inode), changes_only, depth }];
    let mut exporter = Exporter {
        stream,
        is_listing,
        packs_holes,
        looks_under_mounts: changes_only,
        items,
        sent: BTreeMap::new(),
    };
    while let Some(item) = exporter.items.pop() {
        exporter
            .send(&item)
            .await
            .map_err(|errno| file_failure(&below(&root, &item.path), errno))?;
    }
    Ok(())
}

/// Sends a file of `/proc` or `/sys`, whose size is known only once it has been read. Of the devices,
/// only `/dev/null` has an end.
async fn send_generated(inode: &Rc<Inode>, stream: &Outgoing) -> Result {
    let is_null = inode.kind() == S_IFCHR && inode.ops().device() == dev::NULL;
    ensure(inode.kind() == S_IFREG || is_null, EOPNOTSUPP)?;
    let (file, mut text) = (inode.clone().open(O_RDONLY)?, VecSink::new(MAX_GENERATED + PAGE_SIZE));
    while file.try_read(None, &mut text)? > 0 {
        ensure(text.bytes.len() <= MAX_GENERATED, EFBIG)?;
    }
    let entry = entry_of(inode, Vec::new(), Kind::File { size: text.bytes.len() as u64 });
    stream.send_all(&entry.to_record()).await?;
    stream.send_all(&text.bytes).await
}

fn entry_of(inode: &Inode, path: Vec<u8>, kind: Kind) -> Entry {
    let Metadata { mode, uid, gid, modified, .. } = inode.metadata();
    let (mode, modified) = ((mode & 0o7777) as u16, modified.to_signed_nanoseconds());
    Entry { path, kind, mode, uid, gid, modified }
}

impl Exporter {
    async fn send(&mut self, item: &Item) -> Result {
        ensure(item.path.len() < PATH_MAX as usize, ENAMETOOLONG)?;
        let path = item.path.clone();
        let Some(inode) = &item.inode else {
            let entry = Entry { path, kind: Kind::Removed, mode: 0, uid: 0, gid: 0, modified: 0 };
            return self.stream.send_all(&entry.to_record()).await;
        };
        inode.refresh();
        if inode.is_directory() && item.depth > 0 {
            self.descend(item, inode)?;
        }
        let Some(kind) = self.kind(item, inode) else { return Ok(()) };
        let (mut entry, mut attributes) = (entry_of(inode, path, kind), inode.attributes());
        attributes.retain(|(name, _)| !self.is_listing || name.starts_with(b"user."));
        let mut runs = None;
        if let Kind::File { size } = &mut entry.kind
            && self.packs_holes
            && let Some(found) = holes::runs(inode, *size)
        {
            attributes.push(holes::mark(*size));
            *size = holes::packed_size(runs.insert(found));
        }
        if !(attributes.is_empty() || matches!(entry.kind, Kind::HardLink { .. })) {
            self.stream.send_all(&attributes_record(&attributes)).await?;
        }
        self.stream.send_all(&entry.to_record()).await?;

        if let Some(runs) = runs {
            for run in runs {
                self.stream.send_all(&holes::head(&run)).await?;
                self.send_content(inode, run).await?;
            }
        } else if let (Kind::File { size }, false) = (entry.kind, self.is_listing) {
            self.send_content(inode, 0..size).await?;
        }
        Ok(())
    }

    async fn send_content(&self, inode: &Inode, range: Range<u64>) -> Result {
        for position in range.clone().step_by(MAX_PAYLOAD) {
            let content = inode.content().ok_or(EINVAL)?;
            let length = (range.end - position).min(MAX_PAYLOAD as u64) as usize;
            let mut bytes = content.read_exactly(position, length)?;
            // A process may have shortened the file since its size was sent.
            bytes.resize(length, 0);
            self.stream.send_all(&bytes).await?;
        }
        Ok(())
    }

    /// What to send for `inode`, if anything. Devices and sockets mean nothing outside.
    fn kind(&mut self, item: &Item, inode: &Inode) -> Option<Kind> {
        let kind = match (inode.content(), inode.ops().follow_link()) {
            _ if inode.is_directory() => return Some(Kind::Folder),
            _ if item.changes_only && inode.is_pristine() => return None,
            (Some(content), _) => Kind::File { size: content.size() },
            (_, Ok(Link::Path(target))) => Kind::Symlink { target: target.to_vec() },
            _ if inode.kind() == S_IFIFO => Kind::Fifo,
            _ => return self.is_listing.then_some(Kind::File { size: 0 }),
        };
        if inode.metadata().links > 1 && !self.is_listing {
            let first = self.sent.entry(inode.id()).or_insert_with(|| item.path.clone());
            if *first != item.path {
                return Some(Kind::HardLink { target: first.clone() });
            }
        }
        Some(kind)
    }

    fn descend(&mut self, item: &Item, inode: &Path) -> Result {
        let directory = inode.directory()?;
        let entries = match item.changes_only.then(|| directory.changes()).flatten() {
            Some(changes) => changes,
            None => {
                let found = |name: Vec<u8>| match inode.child(&name) {
                    // The host has just removed it from a volume.
                    Err(ENOENT) => None,
                    child => Some(child.map(|child| Change {
                        name: name.into(),
                        origin: Origin::Image,
                        inode: Some(child),
                    })),
                };
                inode.names()?.into_iter().filter_map(found).collect::<Result<_>>()?
            }
        };
        for Change { name, origin, inode: child } in entries.into_iter().rev() {
            let child = child.map(|child| Path { inode: child, mount: inode.mount.clone() });
            let top = child.clone().map(Path::topmost);
            let cover = top.as_ref().map(|it| &it.mount).filter(|it| !Rc::ptr_eq(it, &inode.mount));
            let is_programs = cover.is_some_and(|it| it.maker == Maker::Program);
            let stores_files =
                cover.is_some_and(|it| it.root.superblock.file_system.stores_files());
            let looks_under = is_programs && self.looks_under_mounts;
            // What a program has put in a mount of its own belongs to the folder, as it does to `cp`.
            let is_mount = cover.is_some() && !looks_under && !(is_programs && stores_files);
            let child = if looks_under { child } else { top };
            if is_mount && !self.is_listing {
                continue;
            }
            let depth = if is_mount { 0 } else { item.depth - 1 };
            let (path, changes_only) =
                (below(&item.path, &name), item.changes_only && origin == Origin::Image);
            self.items.extend(child.map(|child| Item {
                path: path.clone(),
                inode: Some(child),
                changes_only,
                depth,
            }));
            if origin == Origin::Replaced {
                self.items.push(Item { path, inode: None, changes_only, depth });
            }
        }
        Ok(())
    }
}
