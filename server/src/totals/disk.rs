//! The total for disk: that of the sandboxes that run, and of those that the node has stored.

use std::collections::{HashMap, HashSet};
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Mutex, Weak};
use std::time::{Duration, Instant, SystemTime};

use thawbox::{Error, Result, WorkerGroup};
use thawbox_units::show_size;

use crate::lock;

/// The folders that change whenever something is stored, resumed or removed.
const TELLTALES: [&str; 6] = [
    "paused/templates",
    "paused/records",
    "snapshots/templates",
    "snapshots/records",
    "builds/templates",
    "builds/steps",
];

/// How long a count holds if they have not changed: caches can appear without that.
const LONGEST: Duration = Duration::from_secs(60);

pub struct DiskTotal {
    pub bytes: u64,
    /// The node's.
    folder: PathBuf,
    /// On the file system of the guests' disks.
    disks: PathBuf,
    stored: AtomicU64,
    in_use: Mutex<Vec<Weak<InUse>>>,
    count: Mutex<Option<Count>>,
    is_outdated: AtomicBool,
}

/// The files that had names in the node's folder.
struct Count {
    time: Instant,
    /// When each of the telltales had last changed then.
    changed: [Option<SystemTime>; TELLTALES.len()],
    bytes: u64,
    inodes: HashSet<u64>,
}

/// The inode and size of each file of a snapshot that a sandbox runs from. They keep their room even
/// if the snapshot is removed.
pub struct InUse(Vec<(u64, u64)>);

impl DiskTotal {
    /// By default a quarter of the file system is left to templates, uploads and others.
    pub fn new(bytes: Option<u64>, folder: PathBuf, disks: &Path) -> Result<Self> {
        let disks = if disks.exists() { disks } else { &folder }.to_owned();
        let (size, _) = size_and_free(&disks)?;
        let ((stored, in_use, count, is_outdated), bytes) =
            (Default::default(), bytes.unwrap_or(size / 4 * 3));
        Ok(Self { bytes, folder, disks, stored, in_use, count, is_outdated })
    }

    /// Counts the node's snapshot or build `name` for as long as the result is held.
    pub fn note_use(&self, name: &str) -> Arc<InUse> {
        let entries = fs::read_dir(self.folder.join("snapshots/templates").join(name));
        let paths = entries.into_iter().flatten().flatten().map(|entry| entry.path());
        let is_saved =
            |it: &PathBuf| it.extension().is_some_and(|it| it == "snap" || it == "layer");
        let built = fs::read_dir(self.folder.join("builds/templates").join(name));
        let built = built.into_iter().flatten().flatten().map(|entry| entry.path());
        let files = paths.filter(is_saved).chain(built).flat_map(fs::metadata);
        let in_use = Arc::new(InUse(files.map(|it| (it.ino(), it.blocks() * 512)).collect()));
        lock(&self.in_use).push(Arc::downgrade(&in_use));
        in_use
    }

    /// The room of the files that are in use, and are not among those with `names`.
    fn nameless_bytes(&self, names: &HashSet<u64>) -> u64 {
        let (mut in_use, mut files) = (lock(&self.in_use), HashMap::new());
        in_use.retain(|it| it.upgrade().inspect(|it| files.extend(it.0.iter().copied())).is_some());
        files.into_iter().filter(|(inode, _)| !names.contains(inode)).map(|(_, bytes)| bytes).sum()
    }

    /// Has the next refresh count anew, since a volume has gone.
    pub fn count_again(&self) {
        self.is_outdated.store(true, Ordering::Relaxed);
    }

    pub fn used(&self, group: &WorkerGroup) -> u64 {
        self.stored.load(Ordering::Relaxed) + group.disk()
    }

    /// How much more can be stored, by a new count. It blocks.
    pub fn room(&self, group: &WorkerGroup) -> Result<u64> {
        lock(&self.count).take();
        self.refresh(group)?;
        Ok(self.bytes.saturating_sub(self.used(group)).min(self.spare()?))
    }

