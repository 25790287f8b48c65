//! Mirrors host files into a tree, together with what they need to run.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::ffi::OsString;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Component, Path, PathBuf};
use std::rc::Rc;

use super::dpkg::Database;
use super::libraries::Libraries;
use super::loader_cache::{self, LoaderCache};
use super::search::{is_readable, list};
use crate::tree::MAX_LINKS;
use crate::{Content, Error, Kind, Metadata, Node, Result, Timestamp, Tree};

/// The kernel's own folders. Their content tells of the host, and the guest has its own.
pub(super) const KERNEL_FOLDERS: [&str; 3] = ["/dev", "/proc", "/sys"];

/// Adds host programs to a tree.
pub struct Collector {
    pub(super) tree: Tree,
    pub(super) libraries: Libraries,
    /// Read when the first package is asked for.
    pub(super) dpkg: Option<Rc<Database>>,
    /// The Debian packages that were added.
    pub(super) packages: BTreeSet<String>,
    /// Whether one of those that were asked for installs packages.
    pub(super) wants_database: bool,
    /// Host folders already mirrored. None of these paths has a link in it.
    folders: HashSet<PathBuf>,
    /// Host files whose needs have been seen to.
    pub(super) inspected: HashSet<PathBuf>,
    /// The first path of each host file with several names, by device and inode number.
    hard_links: HashMap<(u64, u64), PathBuf>,
}

impl Collector {
    /// Starts from what `tree` holds.
    pub fn new(tree: Tree) -> Self {
        Self {
            tree,
            libraries: Libraries::of_host(),
            dpkg: None,
            packages: BTreeSet::new(),
            wants_database: false,
            folders: HashSet::new(),
            inspected: HashSet::new(),
            hard_links: HashMap::new(),
        }
    }

    /// Makes what installing the programs would have made, such as their settings and the dynamic
    /// loader's cache, and returns the tree.
    pub fn finish(mut self) -> Result<Tree> {
        self.finish_packages()?;
        self.set_up_accounts()?;
        self.open_roots_home()?;
        let Self { mut tree, libraries: Libraries { mut cache, .. }, .. } = self;
        cache.retain(|path| tree.follow(path).is_some());
        let own = tree.follow(loader_cache::PATH).and_then(Node::content);
        let own = own.map(|content| content.read(loader_cache::MAX_SIZE)).transpose()?;
        let mut merged = own.and_then(|bytes| LoaderCache::decode(&bytes)).unwrap_or_default();
        merged.extend(cache);
        tree.insert(loader_cache::PATH, Node::file(merged.encode()))?;
        Ok(tree)
    }

    /// Lets every user reach the programs that the host keeps in `/root`, as pyenv and rustup do.
    fn open_roots_home(&mut self) -> Result<()> {
        let home = Path::new("/root");
        let Some(mut node) = self.tree.get(home).filter(|_| self.folders.contains(home)).cloned()
        else {
            return Ok(());
        };
        node.metadata.mode |= 0o011;
        self.tree.insert(home, node)
    }

    /// Adds a folder of the system's if the host has it, but for the paths below it that `skip`
    /// picks. What its links lead to comes along; what this user cannot read does not.
    pub(super) fn add_folder(&mut self, path: &Path, skip: &dyn Fn(&Path) -> bool) -> Result<()> {
        let mut listed = HashSet::new();
        let mut pending = vec![(path.to_owned(), PathBuf::new())];
        while let Some((path, below)) = pending.pop() {
            if skip(&below) || !is_readable(&path) {
                continue;
            }
            let real = self.add_file(&path)?;
            if real.is_dir() && listed.insert(real.clone()) {
                let names = list(&real)?.into_iter();
                pending.extend(names.map(|name| (real.join(&name), below.join(&name))));
            }
        }
        Ok(())
    }

    /// Puts the host's `path` in the tree with every folder and link on the way to it, and returns
    /// the path without links. What the tree has already stays as it is. A path into the kernel's
    /// folders counts as `/dev/null`, so that no caller finds anything there.
    pub(super) fn mirror(&mut self, path: &Path) -> Result<PathBuf> {
        let parts = |path: &Path| -> Vec<OsString> {
            let parts = path.components().filter(|part| *part != Component::CurDir);
            parts.rev().map(|part| part.as_os_str().to_owned()).collect()
        };
        let mut pending = parts(path);
        let mut real = PathBuf::from("/");
        let mut links = 0;
        while let Some(part) = pending.pop() {
            if part == ".." {
                real.pop();
                continue;
            }
            real.push(part);
            if KERNEL_FOLDERS.iter().any(|folder| real == Path::new(folder)) {
                return Ok(PathBuf::from("/dev/null"));
            }
            if self.folders.contains(&real) {
                continue;
            }
            let status = fs::symlink_metadata(&real).map_err(Error::host(path))?;
            if self.tree.get(&real).is_none() {
                self.put(&real, &status, &real)?;
            }
            if status.is_dir() {
                self.folders.insert(real.clone());
            } else if status.is_symlink() {
                links += 1;
                if links > MAX_LINKS {
                    return Err(Error::host(path)(rustix::io::Errno::LOOP.into()));
                }
                pending.extend(parts(&fs::read_link(&real).map_err(Error::host(path))?));
                real.pop();
            }
        }
        Ok(real)
    }

    /// Puts the host's one entry `source` at `target`, unless it is a socket, pipe or device.
    pub(super) fn put(
        &mut self,
        source: &Path,
        status: &fs::Metadata,
        target: &Path,
    ) -> Result<()> {
        let kind = if status.is_dir() {
            // A host folder's time tells of files that the image does not have.
            return self.tree.insert(target, Node::folder());
        } else if status.is_symlink() {
            Kind::Symlink(fs::read_link(source).map_err(Error::host(source))?)
        } else if status.is_file() {
            if status.nlink() > 1 {
                let first = self.hard_links.entry((status.dev(), status.ino()));
                let first = first.or_insert_with(|| target.to_owned());
                if first != target
                    && self.tree.get(&first).is_some_and(|node| node.content().is_some())
                {
                    return self.tree.hard_link(first, target);
                }
            }
            Kind::File(Content::host_with_status(source, status))
        } else {
            return Ok(());
        };
        let mode = mode_as_roots(status.mode(), status.uid(), status.gid());
        let metadata = Metadata { mode, uid: 0, gid: 0, modified: Timestamp::modified(status) };
        let attributes = crate::read_attributes(source, crate::is_plain_attribute)
            .map_err(Error::host(source))?;
        self.tree.insert(target, Node { kind, metadata, attributes })
    }
}

/// The mode of a host file once it is root's. Had it another user or group, its setuid or setgid bit
/// would give more than it does on the host.
fn mode_as_roots(mode: u32, uid: u32, gid: u32) -> u16 {
    let if_root = |id, bit| if id == 0 { bit } else { 0 };
    mode as u16 & (0o777 | if_root(uid, 0o4000) | if_root(gid, 0o2000))
}

#[cfg(test)]
mod tests {
    use super::mode_as_roots;

    #[test]
    fn only_what_ran_as_root_on_the_host_does_so_in_the_image() {
        let owners = [(0, 0), (0, 42), (1000, 0), (1000, 1000)];
        let modes = owners.map(|(uid, gid)| mode_as_roots(0o106_755, uid, gid));
        assert_eq!(modes, [0o6755, 0o4755, 0o2755, 0o755]);
    }
}
