//! Tells inotify of the host's changes, which are found by listing the watched folders again and again.

use abi::volume::{Attributes, FileId, Version};
use frame::clock::monotonic;

use super::folder::Folder;
use super::{LIFETIME, Node};
use crate::prelude::*;
use crate::sched::{self, Alarm};
use crate::vfs::{FileKey, Inode};

/// A large tree is looked at so seldom that this takes no more than a tenth of the time.
const PAUSE_FACTOR: u64 = 9;

frame::global! {
    /// The volumes' inodes that programs watch. While there are any, a service looks at them.
    static WATCHED: RefCell<BTreeMap<FileKey, Rc<Inode>>> = RefCell::default();
    /// What was last seen of those, or of the folders that hold them.
    static SEEN: RefCell<BTreeMap<FileKey, (Rc<Inode>, Seen)>> = RefCell::default();
}

/// A folder's entries. A file that is mounted by itself has one, with no name.
type Seen = BTreeMap<Box<[u8]>, Stamp>;

#[derive(Clone, Copy, PartialEq)]
struct Stamp {
    id: FileId,
    /// None for a folder, whose own watch tells what changes in it.
    version: Option<Version>,
}

impl From<&Attributes> for Stamp {
    fn from(attributes: &Attributes) -> Self {
        let is_folder = attributes.kind() == S_IFDIR;
        Self { id: attributes.id, version: (!is_folder).then_some(attributes.version) }
    }
}

pub fn add(inode: &Rc<Inode>) {
    let subject = subject(inode);
    if !SEEN.borrow().contains_key(&subject.key()) {
        let Some(seen) = look(&subject) else { return };
        SEEN.borrow_mut().insert(subject.key(), (subject, seen));
    }
    if WATCHED.borrow().is_empty() {
        sched::spawn_service(poll());
    }
    WATCHED.borrow_mut().insert(inode.key(), inode.clone());
}

/// The watchers have heard of this change already.
pub fn note_own_change(folder: &Inode, name: &[u8], attributes: Option<&Attributes>) {
    if let Some((_, seen)) = SEEN.borrow_mut().get_mut(&folder.key()) {
        match attributes {
            Some(attributes) => seen.insert(name.into(), attributes.into()),
            None => seen.remove(name),
        };
    }
}

/// What has to be looked at for a watch on `inode`.
fn subject(inode: &Rc<Inode>) -> Rc<Inode> {
    let folder = inode.ancestors().next().filter(|it| it.shares_file_system_with(inode));
    folder.filter(|_| !inode.is_directory()).unwrap_or(inode.clone())
}

fn look(subject: &Inode) -> Option<Seen> {
    let Some(folder) = subject.downcast::<Folder>() else {
        let node = Node::of(subject)?;
        node.outdate();
        subject.ops().refresh(subject);
        return Some([(Box::default(), Stamp::from(&node.attributes()))].into());
    };
    match folder.is_on_host.then(|| folder.names.fetch(&folder.node, 0, u32::MAX))? {
        Ok(listing) if listing.is_whole() => Some(
            listing.entries(0).map(|(_, it)| (it.name.into(), (&it.attributes).into())).collect(),
        ),
        Err(ENOENT | ENOTDIR) => Some(Seen::new()),
        _ => None,
    }
}

async fn poll() {
    let mut pause = LIFETIME / 2;
    loop {
        let task = sched::current();
        let _alarm = Alarm::set(crate::time::after(pause), Rc::<sched::Task>::downgrade(&task));
        sched::park().await;

        WATCHED.borrow_mut().retain(|_, inode| inode.is_watched());
        let subjects =
            BTreeMap::from_iter(WATCHED.borrow().values().map(subject).map(|it| (it.key(), it)));
        SEEN.borrow_mut().retain(|key, _| subjects.contains_key(key));
        if subjects.is_empty() {
            return;
        }
        let started = monotonic();
        for (key, subject) in subjects {
            let Some(now) = look(&subject) else { continue };
            let before = SEEN.borrow_mut().remove(&key);
            before.inspect(|(_, before)| compare(&subject, before, &now));
            SEEN.borrow_mut().insert(key, (subject, now));
        }
        pause = (LIFETIME / 2).max(PAUSE_FACTOR * monotonic().saturating_sub(started));
    }
}

fn compare(subject: &Inode, before: &Seen, now: &Seen) {
    let Some(Node { volume, .. }) = Node::of(subject) else { return };
    let is_hidden =
        |name| subject.downcast::<Folder>().is_some_and(|it| it.own.get(name).is_some());
    let added = now.keys().filter(|name| !before.contains_key(*name));
    for name in before.keys().chain(added).filter(|name| !is_hidden(name)) {
        let (old, new) = (before.get(name), now.get(name));
        if old == new {
            continue;
        }
        let is_same_file = old.zip(new).is_some_and(|(old, new)| old.id == new.id);
        let tell = |events: &[u32], stamp: &Stamp| {
            let flag = if stamp.version.is_none() { IN_ISDIR } else { 0 };
            let events = events.iter().filter(|_| subject.is_directory());
            events.for_each(|event| subject.notify_name(event | flag, name));
        };
        if let Some(inode) = old.and_then(|old| volume.find_inode(old.id, |_| true)) {
            Node::of(&inode).inspect(|node| node.outdate());
            let events = if is_same_file {
                [IN_MODIFY, IN_CLOSE_WRITE]
            } else {
                [IN_ATTRIB, IN_DELETE_SELF]
            };
            events.into_iter().for_each(|event| inode.notify_self(event));
        }
        match (old, new) {
            (_, Some(new)) if is_same_file => tell(&[IN_MODIFY, IN_CLOSE_WRITE], new),
            (Some(old), None) => tell(&[IN_DELETE], old),
            (Some(_), Some(new)) => tell(&[IN_MOVED_TO], new),
            (None, Some(new)) if new.version.is_none() => tell(&[IN_CREATE], new),
            (None, Some(new)) => tell(&[IN_CREATE, IN_MODIFY, IN_CLOSE_WRITE], new),
            (None, None) => {}
        }
    }
}