    /// What is free of the file system, less its last.
    fn spare(&self) -> Result<u64> {
        let (size, free) = size_and_free(&self.disks)?;
        Ok(free.saturating_sub(reserve(size)))
    }

    /// Says what is short and what to do, unless `more` bytes fit.
    pub fn check(&self, group: &WorkerGroup, more: u64) -> Result<(), String> {
        let used = self.used(group);
        (used.saturating_add(more) <= self.bytes).then_some(()).ok_or_else(|| {
            let [used, total] = [used, self.bytes].map(show_size);
            format!(
                "the server holds {used} of disk, and its total is {total}; remove some files, \
                 sandboxes or snapshots, or raise --total-disk"
            )
        })
    }

    /// Gives the guests what the stored sandboxes leave of the total, but never the last of the file
    /// system. It blocks.
    pub fn refresh(&self, group: &WorkerGroup) -> Result<()> {
        let Ok(mut count) = self.count.try_lock() else { return Ok(()) };
        let changed =
            TELLTALES.map(|it| self.folder.join(it).metadata().and_then(|it| it.modified()).ok());
        // Room that guests have freed in volumes shows only in a new count.
        let is_outdated =
            self.is_outdated.swap(false, Ordering::Relaxed) || group.volume_growth() < 0;
        count.take_if(|it| is_outdated || it.changed != changed || it.time.elapsed() > LONGEST);
        let (taken, (size, free)) = (group.disk(), size_and_free(&self.disks)?);
        // What guests have added to volumes moves from the group's count to this one.
        let mut growth = 0;
        let count = count.get_or_insert_with(|| {
            growth = group.volume_growth();
            let (bytes, inodes) = own_bytes(&self.folder);
            // What they did meanwhile may be in both.
            self.is_outdated.fetch_or(group.volume_growth() != growth, Ordering::Relaxed);
            Count { time: Instant::now(), changed, bytes, inodes }
        });
        self.stored.store(count.bytes + self.nameless_bytes(&count.inodes), Ordering::Relaxed);
        let possible = (taken.saturating_add_signed(-growth) + free).saturating_sub(reserve(size));
        group.limit_disk_beyond(
            growth,
            possible.min(self.bytes.saturating_sub(self.stored.load(Ordering::Relaxed))),
        );
        Ok(())
    }
}

fn reserve(size: u64) -> u64 {
    (size / 20).min(2 << 30)
}

fn size_and_free(folder: &Path) -> Result<(u64, u64)> {
    let status = rustix::fs::statvfs(folder).map_err(Error::file("measure", folder))?;
    let [size, free] =
        [status.f_blocks, status.f_bavail].map(|it| it.saturating_mul(status.f_frsize));
    Ok((size, free))
}

/// The room that removing `folder` would free, and all the inodes in it. A file that a template also
/// links to is not the node's.
fn own_bytes(folder: &Path) -> (u64, HashSet<u64>) {
    let (mut folders, mut links, mut bytes) = (vec![folder.to_owned()], HashMap::new(), 0);
    while let Some(folder) = folders.pop() {
        // What cannot be read has just been removed.
        for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
            let Ok(status) = entry.metadata() else { continue };
            let seen = links.entry(status.ino()).and_modify(|seen| *seen += 1).or_insert(1);
            if status.is_dir() {
                folders.push(entry.path());
            } else if *seen == status.nlink() {
                bytes += status.blocks() * 512;
            }
        }
    }
    (bytes, links.into_keys().collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_counts_once_and_only_if_all_its_names_are_the_nodes() {
        let store = tempfile::tempdir().unwrap();
        let path = |name| store.path().join(name);
        fs::create_dir_all(path("node/inner")).unwrap();
        for (name, link) in [("node/own", "node/inner/own"), ("image", "node/inner/image")] {
            fs::write(path(name), vec![1; 1 << 20]).unwrap();
            fs::hard_link(path(name), path(link)).unwrap();
        }
        assert_eq!(own_bytes(&path("node")).0, path("node/own").metadata().unwrap().blocks() * 512);
    }
}
